"""Share a chunk's rows among threads that each run the Numba row kernel."""

from collections.abc import Iterator

import numpy as np

from duckreg.columns.encoder import IN_ORDER, Chunk
from duckreg.kernels import accumulate, block, scatter
from duckreg.runtime import Runtime
from duckreg.scans.sums import Sums

# Up to this many cells, threads take different rows and keep their own sums. With more they take
# different cells of one set of sums, so that memory does not grow with threads.
_FEW_CELLS = 1024
_MOST_PRIVATE_BYTES = 2**30

# With more cells than this, narrow rows go straight to their cells, unsorted.
_SCATTERED_CELLS, _SCATTERED_WIDTH = 1024, 8

# Less work than this many values does not repay waking a thread.
_VALUES_PER_THREAD = 200_000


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


class CpuKernel:
    def __init__(self, sums: Sums, runtime: Runtime, keep_shifts: bool = False) -> None:
        self._sums, self._runtime, self._keep_shifts = sums, runtime, keep_shifts
        self._private: list[Sums] = []

    @property
    def scatters(self) -> bool:
        """If so, a cell needs no run of rows, and a batch of any size will do."""
        sums = self._sums
        narrow = sums.slots == sums.layout.width <= _SCATTERED_WIDTH
        return narrow and not sums.layout.categories and sums.size > _SCATTERED_CELLS

    def add(self, chunk: Chunk, cells: np.ndarray | None, faults: np.ndarray) -> None:
        """Add each row to its cell, or all to cell 0. A negative cell takes nothing."""
        sums, runtime = self._sums, self._runtime
        width, everything = sums.layout.width, (0, sums.size)
        parts = runtime.split(
            chunk.size, max(accumulate.shortest_plain_run(width), _VALUES_PER_THREAD // width)
        )
        spare = _MOST_PRIVATE_BYTES // sums.bytes_for(sums.size, sums.slots)
        if sums.size > _FEW_CELLS or (spare < len(parts) - 1 < sums.size):
            shares = runtime.split(sums.size, sums.size // len(parts))
            tasks = [(sums, (0, chunk.size), share) for share in shares]
        else:
            if spare < len(parts):
                parts = runtime.split(chunk.size, chunk.size // (spare + 2))
            while len(self._private) < len(parts) - 1:
                self._private.append(Sums(sums.layout, sums.size, sums.slots))
            for own in self._private:
                own.reserve(sums.size, sums.slots)
            owners = zip([sums, *self._private], parts, strict=False)
            tasks = [(own, part, everything) for own, part in owners]

        def work(task: tuple[Sums, tuple[int, int], tuple[int, int]]) -> np.ndarray:
            own, rows, wanted = task
            found = np.zeros_like(faults)
            if cells is not None and self.scatters:
                staging, movable = scatter.workspace(), not self._keep_shifts
                source = chunk.rows(np.zeros(block.ROWS, np.int32))
                scatter.scatter(source, cells, rows, wanted, own.cells, movable, found, staging)
                return found
            space, source = accumulate.workspace(width), chunk.rows()
            for order, starts in runs(cells, rows, wanted, sums.size, width):
                ordered = source._replace(order=order)
                accumulate.accumulate(ordered, starts, wanted[0], own.cells, found, space)
            return found

        for found in runtime.map(work, tasks):
            faults += found

    def finish(self) -> None:
        while self._private:
            own = self._private.pop()
            self._sums.add(own, np.arange(own.size), np.arange(own.size))
