"""The rows of a scan once more, each with the numbers of its absorbed levels and clusters."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns.batches import RowStore, concatenate
from duckreg.columns.encoder import Chunk
from duckreg.columns.keys import KeyIndex, TooManyKeys
from duckreg.columns.layout import Layout
from duckreg.errors import DuckregError, listing
from duckreg.kernels import effects
from duckreg.limits import MAX_ABSORBED_LEVELS, require_memory
from duckreg.runtime import Runtime
from duckreg.scans.replay import Numbering

GROUP = "__duckreg_group"

# Keys are numbered in stretches of rows with this many values. A stretch may copy what is known,
# so it also grows with that.
_STRETCH_VALUES = 2**23

_WEIGHED_ROWS = 2**17


class Piece(NamedTuple):
    chunk: Chunk
    ids: np.ndarray  # [ways, rows]


class Stretch(NamedTuple):
    piece: Piece
    rows: tuple[int, int]


def cluster_ways(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Each cluster column alone and, if there are two, both together."""
    return [*((name,) for name in names), *[tuple(names)] * (len(names) > 1)]


class LevelledRows:
    """A way is some columns whose values are numbered within each group. The factors come first."""

    def __init__(
        self, layout: Layout, numbering: Numbering, store: RowStore, runtime: Runtime
    ) -> None:
        self.layout, self.runtime = layout, runtime
        self._numbering, self._store = numbering, store
        factors = list(dict.fromkeys((name,) for name in layout.absorb))
        self.factors = [name for (name,) in factors]
        self.ways = list(dict.fromkeys([*factors, *cluster_ways(layout.cluster)]))
        self._indexes = [
            KeyIndex(
                [GROUP] * bool(layout.by) + list(way),
                runtime,
                layout.enums,
                MAX_ABSORBED_LEVELS if way in factors else None,
                many=True,
            )
            for way in self.ways
        ]
        self._gone: dict[int, np.ndarray] = {}
        self._spilled_ids = RowStore(resident=False)
        self._held = list(self._numbered(numbering.encode(store.in_memory, runtime)))
        for piece in self._numbered(self._spilled_chunks()):
            names = list(map(str, range(len(self.ways))))
            self._spilled_ids.add(pa.record_batch(list(piece.ids), names))

    def _spilled_chunks(self) -> Iterable[Chunk]:
        store = self._store
        return self._numbering.encode(store.spilled(), self.runtime) if store.has_spilled else ()

    def _numbered(self, chunks: Iterable[Chunk]) -> Iterator[Piece]:
        waiting, values = [], 0
        for chunk in chunks:
            waiting.append(chunk)
            values += chunk.size * chunk.batch.num_columns
            if values >= max(_STRETCH_VALUES, *(index.size for index in self._indexes)):
                yield from self._number(waiting)
                waiting, values = [], 0
        if waiting:
            yield from self._number(waiting)

    def _number(self, chunks: Sequence[Chunk]) -> Iterator[Piece]:
        self.runtime.progress.advance()
        names = list(dict.fromkeys(name for way in self.ways for name in way))
        keys = concatenate([chunk.batch.select(names) for chunk in chunks], names)
        if self.layout.by:
            groups = np.concatenate([chunk.group_ids() for chunk in chunks])
            keys = keys.append_column(GROUP, pa.array(groups))
        try:
            shares = [self._indexes[a:b] for a, b in self.runtime.split(len(self._indexes), 1)]
            found = self.runtime.map(lambda own: [index.encode(keys) for index in own], shares)
        except TooManyKeys:
            raise self._too_many() from None
        sizes = [index.size for index in self._indexes]
        if sum(sizes[: len(self.factors)]) > MAX_ABSORBED_LEVELS:
            raise self._too_many()
        what = f"Numbering {sum(sizes):,} absorbed levels and clusters"
        require_memory(64 * sum(sizes), what, "Use coarser ones.")
        start = 0
        for chunk in chunks:
            rows = slice(start, start := start + chunk.size)
            yield Piece(chunk, np.array([ids[rows] for share in found for ids in share]))

    def _too_many(self) -> DuckregError:
        return DuckregError(
            f"absorb has more than {MAX_ABSORBED_LEVELS:,} levels in {listing(self.factors)}"
            f"{', counting those of each group' if self.layout.by else ''}, the limit. "
            "Absorb coarser factors."
        )

    def keys(self, way: int) -> pa.RecordBatch:
        """By id: GROUP, if there are groups, and the way's columns."""
        return self._indexes[way].values()

    def size(self, way: int) -> int:
        return self._indexes[way].size

    def owners(self, way: int) -> np.ndarray:
        """Each id's group."""
        if not self.layout.by:
            return np.zeros(self.size(way), np.int32)
        return self.keys(way).column(GROUP).to_numpy()

    def drop(self, gone: Sequence[np.ndarray]) -> None:
        """From now on, skip the rows of the levels that are marked, by factor."""
        self._gone = {f: marked for f, marked in enumerate(gone) if marked.any()}
        shares = [self._held[a:b] for a, b in self.runtime.split(len(self._held), 1)]
        kept = self.runtime.map(lambda own: list(map(self._without_gone, own)), shares)
        self._held = [piece for share in kept for piece in share]

    def _without_gone(self, piece: Piece) -> Piece:
        chunk = piece.chunk
        skip = chunk.skip.copy() if len(chunk.skip) else np.zeros(chunk.size, np.bool_)
        for f, marked in self._gone.items():
            effects.mark_rows(piece.ids[f], marked, skip)
        return Piece(replace(chunk, skip=skip), piece.ids) if skip.any() else piece

    def _spilled(self) -> Iterator[Piece]:
        for chunk, ids in zip(self._spilled_chunks(), self._spilled_ids, strict=True):
            yield self._without_gone(
                Piece(chunk, np.array([own.to_numpy() for own in ids.columns]))
            )

    def chunks(self) -> Iterator[Chunk]:
        for piece in itertools.chain(self._held, self._spilled()):
            self.runtime.progress.advance()
            yield piece.chunk

    def kept(self, all_alike: bool) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """The ids and weights of the rows that are kept; if `all_alike`, all weigh 1."""
        for (chunk, ids), (start, stop) in self.streams(1, _WEIGHED_ROWS)[0]:
            ids, weights = ids[:, start:stop], None
            if not all_alike:
                weights = np.empty(stop - start)
                effects.weigh_rows(chunk.rows(), start, np.zeros(self.layout.width), weights)
                if not (kept := weights > 0).all():
                    ids, weights = ids.compress(kept, 1), weights[kept]
            yield ids, weights if self.layout.weights else None

    def streams(self, most: int, step: int) -> list[Iterator[Stretch]]:
        """All rows, shared among at most `most` threads, in stretches of up to `step` rows."""
        total = sum(piece.chunk.size for piece in self._held)

        def cut(piece: Piece, start: int, stop: int) -> Iterator[Stretch]:
            for first in range(start, stop, step):
                self.runtime.progress.advance(min(step, stop - first))
                yield Stretch(piece, (first, min(first + step, stop)))

        def stream(start: int, stop: int) -> Iterator[Stretch]:
            before = 0
            for piece in self._held:
                yield from cut(piece, max(start - before, 0), min(stop - before, piece.chunk.size))
                before += piece.chunk.size
            for piece in self._spilled() if start == 0 else ():
                yield from cut(piece, 0, piece.chunk.size)

        return [stream(*share) for share in self.runtime.split(total, max(step, total // most))]

    def close(self) -> None:
        self._spilled_ids.close()
