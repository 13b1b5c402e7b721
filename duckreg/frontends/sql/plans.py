"""The query that a table function stands for, written when the caller's query is bound.

Being part of the caller's query, it sees exactly the caller's rows. It opens a job with the
source's schema, feeds it the rows, waits for it, and unpacks its result. Every name that it
introduces starts with `__duckreg_`, so that it hides none of the caller's.
"""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from duckreg.frontends.sql import interrupts
from duckreg.frontends.sql.sources import relation_of
from duckreg.quoting import fold_case, identifier, literal
from duckreg.request.functions import FUNCTIONS, Function
from duckreg.request.parse import Request, parse
from duckreg.request.results import MODEL_COLUMNS

PREFIX = "__duckreg_"
KEY, ROW, ESTIMATES = "__duckreg_key", "__duckreg_row", "__duckreg_estimates"
VECTOR, TURNS = 2048, 2048
LATERAL = "A source or model cannot refer to the outer row of a lateral join. Use by instead."
_JOB = "(FROM __duckreg_job)"

_TEXT_FILE = re.compile(r"(?i)\.(csv|tsv|json|jsonl|ndjson)\b|read_(csv|json)")


class Inputs(NamedTuple):
    source: str
    row: list[str]  # the fields of the struct that is fed
    keys: list[str]


def read_call(name: str, arguments: str) -> tuple[Request, dict[str, Any]]:
    values = json.loads(arguments)
    return parse(FUNCTIONS[name], {k: v for k, v in values.items() if k != "source"}), values


def result_table(function: Function) -> str:
    """Which scalar function returns this function's rows."""
    return "penalised" if function.family else function.name


def _distinct(names: Iterable[str | None]) -> list[str]:
    spelt = {fold_case(name): name for name in names if name is not None}
    return list(map(identifier, spelt.values()))


def _in_one_thread(relation: str) -> str:
    """DuckDB's threads only queue for Python's lock, unless they have text to parse."""
    return relation if _TEXT_FILE.search(relation) else f"(FROM {relation} OFFSET 0)"


def _sort_key(keys: list[str]) -> str:
    """Keys of any type as bytes that compare as they do, so they need not pass through Arrow."""
    # Without some text among them, short keys would give a BIGINT.
    ordered = (f"{key}, 'ASC NULLS LAST'" for key in (*keys, "''"))
    return f"create_sort_key({', '.join(ordered)})"


def _inputs(request: Request, relation: str) -> Inputs:
    options = request.options
    roles = (options.target, options.weights, options.fold_column, options.order_by)
    # With no column named, a stub keeps the struct from being empty, which would not bind.
    used = _distinct((*roles, *options.cluster, *(options.features or ()))) or ["__duckreg_stub"]
    folded, keys = set(map(fold_case, used)), _distinct(options.by)
    unused = [c for c in _distinct((*options.exclude, *options.by)) if fold_case(c) not in folded]
    # Every named column is made to exist, so that a misspelt one gets our message.
    stubs = ", ".join(f"NULL AS {column}" for column in used + unused)
    source = f"(FROM {relation} UNION ALL BY NAME SELECT {stubs} WHERE false)"
    if options.features is None:
        used = [f"*COLUMNS(* EXCLUDE ({', '.join(unused)}))" if unused else "*COLUMNS(*)"]
    return Inputs(source, [*used, f"{KEY} := {_sort_key(keys)}"] if keys else used, keys)


def _feed(fields: Iterable[str], job: str = _JOB) -> str:
    """Feeds the rows, and counts them."""
    return f"count(__duckreg_feed({job}, struct_pack({', '.join(fields)}))) + count(*)"


def _result(function: Function, fed: str) -> str:
    """Waiting in short turns, one per vector of a range, lets DuckDB hear an interrupt."""
    return f"""
    __duckreg_solved AS MATERIALIZED (
        SELECT turn FROM range({TURNS * VECTOR}) AS turns(turn)
        WHERE __duckreg_wait({_JOB}, ({fed}), turn) LIMIT 1),
    __duckreg_result AS MATERIALIZED (
        SELECT unnest(
            __duckreg_{result_table(function)}({_JOB}, (FROM __duckreg_solved)),
            max_depth := 2))"""


def _fit_plan(request: Request, relation: str) -> str:
    source, row, keys = _inputs(request, relation)
    source = _in_one_thread(source)
    shown = ", ".join(f"result.{identifier(name)}" for name in request.columns)
    if not keys:
        return f"""{_result(request.function, f"SELECT {_feed(row)} FROM {source}")}
        SELECT {shown} FROM __duckreg_result AS result"""
    fed = "SELECT coalesce(sum(__duckreg_fed), 0)::BIGINT FROM __duckreg_keys"
    return f"""
    __duckreg_keys AS MATERIALIZED (
        SELECT {", ".join(keys)}, {_sort_key(keys)} AS {KEY}, {_feed(row)} AS __duckreg_fed
        FROM {source} GROUP BY ALL),
    {_result(request.function, fed)}
    SELECT {", ".join(f"keys.{key}" for key in keys)}, {shown}
    FROM __duckreg_result AS result LEFT JOIN __duckreg_keys AS keys USING ({KEY})
    ORDER BY result.{ROW} ASC"""


def _rolling_plan(request: Request, relation: str) -> str:
    options = request.options
    source, row, keys = _inputs(request, relation)
    roles = (options.target, options.weights, options.order_by)
    kept = _distinct((*roles, *(options.features or ()), *options.by))
    fed = f"SELECT {_feed([*row, ROW])} FROM {_in_one_thread('__duckreg_rows')}"
    shown = [f"source.{column}" for column in (*keys, identifier(str(options.order_by)))]
    for place, name in enumerate(request.columns[:-1], 1):
        shown.append(f"result.{ESTIMATES}[{place}] AS {identifier(name)}")
    return f"""
    __duckreg_rows AS MATERIALIZED (
        SELECT {", ".join(kept)}, row_number() OVER () AS {ROW} FROM {source}),
    {_result(request.function, fed)}
    SELECT {", ".join(shown)}, result.n_obs
    FROM __duckreg_result AS result LEFT JOIN __duckreg_rows AS source USING ({ROW})
    ORDER BY result.{ROW} ASC"""


def _model_plan(request: Request, relation: str, model: str) -> str:
    source, job, everything = _in_one_thread(relation), "(FROM __duckreg_loaded)", ["*COLUMNS(*)"]
    loading = f"""
    __duckreg_model AS MATERIALIZED (SELECT *, row_number() OVER () AS {ROW} FROM {model}),
    __duckreg_loaded AS MATERIALIZED (
        SELECT __duckreg_load({_JOB}, {_feed(everything)}) FROM __duckreg_model)"""
    if request.function.job == "predict":
        prediction = f"__duckreg_predict({job}, struct_pack(*COLUMNS(*)))"
        return f"""{loading}
        SELECT *, {prediction} AS {identifier(request.options.output)} FROM {source}"""
    fed = f"SELECT {_feed(everything, job)} + 0 * {job} FROM {source}"
    # A schema is unknown while binding, so keys are whatever the model has beyond its own columns.
    keys = f"COLUMNS(lambda name: name NOT IN ({', '.join(map(literal, MODEL_COLUMNS))}))"
    return f"""{loading},
    {_result(request.function, fed)}
    SELECT keys.* EXCLUDE ({ROW}), result.* EXCLUDE ({ROW})
    FROM __duckreg_result AS result
    LEFT JOIN (SELECT {keys} FROM __duckreg_model) AS keys USING ({ROW})
    ORDER BY ALL ASC NULLS LAST"""


def plan(name: str, connection: int, arguments: str) -> str:
    request, values = read_call(name, arguments)
    relation = relation_of(values["source"], "source")
    if "model" in values:
        rest = _model_plan(request, relation, relation_of(values["model"], "model"))
    elif request.function.job == "rolling":
        rest = _rolling_plan(request, relation)
    else:
        rest = _fit_plan(request, relation)
    return f"""
    WITH __duckreg_job AS MATERIALIZED (
        SELECT __duckreg_open(
            '{name}', {literal(arguments)}, {connection}, current_query_id(),
            current_setting('threads'), {interrupts.listen()},
            list([column_name, column_type] ORDER BY place ASC))
        FROM (SELECT *, row_number() OVER () AS place FROM (DESCRIBE FROM {relation}))),
    {rest}"""
