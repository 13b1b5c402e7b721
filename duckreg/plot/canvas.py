"""Axes, and the text and marks that several plots share."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from duckreg.errors import DuckregError, import_extra

GREY, DARK = "0.6", "0.2"
RAW = "estimate, in each term's own units (sizes may not compare)"

# For every text that holds a `label`, whatever the user's rcParams say: LaTeX would run a name.
LITERAL = {"usetex": False, "parse_math": True}

_LONGEST_LABEL = 40


def axes(ax: Any, width: float = 7.0, height: float = 4.5) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    if ax is None:
        return pyplot.subplots(figsize=(width, height), layout="compressed")[1]
    if not isinstance(ax, pyplot.Axes):
        raise DuckregError(f"ax must be one matplotlib Axes, but got {type(ax).__name__}.")
    return ax


def axes_of_rows(ax: Any, rows: int, width: float = 7.0) -> Any:
    """With a place for each row, from the top down."""
    ax = axes(ax, width, 1.6 + 0.22 * rows)
    ax.set_ylim(rows - 0.3, -0.7)
    return ax


def label(name: object) -> str:
    """Cut in the middle, since a level's name comes last. A dollar sign would start a formula."""
    text, half = "NULL" if name is None else str(name), _LONGEST_LABEL // 2
    short = text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
    visible = "".join(c if c.isprintable() else repr(c)[1:-1] for c in short)
    return visible.replace("$", r"\$")


def name_ticks(axis: Any, places: Iterable[int], names: Iterable[object], **style: Any) -> None:
    axis.set_ticks(list(places), list(map(label, names)), **LITERAL, **style)


def title(ax: Any, lines: Iterable[str]) -> None:
    if text := "\n".join(filter(None, lines)):
        ax.set_title(text, fontsize="medium", **LITERAL)


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` places, the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
