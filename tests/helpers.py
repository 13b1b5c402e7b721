"""Front ends with one calling convention, sample data, and checks that share no code with duckreg."""

import datetime
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import duckreg
from duckreg.frontends.sql.native import extension
from duckreg.request.functions import FUNCTIONS

ROOT = Path(__file__).parents[1]

# (function, arguments, options) for `messy` frames
CALLS = [
    ("ols", ["y"], {"errors": "hc3", "missing": "impute"}),
    ("ols", ["y"], {"cluster": "w"}),
    ("ols_summary", ["y"], {"weights": "w"}),
    ("ridge", ["y", 2.0], {"standardize": True, "missing": "impute"}),
    ("lasso", ["y"], {"bound": 2.0}),
    ("group_lasso", ["y", 0.1], {"group_weights": "sqrt_size"}),
    ("lasso_path", ["y"], {"n_penalties": 6, "folds": 3}),
    ("ridge_cv", ["y"], {"n_penalties": 20, "weights": "w", "missing": "impute"}),
    ("elastic_net_cv", ["y"], {"n_penalties": 8, "l1_ratio": [0.0, 0.5, 1.0], "fold_column": "w"}),
    ("corr_matrix", [], {"weights": "w"}),
    ("cov_matrix", [], {}),
    ("vif", [], {}),
]

ENDLESS = "SELECT range AS x, random() AS y FROM range(1000000000000)"
PRELUDE = f"""
import gc, os, signal, threading, time
import duckdb, numpy as np, polars as pl, pyarrow as pa, duckreg
ENDLESS = {ENDLESS!r}
rng = np.random.default_rng(0)
def table(rows, columns):
    return pa.table({{f"x{{j}}": rng.normal(size=rows) for j in range(columns)}})
"""


def in_new_process(script, tmp_path, prelude=PRELUDE, **environment):
    path = tmp_path / "script.py"
    path.write_text(prelude + textwrap.dedent(script))
    done = subprocess.run(
        [sys.executable, path],
        capture_output=True,
        text=True,
        timeout=180,
        env=os.environ | environment,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.split()


def open_database(route, *arguments, **options):
    """On the "python" route, the database is as if it had been opened before the import."""
    extension.shared.skip_new_databases = route == "python"
    try:
        return duckdb.connect(*arguments, **options)
    finally:
        extension.shared.skip_new_databases = False


def connect(route="native", *arguments, **options):
    return duckreg.register(open_database(route, *arguments, **options))


class SqlFront:
    def __init__(self, connection):
        self.connection = connection

    def refuses(self, message):
        return pytest.raises(duckdb.Error, match=message)

    def _written(self, value):
        if isinstance(value, pl.DataFrame):
            name = f"table_{len(self.tables)}"
            self.connection.register(name, value.to_arrow())
            self.tables.append(name)
            return name
        if isinstance(value, str):
            return "'" + value.replace("'", "''") + "'"
        if isinstance(value, dict):
            return "MAP {" + ", ".join(f"{self._written(k)}: {v}" for k, v in value.items()) + "}"
        if isinstance(value, list | np.ndarray):
            return "[" + ", ".join(map(self._written, value)) + "]"
        if isinstance(value, datetime.timedelta):
            return f"INTERVAL '{value.total_seconds()} seconds'"
        return f"'{float(value)!r}'::DOUBLE" if isinstance(value, float) else str(value)

    def __getattr__(self, name):
        if name not in FUNCTIONS:
            raise AttributeError(name)

        def call(*values, **options):
            self.tables = []
            arguments = [*map(self._written, values)]
            arguments += [f'"{key}" := {self._written(value)}' for key, value in options.items()]
            return self.connection.sql(
                f"FROM {FUNCTIONS[name].sql_name}({', '.join(arguments)})"
            ).pl()

        return call


class PythonFront:
    def __init__(self, kind, connection):
        self.kind, self.connection = kind, connection

    def refuses(self, message):
        return pytest.raises(duckreg.DuckregError, match=message)

    def __getattr__(self, name):
        if name not in FUNCTIONS:
            raise AttributeError(name)

        def call(frame, *values, **options):
            if self.kind == "relation":
                relation = self.connection.from_arrow(frame.to_arrow())
                return getattr(duckreg, name)(relation, *values, **options)
            namespace = (frame.lazy() if self.kind == "lazy" else frame).regreg
            return getattr(namespace, name)(*values, **options)

        return call


def frame_of(x, y, **more):
    return pl.DataFrame({**{f"x{j}": x[:, j] for j in range(x.shape[1])}, "y": y, **more})


def problem(seed, rows=60, features=5, correlation=0.0, scale=0.0):
    """`scale` spreads the columns' units over that many decades either way."""
    rng = np.random.default_rng(seed)
    shared = rng.standard_normal((rows, 1))
    x = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.standard_normal(
        (rows, features)
    )
    truth = rng.standard_normal(features) * (rng.random(features) < min(0.7, 10 / features))
    y = 3 + x @ truth + 0.5 * rng.standard_normal(rows)
    return (x + rng.standard_normal(features)) * 10 ** rng.uniform(-scale, scale, features), y


def messy(seed, rows=300, gaps=0.05):
    """Numbers a and b, a category c, a key g, integer weights w and a target y."""
    rng = np.random.default_rng(seed)
    a, b, level = rng.normal(5, 2, rows), rng.normal(0, 10, rows), rng.integers(0, 4, rows)
    y = 1 + 2 * a - 0.3 * b + np.array([0, 3, -2, 1])[level] + rng.normal(size=rows)
    frame = pl.DataFrame({"a": a, "c": np.array(["n", "e", "s", "w"])[level], "b": b, "y": y})
    frame = frame.select(
        pl.when(pl.Series(rng.random(rows) >= gaps)).then(name).alias(name)
        for name in frame.columns
    )
    return frame.with_columns(g=rng.integers(0, 3, rows), w=rng.integers(0, 4, rows))


def estimates(result):
    return result["estimate"].to_numpy()


def assert_same(left, right, tolerance=1e-8, ignore=()):
    skipped = [name for name in ("dual_gap", *ignore) if name in left.columns]
    assert_frame_equal(
        left.drop(skipped), right.drop(skipped), rel_tol=tolerance, abs_tol=tolerance / 10
    )


def assert_optimal(x, y, fitted, l1, l2=0.0, groups=None, positive=False, tolerance=1e-8):
    """The optimality conditions of RSS/2n + Σ l1‖w_g‖ + l2/2‖w‖², with an intercept."""
    w, centred = fitted[1:], x - x.mean(0)
    residual = y - y.mean() - centred @ w
    assert_allclose(fitted[0], y.mean() - x.mean(0) @ w, rtol=1e-9, atol=1e-9)
    descent = centred.T @ residual / len(y) - l2 * w
    l1 = np.broadcast_to(l1, w.shape)
    assert not positive or (w >= 0).all()
    for group in groups or [[j] for j in range(len(w))]:
        slack = tolerance * x[:, group].std(0) * y.std() + 1e-13 * l1[group[0]]
        length = np.linalg.norm(w[group])
        if length > 0:
            assert (np.abs(descent[group] - l1[group[0]] * w[group] / length) <= slack).all()
        else:
            pull = np.maximum(descent[group], 0) if positive else descent[group]
            assert np.linalg.norm(pull) <= l1[group[0]] + slack.max()
