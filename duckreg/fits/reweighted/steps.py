"""Newton steps: the minimum of a quadratic model, with or without a penalty."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from duckreg.fits.reweighted.curvature import Curvature, Slope
from duckreg.fits.reweighted.problems import some_of
from duckreg.fits.tables import OK, Fit
from duckreg.problems.design import Design
from duckreg.solvers.active_set import objective_change
from duckreg.solvers.least_squares import Triangle, triangle
from duckreg.solvers.linalg import solve_factored
from duckreg.solvers.loss import Gram
from duckreg.solvers.penalty import Penalty


class Step(NamedTuple):
    coefficients: np.ndarray  # [n, P], at its end
    gain: np.ndarray  # [n]: how far the quadratic objective falls, on half the deviance
    gap: np.ndarray  # how much further it might
    solved: np.ndarray  # whether that gap is small enough


class Steps(ABC):
    def __init__(self, free: np.ndarray, signs: np.ndarray, factor: Triangle | None) -> None:
        """`free` [P] marks the terms that no penalty holds back. `signs` is 1, -1 or 0 for each.

        `factor` is that of any free terms with no sign to keep, under the source's own weights,
        which decide what is aliased.
        """
        self.free, self.signs, self._prior = free, signs, factor
        if factor is not None:
            self.factor = Triangle(*(part.clone() for part in factor))  # of the latest Hessian
            self._editions = np.zeros(len(factor.rss), np.int64)

    def intact(self, curvature: Curvature, which: np.ndarray) -> np.ndarray:
        """[n]: whether the working weights still tell the free terms apart. It precedes `take`."""
        if self._prior is None:
            return np.ones(len(which), bool)
        used = self._prior.estimated
        if len(renewed := which[self._editions[which] != curvature.edition[which]]):
            self._editions[renewed], places = curvature.edition[renewed], curvature.tensor(renewed)
            found = triangle(curvature.hessian(renewed).literal(), used[places])
            if len(renewed) == len(used):
                self.factor = found
            else:
                for whole, part in zip(self.factor, found, strict=True):
                    whole[places] = part
        return np.asarray((self.factor.estimated == used).all(1).cpu().numpy()[which])

    def _free_moves(self, curvature: Curvature, which: np.ndarray, pulls: np.ndarray) -> np.ndarray:
        """[n, P]: Newton's step in the free terms alone."""
        lower, estimated = self.factor.lower, self.factor.estimated
        if len(which) < len(lower):
            places = curvature.tensor(which)
            lower, estimated = lower[places], estimated[places]
        return solve_factored(lower, curvature.tensor(pulls) * estimated).cpu().numpy()

    @abstractmethod
    def penalty(self, which: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """[n], beside half the deviance."""

    @abstractmethod
    def take(self, curvature: Curvature, slope: Slope) -> Step: ...


class FreeSteps(Steps):
    """Without a penalty, a step needs only the Hessian's factor."""

    def __init__(self, factor: Triangle) -> None:
        terms = factor.estimated.shape[1]
        super().__init__(np.ones(terms, bool), np.zeros(terms), factor)

    def penalty(self, which: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return np.zeros(len(which))

    def take(self, curvature: Curvature, slope: Slope) -> Step:
        moves, count = self._free_moves(curvature, slope.which, slope.terms), len(slope.which)
        gain = (moves * slope.terms).sum(1) / 2
        return Step(slope.models[:, 1:] + moves, gain, np.zeros(count), np.ones(count, bool))


class PenalisedSteps(Steps):
    def __init__(
        self,
        design: Design,
        solve: Callable[[Design, np.ndarray, np.ndarray], Fit],
        penalty: Penalty,
        scale: torch.Tensor,
        free: np.ndarray,
        signs: np.ndarray,
    ) -> None:
        """`solve(design, which, start)` has its gap on half the squares.

        `penalty` [B, P] applies to the coefficients times `scale`.
        """
        assert isinstance(design.loss, Gram)
        references = design.terms.references(design.present, design.intercept)
        used = design.present & free & (signs == 0) & ~references
        factor = (
            triangle(design.loss, torch.from_numpy(used).to(scale.device)) if used.any() else None
        )
        super().__init__(free, signs, factor)
        self._design, self._solve, self._penalty, self._scale = design, solve, penalty, scale
        self.term_status: np.ndarray | None = None

    def _scaled(self, which: np.ndarray) -> tuple[Penalty, torch.Tensor]:
        places = torch.from_numpy(which).to(self._scale.device)
        return self._penalty[places], self._scale[places]

    def penalty(self, which: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        penalty, scale = self._scaled(which)
        return penalty.value(scale.new_tensor(coefficients) * scale).cpu().numpy()

    def take(self, curvature: Curvature, slope: Slope) -> Step:
        which, start = slope.which, np.ascontiguousarray(slope.models[:, 1:])
        design = replace(some_of(self._design, which), loss=curvature.quadratic(slope))
        fit = self._solve(design, which, start)
        if fit.term_status is not None:
            if self.term_status is None:
                self.term_status = np.zeros(self._design.present.shape, np.int8)
            self.term_status[which] = fit.term_status[:, 0]
        end, (penalty, scale) = fit.coefficients[:, 0], self._scaled(which)
        if self.free.any():
            end = self._polished(curvature, slope, end)
        ends = []
        for w, pulls in (
            (start, slope.terms),
            (end, slope.terms - curvature.times(which, end - start)),
        ):
            scaled = curvature.tensor(w) * scale
            ends += [scaled, curvature.tensor(pulls) / scale - penalty.l2 * scaled]
        gain = -objective_change(penalty, *ends)[:, 0].cpu().numpy()
        return Step(end, gain, fit.by_model["dual_gap"][:, 0], fit.failure[:, 0] == OK)

    def _polished(self, curvature: Curvature, slope: Slope, end: np.ndarray) -> np.ndarray:
        """The solver takes a faint pull for rounding, though it may be that of separated rows."""
        which = slope.which
        pulls = slope.terms - curvature.times(which, end - slope.models[:, 1:])
        if not self.signs[self.free].any():
            return end if self._prior is None else end + self._free_moves(curvature, which, pulls)
        factor = triangle(
            curvature.hessian(which).literal(), curvature.tensor(self.free & (end != 0))
        )
        moves = solve_factored(factor.lower, curvature.tensor(pulls) * factor.estimated)
        moved = end + moves.cpu().numpy()
        return np.where((moved * self.signs >= 0).all(1, keepdims=True), moved, end)
