"""Seeded yes/no and count data, and checks that share no code with duckreg."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import frame_of
from scipy import special

FUNCTION = {"binomial": "logistic", "poisson": "poisson"}
STATSMODELS = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}

families = pytest.mark.parametrize("family", list(FUNCTION))


def mean(family, score):
    return special.expit(score) if family == "binomial" else np.exp(score)


def draw(family, score, rng):
    chance = mean(family, score)
    return 1.0 * (rng.random(len(score)) < chance if family == "binomial" else rng.poisson(chance))


def deviance(family, y, score):
    if family == "binomial":
        return 2 * np.logaddexp(0, score * (1 - 2 * y))
    return 2 * (special.xlogy(y, y) - y * score - y + np.exp(score))


def numbers(family, seed, rows=300, features=4, base=0.0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, features)) + 0.5 * rng.standard_normal((rows, 1))
    return x, draw(family, base + x[:, :3] @ [0.8, -0.5, 0.3], rng)


def table(family, seed=0, rows=600):
    """Numbers x0 and x1, a category c, a key g, a firm, a time t, weights w and an offset o."""
    rng = np.random.default_rng(seed)
    x, level, o = rng.normal(1, 1, (rows, 2)), rng.integers(0, 3, rows), rng.normal(0, 0.5, rows)
    y = draw(family, x @ [0.6, -0.4] + np.array([0, 0.5, -0.5])[level] + o, rng)
    return frame_of(
        x, y, c=np.array(["e", "n", "s"])[level], g=rng.integers(0, 3, rows),
        firm=rng.integers(0, 25, rows), t=rng.permutation(rows), w=rng.integers(1, 4, rows), o=o,
    )  # fmt: skip


def dummies(frame):
    return frame.select(
        "x0", "x1", *((pl.col("c") == c).cast(float).alias(c) for c in "ens")
    ).to_numpy()


def assert_stationary(
    family, x, y, fitted, l1, l2=0.0, groups=None, signs=0, weights=None, offset=0.0
):
    """The optimality conditions of deviance/2n + Σ l1‖w_g‖ + l2/2‖w‖², with an intercept."""
    w, weights = fitted[1:], np.ones(len(y)) if weights is None else weights
    residual = weights * (y - mean(family, fitted[0] + x @ w + offset)) / weights.sum()
    slack = 1e-8 * np.abs(residual).sum() + 1e-10 * y.mean()  # scores are right to 1e-10
    assert abs(residual.sum()) <= slack
    descent, l1 = (x - x.mean(0)).T @ residual - l2 * w, np.broadcast_to(l1, w.shape)
    signs = np.broadcast_to(signs, w.shape)
    assert (w * signs >= 0).all()
    for group in groups or [[j] for j in range(len(w))]:
        length, allowed = np.linalg.norm(w[group]), slack * x[:, group].std(0)
        if length > 0:
            assert (np.abs(descent[group] - l1[group[0]] * w[group] / length) <= allowed).all()
        else:
            pull = descent[group] * (descent[group] * signs[group] >= 0)
            assert np.linalg.norm(pull) <= l1[group[0]] + allowed.max()
