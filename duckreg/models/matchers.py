"""Find a batch's keys, levels and cells among a model's."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from duckreg.columns import matching
from duckreg.columns.keys import PairIndex, ValueIndex, translate
from duckreg.columns.labels import labels
from duckreg.columns.requirements import require_distinct_values
from duckreg.columns.types import Column, arrow_kind
from duckreg.errors import DuckregError
from duckreg.models.stored import Labels
from duckreg.runtime import Runtime


class Matcher:
    """Finds a column's values among a model's labels. NULL comes after them, then a stranger."""

    def __init__(self, known: Labels, column: Column, runtime: Runtime) -> None:
        require_distinct_values(column)
        self._known, self._column, self._runtime = known, column, runtime
        self._type: pa.DataType | None = None
        self._places: dict[matching.Family, dict[str, int] | None] = {}

    def find(self, values: pa.Array) -> np.ndarray:
        if self._type is None or values.type != self._type:
            self._type, self._table = values.type, np.empty(0, np.int32)
            self._index = ValueIndex(self._runtime, name=self._column.name)
        ids = self._index.encode(values)
        if self._index.size > len(self._table):
            new = self._locate(self._index.values(len(self._table)))
            self._table = np.append(self._table, np.array(new, np.int32))
        return translate(ids, self._table)

    def _locate(self, values: pa.Array) -> list[int]:
        known, name, family = self._known, self._column.name, matching.family_of(values.type)
        null, stranger = len(known), len(known) + 1
        if values.null_count == len(values):  # of whatever type
            return [null] * len(values)
        if family not in self._places:
            self._places[family] = matching.places(known, family)
        if (places := self._places[family]) is None:
            raise self._refusal(values.type)
        spelt = labels(values, name)
        found = [
            null if label is None else places.get(str(family.read(label)), stranger)
            for label in spelt
        ]
        if stranger in found and matching.refuses_strangers(known, family):
            raise self._refusal(values.type)
        if family is matching.TEXT and stranger in found and self._disguise is not None:
            for label, place in zip(spelt, found, strict=True):
                if place == stranger and self._disguise.covers(str(label)):
                    raise DuckregError(str(label).join(matching.disguise_refusal(name, known)))
        return found

    def _refusal(self, kind: pa.DataType) -> DuckregError:
        column = self._column
        # Dask's partitions may differ from the first, which gave the column its type.
        type_name = column.type_name if arrow_kind(kind) == column.kind else str(kind)
        return DuckregError(type_name.join(matching.type_refusal(column.name, self._known)))

    @functools.cached_property
    def _disguise(self) -> matching.Disguise | None:
        return matching.disguise(self._known)


class Combinations:
    """Finds rows of places, one from each of some columns, among the known ones."""

    def __init__(self, known: Sequence[np.ndarray], runtime: Runtime) -> None:
        self._pairs = [PairIndex(runtime) for _ in known[1:]]
        ids = self._combine(known)
        # The last entry stands for all higher ids.
        self._table = np.full(ids.max() + 2, -1, np.int32)
        self._table[ids] = np.arange(len(ids))

    def _combine(self, places: Sequence[np.ndarray]) -> np.ndarray:
        ids = places[0]
        for pairs, other in zip(self._pairs, places[1:], strict=True):
            ids = pairs.encode(ids, other)
        return ids

    def find(self, places: Sequence[np.ndarray]) -> np.ndarray:
        """-1 for a stranger."""
        return self._table.take(self._combine(places), mode="clip")
