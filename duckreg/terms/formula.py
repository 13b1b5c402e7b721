"""The grammar of formulas, from the loosest operator to the tightest: ~ | + - * : **"""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from duckreg.errors import DuckregError
from duckreg.limits import MAX_FORMULA_TERMS, MAX_INTERACTING
from duckreg.terms.expressions import Expression, Operation, columns_of, label, renamed
from duckreg.terms.reader import Reader


class Factor(NamedTuple):
    expression: Expression
    categorical: bool = False  # written in C(…). A text column is a category anyway

    @property
    def name(self) -> str:
        return label(self.expression)


# Factors that multiply, in the order in which they were written.
Product = tuple[Factor, ...]


class _Chain(NamedTuple):
    """Operands that are combined from left to right, each by the operator before it."""

    steps: "list[tuple[str, _Node]]"


_Node = Factor | _Chain | int | None  # an int is an exponent, and None the dot


@dataclass(frozen=True)
class Formula:
    text: str  # without its spaces
    response: Expression
    right: _Chain
    intercept: bool
    offset: Expression | None
    absorb: tuple[str, ...]
    references: dict[str, str]
    has_dot: bool
    named: tuple[str, ...]  # every column that is written in it

    def products(self, find: Callable[[str], str], others: Sequence[str]) -> list[Product]:
        """Its terms, by their number of factors. The dot stands for the columns `others`."""

        def expand(node: _Node) -> list[Product]:
            if isinstance(node, Factor):
                return [(node._replace(expression=renamed(node.expression, find)),)]
            if not isinstance(node, _Chain):
                return [(Factor(name),) for name in others]
            terms: dict[frozenset[Factor], Product] = {}
            for symbol, operand in node.steps:
                left = list(terms.values()) if symbol not in "+-" else []
                if isinstance(operand, int):
                    for _ in range(operand - 1):
                        _include(terms, _crossed(list(terms.values()), left))
                elif symbol == "-":
                    for product in expand(operand):
                        terms.pop(frozenset(product), None)
                else:
                    right = expand(operand)
                    terms = {} if symbol == ":" else terms
                    _include(terms, right if symbol != ":" else [])
                    _include(terms, _crossed(left, right))
            return list(terms.values())

        return sorted(expand(self.right), key=len)


def _include(terms: dict[frozenset[Factor], Product], more: Iterable[Product]) -> None:
    for product in more:
        terms.setdefault(frozenset(product), product)


def _crossed(left: list[Product], right: list[Product]) -> list[Product]:
    if len(left) * len(right) > 2 * MAX_FORMULA_TERMS:  # a square lists each pair twice
        raise DuckregError(f"The formula makes over {MAX_FORMULA_TERMS:,} interactions, the limit.")
    products = [tuple(dict.fromkeys(a + b)) for a, b in itertools.product(left, right)]
    if max(map(len, products), default=0) > MAX_INTERACTING:
        raise DuckregError(f"A term of the formula has over {MAX_INTERACTING} factors, the limit.")
    return products


class _Parser:
    def __init__(self, text: str) -> None:
        self._reader = Reader(text, "formula")
        self._named: dict[str, None] = {}
        self._references: dict[str, str] = {}
        self._has_dot = False

    def formula(self) -> Formula:
        reader = self._reader
        response = self._noted(reader.atom())
        reader.expect("~")
        formula = Formula(
            reader.compact, response, _Chain([]), True, None, (), self._references, False, ()
        )
        symbol: str | None = reader.accept("+", "-") or "+"
        while symbol:
            formula = self._summand(formula, symbol)
            symbol = reader.accept("+", "-")
        absorb: list[str] = []
        while reader.accept("+" if absorb else "|"):
            absorb.append(reader.column())
        if absorb and reader.next.kind == "symbol" and reader.next.value in ("~", "|"):
            reader.refuse("instrumental variables are not supported")
        if absorb and reader.next.kind == "symbol" and reader.next.value in ("^", ":", "*", "["):
            reader.refuse("only columns can be absorbed. To absorb a pair, join them in one column")
        reader.finish()
        named = (*self._named, *absorb)
        return replace(formula, absorb=tuple(absorb), has_dot=self._has_dot, named=named)

    def _summand(self, formula: Formula, symbol: str) -> Formula:
        reader = self._reader
        if reader.next[:2] in (("number", "0"), ("number", "1")):
            return replace(formula, intercept=(reader.take().value == "1") == (symbol == "+"))
        if reader.called() == "offset" and symbol == "+":
            reader.take()
            with reader.brackets():
                offset = self._noted(reader.arithmetic())
            total = offset if formula.offset is None else Operation("+", (formula.offset, offset))
            return replace(formula, offset=total)
        formula.right.steps.append((symbol, self._product()))
        return formula

    def _noted(self, expression: Expression) -> Expression:
        if not (columns := columns_of(expression)):
            self._reader.refuse("what comes before this names no column")
        self._named |= dict.fromkeys(columns)
        return expression

    def _chain(self, operand: Callable[[], _Node], *symbols: str) -> _Chain:
        steps = [("+", operand())]
        while symbol := self._reader.accept(*symbols):
            steps.append((symbol, operand()))
        return _Chain(steps)

    def _product(self) -> _Node:
        return self._chain(lambda: self._chain(self._power, ":"), "*")

    def _power(self) -> _Node:
        reader, base = self._reader, self._factor()
        if not reader.accept("**", "^"):
            return base
        if isinstance(base, Factor):  # R and statsmodels silently take x**2 for x
            reader.refuse(f"for a power of one column, write I({base.name} ** 2)")
        if reader.next.value not in map(str, range(1, MAX_INTERACTING + 1)):
            reader.refuse(f"a whole number from 1 to {MAX_INTERACTING} should come here")
        return _Chain([("+", base), ("**", int(reader.take().value))])

    def _factor(self) -> _Node:
        reader = self._reader
        if reader.accept("."):
            self._has_dot = True
            return None
        if reader.next[:2] == ("symbol", "("):
            with reader.brackets():
                return self._chain(self._product, "+", "-")
        if reader.called() == "C":
            reader.take()
            with reader.brackets():
                return self._category()
        if reader.called() in ("i", "factor"):
            reader.refuse("a category is written C(…)")
        if reader.next.kind == "number":
            reader.refuse("only 0 and 1 may stand alone, outside brackets. Put arithmetic in I(…)")
        return Factor(self._noted(reader.atom()))

    def _category(self) -> Factor:
        reader = self._reader
        self._noted(name := reader.column())
        if reader.accept(","):
            if reader.next[:2] != ("name", "reference"):
                reader.refuse("C takes a column and, as in C(arm, reference='control'), a level")
            reader.take()
            reader.expect("=")
            sign = reader.accept("-") or ""
            if reader.next.kind not in ("text", "number", "name"):
                reader.refuse("a level should come here")
            kind, level, _ = reader.take()
            level = level[1:-1].replace(level[0] * 2, level[0]) if kind == "text" else sign + level
            if self._references.setdefault(name, level) != level:
                reader.refuse(f"{name!r} already has another reference")
        return Factor(name, categorical=True)


def read_target(text: str) -> str | Formula:
    """A column's name, or the formula that the text is."""
    if "~" not in text:
        return text
    if re.fullmatch(r"`(?:[^`]|``)*+`", text):
        return text[1:-1].replace("``", "`")
    return _Parser(text).formula()
