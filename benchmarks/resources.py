"""Memory, growth and start-up, each measured in a new process."""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time

HEADER = "| Resource | Measured | Target |\n|---|---|---|"


def _added_megabytes(small, large):
    """Peak resident memory during `large`, over that after `small`."""
    import threading

    import psutil

    process, done = psutil.Process(), threading.Event()
    small()
    before = peak = process.memory_info().rss

    def watch():
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch).start()
    large()
    done.set()
    return (peak - before) / 1e6


def _rows(count, features=10):
    columns = ", ".join(f"(hash(range, {j}) % 100)::DOUBLE AS x{j}" for j in range(features))
    return f"SELECT {columns}, x0 + range % 7 AS y FROM range({count})"


def _connect():
    import duckdb

    import duckreg

    return duckreg.register(duckdb.connect())


def streamed_sql(count, threads):
    con = _connect()
    con.execute(f"SET threads = {threads}")
    # DuckDB reads each branch of a union on a thread of its own.
    rows = lambda count: " UNION ALL ".join([_rows(count // 16)] * 16)
    fit = lambda count: con.execute("FROM ridge_fit(?, 'y', 1)", [rows(count)]).fetchall()
    return _added_megabytes(lambda: fit(1600), lambda: fit(int(count)))


def mixed_calls():
    import duckdb

    con = _connect()
    con.execute("""CREATE TABLE t AS
        SELECT sin(range) AS x, 'c' || range % 3 AS c, range % 2 AS g, cos(range) AS y FROM range(5000);
        CREATE TABLE model AS FROM ols_fit(t, 'y')""")
    queries = [
        "FROM ridge_fit(t, 'y', 1, ['x'])", "FROM ols_fit(t, 'y', by := 'g', errors := 'hc1')",
        "FROM linear_predict(t, model) LIMIT 1", "FROM linear_score(t, 'y', model)",
        "FROM ols_fit(t, 'y', weights := 'x')",
    ]  # fmt: skip

    def calls(count):
        for query in itertools.islice(itertools.cycle(queries), count):
            with contextlib.suppress(duckdb.InvalidInputException):  # the negative weights
                con.execute(query).fetchall()

    return _added_megabytes(lambda: calls(500), lambda: calls(10_000))


def streamed_parquet(path):
    import polars as pl

    import duckreg

    fit = lambda frame: duckreg.ridge(frame, "y", 1)
    return _added_megabytes(
        lambda: fit(pl.scan_parquet(path).head(1000)), lambda: fit(pl.scan_parquet(path))
    )


def _grouped(count):
    import numpy as np

    import duckreg
    from benchmarks.data import regression

    frame = regression(10 * count, 5).with_columns(
        g=np.random.default_rng(0).permutation(10 * count) % count
    )
    return lambda: duckreg.ridge(frame, "y", 1, by="g")


def million_groups():
    return _added_megabytes(_grouped(100), _grouped(1_000_000))


def _seconds(function):
    function()
    starts = [time.perf_counter()] + [(function(), time.perf_counter())[1] for _ in range(5)]
    return statistics.median(b - a for a, b in itertools.pairwise(starts))


def growth(what):
    import duckreg
    from benchmarks.data import regression

    if what == "groups":
        return _seconds(_grouped(1_000_000)) / _seconds(_grouped(100_000))
    small, large = regression(5_000_000, 10), regression(50_000_000, 10)
    return _seconds(lambda: duckreg.ridge(large, "y", 1)) / _seconds(
        lambda: duckreg.ridge(small, "y", 1)
    )


def start_up(stage):
    start = time.perf_counter()
    import duckreg

    if stage == "sql":
        _connect().sql("FROM ridge_fit('SELECT range AS x, x * x AS y FROM range(3)', 'y', 1)").pl()
    if stage == "fit":
        import polars as pl

        duckreg.ridge(pl.DataFrame({"x": [1.0, 2.0, 4.0], "y": [1.0, 3.0, 4.0]}), "y", 1)
    return time.perf_counter() - start


def connect_milliseconds():
    """What the import adds to opening a database."""
    import duckdb

    opening = lambda: min(_seconds(lambda: duckdb.connect().close()) for _ in range(20))
    before = opening()
    import duckreg  # noqa: F401

    return 1e3 * (opening() - before)


def _fresh(function, *arguments, **environment):
    command = [
        sys.executable,
        "-m",
        "benchmarks.resources",
        function.__name__,
        *map(str, arguments),
    ]
    return float(subprocess.check_output(command, env=os.environ | environment))


def rows():
    for count, threads in ((20, 2), (200, 2), (200, 16)):
        added = _fresh(streamed_sql, count * 10**6, threads)
        yield f"Memory added, SQL fit over {count}M×10 on {threads} threads | {added:.0f} MB | under 500 MB"
    with tempfile.TemporaryDirectory() as folder:
        _connect().sql(_rows(200_000_000)).write_parquet(f"{folder}/rows.parquet")
        added = _fresh(streamed_parquet, f"{folder}/rows.parquet")
        yield f"Memory added, Polars Parquet scan of 200M×10 | {added:.0f} MB | under 500 MB"
        yield f"Memory added, 1M groups of 5 features | {_fresh(million_groups):.0f} MB | under 2,000 MB"
        yield f"Memory added, 10,000 mixed SQL calls | {_fresh(mixed_calls):.0f} MB | flat"
        for what in ("rows", "groups"):
            yield f"Time for ten times the {what} | {_fresh(growth, what):.1f}× | at most 12×"
        yield f"`import duckreg` | {_fresh(start_up, 'import'):.2f} s | under 0.5 s"
        yield f"Added to `duckdb.connect()` | {_fresh(connect_milliseconds):.1f} ms | at most 5 ms"
        for (stage, where), (name, target) in itertools.product(
            [("fit", "Polars"), ("sql", "SQL")],
            [("compiling the kernels", 15), ("kernels cached", 3)],
        ):
            seconds = _fresh(start_up, stage, NUMBA_CACHE_DIR=f"{folder}/{stage}")
            yield f"Import and first {where} fit, {name} | {seconds:.1f} s | under {target} s"


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
