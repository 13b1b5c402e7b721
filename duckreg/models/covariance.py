"""What a fit with `covariance` stores, and the intervals that follow from it."""

import weakref

import numpy as np
from scipy import special

from duckreg.errors import DuckregError
from duckreg.models.linear import LinearScores, Rows
from duckreg.models.stored import StoredModel
from duckreg.request import results

# Rows are taken in blocks of about this many values, which stay in the cache.
_BLOCK_VALUES = 2**16


class Covariance:
    """The variance of a combination of terms sums the squares of its `roots`, with `signs`."""

    def __init__(self, model: StoredModel) -> None:
        table = model.table
        roots = table.roots()
        self.estimates = table.typed("estimate").to_numpy()
        roots[np.isnan(self.estimates)] = 0.0  # an aliased term is fixed at 0
        # By row of the table. Row -1 stands for a term that a model lacks.
        self.roots = np.concatenate([roots, np.zeros((1, roots.shape[1]))])
        freedom, sigma, negatives = (
            table.typed(name).to_numpy().astype(float)[model.first_rows].reshape(model.shape)
            for name in ("df_resid", "sigma", "root_negatives")
        )
        self.signs = np.where(np.arange(roots.shape[1]) < negatives[..., None], -1.0, 1.0)
        self.sigma = sigma
        self.freedom = freedom if model.family is None else np.full(model.shape, np.inf)


_read: "weakref.WeakKeyDictionary[StoredModel, Covariance]" = weakref.WeakKeyDictionary()


def covariance_of(model: StoredModel, purpose: str) -> Covariance:
    if not model.table.has(*results.STORED_COVARIANCE):
        raise DuckregError(
            f"{purpose} needs the covariance of the estimates, which this model lacks. Use an "
            "unpenalised fit with covariance := true (in Python, covariance=True)."
        )
    if model not in _read:
        _read[model] = Covariance(model)
    return _read[model]


class Intervals:
    """Picklable, and shared by a call's threads."""

    def __init__(self, model: StoredModel, kind: str, confidence: float) -> None:
        if model.absorbs:
            raise DuckregError(
                "interval needs the errors of every term, and absorbed effects have none. "
                "Fit those columns as categories."
            )
        if kind == "prediction" and model.family is not None:
            raise DuckregError(
                f"interval 'prediction' is for least squares. A {model.family.name} model has "
                "'confidence' intervals for its mean."
            )
        covariance = covariance_of(model, "interval")
        self._roots, self._rows = covariance.roots, model.slot_rows()
        self._signs = covariance.signs
        self._noise = covariance.sigma**2 if kind == "prediction" else np.zeros(model.shape)
        self._quantile = special.stdtrit(covariance.freedom, 0.5 + confidence / 2)

    def reach(self, scores: LinearScores, rows: Rows, variant: int) -> np.ndarray:
        """Half of each row's interval, on the scale of the linear score."""
        size, width = rows.batch.num_rows, 1 + len(scores.model.features)
        numbers = np.array([np.ones(size), *scores.numbers(rows, variant)]).T
        scales, slots = list(scores.scales(rows, variant)), self._rows[variant]
        variance, step = np.empty(size), max(64, _BLOCK_VALUES // self._roots.shape[1])
        shared = self._roots[slots[0, :width]]
        for block in (slice(start, start + step) for start in range(0, size, step)):
            group = 0 if rows.unknown is None else rows.groups[block]
            if rows.unknown is None:
                total = numbers[block] @ shared
            else:
                total = np.zeros((len(numbers[block]), self._roots.shape[1]))
                for j in range(width):
                    total += numbers[block, j, None] * self._roots[slots[group, j]]
            for category, cells, scale in zip(
                scores.model.categories, rows.cells, scales, strict=True
            ):
                roots = self._roots[slots[group, category.first_slot + cells[block]]]
                total += roots if scale is None else roots * scale[block, None]
            variance[block] = np.einsum("ij,ij->i", total, total * self._signs[variant, group])
        variance = np.where(variance < 0, np.nan, variance) + self._noise[variant, rows.group]
        return self._quantile[variant, rows.group] * np.sqrt(variance)
