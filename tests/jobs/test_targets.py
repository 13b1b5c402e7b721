"""A target in a list gets what it would get alone."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from helpers import assert_same, estimates, messy
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import duckreg
from duckreg.columns import batches
from duckreg.scans.scan import Scan
from duckreg.solvers import ridge

TARGETS = ["y", "twin", "gappy", "whole", "money"]


def several(seed, rows=200, extra=0):
    """`twin`, `whole` and `money` have the gaps of y in other types, and `gappy` has its own."""
    frame, rng = messy(seed, rows), np.random.default_rng(seed)
    noise = pl.Series(rng.normal(size=rows))
    return frame.with_columns(
        twin=1e9 + pl.col("y").fill_null(np.nan) * noise,
        gappy=pl.when(noise > -1).then(pl.col("b").fill_null(0) + noise),
        whole=(pl.col("y") * 10).cast(pl.Int32),
        money=(pl.col("y") + noise).round(2).cast(pl.Decimal(12, 2)),
        fold=rng.integers(0, 4, rows),
        **{f"x{j}": rng.normal(size=rows) * 3.0 ** (j % 5) for j in range(extra)},
    )


def assert_each_as_alone(fit, frame, targets, *values, tolerance=1e-7, **options):
    together = fit(frame, targets, *values, **options)
    by = [options["by"]] if "by" in options else []
    assert together.columns[: len(by) + 1] == [*by, "target"]
    assert together["target"].unique(maintain_order=True).to_list() == targets
    for target in targets:
        others = [name for name in targets if name != target]
        alone = fit(frame, target, *values, exclude=others, **options)
        own = together.filter(pl.col("target") == target)
        assert_same(own.select(alone.columns), alone, tolerance)
    return together


CALLS = [
    ("ols", (), {}),
    ("ols", (), {"errors": "hc1", "weights": "w"}),
    ("ols_summary", (), {"by": "g"}),
    ("ridge", (3.0,), {"missing": "impute", "weights": "w", "by": "g"}),
    ("ridge", (), {"bound": 2.0}),
    ("ridge", (0.5,), {"intercept": False, "penalty_factors": {"a": 0, "b": 3}}),
    ("ridge_path", (), {"n_penalties": 12, "standardize": True, "fold_column": "fold"}),
    ("ridge_cv", (), {"fold_column": "fold", "missing": "impute", "n_penalties": 10}),
    ("ridge_cv", (), {"fold_column": "fold", "penalties": [9, 30, 100], "by": "g"}),
    ("ridge_cv", (), {"folds": 3, "n_penalties": 10}),
    ("lasso", (0.1,), {"offset": "w"}),
    ("lasso_cv", (), {"fold_column": "fold", "n_penalties": 8, "split": "forward"}),
]


@pytest.mark.parametrize("extra", [0, 20])
@pytest.mark.parametrize(("name", "values", "options"), CALLS)
def test_a_target_in_a_list_equals_that_target_alone(name, values, options, extra):
    frame = several(1, 300, extra)
    assert_each_as_alone(getattr(duckreg, name), frame, TARGETS, *values, **options)


def test_every_front_end_takes_a_list(front):
    frame = several(2).with_columns(g=pl.col("g").cast(pl.String).replace("1", None))
    table = assert_each_as_alone(front.ridge, frame, TARGETS, 2.0, by="g")
    assert table["g"].unique(maintain_order=True).to_list() == ["0", "2", None]
    assert table["g"].rle_id().max() == 2
    assert table["response"].equals(table["target"], check_names=False)
    assert_each_as_alone(front.ols, frame.drop("g"), TARGETS[::-1], by="fold")
    assert_each_as_alone(front.ols_summary, frame.drop("g"), TARGETS)


def test_partitions_and_spilled_rows_change_nothing(monkeypatch):
    frame = several(3).drop("money")
    whole = duckreg.ridge(frame, TARGETS[:3], 1)
    monkeypatch.setattr(batches, "_MOST_KEPT_BYTES", 100)
    assert_same(
        duckreg.ridge(dd.from_pandas(frame.to_pandas(), npartitions=4), TARGETS[:3], 1), whole
    )


@given(st.integers(0, 10**6), st.floats(0, 0.3), st.sampled_from([0, 18]))
def test_any_gaps_leave_each_target_its_own_rows(seed, gaps, extra):
    frame, rng = several(seed, 80, extra), np.random.default_rng(seed)
    masks = [pl.Series(rng.random(80) >= gaps) for _ in range(2)]
    frame = frame.with_columns(pl.when(masks[rng.integers(2)]).then(t).alias(t) for t in TARGETS)
    assert_each_as_alone(duckreg.ridge, frame, TARGETS, 1.0, missing="drop")


def many(seed, rows, features, targets, noise=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    y = x @ rng.normal(size=(features, targets)) + noise * rng.normal(size=(rows, targets))
    names = [f"y{k}" for k in range(targets)]
    frame = pl.DataFrame(np.c_[x, y], [*(f"x{j}" for j in range(features)), *names])
    return x, y, frame, names


@pytest.mark.parametrize("penalty", [1e-20, 1e-9])
def test_collinear_terms_and_perfect_fits_share_the_exact_factor(penalty):
    _, _, frame, names = many(4, 100, 20, 3, noise=0.0)
    frame = frame.with_columns(copy=pl.col("x0"), near=pl.col("x1") + 1e-5 * pl.col("x2") ** 2)
    assert_each_as_alone(duckreg.ridge, frame, names, penalty, tolerance=1e-6)
    folded = frame.with_columns(fold=np.arange(100) % 3)
    path = duckreg.ridge_path(folded, names, penalties=[1, penalty], fold_column="fold")
    alone = duckreg.ridge_path(
        folded.drop(names[1:]), "y0", penalties=[1, penalty], fold_column="fold"
    )
    assert_allclose(path.filter(target="y0")["cv_mse"], alone["cv_mse"], rtol=1e-6, atol=1e-24)


def test_many_targets_share_scans_and_factors(monkeypatch):
    x, y, frame, names = many(5, 300, 30, 100)
    scans, factors = [], []
    start, factor = Scan.__init__, ridge._by_cholesky
    monkeypatch.setattr(Scan, "__init__", lambda *given: scans.append(start(*given)))
    monkeypatch.setattr(ridge, "_by_cholesky", lambda *given: factors.append(1) or factor(*given))
    fitted = estimates(duckreg.ridge(frame, names, 7)).reshape(100, 31)
    reference = Ridge(7).fit(x, y)
    assert_allclose(fitted, np.c_[reference.intercept_, reference.coef_], atol=1e-10)
    assert (len(scans), len(factors)) == (2, 2)


def test_shared_random_folds_do_not_depend_on_the_order_of_rows():
    x, y, frame, names = many(6, 300, 30, 40, noise=10.0)
    table = duckreg.ridge_cv(frame, names, folds=5, n_penalties=20)
    shuffled = frame.sample(fraction=1.0, shuffle=True, seed=1)
    assert_same(duckreg.ridge_cv(shuffled, names, folds=5, n_penalties=20), table)
    penalties = table["penalty"].to_numpy()[::31]
    assert len(set(penalties)) > 1
    assert_allclose(estimates(table).reshape(40, 31)[:, 1:], Ridge(penalties).fit(x, y).coef_)


def test_more_features_than_rows():
    _, _, frame, names = many(7, 20, 1100, 2)
    assert_each_as_alone(duckreg.ridge, frame, names, 1.0)


def test_a_refusal_names_its_target(front):
    frame = several(8).with_columns(empty=pl.lit(None, pl.Float64), huge=pl.col("y") * 1e200)
    for targets, message in [
        (["y", "empty"], "Target 'empty': No rows are left"),
        (["y", "c"], "Target 'c'"),
        (["huge", "y"], "'huge' is too large"),
        (["y", "y"], "a list of different columns"),
    ]:
        with front.refuses(message):
            front.ridge(frame, targets, 1, features=["a", "b"])
    with front.refuses("3 are too few"):
        front.ols(frame.drop_nulls("y").head(3), ["y", "whole"], features=["w", "g", "fold"])


def test_sql_finds_a_target_twice_in_any_case(sql):
    with sql.refuses("'y' twice"):
        sql.ols(messy(0), ["y", "Y"])
