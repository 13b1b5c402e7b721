"""Newey–West and Driscoll–Kraay errors, and the stored covariance."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import assert_same, frame_of, problem
from numpy.testing import assert_allclose


@pytest.mark.parametrize("lags", [None, 0, 7])
def test_newey_west_equals_statsmodels_in_any_row_order(front, lags):
    x, y = problem(0, rows=300, features=2)
    y = y + np.sin(np.arange(300) / 9)
    frame = frame_of(x, y, day=pl.Series(range(300)).cast(pl.Date)).sample(
        300, shuffle=True, seed=0
    )
    options = {"errors": "hac", "order_by": "day"} | ({} if lags is None else {"lags": lags})
    theirs = sm.OLS(y, sm.add_constant(x)).fit(cov_type="HAC", cov_kwds={"maxlags": 5 if lags is None else lags}, use_t=True)  # fmt: skip
    model = front.ols(frame, "y", **options)
    assert_allclose(model["std_error"], theirs.bse, rtol=1e-9)
    assert_allclose(model["p_value"], theirs.pvalues, rtol=1e-6)
    assert front.ols_summary(frame, "y", **options)["f_statistic"][0] == pytest.approx(
        theirs.fvalue
    )


def test_rows_that_share_a_time_are_summed_first(front):
    x, y = problem(1, rows=400, features=2)
    time = np.arange(400) // 10
    settings = {"time": time, "maxlags": 3, "use_correction": False}
    theirs = sm.OLS(y, sm.add_constant(x)).fit(cov_type="hac-groupsum", cov_kwds=settings)
    model = front.ols(frame_of(x, y, t=time), "y", errors="hac", order_by="t", lags=3)
    assert_allclose(model["std_error"], theirs.bse, rtol=1e-9)


def test_each_group_has_its_own_times_and_lags(front):
    rows = np.arange(700)
    frame = frame_of(*problem(2, rows=700, features=2), t=rows // 2, g=rows % 7 == 0)
    options = {"errors": "hac", "order_by": "t", "by": "g"}
    apart = [front.ols(frame.filter(g=key), "y", **options) for key in (False, True)]
    assert_same(front.ols(frame, "y", **options), pl.concat(apart))


@pytest.mark.parametrize(("errors", "theirs"), [("classical", "nonrobust"), ("hc1", "HC1")])
def test_the_stored_root_gives_the_covariance(front, errors, theirs):
    x, y = problem(3)
    model = front.ols(frame_of(x, y), "y", covariance=True, errors=errors)
    root, expected = np.array(model["covariance_root"].to_list()), sm.OLS(y, sm.add_constant(x)).fit(cov_type=theirs)  # fmt: skip
    assert_allclose(root @ root.T, expected.cov_params(), atol=1e-12)
    assert model["df_resid", "sigma"].row(0) == (54, pytest.approx(expected.scale**0.5))


def test_its_options_go_together(front):
    frame = frame_of(*problem(0))
    with front.refuses("needs order_by"):
        front.ols(frame, "y", errors="hac")
    with front.refuses("needs errors 'hac'"):
        front.ols(frame, "y", lags=2)


@pytest.mark.parametrize(
    ("spelling", "sorts"),
    [("%Y-%m-%d", True), ("%Y%m", True), ("%Y M%m", True), ("%m/%d/%Y", False), ("%b %Y", False), ("%Y-%-m", False)],
)  # fmt: skip
def test_times_as_text_must_sort_as_they_read(front, spelling, sorts):
    days = pl.date_range(pl.date(2000, 1, 1), pl.date(2004, 12, 1), "1mo", eager=True)
    frame = pl.DataFrame(
        {"t": days, "x": np.sin(np.arange(60) / 5), "y": np.cos(np.arange(60) / 3)}
    )
    spelt = frame.with_columns(pl.col("t").dt.strftime(spelling))
    for fit in (
        lambda own: front.ols(own, "y", errors="hac", order_by="t"),
        lambda own: front.rolling(own, "y", ["x"], "t", 5).drop("t"),
    ):
        if sorts:
            assert_same(fit(spelt), fit(frame))
        else:
            with front.refuses("alphabetical order"):
                fit(spelt)
