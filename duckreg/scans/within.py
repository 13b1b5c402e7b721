"""Passes over rows whose terms are spelt out as numbers, and have lost their absorbed effects."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from duckreg.columns.encoder import Chunk
from duckreg.columns.layout import Layout
from duckreg.columns.numbers import Buffers
from duckreg.kernels import arrow, block, effects
from duckreg.kernels.effects import Levelled, Spelling
from duckreg.limits import has_room, require_memory
from duckreg.runtime import Runtime
from duckreg.scans.cpu import CpuKernel
from duckreg.scans.levelled import LevelledRows, Piece, Stretch
from duckreg.scans.sums import Sums

Part = TypeVar("Part")

# Rows are spelt out this many values at a time, so that the next kernel finds them in cache.
_STRETCH_VALUES = 2**18

# Threads have sums of their own while those take less than this together.
_MOST_OWN_BYTES = 2**29

_NO_GROUPS = np.empty(0, np.int32)


@dataclass(kw_only=True)
class WithinChunk(Chunk):
    """It holds only rows that are kept, and is overwritten by the next."""

    source: Piece
    picked: np.ndarray
    weights: np.ndarray | None

    def ids(self) -> np.ndarray:
        return self.source.ids.take(self.picked, 1)


def sum_chunks(
    sums: Sums, chunks: Iterable[Chunk], runtime: Runtime, keep_shifts: bool = False
) -> Sums:
    kernel = CpuKernel(sums, runtime, keep_shifts)
    faults = np.zeros((block.FAULTS, sums.layout.width), np.int64)
    for chunk in chunks:
        kernel.add(chunk, chunk.groups, faults)
    kernel.finish()
    return sums


def _plain_layout(layout: Layout, terms: int) -> Layout:
    """Every term is a number without gaps."""
    return replace(
        layout,
        target="target",
        features=tuple(map(str, range(terms))),
        categories=(),
        interactions={},
        time_units={},
        missing="drop",
    )


class WithinRows:
    def __init__(
        self, rows: LevelledRows, spelling: Spelling, terms: int, firsts: np.ndarray, levels: int
    ) -> None:
        """`firsts` says where each factor starts among all `levels`."""
        self.rows, self.runtime, self._spelling, self._firsts = rows, rows.runtime, spelling, firsts
        self.layout, (self._groups, padded) = (
            _plain_layout(rows.layout, terms),
            spelling.fills.shape,
        )
        self._table_bytes = 8 * levels * padded
        self._effects = np.empty((0, levels, padded))
        self._require(3)
        width = self.layout.width
        many_groups = min(16 * self._groups, 16 * _STRETCH_VALUES // width)
        self._step = max(_STRETCH_VALUES // width, 4 * width, many_groups)

    def _require(self, tables: int) -> None:
        require_memory(
            tables * self._table_bytes,
            f"Absorbing {self._effects.shape[1]:,} levels from {self.layout.width - 2:,} terms",
            "Use fewer features, or absorb the categories with many levels too.",
        )

    @property
    def effects(self) -> np.ndarray:
        """[levels, 1 + terms + 1]: what has been taken out, in a new array."""
        return self._effects[:, :, : self.layout.width].sum(0)

    def take_out(self, found: np.ndarray) -> None:
        """More effects. They are kept apart from the earlier ones, whose last digits they mend."""
        if len(self._effects):
            self._require(5)
            rounds = block.aligned_zeros(self._effects.size + found.size).reshape(-1, *found.shape)
            rounds[:-1], rounds[-1] = self._effects, found
            self._effects = rounds
        else:
            self._effects = found[None]

    def _streams(self, own_bytes: int) -> list[Iterator[Stretch]]:
        spare = _MOST_OWN_BYTES // max(own_bytes, 1) if has_room(4 * _MOST_OWN_BYTES) else 0
        spare = self.runtime.threads if own_bytes < 2**22 else spare
        return self.rows.streams(1 + spare, self._step)

    def _levelled(self, piece: Piece) -> Levelled:
        groups = _NO_GROUPS if piece.chunk.groups is None else piece.chunk.groups
        return Levelled(groups, piece.ids, self._firsts, self._effects)

    def _sums_by(self, ways: np.ndarray, size: int, residual: np.ndarray) -> np.ndarray:
        """See `duckreg.kernels.effects.sum_levels`."""
        padded = self._effects.shape[2]

        def add(stream: Iterator[Stretch]) -> np.ndarray:
            sums = block.aligned_zeros(size * padded).reshape(size, padded)
            work = effects.workspace(padded)
            for piece, span in stream:
                rows = piece.chunk.rows(), span, self._spelling, self._levelled(piece)
                effects.sum_levels(*rows, ways, residual, sums, work)
            return sums

        total, *others = self.runtime.map(add, self._streams(8 * size * padded))

        def gather(rows: tuple[int, int]) -> None:
            for other in others:
                total[slice(*rows)] += other[slice(*rows)]

        self.runtime.map(gather, self.runtime.split(size, 50_000))
        return total

    def level_sums(self) -> np.ndarray:
        """[levels, padded width]: the weighted sums of what is left."""
        ways = np.array(list(enumerate(self._firsts)))
        return self._sums_by(ways, self._effects.shape[1], np.empty((0, 0)))

    def scores(self, way: int, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By id, the rows, and their sums times their residuals, which [groups, width] gives."""
        width, padded = self.layout.width, self._effects.shape[2]
        residual = np.pad(residual, ((0, 0), (0, padded - width)))
        sums = self._sums_by(np.array([[way, 0]]), self.rows.size(way), residual)
        counts, sums[:, 0] = sums[:, 0].copy(), 0.0
        return counts, sums[:, :width]

    def _chunks(self, stream: Iterator[Stretch]) -> Iterator[WithinChunk]:
        width, padded = self.layout.width, self._effects.shape[2]
        room, work = (self._step + 16) // 16 * 16 + 8, effects.workspace(padded)
        out = block.aligned_zeros(padded * room).reshape(padded, room)
        picked = np.empty(room, np.int64)
        views = arrow.new_views(width)
        for j in range(self.layout.weights is None, width):
            views[j] = arrow.View(arrow.FLOAT64, out[j].ctypes.data, validity=0, first=0)
        for piece, span in stream:
            source, levelled = piece.chunk, self._levelled(piece)
            size = effects.take_out_effects(
                source.rows(), span, self._spelling, levelled, out, picked, work
            )
            if size:
                yield WithinChunk(
                    size=size,
                    buffers=Buffers(views, out),
                    codes=np.empty((0, size), np.int32),
                    scales=np.empty((0, size)),
                    skip=np.empty(0, np.bool_),
                    imputed=0,
                    groups=None if source.groups is None else source.groups[picked[:size]],
                    batch=source.batch[:0],
                    source=piece,
                    picked=picked[:size],
                    weights=None if self.layout.weights is None else out[0, :size],
                )

    def run(
        self, look: Callable[[Iterable[WithinChunk], Runtime], Part], own_bytes: int
    ) -> list[Part]:
        """As `Replay.run`, with a result for each thread. Each may take `own_bytes`."""
        alone = self.runtime.on_one_thread()
        return self.runtime.map(
            lambda own: look(self._chunks(own), alone), self._streams(own_bytes)
        )

    @property
    def sums_bytes(self) -> int:
        return self._groups * (8 * self.layout.width * (self.layout.width + 2) + 128)

    def sums(self) -> Sums:
        """About 0, which is the mean of what is left."""

        def look(chunks: Iterable[Chunk], runtime: Runtime) -> Sums:
            sums = Sums(self.layout, self._groups, self.layout.width)
            sums.shift[:] = 0.0
            return sum_chunks(sums, chunks, runtime, keep_shifts=True)

        sums, *others = self.run(look, self.sums_bytes)
        for other in others:
            sums.add(other, np.arange(sums.size), np.arange(sums.size))
        return sums
