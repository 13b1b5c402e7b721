"""Standard errors, summaries, correlations and VIFs against statsmodels, pandas and SciPy."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from helpers import assert_same, frame_of, messy, problem
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.outliers_influence import variance_inflation_factor

import duckreg
from duckreg.columns import batches

ERRORS = [
    {},
    *({"errors": f"hc{k}"} for k in range(4)),
    {"cluster": ["g"]},
    {"cluster": ["g", "h"]},
]


def sample(rows=400):
    rng = np.random.default_rng(0)
    return messy(0, rows).with_columns(
        g=rng.integers(0, 30, rows),
        h=rng.integers(0, 25, rows),
        y=pl.col("y") + pl.col("b") ** 2 / 50,
    )


def reference(frame, options, intercept):
    frame = frame.drop_nulls("y").filter(pl.col("w") > 0)
    w = frame["w"].to_numpy()
    a, b = (np.ma.masked_invalid(frame[name].to_numpy()) for name in "ab")
    levels = [frame["c"].eq_missing(level) for level in ["e", "n", "s", "w", None][intercept:]]
    columns = [
        a.filled(np.ma.average(a, weights=w)),
        *levels,
        b.filled(np.ma.average(b, weights=w)),
    ]
    x = np.column_stack([np.ones(len(w))] * intercept + columns).astype(float)
    # statsmodels' leverage for HC2 and HC3 is that of the weighted rows, as ours is.
    model = sm.WLS(frame["y"].to_numpy(), x, weights=w, hasconst=intercept)
    if "cluster" in options:
        groups = frame.select(options["cluster"]).to_numpy().squeeze()
        return model.fit(method="qr", cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    return model.fit(cov_type=options.get("errors", "nonrobust").replace("hc", "HC"), use_t=True)


@pytest.mark.parametrize("options", ERRORS)
@pytest.mark.parametrize("intercept", [True, False])
def test_errors_equal_statsmodels(front, options, intercept):
    frame = sample()
    theirs = reference(frame, options, intercept)
    options = options | {
        "features": ["a", "c", "b"],
        "weights": "w",
        "missing": "impute",
        "intercept": intercept,
    }
    ours = front.ols(frame, "y", confidence=0.9, **options).filter(status="ok")
    expected = np.c_[
        theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, theirs.conf_int(0.1)
    ]
    assert_allclose(ours[:, 1:7].to_numpy(), expected, rtol=1e-8)
    summary = front.ols_summary(frame, "y", **options).row(0, named=True)
    expected = {
        "n_obs": theirs.nobs, "df_resid": theirs.df_resid, "r2": theirs.rsquared,
        "adj_r2": theirs.rsquared_adj, "sigma": np.sqrt(theirs.scale), "aic": theirs.aic,
        "bic": theirs.bic, "condition_number": theirs.condition_number,
    }  # fmt: skip
    if len(options.get("cluster", [])) < 2:  # a two-way covariance need not be positive definite
        expected |= {"f_statistic": theirs.fvalue, "f_p_value": theirs.f_pvalue}
    assert_allclose([summary[name] for name in expected], list(expected.values()), rtol=1e-8)


@pytest.mark.parametrize("options", ERRORS)
def test_errors_ignore_offsets_and_aliased_terms(front, options):
    frame = sample().with_columns((pl.col("a") * 1000).cast(pl.Int64))
    moved = frame.with_columns(pl.col("a") + 10**18, twice=2 * pl.col("b"))
    expected = front.ols(frame, "y", features=["a", "b"], **options)[1:]
    assert_same(front.ols(moved, "y", features=["a", "b", "twice"], **options)[1:3], expected)


def test_the_second_look_sees_the_same_random_rows(con):
    rows = "SELECT x, x * random() AS y, i % 50 AS g FROM (SELECT random() AS x, range AS i FROM range(5000))"
    con.execute("SET threads = 1; SELECT setseed(0.5)").fetchall()
    con.execute(f"CREATE TABLE fixed AS {rows}; SELECT setseed(0.5)").fetchall()
    moving = con.sql("FROM ols_fit(?, 'y', cluster := 'g')", params=[rows]).pl()
    assert_same(moving, con.sql("FROM ols_fit(fixed, 'y', cluster := 'g')").pl())


@pytest.mark.parametrize("options", [{"errors": "hc3"}, {"cluster": "g"}])
def test_a_one_shot_stream_spills_and_is_read_again(monkeypatch, options):
    frame = sample(300_000)
    table = frame.to_arrow()
    monkeypatch.setattr(batches, "_MOST_KEPT_BYTES", 6_000_000)
    stream = pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(10_000)))
    assert_same(duckreg.ols(stream, "y", **options), frame.regreg.ols("y", **options))


def test_no_degrees_of_freedom_means_no_errors(front):
    result = front.ols(pl.DataFrame({"x": [1, 2], "y": [1, 5]}), "y")
    assert result["estimate"].to_list() == pytest.approx([-3, 4])
    assert result["std_error"].null_count() == result["p_value"].null_count() == 2


@pytest.mark.parametrize("rows", [200, 200_000])
def test_pairs_use_the_rows_that_have_both(front, rows):
    frame = messy(0, rows, gaps=0.2).select("a", "c", "b", "y").with_columns(pl.col("a") + 1e6)
    plain = frame.drop("c").to_pandas()
    corr, cov = front.corr_matrix(frame), front.cov_matrix(frame)
    assert_allclose(corr["corr"], plain.corr().to_numpy().ravel(), atol=1e-9)
    assert_allclose(cov["cov"], plain.cov().to_numpy().ravel(), atol=1e-7)
    both = plain[["a", "b"]].dropna()
    assert corr.row(1)[3:] == (
        pytest.approx(stats.pearsonr(both["a"], both["b"]).pvalue),
        len(both),
    )


def test_weighted_covariance_counts_rows(front):
    frame = messy(0).select("a", "b", "w")
    both = frame.drop_nulls().filter(pl.col("w") > 0)
    expected = np.cov(both["a"], both["b"], aweights=both["w"], ddof=0)
    assert front.cov_matrix(frame, weights="w")["cov"][1] == pytest.approx(
        expected[0, 1] * len(both) / (len(both) - 1)
    )
    corr = expected[0, 1] / np.sqrt(expected[0, 0] * expected[1, 1])
    assert front.corr_matrix(frame, weights="w")["corr"][1] == pytest.approx(corr)


def test_vif(front):
    x, y = problem(0, correlation=0.8)
    expected = [variance_inflation_factor(sm.add_constant(x), j + 1) for j in range(5)]
    assert_allclose(front.vif(frame_of(x, y), exclude="y")["vif"], expected)
    dependent = front.vif(frame_of(x, y, s=x[:, 0] + x[:, 2], k=np.ones(60)), exclude="y")["vif"]
    assert_allclose(dependent, [np.inf, expected[1], np.inf, *expected[3:], np.inf, np.nan])
