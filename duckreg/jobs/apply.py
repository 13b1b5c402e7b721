"""The jobs that apply a stored model: `predict` and `score`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.names import Names
from duckreg.columns.types import Column
from duckreg.columns.values import group_order
from duckreg.fits.tables import keyed
from duckreg.jobs.base import Job, Task
from duckreg.models.predict import Predictor, check_output, model_inputs
from duckreg.models.score import Scorer, Tally
from duckreg.models.stored import StoredModel
from duckreg.request.parse import Request
from duckreg.runtime import Runtime


class PredictJob(Job):
    """Its result is the new column alone."""

    row_for_row = keeps_rows = True

    @classmethod
    def prepare(cls, request: Request, names: Names, model: StoredModel | None) -> Task:
        assert model is not None
        check_output(request.options.output, names)
        inputs = model_inputs(model, names)
        # A model of an intercept alone still needs to know how many rows there are.
        reads = list(dict.fromkeys(inputs.values())) or list(names.all[:1])
        return Task(request, reads, [], model, inputs)

    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        super().__init__(task, columns, runtime)
        assert task.model is not None
        self.predictor = Predictor(task.model, task.inputs, columns, runtime)
        self._predictions: list[np.ndarray] = []

    def update(self, batch: pa.RecordBatch) -> None:
        self._predictions.append(self.predictor.predict(batch)[0])

    def part(self) -> np.ndarray:
        parts = self._predictions
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])

    def merge(self, *parts: np.ndarray) -> None:
        self._predictions += parts

    def finish(self) -> pl.DataFrame:
        return pl.Series(self.task.request.options.output, self.part(), nan_to_null=True).to_frame()

    def sibling(self) -> "PredictJob":
        return PredictJob(self.task, self.columns, self.runtime.on_one_thread())


class ScoreJob(Job):
    @classmethod
    def prepare(cls, request: Request, names: Names, model: StoredModel | None) -> Task:
        assert model is not None
        inputs, target = (
            model_inputs(model, names),
            names.find(str(request.options.target), "target"),
        )
        request = replace(request, options=replace(request.options, target=target))
        reads = list(dict.fromkeys([*inputs.values(), target]))
        return Task(request, reads, model.key_names, model, inputs)

    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        super().__init__(task, columns, runtime)
        model, target = task.model, str(task.request.options.target)
        assert model is not None
        predictor = Predictor(model, task.inputs, columns, runtime)
        self._scorer = Scorer(model, predictor, target, columns, runtime)
        self.keys = model.keys  # what names each model in the result

    def update(self, batch: pa.RecordBatch) -> None:
        self._scorer.update(batch)

    def part(self) -> Tally:
        return self._scorer.tally

    def merge(self, *parts: Tally) -> None:
        for part in parts:
            self._scorer.merge(part)

    def finish(self) -> pl.DataFrame:
        order = group_order(self.keys)
        return keyed(self.keys, order, self._scorer.measures(order))

    def sibling(self) -> "ScoreJob":
        return ScoreJob(self.task, self.columns, self.runtime.on_one_thread())
