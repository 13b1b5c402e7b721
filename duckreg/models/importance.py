"""`importance`: how much the loss rises when a feature's part of the score is its mean.

The first look at the rows finds those means, and the second the losses.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from duckreg.fits.families import Family
from duckreg.limits import require_memory
from duckreg.models.judging import Judge, Judged, groups_of
from duckreg.models.stored import StoredModel


def feature_names(model: StoredModel) -> list[str]:
    """In the order of `LinearScores.parts`."""
    return [*model.features, *(category.feature for category in model.categories)]


def new_sums(model: StoredModel) -> np.ndarray:
    """[V, features + 1, K]. The last counts rows."""
    (variants, groups), features = model.shape, len(feature_names(model))
    what = f"The importance of {features:,} features in {variants * groups:,} models"
    require_memory(200 * variants * groups * features, what, "Take fewer groups at a time.")
    return np.zeros((variants, features + 1, groups))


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


def _add(sums: np.ndarray, groups: np.ndarray, values: np.ndarray) -> None:
    sums += values.sum() if len(sums) == 1 else np.bincount(groups, values, len(sums))


def add_parts(judge: Judge, batch: pa.RecordBatch, sums: np.ndarray) -> None:
    for judged, groups, parts in _scored(judge, batch):
        own = sums[judged.variant]
        own[-1] += np.bincount(groups, minlength=own.shape[1])
        for feature, part in enumerate(parts):
            _add(own[feature], groups, part)


def add_rises(judge: Judge, batch: pa.RecordBatch, means: np.ndarray, sums: np.ndarray) -> None:
    family = judge.scores.model.family
    for (variant, actual, scores), groups, parts in _scored(judge, batch):
        losses = None if family is None else _losses(family, actual, scores)
        twice_errors = 2 * (actual - scores)
        for feature, part in enumerate(parts):
            mean = means[variant, feature]
            removed = part - (mean if len(mean) == 1 else mean[groups])
            if family is None:
                rises = removed * (twice_errors + removed)
            else:
                with np.errstate(invalid="ignore"):  # both losses may be infinite
                    rises = _losses(family, actual, scores - removed) - losses
            _add(sums[variant, feature], groups, rises)


def _losses(family: Family, actual: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The log loss of a binomial model, or else the deviance."""
    return family.deviance(actual, scores) / (2 if family.name == "binomial" else 1)
