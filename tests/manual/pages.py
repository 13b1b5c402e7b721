"""Run the snippets of a page, and check each result that it shows.

A `text` block shows the result of the snippets just above it, with no prose between: what they
print, the message of their refusal, or some columns of their last table, rounded.
"""

import ast
import contextlib
import io
import os
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pytest

import duckreg

BLOCK = r"```(\w+)\n((?:(?!```).*\n)*)```\n+"


def run(language, code, names):
    """The text that it printed, or else its last value."""
    if language == "sql":
        for statement in names["con"].extract_statements(code):
            relation = names["con"].sql(statement.query)
            table = relation.pl() if statement.type.name == "SELECT" else None
            assert table is None or len(table), statement.query
        return table
    if language == "python":
        tree = ast.parse(code)
        if isinstance(last := tree.body[-1], ast.Expr):
            tree.body[-1] = ast.parse(f"_ = {ast.unparse(last)}").body[0]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(tree, "snippet", "exec"), names)
        value = names.pop("_", None)
        return printed.getvalue() or value
    if language == "sh" and "make " not in code and "pip " not in code:
        tools = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(["bash", "-e", "-c", code], check=True, env=os.environ | tools)
    return None


def as_shown(value, cell):
    """`value`, rounded to the digits of `cell`."""
    if isinstance(value, list):
        return (
            f"[{', '.join(as_shown(each, cell.partition(',')[0].rstrip(']')) for each in value)}]"
        )
    if isinstance(value, float | Decimal):
        return f"{value:z.{len(cell.partition('.')[2])}f}"
    return "NULL" if value is None else str(value)


def assert_shows(text, result):
    if not isinstance(result, pl.DataFrame):
        assert result.strip() == text.strip()
        return
    header, *rows = (re.split(r"\s{2,}", line.strip()) for line in text.splitlines())
    found = result.select(header).rows()
    assert len(found) == len(rows), text
    assert [list(map(as_shown, *pair)) for pair in zip(found, rows, strict=True)] == rows


def check(page, names):
    for adjacent in re.finditer(f"(?m)^(?:{BLOCK})+", page):
        blocks = re.findall(BLOCK, adjacent[0])
        shown = blocks.pop()[1] if blocks[-1][0] == "text" else None
        assert blocks and "text" not in dict(blocks), f"A result with no snippet: {adjacent[0]}"
        for language, code in blocks:
            if shown is None:
                run(language, code, names)
            elif shown.startswith("Error: "):
                message = re.escape(" ".join(shown.split()[1:]))
                with pytest.raises((duckdb.Error, duckreg.DuckregError), match=message):
                    run(language, code, names)
            else:
                assert_shows(shown, run(language, code, names))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(BLOCK, "", page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
