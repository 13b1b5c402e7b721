"""What editors and type checkers see."""

import inspect
import re
import subprocess
import sys

import pytest
from helpers import ROOT, assert_same, frame_of, problem

import duckreg
from duckreg.request.functions import FUNCTIONS

SCRIPT = """
import duckdb, torch, numpy as np, polars as pl, duckreg
df = pl.DataFrame()
model: pl.DataFrame = duckreg.ridge(df, "y", 1, features=["a", pl.col("b")], by="g")
duckreg.lasso(np.ones((2, 2)), np.ones(2), 0.1), duckreg.predict(duckdb.connect().table("t"), model)
duckreg.ols(duckreg.moments(df.lazy(), "y") + duckreg.Moments.load("old"), "y", errors="hc3")
duckreg.regreg(df).lasso_cv("y", rule="1se"), duckreg.regreg(pl.col("y")).fitted("x")
duckreg.lasso_cv(torch.ones(2, 2), torch.ones(2), weights=[1.0, 2.0], offset=np.ma.ones(2))
duckreg.rigde(df, "y", 1)  # attr-defined
duckreg.ridge(df, "y", 1, standardise=True)  # call-arg
duckreg.ridge(df, "y", "strong")  # arg-type
duckreg.ols(df, "y", errors="robust")  # arg-type
duckreg.ols("sales.csv", "y")  # arg-type
duckreg.regreg(df).ridge("y", 1, standardise=True)  # call-arg
duckreg.regreg(df).rigde("y", 1)  # attr-defined
count: int = duckreg.vif(df)  # assignment
"""


def test_mypy_catches_slips_in_a_users_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", tmp_path / "script.py"]
    report = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    lines = enumerate(SCRIPT.splitlines(), 1)
    expected = [(str(number), line.split("# ")[1]) for number, line in lines if "# " in line]
    assert re.findall(r"(?m)script.py:(\d+): error: .*\[([\w-]+)\]$", report) == expected


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("ols", {"cluster": "g"}),
        ("ols", {"positive": True}),
        ("ridge_path", {"penalties": [2.0, 1.0]}),
        ("lasso_cv", {"fold_column": "g", "n_penalties": 3}),
        ("elastic_net", {"l1": 0.1}),
    ],
)
def test_passing_the_shown_defaults_changes_nothing(name, given):
    frame, function = frame_of(*problem(0), g=[0, 1, 2] * 20), getattr(duckreg, name)
    parameters = inspect.signature(function).parameters.values()
    shown = {p.name: p.default for p in parameters if p.default is not p.empty}
    assert_same(function(frame, "y", **shown | given), function(frame, "y", **given))


def test_every_function_is_exported_and_says_what_it_returns_and_raises():
    assert set(FUNCTIONS) <= set(duckreg.__all__)
    for name in FUNCTIONS:
        assert re.search(r"(?s)Returns:.*Raises:", getattr(duckreg, name).__doc__)
