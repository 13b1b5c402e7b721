"""`score`: a stored model's errors on rows that have both a target and a prediction."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns.numbers import Doubles
from duckreg.columns.requirements import require_number
from duckreg.columns.types import Column
from duckreg.fits.tables import column, ratio
from duckreg.models.predict import Predictor
from duckreg.models.stored import StoredModel
from duckreg.runtime import Runtime


class Tally(NamedTuple):
    """By model. The target is summed about one of its own values, so a constant has no spread."""

    shift: np.ndarray
    rows: np.ndarray
    total: np.ndarray
    squares: np.ndarray
    squared_errors: np.ndarray
    absolute_errors: np.ndarray


class Scorer:
    def __init__(
        self,
        model: StoredModel,
        predictor: Predictor,
        target: str,
        columns: Mapping[str, Column],
        runtime: Runtime,
    ) -> None:
        require_number(columns[target], "target")
        self._predictor, self._runtime = predictor, runtime
        self._target = Doubles(columns[target], runtime)
        self.tally = Tally(np.full(model.count, np.nan), *np.zeros((5, model.count)))

    def update(self, batch: pa.RecordBatch) -> None:
        predictions, groups = self._predictor.predict(batch)
        actual = self._target.read(batch)
        errors = actual - predictions
        scored = ~np.isnan(errors)
        errors, actual = errors[scored], actual[scored]
        groups = groups[scored] if len(groups) else np.zeros(len(errors), np.int64)
        shift, *all_sums = self.tally
        unset = np.isnan(shift)[groups]
        shift[groups[unset]] = actual[unset]
        actual -= shift[groups]
        for sums, values in zip(
            all_sums, (None, actual, actual**2, errors**2, np.abs(errors)), strict=True
        ):
            sums += np.bincount(groups, values, len(sums))
        self._runtime.progress.advance(batch.num_rows)

    def merge(self, other: Tally) -> None:
        ours = self.tally
        shift = np.where(np.isnan(ours.shift), other.shift, ours.shift)
        move = np.nan_to_num(other.shift - shift)
        total = other.total + other.rows * move
        self.tally = Tally(
            shift,
            ours.rows + other.rows,
            ours.total + total,
            ours.squares + other.squares + move * (other.total + total),
            ours.squared_errors + other.squared_errors,
            ours.absolute_errors + other.absolute_errors,
        )

    def measures(self, models: np.ndarray) -> dict[str, pa.Array]:
        _, rows, total, squares, rss, absolute = (sums[models] for sums in self.tally)
        measures = {
            "n_obs": rows,
            "r2": 1 - ratio(rss, squares - ratio(total**2, rows)),
            "rmse": np.sqrt(ratio(rss, rows)),
            "mae": ratio(absolute, rows),
        }
        return {name: column(name, values) for name, values in measures.items()}
