"""Where the Newton steps start: the model without terms, and guesses at a better one."""

import numpy as np

from duckreg.fits.families import Poisson
from duckreg.fits.reweighted import newton
from duckreg.fits.reweighted.curvature import Curvature
from duckreg.fits.reweighted.newton import Aim, Estimates
from duckreg.fits.reweighted.problems import Problems
from duckreg.fits.reweighted.rows import wrong_target
from duckreg.fits.reweighted.steps import Steps
from duckreg.fits.tables import NO_ROWS, OK, SEPARATED
from duckreg.kernels import likelihood
from duckreg.kernels.likelihood import DEVIANCE, VARIANCE

# A sample has this many rows, and this many for each term, and is at most this share of all rows.
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_TERM, _SAMPLED = 40_000, 300, 0.15
_SAMPLE_AIM = Aim(error=1e-2, certified=False, rounds=12)

# A first guess at a Poisson mean is its target plus this share of the mean target.
_GUESSED = 0.1

_MOST_ROUNDS = 100

# A Newton step of the constant that is this short leaves only rounding.
_LAST_STEP = 1e-7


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
    """For whole groups. Its first look also checks the targets, and measures the rows."""
    rows, groups, everything = problems.rows, problems.groups, np.arange(len(problems))
    null = _without_offsets(problems)
    rows.usual_offsets[groups] = 0.0
    applied = problems.applied(everything, problems.factors(everything, null.models))
    found = rows.evaluate(applied, surveys=True)
    if (wrong := found.survey[:, likelihood.WRONG_TARGET]).any():
        raise wrong_target(
            rows.family, rows.designs.summary, f"the value {wrong[wrong != 0][0]:.15g}"
        )
    least, most = (
        np.where(problems.design.rows > 0, found.survey[:, end], 0.0)
        for end in (likelihood.LEAST_OFFSET, likelihood.MOST_OFFSET)
    )
    rows.ranges[groups] = found.survey[:, : -likelihood.SURVEYED]
    null.deviance = found.totals[:, DEVIANCE]
    if problems.design.intercept and (least.any() or most.any()):
        rows.usual_offsets[groups] = usual = np.clip(0.0, least, most)
        least, most = least - usual, most - usual
        _fit_constant(problems, null, null.models[:, 0] - most, null.models[:, 0] - least)
    rows.offset_spans[groups] = np.maximum(np.abs(least), np.abs(most))
    return null


def _fit_constant(problems: Problems, null: Estimates, low: np.ndarray, high: np.ndarray) -> None:
    """Newton's method, which halves the bracket where a step would leave it."""
    rows, level, which = problems.rows, null.models[:, 0], np.flatnonzero(null.failure == OK)
    level[:] = low if isinstance(rows.family, Poisson) else (low + high) / 2
    for _ in range(_MOST_ROUNDS):
        if not len(which):
            break
        found = rows.evaluate(problems.applied(which, problems.factors(which, null.models[which])))
        pull, here = found.descent[:, 0], level[which]
        low[which], high[which] = np.where(pull > 0, (here, high[which]), (low[which], here))
        with np.errstate(all="ignore"):
            step = rows.family.constant_step(pull / found.totals[:, VARIANCE])
        last = (np.abs(step) <= _LAST_STEP) | (high[which] - low[which] <= _LAST_STEP**2)
        step = np.where(last, np.clip(np.nan_to_num(step), -_LAST_STEP, _LAST_STEP), step)
        inside = last | ((here + step >= low[which]) & (here + step <= high[which]))
        level[which] = np.where(inside, here + step, (low[which] + high[which]) / 2)
        null.deviance[which] = found.totals[:, DEVIANCE]
        which = which[~last]


def training_start(folds: Problems, whole_levels: np.ndarray) -> Estimates:
    """For training sets, given the constants of their groups' null models."""
    start = _without_offsets(folds)
    start.models[:, 0] = whole_levels
    return start


def guess(
    problems: Problems, curvature: Curvature, steps: Steps, start: Estimates
) -> np.ndarray | None:
    """Models that are likely to be better than the null ones, and cost less than the steps saved."""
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
    curvature.known[:] = False
    return found.models if found.failure[0] == OK else None


def _fit_logarithms(
    problems: Problems, curvature: Curvature, steps: Steps, start: Estimates, which: np.ndarray
) -> np.ndarray:
    """One step from means that are close to the targets, whatever the offsets and the rates."""
    every, hint = np.ones(len(which), bool), start.models.copy()
    added = _GUESSED * np.clip(problems.mean_target[which].min(), 1e-100, 1.0)
    seen = problems.look(which, hint[which], every, ~every, guess=float(added))
    curvature.renew(which, seen, every, ~every)
    slope = curvature.slope(which, hint[which], seen.descent, seen.pearson)
    ends = steps.take(curvature, slope).coefficients
    hint[which] += curvature.whole_step(slope, ends - hint[which, 1:])
    curvature.known[:] = False
    return hint
