"""Read a model table: the coefficient relation of any fit, in any row order."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.batches import concatenate
from duckreg.columns.keys import KeyIndex
from duckreg.columns.labels import labels
from duckreg.columns.names import repeated
from duckreg.columns.values import as_series, unusable
from duckreg.columns.widening import unite
from duckreg.errors import DuckregError, listing
from duckreg.limits import require_memory
from duckreg.quoting import fold_case
from duckreg.runtime import Runtime
from duckreg.threads import require_polars_threads

_NEEDED = {
    "term": pl.String,
    "estimate": pl.Float64,
    "feature": pl.String,
    "level": pl.String,
    "fill": pl.Float64,
}


# The distinct levels or keys of a column, without NULL.
Labels = list[str]


@dataclass
class Category:
    levels: Labels
    effects: np.ndarray  # [G, levels + 2]: then a gap's and an unseen level's; NaN predicts NULL


class KeyLabels(NamedTuple):
    known: Labels
    places: np.ndarray  # [G]: each model's among them; NULL comes after them


class StoredModel:
    """G models. A NaN anywhere in a row's sum makes its prediction NULL."""

    def __init__(self, table: pa.Table, runtime: Runtime) -> None:
        require_polars_threads()
        rows = _read_terms(table)
        key_names = table.column_names[: table.column_names.index("term")]
        self.keys: pa.RecordBatch | None = None
        self.row_group = np.zeros(len(rows), np.int32)
        if key_names:
            index = KeyIndex(key_names, runtime)
            self.row_group = index.encode(concatenate(table.select(key_names).to_batches()))
            self.keys = index.values()
        self.count = int(self.row_group.max()) + 1
        rows = rows.with_columns(group=self.row_group)
        _refuse_repeats(rows)
        fitted = self._any(rows["estimate"].is_not_null())
        self._penalised = self._any(rows["penalty"] > 0)
        self._imputes = self._any(rows["fill"].is_not_null())
        rows = rows.with_columns(pl.col("estimate").fill_null(0.0))
        self.intercepts = np.where(fitted, 0.0, np.nan)
        constant = rows.filter(pl.col("feature").is_null())
        self.intercepts[constant["group"].to_numpy()] += constant["estimate"].to_numpy()
        self._read_numbers(rows.filter(pl.col("term") == pl.col("feature")))
        levels = rows.filter(pl.col("term") != pl.col("feature"))
        self.categories = {
            part["feature"][0]: self._read_category(part) for part in levels.partition_by("feature")
        }

    @property
    def key_names(self) -> list[str]:
        return [] if self.keys is None else list(self.keys.schema.names)

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys((*self.key_names, *self.numbers, *self.categories)))

    @functools.cached_property
    def key_labels(self) -> dict[str, KeyLabels]:
        if (keys := self.keys) is None:
            return {}
        found = {}
        for name in self.key_names:
            spelt = labels(keys.column(name), name)
            known = [label for label in dict.fromkeys(spelt) if label is not None]
            place = {label: k for k, label in enumerate([*known, None])}
            found[name] = KeyLabels(known, np.array([place[label] for label in spelt], np.int32))
        # Keys that differ can be spelt alike, as durations a nanosecond apart are.
        if pl.DataFrame([key.places for key in found.values()]).n_unique() < self.count:
            raise unusable(", ".join(found), ", ".join(map(str, keys.schema.types)))
        return found

    def require_sql_names(self) -> None:
        if twins := repeated(map(fold_case, self.inputs)):
            names = listing(name for name in self.inputs if fold_case(name) == twins[0])
            raise DuckregError(
                f"The model reads the columns {names}, which are one name in SQL. "
                "Rename one, and fit again."
            )

    def _any(self, flags: pl.Series) -> np.ndarray:
        return np.bincount(self.row_group, flags.fill_null(False).to_numpy()) > 0

    def _read_numbers(self, rows: pl.DataFrame) -> None:
        self.numbers: list[str] = rows["feature"].unique(maintain_order=True).to_list()
        self.time_units: dict[str, str] = dict(
            rows.select("feature", "level").drop_nulls().unique().rows()
        )
        self.slopes, self.fills = np.zeros((2, self.count, len(self.numbers)))
        place = rows["group"].to_numpy(), _positions(rows["feature"], self.numbers)
        self.slopes[place], self.fills[place] = rows["estimate"].to_numpy(), rows["fill"].to_numpy()

    def _read_category(self, rows: pl.DataFrame) -> Category:
        levels = rows["level"].drop_nulls().unique(maintain_order=True).to_list()
        what = f"{self.count:,} models of {len(levels):,} levels"
        require_memory(8 * self.count * len(levels), what, "Predict fewer groups at a time.")
        unseen = np.where(self._penalised, 0.0, np.nan)
        effects = np.repeat(unseen[:, None], len(levels) + 2, 1)
        effects[~self._imputes, -2] = np.nan
        effects[rows["group"].to_numpy(), _positions(rows["level"], levels)] = rows[
            "estimate"
        ].to_numpy()
        return Category(levels, effects)


def _positions(values: pl.Series, known: list[str]) -> np.ndarray:
    """NULL comes after the known values."""
    return values.cast(pl.Enum(known)).to_physical().cast(pl.Int64).fill_null(len(known)).to_numpy()


def _read_terms(table: pa.Table) -> pl.DataFrame:
    if not table.num_rows:
        raise DuckregError("model has no rows. Check its filters.")
    if absent := [name for name in _NEEDED if name not in table.column_names]:
        raise DuckregError(
            f"model must be the result of a fit, but it lacks the columns {listing(absent)}. "
            "Store the fit with all its columns."
        )
    columns = [pl.Series("penalty", np.zeros(table.num_rows))]
    for name, kind in {**_NEEDED, "penalty": pl.Float64}.items():
        if name in table.column_names:
            try:
                columns.append(as_series(unite(table[name].chunks, name, False), name).cast(kind))
            except pl.exceptions.PolarsError:
                raise DuckregError(f"The model's column {name!r} must be of type {kind}.") from None
    return pl.DataFrame({column.name: column for column in columns}).fill_nan(None)


def _refuse_repeats(rows: pl.DataFrame) -> None:
    twice = rows.filter(rows.select("group", "term", "feature", "level").is_duplicated())
    if len(twice):
        raise DuckregError(
            f"model has the term {twice['term'][0]!r} more than once for one key. If it is a path, "
            "keep one step; if it has keys, keep them as the columns before term."
        )
