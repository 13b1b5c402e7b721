"""Fit a batch of an expression's groups. Each gets what a fit on its rows alone would give."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from duckreg import jobs
from duckreg.columns.batches import concatenate
from duckreg.columns.group_guards import guard_text_by_group
from duckreg.columns.names import Names
from duckreg.columns.numbers import Doubles, Numbers, Slopes, add_numbers
from duckreg.columns.requirements import require_number
from duckreg.columns.types import Kind
from duckreg.errors import DuckregError
from duckreg.fits import tables
from duckreg.fits.compact import Models, as_structs, fit_models
from duckreg.frontends.polars.inputs import Batch, Result, unused_name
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
    """One call of a fit, with a model for each group of a batch that has some rows."""

    def __init__(self, batch: Batch, function: Function, options: Mapping[str, Any]) -> None:
        self._batch, source = batch, PolarsSource(batch.frame)
        request = parse(function, {**options, **batch.arguments})
        self._task = replace(jobs.prepare(request, Names(source.names)), resident=True)
        self._request, self._features = self._task.request, batch.arguments["features"]
        self._runtime = Runtime.start(request.options.device, source.threads, Progress())
        self._columns, rows = source.open(batch.frame.columns)
        self._rows = concatenate(list(rows))

    @contextmanager
    def _scanned(self) -> Iterator[jobs.Job]:
        with closing(jobs.start(self._task, self._columns, self._runtime)) as job:
            job.update(self._rows)
            job.end_scan()
            yield job

    def _is_plain(self) -> bool:
        """Whether `fit_models` can do without a model table."""
        request, options = self._request, self._request.options
        signed_ols = request.function.penalty is None and request.signs.any
        more = request.looks_again or options.bound or options.offset is not None
        return request.function.form == SINGLE and not (signed_ols or more or options.categorical)

    def models(self, with_errors: bool = True) -> Models:
        request, models = self._request, _no_models(self._batch, self._request.function)
        with self._scanned() as job:
            designs = job.designs if self._is_plain() and isinstance(job, FitJob) else None
            if not isinstance(designs, TallDesigns):
                return self._read_table(job.finish(), models)
            if request.function.penalty is None and not with_errors:
                unpenalised = replace(request.options, penalty=0.0)
                request = replace(request, function=FUNCTIONS["ridge"], options=unpenalised)
            assert designs.keys is not None
            groups = designs.keys.column(0).to_numpy()
            for ours, found in zip(models, fit_models(designs, request), strict=True):
                if ours is not None and found is not None:
                    ours[groups] = found
        return models

    def _read_table(self, table: pl.DataFrame, models: Models) -> Models:
        group, statuses = table[self._batch.key].to_numpy(), tables.STATUSES
        places = {name: 1 + k for k, name in enumerate(self._features)}
        term = table["feature"].replace_strict(places, default=0).fill_null(0).to_numpy()
        status = table["status"].replace_strict(statuses, range(len(statuses)))
        models.status[group] = tables.OK
        np.maximum.at(models.status, group, status.to_numpy())
        estimates = np.full((len(models.status), 1 + len(places)), np.nan)
        estimates[~models.failed, 0] = np.nan if self._request.options.absorb else 0.0
        estimates[group, term] = table["estimate"].to_numpy()
        models.n_obs[group], models.r2[group] = table["n_obs"].to_numpy(), table["r2"].to_numpy()
        if models.std_errors is not None:
            models.std_errors[group, term] = table["std_error"].to_numpy()
        return models._replace(intercept=estimates[:, 0], coefficients=estimates[:, 1:])

    def fitted(self) -> np.ndarray:
        """NaN where there is no prediction."""
        frame, sizes, options = self._batch.frame, self._batch.sizes, self._request.options
        if not self._is_plain() or options.missing == "impute":
            with self._scanned() as job:
                arguments = {"model": job.finish(), "output": unused_name("fitted", frame.columns)}
            scored = run(FUNCTIONS["predict"], frame, arguments)
            assert isinstance(scored, pl.DataFrame)
            return scored.to_series(-1).to_numpy()
        # As in `predict`, an aliased feature counts for nothing, but must be present.
        models = self.models(with_errors=False)
        aliased, groups = np.isnan(models.coefficients), frame[self._batch.key]
        slopes = np.where(aliased, 0.0, models.coefficients)
        terms = Slopes(slopes, np.full_like(slopes, np.nan), groups.to_numpy(writable=True))
        intercepts = np.where(options.intercept | ~aliased.all(1), models.intercept, np.nan)
        numbers = Numbers(self._features, self._columns)
        return add_numbers(numbers, self._rows, terms, intercepts.repeat(sizes), self._runtime)

    def residuals(self) -> np.ndarray:
        fitted, name = self.fitted(), self._batch.arguments["target"]
        target = Doubles(self._columns[name], self._runtime).read(self._rows)
        return np.subtract(target, fitted, out=target)


def _no_models(batch: Batch, function: Function) -> Models:
    count, width = len(batch.sizes), len(batch.arguments["features"])
    return Models(
        intercept=np.full(count, np.nan),
        coefficients=np.full((count, width), np.nan),
        n_obs=np.zeros(count, np.int64),
        r2=np.full(count, np.nan),
        status=np.full(count, tables.NO_ROWS),
        std_errors=np.full((count, 1 + width), np.nan) if function.penalty is None else None,
    )


def _with_categories(batch: Batch, numbers_only: bool) -> Batch:
    """Guard the text, and list every category, which keeps the fit from guarding it again."""
    arguments, frame = batch.arguments, batch.frame
    if "categorical" not in arguments and all(kind.is_numeric() for kind in frame.dtypes):
        return batch
    columns = PolarsSource(frame.clear()).open(frame.columns)[0]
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
            guard_text_by_group(frame[name].cast(pl.String), frame[batch.key])
    return replace(batch, arguments=arguments | {"categorical": categories or None})


def _parts(batch: Batch, function: Function, options: Mapping[str, Any]) -> Iterator[Batch]:
    frame, arguments = batch.frame, batch.arguments
    levels = sum(frame[name].n_unique() for name in arguments.get("categorical") or ())
    folds = options.get("folds") or (10 if function.form.chooses else 1)
    if "fold_column" in arguments:
        folds = frame[arguments["fold_column"]].n_unique()
    sums = len(batch.sizes) * folds * (2 + len(arguments["features"]) + levels) ** 2
    if len(batch.sizes) > 1 and (sums > _MOST_SUMS or folds > MAX_FOLDS):
        for half in batch.halves():
            yield from _parts(half, function, options)
    else:
        yield batch


def _fit_part(
    batch: Batch, function: Function, options: Mapping[str, Any], result: Result
) -> pl.Series:
    fit = None if batch.frame.is_empty() else _Fit(batch, function, options)
    if result == "coefficients":
        return pl.Series(as_structs(_no_models(batch, function) if fit is None else fit.models()))
    if fit is None:
        return pl.Series(dtype=pl.Float64)
    return pl.Series(fit.fitted() if result == "fitted" else fit.residuals(), nan_to_null=True)


def fit(batch: Batch, function: Function, options: Mapping[str, Any], result: Result) -> pl.Series:
    """The coefficients of each group, or a value for each row."""
    with refusing_when_out_of_memory():
        parts = _parts(_with_categories(batch, result == "coefficients"), function, options)
        return pl.concat([_fit_part(part, function, options, result) for part in parts])


def roll(batch: Batch, options: Mapping[str, Any], dtype: pl.Struct) -> pl.Series:
    """Some columns of `rolling`, as a struct for each row."""
    if batch.frame.is_empty():
        return pl.Series(dtype=dtype)
    table = run(FUNCTIONS["rolling"], batch.frame, {**options, **batch.arguments})
    assert isinstance(table, pl.DataFrame)
    return pl.DataFrame([table[field.name] for field in dtype.fields]).to_struct()
