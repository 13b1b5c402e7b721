"""Fits that are found at once, against those found by one cautious solve after another."""

import numpy as np
import pytest
from helpers import assert_same, frame_of, problem

import duckreg
from duckreg.solvers import following, splitting


def _frame(rows, features, correlation, scale=1.0):
    """With a copy of the first group, and a group that holds a constant."""
    x, y = problem(0, rows=rows, features=features, correlation=correlation)
    x[:, 4] *= scale
    frame = frame_of(np.c_[x, x[:, :3], np.ones(rows), x[:, 3] * x[:, 5], x[:, 1] ** 2], y)
    return frame, [[f"x{j + k}" for k in range(3)] for j in range(0, features + 6, 3)]


def _in_turn(monkeypatch):
    monkeypatch.setattr(following, "_solve_at_once", lambda *_: 0)


@pytest.mark.parametrize(
    "shape", [(200, 9, 0.3), (200, 9, 0.99), (200, 9, 0.3, 1e4), (12, 18, 0.5), (200, 45, 0.99)]
)
def test_group_paths(monkeypatch, shape):
    frame, groups = _frame(*shape)
    options = {"groups": groups, "folds": 3, "n_penalties": 12}
    monkeypatch.setattr(splitting, "_CACHED", 400)
    found = duckreg.group_lasso_path(frame, "y", **options)
    _in_turn(monkeypatch)
    assert_same(found, duckreg.group_lasso_path(frame, "y", **options))


@pytest.mark.parametrize("features", [9, 45])
def test_what_splitting_leaves_is_still_solved(monkeypatch, features):
    frame, groups = _frame(200, features, 0.5)
    expected = duckreg.group_lasso_path(frame, "y", groups=groups, n_penalties=12)
    monkeypatch.setattr(splitting, "_ROUND", 1)
    monkeypatch.setattr(splitting, "_MOST_ROUNDS", 1)
    assert_same(duckreg.group_lasso_path(frame, "y", groups=groups, n_penalties=12), expected)


def test_an_easy_path_needs_no_newton_step(monkeypatch):
    frame = frame_of(*problem(0, rows=500, features=6, correlation=0.1))
    options = {"groups": [["x0", "x1", "x2"], ["x3", "x4", "x5"]], "standardize": True}
    for module in (splitting, following):
        monkeypatch.delattr(module, "minimise")
    assert set(duckreg.group_lasso_path(frame, "y", **options)["status"]) == {"ok"}


@pytest.mark.parametrize("shape", [(200, 9, 0.3), (200, 9, 0.99, 1e6), (8, 9, 0.5)])
def test_single_fits_from_a_first_guess(monkeypatch, shape):
    frame, groups = _frame(*shape)

    def fits():
        for penalty in (1e-4, 0.1, 1e7):
            yield duckreg.lasso(frame, "y", penalty)
            yield duckreg.elastic_net(frame, "y", penalty=penalty, l1_ratio=0.5, positive=["x1"])
            yield duckreg.group_lasso(frame, "y", penalty=penalty, groups=groups)

    found = list(fits())
    _in_turn(monkeypatch)
    for own, expected in zip(found, fits(), strict=True):
        assert_same(own, expected)
