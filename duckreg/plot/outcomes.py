"""The actual and the predicted values in a result of `predict`, as numbers."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from duckreg.errors import DuckregError, listing, suggestion
from duckreg.plot import canvas, tables
from duckreg.terms.expressions import OPERATORS, Expression, columns_of, fold
from duckreg.terms.reader import parse_arithmetic

_TEXT = (pl.String, pl.Categorical, pl.Enum)


class Outcomes(NamedTuple):
    actual: np.ndarray
    predicted: np.ndarray
    label: str  # of the actual values
    note: str  # on rows that cannot be drawn


def read(result: Any, target: str, output: str, event: str | None = None) -> Outcomes:
    """Rows that lack either value are left out."""
    for role, name in (("target", target), ("output", output)):
        if not isinstance(name, str):
            raise DuckregError(f"{role} must be a column's name, but got {type(name).__name__}.")
    opened = tables.open_table(result)
    left_side = _left_side(target, list(opened.names))
    if output not in opened.names and f"{output}_{target}" in opened.names:
        output = f"{output}_{target}"  # from a model of several targets
    tables.require_columns(opened.names, [output], "predict")
    table = tables.collect(opened, [*columns_of(left_side), output])
    predicted, label = _numbers(table.get_column(output)), canvas.label(target)
    if left_side == target and table.get_column(target).dtype in _TEXT:
        guessed = event is None
        actual, event = _events(table.get_column(target), event)
        if guessed:
            _require_event(actual, predicted, event)
        label = f"{label} = {canvas.label(event)}"
    elif event is not None:
        raise DuckregError(f"event names a level of a text target, but {target!r} is not text.")
    else:
        with np.errstate(all="ignore"):
            actual = fold(
                left_side,
                lambda name: _numbers(table.get_column(name)),
                np.array,
                lambda name, operands: OPERATORS[name].numpy(*operands),
            )
    finite = np.isfinite(actual) & np.isfinite(predicted)
    if not finite.any():
        raise DuckregError(f"No row has both {target!r} and {output!r}.")
    infinite = (~finite & ~np.isnan(actual) & ~np.isnan(predicted)).sum()
    note = f"Rows left out for an infinite value: {infinite:,}" if infinite else ""
    return Outcomes(actual[finite], predicted[finite], label, note)


def _left_side(target: str, names: list[str]) -> Expression:
    """A column, or a formula's left side such as `log(price)`."""
    if target in names:
        return target
    try:
        expression = parse_arithmetic(target)
    except DuckregError:
        expression = target
    for name in columns_of(expression) or [target]:
        if name not in names:
            raise DuckregError(
                f"target: the result has no column {name!r}. {suggestion(name, names)}"
            )
    return expression


def _numbers(column: pl.Series) -> np.ndarray:
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        raise DuckregError(
            f"The column {column.name!r} must hold numbers, but has type {column.dtype}."
        )
    return column.cast(pl.Float64).to_numpy()


def _require_event(actual: np.ndarray, predicted: np.ndarray, event: str) -> None:
    """The order of an enum's levels can be lost on the way from the fit."""
    yes, no = (predicted[(actual == value) & np.isfinite(predicted)] for value in (1, 0))
    if len(yes) and len(no) and yes.mean() < no.mean():
        raise DuckregError(
            f"The predictions are lower on the rows of {event!r}, so that may not be the level "
            "which they predict. Pass event, from the model's column of that name."
        )


def _events(column: pl.Series, event: str | None) -> tuple[np.ndarray, str]:
    """1 where a text target is the event, which is by default the later of its two levels."""
    values = column.alias("")  # Polars reads a name like ^a.*$ as a pattern
    levels = values.drop_nulls().unique().sort().cast(pl.String).to_list()
    if len(levels) > 2:
        raise DuckregError(
            f"A text target must have two levels, but {column.name!r} has {listing(levels)}."
        )
    if len(levels) < 2 and event is None:
        raise DuckregError(
            f"These rows lack a level of {column.name!r}, so its event is unknown. Pass event."
        )
    event = levels[1] if event is None else event
    if not isinstance(event, str) or (len(levels) == 2 and event not in levels):
        raise DuckregError(f"event must be one of {listing(levels)}, but got {event!r}.")
    return _numbers(values.cast(pl.String) == event), event
