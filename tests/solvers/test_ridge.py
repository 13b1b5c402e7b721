"""Ridge against arithmetic of 200 digits, on each of its routes."""

import decimal

import numpy as np
import polars as pl
import pytest
import torch
from helpers import assert_same, frame_of, problem
from numpy.testing import assert_allclose

import duckreg
from duckreg.solvers.linalg import solve_shifted


def exact_slopes(x, y, penalty, intercept=True):
    with decimal.localcontext(prec=200):
        x, y = (np.vectorize(decimal.Decimal)(np.asarray(v, float)) for v in (x, y))
        if intercept:
            x, y = x - x.sum(0) / len(y), y - y.sum() / len(y)
        system = np.c_[x @ x.T + np.diag([decimal.Decimal(penalty)] * len(y)), y]
        for k in range(len(y)):
            row = system[k] / system[k, k]
            system -= np.outer(system[:, k], row)
            system[k] = row
        return (system[:, -1] @ x).astype(float)


def far_apart(kind, rows=24, features=70, seed=0):
    """Scales from 1e-20 to 1e9, or to 1e30 where they are `steep`."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, features)) + rng.standard_normal((rows, 1))
    y = x[:, ::5].sum(1) + rng.standard_normal(rows)
    if kind == "sparse":
        x[:, :12] *= rng.random((rows, 12)) < 0.1
    x *= np.logspace(30 if kind == "steep" else 9, -20, features)
    if kind == "repeated rows":
        x[-3:] = x[:3]
    if kind == "repeated column":
        x[:, 1] = x[:, 0]
    if kind == "sum":
        x[:, [0, 10]] = x[:, [0, 10]].round()
        x[:, 1] = x[:, 0] + x[:, 10]
    if kind == "constant":
        x[:, 2] = 7.0
    return x[:, rng.permutation(features)], y


def slopes(path):
    return path["estimate"].to_numpy().reshape(path["step"].n_unique(), -1)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "kind", ["dense", "sparse", "steep", "repeated rows", "repeated column", "sum", "constant"]
)
def test_wide_data_whose_scales_are_far_apart(kind, intercept):
    x, y = far_apart(kind)
    penalties = np.logspace(22, -6, 15).tolist()
    frame, options = frame_of(x, y), {"intercept": intercept}
    sources = frame, duckreg.moments(frame, "y")
    paths = [duckreg.ridge_path(s, "y", penalties=penalties, **options) for s in sources]
    # Below that, collinear terms of 1e9 leave even the exact sums fewer than eight digits.
    last = 12 if kind in ("repeated column", "sum") else 14
    for k in (0, 5, 10, last):
        expected = exact_slopes(x, y, penalties[k], intercept)
        alone = duckreg.ridge(frame, "y", penalties[k], **options)["estimate"].to_numpy()
        for found in (alone, *(slopes(path)[k] for path in paths)):
            assert_allclose(found[intercept:], expected, rtol=1e-8)
    assert {*paths[0]["status"], *paths[1]["status"]} == {"ok"}


@pytest.mark.parametrize("kind", ["dense", "sum"])
def test_tall_groups_whose_scales_are_far_apart(kind):
    parts = [far_apart(kind, 68, 64), problem(1, 68, 64)]
    frame = pl.concat(frame_of(x, y).with_columns(g=g) for g, (x, y) in enumerate(parts))
    penalties = np.logspace(20, -30, 26).tolist()
    path = duckreg.ridge_path(frame, "y", penalties=penalties, by="g")
    for g, k in [(0, 8), (0, 25), (1, 25)]:
        expected = exact_slopes(*parts[g], penalties[k])
        assert_allclose(slopes(path.filter(g=g))[k, 1:], expected, rtol=1e-8)


@pytest.mark.parametrize("kind", ["dense", "repeated rows"])
def test_rows_and_moments_search_the_same_penalties(kind):
    frame = frame_of(*far_apart(kind), f=np.arange(24) % 3)
    moments = duckreg.moments(frame, "y", fold_column="f")
    found = duckreg.ridge_cv(frame, "y", fold_column="f")
    assert_same(found, duckreg.ridge_cv(moments, "y"), 1e-6)


def test_every_front_end_on_wide_groups_that_need_exact_sums(front):
    parts = [far_apart("sum", seed=seed) for seed in range(2)]
    frame = pl.concat(frame_of(x, y).with_columns(g=1 - g) for g, (x, y) in enumerate(parts))
    factors = {f"x{j}": 4.0 for j in range(70)}
    found = front.ridge(frame, "y", 0.25, by="g", penalty_factors=factors)
    for g, (x, y) in enumerate(parts):
        assert_allclose(found.filter(g=1 - g)["estimate"][1:], exact_slopes(x, y, 1.0), rtol=1e-8)


@pytest.mark.parametrize("penalty", [1e-9, 1e-2, 1e4])
def test_one_penalty_on_wide_data(penalty):
    x, y = problem(2, rows=20, features=90, correlation=0.5)
    found = duckreg.ridge(frame_of(x, y), "y", penalty)["estimate"]
    assert_allclose(found[1:], exact_slopes(x, y, penalty), rtol=1e-9)


@pytest.mark.parametrize(
    ("matrices", "problems", "size"),
    [(1, 1, 1), (1, 1, 8), (1, 1, 70), (1, 5, 8), (7, 7, 4), (300, 300, 1), (2000, 2000, 10)],
)
def test_every_way_to_solve_a_shifted_system(matrices, problems, size):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((matrices, size + 3, size))
    matrix, added = x.mT @ x, rng.random((matrices, 1))
    right = rng.standard_normal((problems, 1, size))
    given = [torch.tensor(values) for values in (matrix, added, right)]
    expected = np.linalg.solve(matrix + added[:, :, None] * np.eye(size), right.mT).mT
    assert_allclose(solve_shifted(*given), expected, rtol=1e-9, atol=1e-12)
    assert all(map(np.array_equal, given, (matrix, added, right)))
