"""Interactions, and many targets."""

import numpy as np
import pandas as pd
import polars as pl
import pyfixest
from glum import GeneralizedLinearRegressor
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeCV

import duckreg
from benchmarks.data import database
from benchmarks.timing import Case


def interactions():
    rng, rows, formula = np.random.default_rng(0), 2_000_000, "y ~ a * x + b * z"
    (a, b), (x, z, noise) = rng.integers(0, 20, (2, rows)), rng.standard_normal((3, rows))
    names = [f"level {k:02}" for k in range(20)]
    levels = pl.Series(names, dtype=pl.Enum(names))
    frame = pl.DataFrame({"x": x, "z": z, "y": a % 3 * x + b % 4 * z + a - b + noise}).with_columns(
        a=levels[a], b=levels[b]
    )
    con = database(frame)

    def glum(table: pd.DataFrame):
        model = GeneralizedLinearRegressor(formula=formula, alpha=0, drop_first=True).fit(table)
        return np.r_[model.intercept_, model.coef_]

    def peers(read):
        return {
            "glum": lambda: glum(read()),
            "pyfixest": lambda: pyfixest.feols(formula, read(), lean=True).coef(),
        }

    def check(ours, theirs):
        assert_allclose(ours.filter(status="ok")["estimate"].sort(), np.sort(theirs), atol=1e-6)

    name = f"ols 2M rows, `{formula}`"
    yield Case(
        f"Polars {name}", lambda: frame.regreg.ols(formula), peers(frame.to_pandas), check, 3
    )
    query = f"FROM ols_fit(t, '{formula}')"
    exported = peers(lambda: con.table("t").df())
    yield Case(f"SQL {name}", lambda: con.sql(query).pl(), exported, check, 3)


def many_targets():
    """scikit-learn leaves one row out at a time, so the fits are compared at our penalties."""
    rng, (rows, features, count) = np.random.default_rng(0), (50_000, 500, 1000)
    x = rng.standard_normal((features, rows))
    y = 0.05 * rng.standard_normal((count, features)) @ x + rng.standard_normal((count, rows))
    targets, penalties = [f"y{k}" for k in range(count)], np.logspace(-1, 5, 20)
    frame = pl.DataFrame(
        {f"x{j}": x[j] for j in range(features)} | dict(zip(targets, y, strict=True))
    )

    def peer():
        arrays = frame.drop(targets).to_numpy(), frame.select(targets).to_numpy()
        return RidgeCV(penalties, alpha_per_target=True).fit(*arrays)

    def check(ours, theirs):
        first = ours.filter(term="x0")
        assert_allclose(first["cv_mse"], -theirs.best_score_, rtol=0.01)
        expected = Ridge(first["penalty"].to_numpy()[:20]).fit(x.T, y[:20].T).coef_
        assert_allclose(
            ours["estimate"].to_numpy().reshape(count, -1)[:20, 1:], expected, atol=1e-10
        )

    yield Case(
        "Polars ridge_cv 50k×500, 1,000 targets, 5 folds, 20 penalties",
        lambda: duckreg.ridge_cv(frame, targets, folds=5, penalties=penalties),
        {"scikit-learn": peer}, check, 10,
    )  # fmt: skip


SUITES = [interactions, many_targets]
