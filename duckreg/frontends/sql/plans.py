"""The query that a table function stands for, written when the caller's query is bound.

Being part of the caller's query, it sees exactly the caller's rows. It opens a call with the
source's schema, feeds it the rows, waits for it, and unpacks its result. Every name that it
introduces starts with `__duckreg_`, so that it hides none of the caller's.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable

from duckreg.frontends.sql.orders import read_order
from duckreg.frontends.sql.signatures import ESTIMATES, PLACE, result_table
from duckreg.frontends.sql.sources import relation_of
from duckreg.quoting import fold_case, identifier, literal
from duckreg.request.parse import Request
from duckreg.request.results import FAMILY_SCORES, RANK, SCORE, SLICE, prediction_columns

# Keys of these types are fed as they are. Any other is fed as bytes that sort as it does.
WHOLE_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")

_EVERY_COLUMN = "struct_pack(*COLUMNS(*))"
_SCHEMA = f"typeof({_EVERY_COLUMN})"
_LISTED_KEY, _KEYS = f"__duckreg_keys[{PLACE}]", "__duckreg_key.*"
_MODEL_KEYS = f"{_KEYS} EXCLUDE ({PLACE})"

# How tools such as dbt ask for a result's columns without its rows.
_COLUMNS_ONLY = re.compile(r"(?i)\slimit\s+0[\s);]*$")


def key_field(place: int, whole: bool) -> str:
    return f"__duckreg_{'whole' if whole else 'sorted'}_{place}"


def _distinct(names: Iterable[str | None]) -> list[str]:
    spelt = {fold_case(name): name for name in names if name is not None}
    return list(map(identifier, spelt.values()))


def _key_fields(keys: list[str]) -> dict[str, str]:
    """Two for each key, of which DuckDB folds one to NULL once it knows the key's type."""
    fields = {}
    for place, key in enumerate(keys):
        whole = f"typeof({key}) IN {WHOLE_TYPES}"
        # Without some text in it, a short sort key would be a BIGINT.
        sort_key = f"create_sort_key({key}, 'ASC NULLS LAST', '', 'ASC NULLS LAST')"
        fields[key_field(place, True)] = f"CASE WHEN {whole} THEN TRY_CAST({key} AS BIGINT) END"
        fields[key_field(place, False)] = f"CASE WHEN {whole} THEN NULL ELSE {sort_key} END"
    return fields


def _open(order: str) -> str:
    return f"__duckreg_open({order}, {_SCHEMA})"


def _fed(call: str, row: str) -> str:
    """Aggregates that feed the rows, and give the call and their count."""
    return f"__duckreg_feed({call}, {row}) AS __duckreg_call, count(*) AS __duckreg_fed"


def _feeding(request: Request, relation: str, order: str, *more: str) -> tuple[str, str]:
    """The aggregates of `_fed`, with `more` fields in each row, and the source to run them on."""
    options = request.options
    formula = request.formula
    all_others = formula.has_dot if formula else options.features is None
    if all_others and not options.exclude and not options.by:
        return _fed(_open(order), _EVERY_COLUMN), relation
    single = (
        options.target,
        options.weights,
        options.fold_column,
        options.order_by,
        options.offset,
    )
    roles = (*single, *request.targets, *options.absorb)
    features = formula.named if formula else (*(options.features or ()), *options.categorical)
    # With no column named, a stub keeps the struct from being empty, which would not bind.
    used = _distinct((*roles, *options.cluster, *features)) or ["__duckreg_stub"]
    folded = set(map(fold_case, used))
    unused = [c for c in _distinct((*options.exclude, *options.by)) if fold_case(c) not in folded]
    # Every named column is made to exist, so that a misspelt one gets our message.
    stubs = ", ".join(f"NULL AS {column}" for column in used + unused)
    source = f"""(
        SELECT *, {_open(order)} AS __duckreg_opened FROM {relation}
        UNION ALL BY NAME SELECT {stubs} WHERE false)"""
    if all_others:
        used = [f"*COLUMNS(* EXCLUDE ({', '.join([*unused, '__duckreg_opened'])}))"]
    keys = (f"{name} := {value}" for name, value in _key_fields(_distinct(options.by)).items())
    return _fed("__duckreg_opened", f"struct_pack({', '.join([*used, *keys, *more])})"), source


def _result(request: Request) -> str:
    """A list of structs. Between the turns of `list_reduce`, DuckDB looks for an interrupt."""
    turns = wait = "__duckreg_wait(__duckreg_call, __duckreg_fed)"
    if request.iterates:
        turns = f"list_reduce(range({wait}), lambda __duckreg_left, __duckreg_turn: {wait}, 0)"
    return f"__duckreg_{result_table(request)}(__duckreg_call, {turns})"


def _keyed(request: Request, fed: str, shown: Iterable[str], key: str = _LISTED_KEY) -> str:
    """`fed` is one row, with a list of keys that keep their types by never leaving DuckDB."""
    return f"""
    SELECT {", ".join(shown)} FROM (
        SELECT {key} AS __duckreg_key, * EXCLUDE (__duckreg_keys) FROM (
            SELECT *, unnest({_result(request)}, max_depth := 2) FROM ({fed})))"""


def _grouped(keys: list[str], fields: dict[str, str], aggregates: str, source: str) -> str:
    """Feeds the rows, and lists their distinct keys in the order of their `fields`."""
    groups = f"""
        SELECT {", ".join(f"{value} AS {name}" for name, value in fields.items())},
            first(struct_pack({", ".join(keys)})) AS __duckreg_key, {aggregates}
        FROM {source} GROUP BY {", ".join(fields)}"""
    in_order = ", ".join(f"{name} ASC NULLS LAST" for name in fields)
    return f"""
        SELECT max(__duckreg_call) AS __duckreg_call, sum(__duckreg_fed)::BIGINT AS __duckreg_fed,
            list(__duckreg_key ORDER BY {in_order}) AS __duckreg_keys
        FROM ({groups})"""


def _fit_plan(request: Request, order: str, relation: str) -> str:
    aggregates, source = _feeding(request, relation, order)
    keys, shown = _distinct(request.options.by), list(map(identifier, request.keyed_columns))
    if not keys:
        return f"""
        SELECT {", ".join(shown)} FROM (
            SELECT unnest({_result(request)}, max_depth := 2)
            FROM (SELECT {aggregates} FROM {source}))"""
    fields, key = _key_fields(keys), _LISTED_KEY
    if len(keys) == 1:  # a lone whole number is its own place, which spares DuckDB the grouping
        del fields[key_field(0, True)]
        sample = f"__duckreg_keys[1].{keys[0]}"
        own = f"cast_to_type(struct_pack({keys[0]} := {PLACE}), __duckreg_keys[1])"
        key = f"CASE WHEN typeof({sample}) IN {WHOLE_TYPES} THEN {own} ELSE {key} END"
    return _keyed(request, _grouped(keys, fields, aggregates, source), [_KEYS, *shown], key)


def _rolling_plan(request: Request, order: str, relation: str) -> str:
    aggregates, source = _feeding(request, relation, order, PLACE)
    keys = _distinct((*request.options.by, request.options.order_by))
    fed = f"""
        SELECT {aggregates},
            list(struct_pack({", ".join(keys)}) ORDER BY {PLACE} ASC) AS __duckreg_keys
        FROM (SELECT *, row_number() OVER () AS {PLACE} FROM {source})"""
    places = itertools.count(1)
    shown = (
        name if name == "n_obs" else f"{ESTIMATES}[{next(places)}] AS {identifier(name)}"
        for name in request.columns
    )
    return _keyed(request, fed, [_KEYS, *shown])


def _loaded(order: str, model: str, *more: str) -> str:
    fed = ", ".join([_fed(_open(order), _EVERY_COLUMN), *more])
    loaded = "__duckreg_load(__duckreg_call, __duckreg_fed) AS __duckreg_model"
    return f"SELECT {loaded}, * FROM (SELECT {fed} FROM {model})"


def _applied(loaded: str, order: str) -> str:
    """The call that applies the model. `describe` tells it of the source, and gives 0."""
    return f"(SELECT __duckreg_model FROM {loaded}) + __duckreg_describe({order}, {_SCHEMA})"


def _predict_plan(request: Request, order: str, relation: str, model: str) -> str:
    call, options = _applied(f"({_loaded(order, model)})", order), request.options
    names = prediction_columns(options.output, options.targets, options.interval is not None)
    if len(names) == 1:
        output = identifier(names[0])
        return f"SELECT *, __duckreg_predict({call}, {_EVERY_COLUMN}) AS {output} FROM {relation}"
    outputs = (f"__duckreg_outputs[{k}] AS {identifier(name)}" for k, name in enumerate(names, 1))
    return f"""
    SELECT * EXCLUDE (__duckreg_outputs), {", ".join(outputs)} FROM (
        SELECT *, __duckreg_predict_several({call}, {_EVERY_COLUMN}) AS __duckreg_outputs
        FROM {relation})"""


def _shaped(structure: str) -> str:
    """An empty struct. Only DuckDB knows a model's columns, so it finds this one's fields."""
    return f"from_json('{{}}', {structure})"


def _numbered(model: str) -> str:
    return f"(SELECT row_number() OVER () AS {PLACE}, * FROM {model})"


def _model_keys(request: Request) -> str:
    """An aggregate that lists the keys of each of a model's rows."""
    shape = _shaped(f"__duckreg_keys_of({literal(json.dumps(request.options.by))}, {_SCHEMA})")
    return f"list(cast_to_type({_EVERY_COLUMN}, {shape}) ORDER BY {PLACE} ASC) AS __duckreg_keys"


def _in_order(request: Request, fed: str, shown: Iterable[str], before: str = "") -> str:
    """DuckDB does not copy a query that ends in DISTINCT to each place that reads it."""
    return f"""
    SELECT DISTINCT * FROM ({before} {_keyed(request, fed, shown)}) ORDER BY ALL ASC NULLS LAST"""


def _ranked(request: Request, fed: str, before: str = "") -> str:
    shown = [_MODEL_KEYS, RANK, *map(identifier, request.columns)]
    return f"SELECT * EXCLUDE ({RANK}) FROM ({_in_order(request, fed, shown, before)})"


def _sliced_scan(keys: list[str], call: str, relation: str) -> str:
    fields = _key_fields(keys)
    # Every key is made to exist, so that a misspelt one gets our message.
    source = f"""(
        SELECT *, {call} AS __duckreg_opened FROM {relation}
        UNION ALL BY NAME SELECT {", ".join(f"NULL AS {key}" for key in keys)} WHERE false)"""
    packed = ", ".join(f"{name} := {value}" for name, value in fields.items())
    row = f"struct_pack(*COLUMNS(* EXCLUDE (__duckreg_opened)), {packed})"
    return _grouped(keys, fields, _fed("__duckreg_opened", row), source)


def _judging(request: Request, order: str, relation: str, model: str) -> tuple[str, str]:
    """The row that `_keyed` takes, and the definition of the loaded model that it refers to."""
    call, slices = _applied("__duckreg_loaded", order), _distinct(request.slices)
    scan = f"SELECT {_fed(call, _EVERY_COLUMN)} FROM {relation}"
    fed = f"""
        SELECT greatest(scan.__duckreg_call, __duckreg_model) AS __duckreg_call,
            coalesce(scan.__duckreg_fed, 0) AS __duckreg_fed,
            __duckreg_loaded.__duckreg_keys, __duckreg_scores
            {", scan.__duckreg_keys AS __duckreg_slices" if slices else ""}
        FROM ({_sliced_scan(slices, call, relation) if slices else scan}) AS scan,
            __duckreg_loaded"""
    scores = f"first({_shaped(f'__duckreg_scores_of({_SCHEMA})')}) AS __duckreg_scores"
    loaded = _loaded(order, _numbered(model), _model_keys(request), scores)
    return fed, f"WITH __duckreg_loaded AS MATERIALIZED ({loaded})"


def _score_plan(request: Request, order: str, relation: str, model: str) -> str:
    fed, loaded = _judging(request, order, relation, model)
    every = ", ".join(SCORE + FAMILY_SCORES)
    shown = [_MODEL_KEYS, f"unnest(cast_to_type(struct_pack({every}), __duckreg_scores))"]
    if request.slices:
        shown.insert(0, f"unnest(__duckreg_slices[{SLICE}])")
    return _in_order(request, fed, shown, loaded)


def _importance_plan(request: Request, order: str, relation: str, model: str) -> str:
    return _ranked(request, *_judging(request, order, relation, model))


def _test_plan(request: Request, order: str, model: str) -> str:
    aggregates = _fed(_open(order), _EVERY_COLUMN)
    return _ranked(request, f"SELECT {aggregates}, {_model_keys(request)} FROM {_numbered(model)}")


_PLANS: dict[str, Callable[..., str]] = {
    "rolling": _rolling_plan,
    "predict": _predict_plan,
    "score": _score_plan,
    "importance": _importance_plan,
    "wald_test": _test_plan,
}


def plan(name: str, arguments: str) -> str:
    order = read_order(name, arguments)
    request, given = order.request(), order.arguments
    roles = ("source", "model") if "model" in given else ("source",)
    relations = [relation_of(given.get(role), role) for role in roles]
    if request.function.reads_a_model:
        relations = [relation_of(given["source"], "model")]
    query = _PLANS.get(name, _fit_plan)(request, literal(json.dumps(order)), *relations)
    return f"{query} LIMIT 0" if _COLUMNS_ONLY.search(given["source"]) else query
