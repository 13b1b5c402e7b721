"""A stored model as one Polars expression.

Polars tells us each column's type when it plans the query. Only then are the model's labels read
as values of that type, by the rule that `predict` follows.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns import matching
from duckreg.columns.types import PER_SECOND, Column, Kind, column_of
from duckreg.models.exports import checked_parts, exported, not_finite
from duckreg.models.inputs import SECONDS_PER_DAY, conversion, require_same_kind
from duckreg.models.matchers import Matcher
from duckreg.models.stored import Category, Labels, StoredModel
from duckreg.progress import Progress
from duckreg.runtime import Runtime
from duckreg.terms.expressions import OPERATORS, Expression, columns_of, fold

_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)

# The field that holds the row's group, if there are keys.
_GROUP = "group"


def _column(name: str) -> pl.Expr:
    """Polars reads some names as patterns."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return pl.col(f"^{pl.escape_regex(name)}$" if is_pattern else name)


def _to_arrow(values: pl.Series) -> pa.Array:
    if values.dtype in (pl.Int128, pl.UInt128):  # Arrow has neither
        values = values.cast(pl.Decimal(38, 0))
    return values.to_arrow()


def _described(name: str, dtype: pl.DataType) -> tuple[Column, pa.DataType]:
    kind = _to_arrow(pl.Series(dtype=dtype)).type
    return column_of(name, kind), kind


def _unless(fault: pl.Expr, value: pl.Expr, message: str) -> pl.Expr:
    """An expression cannot raise an error, but a cast can fail on its message."""
    return value + pl.when(fault).then(pl.lit(message)).cast(pl.UInt8).fill_null(0)


def _pick(values: np.ndarray, index: pl.Expr) -> pl.Expr:
    return pl.lit(values.ravel().tolist(), pl.List(pl.Float64)).list.get(index)


def _sum(terms: Sequence[pl.Expr]) -> pl.Expr:
    """A long chain of additions would overflow the planner's stack."""
    if len(terms) <= 32:
        return functools.reduce(operator.add, terms)
    return _sum(terms[: len(terms) // 2]) + _sum(terms[len(terms) // 2 :])


def _in_unit(model: StoredModel, name: str, column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    described = _described(name, dtype)[0]
    require_same_kind(model, name, described)
    value = (column.to_physical() if described.kind.temporal else column).cast(pl.Float64)
    if isinstance(dtype, pl.Datetime):
        value = value / PER_SECOND[dtype.time_unit]
    if (symbol := conversion(model.time_units.get(name), described.kind)) is not None:
        value = OPERATORS[symbol].polars(value, SECONDS_PER_DAY)
    return value


def _number(model: StoredModel, expression: Expression) -> pl.Expr:
    """NaN or null for a gap."""

    def read(name: str) -> pl.Expr:
        return _column(name).pipe_with_dtype(functools.partial(_in_unit, model, name))

    def computed(part: Expression) -> pl.Expr:
        return fold(part, read, _constant, lambda name, own: OPERATORS[name].polars(*own))

    if isinstance(expression, str):
        return read(expression)
    present = pl.all_horizontal(read(name).is_not_nan() for name in columns_of(expression))
    finite = pl.all_horizontal(computed(part).is_finite() for part in checked_parts(expression))
    value = pl.when(present).then(computed(expression))
    return _unless(present & ~finite, value, not_finite(expression))


def _constant(value: float) -> pl.Expr:
    return pl.lit(value, pl.Float64)


def _filled(value: pl.Expr, fills: np.ndarray, choose: Callable[[np.ndarray], pl.Expr]) -> pl.Expr:
    return value if np.isnan(fills).all() else value.fill_nan(None).fill_null(choose(fills))


def _time(reading: str, unit: str) -> int | None:
    """In ticks; None if the unit cannot hold it. Raises ValueError for a time outside ISO 8601."""
    day, _, clock = reading.removesuffix("+00").partition(" ")
    hours, minutes, seconds = (clock or "0:0:0").split(":")
    whole = int(np.datetime64(day, "D").astype(np.int64)) * 86_400
    exact = whole + 3600 * int(hours) + 60 * int(minutes) + Decimal(seconds)
    ticks = exact / 86_400 if unit == "D" else exact * int(PER_SECOND[unit])
    return int(ticks) if ticks == int(ticks) and abs(ticks) < 2**63 else None


def _scaled(reading: str, scale: int) -> int | None:
    """A decimal as the integer that it is stored as."""
    stored = Decimal(reading or 0).scaleb(scale, Context(prec=2000))
    return int(stored) if stored == int(stored) and abs(int(stored)) < 2**127 else None


def _comparable(
    column: pl.Expr, dtype: pl.DataType, readings: list[str]
) -> tuple[pl.Expr, pl.Series] | None:
    """The column and the readings in one type, with null for a reading that no value equals."""
    if dtype in _TEXT_TYPES:
        return column.cast(pl.String), pl.Series(readings, dtype=pl.String)
    if dtype.is_float():
        return column.cast(pl.Float64), pl.Series(list(map(float, readings)), dtype=pl.Float64)
    values: list[int | None]
    if dtype == pl.Boolean or dtype.is_integer() or isinstance(dtype, pl.Decimal):
        values = [_scaled(reading, getattr(dtype, "scale", 0)) for reading in readings]
    elif dtype in (pl.Date, pl.Datetime):
        try:
            values = [_time(reading, getattr(dtype, "time_unit", "D")) for reading in readings]
        except ValueError:
            return None
    else:
        return None
    stored = pl.Series(dtype=pl.UInt8 if dtype == pl.Boolean else dtype).to_physical().dtype
    typed = pl.Series(values, dtype=pl.Int128).cast(stored, strict=False)
    return column.to_physical().cast(stored), typed


def _by_matcher(name: str, known: Labels, values: pl.Series) -> pl.Series:
    matcher = Matcher(known, _described(name, values.dtype)[0], Runtime.start("cpu", 1, Progress()))
    return pl.Series(matcher.find(_to_arrow(values)), dtype=pl.Int64)


def _place(
    name: str, known: Labels, is_level: bool, column: pl.Expr, dtype: pl.DataType
) -> pl.Expr:
    """The column's place among the labels; then come a gap and a stranger."""
    if is_level and dtype.is_float():
        column = column.fill_nan(None)
    described, kind = _described(name, dtype)
    family = matching.family_of(pa.float32() if kind == pa.float16() else kind)
    places = matching.places(known, family)
    refuses = places is None or matching.refuses_strangers(known, family)
    if places is None or refuses or (both := _comparable(column, dtype, list(places))) is None:
        # Polars cannot compare these itself, or the matcher has a refusal to give.
        find = functools.partial(_by_matcher, name, known)
        return column.map_batches(find, return_dtype=pl.Int64, is_elementwise=True)
    values, readings = both
    usable, stranger = readings.is_not_null(), len(known) + 1
    own = pl.Series(list(places.values()), dtype=pl.Int64).filter(usable)
    found = values.replace_strict(readings.filter(usable), own, default=stranger)
    place = pl.when(values.is_null()).then(len(known)).otherwise(found).cast(pl.Int64)
    is_text = described.kind in (Kind.TEXT, Kind.ENUM)
    if not is_text or (disguise := matching.disguise(known)) is None:
        return place
    doubtful = (place == stranger) & _is_disguised(values, disguise)
    return _unless(doubtful, place, "…".join(matching.disguise_refusal(name, known)))


def _is_disguised(text: pl.Expr, disguise: matching.Disguise) -> pl.Expr:
    alike, own = (text.str.contains(f"^(?:{p})$") for p in (disguise.alike, disguise.own))
    if disguise.numbers is None:
        return alike & ~own
    number = text.str.strip_chars(" ").cast(pl.Float64, strict=False)
    return alike & ~own & number.is_in(pl.Series(list(disguise.numbers)).implode())


def _placed(name: str, known: Labels, is_level: bool) -> pl.Expr:
    return _column(name).pipe_with_dtype(functools.partial(_place, name, known, is_level))


def _combination(places: Sequence[pl.Expr], known: Sequence[Any], sizes: Sequence[int]) -> pl.Expr:
    """The number of the known row of places that each row has, or null."""
    ids, own = places[0], known[0].astype(np.int64)
    for k, (place, theirs, size) in enumerate(zip(places[1:], known[1:], sizes[1:], strict=True)):
        if k and math.prod(sizes) >= 2**63:  # keep the numbers small
            distinct, own = np.unique(own, return_inverse=True)
            ids = ids.replace_strict(distinct, np.arange(len(distinct)), default=None)
        ids, own = ids * size + place, own * size + theirs
    return ids.replace_strict(pl.Series(own), pl.Series(np.arange(len(own))), default=None)


def _cell(model: StoredModel, category: Category) -> pl.Expr:
    levels = [model.levels[name] for name in category.columns]
    places = [_placed(n, known, True) for n, known in zip(category.columns, levels, strict=True)]
    if category.cells is None:
        return places[0]
    found = _combination(places, list(category.cells), [len(known) + 2 for known in levels])
    gap = pl.any_horizontal(p == len(known) for p, known in zip(places, levels, strict=True))
    return found.fill_null(category.cells.shape[1] + (~gap).cast(pl.Int64))


def _group(model: StoredModel) -> pl.Expr:
    keys = model.key_labels
    places = [_placed(name, key.known, False) for name, key in keys.items()]
    known, sizes = zip(*((key.places, len(key.known) + 2) for key in keys.values()), strict=True)
    return _combination(places, known, sizes)


def _category(model: StoredModel, category: Category, variant: int) -> pl.Expr:
    cell = _cell(model, category)
    if model.keys is not None:
        cell = pl.field(_GROUP) * category.effects.shape[-1] + cell
    effect = _pick(category.effects[variant], cell)
    if category.number is None or category.fills is None:
        return effect
    number = _number(model, category.number)
    return effect * _filled(number, category.fills[variant], lambda fills: _pick(fills, cell))


def _prediction(model: StoredModel, variant: int) -> pl.Expr:
    def by_group(values: np.ndarray) -> pl.Expr:
        return _constant(values[0]) if model.keys is None else _pick(values, pl.field(_GROUP))

    terms = [by_group(model.intercepts[variant])]
    terms += (_category(model, category, variant) for category in model.categories)
    numbers = zip(model.numbers, model.slopes[variant].T, model.fills[variant].T, strict=True)
    for number, slopes, fills in numbers:
        terms.append(by_group(slopes) * _filled(_number(model, number), fills, by_group))
    score = _sum(terms)
    return (score if model.family is None else model.family.polars_mean(score)).fill_nan(None)


def expression(model: StoredModel, target: str | None = None) -> pl.Expr:
    variants = exported(model, target)
    if isinstance(variants, int):
        body = _prediction(model, variants)
    else:
        body = pl.struct(_prediction(model, v).alias(name) for name, v in variants.items())
    if model.keys is not None:  # the struct lets every term use one look-up of the keys
        both = pl.struct(_group(model).alias(_GROUP)).struct.with_fields(prediction=body)
        body = both.struct.field("prediction")
    return body.alias("prediction")
