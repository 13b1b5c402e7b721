"""Share a chunk's rows among threads that each run one of the Numba row kernels."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from duckreg.columns.chunked import ColumnArrays
from duckreg.columns.encoder import IN_ORDER, Chunk
from duckreg.kernels import accumulate, block, drafts, scatter, streams
from duckreg.runtime import Runtime
from duckreg.scans.sums import Sums

# Up to this many cells, or bytes of cells that have many rows each, threads take different rows and
# keep their own sums. With more they take different cells of one set of sums, so that memory does
# not grow with threads.
_FEW_CELLS, _FEW_BYTES = 1024, 2**23
_MOST_PRIVATE_BYTES = 2**30

# Merging a cell costs about a fifth of adding this many rows to it.
_ROWS_PER_MERGE = 200

# With more cells than this, narrow rows go straight to their cells, unsorted.
_SCATTERED_CELLS, _SCATTERED_WIDTH = 1024, 8

# With more products than this in all cells, and enough rows for each, they go as plain doubles.
_DRAFTED_PRODUCTS, _DRAFTED_ROWS_PER_COLUMN = 5000, 5

# Rows that lie in runs twice this long are summed faster where they lie.
_RUN = 16

# Less work than this many values does not repay waking a thread.
_VALUES_PER_THREAD = 200_000

_ALL_ROWS = np.empty(0, np.int32)


class Share(NamedTuple):
    """One thread's part of a chunk."""

    sums: Sums
    rows: tuple[int, int]
    cells: tuple[int, int]


def sort_by_cell(
    cells: np.ndarray, rows: tuple[int, int], wanted: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the wanted cells in cell order, and where each cell's run starts."""
    starts = np.zeros(wanted[1] - wanted[0] + 2, np.int64)
    order = np.empty(rows[1] - rows[0] + 1, np.int32)
    accumulate.sort_by_cell(cells, *rows, wanted[0], starts, order)
    return order, starts[:-1]


def runs(
    cells: np.ndarray | None, rows: tuple[int, int], wanted: tuple[int, int], count: int, width: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(order, starts) for stretches of rows that stay in cache while each cell gathers its own."""
    if cells is None:
        yield IN_ORDER, np.array(rows)
        return
    long_runs, in_cache = count * max(768, 2 * width), 2**22 // width
    # With very many cells a run of 50 rows matters more than the cache.
    step = max(2**17 // width, min(long_runs, max(in_cache, 50 * count)))
    # They are equal, since a short remainder would leave runs that only the exact route can take.
    size = rows[1] - rows[0]
    parts = max(1, size // step)
    for k in range(parts):
        stretch = rows[0] + size * k // parts, rows[0] + size * (k + 1) // parts
        yield sort_by_cell(cells, stretch, wanted)


def _mixed(cells: np.ndarray) -> bool:
    """Whether few rows are in runs of one cell, judging by a sample."""
    step = 1 + len(cells) // 200
    later = cells[_RUN::step]
    return bool(2 * np.count_nonzero(later == cells[::step][: len(later)]) <= len(later))


class CpuKernel:
    def __init__(self, sums: Sums, runtime: Runtime, keep_shifts: bool = False) -> None:
        self._sums, self._runtime, self._keep_shifts = sums, runtime, keep_shifts
        self._private: list[Sums] = []

    @property
    def scatters(self) -> bool:
        """If so, a cell needs no run of rows, and a batch of any size will do."""
        return self._fits_rows_of(_SCATTERED_WIDTH) and self._sums.size > _SCATTERED_CELLS

    def _fits_rows_of(self, widest: int) -> bool:
        sums = self._sums
        return sums.slots == sums.layout.width <= widest and not sums.layout.categories

    def _drafts(self, rows: int) -> bool:
        count, width = self._sums.size, self._sums.layout.width
        enough = rows >= _DRAFTED_ROWS_PER_COLUMN * width * count
        many = count * width**2 > _DRAFTED_PRODUCTS
        return many and enough and self._fits_rows_of(scatter.WIDEST)

    def _should_scatter(self, cells: np.ndarray, rows: int) -> bool:
        short = rows < self._sums.size  # a sort takes time for every cell
        return (self.scatters or self._drafts(rows)) and (short or _mixed(cells))

    def _share(self, rows: tuple[int, int]) -> list[Share]:
        sums, runtime, size = self._sums, self._runtime, rows[1] - rows[0]
        width = sums.layout.width
        least = max(accumulate.shortest_plain_run(width), _VALUES_PER_THREAD // width)
        if size < 2 * least or runtime.threads == 1:
            return [Share(sums, rows, (0, sums.size))]
        parts, bytes_ = runtime.split(size, least), sums.bytes_for(sums.size, sums.slots)
        spare = _MOST_PRIVATE_BYTES // bytes_
        long = size > _ROWS_PER_MERGE * sums.size * len(parts)
        few = sums.size <= _FEW_CELLS or (bytes_ <= _FEW_BYTES and long)
        if not few or (spare < len(parts) - 1 < sums.size):
            return [Share(sums, rows, c) for c in runtime.split(sums.size, sums.size // len(parts))]
        if spare < len(parts):
            parts = runtime.split(size, size // (spare + 2))
        while len(self._private) < len(parts) - 1:
            self._private.append(Sums(sums.layout, sums.size, sums.slots))
        for own in self._private:
            own.reserve(sums.size, sums.slots)
        owners = zip([sums, *self._private], parts, strict=False)
        return [Share(own, (rows[0] + a, rows[0] + b), (0, sums.size)) for own, (a, b) in owners]

    def add(self, chunk: Chunk, cells: np.ndarray | None, faults: np.ndarray) -> None:
        """Add each row to its cell, or all to cell 0. A negative cell takes nothing."""
        count, width = self._sums.size, self._sums.layout.width

        def work(share: Share, found: np.ndarray) -> None:
            own, rows, wanted = share
            if cells is not None and self._should_scatter(cells, rows[1] - rows[0]):
                self._scatter(chunk, cells, share, found)
                return
            space, source = accumulate.workspace(width), chunk.rows()
            for order, starts in runs(cells, rows, wanted, count, width):
                ordered = source if cells is None else source._replace(order=order)
                accumulate.accumulate(ordered, starts, wanted[0], own.cells, found, space)

        self._run(work, (0, chunk.size), faults)

    def add_arrays(
        self, empty: Chunk, columns: ColumnArrays, rows: tuple[int, int], faults: np.ndarray
    ) -> None:
        """Add some rows of columns that are stored as those of the `empty` chunk, to cell 0."""

        def work(share: Share, found: np.ndarray) -> None:
            views = empty.buffers.columns.copy()
            source, space = empty.rows()._replace(columns=views), accumulate.workspace(len(views))
            where = columns.arrays, columns.starts(), share.rows
            streams.accumulate_arrays(source, *where, share.sums.cells, found, space)

        self._run(work, rows, faults)

    def _run(
        self, work: Callable[[Share, np.ndarray], None], rows: tuple[int, int], faults: np.ndarray
    ) -> None:
        shares = self._share(rows)
        tallies = [faults, *(np.zeros_like(faults) for _ in shares[1:])]
        self._runtime.map(lambda task: work(*task), list(zip(shares, tallies, strict=True)))
        for found in tallies[1:]:
            faults += found

    def _scatter(self, chunk: Chunk, cells: np.ndarray, share: Share, faults: np.ndarray) -> None:
        (own, rows, wanted), since = share, _ALL_ROWS
        source = chunk.rows(np.zeros(block.ROWS, np.int32)), cells, rows, wanted
        target = own.cells, not self._keep_shifts, faults, scatter.workspace()
        if self._drafts(rows[1] - rows[0]):
            plain = drafts.new_drafts(wanted[1] - wanted[0], own.layout.width)
            if not drafts.scatter_plainly(*source, plain, *target):
                return
            since = plain.since
        scatter.scatter(*source, since, *target)

    def finish(self) -> None:
        while self._private:
            own = self._private.pop()
            self._sums.add(own, np.arange(own.size), np.arange(own.size))
