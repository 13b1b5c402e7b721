"""A function of the catalogue as a Python function, with its signature and docstring."""

import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from duckreg.errors import DuckregError
from duckreg.request.functions import FUNCTIONS, Function
from duckreg.request.options import DECLARED

_SOURCE = (
    "A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy\n"
    "    array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then\n"
    "    be vectors."
)
_MODEL = "The result of a fit, as any table."


def signature(function: Function, first: str) -> inspect.Signature:
    """Its annotations are text, in the names of `accepted`."""
    Parameter = inspect.Parameter
    source = "Table | Array" + " | Moments" * function.takes_moments
    annotation = Parameter.empty if first == "self" else source
    parameters = [Parameter(first, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)]
    for name in function.parameters:
        positional = name in function.positional
        kind = Parameter.POSITIONAL_OR_KEYWORD if positional else Parameter.KEYWORD_ONLY
        accepts, default = "Table", Parameter.empty
        if name != "model":
            accepts = DECLARED[name].check.accepts
        if name not in function.required:
            default = DECLARED[name].shown
            accepts += " | None" * (default is None)
        parameters.append(Parameter(name, kind, default=default, annotation=accepts))
    result = "Moments" if function.sql_name is None else "pl.DataFrame"
    return inspect.Signature(parameters, return_annotation=result)


def docstring(function: Function, method: bool = False) -> str:
    meanings = {} if method else {"source": _MODEL if function.reads_a_model else _SOURCE}
    for name in function.parameters:
        meanings[name] = _MODEL if name == "model" else DECLARED[name].meaning
    call = f"df.regreg.{function.name}(" if method else f"duckreg.{function.name}(df, "
    if function.reads_a_model:
        model = 'duckreg.ols(df, "y", covariance=True)'
        call = f"{model}.regreg.{function.name}(" if method else call.replace("df", model)
    columns = f", with any keys and {', '.join(function.columns)}" if function.columns else ""
    sections = {
        "Args": "\n".join(f"{name}: {text}" for name, text in meanings.items()),
        "Returns": textwrap.fill(f"{function.returns}{columns}.", 88),
        "Raises": "DuckregError: Names what is wrong with an argument or the data, and the fix.",
        "Example": f">>> result = {call}{function.example})",
    }
    parts = (f"{title}:\n{textwrap.indent(text, '    ')}\n" for title, text in sections.items())
    return "\n".join([f"{function.summary}\n", *parts])


@functools.cache
def _runner() -> Callable[..., Any]:
    """Imported at the first call, since it loads torch and Numba."""
    from duckreg.frontends.python.run import run

    return run


def public_function(name: str, method: bool = False) -> Callable[..., Any]:
    """`duckreg.<name>` or, as a method of an object with a `_frame`, `regreg.<name>`."""
    function = FUNCTIONS[name]
    positional = function.positional

    def call(source: Any, *values: Any, **options: Any) -> Any:
        arguments = dict(zip(positional, values, strict=False))
        if len(values) > len(positional) or arguments.keys() & options.keys():
            order = ", ".join(("the source", *positional))
            raise DuckregError(
                f"{name} takes {order} by position, once each. Name the other options."
            )
        return _runner()(function, source._frame if method else source, arguments | options)

    call.__name__ = call.__qualname__ = name
    call.__module__, call.__doc__ = "duckreg", docstring(function, method)
    call.__signature__ = signature(function, "self" if method else "source")  # type: ignore[attr-defined]
    return call
