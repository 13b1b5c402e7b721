"""One running call of a table function: its job, and its result in the form that a plan unpacks."""

import functools
import time
from collections.abc import Sequence
from concurrent import futures
from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg import jobs
from duckreg.columns.names import Names, needed_columns
from duckreg.columns.types import Column, from_duckdb
from duckreg.columns.values import group_order
from duckreg.errors import DuckregError
from duckreg.frontends.sql.feeding import Feeding
from duckreg.frontends.sql.orders import Order, read_request
from duckreg.frontends.sql.plans import WHOLE_TYPES, key_field
from duckreg.frontends.sql.running import REPEATED, Abandoned
from duckreg.frontends.sql.schema import read_schema
from duckreg.frontends.sql.signatures import ESTIMATES, PLACE
from duckreg.jobs.apply import ModelRows, WaldTestJob
from duckreg.models.stored import StoredModel
from duckreg.problems.design import no_rows
from duckreg.progress import Progress
from duckreg.quoting import literal
from duckreg.request.functions import FUNCTIONS
from duckreg.request.parse import Request
from duckreg.request.results import SLICE
from duckreg.runtime import Runtime
from duckreg.threads import submit

# The query waits in turns, which start at `_TURN` seconds and lengthen so that they cover a day.
TURNS, _TURN, _GROWTH = 256, 0.05, 1 / 20

# A query that has not come back after this many seconds was probably interrupted, so solving stops.
# Should it come back after all, solving starts over.
_PATIENCE = 0.5

_FEW_VALUES = 2**18


class _Watch(Progress):
    deadline, closed = float("inf"), False

    def advance(self, count: int = 0) -> None:
        if self.closed or time.monotonic() > self.deadline:
            raise Abandoned


def _runtime(order: Order, request: Request) -> Runtime:
    runtime = Runtime.start(request.options.device, order.threads, _Watch())
    runtime.bytes_per_result_row = 520  # it is copied on its way into DuckDB
    return runtime


def _columns(schema: dict[str, str], names: list[str]) -> dict[str, Column]:
    return {name: from_duckdb(name, schema[name]) for name in names if name in schema}


def _names(schema: dict[str, str]) -> Names:
    return Names(list(schema), ignore_case=True)


class Call(Feeding):
    """Solves beside the query, which stays free to hear an interrupt."""

    def __init__(self, job: jobs.Job, order: Order) -> None:
        super().__init__(job, order.listens, order.time_zone)
        self.order, self._watch = order, cast(_Watch, job.runtime.progress)
        self._solving: futures.Future[pl.DataFrame] | None = None

    def end_scan(self, fed: int) -> None:
        # Under a lateral join, DuckDB feeds one call the rows of every outer row.
        if self.gather() != fed:
            raise DuckregError(REPEATED)
        self.job.end_scan()

    def _finish(self) -> pl.DataFrame:
        return self.job.finish()

    def wait(self, fed: int) -> bool:
        """Whether the result is ready after one more turn."""
        if self._solving is None:
            self._started = time.monotonic()
            self.end_scan(fed)
            if not self.job.task.request.iterates and fed * len(self.job.columns) < _FEW_VALUES:
                self._solving = futures.Future()  # waking another thread would take longer
                self._solving.set_result(self._finish())
        return self._solve_for(max(_TURN, (time.monotonic() - self._started) * _GROWTH))

    def _solve_for(self, seconds: float) -> bool:
        self._watch.deadline, end = float("inf"), time.monotonic() + seconds
        if self._solving is None or self._gave_up():
            self._solving = submit(self._finish)
        while not self._solving.done() and time.monotonic() < end:
            futures.wait([self._solving], _TURN)
            self.look_for_interrupt()
        self._watch.deadline = time.monotonic() + _PATIENCE
        return self._solving.done() and not self._gave_up()

    def _gave_up(self) -> bool:
        solving = self._solving
        return bool(solving and solving.done() and isinstance(solving.exception(), Abandoned))

    def result(self) -> pl.DataFrame:
        if self._solving is None:  # another copy of the plan has taken it
            raise DuckregError(REPEATED)
        while not self._solve_for(_TURN):
            pass
        return self._solving.result()

    def close(self) -> None:
        self._watch.closed = True
        self.failure = None  # its traceback would keep the job's memory until a collection
        super().close()
        self.job.close()


def _places(keys: pa.RecordBatch) -> pa.RecordBatch:
    lone_whole = keys.schema.names == [key_field(0, True)]
    return pa.record_batch(
        {PLACE: keys.column(0) if lone_whole else np.argsort(group_order(keys)) + 1}
    )


class FitCall(Call):
    """Its result names each group by its place among the keys, in their order."""

    def end_scan(self, fed: int) -> None:
        super().end_scan(fed)
        self.job.rename_groups(_places)


class RollingCall(Call):
    def _finish(self) -> pl.DataFrame:
        table = self.job.finish().sort(PLACE)
        counts = table.drop_in_place("n_obs")
        place, *estimates = table.get_columns()
        packed = pl.select(pl.concat_arr(estimates).arr.to_list()).to_series()
        return pl.DataFrame({PLACE: place, ESTIMATES: packed, "n_obs": counts})


class ScoreCall(Call):
    """Its result names each slice by its place among the slices' keys, in their order."""

    def end_scan(self, fed: int) -> None:
        super().end_scan(fed)
        self.job.rename_groups(
            lambda keys: pa.record_batch({SLICE: np.argsort(group_order(keys)) + 1})
        )


def _fed_keys(names: Sequence[str], schema: dict[str, str]) -> dict[str, str]:
    """The fields that a plan feeds for these keys, and their types."""
    keys = {}
    for place, name in enumerate(names):
        whole = schema[name] in WHOLE_TYPES
        keys[key_field(place, whole)] = "BIGINT" if whole else "BLOB"
    return keys


@functools.lru_cache(32)
def _fit_task(name: str, options: str, row_type: str) -> tuple[jobs.Task, dict[str, Column]]:
    schema = read_schema(row_type)
    task = jobs.prepare(read_request(name, options), _names(schema))
    keys = _fed_keys(task.request.options.by, schema)
    request = replace(task.request, options=replace(task.request.options, by=tuple(keys)))
    reads = [*needed_columns(request), *[PLACE] * request.function.has_windows]
    columns = _columns(schema | keys | {PLACE: "BIGINT"}, reads)
    return replace(task, request=request, reads=reads, keys=[PLACE]), columns


def start_fit(order: Order, row_type: str) -> Call:
    task, columns = _fit_task(order.name, order.options, row_type)
    job = jobs.start(task, columns, _runtime(order, task.request))
    return (RollingCall if task.request.function.has_windows else FitCall)(job, order)


def _require_planned_columns(request: Request, model: StoredModel) -> None:
    """A plan's columns are fixed before the model is read."""
    if request.function.adds_a_column and model.targets and not request.options.targets:
        listed = ", ".join(map(literal, list(dict.fromkeys(model.targets))[:20]))
        raise DuckregError(
            "model has the key target, and SQL must know a result's columns beforehand. "
            f"Name the targets to predict, as in targets := [{listed}]."
        )
    if request.function.job == "score" and model.is_path and not request.by_step:
        raise DuckregError(
            "model is a path, with each term more than once. To score every step, add "
            "by := 'step'. Otherwise keep one step."
        )


class ModelCall(Call):
    """Is fed a model table, and then starts the call that applies it."""

    def load(self, fed: int) -> None:
        self.end_scan(fed)
        self._model: StoredModel = self.job.finish()
        _require_planned_columns(self.job.task.request, self._model)

    def apply(self, schema: dict[str, str]) -> Call:
        if not schema:
            raise no_rows()
        task = jobs.prepare(self.job.task.request, _names(schema), self._model)
        keys = _fed_keys(list(dict.fromkeys(task.keys)), schema)
        task = replace(task, reads=[*task.reads, *keys], keys=list(keys))
        columns = _columns(schema | keys, task.reads)
        return ScoreCall(jobs.start(task, columns, _runtime(self.order, task.request)), self.order)


def start_call(order: Order, row_type: str) -> Call:
    """`row_type` is that of the model, if the function takes one."""
    applies = "model" in order.arguments
    if not applies and not FUNCTIONS[order.name].reads_a_model:
        return start_fit(order, row_type)
    schema = read_schema(row_type)
    request, kind = order.request(), ModelRows if applies else WaldTestJob
    task = kind.prepare(request, _names(schema), None)
    job = kind(task, _columns(schema, task.reads), _runtime(order, request))
    return (ModelCall if applies else Call)(job, order)
