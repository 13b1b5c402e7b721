"""The functions that plans call. Both routes define them from this table.

None is volatile, or DuckDB would repeat a call for each outer row of a correlated subquery.
"""

from typing import NamedTuple

from duckreg.request import results
from duckreg.request.functions import FUNCTIONS, Function
from duckreg.request.parse import Request

PREFIX = "__duckreg_"

PLACE = results.PLACE
ESTIMATES = "__duckreg_estimates"

# A type's name, or the fields of a list of structs.
SqlType = str | dict[str, str]


# Further fields, which a plan shows if the model calls for them, or uses itself.
_OF_STORED_MODELS = {
    "score": (*results.FAMILY_SCORES, results.SLICE),
    "importance": (results.RANK,),
    "test": (results.RANK,),
}


class Signature(NamedTuple):
    parameters: tuple[str, ...]
    result: SqlType


def _usual_table(function: Function) -> str:
    return f"{function.job}_result"


def result_table(request: Request) -> str:
    """Which scalar function returns this call's rows. DuckDB binds a short struct faster."""
    if request.function.has_windows:
        return "rolling"
    usual = _usual_table(request.function)
    if request.function.job in _OF_STORED_MODELS:
        return usual
    return usual if RESULTS[usual].keys() >= set(request.keyed_columns) else "any_result"


def _result_fields() -> dict[str, dict[str, str]]:
    tables: dict[str, dict[str, str]] = {}
    for function in FUNCTIONS.values():
        if function.columns:
            fields = tables.setdefault(_usual_table(function), {PLACE: "BIGINT"})
            fields |= {name: results.sql_type(name) for name in function.columns}
    every = {name: kind for fields in tables.values() for name, kind in fields.items()}
    brought = ("target", *results.BROUGHT)
    tables["any_result"] = every | {name: results.sql_type(name) for name in brought}
    for job, names in _OF_STORED_MODELS.items():
        tables[f"{job}_result"] |= {name: results.sql_type(name) for name in names}
    return tables | {"rolling": {PLACE: "BIGINT", ESTIMATES: "DOUBLE[]", "n_obs": "BIGINT"}}


RESULTS = _result_fields()
DEVICES = {name: results.sql_type(name) for name in results.DEVICES}

SIGNATURES = {
    "plan": Signature(("VARCHAR", "VARCHAR"), "VARCHAR"),
    "open": Signature(("VARCHAR", "VARCHAR"), "BIGINT"),
    "feed": Signature(("BIGINT", "ANY"), "BIGINT"),  # the one aggregate
    "load": Signature(("BIGINT", "BIGINT"), "BIGINT"),
    "describe": Signature(("VARCHAR", "VARCHAR"), "BIGINT"),
    "keys_of": Signature(("VARCHAR", "VARCHAR"), "VARCHAR"),
    "scores_of": Signature(("VARCHAR",), "VARCHAR"),
    "predict": Signature(("BIGINT", "ANY"), "DOUBLE"),
    "predict_several": Signature(("BIGINT", "ANY"), "DOUBLE[]"),
    "wait": Signature(("BIGINT", "BIGINT"), "BIGINT"),
    # The second argument only makes the query wait.
    **{name: Signature(("BIGINT", "BIGINT"), fields) for name, fields in RESULTS.items()},
    "devices": Signature(("BIGINT", "BIGINT"), DEVICES),
}
