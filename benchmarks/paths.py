"""Paths and cross-validation, on features with pairwise correlation 0.5."""

import contextlib
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import OneHotEncoder

import duckreg
from benchmarks import families
from benchmarks.data import arrays, regression, shape
from benchmarks.timing import Case, Timed

HERE = Path(__file__).parent


def cross_validation():
    frame = regression(500_000, 100, 0.5)

    def check(ours, theirs):
        assert_allclose(ours["cv_mse"][0], theirs.mse_path_.mean(1).min(), rtol=5e-3)

    yield Case(
        "Polars lasso_cv 500k×100",
        lambda: frame.regreg.lasso_cv("y"),
        {"scikit-learn": lambda: LassoCV(cv=10).fit(*arrays(frame))},
        check, 30,
    )  # fmt: skip


@contextlib.contextmanager
def _folder_of(**arrays):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.save(Path(folder) / name, values)
        yield folder


def adelie(folder, size=1, folds=0):
    python = HERE.parent / ".venv-adelie" / "bin" / "python"
    command = [python, HERE / "adelie_path.py", folder, str(size), str(folds)]
    return Timed(float(subprocess.check_output(command)), np.load(Path(folder) / "w.npy"))


def _no_worse_objective(x, y, penalties, size=1):
    def objective(w):
        norms = np.linalg.norm(w.reshape(len(penalties), -1, size), axis=2).sum(1)
        return (y - w @ x.T).var(1) / 2 + penalties * norms

    def check(path, theirs):
        best = objective(path["estimate"].to_numpy().reshape(len(penalties), -1)[:, 1:])
        assert (best <= objective(theirs) * (1 + 1e-10)).all()
        assert_allclose(best, objective(theirs), rtol=1e-2)

    return check


def _path(rows, features, size, target, target_from_array=None):
    """adelie starts from ready arrays and gets our penalties."""
    frame = regression(rows, features, 0.5)
    groups = [[f"x{j + k}" for k in range(size)] for j in range(0, features, size)]
    name, options = ("group_lasso_path", {"groups": groups}) if size > 1 else ("lasso_path", {})
    ours = lambda: getattr(frame.regreg, name)("y", **options)
    (x, y), penalties = arrays(frame), ours().filter(term="x0")["penalty"].to_numpy()
    check, job = _no_worse_objective(x, y, penalties, size), f"{name} {shape(rows, features)}"
    with _folder_of(x=x, y=y, penalties=penalties) as folder:
        peers = {"adelie": lambda: adelie(folder, size)}
        yield Case(f"Polars {job}", ours, peers, check, target)
        if target_from_array:
            ours = lambda: duckreg.lasso_path(x, y)
            yield Case(f"NumPy {job}", ours, peers, check, target_from_array)


def lasso_path():
    yield from _path(10_000, 1000, 1, 3)
    yield from _path(8000, 900, 1, 3)


def wide_path():
    yield from _path(500, 20_000, 1, 1, 1.5)


def group_path():
    yield from _path(100_000, 200, 5, 5)


def _beside_scikit_learn(name, frame, matrix, tolerance, searches_on=False):
    """On the same folds. Its grid ends after three decades, where ours goes on if it must."""
    folds = np.arange(len(frame)) % 10
    frame, peer = frame.with_columns(fold=folds), LassoCV(cv=PredefinedSplit(folds))

    def theirs():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return peer.fit(matrix(), frame["y"].to_numpy())

    def check(ours, theirs):
        errors = np.average(theirs.mse_path_, 1, np.bincount(folds))
        assert ours["cv_mse"][0] <= errors.min() * (1 + tolerance)
        best = [theirs.alphas_[errors.argmin()]]
        there = frame.regreg.lasso_cv("y", fold_column="fold", penalties=best)
        assert_allclose(there["cv_mse"][0], errors.min(), rtol=tolerance)

    ours = lambda: frame.regreg.lasso_cv("y", fold_column="fold")
    short = {
        "its three decades": lambda: frame.regreg.lasso_cv("y", fold_column="fold", min_ratio=1e-3)
    }
    floor = short if searches_on else {}
    return Case(f"Polars lasso_cv {name}", ours, {"scikit-learn": theirs}, check, 1, floor)


def levels_cross_validation():
    rng = np.random.default_rng(0)
    codes, labels = rng.integers(0, 500, (2, 50_000)), pl.Series([f"l{k}" for k in range(500)])
    y = sum(rng.normal(size=500)[own] for own in codes) + rng.normal(size=50_000)
    frame = pl.DataFrame({"a": labels.gather(codes[0]), "b": labels.gather(codes[1]), "y": y})
    dummies = lambda: OneHotEncoder(sparse_output=False).fit_transform(frame.drop("y"))
    yield _beside_scikit_learn("50k × two categories of 500 levels", frame, dummies, 1e-3)


def few_rows_cross_validation():
    """Unscaled numbers, and rare indicators of which many are copies, as in a real table."""
    rng = np.random.default_rng(0)
    scales = 10 ** rng.uniform(0, 4, 30)
    x = np.c_[rng.normal(size=(30, 30)) * scales, rng.random((30, 270)) < 0.05]
    y = x[:, scales.argmax()] / scales.max() + rng.normal(size=30)
    frame = pl.DataFrame(x, [f"x{j}" for j in range(300)]).with_columns(y=y)
    yield _beside_scikit_learn("30×300, unscaled", frame, lambda: arrays(frame)[0], 1e-2, True)


def small_cross_validation():
    """adelie deals its own folds, so the fits are compared at the penalty that we choose."""
    for rows, features in (600, 10), (64, 7000):
        frame, name = regression(rows, features, 0.5), shape(rows, features)
        yield _beside_scikit_learn(name, frame, lambda: arrays(frame)[0], 5e-2)
        ours = lambda: frame.regreg.lasso_cv("y")
        (x, y), chosen = arrays(frame), ours()["penalty"][:1].to_numpy()
        with _folder_of(x=x, y=y, penalties=chosen) as folder:
            peers = {"adelie": lambda: adelie(folder, folds=10)}
            yield Case(f"Polars lasso_cv {name}", ours, peers, _no_worse_objective(x, y, chosen), 1)


def small_logistic_cross_validation():
    """Each deals its own folds, so the least held-out deviances agree only roughly."""
    frame = families.classification(400, 10)
    (x, y), ours = arrays(frame), lambda: frame.regreg.lasso_cv("y", family="binomial")

    def check(ours, theirs):
        assert_allclose(ours["cv_deviance"][0], theirs.min(), rtol=5e-2)

    with _folder_of(x=x, y=y, penalties=[]) as folder:
        peers = {"adelie": lambda: families.adelie(folder, 10)}
        yield Case(f"Polars lasso_cv logistic {shape(*x.shape)}", ours, peers, check, 1)


SUITES = [
    cross_validation,
    levels_cross_validation,
    few_rows_cross_validation,
    small_cross_validation,
    small_logistic_cross_validation,
    lasso_path,
    wide_path,
    group_path,
]
