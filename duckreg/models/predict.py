"""Apply a stored model to batches of rows."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns import matching
from duckreg.columns.keys import PairIndex, ValueIndex, translate
from duckreg.columns.labels import labels
from duckreg.columns.names import Names
from duckreg.columns.numbers import ONE_MODEL, Numbers, Slopes, add_numbers
from duckreg.columns.requirements import require_distinct_values, require_number
from duckreg.columns.types import Column, Kind, arrow_kind
from duckreg.columns.values import without_nan
from duckreg.errors import DuckregError
from duckreg.models.stored import Labels, StoredModel
from duckreg.runtime import Runtime


def model_inputs(model: StoredModel, names: Names) -> dict[str, str]:
    """The source's column for each one that the model reads."""
    inputs = {name: names.find(name, "model") for name in model.inputs}
    if len(set(inputs.values())) < len(inputs):
        model.require_sql_names()
    return inputs


def check_output(output: str, names: Names) -> None:
    if names.get(output) is not None:
        raise DuckregError(
            f"The source already has a column {output!r}. Set output to another name."
        )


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


def _require_same_kind(column: Column, unit: str | None) -> None:
    """A number has no unit of time, so neither can stand for the other."""
    require_number(column, "A feature that the model multiplies")
    if column.kind.temporal == (unit is None) and column.type_name not in ("null", '"NULL"'):
        raise DuckregError(
            f"Column {column.name!r} has type {column.type_name}, but the model was fitted on "
            f"{'a number' if unit is None else 'a date or timestamp'}. Cast it to that."
        )


class Sum(NamedTuple):
    """An intercept plus slope times number, in the form that `rowwise.add_numbers` takes."""

    intercept: float
    names: list[str]
    numbers: Numbers
    slopes: np.ndarray
    fills: np.ndarray


class Predictor:
    def __init__(
        self,
        model: StoredModel,
        inputs: Mapping[str, str],
        columns: Mapping[str, Column],
        runtime: Runtime,
    ) -> None:
        self._model, self._runtime = model, runtime
        self._names = [inputs[name] for name in model.numbers]
        for name in model.numbers:
            _require_same_kind(columns[inputs[name]], model.time_units.get(name))
        self._numbers = Numbers(self._names, columns)
        # A date may come back as a timestamp, as it does from pandas. Days are then 86,400 seconds.
        self._slopes, self._fills = model.slopes.copy(), model.fills.copy()
        for name, unit in model.time_units.items():
            found, j = columns[inputs[name]].kind, model.numbers.index(name)
            if found.temporal and found != unit:
                factor = 86_400 if found == Kind.DATE else 1 / 86_400
                self._slopes[:, j] *= factor
                self._fills[:, j] /= factor

        def matcher(name: str, known: Labels) -> tuple[str, Matcher]:
            return inputs[name], Matcher(known, columns[inputs[name]], runtime)

        self._categories = [
            (*matcher(name, category.levels), category.effects)
            for name, category in model.categories.items()
        ]
        self._keys = [matcher(name, key.known) for name, key in model.key_labels.items()]
        self._pairs = [PairIndex(runtime) for _ in self._keys[1:]]
        if self._keys:
            self._number_models()

    def as_one_sum(self) -> "Sum | None":
        """None if a prediction also depends on keys or levels."""
        if self._keys or self._categories or not self._names:
            return None
        return Sum(self._model.intercepts[0], self._names, self._numbers, self._slopes, self._fills)

    def _number_models(self) -> None:
        """Find the model of each id that `_combine` can give; the last stands for all higher."""
        ids = self._combine([key.places for key in self._model.key_labels.values()])
        self._models = np.full(ids.max() + 2, -1, np.int32)
        self._models[ids] = np.arange(len(ids))

    def _combine(self, codes: list[np.ndarray]) -> np.ndarray:
        ids = codes[0]
        for pairs, other in zip(self._pairs, codes[1:], strict=True):
            ids = pairs.encode(ids, other)
        return ids

    def predict(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Predictions, NaN for none, and each row's model (empty if there is only one)."""
        model = self._model
        if self._keys:
            ids = self._combine([matcher.find(batch.column(name)) for name, matcher in self._keys])
            groups = self._models.take(ids, mode="clip")
            unknown = groups < 0
            groups[unknown] = 0
            out = np.where(unknown, np.nan, model.intercepts[groups])
        else:
            groups, out = ONE_MODEL, np.broadcast_to(model.intercepts, batch.num_rows)
        for name, matcher, effects in self._categories:
            places = matcher.find(without_nan(batch.column(name), name))
            out = out + effects[groups if self._keys else 0, places]
        if not self._names:
            return out.copy(), groups
        slopes = Slopes(self._slopes, self._fills, groups)
        return add_numbers(self._numbers, batch, slopes, out, self._runtime), groups
