"""The tokens of a formula or a hypothesis, and the arithmetic that both may hold."""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from duckreg.errors import DuckregError, listing
from duckreg.limits import MAX_FORMULA_LENGTH
from duckreg.terms.expressions import FUNCTIONS, IDENTIFIER, Expression, Operation

# These keep the recursion here, and in DuckDB, well within its limits.
_DEEPEST, _MOST_OPERATIONS = 30, 200

_TOKEN = re.compile(
    rf"""\s*+(?: `(?P<quoted>(?:[^`]|``)*+)`
    | (?P<text>'(?:[^']|'')*+' | "[^"]*+")
    | (?P<number>(?:[0-9]++\.?[0-9]*+ | \.[0-9]++)(?:[eE][-+]?[0-9]++)?)
    | (?P<name>{IDENTIFIER})
    | (?P<symbol>\*\*|\S))""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    value: str
    start: int


class Reader:
    def __init__(self, text: str, what: str) -> None:
        """`what` names the text in refusals."""
        if len(text) > MAX_FORMULA_LENGTH:
            raise DuckregError(
                f"The {what} is over the limit of {MAX_FORMULA_LENGTH:,} characters."
            )
        self._text, self._what = text, what
        self._tokens = [
            Token(kind := str(match.lastgroup), match[kind], match.start(kind))
            for match in _TOKEN.finditer(text.rstrip())
        ]
        self._tokens += [Token("end", "", len(text))] * 2
        self._place = self._depth = self._operations = 0

    @property
    def compact(self) -> str:
        return "".join(match[0].lstrip() for match in _TOKEN.finditer(self._text.rstrip()))

    @property
    def next(self) -> Token:
        return self._tokens[self._place]

    def refuse(self, problem: str) -> NoReturn:
        rest = self._text[self.next.start :][:30]
        raise DuckregError(
            f"In the {self._what}, {f'at {rest!r}' if rest else 'at its end'}: {problem}."
        )

    def take(self) -> Token:
        self._place += 1
        return self._tokens[self._place - 1]

    def accept(self, *symbols: str) -> str | None:
        if self.next.kind == "symbol" and self.next.value in symbols:
            return self.take().value
        return None

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.refuse(f"{symbol!r} should come here")

    def finish(self) -> None:
        if self.next.kind != "end":
            self.refuse("an operator should come here. Put backticks around an unusual name")

    def called(self) -> str | None:
        """The function whose call comes next."""
        following = self._tokens[self._place + 1]
        is_call = self.next.kind == "name" and following[:2] == ("symbol", "(")
        return self.next.value if is_call else None

    @contextlib.contextmanager
    def brackets(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > _DEEPEST:
            self.refuse(f"brackets are nested over {_DEEPEST} deep")
        self.expect("(")
        yield
        self.expect(")")
        self._depth -= 1

    def column(self) -> str:
        if self.next.kind not in ("name", "quoted"):
            self.refuse("a name should come here")
        return self.take().value.replace("``", "`")

    def arithmetic(self) -> Expression:
        self._operations = 0
        return self._sum()

    def atom(self) -> Expression:
        """A column, a number, a call, or arithmetic in brackets."""
        self._operations = 0
        return self._atom()

    def _count(self) -> None:
        self._operations += 1
        if self._operations > _MOST_OPERATIONS:
            self.refuse(f"one expression has over {_MOST_OPERATIONS} operations")

    def _sum(self) -> Expression:
        left = self._product()
        while symbol := self.accept("+", "-"):
            self._count()
            left = Operation(symbol, (left, self._product()))
        return left

    def _product(self) -> Expression:
        left = self._power()
        while symbol := self.accept("*", "/"):
            self._count()
            left = Operation(symbol, (left, self._power()))
        return left

    def _power(self) -> Expression:
        if self.accept("-"):
            self._count()
            return Operation("negate", (self._power(),))
        base = self._atom()
        if not self.accept("**", "^"):
            return base
        self._count()
        return Operation("**", (base, self._power()))

    def _atom(self) -> Expression:
        if self.next.kind == "number":
            if not math.isfinite(float(self.next.value)):
                self.refuse("this number is too large")
            return float(self.take().value)
        if (function := self.called()) is not None:
            if function != "I" and function not in FUNCTIONS:
                self.refuse(f"{function!r} cannot be called here. Use {listing([*FUNCTIONS, 'I'])}")
            self.take()
        elif self.next[:2] != ("symbol", "("):
            return self.column()
        with self.brackets():
            inner = self._sum()
        return Operation(function, (inner,)) if function in FUNCTIONS else inner


@functools.lru_cache(1024)
def parse_arithmetic(text: str) -> Expression:
    reader = Reader(text, "model's definition")
    expression = reader.arithmetic()
    reader.finish()
    return expression
