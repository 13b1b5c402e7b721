"""The jobs that compare a stored model with a target: `score` and `importance`."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.batches import RowStore
from duckreg.columns.keys import KeyIndex, PairIndex, TooManyKeys
from duckreg.columns.names import Names
from duckreg.columns.requirements import require_distinct_values
from duckreg.columns.types import Column, Kind
from duckreg.errors import DuckregError
from duckreg.fits.frames import column, text
from duckreg.fits.tables import ratio
from duckreg.jobs.apply import named_table
from duckreg.jobs.base import Job, Task
from duckreg.limits import MAX_GROUPS, require_memory
from duckreg.models import importance
from duckreg.models.inputs import model_inputs
from duckreg.models.judging import Judge, groups_of
from duckreg.models.outcomes import plan_outcomes
from duckreg.models.score import Tally, require_room_to_rank
from duckreg.models.stored import StoredModel
from duckreg.problems.design import no_rows
from duckreg.quoting import fold_case
from duckreg.request.parse import Request
from duckreg.request.results import RANK
from duckreg.runtime import Runtime
from duckreg.terms.expressions import columns_of


def _judge(task: Task, columns: Mapping[str, Column], runtime: Runtime) -> Judge:
    assert task.model is not None
    return Judge(task.model, task.inputs, task.outcomes, columns, runtime)


class _JudgingJob(Job):
    @classmethod
    def prepare(cls, request: Request, names: Names, model: StoredModel | None) -> Task:
        assert model is not None
        inputs, outcomes = model_inputs(model, names), plan_outcomes(model, request, names)
        by = [names.find(name, "by") for name in request.slices]
        if request.by_step and not model.has_steps:
            raise DuckregError(
                "by 'step' means the steps of a path, which this model lacks. "
                "To slice by the source's own column, rename it."
            )
        if model.targets is not None and "target" in map(fold_case, by):
            raise DuckregError(
                "The result would have two columns named 'target'. Rename the slice."
            )
        options = replace(request.options, by=(*by, *["step"] * request.by_step))
        targets = (name for outcome in outcomes for name in columns_of(outcome.expression))
        reads = list(dict.fromkeys([*inputs.values(), *targets, *by]))
        return Task(replace(request, options=options), reads, by, model, inputs, outcomes=outcomes)

    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        super().__init__(task, columns, runtime)
        self._judge = _judge(task, columns, runtime)
        self._model = self._judge.scores.model


class Scores(NamedTuple):
    """What one job has found."""

    tallies: dict[int, Tally]
    slices: pa.RecordBatch | None
    cells: np.ndarray  # [2, cells]: each one's slice, and its group or else -1
    other_levels: list[set[str]]


class ScoreJob(_JudgingJob):
    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        super().__init__(task, columns, runtime)
        for name in task.keys:
            require_distinct_values(columns[name])
        enums = [name for name in task.keys if columns[name].kind == Kind.ENUM]
        self._slices = KeyIndex(task.keys, runtime, enums, MAX_GROUPS) if task.keys else None
        self._pairs = PairIndex(runtime)  # of a slice, and a group counted from 1
        self._tallies = {variant: Tally(self._model.family) for variant in self._judge.variants}
        self._slice_names: pa.RecordBatch | None = None

    def _cells(self) -> np.ndarray:
        if self._slices is None:
            groups = np.arange(self._model.shape[1])
            return np.array([0 * groups, groups])
        return np.array([self._pairs.first, self._pairs.second - 1])

    def _slices_of(self, batch: pa.RecordBatch) -> np.ndarray:
        assert self._slices is not None
        try:
            return self._slices.encode(batch)
        except TooManyKeys:
            raise DuckregError(f"by makes over {MAX_GROUPS:,} slices, the limit.") from None

    def _grow(self) -> None:
        cells = self._model.shape[1] if self._slices is None else self._pairs.size
        rows = cells * len(self._tallies)
        size = rows * self.runtime.bytes_per_result_row
        require_memory(size, f"A result of {rows:,} rows", "Use fewer slices or steps.")
        require_room_to_rank(sum(tally.ranked_rows for tally in self._tallies.values()))
        for tally in self._tallies.values():
            tally.grow(cells)

    def update(self, batch: pa.RecordBatch) -> None:
        for block in self._judge.blocks(batch):
            rows = self._judge.scores.read(block)
            cells = groups_of(rows)
            if self._slices is not None:
                groups = cells + 1 if rows.unknown is None else np.where(rows.unknown, 0, cells + 1)
                cells = self._pairs.encode(self._slices_of(block), groups)
            self._grow()
            for variant, actual, scores in self._judge.judged(block, rows):
                self._tallies[variant].add(cells, actual, scores)

    def part(self) -> Scores:
        slices = self._slices.values() if self._slices is not None and self._pairs.size else None
        return Scores(self._tallies, slices, self._cells(), self._judge.other_levels)

    def merge(self, *parts: Scores) -> None:
        for tallies, slices, (own_slices, cells), other_levels in parts:
            self._judge.note_levels(other_levels)
            if slices is not None:
                cells = self._pairs.encode(self._slices_of(slices)[own_slices], cells + 1)
            self._grow()
            for variant, tally in tallies.items():
                self._tallies[variant].merge(tally, cells)

    def end_scan(self) -> None:
        self._grow()
        if self._slices is not None:
            if not self._pairs.size:
                raise no_rows()
            self._slice_names = self._slices.values()

    def rename_groups(self, rename: Callable[[pa.RecordBatch], pa.RecordBatch]) -> None:
        if self._slice_names is not None:
            self._slice_names = rename(self._slice_names)

    def finish(self) -> pl.DataFrame:
        model, (slices, groups) = self._model, self._cells()
        variants = np.array(list(self._tallies))[:, None]
        models = (variants * model.shape[1] + groups).ravel()
        shown = np.flatnonzero(
            np.tile(groups >= 0, len(variants)) & (model.first_rows[models] >= 0)
        )
        measures = [tally.measures(len(groups)) for tally in self._tallies.values()]
        columns = {
            name: column(name, np.concatenate([own[name] for own in measures])[shown])
            for name in measures[0]
        }
        naming = {}
        if self._slice_names is not None:
            keys = self._slice_names.take(slices[shown % len(groups)])
            naming = dict(zip(keys.schema.names, keys.columns, strict=True))
        steps = model.is_path or self.task.request.by_step
        return named_table(naming | model.naming(models[shown], steps, naming.keys()), columns)

    def sibling(self) -> "ScoreJob":
        return ScoreJob(self.task, self.columns, self.runtime.on_one_thread())


def _rises(
    task: Task,
    columns: Mapping[str, Column],
    means: np.ndarray,
    batches: Iterable[pa.RecordBatch],
    runtime: Runtime,
) -> np.ndarray:
    judge, sums = _judge(task, columns, runtime), np.zeros_like(means)
    for batch in batches:
        importance.add_rises(judge, batch, means, sums)
    return sums


class Contributions(NamedTuple):
    sums: np.ndarray
    other_levels: list[set[str]]


class ImportanceJob(_JudgingJob):
    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        super().__init__(task, columns, runtime)
        self._model.require_one_step()
        self._sums = importance.new_sums(self._model)
        self.store: RowStore = RowStore(task.resident)

    def update(self, batch: pa.RecordBatch) -> None:
        importance.add_parts(self._judge, batch, self._sums)
        self.store.add(batch)

    def part(self) -> Contributions:
        return Contributions(self._sums, self._judge.other_levels)

    def merge(self, *parts: Contributions) -> None:
        for sums, other_levels in parts:
            self._judge.note_levels(other_levels)
            self._sums += sums

    def _second_look(self, means: np.ndarray) -> np.ndarray:
        look, runtime = functools.partial(_rises, self.task, self.columns, means), self.runtime
        held, alone = self.store.in_memory, runtime.on_one_thread()

        def look_at_share(share: int) -> np.ndarray:
            own = (batch[slice(*_share(len(batch), share, count))] for batch in held)
            return look(own, alone)

        count = len(runtime.split(sum(map(len, held)), 100_000))
        parts = runtime.map(look_at_share, range(count))
        if self.store.has_spilled:
            parts.append(look(self.store.spilled(), runtime))
        return np.sum(parts + (self.elsewhere(look) if self.elsewhere else []), 0)

    def finish(self) -> pl.DataFrame:
        model, rows = self._model, self._sums[:, -1:]
        rises = ratio(self._second_look(ratio(self._sums[:, :-1], rows)), rows) + 0.0
        wanted = np.isin(np.arange(model.shape[0]), self._judge.variants).repeat(model.shape[1])
        models = np.flatnonzero(wanted & (model.first_rows >= 0))
        names = importance.feature_names(model)
        variants, groups = np.divmod(models, model.shape[1])
        alphabetical = np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
        rises = rises[variants, :, groups][:, alphabetical]
        order = np.argsort(-rises, 1, kind="stable")
        columns = {
            "feature": text(names, alphabetical[order].ravel()),
            "importance": column("importance", np.take_along_axis(rises, order, 1).ravel()),
            "n_obs": column("n_obs", rows[variants, 0, groups].repeat(len(names))),
        }
        if model.is_numbered:
            columns[RANK] = pa.array(np.tile(np.arange(len(names)), len(models)))
        return named_table(model.naming(models.repeat(len(names))), columns)

    def close(self) -> None:
        self.store.close()

    def sibling(self) -> "ImportanceJob":
        job = ImportanceJob(self.task, self.columns, self.runtime.on_one_thread())
        job.store = self.store
        return job


def _share(rows: int, share: int, count: int) -> tuple[int, int]:
    return rows * share // count, rows * (share + 1) // count
