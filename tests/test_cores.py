"""Small or crowded solves keep to one of torch's threads, and nobody else's setting changes."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
import torch
from helpers import messy

import duckreg
from duckreg import cores
from duckreg.progress import Progress
from duckreg.runtime import Runtime
from duckreg.solvers.loss import Gram

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LARGE = 2**21


def counts():
    """This thread's, as torch, OpenMP and any MKL report them."""
    own, lines = torch.get_num_threads(), torch.__config__.parallel_info().splitlines()
    return {own, *(int(line.split()[-1]) for line in lines if "get_max_threads" in line)}


def on_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.fixture(autouse=True)
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def machine(monkeypatch):
    """Eight cores, on which `others` threads of other processes and three of ours want to run."""

    def load(others):
        monkeypatch.setattr(os, "cpu_count", lambda: 8)
        monkeypatch.setattr(cores, "_runnable", lambda: others + 3)
        monkeypatch.setattr(cores, "_own_runnable", lambda: 3)

    return load


@pytest.mark.parametrize(
    ("values", "most", "others", "expected"),
    [(100, 4, 0, 1), (LARGE, 4, 0, 4), (LARGE, 4, 4, 4), (LARGE, 4, 6, 2), (LARGE, 4, 20, 1), (LARGE, 3, 0, 3), (LARGE, 6, 0, 4)],
)  # fmt: skip
def test_threads_follow_the_size_the_load_and_the_limits(machine, values, most, others, expected):
    machine(others)
    assert cores.with_fitting_threads(counts, values, most) == {expected}
    assert counts() == {4}


def test_where_the_load_is_unknown_only_large_solves_take_threads(monkeypatch):
    monkeypatch.setattr(cores, "_runnable", lambda: int(""))
    assert [cores.with_fitting_threads(counts, size, 4) for size in (2**19, LARGE)] == [{1}, {4}]


def test_the_load_is_read_from_the_system():
    assert cores._runnable() >= 1 and 1 <= cores._own_runnable() <= len(
        os.listdir("/proc/self/task")
    )


def test_other_threads_keep_their_count_meanwhile():
    assert cores.with_fitting_threads(lambda: on_new_thread(counts), 100, 4) == {4}


def test_the_count_comes_back_after_an_interrupt():
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cores.with_fitting_threads(interrupted, 100, 4)
    assert counts() == {4}


def test_concurrent_callers_share_the_cores_and_get_their_counts_back(machine):
    machine(0)
    together = threading.Barrier(4, timeout=60)

    def call(_):
        inside = cores.with_fitting_threads(lambda: (together.wait(), counts())[1], LARGE, 4)
        return min(inside), counts()

    with ThreadPoolExecutor(4) as pool:
        inside, after = zip(*pool.map(call, range(4)), strict=True)
    assert min(inside) == 1 and after == ({4},) * 4
    assert counts() == on_new_thread(counts) == {4}


def test_the_least_thread_limit_applies():
    assert Runtime.start("cpu", 1, Progress()).threads == 1
    assert Runtime.start("cpu", 10**3, Progress()).threads <= 4


def test_every_kind_of_small_fit_solves_on_one_thread(monkeypatch, sql):
    seen, start = [], Gram.__init__
    monkeypatch.setattr(Gram, "__init__", lambda *a, **k: seen.append(counts()) or start(*a, **k))
    frame = (
        messy(0, gaps=0).with_columns(up=pl.col("y") > 10, twin=2 * pl.col("a")).with_row_index()
    )
    sql.connection.register("small", frame.to_arrow())
    for fit in [
        lambda: duckreg.lasso_cv(frame, "y", features=["a", "b"], n_penalties=3),
        lambda: sql.ols(frame, "y", features=["a", "twin"]),
        lambda: duckreg.ols(frame, "y", features=["a", "twin"], absorb="c"),
        lambda: duckreg.lasso(frame, "up", 0.1, features=["a", "b"], family="binomial"),
        lambda: duckreg.rolling(frame, "y", ["a", "twin"], "index", 20),
        lambda: frame.select(pl.col("y").regreg.residuals(["a", "twin"])),
        lambda: sql.connection.sql("SELECT ols_agg(y, [a, twin]) FROM small").fetchall(),
    ]:
        seen.clear()
        fit()
        assert seen and all(own == {1} for own in seen)
    assert counts() == {4}
