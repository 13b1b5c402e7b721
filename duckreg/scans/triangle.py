"""The products of many hundreds of columns, which threads share by the triangle's rows."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from duckreg.kernels import bands, gram
from duckreg.kernels.accumulate import Cells
from duckreg.kernels.bands import BAND, DEPTH, band_start
from duckreg.kernels.block import ROWS, aligned_zeros
from duckreg.runtime import Runtime

Result = TypeVar("Result")

# From this many columns on, that is quicker than a triangle for each thread.
BROAD = 768

# Threads wait for each other once for this many packed values, which stay in a CPU's last cache.
_PACKED_VALUES = 2**20

# A Cholesky factor proceeds by this many bands, of which one thread must do the corner alone.
_FACTORED_BANDS = 192 // BAND


def _shares(width: int, runtime: Runtime) -> list[np.ndarray]:
    """Each thread's bands. They are dealt to and fro from the last, since later ones are longer."""
    count = -(-width // BAND)
    threads = len(runtime.split(count, 2))
    turn = np.arange(count)[::-1] % (2 * threads)
    owner = np.minimum(turn, 2 * threads - 1 - turn)
    return [np.flatnonzero(owner == thread) for thread in range(threads)]


class Triangle:
    """Sums of products in plain doubles."""

    def __init__(self, width: int, runtime: Runtime) -> None:
        self._width, self._runtime, self._bands = width, runtime, -(-width // BAND)
        self._shares = _shares(width, runtime)
        self._sums = aligned_zeros(band_start(self._bands))

    def _on_threads(self, task: Callable[[np.ndarray], Result]) -> list[Result]:
        return self._runtime.map(task, self._shares)

    def add(self, count: int, pack: Callable[[int, int, int, np.ndarray, int], bool]) -> bool:
        """Add `count` lines, unless `pack(thread, start, count, out, line)` returns false."""
        runtime, each = self._runtime, self._bands * DEPTH * BAND
        layers = max(_PACKED_VALUES // each, -(-len(self._shares) * ROWS // DEPTH))
        layers = min(layers, -(-count // DEPTH))
        packed = aligned_zeros(layers * each).reshape(layers, each)
        starts = np.arange(self._bands) * DEPTH * BAND

        def fill(thread: int) -> bool:
            return all(
                pack(thread, first + k, min(ROWS, size - k), packed[k // DEPTH], k % DEPTH)
                for k in range(thread * ROWS, size, len(self._shares) * ROWS)
            )

        def multiply(own: np.ndarray) -> None:
            for k in range(0, size, DEPTH):
                depth = min(DEPTH, size - k)
                bands.multiply(self._sums, own, 0, packed[k // DEPTH], starts, depth, 1.0)

        for first in range(0, count, layers * DEPTH):
            size = min(layers * DEPTH, count - first)
            if not all(runtime.map(fill, range(len(self._shares)))):
                return False
            self._on_threads(multiply)
            runtime.progress.advance(0)
        return True

    def diagonal(self, columns: np.ndarray) -> np.ndarray:
        return self._sums[band_start(columns // BAND) + BAND * columns + columns % BAND]

    def square(self) -> np.ndarray:
        out = np.empty((self._width, self._width))
        self._on_threads(lambda own: bands.to_square(self._sums, own, out))
        return out

    def well_conditioned(self, high: np.ndarray) -> bool:
        """As `gram.well_conditioned`: together with a cell's packed sums."""
        count, by, trial = self._bands, gram.LEAST_EIGENVALUE, aligned_zeros(len(self._sums))
        self._on_threads(lambda own: bands.lowered(self._sums, own, high, self._width, by, trial))

        def solve(own: np.ndarray) -> None:
            bands.factor(trial, own[own >= stop], first, stop)

        def update(own: np.ndarray) -> None:
            starts = band_start(np.arange(count)) + BAND * BAND * first
            bands.multiply(
                trial, own[own >= stop], stop, trial, starts, BAND * (stop - first), -1.0
            )

        for first in range(0, count, _FACTORED_BANDS):
            stop = min(first + _FACTORED_BANDS, count)
            if not bands.factor(trial, np.arange(first, stop), first, stop):
                return False
            self._on_threads(solve)
            self._on_threads(update)
            self._runtime.progress.advance(0)
        return True

    def add_to(self, high: np.ndarray, low: np.ndarray, empty: bool) -> None:
        self._on_threads(lambda own: bands.accept(self._sums, own, self._width, high, low, empty))


def products(values: np.ndarray, runtime: Runtime) -> np.ndarray:
    """values' values, for a matrix whose rows are contiguous."""

    def pack(thread: int, start: int, count: int, out: np.ndarray, line: int) -> bool:
        bands.pack_lines(values[start : start + count], out, line)
        return True

    triangle = Triangle(values.shape[1], runtime)
    triangle.add(len(values), pack)
    return triangle.square()


def project_numbers(
    cells: Cells, chosen: np.ndarray, origin: tuple[np.ndarray, ...], runtime: Runtime
) -> np.ndarray:
    """As `Sums.project`, for every slot but the constant, where none marks a gap."""
    moves, _, units = origin
    size = moves.shape[1]
    out, firsts = np.empty((len(chosen), size, size)), np.cumsum(np.arange(1, size + 1))

    def project(own: np.ndarray) -> None:
        for b, cell in enumerate(chosen):
            high, low = cells.high[cell], cells.low[cell]
            totals = np.array([high[firsts], low[firsts]])
            bands.project(high, low, own, totals, moves[b], units[b], out[b])

    runtime.map(project, _shares(size, runtime))
    return out
