"""Arithmetic on columns as a tree, and its form in each engine. No user's text is ever run."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

Value = TypeVar("Value")

IDENTIFIER = r"[^\W\d][\w.]*"
_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(5)


class Operator(NamedTuple):
    spelling: str
    binding: int
    numpy: Callable[..., Any]
    polars: Callable[..., Any]
    sql: str


def _function(name: str, sql: str) -> Operator:
    return Operator(f"{name}({{}})", _ATOM, getattr(np, name), operator.methodcaller(name), sql)


def _infix(symbol: str, binding: int, apply: Callable[..., Any]) -> Operator:
    return Operator(f"{{}} {symbol} {{}}", binding, apply, apply, f"({{}} {symbol} {{}})")


# DuckDB has no log1p. The quotient makes up for the digits that 1 + x loses.
_SQL_LOG1P = (
    "list_transform([{}], lambda __duckreg_x: if(1 + __duckreg_x = 1, __duckreg_x, "
    "ln(1 + __duckreg_x) * (__duckreg_x / (1 + __duckreg_x - 1))))[1]"
)

FUNCTIONS = {
    "log": _function("log", "ln({})"),
    "log1p": _function("log1p", _SQL_LOG1P),
    "exp": _function("exp", "exp({})"),
    "sqrt": _function("sqrt", "sqrt({})"),
    "abs": _function("abs", "abs({})"),
}
OPERATORS = {
    **FUNCTIONS,
    "+": _infix("+", _SUM, operator.add),
    "-": _infix("-", _SUM, operator.sub),
    "*": _infix("*", _PRODUCT, operator.mul),
    "/": _infix("/", _PRODUCT, operator.truediv),
    "**": _infix("**", _POWER, operator.pow),
    "negate": Operator("-{}", _SIGN, operator.neg, operator.neg, "(- {})"),
}


@dataclass(frozen=True)
class Operation:
    name: str
    operands: "tuple[Expression, ...]"


# A column's name, a constant, or an operation.
Expression = str | float | Operation


def fold(
    expression: Expression,
    column: Callable[[str], Value],
    constant: Callable[[float], Value],
    apply: Callable[[str, list[Value]], Value],
) -> Value:
    if isinstance(expression, Operation):
        operands = [fold(each, column, constant, apply) for each in expression.operands]
        return apply(expression.name, operands)
    return column(expression) if isinstance(expression, str) else constant(expression)


def columns_of(expression: Expression) -> list[str]:
    found: list[str] = []
    fold(expression, found.append, lambda _: None, lambda *_: None)
    return list(dict.fromkeys(found))


def renamed(expression: Expression, rename: Callable[[str], str]) -> Expression:
    def rebuild(name: str, operands: list[Expression]) -> Expression:
        return Operation(name, tuple(operands))

    return fold(expression, rename, float, rebuild)


def quoted(name: str) -> str:
    return name if re.fullmatch(IDENTIFIER, name) else "`" + name.replace("`", "``") + "`"


def spelt(expression: Expression) -> str:
    """Text that `parse_arithmetic` reads back as the same tree."""

    def join(name: str, operands: list[tuple[str, int]]) -> tuple[str, int]:
        spelling, binding, *_ = OPERATORS[name]
        # The side on which an operator does not associate needs brackets among its equals.
        tight = 0 if name == "**" else len(operands) - 1
        texts = [
            f"({text})" if binding != _ATOM and own < binding + (side == tight) else text
            for side, (text, own) in enumerate(operands)
        ]
        return spelling.format(*texts), binding

    def number(value: float) -> tuple[str, int]:
        return repr(value).removesuffix(".0"), _ATOM

    return fold(expression, lambda name: (quoted(name), _ATOM), number, join)[0]


def label(expression: Expression) -> str:
    """What a term of it is called: `price`, `log(price)` or `I(price ** 2)`."""
    if isinstance(expression, str):
        return expression
    is_call = isinstance(expression, Operation) and expression.name in FUNCTIONS
    return spelt(expression) if is_call else f"I({spelt(expression)})"
