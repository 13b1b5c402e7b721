"""Run one call from Python: find the source, have it deliver its rows, return a Polars frame."""

import functools
import sys
from contextlib import closing
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa

from duckreg import jobs
from duckreg.columns.names import Names
from duckreg.columns.schemas import FEW_COLUMNS
from duckreg.errors import DuckregError
from duckreg.frontends.python.arrays import ArraySource, is_array
from duckreg.frontends.python.dask import DaskSource
from duckreg.frontends.python.moments import Moments, fit_moments
from duckreg.frontends.python.pandas import PandasSource
from duckreg.frontends.python.relations import RelationSource
from duckreg.frontends.python.sources import ArrowSource, PolarsSource, Source
from duckreg.limits import refusing_when_out_of_memory
from duckreg.models.stored import StoredModel
from duckreg.progress import Bar, Progress
from duckreg.request.functions import FUNCTIONS, Function
from duckreg.request.parse import parse
from duckreg.runtime import Runtime
from duckreg.scans.summary import Summary

_PLAIN = (str, int, float, bool, type(None))


def _is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module: if nobody has, nothing is of its types."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def as_source(value: Any, role: str = "source") -> Source:
    if isinstance(value, pl.DataFrame | pl.LazyFrame):
        return PolarsSource(value)
    if _is_instance(value, "duckdb", "DuckDBPyRelation"):
        return RelationSource(value)
    if _is_instance(value, "pandas", "DataFrame"):
        return PandasSource(value)
    if _is_instance(value, "dask.dataframe", "DataFrame"):
        return DaskSource(value)
    if hasattr(value, "__arrow_c_stream__") and not isinstance(value, pl.Series | pa.ChunkedArray):
        return ArrowSource(value)
    if role == "source" and (is_array(value) or isinstance(value, ArraySource)):
        return value if isinstance(value, ArraySource) else ArraySource(value)
    arrays = " A NumPy array or a torch tensor also serves." if role == "source" else ""
    raise DuckregError(
        f"{role} must be a Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask "
        f"DataFrame, but got {type(value).__name__}. For a file, use polars.scan_parquet.{arrays}"
    )


def read_model(model: Source) -> StoredModel:
    return StoredModel(model.table(), Runtime.start("cpu", None, Progress()))


def _recalled_task(
    function: Function, arguments: dict[str, Any], source: Source
) -> jobs.Task | None:
    """A loop makes the same call on many small frames, so one of plain values is planned once."""
    if len(source.names) > FEW_COLUMNS or "model" in function.required:
        return None
    plain = {name: tuple(own) if type(own) is list else own for name, own in arguments.items()}
    for own in plain.values():
        if type(own) not in _PLAIN and not (type(own) is tuple and set(map(type, own)) == {str}):
            return None
    return _task(function.name, tuple(source.names), source.resident, **plain)


@functools.lru_cache(64, typed=True)
def _task(function: str, names: tuple[str, ...], resident: bool, /, **arguments: Any) -> jobs.Task:
    task = jobs.prepare(parse(FUNCTIONS[function], arguments), Names(names))
    return replace(task, resident=resident)


def run(function: Function, data: Any, arguments: dict[str, Any]) -> pl.DataFrame | Moments:
    with closing(Bar()) as bar, refusing_when_out_of_memory():
        if isinstance(data, Moments):
            request = parse(function, arguments)
            return fit_moments(data, request, Runtime.start(request.options.device, None, bar))
        source = as_source(data)
        if isinstance(source, PolarsSource):
            source = source.with_expressions(arguments)
        elif isinstance(source, ArraySource):
            source.take_vectors(arguments)
        recalled = _recalled_task(function, arguments, source)
        request = parse(function, arguments) if recalled is None else recalled.request
        runtime = Runtime.start(request.options.device, source.threads, bar)
        bar.begin("reading", "rows", source.rows)
        stored = as_source(arguments["model"], "model") if "model" in arguments else None
        model = None if stored is None else read_model(stored)
        task = recalled or jobs.prepare(request, Names(source.names), model)
        if isinstance(source, ArraySource) and model is not None:
            source.require_width(task.reads)
        if function.adds_a_column:
            if isinstance(source, ArraySource):  # whose columns would have to be copied
                return _result(source, task, runtime)
            if isinstance(source, DaskSource):
                return as_source(source.predicted(task)).collect()
            frame = source.collect()
            return frame.hstack(_result(PolarsSource(frame), task, runtime))
        task = task if task.resident == source.resident else replace(task, resident=source.resident)
        result = _result(source, task, runtime)
        if isinstance(result, Summary):
            return Moments(result)
        if stored is not None and model is not None:
            keys = [name for name in model.table.keys if name not in task.keys]
            result = stored.with_own_types(result, keys) if keys else result
        return source.with_own_types(result, task.keys) if task.keys else result


def run_on_partitions(data: Any, arguments: dict[str, Any]) -> Any:
    if not isinstance(source := as_source(data), DaskSource):
        raise DuckregError(
            f"source must be a Dask DataFrame, but got {type(data).__name__}. Use predict, or "
            "to_polars for a LazyFrame."
        )
    request = parse(FUNCTIONS["predict"], arguments)
    model = read_model(as_source(arguments["model"], "model"))
    return source.predicted(jobs.prepare(request, Names(source.names), model))


def _result(source: Source, task: jobs.Task, runtime: Runtime) -> Any:
    columns, batches = source.open(task.reads)
    job = jobs.start(task, columns, runtime)
    with closing(job), closing(batches):
        source.deliver(job, batches)
        job.end_scan()
        return job.finish()
