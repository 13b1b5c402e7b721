"""Further looks at the rows of a scan, wherever they are kept.

Robust errors, absorbed effects and reweighted fits all read their rows through a `Replay`.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from duckreg.columns.batches import RowStore, concatenate, filtered, taken
from duckreg.columns.encoder import Chunk, Encoder
from duckreg.columns.folds import FOLD
from duckreg.columns.keys import translate
from duckreg.columns.types import Column
from duckreg.limits import has_room
from duckreg.runtime import Runtime
from duckreg.scans.cpu import sort_by_cell
from duckreg.scans.summary import Summary

Part = TypeVar("Part", covariant=True)

_STRETCHES = 32
_MOST_GATHERED_BYTES = 320 * 2**20


class Look(Protocol[Part]):
    """One pass over some of the rows. It and its result can be pickled."""

    def __call__(self, chunks: Iterable[Chunk], runtime: Runtime) -> Part: ...


# Gives a chunk other weights, numbers or leverage. It leaves its argument as it was.
Change = Callable[[Chunk, Runtime], Chunk]

# Runs a function on each batch list that other processes have kept, and gathers the results.
Elsewhere = Callable[[Callable[[Iterable[pa.RecordBatch], Runtime], Any]], list[Any]]


class Numbering:
    """A summary's groups, slots, folds and units, without its sums."""

    def __init__(self, summary: Summary, columns: Mapping[str, Column]) -> None:
        self._layout, self._columns = summary.layout, columns
        self.matched = summary.layout.matched
        self._keys, self._folds = summary.keys, summary.fold_values
        self._slots = summary.levels, summary.crossed
        self._units = summary.divisors, summary.rounding

    @property
    def group_count(self) -> int:
        return 1 if self._keys is None else len(self._keys)

    def encode(self, batches: Iterable[pa.RecordBatch], runtime: Runtime) -> Iterator[Chunk]:
        encoder = Encoder(self._layout, self._columns, runtime)
        encoder.numbers.widen(*self._units)
        groups = _inverse(encoder.encode_keys(self._keys))
        slots = _inverse(encoder.adopt_slots(*self._slots))
        folds = _inverse(None if self._folds is None else encoder.encode_folds(self._folds))
        for batch in batches:
            chunk = encoder.encode(batch, first_look=False)
            if chunk.groups is not None:
                chunk.groups = translate(chunk.groups, groups)
            for codes in chunk.codes:
                codes[:] = translate(codes, slots)
            if self._folds is not None:
                values = batch.column(self._layout.fold_column)
                chunk.folds = translate(encoder.encode_folds(values), folds)
            elif self._layout.folds:
                chunk.folds = batch.column(FOLD).to_numpy()
            yield chunk


def _inverse(ids: np.ndarray | None) -> np.ndarray:
    return np.argsort([] if ids is None else ids).astype(np.int32)


def _changed(
    chunks: Iterable[Chunk], changes: Iterable[Change], runtime: Runtime
) -> Iterator[Chunk]:
    for chunk in chunks:
        for change in changes:
            chunk = change(chunk, runtime)
        yield chunk
        runtime.progress.advance(chunk.size)


def _look_at(
    numbering: Numbering,
    changes: tuple[Change, ...],
    look: Look[Part],
    batches: Iterable[pa.RecordBatch],
    runtime: Runtime,
) -> Part:
    return look(_changed(numbering.encode(batches, runtime), changes, runtime), runtime)


class Replay:
    def __init__(
        self, numbering: Numbering, store: RowStore, elsewhere: Elsewhere | None, runtime: Runtime
    ) -> None:
        self._numbering, self._store, self._elsewhere = numbering, store, elsewhere
        self._runtime = runtime
        self._changes: tuple[Change, ...] = ()
        self._encoded: list[Chunk] | None = None

    def remember(self) -> None:
        """For many looks: encode the rows that are in memory once and for all."""
        if self._encoded is None:
            self._encoded = list(self._numbering.encode(self._store.in_memory, self._runtime))

    def on(self, runtime: Runtime) -> "Replay":
        other = copy.copy(self)
        other._runtime = runtime
        return other

    def _joined(self, batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
        return concatenate(batches, self._numbering.matched)

    def sample(self, size: int) -> "Replay | None":
        """About that many rows, in stretches from all over those in memory, if it has as many."""
        batches = self._store.in_memory
        ends = np.cumsum([0, *map(len, batches)])
        if ends[-1] < size:
            return None
        starts = ends[-1] * np.arange(_STRETCHES) // _STRETCHES
        owners = np.searchsorted(ends, starts, "right") - 1
        places = zip(owners.tolist(), (starts - ends[owners]).tolist(), strict=True)
        rows = self._joined([batches[k].slice(start, size // _STRETCHES) for k, start in places])
        other = Replay(self._numbering, RowStore(resident=True), None, self._runtime)
        other._encoded = list(self._numbering.encode([rows], self._runtime))
        return other

    def gathered(self, groups: np.ndarray) -> "Replay":
        """For many looks at some groups: their rows in memory side by side, if there is room.

        Rows of other groups may be left out.
        """
        self.remember()
        assert self._encoded is not None
        position = np.full(self._numbering.group_count, -1, np.int32)
        position[groups] = np.arange(len(groups))
        parts, size = [], 0.0
        for batch, chunk in zip(self._store.in_memory, self._encoded, strict=True):
            places = position.take(chunk.group_ids())
            wanted = places >= 0
            size += batch.nbytes * np.count_nonzero(wanted) / max(len(batch), 1)
            if size > _MOST_GATHERED_BYTES or not has_room(4 * size):
                return self
            parts.append((filtered(batch, wanted), places[wanted]))
        if not size:
            return self
        batches, places_by_batch = zip(*parts, strict=True)
        rows, places = self._joined(batches), np.concatenate(places_by_batch)
        order = sort_by_cell(places, (0, len(places)), (0, len(groups)))[0][:-1]
        other = copy.copy(self)
        other._encoded = list(self._numbering.encode([taken(rows, order)], self._runtime))
        return other

    def changed(self, change: Change) -> "Replay":
        """The same rows, as `change` makes them."""
        other = copy.copy(self)
        other._changes = (*self._changes, change)
        return other

    def _chunks(self) -> Iterator[Chunk]:
        yield from self._encoded or ()
        if self._encoded is None:
            yield from self._numbering.encode(self._store, self._runtime)
        elif self._store.has_spilled:
            yield from self._numbering.encode(self._store.spilled(), self._runtime)

    def run(self, look: Look[Part]) -> list[Part]:
        """A result for the rows that are here, which may be none, and one for each other place."""
        parts = [look(_changed(self._chunks(), self._changes, self._runtime), self._runtime)]
        if self._elsewhere is not None:
            parts += self._elsewhere(
                functools.partial(_look_at, self._numbering, self._changes, look)
            )
        return parts
