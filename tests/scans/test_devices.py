"""The torch row kernel and the solvers' devices. Without a GPU the same code runs on the CPU."""

import numpy as np
import polars as pl
import pytest
import torch
from helpers import CALLS, assert_same, frame_of, messy, problem

import duckreg
from duckreg.progress import Progress
from duckreg.runtime import Runtime
from duckreg.scans import gpu
from duckreg.scans.scan import Scan

FITS = [
    ("ols_summary", {"weights": "w"}),
    ("ols", {"by": "w"}),
    ("lasso_cv", {"n_penalties": 10, "folds": 3}),
    ("ridge", {"penalty": 1, "missing": "impute"}),
    ("ols", {"features": ["x0", "x1", "near"]}),
]


def tall():
    x, y = problem(0, rows=60_000, features=12, correlation=0.5)
    x[::97, 3] = np.nan
    return frame_of(x, y, w=np.arange(len(y)) % 3), (pl.col("x0") + 1e-9 * pl.col("x2")).alias(
        "near"
    )


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.mark.parametrize(("name", "options"), FITS)
def test_the_torch_row_kernel_equals_the_numba_one(monkeypatch, device, name, options):
    frame, near = tall()
    frame = frame.with_columns(near) if "features" in options else frame
    expected = getattr(duckreg, name)(frame, "y", device="cpu", **options)
    accepted, add_run = [], gpu.TorchKernel._add_run
    monkeypatch.setattr(
        gpu.TorchKernel, "_add_run", lambda *a: accepted.append(add_run(*a)) or accepted[-1]
    )
    monkeypatch.setattr(gpu, "_BUFFER_VALUES", 50_000)
    monkeypatch.setattr(Scan, "uses_torch", lambda _: True)
    assert_same(getattr(duckreg, name)(frame, "y", device=device, **options), expected, 1e-6)
    # Gaps and near collinearity must fall back to the exact kernel.
    assert accepted and any(accepted) == ("missing" not in options and "features" not in options)


MORE = [
    ("ols", ["y"], {"positive": True}),
    ("ols_summary", ["y"], {"cluster": "w"}),
    ("ridge", ["y", 1e-12], {"penalty_factors": {"a": 2}}),
    ("elastic_net_path", ["y"], {"penalty_factors": {"a": 0}, "positive": True, "n_penalties": 3}),
    ("lasso_path", ["y"], {"penalty_factors": {"c": 0}, "n_penalties": 3}),
]


def on_device(device, call):
    """A tensor made without naming its device lands on `meta`, and breaks the call."""
    expected = call("cpu")
    with torch.device("meta"):
        assert_same(call(device), expected, 1e-7)


@pytest.mark.parametrize(("name", "values", "options"), CALLS + MORE)
def test_solvers_stay_on_their_device(device, name, values, options):
    on_device(
        device,
        lambda where: getattr(duckreg, name)(messy(0), *values, by="g", device=where, **options),
    )


@pytest.mark.parametrize("ratio", [0, 0.01, 1])
def test_wide_solvers_stay_on_their_device(device, ratio):
    frame = frame_of(*problem(0, rows=30, features=1100, scale=3))
    on_device(
        device,
        lambda where: frame.regreg.elastic_net_path(
            "y", l1_ratio=ratio, n_penalties=4, folds=2, device=where
        ),
    )


def test_auto_takes_the_gpu_for_large_wide_jobs_only(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for asked, rows, width, expected in [
        ("auto", 10**9, 20, "cpu"), ("auto", 10**4, 1000, "cpu"), ("auto", 10**6, 1000, "cuda"), ("cpu", 10**6, 1000, "cpu"),
    ]:  # fmt: skip
        runtime = Runtime.start(asked, None, Progress())
        runtime.consider_gpu(rows, width)
        assert runtime.device.type == expected


def test_the_least_thread_limit_applies():
    assert Runtime.start("cpu", 1, Progress()).threads == 1
    assert Runtime.start("cpu", 10**3, Progress()).threads <= torch.get_num_threads()
