"""`importance`: how much the loss rises when a feature's part of the score is its mean.

For least squares the rise is a centred sum of products, which one look at the rows finds. Other
losses take a second look, once the means are known.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from duckreg.fits.families import Family
from duckreg.kernels.tallies import PRODUCTS, ROWS, SQUARES, SUMS, TOTAL, tally
from duckreg.limits import require_memory
from duckreg.models.judging import Judge, Judged, groups_of
from duckreg.models.score import by_cell
from duckreg.models.stored import StoredModel


def feature_names(model: StoredModel) -> list[str]:
    """In the order of `LinearScores.parts`."""
    return [*model.features, *(category.feature for category in model.categories)]


class Parts:
    """What the first look finds, by variant, feature and group."""

    def __init__(self, model: StoredModel) -> None:
        (variants, groups), features = model.shape, len(feature_names(model))
        what = f"The importance of {features:,} features in {variants * groups:,} models"
        require_memory(200 * variants * groups * features, what, "Take fewer groups at a time.")
        self.rows, self._mean_errors = np.zeros((2, variants, 1, groups))
        # With d for a part less its mean, and e for the error, a rise is the sum of d (d + 2 e).
        self.means, self.rises = np.zeros((2, variants, features, groups))

    def add(self, judge: Judge, batch: pa.RecordBatch) -> None:
        features, count = self.means.shape[1:]
        for (variant, actual, scores), groups, parts in _scored(judge, batch):
            errors, sums = actual - scores, np.zeros((1 + features, SUMS, count))
            shifts = np.full((1 + features, count), np.nan)
            for k, values in enumerate(itertools.chain([errors], parts)):
                tally(groups, values, errors, shifts[k], sums[k])
            rows, totals = sums[0, ROWS], sums[:, TOTAL]
            moved = totals / np.maximum(rows, 1)
            means = np.nan_to_num(shifts) + moved
            rises = sums[:, SQUARES] + 2 * sums[:, PRODUCTS] - totals * (moved + 2 * means[0])
            self._pool(variant, rows, means[0], means[1:], rises[1:])

    def merge(self, other: "Parts") -> None:
        self._pool(slice(None), other.rows, other._mean_errors, other.means, other.rises)

    def _pool(
        self,
        variants: int | slice,
        rows: np.ndarray,
        mean_errors: np.ndarray,
        means: np.ndarray,
        rises: np.ndarray,
    ) -> None:
        share = rows / np.maximum(self.rows[variants] + rows, 1)
        move, error_move = means - self.means[variants], mean_errors - self._mean_errors[variants]
        self.rises[variants] += rises + self.rows[variants] * share * move * (move + 2 * error_move)
        self.means[variants] += share * move
        self._mean_errors[variants] += share * error_move
        self.rows[variants] += rows


def _scored(
    judge: Judge, batch: pa.RecordBatch
) -> Iterator[tuple[Judged, np.ndarray, Iterator[np.ndarray]]]:
    """The rows that have both a target and a prediction, their groups, and the scores' parts."""
    for block in judge.blocks(batch):
        rows = judge.scores.read(block)
        for variant, actual, scores in judge.judged(block, rows):
            known = ~(np.isnan(actual) | np.isnan(scores))
            kept = slice(None) if known.all() else known
            parts = (part[kept] for part in judge.scores.parts(rows, variant))
            yield Judged(variant, actual[kept], scores[kept]), groups_of(rows)[kept], parts


def add_rises(judge: Judge, batch: pa.RecordBatch, means: np.ndarray, sums: np.ndarray) -> None:
    """The second look."""
    family = judge.scores.model.family
    assert family is not None
    for (variant, actual, scores), groups, parts in _scored(judge, batch):
        losses = _losses(family, actual, scores)
        for feature, part in enumerate(parts):
            mean = means[variant, feature]
            removed = part - (mean if len(mean) == 1 else mean.take(groups))
            with np.errstate(invalid="ignore"):  # both losses may be infinite
                rises = _losses(family, actual, scores - removed) - losses
            sums[variant, feature] += by_cell(groups, rises, len(mean))


def _losses(family: Family, actual: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The log loss of a binomial model, or else the deviance."""
    return family.deviance(actual, scores) / (2 if family.name == "binomial" else 1)
