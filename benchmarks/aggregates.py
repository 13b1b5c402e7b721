"""The SQL aggregates, in groups and over a moving window."""

import numpy as np
import polars_ds
from numpy.testing import assert_allclose

from benchmarks.data import database, feature_names, lin_reg, regression, shape
from benchmarks.sql import EXPORT, query
from benchmarks.tables import labels
from benchmarks.timing import Case


def listed(frame):
    return f"[{', '.join(feature_names(frame))}]"


def assert_same_models(fits, expected):
    """polars-ds puts the intercept last."""
    size = len(expected[0])
    slopes = fits.struct.field("coefficients").list.to_array(size - 1).to_numpy()
    found = np.c_[slopes, fits.struct.field("intercept")]
    assert_allclose(found, expected.list.to_array(size).to_numpy(), atol=1e-7)


def groups():
    size = 5_000_000, 5
    for count in (100, 50_000):
        frame = regression(*size).with_columns(g=labels(size[0], count))
        con = database(frame)
        yield Case(
            f"SQL ridge_agg {shape(*size)} in {count:,} groups",
            query(con, f"t SELECT g, ridge_agg(y, {listed(frame)}, 10) AS fit GROUP BY g"),
            {EXPORT: lambda: con.table("t").pl().group_by("g").agg(w=lin_reg(frame, l2_reg=10))},
            lambda ours, theirs: assert_same_models(ours.sort("g")["fit"], theirs.sort("g")["w"]),
            2,
            {"building the lists": query(con, f"t SELECT first(y), first({listed(frame)}) GROUP BY g")},
        )  # fmt: skip


def windows():
    size, rows = (1_000_000, 1), 252
    frame = regression(*size).with_row_index("day")
    con, names = database(frame), feature_names(frame)
    over = f"OVER (ORDER BY day ROWS {rows - 1} PRECEDING)"
    peer = polars_ds.rolling_lin_reg(*names, target="y", window_size=rows, add_bias=True)

    own = ", ".join(f"regr_{name}(y, x0) {over}" for name in ("slope", "intercept", "r2"))

    def check(ours, theirs):
        expected = theirs.to_series().struct.field("coeffs")
        assert_same_models(ours.sort("day")["fit"][rows - 1 :], expected[rows - 1 :])

    yield Case(
        f"SQL ols_agg {shape(*size)}, window {rows}",
        query(con, f"t SELECT day, ols_agg(y, {listed(frame)}) {over} AS fit"),
        {EXPORT: lambda: con.table("t").pl().sort("day").select(peer)},
        check,
        floor={
            "DuckDB's `regr_slope`, `regr_intercept` and `regr_r2`": query(
                con, f"t SELECT day, {own}"
            ),
            "rolling_fit": query(con, f"rolling_fit(t, 'y', {names}, 'day', {rows})"),
        },
    )


SUITES = [groups, windows]
