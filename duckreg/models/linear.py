"""A stored model's linear score on batches of rows, and the parts that it is the sum of."""

import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns.derived import Deriver
from duckreg.columns.numbers import ONE_MODEL, Doubles, Numbers, Slopes, add_numbers
from duckreg.columns.types import Column
from duckreg.columns.values import without_nan
from duckreg.models.inputs import SECONDS_PER_DAY, conversion, require_same_kind
from duckreg.models.matchers import Combinations, Matcher
from duckreg.models.stored import Category, StoredModel
from duckreg.runtime import Runtime
from duckreg.terms.expressions import Expression, Operation, fold, label

_DENSE, _BLOCK_VALUES = 8, 2**22


class Rows(NamedTuple):
    """A batch, matched to a model once for all its variants."""

    batch: pa.RecordBatch  # with the computed numbers
    groups: np.ndarray  # empty if there is only one; 0 for a row that has no model
    unknown: np.ndarray | None  # marks such rows
    cells: list[np.ndarray]  # by category
    scales: list[np.ndarray | None]  # by category: the number that it multiplies

    @property
    def group(self) -> np.ndarray | int:
        """An index into arrays by group."""
        return 0 if self.unknown is None else self.groups


def filled(values: np.ndarray, fills: np.ndarray) -> np.ndarray:
    return np.where(gaps, fills, values) if (gaps := np.isnan(values)).any() else values


class LinearScores:
    def __init__(
        self,
        model: StoredModel,
        inputs: Mapping[str, str],
        columns: Mapping[str, Column],
        runtime: Runtime,
    ) -> None:
        self.model, self.inputs, self._runtime = model, inputs, runtime
        for name in model.number_inputs:
            require_same_kind(model, name, columns[inputs[name]])
        self._conversions = {
            name: conversion(unit, columns[inputs[name]].kind)
            for name, unit in model.time_units.items()
            if name in inputs
        }
        self.derived: dict[str, Expression] = {}
        self.names = list(map(self._column_for, model.numbers))
        self.scale_names = [
            None if own.number is None else self._column_for(own.number) for own in model.categories
        ]
        self._deriver = Deriver(self.derived, columns, runtime)
        self.columns = self._deriver.columns
        self._numbers = Numbers(self.names, self.columns)
        self._scales = [
            None if n is None else Doubles(self.columns[n], runtime) for n in self.scale_names
        ]
        self._readers: list[Doubles] = []
        self._levels = {
            name: Matcher(known, columns[inputs[name]], runtime)
            for name, known in model.levels.items()
        }
        self._crossings = {
            category.feature: Combinations(list(category.cells), runtime)
            for category in model.categories
            if category.cells is not None
        }
        keys = model.key_labels
        self._keys = {n: Matcher(key.known, columns[inputs[n]], runtime) for n, key in keys.items()}
        if keys:
            self._groups = Combinations([key.places for key in keys.values()], runtime)

    def _column_for(self, number: Expression) -> str:
        """The source's column or, if it takes arithmetic, one that will be computed."""
        if isinstance(number, str) and not self._conversions.get(number):
            return self.inputs[number]

        def in_own_unit(name: str) -> Expression:
            operator, column = self._conversions.get(name), self.inputs[name]
            return column if operator is None else Operation(operator, (column, SECONDS_PER_DAY))

        computed = fold(number, in_own_unit, float, lambda name, own: Operation(name, tuple(own)))
        self.derived[label(computed)] = computed
        return label(computed)

    def read(self, batch: pa.RecordBatch) -> Rows:
        inputs, groups, unknown = self.inputs, ONE_MODEL, None
        if self._keys:
            keys = [matcher.find(batch.column(inputs[n])) for n, matcher in self._keys.items()]
            groups = self._groups.find(keys)
            unknown = groups < 0
            groups[unknown] = 0
        places = {
            name: matcher.find(without_nan(batch.column(inputs[name]), inputs[name]))
            for name, matcher in self._levels.items()
        }
        cells = [self._cells(category, places) for category in self.model.categories]
        if self.derived:  # other columns may have the names of the computed ones
            batch = self._deriver.extend(batch.select(list(dict.fromkeys(inputs.values()))))
        scales = [None if reader is None else reader.read(batch) for reader in self._scales]
        return Rows(batch, groups, unknown, cells, scales)

    def _cells(self, category: Category, places: Mapping[str, np.ndarray]) -> np.ndarray:
        if category.cells is None:
            return places[category.columns[0]]
        cells = self._crossings[category.feature].find([places[n] for n in category.columns])
        if len(others := np.flatnonzero(cells < 0)):
            gaps = [places[n][others] == len(self.model.levels[n]) for n in category.columns]
            cells[others] = category.cells.shape[1] + ~np.any(gaps, 0)
        return cells

    def scales(self, rows: Rows, variant: int) -> Iterator[np.ndarray | None]:
        """What each category's effects multiply, with its gaps filled."""
        for category, cells, own in zip(
            self.model.categories, rows.cells, rows.scales, strict=True
        ):
            if own is None or category.fills is None:
                yield None
            else:
                yield filled(own, category.fills[variant, rows.group, cells])

    def _category_parts(self, rows: Rows, variant: int) -> Iterator[np.ndarray]:
        parts = zip(self.model.categories, rows.cells, self.scales(rows, variant), strict=True)
        for category, cells, scale in parts:
            table = category.effects[variant]
            effects = table.take(
                cells
                if rows.unknown is None
                else rows.groups.astype(np.intp) * table.shape[1] + cells
            )
            yield effects if scale is None else effects * scale

    def _raw_numbers(self, rows: Rows) -> Iterator[np.ndarray]:
        if not self._readers:
            self._readers = [Doubles(self.columns[name], self._runtime) for name in self.names]
        for name, reader in zip(self.names, self._readers, strict=True):
            yield reader.read(rows.batch.select([name]))

    def numbers(self, rows: Rows, variant: int) -> Iterator[np.ndarray]:
        """Each numeric feature, with its gaps filled."""
        for j, values in zip(
            range(len(self.model.features)), self._raw_numbers(rows), strict=False
        ):
            yield filled(values, self.model.fills[variant, rows.group, j])

    @functools.cached_property
    def _each(self) -> list[Numbers]:
        return [Numbers([name], {name: self.columns[name]}) for name in self.names]

    def parts(self, rows: Rows, variant: int) -> Iterator[np.ndarray]:
        """What each feature adds to the score: the numbers, then the categories."""
        model, zeros = self.model, np.broadcast_to(0.0, len(rows.batch))
        for j, name in enumerate(self.names[: len(model.features)]):
            slopes, fills = (
                own[variant, :, j : j + 1].copy() for own in (model.slopes, model.fills)
            )
            by = Slopes(slopes, fills, rows.groups)
            yield add_numbers(self._each[j], rows.batch.select([name]), by, zeros, self._runtime)
        yield from self._category_parts(rows, variant)

    def scores(self, rows: Rows, variants: Sequence[int]) -> Iterator[np.ndarray]:
        """`rows` should be no more than `block_rows`."""
        if not self._is_dense(variants):
            yield from (self.score(rows, variant) for variant in variants)
            return
        model, numbers = self.model, np.array(list(self._raw_numbers(rows)))
        slopes, gaps = model.slopes[variants, 0], np.isnan(numbers)
        numbers[gaps] = 0.0
        sums = slopes @ numbers + model.intercepts[variants]
        if (gappy := gaps.any(1)).any():
            fills = (slopes * model.fills[variants, 0])[:, gappy]
            marks = gaps[gappy].astype(float)
            sums += np.nan_to_num(fills) @ marks
            sums[np.isnan(fills) @ marks > 0] = np.nan
        for variant, own in zip(variants, sums, strict=True):
            yield sum(self._category_parts(rows, variant), own)

    def _is_dense(self, variants: Sequence[int]) -> bool:
        """Whether one product of matrices beats a pass over the numbers for each variant."""
        return not self._keys and min(len(variants), len(self.names)) >= _DENSE

    def block_rows(self, variants: Sequence[int], holds_numbers: bool = False) -> int:
        """How many rows to take at a time, if a matrix of their numbers is needed."""
        if not (holds_numbers or self._is_dense(variants)):
            return sys.maxsize
        return max(_BLOCK_VALUES // (len(self.names) + len(variants)), 16)

    def score(self, rows: Rows, variant: int) -> np.ndarray:
        """NaN for a row that has none."""
        model = self.model
        if rows.unknown is None:
            out = np.broadcast_to(model.intercepts[variant], rows.batch.num_rows)
        else:
            out = model.intercepts[variant].take(rows.groups)
            out[rows.unknown] = np.nan
        for part in self._category_parts(rows, variant):
            out = out + part
        if not self.names:
            return out.copy()
        slopes = Slopes(model.slopes[variant], model.fills[variant], rows.groups)
        return add_numbers(self._numbers, rows.batch, slopes, out, self._runtime)
