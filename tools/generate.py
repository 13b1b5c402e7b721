"""Write what follows from the catalogue: the stubs that editors read, and the reference's tables.

Run `make generate` after changing a function or an option. A test checks that you have.
"""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

from duckreg.frontends.python.signatures import docstring, signature
from duckreg.request.functions import FUNCTIONS
from duckreg.request.options import DECLARED

ROOT = Path(__file__).parents[1]
NOTICE = "# Written by `make generate` from duckreg/request. Do not edit.\n"

FUNCTIONS_HEAD = """
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Literal

import polars as pl

from duckreg.frontends.python.accepted import Array, Columns, Names, Table, Vector
from duckreg.frontends.python.moments import Moments

"""
NAMESPACE_HEAD = """
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import polars as pl

from duckreg.frontends.python import functions

_P = ParamSpec("_P")
_R = TypeVar("_R")

def _method(function: Callable[Concatenate[Any, _P], _R]) -> Callable[Concatenate[FrameNamespace, _P], _R]: ...

class FrameNamespace:
    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None: ...
"""


def _formatted(stub):
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "stub.pyi"]
    return subprocess.check_output(command, input=NOTICE + stub, encoding="utf-8", cwd=ROOT)


def _definition(function):
    spelt, parameters = signature(function, "source"), []
    for parameter in spelt.parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        parameters.append(f"{parameter.name}: {parameter.annotation}{default}")
    text = textwrap.indent(f'"""{docstring(function)}"""', "    ")
    return f"def {function.name}({', '.join(parameters)}) -> {spelt.return_annotation}:\n{text}\n"


def _shown(default):
    spelt = str(default).lower() if isinstance(default, bool) else repr(default)
    return "" if default is None else f"`{spelt}`"


def _reference(page):
    tables = {
        "| SQL | Python |": [
            (f"`{f.sql_name}`" if f.sql_name else "", f"`{f.name}`", ", ".join(f.parameters))
            for f in FUNCTIONS.values()
        ],
        "| Option | Default |": [
            (f"`{name}`", _shown(option.shown), option.meaning) for name, option in DECLARED.items()
        ],
    }
    for head, rows in tables.items():
        found = re.search(rf"(?m)^{re.escape(head)}.*\n.*\n((?:\|.*\n)*)", page)
        body = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        page = page[: found.start(1)] + body + page[found.end(1) :]
    return page


def files():
    methods = "".join(f"    {name} = _method(functions.{name})\n" for name in FUNCTIONS)
    definitions = "\n".join(map(_definition, FUNCTIONS.values()))
    reference = ROOT / "docs" / "reference.md"
    return {
        ROOT / "duckreg/frontends/python/functions.pyi": _formatted(FUNCTIONS_HEAD + definitions),
        ROOT / "duckreg/frontends/polars/frames.pyi": _formatted(NAMESPACE_HEAD + methods),
        reference: _reference(reference.read_text("utf-8")),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
