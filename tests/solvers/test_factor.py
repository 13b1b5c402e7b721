"""What spares a path its factorisations: the running factor, and a null space that is found once."""

import numpy as np
import polars as pl
import pytest
import torch
from helpers import assert_optimal, assert_same, estimates, frame_of, problem
from numpy.testing import assert_allclose

import duckreg
from duckreg.solvers import active_set, factor, following, gap, pivoting, precise, ties
from duckreg.solvers.nullspace import null_space


@pytest.fixture
def factored_rows(monkeypatch):
    """How many rows each change of a running factor has had to factor."""
    sizes, cholesky = [], factor.damped_cholesky
    monkeypatch.setattr(
        factor, "damped_cholesky", lambda a, b: sizes.append(a.shape[1]) or cholesky(a, b)
    )
    return sizes


def test_any_sequence_of_supports_is_solved_as_if_afresh(factored_rows):
    rng = np.random.default_rng(0)
    x = problem(0, rows=200, features=150, correlation=0.5, scale=3)[0]
    x[:, 149] = x[:, 0]
    gram, scale = x.T @ x, np.linalg.norm(x, axis=0)
    running = factor.Factor(torch.tensor(gram))
    support, ridge, sizes = rng.random(150) < 0.2, np.zeros(150), []
    for step in range(120):
        support ^= rng.random(150) < np.where(support, 0.3 if step == 70 else 0.005, 0.03)
        support[0], support[149] = True, step % 7 == 3  # singular now and then
        ridge = scale**2 * rng.random(150) if step == 90 else ridge
        hessian = (gram + np.diag(ridge)) * np.outer(support, support)
        right = hessian @ (rng.normal(size=150) / scale)
        found = running.solve(*map(torch.tensor, (support, ridge, right, rng.random(150)))).numpy()
        assert not found[~support].any()
        assert_allclose(hessian @ found / scale, right / scale, atol=1e-11)
        sizes.append(support.sum())
    assert sum(factored_rows) < 0.7 * sum(sizes)


@pytest.mark.parametrize(("ratio", "signs"), [(1, {}), (0.5, {}), (1, {"positive": ["x1", "x2"]})])
@pytest.mark.parametrize("rows", [30, 120])
def test_paths_and_folds_equal_those_without_it(monkeypatch, factored_rows, rows, ratio, signs):
    x, y = problem(0, rows=rows, features=40, correlation=0.6)
    frame, options = frame_of(np.c_[x, x[:, :2]], y), {"l1_ratio": ratio, "n_penalties": 12}
    expected = duckreg.elastic_net_path(frame, "y", folds=3, **options, **signs)
    assert not factored_rows
    for module in (active_set, following, pivoting):
        monkeypatch.setattr(module, "UPDATED", 2)
        monkeypatch.setattr(module, "UPDATED_APART", 6)
    assert_same(duckreg.elastic_net_path(frame, "y", folds=3, **options, **signs), expected)
    assert factored_rows


def two_categories(levels=30, rows=1500):
    rng = np.random.default_rng(0)
    (a, b), x = rng.integers(0, levels, (2, rows)), rng.normal(size=rows) * 1e3
    y = rng.normal(size=levels)[a] + rng.normal(size=levels)[b] + x + rng.normal(size=rows)
    dummies = np.c_[np.eye(levels)[a], np.eye(levels)[b], x]
    return pl.DataFrame({"a": a, "b": b, "x": x, "y": y}), dummies, y


def test_tied_levels_need_no_factorisation_for_each_steps_ties_or_gap(monkeypatch):
    frame, dummies, y = two_categories()
    options = {"categorical": ["a", "b"], "penalties": np.logspace(-2, -5, 7)}
    with monkeypatch.context() as slowly:
        slowly.setattr(ties, "_MANY_TERMS", 10**9)
        slowly.setattr(gap, "_curvature_gap", lambda *parts: parts[-1] * torch.inf)
        slowly.setattr(gap, "_TIED", 0)
        expected = duckreg.lasso_path(frame, "y", **options)
    monkeypatch.delattr(precise, "_minimise")
    monkeypatch.delattr(gap, "_newton_gap")
    monkeypatch.delattr(ties, "null_vectors")
    found = duckreg.lasso_path(frame, "y", **options)
    assert_same(found, expected)
    for step in found.partition_by("step"):
        assert_optimal(dummies, y, estimates(step), step["penalty"][0], tolerance=1e-12)


def test_a_null_space_is_clear_only_if_the_rest_is_well_conditioned():
    x = problem(0, rows=40, features=8, scale=4)[0]
    exact, twice, near = x.copy(), x.copy(), x.copy()
    exact[:, 5] = twice[:, 5] = x[:, 0] / x[0, 0] - x[:, 1] / x[0, 1]
    twice[:, 7], twice[:, 3] = x[:, 2], 0.0
    near[:, 5] = x[:, 0] + 1e-5 * x[:, 5] * x[:, 0].std() / x[:, 5].std()
    columns = torch.tensor(np.stack([x, exact, twice, near]))
    space = null_space(columns.mT @ columns)
    assert space.clear.tolist() == [True, True, True, False]
    assert space.basis[:3].any(1).sum(-1).tolist() == [0, 1, 2]
    assert ((columns * space.scale[:, None]) @ space.basis)[:3].abs().max() < 1e-13
    without_first = space.within((torch.arange(8) > 0).expand(4, -1))[:3]
    assert without_first.any(1).sum(-1).tolist() == [0, 0, 1]
    assert_allclose(without_first[2, :, 0].abs(), np.eye(8)[[2, 7]].sum(0) / 2**0.5, atol=1e-12)
