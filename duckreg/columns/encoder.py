"""Turn each batch into what the row kernels read, and its faults into errors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from duckreg.columns.gaps import Gaps
from duckreg.columns.keys import KeyIndex, TooManyKeys, ValueIndex
from duckreg.columns.layout import Layout
from duckreg.columns.levels import LevelIndex, Levels
from duckreg.columns.numbers import Buffers, Numbers
from duckreg.columns.types import Column
from duckreg.columns.values import is_missing, without_nan
from duckreg.errors import DuckregError
from duckreg.kernels import block
from duckreg.limits import MAX_FOLDS, MAX_GROUPS
from duckreg.runtime import Runtime

IN_ORDER = np.empty(0, np.int32)
_NO_SKIPS = np.empty(0, np.bool_)


@dataclass
class Chunk:
    size: int
    buffers: Buffers
    codes: np.ndarray  # [categories, rows]: each row's slot
    skip: np.ndarray  # rows that lack a level, fold or cluster; empty if there are none
    imputed: int
    groups: np.ndarray | None
    batch: pa.RecordBatch

    def rows(self, order: np.ndarray = IN_ORDER) -> block.Rows:
        """The kernels' argument, with scratch space for one thread."""
        space = block.scratch(len(self.buffers.columns), len(self.codes) + self.imputed)
        return block.Rows(self.buffers.columns, self.codes, self.skip, order, self.imputed, space)

    def group_ids(self) -> np.ndarray:
        return np.zeros(self.size, np.int32) if self.groups is None else self.groups


def infinity_error(name: str) -> DuckregError:
    return DuckregError(f"Column {name!r} holds infinity. Filter those rows out, or make it NULL.")


class Encoder:
    """Holds the groups, levels and folds met so far, so that all batches number them alike."""

    def __init__(self, layout: Layout, columns: Mapping[str, Column], runtime: Runtime) -> None:
        self.layout = layout
        self.numbers = Numbers((layout.weights, *layout.numbers), columns, weighted=True)
        self.slots = layout.width + layout.imputed
        self.gaps = Gaps()
        self._keys = KeyIndex(layout.by, runtime, layout.enums, MAX_GROUPS) if layout.by else None
        self._levels = [
            LevelIndex(name, name in layout.enums, name in layout.guarded, runtime)
            for name in layout.categories
        ]
        self._folds = None
        if (name := layout.fold_column) is not None:
            self._folds = ValueIndex(runtime, name in layout.enums, MAX_FOLDS + 1, name)

    @property
    def group_count(self) -> int:
        return 1 if self._keys is None else self._keys.size

    def keys(self) -> pa.RecordBatch | None:
        return None if self._keys is None else self._keys.values()

    def levels(self) -> list[Levels]:
        return [index.levels() for index in self._levels]

    def fold_values(self) -> pa.Array | None:
        return None if self._folds is None else self._folds.values()

    def encode_keys(self, batch: pa.RecordBatch | None) -> np.ndarray | None:
        try:
            return None if self._keys is None else self._keys.encode(batch)
        except TooManyKeys:
            raise DuckregError(
                f"by makes more than {MAX_GROUPS:,} groups, the limit. Use a coarser key."
            ) from None

    def encode_folds(self, values: pa.Array) -> np.ndarray:
        assert self._folds is not None
        try:
            return self._folds.encode(without_nan(values, str(self.layout.fold_column)))
        except TooManyKeys:
            raise DuckregError(
                f"fold_column {self.layout.fold_column!r} has more than {MAX_FOLDS:,} values, the "
                "limit. Use a coarser one, such as the month."
            ) from None

    def encode_levels(self, category: int, values: pa.Array, rows: np.ndarray | bool) -> np.ndarray:
        index = self._levels[category]
        known = index.size
        slots = index.encode(values, self.slots, rows)
        self.slots += index.size - known
        return slots

    def encode(self, batch: pa.RecordBatch, first_look: bool = True) -> Chunk:
        layout, size = self.layout, batch.num_rows
        codes = np.empty((len(self._levels), size), np.int32)
        absent = {}
        for k, name in enumerate(layout.categories):
            codes[k] = self.encode_levels(k, batch.column(name), first_look)
            if layout.missing != "impute" and self._levels[k].null_slot >= 0:
                absent[name] = codes[k] == self._levels[k].null_slot
        for name in filter(None, (layout.fold_column, *layout.cluster)):
            absent[name] = is_missing(batch.column(name), name)
        chunk = Chunk(
            size,
            self.numbers.read(batch),
            codes,
            _NO_SKIPS,
            layout.imputed,
            self.encode_keys(batch),
            batch,
        )
        if absent := {name: rows for name, rows in absent.items() if rows.any()}:
            chunk.skip = np.logical_or.reduce(list(absent.values()))
            if first_look:
                self.count_gaps({name: int(rows.sum()) for name, rows in absent.items()})
        return chunk

    def new_faults(self) -> np.ndarray:
        return np.zeros((block.FAULTS, self.layout.width), np.int64)

    def report(self, faults: np.ndarray) -> None:
        """Raise what a kernel has tallied, or keep its count of gaps."""
        if not faults.any():
            return
        names = (str(self.layout.weights), *self.layout.numbers)
        if faults[block.NEGATIVE].any():
            raise DuckregError(f"weights must not be negative, but {names[0]!r} has such a value.")
        if faults[block.INFINITE].any():
            raise infinity_error(names[int(faults[block.INFINITE].argmax())])
        gaps, weightless = faults[block.MISSING], faults[block.WEIGHTLESS]
        self.gaps.weightless += int(weightless[0] + weightless[-1] * bool(self.layout.target))
        self.count_gaps({names[j]: int(gaps[j]) for j in np.flatnonzero(gaps)})

    def count_gaps(self, gaps: Mapping[str, int]) -> None:
        for name, count in gaps.items():
            if self.layout.missing == "error":
                raise DuckregError(
                    f"Column {name!r} has missing values (NULL or NaN) and missing is 'error'. "
                    "Fill them, or set missing to 'drop' or 'impute'."
                )
            self.gaps.by_column[name] = self.gaps.by_column.get(name, 0) + count
