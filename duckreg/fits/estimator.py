"""A penalised model as the user states it, put into the solvers' one form."""

import functools
from typing import NamedTuple

import numpy as np
import torch

from duckreg.errors import DuckregError, listing
from duckreg.fits.ols import least_squares, unpenalised
from duckreg.fits.signs import term_signs
from duckreg.fits.tables import NOT_CONVERGED, OK, Fit
from duckreg.problems.design import Design
from duckreg.progress import Progress
from duckreg.request.penalties import StatedPenalty
from duckreg.solvers.gap import Solution
from duckreg.solvers.linalg import reciprocal
from duckreg.solvers.loss import Gram, Loss
from duckreg.solvers.penalty import Penalty
from duckreg.solvers.problem import Problem
from duckreg.solvers.shared import SharedGram

# Ridge shrinks a direction to a thousandth, or by a thousandth, this far from its eigenvalue.
_PAST_SPECTRUM = 1e3


# Any larger penalty gives the same zeros, and could overflow.
_HUGE = 1e290


def _factors(design: Design, stated: StatedPenalty) -> np.ndarray:
    """[P]"""
    if not stated.factors:
        return np.ones(len(design.terms))
    for group in stated.groups:
        if len({stated.factors.get(name, 1.0) for name in group}) > 1:
            raise DuckregError(
                f"penalty_factors must be the same within the group {listing(group)}."
            )
    by_feature = [stated.factors.get(name, 1.0) for name in design.terms.layout.features]
    return np.array(by_feature)[design.terms.feature]


def _group_numbers(design: Design, stated: StatedPenalty) -> np.ndarray:
    """[P]"""
    position = {name: k for k, name in enumerate(design.terms.layout.features)}
    numbers = np.arange(len(position))
    for group in filter(None, stated.groups):
        numbers[[position[name] for name in group]] = position[group[0]]
    return np.unique(numbers[design.terms.feature], return_inverse=True)[1]


def _failure(found: Solution) -> np.ndarray:
    return np.where(found.solved.cpu().numpy(), OK, NOT_CONVERGED)


class Validated(NamedTuple):
    """Training sets' paths, each scored on its fold. The arrays are [sets, K]."""

    loss: np.ndarray
    failure: np.ndarray
    terms_in: np.ndarray  # 0 if the loss could be had without the coefficients
    last: torch.Tensor | None = None  # [sets, P]: where each path ends


class Estimator:
    def __init__(self, design: Design, stated: StatedPenalty, progress: Progress) -> None:
        self.design, self.stated, self._progress = design, stated, progress
        self._ratio, self._squared = stated.l1_ratio, stated.kind.squared
        loss, self._device = design.loss, design.loss.device
        weight = (design.weight + (design.weight == 0))[:, None]
        # The solvers' strength for a penalty of 1; they always halve the sum of squares.
        summed = 1.0 if self._squared else 0.5
        self._multiplier = weight if stated.mean_loss else np.full(weight.shape, summed)
        self._deviation = None
        if stated.standardize:
            spread = design.spread[:, :-1]
            self._deviation = np.sqrt(np.where(spread > 0, spread / weight, 1.0))
            loss = loss.rescaled(self._tensor(1 / self._deviation))
        self._factors = _factors(design, stated)
        l1 = l2 = self._tensor(self._factors[None])
        group = self._tensor(_group_numbers(design, stated)) if stated.kind.grouped else None
        if stated.sqrt_size:
            sizes = Penalty(l1, l2, group).total(self._tensor(design.present).double())
            l1 = l1 * sizes.clamp(min=1).sqrt()
        free = self._tensor(np.flatnonzero(self._factors == 0)) if stated.factors else None
        signs = self._tensor(term_signs(design.terms, stated.signs)) if stated.signs.any else None
        self._weights = Penalty(l1, l2, group, signs)
        self._problem = Problem(loss, self._weights, free, self._ratio, even=not stated.factors)

    @functools.cached_property
    def underdetermined(self) -> np.ndarray:
        """[B]"""
        return self.design.present.sum(1) > self.design.rows

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self._device)

    def _penalty(self, strength: torch.Tensor) -> np.ndarray:
        """[B]. Where nothing is left to penalise, any penalty serves."""
        penalty = strength.cpu().numpy() / self._multiplier[:, 0]
        return np.where((penalty > 0) & np.isfinite(penalty), penalty, 1.0)

    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """[B] each: the ends of the default grid."""
        if self._ratio == 0:
            largest, least = self.spectrum()
            return largest * _PAST_SPECTRUM, least / _PAST_SPECTRUM
        top = self._penalty(self._problem.zeroing_strength())
        return top, top * np.where(self.underdetermined, 1e-2, 1e-3)

    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """[B] each: the largest and least penalties at which ridge halves some direction."""
        design = self.design
        varies = design.loss.squares[:, :-1].cpu().numpy() > 0
        independent = varies & ~design.terms.references(design.present, design.intercept)
        rank = np.minimum(independent.sum(1), design.rows - design.intercept)
        rank -= (self._factors == 0).sum()
        largest, least = self._problem.spectrum(*map(self._tensor, (rank, self.underdetermined)))
        return self._penalty(largest), self._penalty(least)

    def faintest(self, rss: np.ndarray) -> np.ndarray:
        """[B]: the penalty above which the term on the smallest scale cannot explain any of rss."""
        return self._penalty(self._problem.faintest_strength(self._tensor(np.sqrt(rss)[:, None])))

    def hiding_penalty(self) -> np.ndarray:
        """[B]: the least penalty that shuts out something which OLS finds significant; or infinite.

        Terms that nearly cancel, such as a start and an end, matter only far below their own scale.
        """
        design = self.design
        if not isinstance(design.loss, Gram):
            return np.full(len(design.rows), np.inf)
        _, factor, rank = least_squares(design)
        # Row j holds the coefficients that fit what term j adds to the earlier ones.
        w = factor.inverse() * factor.projected[:, :, None]
        if self._deviation is not None:
            w *= self._tensor(self._deviation)[:, None]
        ones = w.new_ones((1, 1))
        slope = self._weights.scaled(ones * self._ratio, ones * 2 * (1 - self._ratio)).value(w)
        gain, freedom = factor.projected**2, self._tensor(design.rows - rank)
        # In variances, a gain that the best of this many useless terms rarely makes.
        rare = self._tensor(4 + 2 * np.log1p(design.present.sum(1, keepdims=True)))
        significant = gain * freedom[:, None] > rare * factor.rss[:, None]
        strength = torch.where(significant & (slope > 0), gain * reciprocal(slope), torch.inf)
        return strength.amin(-1).cpu().numpy() / self._multiplier[:, 0]

    def norm(self, fit: Fit) -> np.ndarray:
        """[B]: what `bound` caps."""
        w = fit.coefficients[:, 0] * (1.0 if self._deviation is None else self._deviation)
        return (w * w if self._squared else np.abs(w)) @ self._factors

    def fit(self, penalties: np.ndarray, start: np.ndarray | None = None) -> Fit:
        """At falling penalties [B, K], of which any may be 0. `start` [B, P] is near the first."""
        zero = penalties == 0
        if not (zeros := np.count_nonzero(zero)):
            fit = self._penalised(penalties, start)
        elif zeros < zero.size:
            fit = self._penalised(np.where(zero, penalties[~zero].min(), penalties))
        else:
            fit = Fit(np.zeros((*zero.shape, len(self.design.terms))), 0.0 * zero, 0 * zero)
        if zeros:
            overlay(fit, self.unpenalised(), zero)
        fit.by_model["penalty"] = penalties
        fit.by_model["l1_ratio"] = np.full(penalties.shape, self._ratio)
        return fit

    def validated(
        self, held_out: Loss, penalties: np.ndarray, start: torch.Tensor | None
    ) -> Validated:
        """How `fit` does on other rows. The coefficients stay on the device."""
        if (quick := self._quick_errors(held_out, penalties)) is not None:
            return Validated(quick, np.full(quick.shape, OK), np.zeros(quick.shape))
        if penalties.all():
            found = self._solution(penalties, start)
            w, failure = found.w, _failure(found)
        else:
            fit = self.fit(penalties)
            w, failure = self._tensor(fit.coefficients), fit.failure
        errors, terms_in = held_out.accurate_rss(w), w.count_nonzero(-1)
        return Validated(errors.cpu().numpy(), failure, terms_in.cpu().numpy(), w[:, -1].clone())

    def _quick_errors(self, held_out: Loss, penalties: np.ndarray) -> np.ndarray | None:
        """[B, K]: the squared errors of `fit` on other rows, if they can be had without it."""
        if not isinstance(held_out, SharedGram):
            return None
        if self._deviation is not None:
            held_out = held_out.rescaled(self._tensor(1 / self._deviation))
        errors = self._problem.quick_errors(held_out, self._strength(penalties))
        if errors is None:
            return None
        self._progress.advance(penalties.size)
        return errors.cpu().numpy()

    def _strength(self, penalties: np.ndarray) -> torch.Tensor:
        return self._tensor(np.minimum(penalties, _HUGE) * self._multiplier)

    def unpenalised(self) -> Fit:
        fit = unpenalised(self.design, self.stated.signs, every_cell=True)
        fit.by_model["dual_gap"] = self._in_user_units(fit.by_model["dual_gap"])
        return fit

    def _in_user_units(self, gap: np.ndarray) -> np.ndarray:
        return gap * ((2.0 if self._squared else 1.0) / self._multiplier)

    def _solution(self, penalties: np.ndarray, start: torch.Tensor | None) -> Solution:
        strength = self._strength(penalties)
        approach = len(self.design.terms) > 16 and bool(self.underdetermined.any())
        if start is None or not start.any():
            found = self._problem.path(strength, self._progress.advance, approach)
        else:
            near = start if self._deviation is None else start * self._tensor(self._deviation)
            found = self._problem.path(strength, self._progress.advance, start=near)
        if self._deviation is None:
            return found
        return found._replace(w=found.w / self._tensor(self._deviation)[:, None])

    def _penalised(self, penalties: np.ndarray, start: np.ndarray | None = None) -> Fit:
        near = None if start is None else self._tensor(start)
        loss, found = self.design.loss, self._solution(penalties, near)
        return Fit(
            coefficients=found.w.cpu().numpy(),
            rss=loss.accurate_rss(found.w, beside=loss.squares[:, -1:]).cpu().numpy(),
            failure=_failure(found),
            by_model={"dual_gap": self._in_user_units(found.gap.cpu().numpy())},
        )


def overlay(fit: Fit, other: Fit, where: np.ndarray) -> None:
    """Replace the models `where` [B, K] with those of `other`, which has one per problem."""
    if fit.term_status is None:
        fit.term_status = np.zeros(fit.coefficients.shape, np.int8)
    status = (
        np.zeros_like(fit.term_status[:, :1]) if other.term_status is None else other.term_status
    )
    pairs = [(fit.rss, other.rss), (fit.failure, other.failure)]
    for name, values in other.by_model.items():
        pairs.append((fit.by_model.setdefault(name, np.zeros_like(fit.rss)), values))
    for ours, theirs in pairs:
        np.copyto(ours, theirs, where=where)
    np.copyto(fit.coefficients, other.coefficients, where=where[:, :, None])
    np.copyto(fit.term_status, status, where=where[:, :, None])
