"""A model table's columns, checked and in one set of types. `docs/formats.md` describes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.values import as_series
from duckreg.columns.widening import unite
from duckreg.errors import DuckregError, listing
from duckreg.fits.families import FAMILIES
from duckreg.request import results

VERSION = 2

# Only a table that an older release would misread has this column.
VERSION_COLUMN = "format_version"

_NEEDED = ("term", "estimate", "feature", "level", "fill")
_OPTIONAL = ("penalty", "status", "step")
_TYPES = {"VARCHAR": pl.String, "DOUBLE": pl.Float64, "BIGINT": pl.Int64}


def key_columns(names: Sequence[str]) -> list[str]:
    return list(names[: names.index("term") if "term" in names else 1])


def model_columns(names: Sequence[str]) -> list[str]:
    """Those that applying a model may read."""
    known = {*_NEEDED, *_OPTIONAL, *results.BROUGHT, VERSION_COLUMN}
    keys = key_columns(names)
    return keys + [name for name in names[len(keys) :] if name in known]


def too_new(sign: str) -> DuckregError:
    return DuckregError(
        f"model {sign}, so it is of a later format than version {VERSION}, the latest that this "
        "release reads. Upgrade duckreg."
    )


class ModelTable(NamedTuple):
    table: pa.Table
    keys: list[str]
    others: frozenset[str]  # a key may have the name of a column that only some models have

    def has(self, *names: str) -> bool:
        return self.others.issuperset(names)

    def series(self, name: str) -> pl.Series:
        return as_series(unite(self.table[name].chunks, name, False), name)

    def typed(self, name: str) -> pl.Series:
        kind = _TYPES[results.sql_type(name)]
        try:
            values = self.series(name).cast(kind)
        except pl.exceptions.PolarsError:
            raise DuckregError(f"The model's column {name!r} must be of type {kind}.") from None
        return values.fill_nan(None) if kind == pl.Float64 else values

    def constant(self, name: str) -> str | None:
        return the_one(self.typed(name))

    @property
    def is_defined(self) -> bool:
        """Whether it is of version 2."""
        return self.has(*results.DEFINED)

    def terms(self) -> pl.DataFrame:
        names = [*_NEEDED, *filter(self.has, _OPTIONAL), *["definition"] * self.is_defined]
        if "step" in names and not self.series("step").dtype.is_numeric():
            names.remove("step")  # a column of the user's own
        return pl.DataFrame({name: self.typed(name) for name in names})

    def roots(self) -> np.ndarray:
        """`covariance_root` as a matrix, with NaN for NULL."""
        try:
            lists = self.series("covariance_root")
            if lists.dtype == pl.String:  # as from a CSV file
                lists = lists.str.json_decode(pl.List(pl.Float64))
            array = lists.cast(pl.List(pl.Float64)).rechunk().to_arrow()
        except pl.exceptions.PolarsError:
            raise DuckregError("The model's column 'covariance_root' must hold lists.") from None
        lengths = array.value_lengths().fill_null(0).to_numpy()
        matrix = np.zeros((len(lengths), max(1, lengths.max())))
        matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = array.flatten().to_numpy(False)
        matrix[lengths == 0] = np.nan
        return matrix


def the_one(values: pl.Series) -> str | None:
    distinct = values.unique(maintain_order=True).to_list()
    if len(distinct) > 1:
        raise DuckregError(
            f"model joins fits whose {values.name} differs: {listing(distinct)}. Keep one of them."
        )
    return distinct[0] if distinct else None


def open_table(table: pa.Table) -> ModelTable:
    if not table.num_rows:
        raise DuckregError("model has no rows. Check its filters.")
    names = table.column_names
    keys = key_columns(names) if "term" in names else []
    stored = ModelTable(table, keys, frozenset(names[len(keys) :]))
    if stored.has(VERSION_COLUMN):
        version = stored.typed(VERSION_COLUMN).max()
        if isinstance(version, float) and version > VERSION:
            raise too_new(f"has {VERSION_COLUMN} {version:g}")
    absent = [name for name in _NEEDED if name not in names]
    if _was_defined(stored):
        absent += [name for name in results.DEFINED if not stored.has(name)]
    if stored.is_defined and (stored.has("event") or stored.has("cv_deviance")):
        absent += ["family"] * (not stored.has("family"))
    if absent:
        unlike = set(_NEEDED) <= set(absent)
        raise DuckregError(
            f"model must be the result of a fit, but it lacks the columns {listing(absent)}. "
            + (
                "Give the rows first, then the model."
                if unlike
                else "Store the fit with all its columns."
            )
        )
    return stored


def _was_defined(stored: ModelTable) -> bool:
    """A table of version 1 may have a user's own column of one of these names."""
    if sum(map(stored.has, results.DEFINED)) > 1:
        return True
    text = stored.has("family") and stored.series("family").dtype == pl.String
    return text and stored.series("family").is_in(list(FAMILIES)).all()
