"""Where the Newton steps start: the model without terms, and guesses at a better one."""

import numpy as np
from scipy import special

from duckreg.columns.planning import OFFSET
from duckreg.fits.families import Binomial, Poisson
from duckreg.fits.reweighted import newton
from duckreg.fits.reweighted.curvature import Curvature
from duckreg.fits.reweighted.looks import Evaluation
from duckreg.fits.reweighted.newton import Aim, Estimates
from duckreg.fits.reweighted.problems import Problems
from duckreg.fits.reweighted.steps import Steps
from duckreg.fits.tables import NO_ROWS, OK, SEPARATED
from duckreg.kernels.likelihood import DEVIANCE, LEAST_OFFSET, MOST_OFFSET, VARIANCE

# A sample has this many rows, and this many for each term, and is at most this share of all rows.
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_TERM, _SAMPLED = 40_000, 300, 0.15
_SAMPLE_AIM = Aim(error=1e-2, certified=False, rounds=12)

# A first guess at a Poisson mean is its target plus this, or less where the targets are small.
_GUESSED = 0.1

_MOST_ROUNDS = 100


def _without_offsets(problems: Problems) -> Estimates:
    design = problems.design
    with np.errstate(divide="ignore", invalid="ignore"):
        level = problems.rows.family.score(problems.mean_target)
    level = level if design.intercept else np.zeros_like(level)
    models = np.zeros((len(problems), 1 + len(design.terms)))
    models[:, 0] = np.where(np.isfinite(level), level, 0.0)
    failure = np.where(design.rows == 0, NO_ROWS, np.where(np.isfinite(level), OK, SEPARATED))
    return Estimates.start(models, np.full(len(problems), np.inf), failure)


def null_model(problems: Problems) -> Estimates:
    """For whole groups."""
    rows, groups, design = problems.rows, problems.groups, problems.design
    null, layout = _without_offsets(problems), design.terms.layout
    plain = design.intercept and OFFSET not in layout.derived and not layout.by
    if plain and isinstance(rows.family, Binomial) and null.failure[0] == OK:
        share = problems.mean_target  # its entropy saves a look
        null.deviance = 2 * design.weight * (special.entr(share) + special.entr(1 - share))
        return null
    found = _look(problems, null, np.arange(len(problems)))
    null.deviance = found.totals[:, DEVIANCE].copy()
    least, most = (
        np.where(design.rows > 0, found.survey[:, end], 0.0) for end in (LEAST_OFFSET, MOST_OFFSET)
    )
    if design.intercept and (least.any() or most.any()):
        rows.usual_offsets[groups] = usual = np.clip(0.0, least, most)
        least, most, level = least - usual, most - usual, null.models[:, 0]
        _fit_constant(problems, null, level - most, level - least, None if usual.any() else found)
    rows.offset_spans[groups] = np.maximum(np.abs(least), np.abs(most))
    return null


def _look(problems: Problems, null: Estimates, which: np.ndarray) -> Evaluation:
    factors = problems.factors(which, null.models[which])
    return problems.rows.evaluate(problems.applied(which, factors))


def _fit_constant(
    problems: Problems, null: Estimates, low: np.ndarray, high: np.ndarray, found: Evaluation | None
) -> None:
    """Newton's method, which halves the bracket where a step would leave it.

    Anything `found` is of the models as they stand.
    """
    family, level, which = problems.rows.family, null.models[:, 0], np.arange(len(problems))
    for _ in range(_MOST_ROUNDS):
        found = found or _look(problems, null, which)
        pull, here, deviance = found.descent[:, 0], level[which], found.totals[:, DEVIANCE]
        low[which], high[which] = np.where(pull > 0, (here, high[which]), (low[which], here))
        with np.errstate(all="ignore"):
            step, fall, last = family.constant_step(pull, found.totals[:, VARIANCE])
        last &= np.isfinite(deviance)
        inside = last | ((here + step > low[which]) & (here + step < high[which]))
        level[which] = np.where(inside, here + step, (low[which] + high[which]) / 2)
        null.deviance[which] = np.maximum(deviance - np.where(last, fall, 0.0), 0.0)
        going = ~last & (level[which] != here) & (null.failure[which] == OK)
        if not going.any():
            break
        which, found = which[going], None


def training_start(folds: Problems, whole_levels: np.ndarray) -> Estimates:
    """For training sets, given the constants of their groups' null models."""
    start = _without_offsets(folds)
    start.models[:, 0] = whole_levels
    return start


def guess(
    problems: Problems, curvature: Curvature, steps: Steps, start: Estimates
) -> np.ndarray | None:
    """Models that are likely to save more steps than they cost, and a rough Hessian for them."""
    design, which = problems.design, np.flatnonzero(start.failure == OK)
    if not len(which):
        return None
    if isinstance(problems.rows.family, Poisson):
        return _fit_logarithms(problems, curvature, steps, start, which)
    size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_TERM * len(design.terms))
    if design.terms.layout.by or len(problems) > 1 or size > _SAMPLED * design.rows[0]:
        return None
    if (sample := problems.sample(size)) is None:
        return None
    unjudged = Estimates.start(start.models, np.full(1, np.inf), start.failure)
    found = newton.minimise(sample, curvature, steps, unjudged, _SAMPLE_AIM)
    curvature.known[:] = curvature.rough[:] = found.failure == OK
    return found.models if found.failure[0] == OK else None


def _fit_logarithms(
    problems: Problems, curvature: Curvature, steps: Steps, start: Estimates, which: np.ndarray
) -> np.ndarray:
    """One step from means that are close to the targets, whatever the offsets and the rates."""
    every, hint = np.ones(len(which), bool), start.models.copy()
    # No group's steps may depend on the others.
    scale = 1.0 if problems.design.terms.layout.by else problems.mean_target[which].min()
    added = _GUESSED * np.clip(scale, 1e-100, 1.0)
    seen = problems.look(which, hint[which], every, ~every, guess=float(added))
    curvature.renew(which, seen, every, ~every)
    steps.intact(curvature, which)
    slope = curvature.slope(which, hint[which], seen.descent, seen.pearson)
    ends = steps.take(curvature, slope).coefficients
    hint[which] += curvature.whole_step(slope, ends - hint[which, 1:])
    curvature.rough[which] = True
    return hint
