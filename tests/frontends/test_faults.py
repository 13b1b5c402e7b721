"""Threads, interrupts, forks, exits and leaks. What could crash runs in a process of its own."""

import gc
import io
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pytest
from helpers import frame_of, in_new_process, messy, problem

import duckreg
from duckreg import progress
from duckreg.fits import estimator
from duckreg.frontends.sql import calls


def test_threads_and_cursors_do_not_mix_their_results(con):
    def work(slope):
        cursor = duckreg.register(con.cursor())
        cursor.execute(
            f"CREATE TEMP TABLE t AS SELECT range AS x, {slope} * x AS y, x % 3 AS g FROM range(200000)"
        )
        frame, found = cursor.table("t").pl(), []
        for _ in range(3):
            found += (
                cursor.sql("FROM ols_fit(t, 'y', by := 'g')")
                .pl()
                .filter(term="x")["estimate"]
                .to_list()
            )
            found += cursor.sql(
                "SELECT max(prediction) / max(x) FROM linear_predict(t, 'FROM ols_fit(t, ''y'')')"
            ).fetchall()[0]
            found.append(frame.regreg.lasso("y", 1e-3)["estimate"][1])
        return found

    with ThreadPoolExecutor(8) as pool:
        for slope, found in enumerate(pool.map(work, range(8))):
            np.testing.assert_allclose(found, slope, atol=1e-8)


def test_siblings_outlive_the_connection_that_registered(tmp_path):
    script = f"""
        first = duckreg.register(duckdb.connect({str(tmp_path / "db")!r}))
        second = duckreg.register(duckdb.connect({str(tmp_path / "db")!r}))
        query = "SELECT n_obs FROM ridge_fit('SELECT range AS x, random() AS y FROM range(3000000)', 'y', 1)"
        worker = threading.Thread(target=lambda: [print(second.sql(query).fetchall()[0][0]) for _ in range(3)])
        worker.start()
        first.close(); del first; gc.collect()
        worker.join()
    """
    assert in_new_process(script, tmp_path) == ["3000000"] * 3


def test_ctrl_c_stops_scans_and_paths_and_leaves_the_session_usable(tmp_path):
    script = """
        con = duckreg.register(duckdb.connect())
        slow = table(400, 300)
        small = lambda: con.sql("FROM lasso_fit(slow, 'x0', 0.1, ['x1'])").pl()["status"][0]
        small(), con.sql("FROM lasso_cv(slow, 'x0', ['x1'])").fetchall()
        # Which of DuckDB's threads gets the work is a matter of chance, so each is tried often.
        for call in 4 * (
            lambda: duckreg.ols(con.sql(ENDLESS), "y"),
            lambda: con.sql("FROM ols_fit(?, 'y')", params=[ENDLESS]).fetchall(),
            lambda: duckreg.lasso_cv(slow, "x0", n_penalties=3000, folds=20),
            lambda: con.sql("FROM lasso_cv(slow, 'x0', n_penalties := 3000, folds := 20)").fetchall(),
        ):
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                call()
            except (KeyboardInterrupt, RuntimeError, OSError, duckdb.Error) as error:
                print("nterrupt" in repr(error), small())
    """
    assert in_new_process(script, tmp_path) == ["True", "ok"] * 16


def test_an_interrupted_solve_stops_and_a_delayed_one_restarts(con, monkeypatch):
    beats, fit = [], estimator.Estimator.fit

    def slow_fit(self, penalties):
        for _ in range(40):
            time.sleep(0.02)
            self._progress.advance()
            beats.append(1)
        return fit(self, penalties)

    con.register("t", frame_of(*problem(0)))
    query = "SELECT status FROM lasso_fit(t, 'y', 1) LIMIT 1"
    monkeypatch.setattr(estimator.Estimator, "fit", slow_fit)
    monkeypatch.setattr(calls, "_PATIENCE", 0.05)
    wait, pauses = calls.Call.wait, [0.3]
    monkeypatch.setattr(
        calls.Call,
        "wait",
        lambda self, fed: wait(self, fed) or (pauses and time.sleep(pauses.pop())) or False,
    )
    assert con.sql(query).fetchall() == [("ok",)]
    assert len(beats) > 40
    beats.clear()
    monkeypatch.setattr(calls.Call, "wait", lambda self, fed: con.interrupt() or wait(self, fed))
    with pytest.raises(duckdb.InterruptException):
        con.sql(query).fetchall()
    time.sleep(1.2)
    assert len(beats) < 40


def test_an_error_in_the_middle_of_a_scan(con):
    rows = "SELECT if(range = 700000, 'inf'::DOUBLE, range) AS x, range AS y FROM range(3000000)"
    with pytest.raises(duckdb.Error, match="'x' holds infinity"):
        con.sql("FROM ols_fit(?, 'y')", params=[rows]).fetchall()
    with pytest.raises(duckreg.DuckregError, match="'x' holds infinity"):
        duckreg.ols(con.sql(rows), "y")
    assert con.sql("SELECT 1").fetchall() == [(1,)]


def test_exit_during_a_query(tmp_path):
    script = """
        con = duckreg.register(duckdb.connect())
        slow = table(400, 300)
        con.sql("FROM lasso_cv(slow, 'x0', ['x1'])").fetchall()
        def work():
            try:
                con.sql("FROM lasso_cv(slow, 'x0', n_penalties := 3000, folds := 20)").fetchall()
            except duckdb.Error:
                pass
        threading.Thread(target=work, daemon=True).start()
        time.sleep(1)
        print("leaving")
    """
    assert in_new_process(script, tmp_path) == ["leaving"]


def test_a_thread_may_outlive_the_main_one(tmp_path):
    script = """
        duckreg.ols(table(9, 2), "x0")
        late = lambda: print(duckreg.ols(table(500_000, 3), "x0")["n_obs"][0])
        threading.Timer(0.3, late).start()
    """
    assert in_new_process(script, tmp_path) == ["500000"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes(tmp_path, method):
    script = f"""
        import multiprocessing, warnings
        warnings.simplefilter("ignore")
        def fit(rows):
            data = table(rows, 150).append_column("g", pa.array(np.arange(rows) % 2))
            data = data.append_column("c", pa.array(["a", "b", "c", "d"] * (rows // 4)))
            return duckreg.lasso_cv(data, "x0", by="g", penalties=0.01, folds=2)["n_obs"][0]
        def long_result():
            frame = pl.DataFrame(table(60_000, 3).append_column("g", [np.arange(60_000) // 4]))
            return frame.regreg.ridge("x0", 1, by="g").height
        def score():
            try:
                return duckreg.score(table(9, 2), "x0", duckreg.ols(table(9, 2), "x0")).height * "scored"
            except duckreg.DuckregError as error:
                return str(error).split("'")[-2]
        if __name__ == "__main__":
            fit(100_000), score()
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                print(*pool.map_async(fit, [50_000, 1000]).get(120), pool.apply(score))
                print(pool.apply_async(long_result).get(60))
    """
    last = "spawn" if method == "fork" else "scored"
    assert in_new_process(script, tmp_path) == ["25000", "500", last, "45000"]


def test_import_is_light_and_works_with_no_writable_cache(tmp_path):
    script = """
        import sys
        print(any(name in sys.modules for name in ("torch", "numba", "scipy")))
        from numba.core import caching
        def read_only(self):
            raise OSError("read-only file system")
        caching._CacheLocator.ensure_cache_path = read_only
        print(duckreg.ridge(table(9, 2), "x0", 1)["n_obs"][0])
    """
    assert in_new_process(script, tmp_path) == ["False", "9"]


def test_repeated_calls_leave_memory_flat(con):
    frame = messy(0, 2000)
    model = frame.regreg.ridge("y", 1)
    con.register("t", frame.to_arrow())
    con.register("model", model.to_arrow())

    def some_calls():
        frame.regreg.predict(frame.regreg.ols("y", by="g", errors="hc1"))
        con.sql("FROM ridge_fit(t, 'y', 1), linear_predict(t, model) LIMIT 1").fetchall()
        with pytest.raises(duckdb.Error):
            con.sql("FROM ridge_fit(t, 'y', 1, missing := 'error')").fetchall()

    def state(repeats):
        for _ in range(repeats):
            some_calls()
        gc.collect()
        return np.array(
            [
                psutil.Process().memory_info().rss,
                pa.total_allocated_bytes(),
                len(gc.get_objects()),
                threading.active_count(),
            ]
        )

    before = state(20)
    assert (state(100) - before < [30e6, 1e6, 1000, 4]).all()


def test_a_stream_is_not_held(con):
    def batches():
        for _ in range(200):
            yield pa.record_batch({"x": pa.repeat(1.0, 200_000), "y": pa.repeat(2.0, 200_000)})
            peaks.append(pa.total_allocated_bytes())

    peaks, schema = [], pa.schema({"x": pa.float64(), "y": pa.float64()})
    assert (
        duckreg.ridge(pa.RecordBatchReader.from_batches(schema, batches()), "y", 1)["n_obs"][0]
        == 4e7
    )
    assert max(peaks) - peaks[0] < 30e6


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "quiet", "shown"),
    [(Terminal, 0, True), (Terminal, 1e3, False), (io.StringIO, 0, False)],
)
def test_the_bar_shows_for_long_work_in_a_terminal_only(monkeypatch, stream, quiet, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet)
    pl.DataFrame(messy(0)).regreg.lasso_path("y")
    written = sys.stderr.getvalue()
    assert ("reading" in written and "solving" in written) if shown else written == ""


def test_many_groups_stay_within_the_memory_limit_or_are_refused(tmp_path):
    script = """
        import resource
        con = duckreg.register(duckdb.connect())
        rows = lambda groups: f"SELECT range % {groups} AS g, sin(range) AS x, cos(range) AS y FROM range({3 * groups})"
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        con.execute("FROM ols_fit(?, 'y', by := 'g')", [rows(2000)]).fetchall()
        before = peak()
        for groups in (3_000_000, 200_000):
            try:
                print(con.execute("SELECT count(*) FROM ols_fit(?, 'y', by := 'g')", [rows(groups)]).fetchall()[0][0])
            except duckdb.Error as error:
                print("DUCKREG_MEMORY_GB" in str(error))
        print(peak() - before < 0.5)
    """
    found = in_new_process(script, tmp_path, DUCKREG_MEMORY_GB="0.5")
    assert found == ["True", "400000", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_large_requests_under_an_address_space_limit_are_refused(tmp_path):
    script = """
        import psutil, resource
        con = duckreg.register(duckdb.connect())
        levels = con.sql("SELECT 'c' || range % 4000 AS c, range % 17 AS g, sin(range) AS y FROM range(20000)").pl()
        con.sql("FROM ols_fit(levels, 'y', 'g')").fetchall()
        cap = psutil.Process().memory_info().vms + 10**9
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        def attempts():
            for call in (lambda: duckreg.ols(levels, "y", by="g"), lambda: con.sql("FROM ols_fit(levels, 'y', by := 'g')").pl()):
                try:
                    call()
                except (duckreg.DuckregError, duckdb.InvalidInputException) as error:
                    print("would need" in str(error), "not enough memory" in str(error))
        attempts()
        duckreg.limits.memory_limit = lambda: float("inf")
        attempts()
    """
    assert in_new_process(script, tmp_path) == ["True", "False"] * 2 + ["False", "True"] * 2
