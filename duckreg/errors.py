"""The exception that duckreg raises, and the phrases that its messages share."""

import difflib
import importlib
from collections import Counter
from collections.abc import Iterable
from types import ModuleType


class DuckregError(ValueError):
    """A request that duckreg refuses. The message names the cause and the fix.

    Example:
        >>> try:
        ...     duckreg.ridge(df, "y", -1)
        ... except duckreg.DuckregError as error:
        ...     print(error)
        penalty must be a finite number of at least 0, but got -1.
    """


class StoredAsText(DuckregError):
    """A text column that holds `values`, which are `what` ("numbers" or "dates"), and `others`."""

    column: str
    what: str
    values: list[str]
    others: list[str]


class NoSuchColumn(DuckregError):
    """The source's `columns` lack the one that was asked for, `column`."""

    column: str
    columns: list[str]


class PaddedLevels(DuckregError):
    """Every level of a text column starts with a space."""


def listing(names: Iterable[object], most: int = 8) -> str:
    shown = [repr(name) for name in names]
    if len(shown) <= most + 3:  # a count of the last few would save nothing
        return ", ".join(shown)
    return f"{', '.join(shown[:most])} and {len(shown) - most:,} more"


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def suggestion(name: str, known: Iterable[str]) -> str:
    """The nearest known name, or else the choices."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from {listing(by_folded.values(), 30)}."


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DuckregError(
            f"This needs {module.partition('.')[0]}, which comes with the {extra!r} extra. "
            f'In a clone of duckreg, run: pip install ".[{extra}]"'
        ) from error
