"""A stored model as one DuckDB expression that needs no duckreg."""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np

from duckreg.columns import matching
from duckreg.columns.types import Kind
from duckreg.models.exports import checked_parts, exported, not_finite
from duckreg.models.stored import Category, Labels, StoredModel
from duckreg.quoting import identifier, literal
from duckreg.terms.expressions import OPERATORS, Expression, columns_of, fold

# DuckDB refuses expressions nested 1,000 deep, and a + b + c… nests once per term.
_TERMS_PER_BRACKET = 100

# The number of the row's model, if there are keys.
_MODEL = "__duckreg_model"

# The row's level in each column of an interaction.
_PLACES = "__duckreg_levels"


def _double(value: float) -> str:
    """With an exponent, or DuckDB would read a DECIMAL."""
    text = repr(float(value))
    return "NULL" if math.isnan(value) else text if "e" in text else f"{text}e0"


def _list(items: Iterable[object]) -> str:
    return "[" + ", ".join(map(str, items)) + "]"


def _by_model(values: np.ndarray) -> str:
    spelt = list(map(_double, values))
    return spelt[0] if len(set(spelt)) == 1 else f"({_list(spelt)}::DOUBLE[])[{_MODEL}]"


def _read(model: StoredModel, name: str) -> str:
    column, unit = identifier(name), model.time_units.get(name)
    value = f"CAST({column} AS DOUBLE)" if unit is None else f"epoch({column})"
    return f"({value} / 86400)" if unit == Kind.DATE else value


def _number(model: StoredModel, expression: Expression) -> str:
    """NaN or NULL for a gap."""
    read = functools.partial(_read, model)

    def computed(part: Expression) -> str:
        return fold(part, read, _double, lambda name, own: OPERATORS[name].sql.format(*own))

    if isinstance(expression, str):
        return read(expression)
    present = " AND ".join(f"NOT isnan({read(name)})" for name in columns_of(expression))
    finite = " AND ".join(f"isfinite({computed(part)})" for part in checked_parts(expression))
    refusal = f"error({literal(not_finite(expression))})"
    return f"CASE WHEN {present} THEN if({finite}, {computed(expression)}, {refusal}) END"


def _filled(value: str, fills: np.ndarray, choose: Callable[[np.ndarray], str]) -> str:
    return value if np.isnan(fills).all() else f"coalesce(nullif({value}, 'NaN'), {choose(fills)})"


def _matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def _error(message: tuple[str, str], middle: str) -> str:
    return f"error({literal(message[0])} || {middle} || {literal(message[1])})"


def _refusal(name: str, known: Labels) -> str:
    return _error(matching.type_refusal(name, known), f"typeof({identifier(name)})")


def _stranger(name: str, known: Labels, family: matching.Family) -> str:
    """The place of a value that matches no label."""
    if matching.refuses_strangers(known, family):
        return _refusal(name, known)
    place = str(len(known) + 2)
    if family is not matching.TEXT or (disguise := matching.disguise(known)) is None:
        return place
    text = matching.TEXT.sql_value.format(identifier(name))
    tests = [_matches(text, disguise.alike), f"NOT {_matches(text, disguise.own)}"]
    if disguise.numbers is not None:
        numbers = _list(sorted(literal(repr(number)) for number in disguise.numbers))
        tests.append(f"list_contains({numbers}::DOUBLE[], TRY_CAST({text} AS DOUBLE))")
    refusal = _error(matching.disguise_refusal(name, known), text)
    return f"CASE WHEN {' AND '.join(tests)} THEN {refusal} ELSE {place} END"


def _look_up(name: str, known: Labels, family: matching.Family, places: dict[str, int]) -> str:
    readings = _list(map(literal, places))
    if family.sql_type != "VARCHAR" or not places:
        readings = f"TRY_CAST({readings} AS {family.sql_type}[])"
    place = f"list_position({readings}, {family.sql_value.format(identifier(name))})"
    if list(places.values()) != list(range(len(places))):
        place = f"{_list(k + 1 for k in places.values())}[{place}]"
    return f"coalesce({place}, {_stranger(name, known, family)})"


def _unspelt(name: str) -> str:
    """The branch for values whose labels are not their text. Arrow's 128 bits are signed."""
    column = identifier(name)
    kind = f"typeof({column})"
    too_large = f"{kind} = 'UHUGEINT' AND TRY_CAST({column} AS HUGEINT) IS NULL"
    message = (
        f"Column {name!r} has type ",
        ", which only predict can match. Cast it to text, and fit again.",
    )
    unspelt = _matches(kind, matching.UNSPELT_SQL_TYPES)
    return f"WHEN {unspelt} OR {too_large} THEN {_error(message, kind)}"


def _place(name: str, known: Labels, missing: str) -> str:
    """From 1: the column's place among the labels; then come a gap and a stranger.

    The column's type is not known here, so there is a branch for each family. DuckDB keeps one.
    """
    kind = f"typeof({identifier(name)})"
    branches, refused = [f"WHEN {missing} THEN {len(known) + 1}", _unspelt(name)], []
    for family in matching.FAMILIES:
        places = matching.places(known, family)
        if places is None:
            refused.append(family.sql_types)
        elif family is not matching.TEXT:
            look_up = _look_up(name, known, family, places)
            branches.append(f"WHEN {_matches(kind, family.sql_types)} THEN {look_up}")
        else:
            if refused:
                refusal = _refusal(name, known)
                branches.append(f"WHEN {_matches(kind, '|'.join(refused))} THEN {refusal}")
            branches.append(f"ELSE {_look_up(name, known, family, places)}")
    return "CASE " + "\n   ".join(branches) + " END"


def _level(name: str, known: Labels) -> str:
    column = identifier(name)
    is_nan = f"typeof({column}) IN ('FLOAT', 'DOUBLE') AND isnan(TRY_CAST({column} AS DOUBLE))"
    return _place(name, known, f"{column} IS NULL OR {is_nan}")


def _let(name: str, value: str, body: str) -> str:
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def _cell(model: StoredModel, category: Category) -> str:
    """From 1, in the order of the category's effects."""
    places = [_level(name, model.levels[name]) for name in category.columns]
    if category.cells is None:
        return places[0]
    gaps = enumerate((len(model.levels[name]) + 1 for name in category.columns), 1)
    is_gap, count = (
        " OR ".join(f"{_PLACES}[{k}] = {gap}" for k, gap in gaps),
        category.cells.shape[1],
    )
    found = f"list_position({_list((category.cells.T + 1).tolist())}, {_PLACES})"
    return _let(
        _PLACES, _list(places), f"coalesce({found}, if({is_gap}, {count + 1}, {count + 2}))"
    )


def _category(model: StoredModel, category: Category, variant: int) -> str:
    cell = _cell(model, category)
    if model.shape[1] > 1:
        cell = f"({_MODEL} - 1) * {category.effects.shape[-1]} + {cell}"

    def by_cell(values: np.ndarray) -> str:
        return f"({_list(map(_double, values.ravel()))}::DOUBLE[])[{cell}]"

    effect = by_cell(category.effects[variant])
    if category.number is None or category.fills is None:
        return effect
    number = _filled(_number(model, category.number), category.fills[variant], by_cell)
    return f"{effect} * {number}"


def _sum(terms: list[str]) -> str:
    if len(terms) > _TERMS_PER_BRACKET:
        step = _TERMS_PER_BRACKET
        return _sum([_sum(terms[k : k + step]) for k in range(0, len(terms), step)])
    return "(" + "\n + ".join(terms) + ")"


def _prediction(model: StoredModel, variant: int) -> str:
    terms = [_by_model(model.intercepts[variant])]
    terms += (_category(model, category, variant) for category in model.categories)
    numbers = zip(model.numbers, model.slopes[variant].T, model.fills[variant].T, strict=True)
    for number, slopes, fills in numbers:
        terms.append(f"{_by_model(slopes)} * {_filled(_number(model, number), fills, _by_model)}")
    body = _sum(terms) if model.family is None else model.family.sql_mean.format(_sum(terms))
    if model.keys is not None:
        body = _let(_MODEL, _model_number(model), f"CASE WHEN {_MODEL} IS NOT NULL THEN {body} END")
    return f"nullif({body}, 'NaN')"


def _model_number(model: StoredModel) -> str:
    """From 1; NULL if the row's keys have no model."""
    keys = model.key_labels
    places = [_place(name, key.known, f"{identifier(name)} IS NULL") for name, key in keys.items()]
    own = np.transpose([key.places + 1 for key in keys.values()]).tolist()
    if len(keys) == 1:
        return f"list_position({_list(place for (place,) in own)}, {places[0]})"
    return f"list_position({_list(own)}, {_list(places)})"


def expression(model: StoredModel, target: str | None = None) -> str:
    variants = exported(model, target)
    model.require_sql_names()
    if isinstance(variants, int):
        return _prediction(model, variants)
    fields = (f"{identifier(name)} := {_prediction(model, v)}" for name, v in variants.items())
    return "struct_pack(" + ",\n".join(fields) + ")"
