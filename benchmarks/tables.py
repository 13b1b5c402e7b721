"""Real tables: groups, categories, clusters, windows and predictions."""

import numpy as np
import polars as pl
import polars_ds
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from numpy.testing import assert_allclose

import duckreg
from benchmarks.data import arrays, database, feature_names, lin_reg, regression, same_estimates
from benchmarks.timing import Case


def labels(rows, count):
    return np.random.default_rng(count).integers(0, count, rows)


def groups():
    for count, target in [(100, 3), (50_000, 5)]:
        frame = regression(5_000_000, 5).with_columns(g=labels(5_000_000, count))
        for model, penalty, option, tolerance in [
            ("ridge", 10, "l2_reg", 1e-7),
            ("lasso", 0.01, "l1_reg", 1e-3),
        ]:

            def check(ours, theirs):
                expected = np.roll(theirs.sort("g")["w"].list.to_array(6).to_numpy(), 1, 1)
                assert_allclose(ours["estimate"], expected.ravel(), atol=tolerance)

            yield Case(
                f"Polars {model} 5M×5 in {count:,} groups",
                lambda: getattr(frame.regreg, model)("y", penalty, by="g"),
                {"polars-ds": lambda: frame.group_by("g").agg(w=lin_reg(frame, **{option: penalty}))},
                check, target, {"read": frame.sum},
            )  # fmt: skip


def categories():
    rows, frame = 2_000_000, regression(2_000_000, 10)
    for count in (10, 100, 1000):
        codes = pl.Series(labels(rows, count))
        level = ("level " + codes.cast(pl.String).str.zfill(4)).cast(pl.Categorical)
        frame = frame.with_columns(level.alias(f"c{count}"), y=pl.col("y") + codes % 7)

    def glum():
        model = GeneralizedLinearRegressor(alpha=10 / rows, l1_ratio=0, family="normal")
        model.fit(frame.drop("y"), frame["y"].to_numpy())
        return model.coef_[:10]

    check = lambda ours, theirs: same_estimates(1e-5)(ours[1:11], theirs)
    name = "Polars ridge 2M × (10 numbers + 1,110 levels)"
    yield Case(name, lambda: frame.regreg.ridge("y", 10), {"glum": glum}, check, 3)


def clustered():
    frame = regression(2_000_000, 20).with_columns(g=labels(2_000_000, 1000))

    def statsmodels():
        x, y = arrays(frame)
        fit = sm.OLS(y, sm.add_constant(x)).fit(
            cov_type="cluster", cov_kwds={"groups": frame["g"].to_numpy()}
        )
        return fit.bse

    yield Case(
        "Polars clustered OLS 2M×20",
        lambda: frame.regreg.ols("y", cluster="g"),
        {"statsmodels": statsmodels},
        lambda ours, theirs: assert_allclose(ours["std_error"], theirs, rtol=1e-8),
        10,
    )


def rolling():
    frame = regression(1_000_000, 5).with_row_index("t")
    names = feature_names(frame)

    def check(ours, theirs):
        expected = theirs.to_series().struct.field("coeffs")[251:].list.to_array(6).to_numpy()
        assert_allclose(ours.select(*names, "intercept")[251:].to_numpy(), expected, atol=1e-7)

    peer = polars_ds.rolling_lin_reg(*names, target="y", window_size=252, add_bias=True)
    yield Case(
        "Polars rolling 1M×5, window 252",
        lambda: frame.regreg.rolling("y", names, "t", 252),
        {"polars-ds": lambda: frame.select(peer)},
        check, 3,
    )  # fmt: skip


def predictions():
    frame = regression(5_000_000, 20)
    con, model = database(frame), frame.regreg.ridge("y", 10)
    intercept, *slopes = model["estimate"]
    pairs = list(zip(feature_names(frame), slopes, strict=True))
    by_hand = sum((pl.col(name) * slope for name, slope in pairs), intercept)
    check = lambda ours, theirs: assert_allclose(
        ours["prediction"], theirs["prediction"], atol=1e-9
    )
    peers = {
        "sum by hand": lambda: frame.with_columns(prediction=by_hand),
        "sum by hand, lazy": lambda: frame.lazy().with_columns(prediction=by_hand).collect(),
    }
    yield Case("Polars predict 5M×20", lambda: frame.regreg.predict(model), peers, check, 1)
    written = " + ".join(
        [f"{intercept:.17e}", *(f"{slope:.17e} * {name}" for name, slope in pairs)]
    )
    expression = duckreg.to_sql(model)
    yield Case(
        "to_sql in DuckDB 5M×20",
        lambda: con.sql(f"SELECT {expression} AS prediction FROM t").pl(),
        {"sum by hand": lambda: con.sql(f"SELECT {written} AS prediction FROM t").pl()},
        check, 1,
        {"by hand, with NULL for NaN": lambda: con.sql(f"SELECT nullif({written}, 'NaN') FROM t").pl()},
    )  # fmt: skip


SUITES = [groups, categories, clustered, rolling, predictions]
