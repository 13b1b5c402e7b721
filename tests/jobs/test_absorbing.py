"""Absorbed effects against explicit dummies, and against fixest's published numbers."""

import datetime
import pickle
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from helpers import SqlFront, assert_same
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse import csgraph, linalg

import duckreg
from duckreg import DuckregError, jobs
from duckreg.columns import batches
from duckreg.columns.names import Names
from duckreg.columns.schemas import arrow_columns
from duckreg.kernels import identifiers
from duckreg.progress import Progress
from duckreg.request.functions import FUNCTIONS
from duckreg.request.parse import parse
from duckreg.runtime import Runtime
from duckreg.scans import levelled, within
from duckreg.solvers import effects, panel

XS = ["a", "b"]


def sample(seed, rows=240, levels=(40, 7, 4)):
    """Numbers on a grid, so that adding whole offsets to them is exact."""
    rng = np.random.default_rng(seed)
    f, t, u = (rng.integers(0, count, rows) for count in levels)
    a, b = rng.normal(size=rows) + np.sin(f), rng.normal(size=rows) + t / 3
    c = rng.integers(0, 3, rows)
    y = 2 * a - b + c + np.cos(3 * f) + t - u + rng.normal(size=rows) * (1 + abs(a))
    a, b, y = np.round(np.array([a, b, y]) * 1024) / 1024
    return pl.DataFrame(
        {"a": a, "b": b, "y": y, "f": f, "t": t, "u": u, "c": np.array(["n", "e", "s"])[c],
         "g": rng.integers(0, 3, rows), "w": rng.integers(1, 5, rows) / 2}
    )  # fmt: skip


def without_singletons(frame, factors):
    while True:
        kept = frame.filter(pl.len().over(name) > 1 for name in factors)
        if len(kept) == len(frame):
            return frame
        frame = kept


def with_dummies(frame, factors, weights=None, features=XS):
    """A statsmodels model whose first parameters are the slopes."""
    frame = without_singletons(frame, factors)
    dummies = frame.select(factors).to_dummies().to_numpy().astype(float)
    basis, values, _ = np.linalg.svd(dummies, full_matrices=False)
    x = np.c_[frame.select(features).to_numpy(), basis[:, values > 1e-9]]
    roots = np.sqrt(frame[weights].to_numpy()) if weights else np.ones(len(frame))
    return sm.OLS(frame["y"].to_numpy() * roots, x * roots[:, None]), frame


def assert_equals_dummies(frame, factors, errors="classical", weights=None, fit=duckreg.ols):
    options = {"weights": weights} if weights else {}
    ours = fit(frame, "y", features=XS, absorb=factors, errors=errors, **options)
    model, kept = with_dummies(frame, factors, weights)
    theirs = model.fit(cov_type=errors.upper().replace("CLASSICAL", "nonrobust"))
    assert ours["term"].to_list() == XS
    assert_allclose(ours["estimate"], theirs.params[:2], rtol=1e-10)
    assert_allclose(ours["std_error"], theirs.bse[:2], rtol=1e-9)
    assert ours.select("n_obs", "n_dropped").row(0) == (len(kept), len(frame) - len(kept))


FIXEST = [
    (["firm"], False, 0.9698748690, 0.6496541742, 0.1915963002, 4499,
     [0.0297014941, 0.0294261477, 0.0301449886, 0.0281246954, 0.0292201333]),
    (["firm", "year"], False, 0.9700492634, 0.6506208189, 0.1912882244, 4490,
     [0.0297661993, 0.0295977294, 0.0302204427, 0.0287531328, 0.0296790164]),
    (["firm", "year"], True, 0.9517285546, 0.6938888386, 0.1899387659, 2240,
     [0.0415280185, 0.0415010966, 0.0421202833, 0.0436666154, 0.0442887003]),
]  # fmt: skip


@pytest.mark.parametrize(("absorb", "cut", "slope", "r2", "r2_within", "freedom", "errors"), FIXEST)
def test_fixest_on_petersen(front, dataset, absorb, cut, slope, r2, r2_within, freedom, errors):
    frame = dataset("petersen")
    frame = frame.filter(pl.col("year") <= 1 + pl.col("firm") % 10) if cut else frame
    kinds = [{}, {"errors": "hc1"}, *({"cluster": c} for c in ("firm", "year", ["firm", "year"]))]
    for kind, error in zip(kinds, errors, strict=True):
        fit = front.ols(frame, "y", features=["x"], absorb=absorb, **kind)
        found = fit.select("estimate", "r2", "r2_within", "std_error").row(0)
        assert_allclose(found, (slope, r2, r2_within, error), rtol=0, atol=6e-11)
        assert (len(fit), fit["n_dropped"][0]) == (1, 50 * cut)
    summary = front.ols_summary(frame, "y", features=["x"], absorb=absorb)
    assert summary["df_resid"][0] == freedom
    assert_allclose(summary.select("r2", "r2_within").row(0), (r2, r2_within), atol=6e-11)


@pytest.mark.parametrize("errors", ["classical", "hc0", "hc1", "hc2", "hc3"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("factors", [["f"], ["t", "f"], ["t", "f", "u"]])
def test_errors_equal_those_of_dummies(factors, weights, errors):
    assert_equals_dummies(sample(1, levels=(70, 11, 4)), factors, errors, weights)


def test_both_sql_routes(con):
    assert_equals_dummies(sample(2), ["f", "t"], "hc3", "w", SqlFront(con).ols)


@pytest.mark.parametrize("errors", ["classical", "hc2"])
def test_components_and_nested_factors_are_counted(errors):
    frame = sample(3).with_columns(t=pl.col("t") + 10 * (pl.col("f") % 3), u=pl.col("f") // 8)
    for factors in (["f", "t"], ["f", "u"], ["u", "t", "f"], ["f", "t", "u", "g"]):
        assert_equals_dummies(frame, factors, errors)


def test_singletons_are_dropped_until_none_is_left():
    chain = sample(5, 6).with_columns(
        f=pl.Series([0, 100, 100, 101, 101, 102]), t=pl.Series([50, 50, 51, 51, 52, 52])
    )
    frame = pl.concat([sample(4, levels=(10, 4, 2)), chain])
    assert duckreg.ols(frame, "y ~ a + b | f + t")["n_dropped"][0] == 6
    for factors in (["f", "t"], ["u", "t", "f"]):
        assert_equals_dummies(frame, factors, "hc1")
    for seed in range(3):
        assert_equals_dummies(sample(seed, 300, (110, 60, 2)), ["f", "t"])


def test_summary_equals_that_of_dummies():
    frame = sample(6, levels=(80, 7, 4))
    ours = duckreg.ols_summary(frame, "y ~ a + b | f + t").row(0, named=True)
    model, kept = with_dummies(frame, ["f", "t"])
    theirs = model.fit()
    test, dummies = theirs.f_test(np.eye(len(theirs.params))[:2]), model.exog[:, 2:]
    left = model.exog[:, :2] - dummies @ (dummies.T @ model.exog[:, :2])
    expected = {
        "n_obs": len(kept), "n_dropped": 240 - len(kept), "df_resid": theirs.df_resid,
        "r2": theirs.rsquared, "adj_r2": theirs.rsquared_adj, "sigma": theirs.scale**0.5,
        "f_statistic": test.fvalue, "f_p_value": test.pvalue, "aic": theirs.aic, "bic": theirs.bic,
        "condition_number": np.linalg.cond(left),
        "r2_within": 1 - theirs.ssr / sm.OLS(model.endog, dummies).fit().ssr,
    }  # fmt: skip
    assert list(ours) == list(expected)
    assert_allclose(list(ours.values()), list(expected.values()), rtol=1e-9)


def test_a_factor_nested_in_a_cluster_costs_no_freedom():
    frame = sample(7).with_columns(region=pl.col("f") % 9)
    model, kept = with_dummies(frame, ["f", "t"], "w")
    for cluster, parameters in [("region", 2 + 7), ("g", model.exog.shape[1])]:
        groups, n = kept[cluster].to_numpy(), len(kept)
        plain = model.fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False})
        count = len(set(groups))
        expected = plain.bse[:2] * np.sqrt((n - 1) / (n - parameters) * count / (count - 1))
        ours = duckreg.ols(frame, "y ~ a + b | f + t", weights="w", cluster=cluster)
        assert_allclose(ours["std_error"], expected, rtol=1e-9)


def gappy(seed):
    frame, rng = sample(seed, 400, (60, 5, 3)), np.random.default_rng(seed)
    return frame.with_columns(
        pl.when(pl.Series(rng.random(400) > 0.05)).then(name).alias(name) for name in "abcyfw"
    )


@pytest.mark.parametrize("missing", ["drop", "impute"])
@pytest.mark.parametrize(
    "options",
    [{"errors": "hc0"}, {"errors": "hac", "order_by": "u", "lags": 1}, {"covariance": True}],
)
@pytest.mark.parametrize("terms", ["a + b + c", "a * c + exp(b / 9) + offset(b)"])
def test_terms_gaps_and_offsets_equal_those_beside_categories(terms, options, missing):
    frame = gappy(8)
    ours = duckreg.ols(frame, f"y ~ {terms} | f + t", weights="w", missing=missing, **options)
    needed = "yfw" + "abc" * (missing == "drop") + "b" * ("offset" in terms)
    kept = without_singletons(frame.drop_nulls(list(needed)), ["f", "t"])
    theirs = duckreg.ols(
        kept, f"y ~ {terms} + C(f) + C(t)", weights="w", missing=missing, **options
    )
    theirs = theirs.filter(pl.col("term").is_in(ours["term"].to_list()))
    assert_same(ours.drop("r2_within"), theirs, ignore=["n_dropped", "covariance_root"])
    if "covariance" in options:
        a, b = (np.array(fit["covariance_root"].to_list()) for fit in (ours, theirs))
        assert_allclose(a @ a.T, b @ b.T, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("ridge", {"penalty": 20.0, "standardize": True}),
        ("lasso", {"penalty": 0.2, "weights": "w", "positive": ["b"]}),
        ("group_lasso", {"penalty": 0.1, "missing": "impute"}),
        ("elastic_net_path", {"penalties": [1.0, 0.1, 0.01]}),
        ("lasso_path", {"n_penalties": 4}),
    ],
)
def test_penalised_fits_equal_those_with_free_dummies(function, options):
    frame, fit = sample(9, levels=(80, 7, 4)), getattr(duckreg, function)
    ours = fit(frame, "y", features=["a", "b", "c"], absorb=["f", "t"], **options)
    theirs = fit(
        without_singletons(frame, ["f", "t"]), "y", features=["a", "b", "c"],
        categorical=["f", "t"], penalty_factors={"f": 0, "t": 0}, **options,
    ).filter(pl.col("feature").is_in(["a", "b", "c"]))  # fmt: skip
    assert_same(ours.drop("r2_within"), theirs, 1e-7, ignore=["n_dropped"])


@pytest.mark.parametrize(
    "options", [{"errors": "hc3"}, {"cluster": ["f", "u"]}, {"effects": True, "missing": "impute"}]
)
def test_groups_equal_fits_on_each(front, options):
    scale = pl.lit(1e-8) ** pl.col("g")
    frame = gappy(10).with_columns(pl.col("f") // 3, pl.col("a", "y") * scale)
    options = {"features": ["a", "c"], "absorb": ["t", "f"], "weights": "w", **options}
    together = front.ols(frame, "y", by="g", **options)
    for g in range(3):
        alone = duckreg.ols(frame.filter(g=g), "y", **options)
        own = together.filter(g=g).drop("g")
        assert_same(own, alone, ignore=["statistic"] if "effects" in options else [])
        assert_allclose(own["estimate"], alone["estimate"], rtol=1e-8)


def test_a_group_of_singletons_has_no_rows():
    frame = sample(11).with_columns(f=pl.when(g=1).then(pl.int_range(240)).otherwise("f"))
    fit = duckreg.ols(frame, "y ~ a | f + t", by="g", cluster="t", effects=True)
    assert fit.filter(g=1).select("status", "n_obs").rows() == [("no_rows", 0)]
    assert set(fit.filter(g=2)["status"]) == {"ok", "absorbed"}


@pytest.mark.parametrize("factors", [["f"], ["f", "t"], ["f", "t", "u"]])
@pytest.mark.parametrize("by_level", [False, True])
def test_offsets_of_1e9_keep_their_digits(factors, by_level):
    frame = sample(12)
    offset = 1e9 * (sum(pl.col(name) % 3 for name in factors) if by_level else pl.lit(1))
    options = {"features": XS, "absorb": factors, "errors": "hc1", "weights": "w"}
    moved = duckreg.ols(frame.with_columns(pl.col("a", "y") + offset), "y", **options)
    assert_same(moved, duckreg.ols(frame, "y", **options), 1e-11, ignore=["r2"])


@pytest.mark.parametrize("scale", [1.0, 1e9])
def test_what_the_effects_explain_is_aliased(scale):
    explained = scale * (pl.col("f").sin() + pl.col("t").exp() / 7)
    frame = sample(13).with_columns(e=explained, sum=explained + pl.col("a"), k=0.1, n=pl.col("t"))
    fit = duckreg.ols(frame, "y ~ e + a + sum + k + n + b | f + t", errors="hc1")
    assert fit["status"].to_list() == ["aliased", "ok", "aliased", "aliased", "aliased", "ok"]
    assert_same(fit.filter(status="ok"), duckreg.ols(frame, "y ~ a + b | f + t", errors="hc1"))
    assert duckreg.ols(frame, "y ~ a + sum | f + t")["status"].to_list() == ["ok", "aliased"]
    ridge = duckreg.ridge(frame, "y ~ e + a | f + t", 1e-3)
    assert ridge["status"].to_list() == ["aliased", "ok"] and ridge["estimate"][0] is None
    perfect = duckreg.ols(frame, "e ~ a | f + t").row(0, named=True)
    assert [perfect[n] for n in ("estimate", "p_value", "r2", "r2_within")] == [0, None, 1, None]


def workers_and_firms(workers, firms, reach, years=6):
    rng = np.random.default_rng(0)
    moves = rng.integers(-reach, reach + 1, (workers, years)) * (rng.random((workers, years)) < 0.1)
    t = ((rng.integers(0, firms, (workers, 1)) + moves.cumsum(1)) % firms).ravel()
    f, noise = np.arange(workers).repeat(years), rng.normal(size=(3, workers * years))
    a, b = noise[0] + t / 50, noise[1] + np.sin(f)
    return pl.DataFrame({"a": a, "b": b, "y": a - b + noise[2] + t / 10, "f": f, "t": t})


@pytest.mark.parametrize("reach", [2, 12])
def test_a_poorly_connected_panel_equals_a_direct_solution(reach, monkeypatch):
    monkeypatch.setattr(effects, "_MOST_STEPS", 60)
    frame = without_singletons(workers_and_firms(8000, 800, reach), ["f", "t"])
    f, t = (np.unique(frame[name], return_inverse=True)[1] for name in "ft")
    at = np.tile(np.arange(len(f)), 2), np.r_[f, t + f.max() + 1]
    dummies = sparse.csc_array((np.ones(2 * len(f)), at))
    count, labels = csgraph.connected_components(dummies.T @ dummies)
    free = np.setdiff1d(np.arange(len(labels)), np.unique(labels, return_index=True)[1])
    dummies, left = dummies[:, free], frame.select("a", "b", "y").to_numpy()
    factor = linalg.splu((dummies.T @ dummies).tocsc())
    for _ in range(2):
        left = left - dummies @ factor.solve(dummies.T @ left)
    theirs, ours = sm.OLS(left[:, 2], left[:, :2]).fit(), duckreg.ols(frame, "y ~ a + b | f + t")
    freedom = len(f) - 2 - (len(labels) - count)
    assert_allclose(ours["estimate"], theirs.params, rtol=1e-12)
    assert_allclose(ours["std_error"], theirs.bse * np.sqrt((len(f) - 2) / freedom), rtol=1e-11)


def test_leverage_in_a_poorly_connected_panel():
    frame = workers_and_firms(120, 30, 1, years=5).with_columns(u=pl.int_range(600) % 5)
    for factors in (["f", "t"], ["f", "t", "u"]):
        model, _ = with_dummies(frame, factors)
        fit, inverse = model.fit(), np.linalg.pinv(model.exog)
        free = 1 - (model.exog * inverse.T).sum(1)
        inflated = np.where(free > 1e-9, fit.resid / np.maximum(free, 1e-9), 0)
        ours = duckreg.ols(frame, "y", features=XS, absorb=factors, errors="hc3")
        assert_allclose(ours["std_error"], np.linalg.norm(inverse[:2] * inflated, axis=1), 1e-8)


def test_rounding_that_no_effects_can_remove_is_no_failure():
    frame = workers_and_firms(60_000, 2, 1, years=10).with_columns(t=pl.int_range(600_000) % 10)
    left = frame.select(
        pl.col(name) - pl.col(name).mean().over("f") - pl.col(name).mean().over("t") + pl.mean(name)
        for name in "ay"
    )
    a, y = left.to_numpy().T
    free = 1 - (1 / 10 + 1 / 60_000 - 1 / 600_000) - a**2 / (a @ a)
    expected = np.linalg.norm(a * (y - a * (a @ y) / (a @ a)) / free) / (a @ a)
    assert_allclose(duckreg.ols(frame, "y ~ a | f + t", errors="hc3")["std_error"], expected, 1e-9)


def test_weights_over_twelve_decades():
    frame = workers_and_firms(150, 30, 1)
    frame = frame.with_columns(w=10 ** np.random.default_rng(1).uniform(-6, 6, len(frame)))
    ours = duckreg.ols(frame, "y ~ a + b | f + t", weights="w")
    theirs = duckreg.ols(frame, "y ~ a + b + C(f) + C(t)", weights="w")
    assert_allclose(ours["estimate"], theirs["estimate"][1:3], rtol=1e-11)


def test_convergence_is_checked(monkeypatch):
    monkeypatch.setattr(effects, "_MOST_STEPS", 1)
    with pytest.raises(DuckregError, match="absorbed effects did not converge"):
        duckreg.ols(sample(14), "y ~ a | f + t")
    monkeypatch.setattr(effects, "_MOST_STEPS", 100)
    monkeypatch.setattr(effects, "_AIM", 1e-3)
    with pytest.raises(DuckregError, match="absorbed effects did not converge"):
        duckreg.ols(sample(14), "y ~ a | f + t")


@pytest.mark.parametrize("factors", [["f"], ["t", "f"], ["f", "t", "u"]])
def test_effects_predict_as_dummies_do(front, factors):
    frame = without_singletons(sample(15).with_columns(pl.col("a") + 1e4), factors)
    options = {"features": ["a", "b", "c"], "weights": "w"}
    ours = front.ols(frame, "y", absorb=factors, effects=True, **options)
    theirs = duckreg.ols(frame, "y", categorical=factors, **options)
    assert ours.select("term", "feature", "level").equals(theirs[1:].select("term", "feature", "level"))  # fmt: skip
    listed = ours.filter(status="absorbed")
    assert set(listed["feature"]) == set(factors) and listed["std_error"].is_null().all()
    assert all(listed.filter(feature=name)["estimate"][0] == 0 for name in factors[1:])
    assert_allclose(front.predict(frame, ours)["prediction"], duckreg.predict(frame, theirs)["prediction"], atol=1e-8)  # fmt: skip


def test_a_formula_model_predicts_groups_and_gaps_as_dummies_do():
    frame = without_singletons(gappy(23).drop_nulls(["y", "f"]).with_columns(pl.col("f") % 8), "ft")
    terms, options = "y ~ a * c + exp(b / 9) + offset(u)", {"by": "g", "missing": "impute"}
    ours = duckreg.ols(frame, f"{terms} | f + t", effects=True, **options)
    theirs = duckreg.ols(frame, f"{terms} + C(f) + C(t)", **options)
    predicted = duckreg.predict(frame, ours)
    assert not predicted["prediction"].null_count()
    assert_same(predicted, duckreg.predict(frame, theirs))


def test_a_model_predicts_only_the_levels_that_it_lists():
    frame = sample(24, levels=(10, 4, 2))
    with pytest.raises(DuckregError, match="absorbed effects that it does not list"):
        duckreg.predict(frame, duckreg.ols(frame, "y ~ a | f"))
    model = duckreg.lasso(frame.filter(pl.col("f") > 0), "y ~ a | f", 0.1, effects=True)
    assert (duckreg.predict(frame, model)["prediction"].is_null() == (frame["f"] == 0)).all()


def test_each_step_of_a_path_has_its_effects():
    frame = sample(16, levels=(10, 4, 2)).with_columns(pl.col("a").cast(pl.Decimal(16, 10)))
    options = {"features": XS, "absorb": ["f", "t"], "effects": True, "by": "g"}
    path = duckreg.lasso_path(frame, "y", penalties=[1.0, 0.1], **options)
    assert path.equals(path.sort("g", "step", maintain_order=True))
    for step, penalty in enumerate([1.0, 0.1]):
        model = path.filter(step=step).drop("step")
        assert_same(model, duckreg.lasso(frame, "y", penalty, **options))
        residual = duckreg.predict(frame, model).select("g", "f", "t", e=pl.col("y") - pl.col("prediction"))  # fmt: skip
        for name in "ft":
            assert_allclose(residual.group_by("g", name).sum()["e"], 0, atol=1e-9)


KEYS = [
    lambda k: f"firm {k}",
    lambda k: k * 2**57 - 2**62,
    lambda k: k / 4,
    lambda k: Decimal(k) / 4,
    lambda k: datetime.date(2020, 1, 1) + datetime.timedelta(k),
    lambda k: [k, 1],
]


@pytest.mark.parametrize("key", KEYS)
def test_keys_of_any_type(front, key):
    frame = gappy(17)
    keyed = frame.with_columns(f=pl.Series([k if k is None else key(k) for k in frame["f"]]))
    options = {"features": XS, "absorb": ["f", "t"], "cluster": "f"}
    assert_same(front.ols(keyed, "y", **options), duckreg.ols(frame, "y", **options))


def test_text_keys_with_one_hash_stay_apart(monkeypatch):
    def weak(values, rows, salt, out):
        exact(values, rows, salt, out)
        out &= 15 if salt == 0 else -1

    exact, frame = identifiers.hash_bytes, gappy(17)
    monkeypatch.setattr(identifiers, "hash_bytes", weak)
    keyed = frame.with_columns(pl.col("f").cast(pl.String).replace("0", ""))
    assert_same(duckreg.ols(keyed, "y ~ a | f"), duckreg.ols(frame, "y ~ a | f"))


@pytest.mark.parametrize("options", [{"errors": "hc3"}, {"cluster": "u"}, {"effects": True}])
def test_threads_small_stretches_spills_and_drifting_types_change_nothing(options, monkeypatch):
    frame = gappy(18).with_columns(pl.col("t") * 2).sort("t").with_columns(pl.col("t").replace(8, 10**6))  # fmt: skip
    options = {"features": ["a", "b", "c"], "absorb": ["f", "t", "u"], "weights": "w", **options}
    expected = duckreg.ols(frame, "y", **options)
    parts = [frame[k : k + 100].to_pandas() for k in range(0, 400, 100)]
    parts[0] = parts[0].astype({"t": "int8", "a": "float32", "c": "category"})
    parts = [part.astype({"f": kind}) for part, kind in zip(parts, ["Int8", "Int64"] * 2, strict=True)]  # fmt: skip
    source = dd.from_map(lambda k: parts[k], range(4), meta=parts[1][:0], enforce_metadata=False)
    start = Runtime.start
    monkeypatch.setattr(Runtime, "start", lambda *given: Runtime(**vars(start(*given)) | {"threads": 3}))  # fmt: skip
    monkeypatch.setattr("duckreg.scans.scan._LEAST_VALUES", 100)
    monkeypatch.setattr(batches, "_MOST_KEPT_BYTES", 16_000)
    monkeypatch.setattr(levelled, "_STRETCH_VALUES", 1)
    monkeypatch.setattr(within, "_STRETCH_VALUES", 1)
    monkeypatch.setattr(panel, "_WAITING_ROWS", 1)
    assert_same(duckreg.ols(source, "y", **options), expected)


def test_other_python_sources_and_several_targets():
    frame = gappy(19)
    options = {"features": ["a"], "absorb": ["f", "t"], "errors": "hc1"}
    expected, table = duckreg.ols(frame, "y", **options), frame.to_arrow()
    partitions = dd.from_pandas(frame.to_pandas(), npartitions=3)
    for source in (pd.DataFrame(frame.to_dict()), pa.table(table).to_reader(50), partitions):
        assert_same(duckreg.ols(source, "y", **options), expected)
    for source in (frame, partitions):
        both = duckreg.ols(source, ["y", "b"], **options)
        for target in "yb":
            own = both.filter(target=target).select(expected.columns)
            assert_same(own, duckreg.ols(frame, target, **options))


def test_a_part_holds_its_rows():
    frame, runtime = gappy(22), Runtime.start("cpu", None, Progress())
    request = parse(FUNCTIONS["ols"], {"target": "y ~ a + c | f + t"})
    task, table = jobs.prepare(request, Names(frame.columns)), frame.to_arrow()
    columns = arrow_columns(table.schema)
    merged = jobs.start(task, columns, runtime)
    for batch in table.select(task.reads).to_batches(150):
        own = jobs.start(task, columns, runtime)
        own.update(batch)
        merged.merge(pickle.loads(pickle.dumps(own.part())))
    merged.end_scan()
    assert_same(merged.finish(), duckreg.ols(frame, "y ~ a + c | f + t"))


def test_refusals(front, monkeypatch):
    frame = sample(20).with_row_index("id")
    for message, function, options in [
        ("absorb and folds", "ridge_path", {"absorb": "f", "folds": 3}),
        ("absorb and family", "ridge", {"absorb": "f", "penalty": 1, "family": "poisson"}),
        ("each of the 240 is a singleton", "ols", {"absorb": "id"}),
        ("'c' is both a feature and absorbed", "ols", {"absorb": "c", "effects": True}),
    ]:
        with front.refuses(message):
            getattr(front, function)(frame, "y", features=["a", "c"], **options)
    with front.refuses("as many rows as terms and absorbed effects, and 4 are too few"):
        front.ols(frame[:4].with_columns(f=pl.col("id") // 2), "y ~ a + b + w | f")
    monkeypatch.setattr(levelled, "MAX_ABSORBED_LEVELS", 42)
    for absorb in (["id"], ["f", "t"]):
        with front.refuses("absorb has more than 42 levels"):
            front.ols(frame, "y", features=XS, absorb=absorb)


def test_moments_and_a_huge_category_point_the_way():
    with pytest.raises(DuckregError, match="absorb needs the rows"):
        duckreg.ols(duckreg.moments(sample(21), "y"), "y", absorb="f")
    frame = sample(21, 60_000, (25_000, 2, 2))
    with pytest.raises(DuckregError, match="list it in absorb"):
        duckreg.ols(frame, "y ~ a + C(f)")
    assert duckreg.ols(frame, "y ~ a + b + c | f")["estimate"][0] == pytest.approx(2, abs=0.1)
