"""The sums by cell that judging a model takes: of some values, and of the errors beside them."""

import math

import numpy as np

from duckreg.kernels.jit import Pointer, kernel, routine
from duckreg.kernels.simd import at, on_stack, pointer

# The rows of the sums. Values are taken less their cell's shift.
ROWS, TOTAL, SQUARES, PRODUCTS, SQUARED_ERRORS, ABSOLUTE_ERRORS = range(6)
SUMS = 6

# A lone cell is summed as this many, which makes a loop of vectors.
_LANES = 64
_LANE_SUMS = SUMS * _LANES


@routine
def _add(sums: Pointer, stride: int, value: float, error: float) -> None:
    sums[ROWS * stride] += 1.0
    sums[TOTAL * stride] += value
    sums[SQUARES * stride] += value * value
    sums[PRODUCTS * stride] += value * error
    sums[SQUARED_ERRORS * stride] += error * error
    sums[ABSOLUTE_ERRORS * stride] += abs(error)


@kernel
def tally(
    cells: np.ndarray, values: np.ndarray, errors: np.ndarray, shifts: np.ndarray, sums: np.ndarray
) -> None:
    """Add to `sums`. A cell whose shift is NaN takes its first value, so a constant sums to 0."""
    whole = len(values) // _LANES * _LANES if len(shifts) == 1 else 0
    for i in range(whole, len(values)):
        cell = cells[i]
        if math.isnan(shifts[cell]):
            shifts[cell] = values[i]
        _add(at(pointer(sums), cell), len(shifts), values[i] - shifts[cell], errors[i])
    if whole:
        lanes, shift = on_stack(_LANE_SUMS), values[0] if math.isnan(shifts[0]) else shifts[0]
        for k in range(_LANE_SUMS):
            lanes[k] = 0.0
        for first in range(0, whole, _LANES):
            own, beside = at(pointer(values), first), at(pointer(errors), first)
            for k in range(_LANES):
                _add(at(lanes, k), _LANES, own[k] - shift, beside[k])
        shifts[0] = shift
        for k in range(_LANE_SUMS):
            sums[k // _LANES, 0] += lanes[k]
