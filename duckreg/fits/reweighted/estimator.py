"""Penalised logistic and Poisson models, behind the interface that least squares has."""

from dataclasses import replace

import numpy as np

from duckreg.fits.estimator import Estimator
from duckreg.fits.ols import least_squares
from duckreg.fits.reweighted import newton, starts
from duckreg.fits.reweighted.curvature import Curvature
from duckreg.fits.reweighted.newton import Aim, Estimates
from duckreg.fits.reweighted.problems import Problems
from duckreg.fits.reweighted.rows import Heartbeat
from duckreg.fits.reweighted.steps import FreeSteps, PenalisedSteps, Steps
from duckreg.fits.signs import term_signs
from duckreg.fits.tables import NOT_CONVERGED, OK, Fit
from duckreg.problems.design import Design
from duckreg.progress import Progress
from duckreg.request.penalties import StatedPenalty

# Where a fit keeps its models' constants until it is complete, so that `overlay` moves them too.
CONSTANT = "constant"


def as_fit(found: list[Estimates]) -> Fit:
    """With its gap on half the deviance."""
    models, deviance, failure, gap = (
        np.stack([getattr(each, name) for each in found], 1)
        for name in ("models", "deviance", "failure", "gap")
    )
    deviance, gap = np.maximum(deviance, 0.0), np.where(failure == OK, gap, np.nan)
    return Fit(
        models[:, :, 1:], deviance, failure, by_model={"dual_gap": gap, CONSTANT: models[:, :, 0]}
    )


def models_of(fit: Fit) -> np.ndarray:
    """[B, K, 1 + P]"""
    return np.concatenate([fit.by_model[CONSTANT][:, :, None], fit.coefficients], 2)


class ReweightedEstimator(Estimator):
    def __init__(
        self,
        problems: Problems,
        null: Estimates,
        stated: StatedPenalty,
        progress: Progress,
        aim: Aim,
    ) -> None:
        super().__init__(problems.design, stated, progress)
        self._problems, self._null, self._aim = problems, null, aim
        self._curvature = Curvature(problems)
        self._latest: Estimates | None = None
        self.directions = np.zeros_like(null.models)  # in which problems were found separated

    def _steps(self, penalties: np.ndarray) -> PenalisedSteps:
        """At penalties [B], which are all 0 or all above it."""
        design, unit = self._problems.design, self._in_user_units(np.ones((1, 1)))

        def solve(quadratic: Design, which: np.ndarray, start: np.ndarray) -> Fit:
            estimator = Estimator(quadratic, self.stated, Heartbeat(self._progress))
            fit = estimator.fit(penalties[which, None], start)
            fit.by_model["dual_gap"] = fit.by_model["dual_gap"] / unit[which]
            return fit

        strength = self._strength(penalties[:, None])
        penalty = self._weights.scaled(strength * self._ratio, strength * (1 - self._ratio))[:, 0]
        scale = np.ones(design.present.shape) if self._deviation is None else self._deviation
        free = (self._factors == 0) | (not penalties.any())
        signs = term_signs(design.terms, self.stated.signs)
        return PenalisedSteps(design, solve, penalty, self._tensor(scale), free, signs)

    def _minimise(
        self, steps: Steps, start: Estimates, hint: np.ndarray | None = None
    ) -> Estimates:
        found = newton.minimise(self._problems, self._curvature, steps, start, self._aim, hint)
        shown = found.direction.any(1) & (found.failure != OK)
        self.directions[shown] = found.direction[shown]
        return found

    def _from_null(self, steps: Steps, null: Estimates) -> Estimates:
        hint = starts.guess(self._problems, self._curvature, steps, null)
        return self._minimise(steps, null, hint)

    def lay_grid_at_null(self) -> None:
        """Take the grid's ends from the loss where every penalised term is 0."""
        problems, curvature, null = self._problems, self._curvature, self._null
        if (self._factors == 0).any():
            self._null = null = self._from_null(self._steps(np.full(len(problems), np.inf)), null)
            null.models[:, 1:] *= self._factors == 0
        which, sound = np.arange(len(problems)), (null.failure == OK) & np.isfinite(null.deviance)
        models = np.where(sound[:, None], null.models, 0.0)
        seen = problems.look(which, models, sound, np.zeros_like(sound))
        curvature.renew(which, seen, sound, sound)
        descent = np.where(sound[:, None], seen.descent, 0.0)
        slope = curvature.slope(which, models, descent, np.where(sound, seen.pearson, 0.0))
        loss, spread = curvature.quadratic(slope), problems.design.spread.copy()
        spread[:, -1] = np.where(sound, null.deviance, 0.0)
        super().__init__(
            replace(problems.design, loss=loss, spread=spread), self.stated, self._progress
        )
        self._curvature = Curvature(problems)  # the loss goes on reading the old one

    def _penalised(self, penalties: np.ndarray, start: np.ndarray | None = None) -> Fit:
        assert start is None
        found: list[Estimates] = []
        for k, own in enumerate(penalties.T):
            steps = self._steps(own)
            if self._latest is None and (penalties.shape[1] == 1 or not self.design.intercept):
                found.append(self._from_null(steps, self._null))
            else:
                hint = _continued(found[-2:], penalties[:, k - 2 : k + 1]) if k > 1 else None
                found.append(self._minimise(steps, self._latest or self._null, hint))
            self._latest = _usable(found[-1], self._latest or self._null)
            self._progress.advance(len(own))
        fit = as_fit(found)
        fit.by_model["dual_gap"] = self._in_user_units(fit.by_model["dual_gap"])
        return fit

    def unpenalised(self) -> Fit:
        problems = self._problems
        solved = least_squares(problems.design)
        status, failure = solved.fit.term_status, solved.fit.failure[:, 0]
        null = replace(self._null, failure=np.where(failure == OK, self._null.failure, failure))
        null.models = null.models * np.r_[True, np.zeros(len(self._factors), bool)]
        if (self._null.models[:, 1:] != 0).any():
            null.deviance = np.full(len(problems), np.inf)
        if self.stated.signs.any:
            found = self._from_null(steps := self._steps(np.zeros(len(problems))), null)
            status = status if steps.term_status is None else steps.term_status[:, None]
        else:
            found = self._from_null(FreeSteps(solved.triangle), null)
        fit = as_fit([found])
        fit.term_status = status
        fit.by_model["dual_gap"] = self._in_user_units(fit.by_model["dual_gap"])
        return fit


def _usable(found: Estimates, earlier: Estimates) -> Estimates:
    """What the next penalty starts from. Only a failure to converge may pass."""
    failed = found.failure == NOT_CONVERGED
    models = np.where(failed[:, None], earlier.models, found.models)
    deviance = np.where(failed, earlier.deviance, found.deviance)
    return Estimates.start(models, deviance, np.where(failed, OK, found.failure))


def _continued(found: list[Estimates], penalties: np.ndarray) -> np.ndarray:
    """The line through two models of a path, at the third of the penalties [B, 3]."""
    before, last = (each.models for each in found)
    with np.errstate(divide="ignore", invalid="ignore"):
        first, second = np.diff(np.log(penalties)).T
        onward = np.clip(np.nan_to_num(second / first), 0.0, 1.0)
    onward *= (found[0].failure == OK) & (found[1].failure == OK)
    hint = last + onward[:, None] * (last - before)
    hint[:, 1:] *= hint[:, 1:] * last[:, 1:] > 0  # a term stops at zero, and stays there
    return hint
