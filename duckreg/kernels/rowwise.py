"""The row kernel of the second look for robust errors."""

import numpy as np

from duckreg.kernels.block import (
    ROWS,
    STRIDE,
    Block,
    Rows,
    open_block,
    pack,
    slot_values_of,
    slots_of,
    source_row,
)
from duckreg.kernels.jit import Pointer, kernel, routine
from duckreg.kernels.simd import at, pointer

# A leverage this close to 1 is 1: the row is fitted exactly and says nothing about the noise.
_FULL_LEVERAGE = 1e-10


@routine
def combine(block: Block, count: int, sparse: bool, factors: Pointer, out: Pointer) -> None:
    """Each weighted row times a vector that has one factor per slot."""
    for i in range(count):
        out[i] = 0.0
    for j in range(block.width):
        factor, column = factors[j], at(block.values, j * STRIDE)
        if factor != 0:
            for i in range(count):
                out[i] += factor * column[i]
    for i in range(count if sparse else 0):
        for k in range(block.slot_counts[i]):
            out[i] += factors[slots_of(block, i)[k]] * slot_values_of(block, i)[k]


@kernel
def score_rows(
    rows: Rows,
    starts: np.ndarray,
    shifts: np.ndarray,
    residual: np.ndarray,
    whiten: np.ndarray,
    power: int,
    leverage: np.ndarray,
    clusters: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """Add each row's score to its cluster or, with none, write its weight in the sandwich's meat.

    Run g holds the rows of group g. `residual[g]` maps a row to its residual, and `whiten[g]` to a
    vector whose squared length is its leverage, beside any in `leverage`. The weight is
    (w e)² / (1 - leverage)^power, or -w where the leverage is 1 and leaves it undefined.
    """
    block = open_block(rows)
    errors, part, free = pointer(work), at(pointer(work), ROWS), at(pointer(work), 2 * ROWS)
    slots = residual.shape[1]
    for group in range(len(starts) - 1):
        shift = at(pointer(shifts), group * block.width)
        for first in range(starts[group], starts[group + 1], ROWS):
            count = min(ROWS, starts[group + 1] - first)
            _, sparse = pack(block, first, count, shift, block.unused_faults)
            combine(block, count, sparse, at(pointer(residual), group * slots), errors)
            for i in range(count):
                free[i] = 1.0 - (leverage[source_row(block, first + i)] if len(leverage) else 0.0)
            for k in range(whiten.shape[1]):
                factors = at(pointer(whiten), (group * whiten.shape[1] + k) * slots)
                combine(block, count, sparse, factors, part)
                for i in range(count):
                    free[i] -= part[i] * part[i]
            for i in range(count):
                row, root = source_row(block, first + i), block.values[i]
                if len(clusters) == 0:
                    if free[i] > _FULL_LEVERAGE:
                        out[row] = (root * errors[i]) ** 2 / free[i] ** power
                    else:
                        out[row] = -root * root
                elif root > 0:
                    # The last entry counts rows: a cluster of dropped rows is no cluster.
                    score = at(pointer(out), clusters[row] * (slots + 1))
                    score[slots] += 1
                    for j in range(block.width):
                        score[j] += errors[i] * block.values[j * STRIDE + i]
                    for k in range(block.slot_counts[i] if sparse else 0):
                        score[slots_of(block, i)[k]] += errors[i] * slot_values_of(block, i)[k]
