"""Tests whose standard error is undefined, or only rounding, are NULL rather than significant."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

INFERENCE = ["std_error", "statistic", "p_value", "conf_low", "conf_high"]


def untested(result):
    """The estimated terms without inference, which is all there or all NULL."""
    result = result.filter(status="ok")
    nulls = result.select(pl.sum_horizontal(pl.col(INFERENCE).is_null())).to_series()
    assert set(nulls) <= {0, len(INFERENCE)}
    return result.filter(nulls > 0)["term"].to_list()


def f_test(summary):
    return summary.select("f_statistic", "f_p_value").row(0)


def exact_line(offset=0.0):
    frame = pl.DataFrame({"x": [1.1, 2.3, 3.7, 4.2, 5.9], "z": [4, 1, 5, 9, 2]})
    return frame.with_columns(pl.col("x") + offset).with_columns(y=0.3 + 1.2 * pl.col("x"))


def states(count, rows=120):
    rng = np.random.default_rng(0)
    state, x = np.arange(rows) % count, rng.standard_normal(rows)
    y = x + state + rng.standard_normal(rows)
    return pl.DataFrame({"state": state, "treated": state == 0, "x": x, "y": y})


def one_row_dummy():
    return states(1, rows=30).select("x", "y", only=pl.int_range(30) == 4)


@pytest.mark.parametrize("options", [{}, {"errors": "hc1"}, {"errors": "hc3"}])
def test_a_perfect_fit_does_not_test_an_idle_term(front, options):
    result = front.ols(exact_line(), "y", **options)
    assert untested(result) == ["z"]
    assert result.filter(term="x").select("std_error", "p_value").row(0) == (0, 0)
    assert f_test(front.ols_summary(exact_line(), "y", **options)) == (np.inf, 0)


@pytest.mark.parametrize("kind", [pl.Float64, pl.Float32])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-9), (0, 1e9), (100, 1)])
def test_nor_at_any_scale_or_precision(sql, kind, offset, scale):
    frame = exact_line(offset).with_columns(pl.col("y") * scale).cast(kind)
    assert untested(sql.ols(frame, "y")) == ["z"]


def test_a_perfect_fit_does_not_test_an_idle_intercept(front):
    frame = exact_line().with_columns(y=1.2 * pl.col("x"))
    assert untested(front.ols(frame, "y")) == ["(intercept)", "z"]


def test_small_but_real_noise_is_tested(front):
    noise = np.array([1, -2, 0.5, 1, -1])
    faint = front.ols(exact_line().with_columns(pl.col("y") + 1e-10 * noise), "y")
    plain = front.ols(exact_line().with_columns(y=noise), "y")
    assert_allclose(faint["std_error"], 1e-10 * plain["std_error"], rtol=1e-4)
    assert faint["p_value"][2] == pytest.approx(plain["p_value"][2], rel=1e-3)


@pytest.mark.parametrize("last", [0.3, 0.1 + 0.2])
def test_a_target_that_varies_only_by_rounding_is_explained_by_nothing(front, last):
    frame = pl.DataFrame({"x": np.arange(40.0), "y": [0.3] * 20 + [last] * 20})
    assert untested(front.ols(frame, "y")) == ["x"]
    assert f_test(front.ols_summary(frame, "y")) == (None, None)
    assert front.corr_matrix(frame)["p_value"][1] is None


@pytest.mark.parametrize("offset", [0, 1e9])
def test_two_clusters_cannot_test_a_treatment_of_one(front, offset):
    frame = states(2).with_columns(pl.col("y") + offset)
    options = {"features": ["treated"], "cluster": "state"}
    assert untested(front.ols(frame, "y", **options)) == ["(intercept)", "treated"]
    assert f_test(front.ols_summary(frame, "y", **options)) == (None, None)


@pytest.mark.parametrize("weights", [{}, {"weights": "w"}])
def test_clusters_cannot_test_their_own_dummies(front, weights):
    frame = states(4).with_columns(name=pl.format("s{}", "state"), w=pl.col("x").exp())
    options = {"features": ["name"], "cluster": "state", **weights}
    result = front.ols(frame, "y", **options)
    assert untested(result) == ["(intercept)", "name=s1", "name=s2", "name=s3"]
    assert f_test(front.ols_summary(frame, "y", **options)) == (None, None)


def test_a_slope_beside_cluster_dummies_keeps_its_error(front):
    frame = states(4).with_columns(name=pl.format("s{}", "state"))
    options = {"features": ["x", "name"], "cluster": "state"}
    state = frame["state"].to_numpy()
    theirs = sm.OLS(frame["y"].to_numpy(), np.c_[frame["x"], np.eye(4)[state]]).fit(
        cov_type="cluster", cov_kwds={"groups": state}
    )
    assert front.ols(frame, "y", **options)["std_error"][1] == pytest.approx(theirs.bse[0])
    assert f_test(front.ols_summary(frame, "y", **options)) == (None, None)


@pytest.mark.parametrize(("clusters", "known"), [(2, False), (3, True)])
def test_the_f_test_needs_more_clusters_than_slopes(front, clusters, known):
    frame = states(clusters).with_columns(square=pl.col("x") ** 2)
    options = {"features": ["x", "square"], "cluster": "state"}
    assert untested(front.ols(frame, "y", **options)) == []
    found = f_test(front.ols_summary(frame, "y", **options))
    assert [value is not None for value in found] == [known, known]


@pytest.mark.parametrize("options", [{}, {"errors": "hc1"}])
def test_the_f_test_needs_a_slope_and_a_spare_row(front, options):
    no_slope = pl.DataFrame({"x": [1, 1, 1], "y": [1, 5, 2]})
    no_spare_row = pl.DataFrame({"x": [1, 2], "y": [1, 5]})
    for frame in (no_slope, no_spare_row):
        assert f_test(front.ols_summary(frame, "y", **options)) == (None, None)


@pytest.mark.parametrize("errors", ["hc2", "hc3"])
def test_a_dummy_for_one_row_has_no_leverage_corrected_error(front, errors):
    frame = one_row_dummy()
    result = front.ols(frame, "y", errors=errors)
    assert untested(result) == ["only"]
    without = front.ols(frame.filter(~pl.col("only")).drop("only"), "y", errors=errors)
    assert_allclose(result["std_error"][:2], without["std_error"])
    assert f_test(front.ols_summary(frame, "y", errors=errors)) == (None, None)
    assert untested(front.ols(frame, "y")) == []


def test_a_reference_level_of_one_row_takes_its_contrasts_with_it(front):
    frame = one_row_dummy().select("x", "y", k=pl.Series(["a"] + ["b"] * 14 + ["c"] * 15))
    assert untested(front.ols(frame, "y", errors="hc3")) == ["(intercept)", "k=b", "k=c"]


def test_each_group_is_judged_alone(front):
    lonely = one_row_dummy()
    paired = lonely.with_columns(only=pl.int_range(30) < 2)
    perfect = paired.with_columns(y=0.3 + 1.2 * pl.col("x"))
    frames = [frame.with_columns(g=g) for g, frame in enumerate([lonely, paired, perfect])]
    result = front.ols(pl.concat(frames), "y", by="g", errors="hc3")
    assert [untested(part) for part in result.partition_by("g")] == [["only"], [], ["only"]]
