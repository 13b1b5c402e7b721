"""Separation: a direction in which the deviance falls for ever, so that no optimum exists.

Newton steps then never shorten, and come to point that way. A look at the rows checks it.
"""

from typing import NamedTuple

import numpy as np

from duckreg.errors import DuckregError, listing
from duckreg.fits.reweighted.problems import Problems
from duckreg.fits.reweighted.steps import Steps
from duckreg.kernels.likelihood import CHANGE, GAIN, HARM

# What a step does to the other terms, as they settle, is under this share of its largest part.
_SETTLING = 1e-6

# A row that moves by no more than this share of its parts lies on the boundary.
TIED = 1e-11

# Others must move by this many times more, and by more than rounding.
_CLEARLY, _ROUNDING = 1e3, 1e-13

# A term is among the foremost if it does this share of what the first does.
_FOREMOST = 0.02


class Probed(NamedTuple):
    change: np.ndarray  # [n]: the most that the step moves a row's score
    harm: np.ndarray  # how far `direction` is from separating; infinite if it does nothing
    direction: np.ndarray  # [n, 1 + P]


def _sizes(problems: Problems, which: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """[n, 1 + P]: about the most that the constant and each term move a score."""
    ranges = problems.rows.ranges[problems.groups[which], None]
    return np.abs(steps) * (np.abs(problems.to_slots[which]) * ranges).max(2)


def _keep_signs(problems: Problems, directions: np.ndarray, rules: Steps) -> None:
    """Drop the moves that would stop at zero, unless a category can pass them to the constant."""
    terms, moves = problems.design.terms, directions[:, :, 1:]
    movable = terms.is_level & ~terms.is_scaled & rules.free & (rules.signs != 0)
    for feature in np.unique(terms.feature[movable & problems.design.intercept]):
        own = terms.of_feature(feature)
        sign = rules.signs[own][0]
        against = sign * np.minimum((sign * moves[:, :, own]).min(2), 0.0)
        moves[:, :, own] -= against[:, :, None]
        directions[:, :, 0] += against
    moves *= moves * rules.signs >= 0


def probe(
    problems: Problems, which: np.ndarray, models: np.ndarray, steps: np.ndarray, rules: Steps
) -> Probed:
    """Try three directions: the step, its foremost terms, and its opposite.

    Terms that never settle can spoil the first, and rounding can turn a step round.
    """
    free = steps * np.r_[True, rules.free]
    sizes = _sizes(problems, which, free)
    foremost = free * (sizes > _FOREMOST * sizes.max(1, keepdims=True))
    directions = np.stack([free, foremost, -free], 1)
    _keep_signs(problems, directions, rules)
    count, tried = directions.shape[:2]
    threes = np.stack(np.broadcast_arrays(models[:, None], steps[:, None], directions), 2)
    factors = threes.reshape(count, 3 * tried, -1) @ problems.to_slots[which]
    factors, owners = factors.reshape(count * tried, 3, -1), which.repeat(tried)
    parts = problems.parts(owners, factors[:, 2])
    factors[:, 2] *= parts > _SETTLING * parts.max(1, keepdims=True)
    applied = problems.applied(owners.repeat(3), factors.reshape(3 * len(owners), -1))
    change, gain, harm = problems.rows.probe(applied)[:, [CHANGE, GAIN, HARM]].T
    clear = gain > problems.reach(parts) * np.maximum(_CLEARLY * harm, _ROUNDING)
    harm = np.where(clear, harm, np.inf).reshape(count, tried)
    return Probed(change[::tried], harm.min(1), directions[np.arange(count), harm.argmin(1)])


def terms_at_fault(problems: Problems, problem: int, direction: np.ndarray) -> list[str]:
    """Those that a separating direction [1 + P] moves, the foremost first."""
    design, which = problems.design, np.array([problem])
    terms, moves, present = design.terms, direction[1:].copy(), design.present[problem]
    constant = problems.factors(which, direction[None])[0, 0]
    plain = terms.is_level & ~terms.is_scaled
    # To move a reference level, a step moves the constant, and takes the other levels back.
    for feature in np.unique(terms.feature[plain]):
        own = plain & present & (terms.feature == feature)
        if constant and np.isclose(moves[own], -constant, 1e-3, 0.0).any():
            moves[own] += constant
            break
    sizes = _sizes(problems, which, np.r_[0.0, moves][None])[0, 1:]
    order = np.argsort(-sizes, kind="stable")
    named = order[sizes[order] > max(_FOREMOST * sizes.max(), _SETTLING * abs(constant))]
    return [str(terms.names["term"][1 + k]) for k in named]


def refusal(family: str, names: list[str], penalised: bool, in_fold: bool) -> DuckregError:
    rows = "the training rows of a fold" if in_fold else "these rows"
    if not names:
        what = "always the same" if family == "binomial" else "always 0"
        fix = "Use fewer folds, or more rows" if in_fold else "Check the target and the filters"
        return DuckregError(f"No finite estimates exist: in {rows} the target is {what}. {fix}.")
    what = "of one outcome" if family == "binomial" else "with a target of 0"
    fix = (
        "Give those terms a penalty above 0"
        if penalised
        else f"Use a penalty, such as ridge with family {family!r}"
    )
    return DuckregError(
        f"No finite estimates exist: in {rows}, some {what} are separated from the rest by "
        f"{listing(names, 5)}, so the fit improves without end as coefficients grow. "
        f"{fix}, or drop or merge them."
    )
