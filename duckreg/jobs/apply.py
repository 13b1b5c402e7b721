"""The jobs that need a stored model and no target: `predict` and `wald_test`."""

from collections.abc import Mapping

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.batches import concatenate
from duckreg.columns.names import Names
from duckreg.columns.types import Column
from duckreg.columns.values import as_key, sort_order
from duckreg.errors import DuckregError
from duckreg.fits.frames import column, text
from duckreg.jobs.base import Job, Task
from duckreg.models.hypotheses import JOINT, wald_tests
from duckreg.models.inputs import model_inputs
from duckreg.models.linear import LinearScores
from duckreg.models.predict import Predictor, plan_outputs
from duckreg.models.stored import StoredModel
from duckreg.models.table import key_columns, model_columns
from duckreg.request.parse import Request
from duckreg.request.results import RANK
from duckreg.runtime import Runtime


def named_table(naming: Mapping[str, pa.Array], columns: Mapping[str, pa.Array]) -> pl.DataFrame:
    """Ordered by the columns that name its rows, and otherwise as it comes."""
    for name in naming.keys() & columns.keys():
        raise DuckregError(f"The result would have two columns named {name!r}. Rename that key.")
    table = pl.DataFrame(pa.record_batch(dict(columns)))
    if not naming:
        return table
    keys = pl.DataFrame([as_key(values, name) for name, values in naming.items()])
    return keys.hstack(table)[sort_order(list(naming.values()))]


class PredictJob(Job):
    """Its result is the new columns alone."""

    row_for_row = keeps_rows = True

    @classmethod
    def prepare(cls, request: Request, names: Names, model: StoredModel | None) -> Task:
        assert model is not None
        outputs = plan_outputs(model, request.options, names)
        inputs = model_inputs(model, names)
        # A model of an intercept alone still needs to know how many rows there are.
        reads = list(dict.fromkeys(inputs.values())) or list(names.all[:1])
        return Task(request, reads, [], model, inputs, outputs=outputs)

    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        super().__init__(task, columns, runtime)
        assert task.model is not None and task.outputs is not None
        scores = LinearScores(task.model, task.inputs, columns, runtime)
        self.predictor = Predictor(scores, task.outputs)
        self._parts: list[list[np.ndarray]] = []

    def update(self, batch: pa.RecordBatch) -> None:
        self._parts.append(self.predictor.predict(batch))

    def part(self) -> list[np.ndarray]:
        if len(self._parts) == 1:
            return self._parts[0]
        empty = [np.empty(0)] * len(self.predictor.outputs.names)
        return [np.concatenate(own) for own in zip(empty, *self._parts, strict=True)]

    def merge(self, *parts: list[np.ndarray]) -> None:
        self._parts += parts

    def finish(self) -> pl.DataFrame:
        columns = zip(self.predictor.outputs.names, self.part(), strict=True)
        return pl.DataFrame([pl.Series(name, own, nan_to_null=True) for name, own in columns])

    def sibling(self) -> "PredictJob":
        return PredictJob(self.task, self.columns, self.runtime.on_one_thread())


class ModelRows(Job):
    """Its source is a model table."""

    keeps_rows = True

    @classmethod
    def prepare(cls, request: Request, names: Names, model: StoredModel | None) -> Task:
        return Task(request, model_columns(names.all), key_columns(names.all))

    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        super().__init__(task, columns, runtime)
        self._batches: list[pa.RecordBatch] = []

    def update(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)

    def part(self) -> list[pa.RecordBatch]:
        return self._batches

    def merge(self, *parts: list[pa.RecordBatch]) -> None:
        self._batches += (batch for part in parts for batch in part)

    def model(self) -> StoredModel:
        batches = self._batches
        if not all(batch.schema.equals(batches[0].schema) for batch in batches):
            batches = [concatenate(batches)]
        return StoredModel(
            pa.Table.from_batches(batches) if batches else pa.table({}), self.runtime
        )

    def finish(self) -> StoredModel | pl.DataFrame:
        return self.model()


class WaldTestJob(ModelRows):
    def finish(self) -> pl.DataFrame:
        model, options = self.model(), self.task.request.options
        models, names = np.flatnonzero(model.first_rows >= 0), [*options.hypotheses, JOINT]
        tests = wald_tests(model, models, options.hypotheses, options.confidence)
        ranks = np.tile(np.arange(len(names)), len(models))
        columns = {"hypothesis": text(names, ranks)}
        columns |= {name: column(name, values.ravel()) for name, values in tests.items()}
        columns |= {RANK: pa.array(ranks)} if model.is_numbered else {}
        return named_table(model.naming(models.repeat(len(names))), columns)
