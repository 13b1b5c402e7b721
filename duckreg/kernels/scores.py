"""The row kernel of predictions: add slope times number."""

import math

import numpy as np

from duckreg.kernels.arrow import FLOAT64, read_column, view_at
from duckreg.kernels.jit import Pointer, kernel, routine
from duckreg.kernels.simd import address_of, at, on_stack, pointer, typed

# Memory delivers several columns at once faster than one after another.
_TOGETHER = 4


@routine
def filled(value: float, fill: float) -> float:
    return fill if math.isnan(value) else value


@routine
def _add_four(columns: Pointer, count: int, slopes: Pointer, fills: Pointer, sums: Pointer) -> int:
    """Returns how many rows hold infinity."""
    a, b = typed(columns[0], np.float64), typed(columns[1], np.float64)
    c, d = typed(columns[2], np.float64), typed(columns[3], np.float64)
    slope = slopes[0], slopes[1], slopes[2], slopes[3]
    fill, infinite = (fills[0], fills[1], fills[2], fills[3]), 0
    for i in range(count):
        row = a[i], b[i], c[i], d[i]
        first = (abs(row[0]) == np.inf) | (abs(row[1]) == np.inf)
        infinite += first | (abs(row[2]) == np.inf) | (abs(row[3]) == np.inf)
        sums[i] = (
            sums[i]
            + slope[0] * filled(row[0], fill[0])
            + slope[1] * filled(row[1], fill[1])
            + slope[2] * filled(row[2], fill[2])
            + slope[3] * filled(row[3], fill[3])
        )
    return infinite


@routine
def _add_four_by_group(
    columns: Pointer, count: int, groups: Pointer, by: tuple[Pointer, Pointer, int], sums: Pointer
) -> int:
    """`by` has the first group's slopes and fills, and the distance to the next group's."""
    (slopes, fills, stride), infinite = by, 0
    for i in range(count):
        first, total = groups[i] * stride, sums[i]
        for k in range(_TOGETHER):
            value = typed(columns[k], np.float64)[i]
            if not abs(value) < np.inf:
                infinite += not math.isnan(value)
                value = fills[first + k]
            total += slopes[first + k] * value
        sums[i] = total
    return infinite


@kernel
def add_numbers(
    columns: np.ndarray,
    start: int,
    stop: int,
    divisors: np.ndarray,
    groups: np.ndarray,
    slopes: np.ndarray,
    fills: np.ndarray,
    space: np.ndarray,
    out: np.ndarray,
) -> int:
    """Add slope * number to `out`; no groups means group 0. Returns an infinite column or -1."""
    step, found = len(space) // _TOGETHER, typed(on_stack(_TOGETHER), np.int64)
    gather = len(groups) < 0  # a literal False would compile a second `read_column`
    for first in range(start, stop, step):
        count, sums = min(step, stop - first), at(pointer(out), first)
        for j in range(0, len(columns), _TOGETHER):
            width = min(_TOGETHER, len(columns) - j)
            for k in range(width):
                source, column = view_at(pointer(columns), j + k), at(pointer(space), k * step)
                if source.storage == FLOAT64 and not source.validity and divisors[j + k] == 1:
                    column = at(typed(source.data, np.float64), source.first + first)
                else:
                    read_column(source, first, pointer(groups), gather, count, 0.0, column)
                    for i in range(count if divisors[j + k] != 1 else 0):
                        column[i] /= divisors[j + k]
                found[k] = address_of(column)
            by = at(pointer(slopes), j), at(pointer(fills), j), slopes.shape[1]
            if width == _TOGETHER and len(groups):
                if not _add_four_by_group(found, count, at(pointer(groups), first), by, sums):
                    continue
            elif width == _TOGETHER and not _add_four(found, count, by[0], by[1], sums):
                continue
            # The last few columns, or four of which one is infinite.
            for k in range(j, j + width):
                column, infinite = typed(found[k - j], np.float64), 0
                if len(groups):
                    for i in range(count):
                        group = groups[first + i]
                        infinite += abs(column[i]) == np.inf
                        sums[i] += slopes[group, k] * filled(column[i], fills[group, k])
                else:
                    slope, fill = slopes[0, k], fills[0, k]
                    for i in range(count):
                        infinite += abs(column[i]) == np.inf
                        sums[i] += slope * filled(column[i], fill)
                if infinite:
                    return k
    return -1
