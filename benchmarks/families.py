"""Logistic and Poisson models. As a script: the memory that a fit adds once its rows spill."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from glum import GeneralizedLinearRegressor
from numpy.testing import assert_allclose
from scipy import special

from benchmarks import resources
from benchmarks.data import arrays, database, feature_names, regression, same_estimates, shape
from benchmarks.timing import Case, Timed

HERE = Path(__file__).parent


def classification(rows, features, correlation=0.0):
    """The true scores have a standard deviation of 2."""
    frame = regression(rows, features, correlation, noise=0.0)
    signal = frame["y"].to_numpy()
    chance = special.expit(2 * (signal - signal.mean()) / signal.std() - 0.5)
    return frame.with_columns(y=1.0 * (np.random.default_rng(1).random(rows) < chance))


def glum_fit(frame, penalty=0.0):
    model = GeneralizedLinearRegressor(family="binomial", alpha=penalty / len(frame), l1_ratio=0)
    model.fit(*arrays(frame))
    return np.r_[model.intercept_, model.coef_]


def logistic():
    """glum stops at its default tolerance, which leaves it about three digits."""
    frame = classification(2_000_000, 20)
    con, name, check = database(frame), shape(2_000_000, 20), same_estimates(2e-3)
    for model, penalty, ours, sql in [
        ("logistic", 0, lambda: frame.regreg.logistic("y"), "logistic_fit(t, 'y')"),
        ("ridge logistic", 10, lambda: frame.regreg.ridge("y", 10, family="binomial"),
         "ridge_fit(t, 'y', 10, family := 'binomial')"),
    ]:  # fmt: skip
        yield Case(
            f"Polars {model} {name}", ours, {"glum": lambda: glum_fit(frame, penalty)}, check, 4
        )
        peers = {"export + glum": lambda: glum_fit(con.table("t").pl(), penalty)}
        yield Case(f"SQL {model} {name}", lambda: con.sql(f"FROM {sql}").pl(), peers, check, 3)


def adelie(folder, folds):
    python = HERE.parent / ".venv-adelie" / "bin" / "python"
    output = subprocess.check_output([python, HERE / "adelie_logistic.py", folder, str(folds)])
    return Timed(float(output), np.load(Path(folder) / "answer.npy"))


def _saved(folder, **parts):
    for name, values in parts.items():
        np.save(Path(folder) / name, values)


def lasso_logistic():
    """adelie starts from ready arrays; we start from the frame."""
    frame, penalty = classification(500_000, 100), 0.002
    x, y = arrays(frame)

    def objective(w):
        loss = -special.log_expit((2 * y - 1) * (w[0] + x @ w[1:])).mean()
        return loss + penalty * np.abs(w[1:]).sum()

    def check(ours, theirs):
        assert objective(ours["estimate"].to_numpy()) <= objective(theirs) * (1 + 1e-12)
        assert_allclose(ours["estimate"], theirs, atol=2e-3)

    with tempfile.TemporaryDirectory() as folder:
        _saved(folder, x=x, y=y, penalties=[penalty])
        ours = lambda: frame.regreg.lasso("y", penalty, family="binomial")
        peers = {"adelie": lambda: adelie(folder, 0)}
        yield Case(f"Polars lasso logistic {shape(*x.shape)}", ours, peers, check, 2)


def validated_logistic():
    """Each deals its own random folds, so the least held-out deviances agree only roughly."""
    frame = classification(100_000, 100)
    x, y = arrays(frame)

    def check(ours, theirs):
        assert_allclose(ours["cv_deviance"][0], theirs.min(), rtol=2e-3)

    with tempfile.TemporaryDirectory() as folder:
        _saved(folder, x=x, y=y, penalties=[])
        ours = lambda: frame.regreg.lasso_cv("y", family="binomial", min_ratio=1e-3)
        name = f"Polars lasso_cv logistic, 10 folds × 100 penalties, {shape(*x.shape)}"
        yield Case(name, ours, {"adelie": lambda: adelie(folder, 10)}, check, 4)


def counts(rows, sizes=(10, 100, 1000)):
    rng = np.random.default_rng(2)
    frame = regression(rows, 10, noise=0.0)
    offset = np.log(rng.uniform(0.2, 2, rows))
    score = offset + 0.1 * (frame["y"].to_numpy() - 1)
    for size in sizes:
        codes = rng.integers(0, size, rows)
        score += rng.normal(0, 0.3, size)[codes]
        levels = pl.Series(f"c{size}", [f"l{k:04}" for k in range(size)])
        frame = frame.with_columns(levels.cast(pl.Enum(levels)).gather(codes))
    return frame.with_columns(y=1.0 * rng.poisson(np.exp(score)), offset=offset)


def poisson():
    frame = counts(1_000_000)
    table = frame.drop("y", "offset").to_pandas()
    y, offset = frame["y"].to_numpy(), frame["offset"].to_numpy()

    def glum():
        model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True)
        return model.fit(table, y, offset=offset).coef_

    def check(ours, theirs):
        slopes = ours.filter(pl.col("status") == "ok")["estimate"][1:]
        assert_allclose(slopes[: len(feature_names(frame))], theirs[:10], atol=1e-4)
        assert_allclose(slopes, theirs, atol=2e-2)

    ours = lambda: frame.regreg.poisson("y", offset="offset")
    yield Case("Polars poisson 1M × (10 numbers + 1,110 levels)", ours, {"glum": glum}, check, 2)


SUITES = [logistic, lasso_logistic, validated_logistic, poisson]


def spilled(count):
    con = resources._connect()

    def fit(count):
        rows = " UNION ALL ".join([resources._rows(count // 16)] * 16)
        query = f"SELECT * REPLACE ((y * 37 + x1 * 11) % 100 < x0 AS y) FROM ({rows})"
        con.execute("FROM logistic_fit(?, 'y')", [query]).fetchall()

    return resources._added_megabytes(lambda: fit(16_000), lambda: fit(count))


def rows():
    added = float(
        subprocess.check_output([sys.executable, "-m", "benchmarks.families", str(10**8)])
    )
    yield f"Memory added, SQL logistic fit over 100M×10 | {added:.0f} MB | under 1,500 MB"


if __name__ == "__main__":
    print(spilled(int(sys.argv[1])))
