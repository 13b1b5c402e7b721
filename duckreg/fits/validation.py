"""Held-out error along a grid of penalties, and the choice of one."""

from typing import NamedTuple

import numpy as np

from duckreg.fits.estimator import Estimator
from duckreg.fits.fitter import Fitter
from duckreg.fits.tables import NOT_CONVERGED, OK, SEPARATED, TOO_FEW_ROWS, ratio
from duckreg.request.options import Options
from duckreg.request.penalties import StatedPenalty

# The error has stopped falling when a step gains less than this share of it.
_FLAT = 1e-7

# The search also goes on until the term on the smallest scale could enter at this correlation with
# what is still unexplained, and to this share of any penalty that hides something significant.
_FAINT, _UNHIDDEN = 0.1, 0.3

# With more terms than rows, it goes on until there is a term in the model for this share of rows,
# or until the correlation is down to rounding.
_CROWDED, _IMPERCEPTIBLE = 0.5, 1e-14

# There, a falling error is followed only if this many decades at its rate would make it the least.
_HOPEFUL_DECADES = 10

_MOST_DECADES = 40


class Curve(NamedTuple):
    penalties: np.ndarray  # [B, K]
    mse: np.ndarray  # or the mean deviance; NaN where a fold had no model
    se: np.ndarray
    failure: np.ndarray  # [B]
    crowded: np.ndarray  # [B, K]: whether some fold's model is close to a term for each row


def grid(whole: Estimator, options: Options) -> np.ndarray:
    """[B, K], falling."""
    if options.penalties is not None:
        return np.tile(sorted(options.penalties, reverse=True), (len(whole.design.rows), 1))
    top, bottom = whole.extent()
    span = bottom / top if options.min_ratio is None else np.full_like(top, options.min_ratio)
    return top[:, None] * span[:, None] ** np.linspace(0, 1, options.n_penalties)


def held_out_curve(
    fitter: Fitter, groups: np.ndarray, stated: StatedPenalty, penalties: np.ndarray
) -> Curve:
    designs, request, pieces = fitter.designs, fitter.request, []
    failure, crowded = np.full(len(groups), OK), np.zeros(penalties.shape, bool)
    for held in fitter.held_out(groups, stated, penalties):
        loss, failed, terms_in, _ = held.paths
        for cause in (NOT_CONVERGED, SEPARATED):
            np.maximum.at(failure, held.owner[(failed == cause).any(1)], cause)
        np.logical_or.at(crowded, held.owner, terms_in >= _CROWDED * held.rows[:, None])
        pieces.append((held.owner, held.weight[:, None], np.where(failed == OK, loss, np.nan)))
    none = np.empty(0, np.int64), np.empty((0, 1)), np.empty((0, penalties.shape[1]))
    owner, weight, rss = map(np.concatenate, zip(none, *pieces, strict=True))

    def by_group(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(groups), values.shape[1]))
        np.add.at(sums, owner, values)
        return sums

    folds, total = np.bincount(owner, minlength=len(groups))[:, None], by_group(weight)
    mse = ratio(by_group(rss), total)
    se = np.sqrt(ratio(by_group(weight * (rss / weight - mse[owner]) ** 2), total * (folds - 1)))
    too_few = np.isnan(mse).all(1) | (designs.kept[groups] < (request.options.folds or 0))
    failure = np.where(too_few & (failure == OK), TOO_FEW_ROWS, failure)
    if request.has_default_grid:
        failure[(failure == NOT_CONVERGED) & ~too_few] = OK
    return Curve(penalties, mse, se, failure, crowded)


def searched_curve(fitter: Fitter, groups: np.ndarray, whole: Estimator) -> Curve:
    """The curve on the model's grid, continued a decade at a time while its end may mislead."""
    request = fitter.request
    curve = held_out_curve(fitter, groups, whole.stated, grid(whole, request.options))
    if not request.has_default_grid:
        return curve
    penalties, mse, se, failure, crowded = curve
    count = penalties.shape[1]
    step = penalties[:, -1] / penalties[:, -2] if count > 1 else np.full(len(groups), 0.5)
    decade = np.ceil(np.log(0.1) / np.log(step))
    design, going = whole.design, failure == OK
    rounding = fitter.perfect * ratio(design.spread[:, -1], design.weight)
    past_spectrum = whole.stated.l1_ratio == 0 and count > 1  # where ridge's grid ends
    hiding = np.inf if past_spectrum else _UNHIDDEN * whole.hiding_penalty()
    end, before, last = penalties[:, -1], mse[:, -2] if count > 1 else np.inf, mse[:, -1]
    for _ in range(_MOST_DECADES):
        least = np.nan_to_num(np.fmin.reduce(mse, 1))
        faint = whole.faintest(least * design.weight)
        sparse = whole.underdetermined & ~crowded.any(1) & (end > _IMPERCEPTIBLE * faint)
        # Folds that come to fit their rows exactly have errors that level off.
        in_vain = whole.underdetermined & crowded.any(1)
        in_vain &= (before - last) * decade * _HOPEFUL_DECADES < last - least
        falling = (last < before * (1 - _FLAT)) & ~in_vain
        early = not past_spectrum and end > np.minimum(_FAINT * faint, hiding)
        going &= (falling | early | sparse) & (last > rounding) & (rounding > 0)
        if not going.any():
            break
        powers = np.arange(1, max(2, decade[going].max()) + 1)
        more = end[:, None] * step[:, None] ** powers
        part = held_out_curve(fitter, groups[going], whole.stated, more[going])
        more_mse, more_se = np.full((2, *more.shape), np.nan)
        more_mse[going], more_se[going] = part.mse, part.se
        # Each group takes its own decade, so that its answer does not depend on the others.
        own = np.minimum(np.maximum(decade, 2), len(powers)).astype(np.int64)
        more_mse[powers > own[:, None]] = np.nan
        more_crowded = np.zeros(more.shape, bool)
        more_crowded[going] = part.crowded
        crowded = np.c_[crowded, more_crowded & (powers <= own[:, None])]
        penalties, mse, se = np.c_[penalties, more], np.c_[mse, more_mse], np.c_[se, more_se]
        rows = np.arange(len(groups))
        end, before, last = more[rows, own - 1], more_mse[rows, own - 2], more_mse[rows, own - 1]
    return Curve(penalties, mse, se, failure, crowded)


def choose(mse: np.ndarray, se: np.ndarray, rule: str) -> np.ndarray:
    """[B]: the chosen step. Of equal errors the larger penalty wins."""
    errors = np.nan_to_num(mse, nan=np.inf)
    best, rows = errors.argmin(1), np.arange(len(errors))
    if rule == "min":
        return best
    bar = errors[rows, best] + np.nan_to_num(se[rows, best])
    return (errors <= bar[:, None]).argmax(1)
