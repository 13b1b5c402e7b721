"""The plain route for rows of many hundreds of numbers: all threads work on one run at a time."""

import itertools

import numpy as np

from duckreg.columns.encoder import IN_ORDER, Chunk
from duckreg.kernels import bands, block, gram
from duckreg.kernels.accumulate import EXACT, KEPT, PLAIN, ROUTE
from duckreg.runtime import Runtime
from duckreg.scans.cpu import sort_by_cell
from duckreg.scans.sums import Sums, packed_size
from duckreg.scans.triangle import BROAD, Triangle

# The conditioning check costs less than the exact sums of one row for this many columns.
_COLUMNS_PER_ROW = 8

# A run has at most this many rows for each column, which bounds the rounding of its plain sums.
_ROWS_PER_COLUMN = 64


class BroadKernel:
    def __init__(self, sums: Sums, runtime: Runtime, ridge: float) -> None:
        """Every fit from these sums will add `ridge` to each feature's squares."""
        self._sums, self._runtime, self._ridge = sums, runtime, ridge

    @staticmethod
    def suits(chunk: Chunk, runtime: Runtime) -> bool:
        width = len(chunk.buffers.columns)
        return width >= max(BROAD, 2 * bands.BAND * runtime.threads) and not len(chunk.codes)

    def add(self, chunk: Chunk, cells: np.ndarray | None, faults: np.ndarray) -> np.ndarray | None:
        """Add what runs it can. Returns the cells of the rows left over, if there are any."""
        order, starts = IN_ORDER, np.array([0, chunk.size])
        if cells is not None:
            order, starts = sort_by_cell(cells, (0, chunk.size), (0, self._sums.size))
        sources = [chunk.rows(order) for _ in range(self._runtime.threads)]
        left, longest = np.full(chunk.size, -1, np.int32), _ROWS_PER_COLUMN * faults.shape[1]
        for cell, (start, stop) in enumerate(itertools.pairwise(starts.tolist())):
            for parts in range(-((start - stop) // longest), 0, -1):
                end = start + (stop - start) // parts
                if not self._add_run(sources, start, end, cell, faults):
                    break
                start = end
            left[slice(start, stop) if cells is None else order[start:stop]] = cell
        return left if (left >= 0).any() else None

    def _add_run(
        self, sources: list[block.Rows], start: int, stop: int, cell: int, faults: np.ndarray
    ) -> bool:
        high, low, shift, counts = (values[cell] for values in self._sums.cells[:4])
        rows, width = stop - start, len(shift)
        too_few = counts[KEPT] + rows < width or rows * _COLUMNS_PER_ROW < width
        if too_few or counts[ROUTE] != PLAIN:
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

        triangle = Triangle(width, self._runtime)
        if not triangle.add(rows, pack):
            return False
        if not (self._ridge_conditions(triangle, high, width) or triangle.well_conditioned(high)):
            counts[ROUTE] = EXACT
            return False
        triangle.add_to(high, low, empty=not counts[KEPT])
        counts[:ROUTE] += tallies.sum(0)
        faults += found.sum(0)
        return True

    def _ridge_conditions(self, triangle: Triangle, high: np.ndarray, width: int) -> bool:
        """Whether it alone lifts every scaled eigenvalue of the features high enough."""
        features = np.arange(1, width - 1)
        squares = triangle.diagonal(features) + high[packed_size(features) + features]
        return bool(gram.LEAST_EIGENVALUE * squares.max() < self._ridge)
