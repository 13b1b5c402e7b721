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

# The sets of options that the reference names once. A function that lacks part of one lists the rest.
SHARED = {
    "data": ("features", "exclude", "weights", "by", "device"),
    "model": ("intercept", "categorical", "missing", "offset"),
    "inference": ("errors", "cluster", "order_by", "lags"),
    "penalty": ("standardize", "loss", "penalty_factors", "family"),
    "grid": ("penalties", "n_penalties", "min_ratio", "folds", "seed", "fold_column", "split"),
    "sign": ("positive", "negative"),
    "absorbing": ("absorb", "effects"),
}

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


def _names(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(head, rows):
    lines = (f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))
    return "".join(lines)


def _function_row(function):
    sets = [name for name, options in SHARED.items() if set(options) <= set(function.optional)]
    listed = {*function.positional, *(option for name in sets for option in SHARED[name])}
    return (
        f"`{function.sql_name}`" if function.sql_name else "",
        f"`{function.name}`",
        _names(function.positional),
        ", ".join(sets),
        _names(name for name in function.optional if name not in listed),
    )


def _option_table(title, names):
    rows = [(f"`{name}`", _shown(DECLARED[name].shown), DECLARED[name].meaning) for name in names]
    return f"### {title}\n\n{_table(('Option', 'Default', 'Meaning'), rows)}"


def _reference(page):
    head = ("SQL", "Python", "Arguments", "Shared options", "Own options")
    shared = {option for options in SHARED.values() for option in options}
    options = [_option_table(f"{name.title()} options", names) for name, names in SHARED.items()]
    others = (name for name in DECLARED if name not in shared)
    parts = {
        "functions": _table(head, map(_function_row, FUNCTIONS.values())),
        "options": "\n".join([*options, _option_table("Arguments and own options", others)]),
    }
    marked = r"(?s)(<!-- (\w+): written by `make generate` -->).*?(<!-- end -->)"
    return re.sub(marked, lambda found: f"{found[1]}\n\n{parts[found[2]]}\n{found[3]}", page)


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
