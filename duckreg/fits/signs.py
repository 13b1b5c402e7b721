"""Coefficients that keep a sign: which terms must, and least squares under that constraint."""

from typing import NamedTuple

import numpy as np

from duckreg.fits.tables import ALIASED, NOT_CONVERGED, OK, REFERENCE, Fit
from duckreg.problems.design import Design
from duckreg.problems.terms import Terms
from duckreg.request.penalties import Signs
from duckreg.solvers.sparse import signed_least_squares

# Sums of squares that differ by less than this share are equal, as far as they are known.
_SAME_LOSS = 1e-9


def term_signs(terms: Terms, signs: Signs) -> np.ndarray:
    """[P]: 1 or -1 for a term that keeps that sign, and 0 for one that may have either."""
    layout = terms.layout
    named: dict[str, float] = {}
    for sign, features in ((1.0, signs.positive), (-1.0, signs.negative)):
        named |= dict.fromkeys(features if isinstance(features, tuple) else (), sign)
    others = float((signs.positive is True) - (signs.negative is True))
    by_feature = np.array([named.get(name, others) for name in layout.features])
    if layout.interactions:
        # An implied feature is a part of the formula term that follows it.
        for k, name in reversed(list(enumerate(layout.features))):
            if name in layout.interactions and layout.interactions[name].implied:
                by_feature[k] = by_feature[k + 1]
    return by_feature[terms.feature]


class _Movable(NamedTuple):
    """Signed categories whose reference is whichever level lets the others keep their sign."""

    categories: list[np.ndarray]  # the terms of each
    constant: np.ndarray  # the terms of the category that stands in for an intercept, if any


def _movable(design: Design, signs: np.ndarray) -> _Movable:
    terms, layout = design.terms, design.terms.layout
    plain = {
        layout.features[k]: np.flatnonzero(terms.feature == k)
        for k in np.unique(terms.feature[terms.is_level])
        if layout.features[k] not in layout.interactions
    }
    constant = np.zeros(0, np.int64)
    if plain and not design.intercept:
        constant = plain.pop(next(iter(plain)))
    # A reference that the formula states, or that interactions share, stays where it is.
    fixed = {
        *layout.references,
        *(c for own in layout.interactions.values() for c in own.categories),
    }
    categories = [
        levels
        for name, levels in plain.items()
        if name not in fixed and signs[levels[0]] and (signs[constant] != -signs[levels[0]]).all()
    ]
    return _Movable(categories, constant)


def keep_signs(design: Design, fit: Fit, signs: np.ndarray, every_cell: bool) -> None:
    """Change a least-squares fit, in place, to the best one with these signs [P]."""
    assert fit.term_status is not None
    broken = np.asarray((fit.coefficients * signs < 0).any((1, 2)))
    if not broken.any():
        return
    status, movable = fit.term_status[:, 0], _movable(design, signs)
    at_zero = status == REFERENCE
    for levels in movable.categories:
        at_zero[:, levels] = False
    # An aliased term such as -x can matter under the constraint. It is tried only if it lowers the
    # loss, so that a mere copy stays aliased.
    usual = design.present & ~at_zero & (status != ALIASED)
    every = design.present if every_cell else design.present & ~at_zero
    loss, best = design.loss, np.full(len(broken), np.inf)
    for terms, wanted in ((usual, broken), (every, broken & (every != usual).any(1))):
        if not wanted.any():
            continue
        chosen = loss.rescaled(loss.matrix.new_tensor(terms & wanted[:, None]))
        found = signed_least_squares(chosen, loss.matrix.new_tensor(signs))
        rss, gap, allowed = (
            values[:, 0].cpu().numpy()
            for values in (loss.accurate_rss(found.w), found.gap, found.allowed)
        )
        better = wanted & (rss + 2 * allowed < best * (1 - _SAME_LOSS))
        best[better], fit.rss[better, 0] = rss[better], rss[better]
        fit.coefficients[better] = found.w.cpu().numpy()[better]
        fit.by_model["dual_gap"][better, 0] = gap[better]
        fit.failure[wanted & ~(gap <= allowed)] = NOT_CONVERGED
    _move_references(design, fit.coefficients[:, 0], status, np.flatnonzero(broken), movable, signs)
    fit.term_status[fit.coefficients != 0] = OK


def _move_references(
    design: Design,
    w: np.ndarray,
    status: np.ndarray,
    problems: np.ndarray,
    movable: _Movable,
    signs: np.ndarray,
) -> None:
    """Refer each category to its level nearest zero. Changes w and status [B, P]."""
    problems = problems[:, None]
    for levels in movable.categories:
        at, constant = (problems, levels), (problems, movable.constant)
        sizes = np.where(design.present[at], np.abs(w[at]), np.inf)
        nearest = signs[levels[0]] * sizes.min(1, keepdims=True)
        w[at] -= nearest * design.present[at]
        w[constant] += nearest * design.present[constant]
        status[at] = np.where(status[at] == REFERENCE, OK, status[at])
        status[problems, levels[sizes.argmin(1, keepdims=True)]] = REFERENCE
