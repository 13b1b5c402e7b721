"""Ordinary least squares: which terms are estimated, and their coefficients."""

from typing import NamedTuple

import numpy as np
import torch

from duckreg.fits.tables import ALIASED, NOT_CONVERGED, OK, REFERENCE, TOO_FEW_ROWS, Fit
from duckreg.problems.design import Design
from duckreg.request.penalties import Signs
from duckreg.solvers.least_squares import Triangle, triangle
from duckreg.solvers.loss import Gram
from duckreg.solvers.sparse import non_negative

# Sums of squares that differ by less than this share are equal, as far as they are known.
_SAME_LOSS = 1e-9


class LeastSquares(NamedTuple):
    fit: Fit
    triangle: Triangle
    rank: np.ndarray  # [B]: terms estimated, with the intercept


def least_squares(design: Design) -> LeastSquares:
    assert isinstance(design.loss, Gram)
    reference = design.terms.references(design.present, design.intercept)
    wanted = design.present & ~reference
    too_few = design.rows < wanted.sum(1) + design.intercept
    used = torch.from_numpy(wanted & ~too_few[:, None]).to(design.loss.matrix.device)
    factor = triangle(design.loss, used)
    estimated = factor.estimated.cpu().numpy()
    fit = Fit(
        coefficients=factor.coefficients().cpu().numpy()[:, None],
        rss=factor.rss.cpu().numpy()[:, None],
        failure=np.where(too_few, TOO_FEW_ROWS, OK)[:, None],
        term_status=np.where(estimated, OK, np.where(reference, REFERENCE, ALIASED))[:, None],
    )
    return LeastSquares(fit, factor, estimated.sum(1) + design.intercept)


def unpenalised(design: Design, signs: Signs) -> Fit:
    """The fit at a penalty of 0, with its gap on half the sum of squares."""
    count, terms = design.present.shape
    none = np.zeros((count, 1))
    if not isinstance(design.loss, Gram):
        failure = np.full((count, 1), TOO_FEW_ROWS)
        return Fit(np.zeros((count, 1, terms)), none, failure, by_model={"dual_gap": none})
    fit, factor, _ = least_squares(design)
    fit.by_model["dual_gap"] = none
    if signs.any:
        _keep_positive(design, fit, factor)
    return fit


def _keep_positive(design: Design, fit: Fit, factor: Triangle) -> None:
    assert fit.term_status is not None
    negative = np.asarray((fit.coefficients < 0).any((1, 2)))
    aliased = (fit.term_status[:, 0] == ALIASED) & design.present
    # An aliased term such as -x can matter under the constraint, and so can a reference level.
    # The first is tried only if it lowers the loss, so that a mere copy stays aliased.
    loss, best = design.loss, np.full(len(negative), np.inf)
    for terms, wanted in (
        (design.present & ~aliased, negative),
        (design.present, negative & aliased.any(1)),
    ):
        if not wanted.any():
            continue
        found = non_negative(loss.rescaled(factor.lower.new_tensor(terms & wanted[:, None])))
        rss, gap, allowed = (
            values[:, 0].cpu().numpy()
            for values in (loss.accurate_rss(found.w), found.gap, found.allowed)
        )
        better = wanted & (rss < best * (1 - _SAME_LOSS) - 2 * allowed)
        best[better], fit.rss[better, 0] = rss[better], rss[better]
        fit.coefficients[better] = found.w.cpu().numpy()[better]
        fit.by_model["dual_gap"][better, 0] = gap[better]
        fit.failure[wanted & ~(gap <= allowed)] = NOT_CONVERGED
    _refer_to_lowest_levels(design, fit.coefficients[:, 0], fit.term_status[:, 0], negative)
    fit.term_status[fit.coefficients > 0] = OK


def _refer_to_lowest_levels(
    design: Design, w: np.ndarray, status: np.ndarray, chosen: np.ndarray
) -> None:
    """Under `positive` a category's reference is its lowest level. Changes w and status [B, P]."""
    terms, problems = design.terms, np.flatnonzero(chosen)[:, None]
    categories = [
        np.flatnonzero(terms.feature == k) for k in np.unique(terms.feature[terms.is_level])
    ]
    for levels in categories[0 if design.intercept else 1 :]:
        at = problems, levels
        values = np.where(design.present[at], w[at], np.inf)
        lowest = values.min(1, keepdims=True)
        w[at] -= lowest * design.present[at]
        if not design.intercept:  # the first category stands in for the intercept
            w[problems, categories[0]] += lowest * design.present[problems, categories[0]]
        status[at] = np.where(status[at] == REFERENCE, OK, status[at])
        status[problems, levels[values.argmin(1, keepdims=True)]] = REFERENCE
