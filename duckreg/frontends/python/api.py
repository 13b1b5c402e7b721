"""The public functions, with signatures and docstrings made from the catalogue."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any

import polars as pl

from duckreg.errors import DuckregError
from duckreg.request.functions import FUNCTIONS, Function
from duckreg.request.options import DECLARED
from duckreg.request.results import DEVICES

_SOURCE = "A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame."
_MODEL = "The result of a fit, as any table."


def _positional(function: Function) -> tuple[str, ...]:
    return function.required + ("penalty",) * (function.job == "fit")


def shown_default(name: str, function: Function) -> Any:
    if name == "folds" and function.job == "cv":
        return 10
    if name == "loss":
        return "sum" if function.family == "ridge" else "mean"
    default = DECLARED[name].default
    return (default[0] if default else None) if isinstance(default, tuple) else default


def _signature(function: Function, first: str) -> inspect.Signature:
    parameter, positional = inspect.Parameter, _positional(function)
    parameters = [parameter(first, parameter.POSITIONAL_OR_KEYWORD)]
    for name in function.parameters:
        kind = parameter.POSITIONAL_OR_KEYWORD if name in positional else parameter.KEYWORD_ONLY
        default = parameter.empty if name in function.required else shown_default(name, function)
        parameters.append(parameter(name, kind, default=default))
    return inspect.Signature(parameters)


def _docstring(function: Function, method: bool) -> str:
    meanings = {} if method else {"source": _SOURCE}
    for name in function.parameters:
        meanings[name] = _MODEL if name == "model" else DECLARED[name].metadata["meaning"]
    arguments = textwrap.indent(
        "\n".join(f"{name}: {text}" for name, text in meanings.items()), "    "
    )
    call = f"df.regreg.{function.name}(" if method else f"duckreg.{function.name}(df, "
    example = f"    >>> result = {call}{function.example})"
    return f"{function.summary}\n\nArgs:\n{arguments}\n\nExample:\n{example}\n"


def public_function(name: str, method: bool = False) -> Callable[..., Any]:
    """`duckreg.<name>` or, as a method of an object with a `_frame`, `regreg.<name>`."""
    function = FUNCTIONS[name]
    positional = _positional(function)

    def call(source: Any, *values: Any, **options: Any) -> Any:
        from duckreg.frontends.python.run import run

        arguments = dict(zip(positional, values, strict=False))
        if len(values) > len(positional) or arguments.keys() & options.keys():
            order = ", ".join(("the source", *positional))
            raise DuckregError(
                f"{name} takes {order} by position, once each. Name the other options."
            )
        return run(function, source._frame if method else source, arguments | options)

    call.__name__ = call.__qualname__ = name
    call.__module__, call.__doc__ = "duckreg", _docstring(function, method)
    call.__signature__ = _signature(function, "self" if method else "source")  # type: ignore[attr-defined]
    return call


def to_sql(model: Any) -> str:
    """A DuckDB expression that gives a model's predictions without duckreg.

    Example:
        >>> expression = duckreg.to_sql(duckreg.ridge(df, "y", 1))
        >>> scored = duckdb.sql(f"SELECT *, {expression} AS prediction FROM df").pl()
    """
    from duckreg.frontends.python.run import as_source, read_model
    from duckreg.models.to_sql import expression

    return expression(read_model(as_source(model, "model")))


def devices() -> pl.DataFrame:
    """The devices that `device=` accepts, with their memory in bytes.

    Example:
        >>> duckreg.devices()["name"][0]
        'cpu'
    """
    import torch

    rows: list[tuple[str, int | None, int | None, int | None]] = [("cpu", None, None, None)]
    for k in range(torch.cuda.device_count()):
        total = torch.cuda.get_device_properties(k).total_memory
        rows.append(
            (f"cuda:{k}", total, torch.cuda.memory_allocated(k), torch.cuda.memory_reserved(k))
        )
    schema = {"name": pl.String(), **dict.fromkeys(DEVICES[1:], pl.Int64())}
    return pl.DataFrame(rows, schema, orient="row")
