"""The command, a real `dbt run`, and the real JupySQL magic."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from helpers import ROOT

from duckreg.frontends.cli import main

LINE = "CREATE TABLE t AS SELECT range AS x, 3 * range AS y FROM range(9)"
FIT = "SELECT term, round(estimate) + 0 AS estimate FROM ols_fit(t, 'y')"
# The other route has a macro of this name, and a function __duckreg_feed_rows.
FEEDS = """SELECT string_agg(DISTINCT function_name || ' ' || function_type) AS feeds
    FROM duckdb_functions() WHERE starts_with(function_name, '__duckreg_feed')"""
NATIVE = "__duckreg_feed aggregate"


def test_the_command_runs_text_and_files_on_a_database(tmp_path, capsys, lanes):
    database, script = str(tmp_path / "data.duckdb"), tmp_path / "fit.sql"
    script.write_text(f"-- größe; a comment\n{FIT};\n", "utf-8-sig")
    assert main(["-d", database, "-c", LINE]) == 0
    assert main(["-d", database, "--read-only", "--csv", str(script)]) == 0
    assert capsys.readouterr().out == "term,estimate\n(intercept),0.0\nx,3.0\n"
    assert lanes and "ArrowLane" not in lanes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["-c", f"{LINE}; FROM ols_fit(t, 'yy')"],
            "duckreg: target: the source has no column 'yy'. Did you mean 'y'?\n",
        ),
        (["nowhere.sql"], "duckreg: [Errno 2] No such file or directory: 'nowhere.sql'\n"),
    ],
)
def test_the_command_reports_errors_plainly(capsys, arguments, message):
    assert main(arguments) == 1
    assert capsys.readouterr().err == message


def test_the_installed_command_reads_standard_input():
    command = [Path(sys.executable).with_name("duckreg"), "--csv", "-"]
    output = subprocess.check_output(command, input=f"{LINE}; {FIT}; {FEEDS}", text=True)
    assert output.endswith(f"x,3.0\nfeeds\n{NATIVE}\n")


def test_dbt_run(tmp_path):
    project = shutil.copytree(ROOT / "examples" / "dbt", tmp_path / "project")
    (project / "models" / "route.sql").write_text(f"-- {{{{ ref('scored_sales') }}}}\n{FEEDS}")
    # One process for both runs, since starting dbt takes longer than they do.
    script = """
from dbt.cli.main import dbtRunner
for flags in (["--empty"], []):
    command = ["run", "--no-send-anonymous-usage-stats", "--no-version-check", *flags]
    assert dbtRunner().invoke(command).success, flags
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=project,
        capture_output=True,
        text=True,
        env=os.environ | {"DO_NOT_TRACK": "1"},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    with duckdb.connect(project / "shop.duckdb") as con:
        slope = con.sql("SELECT estimate FROM revenue_model WHERE term = 'price'").fetchall()
        assert slope == [(pytest.approx(-4, abs=0.1),)]
        assert con.sql("SELECT count(prediction) FROM scored_sales").fetchall() == [(2000,)]
        assert con.sql("FROM route").fetchall() == [(NATIVE,)]


def test_jupysql(tmp_path):
    script = f"""
import duckdb, duckreg
from IPython import InteractiveShell
shell = InteractiveShell.instance()
shell.user_ns["con"] = duckreg.jupysql(duckdb.connect())
shell.run_line_magic("load_ext", "sql")
shell.run_line_magic("sql", "con")
shell.run_cell_magic("sql", "", {LINE!r})
print(list(shell.run_cell_magic("sql", "", "SELECT round(estimate) FROM ridge_fit(t, 'y', 0.01, features := ['x'])")))
print(list(shell.run_cell_magic("sql", "", {FEEDS!r})))
"""
    environment = os.environ | {
        "PLOOMBER_STATS_ENABLED": "false",
        "HOME": str(tmp_path),
        "DO_NOT_TRACK": "1",
    }
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env=environment,
    )
    assert "[(0.0,), (3.0,)]" in done.stdout, done.stderr
    assert str([(NATIVE,)]) in done.stdout, done.stderr
