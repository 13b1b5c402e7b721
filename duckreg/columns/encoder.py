"""Turn each batch into what the row kernels read, and its faults into errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from duckreg.columns.crossings import CrossedCells, CrossingIndex
from duckreg.columns.derived import Deriver
from duckreg.columns.gaps import Gaps
from duckreg.columns.keys import KeyIndex, TooManyKeys, ValueIndex
from duckreg.columns.layout import Layout
from duckreg.columns.levels import LevelIndex, Levels
from duckreg.columns.numbers import Buffers, Numbers, infinity_error
from duckreg.columns.planning import OFFSET
from duckreg.columns.types import Column
from duckreg.columns.values import is_missing, without_nan
from duckreg.errors import DuckregError
from duckreg.kernels import block
from duckreg.limits import MAX_FOLDS, MAX_GROUPS
from duckreg.runtime import Runtime
from duckreg.terms.reader import parse_arithmetic

IN_ORDER = np.empty(0, np.int32)
_NO_SKIPS = np.empty(0, np.bool_)


@dataclass
class Chunk:
    size: int
    buffers: Buffers
    codes: np.ndarray  # [categories and crossings, rows]: each row's slot
    scales: np.ndarray  # for the last of those, what the row has in that slot in place of 1
    skip: np.ndarray  # rows that lack a level, fold, cluster or offset; empty if there are none
    imputed: int
    groups: np.ndarray | None
    batch: pa.RecordBatch  # with the derived columns
    folds: np.ndarray | None = None  # only on a second look, numbered as the summary's are
    leverage: np.ndarray | None = None  # what effects that are not among the terms add to it

    def rows(self, order: np.ndarray = IN_ORDER) -> block.Rows:
        """The kernels' argument, with scratch space for one thread."""
        columns = self.buffers.columns
        space = block.scratch(len(columns), len(self.codes) + self.imputed)
        return block.Rows(columns, self.codes, self.scales, self.skip, order, self.imputed, space)

    def group_ids(self) -> np.ndarray:
        return np.zeros(self.size, np.int32) if self.groups is None else self.groups


class Encoder:
    """Holds the groups, levels and folds met so far, so that all batches number them alike."""

    def __init__(self, layout: Layout, columns: Mapping[str, Column], runtime: Runtime) -> None:
        self.layout = layout
        derived = {name: parse_arithmetic(text) for name, text in layout.derived.items()}
        self._deriver = Deriver(derived, columns, runtime, layout.weights)
        self.numbers = Numbers(
            (layout.weights, *layout.numbers), self._deriver.columns, weighted=True
        )
        self.slots = layout.width + layout.imputed
        self.gaps = Gaps()
        self._keys = KeyIndex(layout.by, runtime, layout.enums, MAX_GROUPS) if layout.by else None
        self._levels = [
            LevelIndex(name, name in layout.enums, name in layout.guarded, runtime)
            for name in layout.categories
        ]
        self._crossings = [CrossingIndex(crossing, runtime) for crossing in layout.crossings]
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

    def crossed_cells(self) -> list[CrossedCells]:
        return [index.cells() for index in self._crossings]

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

    def _encode_crossing(self, crossing: int, parts: Sequence[np.ndarray]) -> np.ndarray:
        index = self._crossings[crossing]
        known = index.size
        slots = index.encode(parts, self.slots)
        self.slots += index.size - known
        return slots

    def adopt_slots(self, levels: Sequence[Levels], crossed: Sequence[CrossedCells]) -> np.ndarray:
        """Our slot for each of another encoder's."""
        fixed = self.layout.width + self.layout.imputed
        count = fixed + sum(len(each.slots) for each in levels) + sum(len(c.slots) for c in crossed)
        ours = np.arange(count, dtype=np.int32)
        for k, own in enumerate(levels):
            ours[own.slots] = self.encode_levels(k, own.values, own.rows)
        for k, cells in enumerate(crossed):
            self._crossings[k].rounding = max(self._crossings[k].rounding, cells.rounding)
            ours[cells.slots] = self._encode_crossing(k, [*ours[cells.parts[:-1]], cells.parts[-1]])
        return ours

    def _cross(
        self, batch: pa.RecordBatch, codes: np.ndarray, absent: dict[str, np.ndarray]
    ) -> np.ndarray:
        """Fill in the crossings' codes, and return their scales."""
        layout, scales = self.layout, []
        for k, (categories, number) in enumerate(layout.crossings):
            gaps = np.zeros(len(batch), np.bool_)
            if number is not None:
                gaps = np.isnan(values := batch.column(number).to_numpy())
                scales.append(np.where(gaps, 1.0, values))
                if layout.missing != "impute":
                    absent[number], gaps = gaps, np.zeros_like(gaps)
            parts = [codes[layout.categories.index(name)] for name in categories]
            codes[len(layout.categories) + k] = self._encode_crossing(k, [*parts, gaps])
        return np.array(scales).reshape(len(scales), len(batch))

    def _inherit_rounding(self) -> None:
        rounding = self._deriver.rounding()
        inherited = [rounding.get(name, 0.0) for name in self.numbers.names]
        self.numbers.rounding = np.maximum(self.numbers.rounding, inherited)
        for index in self._crossings:
            index.rounding = max(index.rounding, rounding.get(index.crossing.number, 0.0))

    def encode(self, batch: pa.RecordBatch, first_look: bool = True) -> Chunk:
        layout, size, batch = self.layout, batch.num_rows, self._deriver.extend(batch)
        codes = np.empty((len(self._levels) + len(self._crossings), size), np.int32)
        absent = {}
        for k, name in enumerate(layout.categories):
            codes[k] = self.encode_levels(k, batch.column(name), first_look)
            required = layout.missing != "impute" or name == layout.outcome
            if required and self._levels[k].null_slot >= 0:
                absent[name] = codes[k] == self._levels[k].null_slot
        scales = self._cross(batch, codes, absent) if self._crossings else np.empty((0, size))
        if layout.derived:
            self._inherit_rounding()
        offset = OFFSET if OFFSET in layout.derived else None
        for name in filter(None, (layout.fold_column, offset, *layout.cluster, *layout.absorb)):
            absent[name] = is_missing(batch.column(name), name)
        chunk = Chunk(
            size,
            self.numbers.read(batch),
            codes,
            scales,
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
        if not np.count_nonzero(faults):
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
