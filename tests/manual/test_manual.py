"""Every snippet, recipe, example and docstring runs, and the reference matches the code."""

import doctest
import inspect
import os
import re
import runpy
import sys
from pathlib import Path

import duckdb
import matplotlib
import nbformat
import numpy as np
import pages
import polars as pl
import pytest
from helpers import ROOT, connect, frame_of, problem
from matplotlib import pyplot
from nbclient import NotebookClient

import duckreg
from duckreg import limits
from duckreg.frontends.cli import main
from duckreg.kernels import state_layout

matplotlib.use("Agg")

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STANDING_ALONE = ("README.md", "start.md")  # the others begin where start.md sets up
SALES = (ROOT / "sql" / "sales.sql").read_text()


def named(paths):
    return pytest.mark.parametrize("path", sorted(paths), ids=lambda path: path.name)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sql").symlink_to(ROOT / "sql")
    yield
    pyplot.close("all")


@named(PAGES)
def test_snippets_give_the_results_shown(path):
    con = connect()
    con.execute(SALES)
    names = {"con": con, "sales": con.table("sales").pl(), "pl": pl, "duckreg": duckreg}
    pages.check(path.read_text("utf-8"), {} if path.name in STANDING_ALONE else names)


@pytest.mark.parametrize("shown", ["x\n1.3", "x\n1.24\n1.24", "x", "x\nNULL", "Error: wrong"])
def test_a_wrong_result_is_noticed(shown):
    page = "```sql\nSELECT 1.24 AS x\n```\n\n```text\n{}\n```\n"
    pages.check(page.format("x\n1.2"), {"con": connect()})
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        pages.check(page.format(shown), {"con": connect()})


@named([*PAGES, ROOT / "CHANGELOG.md"])
def test_links_resolve(path):
    text = path.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = path.parent / file if file else path
        assert linked.exists(), file
        assert not anchor or anchor in pages.anchors(linked.read_text("utf-8")), (file, anchor)
    assert "pip install duckreg" not in text


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w.-]+)\)", (ROOT / "README.md").read_text("utf-8"))
    assert set(listed) == {path.name for path in PAGES[1:]}


@named(path for path in (ROOT / "sql").glob("*.sql") if path.name != "sales.sql")
def test_recipes(path, capsys):
    assert main(["-c", SALES + path.read_text()]) == 0
    assert "price" in capsys.readouterr().out


@named((ROOT / "examples").glob("*.py"))
def test_examples(path, capsys):
    runpy.run_path(path)
    assert "estimate" in capsys.readouterr().out


@named((ROOT / "examples").glob("*.ipynb"))
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_notebooks(path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2


def public_callables():
    owners = [duckreg.plot, duckreg.Moments, type(pl.DataFrame().regreg), type(pl.col("y").regreg)]
    found = [getattr(duckreg, name) for name in duckreg.__all__ if name != "plot"]
    for owner in owners:
        members = (value for name, value in inspect.getmembers(owner, callable) if name[0] != "_")
        found += [
            value
            for value in members
            if owner is not duckreg.plot or value.__module__.startswith(owner.__name__)
        ]
    return found


@pytest.mark.parametrize("function", public_callables(), ids=lambda function: function.__qualname__)
def test_docstring_examples(function):
    x, y = problem(0, rows=100)
    frame = frame_of(x, y, won=np.arange(100) % 3 == 0, visits=np.arange(100) % 4)
    names = {"df": frame, "pl": pl, "duckreg": duckreg, "duckdb": duckdb}
    test = doctest.DocTestParser().get_doctest(
        inspect.getdoc(function), names, function.__name__, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_the_stubs_and_the_reference_are_current():
    files = runpy.run_path(str(ROOT / "tools" / "generate.py"))["files"]()
    assert [path.name for path, text in files.items() if path.read_text() != text] == []


def test_the_limits_page_matches_the_limits():
    stated = dict(
        re.findall(r"(?m)^\| ([\w ]+) \| ([\d,]+) \|$", (ROOT / "docs" / "limits.md").read_text())
    )
    names = {
        "Features": "MAX_FEATURES", "Levels of one category": "MAX_LEVELS", "Groups": "MAX_GROUPS",
        "Folds": "MAX_FOLDS", "Lags": "MAX_LAGS", "Penalties in a grid": "MAX_PENALTIES",
        "Absorbed levels": "MAX_ABSORBED_LEVELS", "Features of an aggregate": "MOST_FEATURES",
        "Characters in a formula": "MAX_FORMULA_LENGTH", "Factors in an interaction": "MAX_INTERACTING",
        "Interactions in a formula": "MAX_FORMULA_TERMS",
    }  # fmt: skip
    enforced = {
        name: f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")
    }
    enforced["MOST_FEATURES"] = str(state_layout.MOST_FEATURES)
    assert {names[what]: limit for what, limit in stated.items()} == enforced
