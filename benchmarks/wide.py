"""Thousands of features, and more features than rows."""

import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from benchmarks.data import arrays, regression, same_estimates, shape, sklearn_fit
from benchmarks.timing import Case


def ridge():
    for size, target in [
        ((400, 30_000), 1.2),
        ((2000, 4000), None),
        ((3000, 2500), None),
        ((12_000, 5000), 1.2),
    ]:
        frame = regression(*size)
        yield Case(
            f"Polars ridge {shape(*size)}",
            lambda: frame.regreg.ridge("y", 10),
            {"scikit-learn": lambda: sklearn_fit(Ridge(10), frame)},
            same_estimates(),
            target,
        )


def unscaled():
    """The scales fall as those of the speech measurements in R's modeldata::pd_speech do."""
    frame = regression(252, 751, correlation=0.5)
    powers = np.interp(np.arange(751), [0, 10, 50, 250, 700, 750], [9.7, 5.8, 3.1, 0.3, -4.3, -20])
    scales = np.random.default_rng(0).permutation(10**powers)
    frame = frame.with_columns(pl.col(f"x{j}") * scale for j, scale in enumerate(scales))
    x, y = arrays(frame)

    def check(*fits):
        """Each term is optimal on its own scale."""
        for fit, units in zip(fits, (1.0, x.std(0)), strict=True):
            w = fit["estimate"].to_numpy()
            slack = (y - w[0] - x @ w[1:]) @ x - fit["penalty"][0] * units**2 * w[1:]
            assert_allclose(slack / (len(y) * x.std(0) * y.std()), 0, atol=1e-10)

    yield Case(
        "Polars ridge_cv 252×751, scales from 1e-20 to 1e9",
        lambda: frame.regreg.ridge_cv("y"),
        {"duckreg with standardize": lambda: frame.regreg.ridge_cv("y", standardize=True)},
        check,
        0.5,
    )


SUITES = [ridge, unscaled]
