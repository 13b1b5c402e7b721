"""A category's levels: how they are found, and how they are spelt."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from duckreg.columns.guards import guard_text
from duckreg.columns.keys import TooManyKeys, ValueIndex, tally, translate
from duckreg.columns.values import decoded, takeable
from duckreg.errors import DuckregError
from duckreg.limits import MAX_LEVELS
from duckreg.runtime import Runtime

# Polars has no text form for these.
_SPELT_BY_DUCKDB = (
    pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary,
    pa.types.is_duration, pa.types.is_interval,
)  # fmt: skip


class Levels(NamedTuple):
    """The levels found in a column, with the slot and the number of source rows of each."""

    values: pa.Array
    slots: np.ndarray
    rows: np.ndarray


def without_nan(array: pa.Array) -> pa.Array:
    if pa.types.is_floating(array.type):
        return pc.if_else(pc.is_nan(array), None, array)
    return array


class LevelIndex:
    def __init__(self, name: str, enum: bool, guarded: bool, runtime: Runtime) -> None:
        self._name, self._guarded = name, guarded
        self._index = ValueIndex(runtime, enum, MAX_LEVELS)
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
        try:
            ids = self._index.encode(without_nan(array))
        except TooManyKeys:
            if self._guarded:
                values, counts = takeable(decoded(array[: 2 * MAX_LEVELS])).value_counts().flatten()
                guard_text(self._name, values, counts.to_numpy())
            raise DuckregError(
                f"Column {self._name!r} has more than {MAX_LEVELS:,} levels, the limit. "
                "Merge the rare ones or, if it is an identifier, add it to exclude."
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


def labels(array: pa.Array) -> pl.Series:
    """Values as text, spelt alike whichever engine they came from."""
    if any(is_odd(array.type) for is_odd in _SPELT_BY_DUCKDB):
        import duckdb

        with duckdb.connect() as connection:
            spelt = connection.from_arrow(pa.table({"value": array})).project("value::VARCHAR")
            return spelt.pl().to_series()
    series = pl.Series(decoded(array))
    if isinstance(series.dtype, pl.Datetime):
        if series.dtype.time_zone is None:
            return series.dt.to_string("%Y-%m-%d %H:%M:%S%.f")
        return series.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%d %H:%M:%S%.f+00")
    return (series + 0.0 if series.dtype.is_float() else series).cast(pl.String)
