"""Polars expressions that fit every group."""

import polars as pl
import polars_ds
from numpy.testing import assert_allclose

import duckreg
from benchmarks.data import feature_names, lin_reg, regression
from benchmarks.tables import labels
from benchmarks.timing import Case

Y = duckreg.regreg(pl.col("y"))


def same_residuals(ours, theirs):
    assert_allclose(ours["y"], theirs["y"], atol=1e-9)


def same_coefficients(ours, theirs):
    ours = ours.sort("g").unnest("y").select(pl.concat_list("coefficients", "intercept"))
    assert_allclose(ours.to_series().to_list(), theirs.sort("g")["y"].to_list(), atol=1e-9)


def groups():
    frame = regression(1_000_000, 5).with_columns(g=labels(1_000_000, 5000))
    names, lazy = feature_names(frame), frame.lazy()
    residuals = Y.residuals(names).over("g")
    peer_residuals = lin_reg(frame, return_pred=True).struct.field("resid").over("g").alias("y")
    lists = [pl.col(name).implode() for name in ("y", *names)]
    nothing = pl.map_batches(lists, lambda own: own[0], pl.List(pl.Float64), is_elementwise=True)
    nothing = nothing.explode(empty_as_null=False).over("g")
    for engine, target in [("in-memory", 1), ("streaming", None)]:
        yield Case(
            f"Polars residuals().over 1M×5 in 5,000 groups, {engine}",
            lambda: lazy.select(residuals).collect(engine=engine),
            {"polars-ds": lambda: lazy.select(peer_residuals).collect(engine=engine)},
            same_residuals, target,
            {"a Python function that does nothing": lambda: lazy.select(nothing).collect(engine=engine)},
        )  # fmt: skip
        yield Case(
            f"Polars coefficients 1M×5 in 5,000 groups, {engine}",
            lambda: lazy.group_by("g").agg(Y.coefficients(names)).collect(engine=engine),
            {"polars-ds": lambda: lazy.group_by("g").agg(y=lin_reg(frame)).collect(engine=engine)},
            same_coefficients, target,
        )  # fmt: skip


def expanding():
    frame = regression(1_000_000, 5).with_row_index("t")
    names = feature_names(frame)

    def check(ours, theirs):
        expected = theirs.to_series().struct.field("coeffs")[251:].list.to_array(6).to_numpy()
        found = ours.unnest("y").select(*names, "intercept")[251:]
        assert_allclose(found.to_numpy(), expected, atol=1e-7)

    peer = polars_ds.recursive_lin_reg(*names, target="y", start_with=252, add_bias=True)
    yield Case(
        "Polars expanding window 1M×5",
        lambda: frame.select(Y.rolling(names, order_by="t", size="all", min_rows=252)),
        {"polars-ds": lambda: frame.select(peer)},
        check,
    )


SUITES = [groups, expanding]
