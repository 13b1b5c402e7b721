"""`predict`: the columns that a stored model adds to batches of rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns.names import Names
from duckreg.errors import DuckregError, repeated
from duckreg.models.covariance import Intervals
from duckreg.models.linear import LinearScores
from duckreg.models.stored import StoredModel
from duckreg.request.options import Options
from duckreg.request.results import prediction_columns


class Outputs(NamedTuple):
    names: list[str]
    variants: list[int]
    intervals: Intervals | None


def plan_outputs(model: StoredModel, options: Options, source: Names) -> Outputs:
    model.require_one_step()
    targets = options.targets or model.targets or ()
    variants = [model.variants_of(name, source.ignore_case)[0] for name in targets] or [0]
    names = prediction_columns(options.output, targets, options.interval is not None)
    for name in filter(source.get, names):
        raise DuckregError(f"The source already has a column {name!r}. Set output to another name.")
    for name in repeated(names):
        raise DuckregError(f"The result would have two columns named {name!r}. Set targets.")
    if options.interval is None:
        return Outputs(names, variants, None)
    return Outputs(names, variants, Intervals(model, options.interval, options.confidence))


class Predictor:
    def __init__(self, scores: LinearScores, outputs: Outputs) -> None:
        self.scores, self.outputs = scores, outputs

    def predict(self, batch: pa.RecordBatch) -> list[np.ndarray]:
        """A column for each of the outputs, with NaN for no value."""
        scores, intervals = self.scores, self.outputs.intervals
        variants = self.outputs.variants
        if len(batch) > (step := scores.block_rows(variants, intervals is not None)):
            parts = [self.predict(batch.slice(k, step)) for k in range(0, len(batch), step)]
            return [np.concatenate(column) for column in zip(*parts, strict=True)]
        rows, columns = scores.read(batch), []
        for variant, score in zip(variants, scores.scores(rows, variants), strict=True):
            columns.append(score)
            if intervals is not None:
                reach = intervals.reach(scores, rows, variant)
                columns += [score - reach, score + reach]
        family = scores.model.family
        return columns if family is None else list(map(family.mean, columns))

    def as_lists(self, batch: pa.RecordBatch) -> pa.Array:
        """Each row's outputs as one list."""
        matrix = np.stack(self.predict(batch), 1)
        ends = np.arange(len(matrix) + 1) * matrix.shape[1]
        return pa.LargeListArray.from_arrays(ends, pa.array(matrix.ravel(), from_pandas=True))
