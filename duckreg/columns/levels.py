"""A category's levels, and the slots that they take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns.guards import guard_text
from duckreg.columns.keys import TooManyKeys, ValueIndex, tally, translate
from duckreg.columns.layout import Layout
from duckreg.columns.values import decoded, takeable, without_nan
from duckreg.errors import DuckregError
from duckreg.limits import MAX_LEVELS
from duckreg.runtime import Runtime


class Levels(NamedTuple):
    """The levels found in a column, with the slot and the number of source rows of each."""

    values: pa.Array
    slots: np.ndarray
    rows: np.ndarray


class LevelIndex:
    def __init__(self, name: str, enum: bool, guarded: bool, runtime: Runtime) -> None:
        self._name, self._guarded = name, guarded
        self._index = ValueIndex(runtime, enum, MAX_LEVELS, name)
        self._slots, self._rows = np.empty(0, np.int32), np.empty(0, np.int64)

    @property
    def size(self) -> int:
        return self._index.size

    @property
    def null_slot(self) -> int:
        return -1 if self._index.null_id < 0 else int(self._slots[self._index.null_id])

    def encode(self, array: pa.Array, next_slot: int, rows: np.ndarray | bool) -> np.ndarray:
        """Each value's slot; new levels take theirs from `next_slot` on.

        `rows` says how many source rows each value stands for: one, none, or a count each.
        """
        array = without_nan(array, self._name)
        try:
            ids = self._index.encode(array)
        except TooManyKeys:
            if self._guarded:
                values, counts = takeable(decoded(array[: 2 * MAX_LEVELS])).value_counts().flatten()
                guard_text(self._name, values, counts.to_numpy())
            raise DuckregError(
                f"Column {self._name!r} has more than {MAX_LEVELS:,} levels, the limit. "
                "To give each an effect, list it in absorb. Otherwise merge the rare ones or, if "
                "it is an identifier, add it to exclude."
            ) from None
        new = self.size - len(self._slots)
        self._slots = np.append(self._slots, np.arange(next_slot, next_slot + new, dtype=np.int32))
        self._rows = np.append(self._rows, np.zeros(new, np.int64))
        if isinstance(rows, np.ndarray):
            np.add.at(self._rows, ids, rows)
        elif rows:
            self._rows += tally(ids, self.size)
        return translate(ids, self._slots)

    def levels(self) -> Levels:
        return Levels(self._index.values(), self._slots, self._rows)


def guard_levels(layout: Layout, levels: Sequence[Levels]) -> None:
    for name, found in zip(layout.categories, levels, strict=True):
        if name in layout.guarded:
            guard_text(name, found.values, found.rows)
