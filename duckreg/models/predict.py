"""Apply a stored model to batches of rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.encoder import infinity_error
from duckreg.columns.keys import PairIndex, ValueIndex, translate
from duckreg.columns.layout import Names, require_number
from duckreg.columns.levels import labels, without_nan
from duckreg.columns.numbers import Numbers
from duckreg.columns.types import Column, Kind
from duckreg.errors import DuckregError
from duckreg.kernels import rowwise
from duckreg.models.stored import StoredModel
from duckreg.runtime import Runtime

_ONE_MODEL = np.empty(0, np.int32)
_BLOCK_ROWS = 8192


def model_inputs(model: StoredModel, names: Names) -> dict[str, str]:
    """The source's column for each one that the model reads."""
    return {
        name: names.find(name, "model")
        for name in (*model.key_names, *model.numbers, *model.categories)
    }


def check_output(output: str, names: Names) -> None:
    if names.get(output) is not None:
        raise DuckregError(
            f"The source already has a column {output!r}. Set output to another name."
        )


def add_numbers(
    numbers: Numbers,
    names: Sequence[str],
    batch: pa.RecordBatch,
    terms: tuple[np.ndarray, np.ndarray, np.ndarray],
    base: np.ndarray,
    runtime: Runtime,
) -> np.ndarray:
    """`base` plus slope times number, where `terms` is (each row's group, slopes, fills)."""
    buffers, out = numbers.read(batch), np.empty(len(base))

    def add(rows: tuple[int, int]) -> int:
        out[slice(*rows)] = base[slice(*rows)]
        block = np.empty(_BLOCK_ROWS)
        return rowwise.add_numbers(buffers.columns, *rows, numbers.divisors, *terms, block, out)

    infinite = max(runtime.map(add, runtime.split(len(out), 100_000 // len(names))))
    if infinite >= 0:
        raise infinity_error(names[infinite])
    return out


class Matcher:
    """Finds a column's values among a model's labels; a stranger comes after them all."""

    def __init__(self, known: pl.Series, column: Column, runtime: Runtime) -> None:
        self._kind, self._index = column.kind, ValueIndex(runtime)
        spelt = self._canonical(known)
        self._places = {label: k for k, label in enumerate(spelt)}
        self.known = np.array([self._places[label] for label in spelt], np.int32)
        self._table = np.empty(0, np.int32)

    def _canonical(self, text: pl.Series) -> list[str | None]:
        """2, 2.0 and 2.00 are one number, and a date is its midnight, in any engine."""
        if self._kind == Kind.NUMBER:
            text = text.str.replace(r"^(-?\d+)(\.0*|(\.\d*[1-9])0*)$", "${1}${3}")
        elif self._kind.temporal:
            text = text.str.strip_suffix(" 00:00:00")
        return text.to_list()

    def find(self, values: pa.Array) -> np.ndarray:
        ids = self._index.encode(values)
        if self._index.size > len(self._table):
            new = self._canonical(labels(self._index.values(len(self._table))))
            places = [self._places.get(label, len(self.known)) for label in new]
            self._table = np.append(self._table, np.array(places, np.int32))
        return translate(ids, self._table)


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
        for name in self._names:
            require_number(columns[name], "A feature that the model multiplies")
        self._numbers = Numbers(self._names, columns)
        # A date may come back as a timestamp, as it does from pandas. Days are then 86,400 seconds.
        self._slopes, self._fills = model.slopes.copy(), model.fills.copy()
        for name, unit in model.time_units.items():
            found, j = columns[inputs[name]].kind, model.numbers.index(name)
            if found.temporal and found != unit:
                factor = 86_400 if found == Kind.DATE else 1 / 86_400
                self._slopes[:, j] *= factor
                self._fills[:, j] /= factor

        def matcher(name: str, known: pl.Series) -> tuple[str, Matcher]:
            return inputs[name], Matcher(known, columns[inputs[name]], runtime)

        self._categories = [
            (*matcher(name, pl.Series(category.levels, dtype=pl.String)), category.effects)
            for name, category in model.categories.items()
        ]
        keys = model.keys
        self._keys = [matcher(name, labels(keys.column(name))) for name in model.key_names if keys]
        self._pairs = [PairIndex(runtime) for _ in self._keys[1:]]
        if self._keys:
            self._combine([matcher.known for _, matcher in self._keys])

    def as_one_sum(self) -> "Sum | None":
        """None if a prediction also depends on keys or levels."""
        if self._keys or self._categories or not self._names:
            return None
        return Sum(self._model.intercepts[0], self._names, self._numbers, self._slopes, self._fills)

    def _combine(self, codes: list[np.ndarray]) -> np.ndarray:
        """The models' own keys were numbered first, so any higher number has no model."""
        ids = codes[0]
        for pairs, other in zip(self._pairs, codes[1:], strict=True):
            ids = pairs.encode(ids, other)
        return ids

    def predict(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Predictions, NaN for none, and each row's model (empty if there is only one)."""
        model = self._model
        if self._keys:
            groups = self._combine(
                [matcher.find(batch.column(name)) for name, matcher in self._keys]
            )
            unknown = groups >= model.count
            groups[unknown] = 0
            out = np.where(unknown, np.nan, model.intercepts[groups])
        else:
            groups, out = _ONE_MODEL, np.broadcast_to(model.intercepts, batch.num_rows)
        for name, matcher, effects in self._categories:
            out = (
                out
                + effects[
                    groups if self._keys else 0, matcher.find(without_nan(batch.column(name)))
                ]
            )
        if not self._names:
            return out.copy(), groups
        terms = groups, self._slopes, self._fills
        return add_numbers(self._numbers, self._names, batch, terms, out, self._runtime), groups
