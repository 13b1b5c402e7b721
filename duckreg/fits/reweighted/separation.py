"""Separation: a direction in which the deviance falls for ever, so that no optimum exists.

Newton steps then never shorten, and come to point that way. A look at the rows checks it.
"""

from typing import NamedTuple

import numpy as np

from duckreg.errors import DuckregError, listing
from duckreg.fits.reweighted.problems import Problems
from duckreg.kernels.likelihood import CHANGE, GAIN, HARM

# What a step does to the other terms, as they settle, is under this share of its largest part.
_SETTLING = 1e-6

# A row that moves by no more than this share of its parts lies on the boundary.
TIED = 1e-11

# Others must move by this many times more, and by more than rounding.
_CLEARLY, _ROUNDING = 1e3, 1e-13

# A term is named if it does this share of what the foremost does.
_NAMED = 0.02


class Probed(NamedTuple):
    change: np.ndarray  # [n]: the most that the step moves a row's score
    harm: np.ndarray  # how far `direction` is from separating; infinite if it does nothing
    direction: np.ndarray  # [n, 1 + P]


def probe(
    problems: Problems, which: np.ndarray, models: np.ndarray, steps: np.ndarray, free: np.ndarray
) -> Probed:
    """`free` [n, 1 + P] marks what could grow without end."""
    direction = steps * free
    threes = np.stack([problems.factors(which, own) for own in (models, steps, direction)], 1)
    parts = problems.parts(which, threes[:, 2])
    threes[:, 2] *= parts > _SETTLING * parts.max(1, keepdims=True)
    applied = problems.applied(which.repeat(3), threes.reshape(3 * len(which), -1))
    change, gain, harm = problems.rows.probe(applied)[:, [CHANGE, GAIN, HARM]].T
    clear = gain > problems.reach(parts) * np.maximum(_CLEARLY * harm, _ROUNDING)
    return Probed(change, np.where(clear, harm, np.inf), direction)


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
    ranges = problems.rows.ranges[problems.groups[problem]]
    sizes = np.abs(moves) * (np.abs(problems.to_slots[problem, 1:, 1:]) * ranges[1:]).max(1)
    order = np.argsort(-sizes, kind="stable")
    named = order[sizes[order] > max(_NAMED * sizes.max(), _SETTLING * abs(constant))]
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
