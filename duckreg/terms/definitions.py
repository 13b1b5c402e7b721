"""A feature that is not simply a column, and what a model table records of its terms."""

import itertools
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from duckreg.errors import DuckregError
from duckreg.terms.expressions import Expression, spelt
from duckreg.terms.reader import parse_arithmetic


class Interaction(NamedTuple):
    """A feature with a term for each cell of some categories, which may multiply a number."""

    factors: tuple[str, ...]  # their names, in the order of the terms' names
    categories: tuple[str, ...]
    number: str | None  # a derived column: the product of the other factors
    reduced: tuple[str, ...]  # OLS takes a cell for a reference if one of these is at its own
    implied: bool  # not in the formula: only OLS has it, to make up for those references


class Definition(NamedTuple):
    """A term: a number, or 1, on the rows that have these levels, and 0 on the others."""

    number: Expression | None
    levels: dict[str, str | None]  # by column
    units: dict[str, str]  # of the number's dates and timestamps

    def to_json(self) -> str:
        number = None if self.number is None else spelt(self.number)
        fields = self._asdict() | {"number": number}
        return json.dumps({k: v for k, v in fields.items() if v}, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> "Definition":
        try:
            fields = json.loads(text)
            if later := fields.keys() - cls._fields:
                raise ValueError(f"{min(later)!r} may be of a later format. If so, upgrade duckreg")
            number = fields.get("number") and parse_arithmetic(fields["number"])
            levels, units = dict(fields.get("levels", {})), dict(fields.get("units", {}))
            if not all(isinstance(own, str | None) for own in (*levels.values(), *units.values())):
                raise ValueError("levels and units must be text")
            return cls(number, levels, units)
        except (ValueError, AttributeError, TypeError) as error:
            raise DuckregError(
                f"The model's definition {text[:80]!r} is damaged: {error}"
            ) from None


class Coding(NamedTuple):
    """Some categories, crossed. Those that are `reduced` lack their reference level."""

    categories: tuple[str, ...]
    reduced: frozenset[str]


def codings(categories: Sequence[str], spanned: set[frozenset[str]]) -> list[Coding]:
    """What a term must add, as statsmodels finds it. The last has all the categories.

    A term spans every subset of its categories, each reduced. Those that no earlier term with the
    same numbers has `spanned` are added to that set, and joined where one full category covers two.
    """
    subsets: Iterable[tuple[str, ...]] = itertools.chain.from_iterable(
        itertools.combinations(categories, size) for size in range(len(categories) + 1)
    )
    needed = [Coding(own, frozenset(own)) for own in subsets if frozenset(own) not in spanned]
    spanned.update(coding.reduced for coding in needed)
    while True:
        for short, long in itertools.combinations(needed, 2):
            extra = set(long.categories) ^ set(short.categories)
            if len(extra) == 1 and long.reduced == short.reduced | extra:
                needed[needed.index(long)] = long._replace(reduced=short.reduced)
                needed.remove(short)
                break
        else:
            return needed
