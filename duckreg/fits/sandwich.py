"""Robust and clustered errors, from a second look at the rows that the fit was made on."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from duckreg.columns.guards import guard_order
from duckreg.columns.values import decoded, sort_order
from duckreg.errors import DuckregError
from duckreg.fits import scores
from duckreg.fits.inference import Meat
from duckreg.fits.ols import LeastSquares
from duckreg.fits.scores import ClusterScores, Residuals, RowScores
from duckreg.fits.tables import ratio
from duckreg.limits import require_memory
from duckreg.problems.design import BATCH_VALUES, Design
from duckreg.problems.tall import TallDesigns, factor_slots
from duckreg.request.options import Options
from duckreg.scans.levelled import GROUP, cluster_ways
from duckreg.scans.replay import Replay
from duckreg.scans.sums import Sums
from duckreg.solvers.linalg import EPSILON, diagonal

_CACHED_VALUES = 2**17

_LEVERAGE_POWER = {"hc2": 1, "hc3": 2}

# The rounding of a residual as a share of its parts, and of a variance as a share of its parts.
_RESIDUAL_ERROR, _VARIANCE_ERROR = 64 * EPSILON, 256 * EPSILON

# Residuals that cancel within each cluster leave less than this share of the classical variance.
_CANCELLED = 1e-16

# Gives the scores of the clusters that some columns make.
Totals = Callable[[Sequence[str]], ClusterScores]


class SecondLook:
    def __init__(self, designs: TallDesigns, replay: Replay | None, options: Options) -> None:
        """Without a `replay`, a subclass must score the rows."""
        self._designs, self._replay, self._options = designs, replay, options
        self._runtime, self._slots = designs.runtime, designs.totals.slots
        require_memory(
            80 * len(designs.kept) * self._slots**2,
            f"Robust errors for {len(designs.kept):,} groups",
            "Use fewer groups or terms.",
        )

    def __call__(self, groups: np.ndarray, design: Design, solved: LeastSquares) -> Meat:
        """`groups` must list every group."""
        self._groups, self._position = groups, np.argsort(groups)
        residuals = self._residuals(design, solved)
        freedom, errors = design.rows - solved.rank, self._options.errors
        rows = design.observations
        self._runtime.progress.begin("errors", "rows", int(self._designs.totals.seen.sum()))
        parts = design.loss.lengths.cpu().numpy()
        parts = parts[:, -1] + (np.abs(solved.fit.coefficients[:, 0]) * parts[:, :-1]).sum(1)
        rounding, blind, correction = (_RESIDUAL_ERROR * parts) ** 2, None, np.ones(len(groups))
        if self._designs.layout.cluster:
            totals = self._score_clusters(residuals)
            matrix, sizes, clusters = (
                self._lagged(totals) if errors == "hac" else self._clustered(totals, design)
            )
            rounding = ratio(rounding, clusters) + _CANCELLED * ratio(solved.fit.rss[:, 0], freedom)
            if errors == "hac":
                freedom = np.minimum(freedom, clusters - 1)
            else:
                correction = ratio(rows - 1, self._clustered_freedom(design, freedom))
                freedom = clusters - 1
        else:
            matrix, blind = self._by_row(residuals)
            sizes, rounding = diagonal(matrix), ratio(rounding, rows)
            correction = ratio(rows, freedom) if errors == "hc1" else correction
        matrix *= torch.from_numpy(correction)[:, None, None]
        floor = torch.from_numpy(rounding)[:, None] + _VARIANCE_ERROR * sizes
        device = design.loss.device
        blind = None if blind is None else blind.to(device)
        return Meat(matrix.to(device), freedom, floor.to(device), blind)

    def _score_rows(self, residuals: Residuals) -> list[RowScores]:
        assert self._replay is not None
        return self._replay.run(functools.partial(scores.score_rows, residuals))

    def _score_clusters(self, residuals: Residuals) -> Totals:
        assert self._replay is not None
        found = self._replay.run(functools.partial(scores.score_clusters, residuals))
        parts = [part for part in found if part is not None]
        return lambda names: scores.totals_by(parts, names, self._designs.layout, self._runtime)

    def _clustered_freedom(self, design: Design, freedom: np.ndarray) -> np.ndarray:
        """The rows less the parameters that count against clustered errors."""
        return freedom

    def _residuals(self, design: Design, solved: LeastSquares) -> Residuals:
        designs, position = self._designs, self._position
        to_terms = designs.cells(designs.totals, self._groups).slot_map(design.intercept)
        residual = to_terms[:, -1] - (solved.fit.coefficients @ to_terms[:, :-1])[:, 0]
        constant = np.zeros((len(position), 1, self._slots))
        constant[:, 0, 0] = (
            np.nan_to_num(ratio(np.ones(1), np.sqrt(design.weight))) * design.shows_intercept
        )
        inverse = solved.triangle.inverse()
        whitened = (inverse @ inverse.new_tensor(to_terms[:, :-1])).cpu().numpy()
        whiten = np.concatenate([constant, whitened], 1)
        self._whiten = torch.from_numpy(whiten)
        power, shifts = _LEVERAGE_POWER.get(self._options.errors, 0), designs.totals.shift
        layout = designs.totals.layout
        return Residuals(
            layout, shifts[: len(position)], residual[position], whiten[position], power
        )

    def _by_row(self, residuals: Residuals) -> tuple[Tensor, Tensor | None]:
        """The meat, and the directions of the rows with a leverage of 1, if there are any."""

        def whitened(parts: Sequence[Sums]) -> Tensor:
            return self._whiten @ torch.from_numpy(factor_slots(scores.total(parts))[self._groups])

        found = self._score_rows(residuals)
        root, blind = whitened([part.meat for part in found]), [p.blind for p in found if p.blind]
        return root @ root.mT, whitened(blind) if blind else None

    def _owners(self, totals: ClusterScores) -> np.ndarray:
        """The place of each cluster's group."""
        if not self._designs.layout.by:
            return np.zeros(len(totals.scores), np.int64)
        return self._position[totals.keys.column(GROUP).to_numpy()]

    def _clustered(self, totals_by: Totals, design: Design) -> tuple[Tensor, Tensor, np.ndarray]:
        """The meat, the size of the diagonals that it is made of, and the fewest clusters.

        Two-way, the meat is first + second − both.
        """
        names, meats, counts = self._designs.layout.cluster, [], []
        for way in cluster_ways(names):
            totals = totals_by(way)
            own, owners = totals.scores, self._owners(totals)
            counts.append(np.bincount(owners, minlength=len(self._groups)).astype(float))
            meats.append(self._products(own, own, owners))
        fewest = np.min(counts, 0)
        for meat, count in zip(meats, counts, strict=True):
            count = count if design.absorbed is None else fewest  # as statsmodels, or as fixest
            meat *= torch.from_numpy(ratio(count, count - 1))[:, None, None]
        if self._designs.keys is None and fewest[0] < 2:
            raise DuckregError(
                f"cluster needs at least two clusters, but {names[np.argmin(counts)]!r} has one."
            )
        matrix = meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]
        return matrix, diagonal(torch.stack(meats)).sum(0), fewest

    def _lagged(self, totals_by: Totals) -> tuple[Tensor, Tensor, np.ndarray]:
        """As `_clustered`, for times. Each also meets earlier ones, with Bartlett's weights."""
        (name,) = self._designs.layout.cluster
        totals = totals_by([name])
        owners = self._owners(totals)
        if name not in self._designs.layout.enums:
            guard_order(name, decoded(totals.keys.column(name)), labels_allowed=False)
        order = sort_order([totals.keys.column(name)])
        order = order[np.argsort(owners[order], kind="stable")]
        own, owners = totals.scores[order], owners[order]
        times = np.bincount(owners, minlength=len(self._groups))
        lags = np.floor(4 * (times / 100) ** (2 / 9))
        lags = lags if self._options.lags is None else np.full_like(lags, self._options.lags)
        smoothed = own.copy()
        for lag in range(1, int(np.minimum(lags, times - 1).max(initial=0)) + 1):
            self._runtime.progress.advance()
            weight = np.maximum(1 - lag / (lags[owners[lag:]] + 1), 0) * (
                owners[lag:] == owners[:-lag]
            )
            smoothed[lag:] += 2 * weight[:, None] * own[:-lag]
        matrix = self._products(own, smoothed, owners)
        return (
            (matrix + matrix.mT) / 2,
            diagonal(self._products(own, own, owners)),
            times.astype(float),
        )

    def _products(self, left: np.ndarray, right: np.ndarray, owners: np.ndarray) -> Tensor:
        """Each group's sum of outer products, once whitened."""
        whiten, sides = self._whiten, (torch.from_numpy(left), torch.from_numpy(right))
        total = whiten.new_zeros((len(whiten), whiten.shape[1], whiten.shape[1]))
        if len(whiten) == 1:
            rows = max(1024, _CACHED_VALUES // self._slots)
            for first, second in zip(*(side.split(rows) for side in sides), strict=True):
                first = first @ whiten[0].T
                total[0].addmm_(first.T, first if right is left else second @ whiten[0].T)
            return total
        step = max(1, BATCH_VALUES // self._slots**2)
        pieces = (each.split(step) for each in (torch.from_numpy(owners), *sides))
        for owner, first, second in zip(*pieces, strict=True):
            own = whiten[owner]
            total.index_add_(0, owner, (own @ first[:, :, None]) * (own @ second[:, :, None]).mT)
        return total
