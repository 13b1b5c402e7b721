"""Fit a batch of an expression's groups. Each gets what a fit on its rows alone would give."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg import jobs
from duckreg.columns.group_guards import guard_text_by_group
from duckreg.columns.names import Names
from duckreg.columns.numbers import Doubles, Numbers, Slopes, add_numbers
from duckreg.columns.requirements import require_number
from duckreg.columns.types import Column, Kind
from duckreg.errors import DuckregError
from duckreg.fits import tables
from duckreg.fits.compact import Models, as_structs, fit_models
from duckreg.frontends.polars_inputs import Batch, rolling_type, unused_name
from duckreg.frontends.python.run import run
from duckreg.frontends.python.sources import PolarsSource
from duckreg.jobs.fit import FitJob
from duckreg.limits import MAX_FOLDS, refusing_when_out_of_memory
from duckreg.problems.tall import TallDesigns
from duckreg.progress import Progress
from duckreg.request.functions import FUNCTIONS, SINGLE, Function
from duckreg.request.parse import parse
from duckreg.runtime import Runtime

# Every group of a fit has sums for all the levels in it. Past this many sums, fitting each half of
# the groups is worth its fixed cost, and keeps groups that share a batch from using up a limit.
_MOST_SUMS = 2**22


class _Fit:
    """One call of a fit, with a model for each group of a batch."""

    def __init__(self, batch: Batch, function: Function, options: Mapping[str, Any]) -> None:
        self._batch = batch
        self._request = parse(function, {**options, **batch.arguments})
        self._source = PolarsSource(batch.frame)
        self._runtime = Runtime.start(
            self._request.options.device, self._source.threads, Progress()
        )
        self._columns, self._rows = _opened(batch.frame)
        self._features: list[str] = batch.arguments["features"]

    def _solved(self, as_table: bool) -> tuple[np.ndarray, Models] | pl.DataFrame:
        """The groups that have rows and their models, if those are plain; or else the table."""
        request, options = self._request, self._request.options
        task = replace(jobs.prepare(request, Names(self._source.names)), resident=True)
        columns = {name: self._columns[name] for name in task.reads}
        with closing(jobs.start(task, columns, self._runtime)) as job:
            for rows in self._rows:
                job.update(rows)
            job.end_scan()
            signed_ols = request.function.penalty is None and request.signs.any
            more = request.looks_again or signed_ols or options.bound or options.offset is not None
            plain = request.function.form == SINGLE and not (as_table or more)
            if plain and isinstance(job, FitJob) and isinstance(job.designs, TallDesigns):
                assert job.designs.keys is not None
                groups = job.designs.keys.column(0).to_numpy()
                return groups, fit_models(job.designs, task.request)
            table: pl.DataFrame = job.finish()
            return table

    def _blank(self) -> Models:
        count, width = len(self._batch.sizes), len(self._features)
        has_errors = self._request.function.penalty is None
        return Models(
            intercept=np.full(count, np.nan),
            coefficients=np.full((count, width), np.nan),
            n_obs=np.zeros(count, np.int64),
            r2=np.full(count, np.nan),
            status=np.full(count, tables.NO_ROWS),
            std_errors=np.full((count, 1 + width), np.nan) if has_errors else None,
        )

    def _in_order(self, groups: np.ndarray, found: Models) -> Models:
        models = self._blank()
        for ours, theirs in zip(models, found, strict=True):
            if ours is not None:
                ours[groups] = theirs
        return models

    def _from_table(self, table: pl.DataFrame) -> Models:
        models, options = self._blank(), self._request.options
        group = table[self._batch.key].to_numpy()
        places = {name: 1 + k for k, name in enumerate(self._features)}
        term = table["feature"].replace_strict(places, default=0).fill_null(0).to_numpy()
        status = table["status"].replace_strict(tables._STATUSES, range(len(tables._STATUSES)))
        models.status[group] = tables.OK
        np.maximum.at(models.status, group, status.to_numpy())
        estimates = np.full((len(models.status), 1 + len(places)), np.nan)
        estimates[~models.failed, 0] = np.nan if options.absorb else 0.0
        estimates[group, term] = table["estimate"].to_numpy()
        models.n_obs[group], models.r2[group] = table["n_obs"].to_numpy(), table["r2"].to_numpy()
        if models.std_errors is not None:
            models.std_errors[group, term] = table["std_error"].to_numpy()
        return models._replace(intercept=estimates[:, 0], coefficients=estimates[:, 1:])

    def coefficients(self) -> pl.Series:
        if self._batch.frame.is_empty():
            return pl.Series(as_structs(self._blank()))
        solved = self._solved(as_table=False)
        return pl.Series(
            as_structs(
                self._from_table(solved)
                if isinstance(solved, pl.DataFrame)
                else self._in_order(*solved)
            )
        )

    def fitted(self) -> pl.Series:
        frame, options = self._batch.frame, self._request.options
        if frame.is_empty():
            return pl.Series(dtype=pl.Float64)
        solved = self._solved(as_table=bool(options.categorical) or options.missing == "impute")
        if isinstance(solved, pl.DataFrame):
            output = unused_name("fitted", frame.columns)
            scored = run(FUNCTIONS["predict"], frame, {"model": solved, "output": output})
            assert isinstance(scored, pl.DataFrame)
            return scored[output]
        models, numbers = self._in_order(*solved), Numbers(self._features, self._columns)
        # As in `predict`, an aliased feature counts for nothing, but must be present.
        slopes = np.where(np.isnan(models.coefficients), 0.0, models.coefficients)
        estimated = options.intercept | ~np.isnan(models.coefficients).all(1)
        intercepts, gaps = (
            np.where(estimated, models.intercept, np.nan),
            np.full_like(slopes, np.nan),
        )

        def predict(rows: pa.RecordBatch) -> np.ndarray:
            groups = np.require(rows.column(self._batch.key).to_numpy(), requirements="W")
            terms = Slopes(slopes, gaps, groups)
            return add_numbers(numbers, rows, terms, intercepts.take(groups), self._runtime)

        return self._column(predict)

    def residuals(self) -> pl.Series:
        target = Doubles(self._columns[self._batch.arguments["target"]], self._runtime)
        return self._column(target.read) - self.fitted()

    def _column(self, compute: Callable[[pa.RecordBatch], np.ndarray]) -> pl.Series:
        parts = [pl.Series(compute(rows), nan_to_null=True) for rows in self._rows]
        return pl.concat(parts) if parts else pl.Series(dtype=pl.Float64)


def _opened(frame: pl.DataFrame) -> tuple[dict[str, Column], list[pa.RecordBatch]]:
    columns, batches = PolarsSource(frame).open(frame.columns)
    return {column.name: column for column in columns}, [rows for rows in batches if len(rows)]


def _with_categories(batch: Batch, numbers_only: bool) -> Batch:
    """Guard the text, and list every category, which keeps the fit from guarding it again."""
    arguments, (columns, _) = batch.arguments, _opened(batch.frame.clear())
    require_number(columns[arguments["target"]], "target")
    declared = arguments.get("categorical", ())
    categories = [
        name
        for name in arguments["features"]
        if name in declared or columns[name].kind in (Kind.TEXT, Kind.ENUM)
    ]
    for name in categories:
        if numbers_only:
            raise DuckregError(
                f"coefficients takes numbers, but {name!r} is a category, whose levels need names. "
                "Fit the frame with by, which gives a row for each term."
            )
        if columns[name].kind == Kind.TEXT and name not in declared:
            guard_text_by_group(batch.frame[name].cast(pl.String), batch.frame[batch.key])
    return replace(batch, arguments=arguments | {"categorical": categories or None})


def _parts(batch: Batch, function: Function, options: Mapping[str, Any]) -> Iterator[Batch]:
    frame, arguments = batch.frame, batch.arguments
    levels = sum(frame[name].n_unique() for name in arguments["categorical"] or ())
    folds = options.get("folds") or (10 if function.form.chooses else 1)
    if "fold_column" in arguments:
        folds = frame[arguments["fold_column"]].n_unique()
    sums = len(batch.sizes) * folds * (2 + len(arguments["features"]) + levels) ** 2
    if len(batch.sizes) > 1 and (sums > _MOST_SUMS or folds > MAX_FOLDS):
        for half in batch.halves():
            yield from _parts(half, function, options)
    else:
        yield batch


def fit(batch: Batch, function: Function, options: Mapping[str, Any], result: str) -> pl.Series:
    """`result` is "coefficients" for each group, or "fitted" or "residuals" for each row."""
    with refusing_when_out_of_memory():
        batch = _with_categories(batch, numbers_only=result == "coefficients")
        fits = (_Fit(part, function, options) for part in _parts(batch, function, options))
        return pl.concat([getattr(each, result)() for each in fits])


def roll(batch: Batch, options: Mapping[str, Any]) -> pl.Series:
    """The columns of `rolling` after its keys, as a struct for each row."""
    function, arguments = FUNCTIONS["rolling"], {**options, **batch.arguments}
    request = parse(function, arguments)
    if batch.frame.is_empty():
        return pl.Series(dtype=rolling_type(request))
    table = run(function, batch.frame, arguments)
    assert isinstance(table, pl.DataFrame)
    return pl.DataFrame([table[name] for name in request.columns]).to_struct()
