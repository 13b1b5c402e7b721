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
from duckreg.solvers.penalty import Penalty


class Step(NamedTuple):
    coefficients: np.ndarray  # [n, P], at its end
    gain: np.ndarray  # [n]: how far the quadratic objective falls, on half the deviance
    gap: np.ndarray  # how much further it might
    solved: np.ndarray  # whether that gap is small enough


class Steps(ABC):
    free: np.ndarray  # [P]: the terms that no penalty holds back
    signed = False  # whether some terms must keep a sign

    @abstractmethod
    def penalty(self, which: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """[n], beside half the deviance."""

    @abstractmethod
    def take(self, curvature: Curvature, slope: Slope) -> Step: ...


class FreeSteps(Steps):
    """Without a penalty, a step takes a factor of the Hessian, which is kept as long as that is."""

    def __init__(self, factor: Triangle) -> None:
        """`factor` is that of the source's own weights, which decide what is aliased."""
        self._used = factor.estimated
        self.factor = Triangle(*(part.clone() for part in factor))
        self.free = np.ones(self._used.shape[1], bool)
        self._editions = np.zeros(len(self._used), np.int64)

    def penalty(self, which: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return np.zeros(len(which))

    def take(self, curvature: Curvature, slope: Slope) -> Step:
        which = slope.which
        if len(renewed := which[self._editions[which] != curvature.edition[which]]):
            self._editions[renewed], places = curvature.edition[renewed], curvature.tensor(renewed)
            found = triangle(curvature.hessian(renewed).literal(), self._used[places])
            for whole, part in zip(self.factor, found, strict=True):
                whole[places] = part
        places = slice(None) if len(which) == len(self._used) else curvature.tensor(which)
        estimated, pulls = self.factor.estimated[places], curvature.tensor(slope.terms)
        moves = solve_factored(self.factor.lower[places], pulls * estimated).cpu().numpy()
        intact = (estimated == self._used[places]).all(1).cpu().numpy()
        gain = (moves * slope.terms).sum(1) / 2
        return Step(slope.models[:, 1:] + moves, gain, np.zeros(len(which)), intact)


class PenalisedSteps(Steps):
    def __init__(
        self,
        design: Design,
        solve: Callable[[Design, np.ndarray, np.ndarray], Fit],
        penalty: Penalty,
        scale: torch.Tensor,
        free: np.ndarray,
        signed: bool,
    ) -> None:
        """`solve(design, which, start)` has its gap on half the squares.

        `penalty` [B, P] applies to the coefficients times `scale`.
        """
        self._design, self._solve, self._penalty, self._scale = design, solve, penalty, scale
        self.free, self.signed = free, signed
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
        ends = []
        for w, pulls in (
            (start, slope.terms),
            (end, slope.terms - curvature.times(which, end - start)),
        ):
            scaled = curvature.tensor(w) * scale
            ends += [scaled, curvature.tensor(pulls) / scale - penalty.l2 * scaled]
        gain = -objective_change(penalty, *ends)[:, 0].cpu().numpy()
        return Step(end, gain, fit.by_model["dual_gap"][:, 0], fit.failure[:, 0] == OK)
