"""The `duckreg` command as a process: its streams, its table, and Ctrl-C."""

import os
import re
import signal
import subprocess
import sys
import time
import tomllib

import pytest
from helpers import ROOT

from duckreg.frontends.cli import main

COMMAND = [sys.executable, "-m", "duckreg"]
TABLE = "CREATE TABLE t AS SELECT range / 7 AS x, sin(range) AS y FROM range(9)"


def test_the_version(capsys):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"duckreg {version}\n"


def test_the_streams_are_utf8_in_any_locale():
    script = "\ufeffSELECT 'größe Ё' AS word, length('größe') AS n; SELECT error('kein Ё')"
    done = subprocess.run(
        [*COMMAND, "--csv", "-"],
        input=script.encode(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert done.stdout.decode().splitlines() == ["word,n", "größe Ё,5"]
    assert done.stderr.decode().splitlines() == ["duckreg: kein Ё"]


def test_the_table_shows_every_statistic(capsys):
    assert main(["-c", f"{TABLE}; FROM ols_fit(t, 'y')"]) == 0
    assert re.findall(r"\w+", capsys.readouterr().out.splitlines()[1]) == [
        "term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high",
        "n_obs", "n_dropped", "r2", "status",
    ]  # fmt: skip


def test_a_refusal_while_binding_is_printed_alone(tmp_path, capsys):
    (tmp_path / "old.csv").write_bytes(b"x,y\ncaf\xe9,1\n")
    assert main(["-c", f"FROM ols_fit('{tmp_path / 'old.csv'}', 'y')"]) == 1
    assert re.fullmatch(r"duckreg: The file is not UTF-8\..*'\.\n", capsys.readouterr().err)


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
@pytest.mark.parametrize(
    "endless",
    [
        "SELECT sum(sin(range)) FROM range(10000000000000)",
        "FROM ols_fit('SELECT range AS x, sin(range) AS y FROM range(10000000000000)', 'y')",
    ],
)
def test_ctrl_c_exits_quietly_and_keeps_what_was_committed(tmp_path, capsys, endless):
    database = str(tmp_path / "kept.duckdb")
    with subprocess.Popen(
        [*COMMAND, "-d", database, "--csv", "-c", f"{TABLE}; SELECT 1 AS ready; {endless}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A test runner in the background would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[1] == b""
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT
    assert main(["-d", database, "--csv", "-c", "SELECT count(*) AS n FROM t"]) == 0
    assert capsys.readouterr().out == "n\n9\n"
