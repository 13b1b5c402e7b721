"""Frames of many chunks are summed where they lie."""

import datetime

import numpy as np
import polars as pl
import pytest
from helpers import assert_same

import duckreg
from duckreg.frontends.python import chunks
from duckreg.kernels import streams

ROWS = 9000


def whole():
    rng = np.random.default_rng(0)
    a, b, c, y = rng.normal(size=(4, ROWS))
    return pl.DataFrame({"a": a, "y": y + a, "w": rng.random(ROWS)}).with_columns(
        single=pl.Series(b, dtype=pl.Float32),
        holed=pl.when(pl.Series(c < 2)).then(pl.Series(c)),
        flag=pl.Series(rng.random(ROWS) < 0.3),
        large=pl.Series(rng.integers(0, 99, ROWS) + 2**62),
        price=(pl.Series(rng.integers(0, 999, ROWS)) / 100).cast(pl.Decimal(10, 2)),
        day=datetime.date(2020, 1, 1) + pl.duration(days=pl.Series(rng.integers(0, 99, ROWS))),
    )


def chunked(frame):
    """Each column is cut at places of its own, and the last not at all."""

    def cut(column, step):
        return pl.concat([column[k : k + step] for k in range(0, ROWS, step)], rechunk=False)

    steps = [701 + 97 * j for j in range(frame.width - 1)] + [ROWS]
    return pl.DataFrame(list(map(cut, frame, steps)))


@pytest.fixture
def used(monkeypatch):
    calls, kernel = [], streams.accumulate_arrays
    monkeypatch.setattr(streams, "accumulate_arrays", lambda *a: calls.append(kernel(*a)))
    monkeypatch.setattr(chunks, "_VALUES_AT_ONCE", 35_000)
    monkeypatch.setattr(chunks, "_LEAST_VALUES", 0)
    return calls


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"missing": "impute"}])
def test_columns_cut_at_different_rows(used, options):
    frame, options = chunked(whole()), {"features": whole().drop("y", "w").columns, **options}
    before = frame.n_chunks("all")
    assert_same(duckreg.ols(frame, "y", **options), duckreg.ols(whole(), "y", **options))
    assert used
    assert frame.n_chunks("all") == before


@pytest.mark.parametrize("options", [{"weights": "price"}, {"by": "flag"}, {"errors": "hc1"}])
def test_jobs_that_need_batches_get_them(used, options):
    frame, options = chunked(whole()), {"features": ["a", "holed"], **options}
    before = frame.n_chunks("all")
    assert_same(duckreg.ols(frame, "y", **options), duckreg.ols(whole(), "y", **options))
    assert not used
    assert frame.n_chunks("all") == before


def test_a_fault_in_the_last_chunk(used):
    frame = chunked(whole().with_columns(whole()["a"].scatter(ROWS - 1, np.inf)))
    with pytest.raises(duckreg.DuckregError, match="'a' holds infinity"):
        duckreg.ols(frame, "y", features=["a", "single"])
    assert used
