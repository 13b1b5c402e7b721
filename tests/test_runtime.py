"""Choosing a device, and going on without it."""

import logging
import warnings

import numpy as np
import polars as pl
import pytest
import torch
from helpers import assert_same, frame_of, problem

import duckreg
from duckreg import DuckregError, runtime
from duckreg.progress import Progress
from duckreg.runtime import Runtime

FULL = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 64.00 MiB.")

# As torch words them.
AT_START = [
    FULL,
    RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore."),
    RuntimeError("The NVIDIA driver on your system is too old (found version 11040)."),
    RuntimeError("Cannot re-initialize CUDA in forked subprocess."),
    torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization"),
]


def rows():
    x, y = problem(0, 4000, 3)
    x[::97, 0] = np.nan
    return frame_of(x, y, g=np.arange(len(y)) % 2, w=np.arange(len(y)) % 7, up=y > np.median(y))


ROWS, X = rows(), {"features": ["x0", "x1", "x2"]}
PANEL = ROWS.with_columns(w=pl.max_horizontal("w", pl.int_range(pl.len()) - 3900))  # singletons
WIDE = frame_of(*problem(0, 20, 1010))


@pytest.fixture
def eager(monkeypatch):
    """`auto` takes the GPU for any job, which has several batches of several buffers."""
    monkeypatch.setattr(runtime, "_GPU_WIDTH", 0)
    monkeypatch.setattr(runtime, "_GPU_PRODUCTS", 0)
    monkeypatch.setattr("duckreg.scans.gpu._BUFFER_VALUES", 2000)
    monkeypatch.setattr("duckreg.scans.scan._MOST_VALUES", 2500)
    monkeypatch.setattr("duckreg.scans.scan._LEAST_VALUES", 0)


def test_auto_takes_the_gpu_for_large_wide_jobs_only(cards):
    for asked, count, width, expected in [
        ("auto", 10**9, 20, "cpu"), ("auto", 10**4, 1000, "cpu"), ("auto", 10**6, 1000, "cuda:0"), ("cpu", 10**6, 1000, "cpu"),
    ]:  # fmt: skip
        own = Runtime.start(asked, None, Progress())
        own.consider_gpu(count, width)
        assert str(own.device) == expected


def test_a_bare_cuda_is_the_callers_card_on_every_thread(cards):
    torch.cuda.set_device(1)
    own = Runtime.start("cuda", None, Progress())
    made = own.map(lambda _: str(torch.ones(1, device=own.device).device), range(3))
    assert made == ["cuda:1"] * 3


def test_sql_scans_and_solves_on_the_named_card(cards, sql):
    sql.lasso(ROWS, "y", 0.1, **X, device="cuda:1")
    assert cards.traffic.cards == {1}
    assert duckreg.devices()["name"].to_list() == ["cpu", "cuda:0", "cuda:1"]
    with sql.refuses("'cuda:2' is not available: torch sees 2 CUDA devices"):
        sql.lasso(ROWS, "y", 0.1, **X, device="cuda:2")


@pytest.mark.parametrize("error", AT_START)
def test_a_card_that_cannot_start(cards, eager, caplog, error):
    cards.fail(error)
    with caplog.at_level(logging.INFO, "duckreg"):
        assert_same(duckreg.ols(ROWS, "y", **X), duckreg.ols(ROWS, "y", **X, device="cpu"))
    assert cards.traffic.operations == 1 and str(error) in caplog.text
    assert duckreg.devices()["name"].to_list() == ["cpu"]
    with pytest.raises(DuckregError, match=f"'cuda' is not available: {str(error)[:18]}.*'auto'"):
        duckreg.ols(ROWS, "y", **X, device="cuda")


def test_a_warning_about_the_driver_that_is_made_an_error(cards, eager, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: warnings.warn("too old", stacklevel=1))
    assert_same(duckreg.ols(ROWS, "y", **X), duckreg.ols(ROWS, "y", **X, device="cpu"))


FITS = {
    "groups": lambda **own: duckreg.ols(ROWS, "y", **X, by="g", weights="w", errors="hc1", **own),
    "likelihood": lambda **own: duckreg.ols_summary(ROWS, "y", **X, weights="w", **own),
    "folds": lambda **own: duckreg.lasso_cv(ROWS, "y", **X, penalties=[1, 0.1], folds=2, **own),
    "absorbing": lambda **own: duckreg.ols(PANEL, "y", **X, absorb="w", cluster="w", **own),
    "logistic": lambda **own: duckreg.logistic(ROWS, "up", **X, errors="hc0", **own),
    "targets": lambda **own: duckreg.ridge(ROWS, ["y", "w"], 1.0, **X, **own),
    "wide": lambda **own: duckreg.ridge(WIDE, "y", 1.0, **own),
    "expression": lambda **own: ROWS.select(pl.col("y").regreg.fitted("x0", "x1", **own)),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_a_card_may_fail_at_any_point(cards, eager, fit):
    expected, (_, whole) = fit(device="cpu"), cards.measure(fit)
    count = whole.operations
    assert count > 20
    for after in {*np.geomspace(3, count - 1, 10).astype(int), *range(count - 1, 3, -count // 10)}:
        cards.fail(FULL, after)
        assert_same(fit(), expected, 1e-9)
        cards.fail(FULL, after)
        with pytest.raises(DuckregError, match=r"'cuda:0' failed: CUDA out of memory.*'auto'"):
            fit(device="cuda")


def test_no_row_is_lost_or_counted_twice_wherever_the_scan_fails(cards, eager):
    def counted(**options):
        moments = duckreg.moments(ROWS, "y", **X, by="g", weights="w", **options)
        return duckreg.ols_summary(moments, "y", device="cpu")

    expected, (_, whole) = counted(device="cpu"), cards.measure(counted)
    assert len(whole.down) == 4  # two batches of two groups
    for after in range(whole.operations):
        cards.fail(FULL, after)
        assert_same(counted(), expected, 1e-10)


def test_auto_moves_and_fails_in_sql(cards, eager, sql, monkeypatch):
    monkeypatch.setattr(runtime, "_GPU_PRODUCTS", 3000 * 5**2)  # at the last batch
    options = {**X, "penalties": [1, 0.1], "folds": 2}
    expected = sql.lasso_cv(ROWS, "y", **options, device="cpu")
    found, whole = cards.measure(lambda: sql.lasso_cv(ROWS, "y", **options))
    assert_same(found, expected)
    for after in (10, whole.operations - 10):
        cards.fail(FULL, after)
        assert_same(sql.lasso_cv(ROWS, "y", **options), expected)


def test_bad_rows_are_refused_as_on_the_cpu(cards, eager):
    frame = ROWS.with_columns(x1=pl.when(pl.int_range(pl.len()) == 9).then(np.inf).otherwise("x1"))
    for device in ("cpu", "auto", "cuda"):
        with pytest.raises(DuckregError, match=r"'x1'.*infinit"):
            duckreg.ols(frame, "y", **X, device=device)


@pytest.mark.gpu
def test_a_real_card_starts():
    assert Runtime.start("cuda", None, Progress()).device.index == torch.cuda.current_device()
