"""Other shapes, types and sources: a search for cliffs."""

import tempfile

import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import duckreg
from benchmarks.data import (
    database,
    lin_reg,
    polars_ds_fit,
    regression,
    same_estimates,
    sklearn_fit,
)
from benchmarks.timing import Case

X = pl.selectors.starts_with("x")


def _ridge(name, frame, tolerance=1e-6, **theirs):
    peers = {"polars-ds": lambda: polars_ds_fit(frame, l2_reg=10, **theirs)}
    return Case(
        f"Polars ridge {name}",
        lambda: frame.regreg.ridge("y", 10),
        peers,
        same_estimates(tolerance),
    )


def odd_columns():
    frame, name = regression(3_000_000, 13), "3M×13"
    gaps = np.random.default_rng(1).random((13, len(frame))) < 0.02
    yield _ridge(f"{name}, Int32", frame.with_columns((X * 1000).cast(pl.Int32)))
    yield _ridge(f"{name}, Int64", frame.with_columns((X * 1000).cast(pl.Int64)))
    yield _ridge(f"{name}, Float32", frame.cast(pl.Float32))
    yield _ridge(f"{name}, Boolean", frame.with_columns(X > 0))
    holed = frame.with_columns(pl.when(pl.Series(~gap)).then(f"x{j}") for j, gap in enumerate(gaps))
    yield _ridge(f"{name}, 2% NULL", holed, null_policy="skip")
    yield _ridge(
        f"{name}, 1,000 chunks", pl.concat([part.rechunk() for part in frame.iter_slices(3000)])
    )
    yield _ridge(f"{name}, LazyFrame", frame.lazy())
    yield _ridge(f"{name}, correlation 0.9999", regression(3_000_000, 13, 0.9999), 1e-5)
    yield _ridge(f"{name}, near-perfect fit", regression(3_000_000, 13, noise=1e-8))
    yield _ridge(f"{name}, exactly collinear", frame.with_columns(x0=pl.col("x1") + pl.col("x2")))
    yield _ridge(
        "500k×150, exactly collinear", regression(500_000, 150).with_columns(x0=pl.col("x1"))
    )


def odd_shapes():
    yield _ridge("100M×2", regression(100_000_000, 2))
    frame = regression(300_000, 300)
    ours = lambda: frame.regreg.ridge("y", 10)
    peers = {"scikit-learn": lambda: sklearn_fit(Ridge(10), frame)}
    yield Case("Polars ridge 300k×300", ours, peers, same_estimates())


def odd_groups():
    frame = regression(3_000_000, 8)
    keys = pl.Series(np.random.default_rng(0).integers(0, 3000, len(frame)))

    def check(ours, theirs):
        assert_allclose(
            ours.filter(term="x0")["estimate"], theirs.sort("g")["w"].list.first(), atol=1e-7
        )

    def grouped(rows):
        return rows.group_by("g").agg(w=lin_reg(rows, l2_reg=10))

    text = "store " + keys.cast(pl.String)
    kinds = {
        "sorted": keys.sort(),
        "text": text,
        "long text": "the name of some " + text,
        "Categorical": text.cast(pl.Categorical),
    }
    for name, key in kinds.items():
        rows = frame.with_columns(g=key)
        ours = lambda: rows.regreg.ridge("y", 10, by="g")
        yield Case(
            f"Polars ridge 3M×8 in 3,000 {name} groups",
            ours,
            {"polars-ds": lambda: grouped(rows)},
            check,
        )


def odd_sources():
    frame = regression(3_000_000, 13)
    con = database(frame[:0])
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/rows.parquet"
        frame.write_parquet(path)
        peers = {"polars-ds": lambda: polars_ds_fit(pl.scan_parquet(path), l2_reg=10)}
        for name, ours in {
            "Polars": lambda: pl.scan_parquet(path).regreg.ridge("y", 10),
            "Relation": lambda: duckreg.ridge(con.read_parquet(path), "y", 10),
        }.items():
            yield Case(f"{name} ridge 3M×13, Parquet", ours, peers, same_estimates())


SUITES = [odd_columns, odd_shapes, odd_groups, odd_sources]
