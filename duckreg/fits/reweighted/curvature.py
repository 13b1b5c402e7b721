"""The Hessian of each problem, kept from the last look that summed it, and its quadratic model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from duckreg.fits.reweighted.problems import Problems, Seen, chosen
from duckreg.kernels import transform
from duckreg.problems.tall import Origin, TermSums
from duckreg.scans.sums import Sums, packed_size
from duckreg.solvers.loss import Gram


class Slope(NamedTuple):
    """Half the deviance of some problems, to first order about a model for each."""

    which: np.ndarray
    models: np.ndarray  # [n, 1 + P]
    by_slot: np.ndarray  # [n, slots]: minus the gradient
    pearson: np.ndarray  # [n]
    constant: np.ndarray  # [n]: the same for the constant
    terms: np.ndarray  # [n, P]: and for the terms, once the constant is at its best


class Curvature:
    def __init__(self, problems: Problems) -> None:
        self._problems, self.slots = problems, problems.rows.designs.totals.slots
        count, terms = problems.design.present.shape
        self._sums = self._empty(np.arange(count))
        # With a zero row for the target.
        self.matrix = problems.design.loss.matrix.new_zeros((count, terms + 1, terms + 1))
        self.weight = np.ones(count)  # the working weights' sum
        self.means = np.zeros((count, terms))  # under them, of the terms as a model sees them
        self.anchors = np.zeros((count, terms + 1))  # the models that gave those weights
        self.known = np.zeros(count, bool)
        self.own = np.zeros(count, bool)  # if so, it is exactly the Hessian at the anchor
        self.rough = np.zeros(count, bool)  # from a guess or a sample, and good for one step
        self.edition = np.zeros(count, np.int64)

    def _empty(self, which: np.ndarray) -> Sums:
        rows = self._problems.rows
        sums = Sums(rows.designs.layout, len(which), rows.designs.totals.slots)
        sums.shift[:] = rows.shifts[self._problems.groups[which]]
        return sums

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.matrix.device)

    def renew(self, which: np.ndarray, seen: Seen, kept: np.ndarray, own: np.ndarray) -> None:
        """Take the sums that were `seen` of the problems `which`, for those that are `kept`."""
        taken = np.flatnonzero(kept[seen.curved])
        if not len(taken):
            return
        places, problems, cells = which[seen.curved[taken]], self._problems, self._sums.cells
        cells.high[places], cells.low[places] = chosen(seen.high, taken), chosen(seen.low, taken)
        self.anchors[places], self.own[places] = seen.anchors[taken], own[seen.curved[taken]]
        places.sort()
        totals = cells.high[places[:, None], packed_size(np.arange(self.slots))]
        self.weight[places] = np.maximum(totals[:, 0], 1e-300)
        if problems.design.intercept:
            self.means[places] = problems.by_term(places, totals)[:, 1:] / self.weight[places, None]
        matrix = self._loss(places).matrix
        if len(places) == len(problems):
            self.matrix = matrix
        else:
            self.matrix[self.tensor(places)] = matrix
        self.known[places], self.rough[places] = True, False
        self.edition[places] += 1

    def origin(self, which: np.ndarray, target_unit: float = 0.0) -> Origin:
        """Terms are centred under the working weights, but their gaps are filled as ever."""
        moves, fills, units = (part[which] for part in self._problems.origin)
        moves[:, :-1] -= self.means[which] / np.where(units > 0, units, 1.0)[:, :-1]
        moves[:, -1], units[:, -1] = 0.0, target_unit
        return Origin(moves, fills, units)

    def _terms(self, sums: Sums, cells: np.ndarray, which: np.ndarray) -> TermSums:
        fills = self._problems.cell_fills
        return self._problems.rows.designs.cells(
            sums, cells, None if fills is None else fills[which]
        )

    def _loss(self, which: np.ndarray) -> Gram:
        terms = self._terms(self._sums, which, which)
        return terms.loss(self.origin(which), self._problems.design.intercept)

    def _gram(self, matrix: Tensor, exactly: Callable[[np.ndarray], Gram]) -> Gram:
        """`exactly` gives some of the same problems from their sums, should doubles not do."""

        def factor(
            some: np.ndarray, used: np.ndarray, ridge: np.ndarray, literal: bool
        ) -> np.ndarray:
            loss = exactly(some).literal() if literal else exactly(some)
            arguments = map(self.tensor, (np.arange(len(some)), used[:, :-1], ridge[:, :-1]))
            return loss.factor(*arguments).cpu().numpy()

        return Gram(matrix, factor)

    def hessian(self, which: np.ndarray) -> Gram:
        """As a loss whose target is 0."""
        return self._gram(self.of(which), lambda some: self._loss(which[some]))

    def of(self, which: np.ndarray) -> Tensor:
        return self.matrix if len(which) == len(self.matrix) else self.matrix[self.tensor(which)]

    def times(self, which: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The Hessian times vectors [n, P]."""
        padded = self.tensor(np.concatenate([coefficients, 0 * coefficients[:, :1]], 1))
        return (padded[:, None] @ self.of(which))[:, 0, :-1].cpu().numpy()

    def squares(self, which: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """[n]: the weighted squares of what steps [n, 1 + P] add to the scores."""
        moves = steps[:, 1:]
        level = steps[:, 0] + (moves * self.means[which]).sum(1)
        return np.abs((moves * self.times(which, moves)).sum(1)) + self.weight[which] * level**2

    def rounding(self, which: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """[n]: what `squares` would be if nothing cancelled, to which its error is proportional."""
        diagonal = self.matrix.diagonal(dim1=1, dim2=2)[:, :-1].cpu().numpy()[which]
        return (np.abs(diagonal) * steps[:, 1:] ** 2).sum(1)

    def typical_parts(self, which: np.ndarray, models: np.ndarray) -> np.ndarray:
        """[n]: the size of what adds up to a score that has weight, which sets its rounding."""
        spread = np.sqrt(self.rounding(which, models) / self.weight[which])
        return 1 + np.abs(models[:, 0]) + np.abs(models[:, 1:] * self.means[which]).sum(1) + spread

    def slope(
        self, which: np.ndarray, models: np.ndarray, descent: np.ndarray, pearson: np.ndarray
    ) -> Slope:
        pulls = self._problems.by_term(which, descent)
        centred = pulls[:, 1:] - self.means[which] * pulls[:, :1]
        return Slope(which, models, descent, pearson, pulls[:, 0], centred)

    def whole_step(self, slope: Slope, moves: np.ndarray) -> np.ndarray:
        """[n, 1 + P]: moves of the coefficients, after the constant's best move beside them."""
        level = slope.constant / self.weight[slope.which]
        return np.concatenate(
            [(level - (moves * self.means[slope.which]).sum(1))[:, None], moves], 1
        )

    def quadratic(self, slope: Slope) -> Gram:
        """The least-squares loss in the coefficients that has this slope and curvature.

        It is valid until the curvature is next renewed.
        """
        which, w = slope.which, slope.models[:, 1:]
        products = self.times(which, w) + slope.terms
        left = np.maximum(slope.pearson - slope.constant**2 / self.weight[which], 0.0)
        squares = np.abs((w * (products + slope.terms)).sum(1)) + left
        matrix = self.of(which).clone()
        matrix[:, -1] = matrix[:, :, -1] = self.tensor(
            np.concatenate([products, squares[:, None]], 1)
        )
        return self._gram(matrix, lambda some: self._exactly(slope, some))

    def _exactly(self, slope: Slope, some: np.ndarray) -> Gram:
        """`quadratic` from double-double sums, in which the target is residual plus score."""
        problems, which, slots = self._problems, slope.which[some], np.arange(self.slots)
        sums, target = self._empty(which), problems.design.terms.layout.width - 1
        high, low = sums.cells[:2]
        high[:], low[:] = self._sums.cells.high[which], self._sums.cells.low[which]
        row = packed_size(np.maximum(slots, target)) + np.minimum(slots, target)
        high[:, row], low[:, row] = slope.by_slot[some], 0.0
        high[:, row[target]] = slope.pearson[some]
        others = np.delete(slots, target)
        factors = (slope.models[some, None] @ problems.to_slots[which])[:, 0, others]
        pairs = np.array([np.full_like(others, target), others])
        transform.fill_slots(sums.cells, sums.slots, pairs, np.ascontiguousarray(factors))
        origin, intercept = self.origin(which, target_unit=1.0), problems.design.intercept
        origin.moves[:, -1] = -high[:, row[0]] / self.weight[which] * intercept
        return self._terms(sums, np.arange(len(which)), which).loss(origin, intercept)
