"""Single fits on tall tables, through each interface."""

import polars as pl
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from benchmarks.data import (
    arrays,
    polars_ds_fit,
    regression,
    same_estimates,
    shape,
    sklearn_fit,
)
from benchmarks.timing import Case

TALL = [(10_000_000, 4), (5_000_000, 20), (1_000_000, 100)]


def polars_fits():
    for size in TALL:
        frame = regression(*size)
        for model, penalty, theirs, tolerance in [
            ("ridge", [10], {"l2_reg": 10}, 1e-7),
            ("ols", [], {}, 1e-7),
            ("lasso", [0.01], {"l1_reg": 0.01}, 1e-4),
        ]:
            yield Case(
                f"Polars {model} {shape(*size)}",
                lambda: getattr(frame.regreg, model)("y", *penalty),
                {"polars-ds": lambda: polars_ds_fit(frame, **theirs)},
                same_estimates(tolerance), 3, {"read": frame.sum},
            )  # fmt: skip


def many_features():
    frame = regression(100_000, 1000)
    x, _ = arrays(frame)
    yield Case(
        "Polars ridge 100k×1,000",
        lambda: frame.regreg.ridge("y", 10),
        {"scikit-learn": lambda: sklearn_fit(Ridge(10), frame)},
        same_estimates(), 2, {"BLAS X'X": lambda: x.T @ x},
    )  # fmt: skip


def _bare_ridge(frame, like):
    """The least that a solver in torch does: no checks, no proof of accuracy, one new column."""
    values = torch.from_numpy(frame.to_numpy())
    centred = values - values.mean(0)
    gram = centred.T @ centred
    gram.diagonal().add_(10)
    w = torch.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
    return like.clone().replace_column(1, pl.Series("estimate", w.numpy()))


def small_fit():
    for size, name, target in [
        ((1000, 5), "scikit-learn", 2),
        ((1000, 5), "polars-ds", None),
        ((30_000, 8), "polars-ds", 1),
    ]:
        frame = regression(*size)
        ours = lambda: frame.regreg.ridge("y", 10)
        peers = {
            "scikit-learn": lambda: sklearn_fit(Ridge(10), frame),
            "polars-ds": lambda: polars_ds_fit(frame, l2_reg=10),
        }
        like = ours()[1:]
        yield Case(
            f"Polars ridge {shape(*size)}", ours, {name: peers[name]}, same_estimates(), target,
            {"a bare fit in torch": lambda: _bare_ridge(frame, like)}, calls=200,
        )  # fmt: skip


def correlations():
    frame = regression(1_000_000, 100).drop("y")
    yield Case(
        "Polars corr_matrix 1M×100",
        frame.regreg.corr_matrix,
        {"Polars": frame.corr},
        lambda ours, theirs: assert_allclose(ours["corr"], theirs.to_numpy().ravel(), atol=1e-12),
        3, {"read": frame.sum},
    )  # fmt: skip


SUITES = [polars_fits, many_features, small_fit, correlations]
