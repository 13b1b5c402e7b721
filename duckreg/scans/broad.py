"""The plain route for rows of many hundreds of numbers: all threads work on one run at a time."""

import itertools

import numpy as np

from duckreg.columns.encoder import Chunk
from duckreg.kernels import bands, block
from duckreg.kernels.accumulate import EXACT, KEPT, PLAIN, ROUTE
from duckreg.runtime import Runtime
from duckreg.scans.sums import Sums
from duckreg.scans.triangle import BROAD, Triangle

# The conditioning check costs less than the exact sums of one row for this many columns.
_COLUMNS_PER_ROW = 8

# A run has at most this many rows for each column, which bounds the rounding of its plain sums.
_ROWS_PER_COLUMN = 64


def suits(sums: Sums, chunk: Chunk, runtime: Runtime) -> bool:
    width = sums.layout.width
    return width >= max(BROAD, 2 * bands.BAND * runtime.threads) and not len(chunk.codes)


def add(
    sums: Sums,
    chunk: Chunk,
    order: np.ndarray,
    starts: np.ndarray,
    faults: np.ndarray,
    runtime: Runtime,
) -> np.ndarray | None:
    """Add what runs it can. If rows are left, returns each one's cell, and -1 for the others."""
    left, width = np.full(chunk.size, -1, np.int32), sums.layout.width
    sources = [chunk.rows(order) for _ in range(runtime.threads)]
    for cell, (start, stop) in enumerate(itertools.pairwise(starts.tolist())):
        for parts in range(-((start - stop) // (_ROWS_PER_COLUMN * width)), 0, -1):
            end = start + (stop - start) // parts
            if not _add_run(sums, cell, sources, start, end, faults, runtime):
                break
            start = end
        left[order[start:stop] if len(order) else slice(start, stop)] = cell
    return left if (left >= 0).any() else None


def _add_run(
    sums: Sums,
    cell: int,
    sources: list[block.Rows],
    start: int,
    stop: int,
    faults: np.ndarray,
    runtime: Runtime,
) -> bool:
    high, low, shift, counts = (values[cell] for values in sums.cells[:4])
    rows, width = stop - start, sums.layout.width
    if counts[ROUTE] != PLAIN or counts[KEPT] + rows < width or rows * _COLUMNS_PER_ROW < width:
        return False
    block.choose_shift(sources[0], start, stop, shift)
    found = np.zeros((len(sources), *faults.shape), faults.dtype)
    tallies = np.zeros((len(sources), ROUTE))

    def pack(thread: int, first: int, count: int, out: np.ndarray, line: int) -> bool:
        kept, logs, sparse = bands.pack_block(
            sources[thread], start + first, count, shift, found[thread], out, line
        )
        tallies[thread] += kept, count, logs
        return not sparse

    triangle = Triangle(width, runtime)
    if not triangle.add(rows, pack):
        return False
    if not triangle.well_conditioned(high):
        counts[ROUTE] = EXACT
        return False
    triangle.add_to(high, low)
    counts[:ROUTE] += tallies.sum(0)
    faults += found.sum(0)
    return True
