"""Stretches of penalties that are solved together, against one cautious solve at a time."""

import numpy as np
import polars as pl
import pytest
import torch
from helpers import assert_optimal, assert_same, estimates, frame_of, problem
from numpy.testing import assert_allclose

import duckreg
from duckreg.fits import validation
from duckreg.fits.reweighted import fitter
from duckreg.solvers import following, linalg, pivoting, precise, tiny, working_set


def counted(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or original(*given))
    return calls


@pytest.mark.parametrize(
    "options", [{"l1_ratio": 1}, {"l1_ratio": 0.5}, {"l1_ratio": 1, "positive": ["x1", "x2"]}]
)
@pytest.mark.parametrize(("rows", "features"), [(80, 8), (80, 30), (20, 30)])
def test_paths_equal_those_without_guesses(monkeypatch, rows, features, options):
    x, y = problem(0, rows=rows, features=features, correlation=0.8)
    frame = frame_of(np.c_[x, -x[:, 0], np.ones(rows)], y)

    def fit():
        return duckreg.elastic_net_path(frame, "y", folds=3, n_penalties=40, **options)

    cautious = counted(monkeypatch, following, "minimise")
    found = fit()
    assert len(cautious) <= 4
    monkeypatch.setattr(following, "_leaps", lambda *_: [True] * 100)
    assert_same(found, fit())
    assert len(cautious) >= 80


@pytest.mark.parametrize(("name", "value"), [("_MOST_ROUNDS", 1), ("ROUND_VALUES", 1)])
def test_what_is_left_unsettled_is_still_solved(monkeypatch, name, value):
    frame = frame_of(*problem(1, rows=60, features=30, correlation=0.9))
    expected = duckreg.lasso_path(frame, "y", folds=3, n_penalties=40)
    monkeypatch.setattr(pivoting, name, value)
    monkeypatch.delattr(precise, "_minimise")
    assert_same(duckreg.lasso_path(frame, "y", folds=3, n_penalties=40), expected)


def test_a_failed_solve_is_not_taken_for_a_fit(monkeypatch):
    frame = frame_of(*problem(1, rows=60, features=6))
    expected = duckreg.lasso_path(frame, "y", n_penalties=10)
    monkeypatch.setattr(pivoting, "_solved", lambda block, entries, right: 0 * right)
    monkeypatch.delattr(precise, "_minimise")
    assert_same(duckreg.lasso_path(frame, "y", n_penalties=10), expected)


@pytest.mark.parametrize("candidates", [2, 200])
def test_a_wide_path_is_optimal_whatever_its_working_sets(monkeypatch, candidates):
    monkeypatch.setattr(working_set, "_LEAST_CANDIDATES", candidates)
    sets = counted(monkeypatch, working_set, "solve_path")
    x, y = problem(2, rows=25, features=2500, correlation=0.5)
    for step in duckreg.lasso_path(x, y, n_penalties=40).partition_by("step")[::4]:
        assert_optimal(x, y, estimates(step), step["penalty"][0], tolerance=1e-11)
    assert len(sets) > 5 if candidates == 2 else 0 < len(sets) <= 5


def test_tiny_systems_side_by_side():
    x = torch.tensor(np.random.default_rng(0).normal(size=(600, 9, 6)) * np.logspace(-8, 8, 6))
    matrix, w = x.mT @ x, 1 / x[:, 0].abs().mean(0).expand(600, -1)
    found = tiny.solve(matrix, linalg.diagonal(matrix), (matrix @ w[..., None])[..., 0])
    assert_allclose(found, w, rtol=1e-10)
    x[::2, :, 4], x[::3, :, 1] = 3 * x[::2, :, 2], 0.0
    assert linalg.exceeds(x.mT @ x, linalg.REGULAR).tolist() == [False, True] * 300


def test_many_small_groups_are_each_optimal(monkeypatch):
    side_by_side = counted(monkeypatch, tiny, "solve")
    x, y = problem(3, rows=4000, features=5, correlation=0.8, scale=2)
    group = np.random.default_rng(0).integers(0, 600, 4000)  # some have fewer rows than terms
    fits = duckreg.lasso(frame_of(x, y).with_columns(g=group), "y", 0.01, by="g")
    assert side_by_side
    for (key,), fit in fits.partition_by("g", as_dict=True).items():
        if (own := group == key).sum() > 1:
            assert_optimal(x[own], y[own], estimates(fit), 0.01)


def test_many_groups_in_which_no_term_enters():
    frame = frame_of(*problem(0, rows=1800, features=20)).with_columns(g=np.arange(1800) % 600)
    path = duckreg.lasso_path(frame, "y", penalties=[1e6, 9e5], by="g")
    assert set(path["status"]) == {"ok"}
    assert not path.filter(pl.col("term").str.starts_with("x"))["estimate"].to_numpy().any()


def test_the_search_leaves_an_error_that_levels_off_above_the_least(monkeypatch):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(15, 5)) * 100, rng.random((15, 30)) < 0.15]
    frame = frame_of(x, x[:, 0] / 100 + rng.normal(size=15))
    decades = counted(monkeypatch, validation, "held_out_curve")
    found, searched = duckreg.lasso_cv(frame, "y", folds=3, n_penalties=20), len(decades)
    monkeypatch.setattr(validation, "_HOPEFUL_DECADES", 1e30)
    assert_same(duckreg.lasso_cv(frame, "y", folds=3, n_penalties=20), found)
    assert len(decades) >= 2 * searched + 2


def test_a_logistic_curve_does_not_depend_on_its_stretches(monkeypatch):
    frame = frame_of(*problem(0, rows=120, features=4)).with_columns(
        pl.col("y") > pl.col("y").median(), g=np.arange(120) % 2
    )
    options = {"family": "binomial", "folds": 3, "n_penalties": 11, "min_ratio": 0.02, "by": "g"}
    cuts = counted(monkeypatch, fitter, "_cut")
    found = duckreg.lasso_path(frame, "y", **options)
    monkeypatch.setattr(fitter, "_STRETCH_WORK", 0)
    assert_same(found, duckreg.lasso_path(frame, "y", **options))
    assert [lanes for _, lanes in cuts] == [3, 1]
