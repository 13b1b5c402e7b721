"""Every way to apply a model, as functions of a frame and a model table."""

import duckdb
import polars as pl
from polars.testing import assert_series_equal

import duckreg


def by_sql(frame, model, **options):
    with duckdb.connect() as plain:
        rows = plain.from_arrow(frame.to_arrow())
        found = rows.project(f"{duckreg.to_sql(model, **options)} AS prediction").pl().to_series()
    return found if found.dtype == pl.Struct else found.cast(pl.Float64)


def by_polars(frame, model, engine="streaming", **options):
    return (
        frame.lazy().select(duckreg.to_polars(model, **options)).collect(engine=engine).to_series()
    )


def agreed(frame, model, tolerance=1e-10):
    """The predictions, which `predict`, `to_sql` and `to_polars` must all give."""
    expected = duckreg.predict(frame, model)["prediction"]
    for found in (
        by_sql(frame, model),
        by_polars(frame, model),
        by_polars(frame, model, "in-memory"),
    ):
        assert_series_equal(found, expected, rel_tol=tolerance, abs_tol=tolerance)
    return expected
