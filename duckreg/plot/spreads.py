"""How much each term varies over a source's rows, which frees its estimate of units.

The spread is the mean absolute deviation. A level of one row in n has about 2/n, so that it takes
a far wilder row to lift it than with the standard deviation's 1/√n.

The terms' values come from `predict`, with models of one feature, so that levels, dates, gaps and
formulas are read as the model reads them.
"""

from typing import Any

import numpy as np
import polars as pl

from duckreg.errors import DuckregError, listing
from duckreg.frontends.python.functions import predict
from duckreg.plot import tables
from duckreg.terms.definitions import Definition
from duckreg.terms.expressions import columns_of

MEASURE = "estimate × the term's mean absolute deviation"

_STORED = ("term", "estimate", "feature", "level", "fill")


def spreads(keys: pl.DataFrame, model: pl.DataFrame, source: Any) -> pl.Series:
    """One for each row of a model of one group. It is 0 for a feature whose estimates all are."""
    tables.require_columns(model.columns, _STORED, "a fit, with all its columns")
    model = model.with_row_index("place")
    terms = model.filter(pl.col("feature").is_not_null(), pl.col("status").ne_missing("absorbed"))
    rows = _modelled_rows(keys, terms, source)
    found = np.zeros(len(model))
    for feature in terms.partition_by("feature"):
        if feature["estimate"].fill_null(0).abs().max():
            own = _of_feature(feature, rows.select(pl.nth(_places(_inputs(feature), rows))))
            # A level's estimate is its distance from the reference, which may be the rare one.
            is_reference = feature["status"].eq_missing("reference").to_numpy()
            limit = own[is_reference].sum() if is_reference.any() else np.inf
            found[feature["place"].to_numpy()] = np.minimum(own, limit)
    return pl.Series("spread", found)


def _places(names: list[str], rows: pl.DataFrame) -> list[int]:
    return [rows.get_column_index(name) for name in names]


def _inputs(terms: pl.DataFrame) -> list[str]:
    names: list[str] = []
    for feature, text in terms.select("feature", "definition").iter_rows():
        if text is None:
            names.append(feature)
        else:
            number, levels, _ = Definition.from_json(text)
            names += [*levels, *([] if number is None else columns_of(number))]
    return list(dict.fromkeys(names))


def _modelled_rows(keys: pl.DataFrame, terms: pl.DataFrame, source: Any) -> pl.DataFrame:
    """The rows of the model's group for which it has a prediction."""
    opened, inputs = tables.open_table(source, "source"), _inputs(terms)
    if absent := [name for name in inputs if name not in opened.names]:
        raise DuckregError(f"source lacks the columns {listing(absent)}, which the model reads.")
    by = [key for key in keys if key.name in opened.names and not tables.is_target(key, terms)]
    rows = tables.collect(opened, [*inputs, *(key.name for key in by)])
    repeated = [key.new_from_index(0, len(terms)) for key in by]
    rows = rows.filter(~np.isnan(_weighted_sum(terms, np.zeros(len(terms)), rows, repeated)))
    if rows.is_empty():
        raise DuckregError("The model predicts no row of source. Pass the rows it was fitted on.")
    return rows


def _weighted_sum(
    terms: pl.DataFrame, factors: np.ndarray, rows: pl.DataFrame, keys: list[pl.Series]
) -> np.ndarray:
    """Each row's sum of factor times term, with no intercept, offset or link."""
    kept = [name for name in (*_STORED, "penalty", "response", "definition") if name in terms]
    model = terms.select(kept).with_columns(estimate=factors, offset=pl.lit(None, pl.String))
    if "response" not in kept:
        model = model.drop("offset", "definition")
    output = "_" + max(rows.columns, key=len)  # no column has this name
    scored = predict(rows, pl.DataFrame([*keys, *model]), output=output)
    return scored.get_column(output).to_numpy()


def _of_feature(terms: pl.DataFrame, rows: pl.DataFrame) -> np.ndarray:
    """A row has at most one term of a feature, so two sums give its value and its number."""
    count = len(terms)
    values = np.nan_to_num(_weighted_sum(terms, np.ones(count), rows, []))
    present = values != 0
    values, term = values[present], np.zeros(present.sum(), int)
    if count > 1:
        numbered = _weighted_sum(terms, np.arange(count, dtype=float), rows, [])
        term = (numbered[present] / values).round().astype(int)
    means = np.bincount(term, values, count) / len(rows)
    zeros = len(rows) - np.bincount(term, minlength=count)
    return (np.bincount(term, np.abs(values - means[term]), count) + zeros * np.abs(means)) / len(
        rows
    )
