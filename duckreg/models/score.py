"""`score`: a stored model's errors on rows that have both a target and a prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from duckreg.fits.families import FAMILIES, Family
from duckreg.fits.tables import ratio
from duckreg.kernels.tallies import (
    ABSOLUTE_ERRORS,
    ROWS,
    SQUARED_ERRORS,
    SQUARES,
    SUMS,
    TOTAL,
    tally,
)
from duckreg.limits import require_memory

# A family's sums follow those of the kernel.
_DEVIANCE, _NULL = SUMS, SUMS + 1

# A ranked row, with the room that sorting it takes.
_RANKED_BYTES = 48


class Ranked(NamedTuple):
    """Rows that are kept for the area under the ROC curve."""

    cells: np.ndarray
    scores: np.ndarray
    events: np.ndarray


class Tally:
    """One variant's errors by cell: a group of the model's, in one slice of the source."""

    def __init__(self, family: Family | None) -> None:
        self._family = family
        self._shift, self._sums = np.empty(0), np.zeros((SUMS + 2, 0))
        self._ranked: list[Ranked] = []
        self.ranked_rows = 0

    def grow(self, cells: int) -> None:
        if (more := cells - len(self._shift)) > 0:
            more = max(more, len(self._shift) // 2)
            self._shift = np.append(self._shift, np.full(more, np.nan))
            self._sums = np.pad(self._sums, ((0, 0), (0, more)))

    def add(self, cells: np.ndarray, actual: np.ndarray, scores: np.ndarray) -> None:
        family = self._family
        if (gaps := np.isnan(actual) | np.isnan(scores)).any():
            cells, actual, scores = cells[~gaps], actual[~gaps], scores[~gaps]
        errors = actual - (scores if family is None else family.mean(scores))
        added, count = np.zeros_like(self._sums), len(self._shift)
        tally(cells, actual, errors, self._shift, added)
        if family is not None:
            added[_DEVIANCE] = by_cell(cells, family.deviance(actual, scores), count)
        if family is not None and family.name == "poisson":
            about_means = _poisson_deviance(actual, _means(added, self._shift).take(cells))
            added[_NULL] = by_cell(cells, about_means, count)
        self._sums = self._pooled(self._sums, added, self._shift)
        if family is not None and family.name == "binomial":
            self._keep(Ranked(cells.astype(np.int32), scores, actual == 1))

    def _pooled(self, first: np.ndarray, second: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """A null deviance is about its own rows' mean, and gains as that moves to the joint one."""
        both = first + second
        for own in (first, second) if self._family is FAMILIES["poisson"] else ():
            gain = _poisson_deviance(_means(own, shift), _means(both, shift))
            both[_NULL] += np.where(own[ROWS] > 0, own[ROWS] * gain, 0.0)
        return both

    def _keep(self, rows: Ranked) -> None:
        self._ranked.append(rows)
        self.ranked_rows += len(rows.cells)

    def merge(self, other: "Tally", cells: np.ndarray) -> None:
        """`cells` has our number for each of the other's."""
        other.grow(len(cells))
        theirs, their_shift = other._sums[:, : len(cells)].copy(), other._shift[: len(cells)]
        shift = np.where(np.isnan(self._shift[cells]), their_shift, self._shift[cells])
        move = np.nan_to_num(their_shift - shift)
        total = theirs[TOTAL] + theirs[ROWS] * move
        theirs[SQUARES] += move * (theirs[TOTAL] + total)
        theirs[TOTAL] = total
        self._shift[cells] = shift
        self._sums[:, cells] = self._pooled(self._sums[:, cells], theirs, shift)
        for rows in other._ranked:
            self._keep(rows._replace(cells=cells.astype(np.int32)[rows.cells]))

    def measures(self, count: int) -> dict[str, np.ndarray]:
        self.grow(count)
        sums, family = self._sums[:, :count], self._family
        rows, rss = sums[ROWS], sums[SQUARED_ERRORS]
        spread = sums[SQUARES] - ratio(sums[TOTAL] ** 2, rows)
        measures = {
            "n_obs": rows,
            "r2": 1 - ratio(rss, spread),
            "rmse": np.sqrt(ratio(rss, rows)),
            "mae": ratio(sums[ABSOLUTE_ERRORS], rows),
        }
        if family is None:
            return measures
        mean, binary = _means(sums, self._shift[:count]), family.name == "binomial"
        null = 2 * rows * (special.entr(mean) + special.entr(1 - mean)) if binary else sums[_NULL]
        null = np.where(spread > 0, null, np.nan)
        deviance = ratio(sums[_DEVIANCE], rows)
        return measures | {
            "r2": 1 - ratio(sums[_DEVIANCE], null),
            "log_loss": deviance / 2 if binary else np.full(count, np.nan),
            "auc": _areas(self._ranked, count),
            "deviance": deviance,
        }


def by_cell(cells: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return values.sum(keepdims=True) if count == 1 else np.bincount(cells, values, count)


def _means(sums: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return np.maximum(shift + ratio(sums[TOTAL], sums[ROWS]), 0.0)


def _poisson_deviance(target: np.ndarray, mean: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return FAMILIES["poisson"].deviance(target, np.log(mean))


def require_room_to_rank(rows: int) -> None:
    fix = "Score fewer rows, or fewer steps of a path."
    require_memory(_RANKED_BYTES * rows, f"Ranking {rows:,} predictions for auc", fix)


def _areas(parts: Sequence[Ranked], count: int) -> np.ndarray:
    """By cell: the chance that an event outscores another row, with ties counting half."""
    areas = np.full(count, np.nan)
    if parts:
        rows = pl.DataFrame(
            dict(zip(Ranked._fields, map(np.concatenate, zip(*parts, strict=True)), strict=True))
        )
        events = pl.col("events").cast(pl.Float64)
        sums = rows.group_by("cells").agg(
            ranks=(pl.col("scores").rank() * events).sum(), yes=events.sum(), no=(1 - events).sum()
        )
        cells, ranks, yes, no = (column.to_numpy() for column in sums)
        areas[cells] = ratio(ranks - yes * (yes + 1) / 2, yes * no)
    return areas
