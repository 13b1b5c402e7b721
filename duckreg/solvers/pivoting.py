"""The active-set method for terms that stand alone, at many penalties at once.

A round finds the minimum for a guess at the signs. If the way there takes a term through zero, it
stops where the first does; otherwise it admits terms that want in. From a good guess that ends in
a round or two. What it leaves unsettled goes to `active_set.minimise`, whose steps are longer.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from duckreg.solvers import tiny
from duckreg.solvers.active_set import RESOLUTION, UPDATED, UPDATED_APART, resolution_at
from duckreg.solvers.linalg import (
    DAMPING,
    diagonal,
    factor_in_place,
    reciprocal,
    solve_factored,
    with_diagonal,
)
from duckreg.solvers.loss import Gram, leading
from duckreg.solvers.penalty import Penalty

_MOST_ROUNDS = 24

# A round admits this many terms, or this share of those that are in.
_LEAST_ENTERING, _ENTERING = 6, 0.25

# With no more terms than this, neither cutting out those that are in nor admitting few pays.
FEW_TERMS = 16

# Matrices with this many values cost about as much to factor as a round's other calls.
ROUND_VALUES = 50_000

# A term whose diagonal entry is this many times too large takes no part in a solve.
_SHUT_OUT = 2.0**200


class Fits(NamedTuple):
    """All [B, S, P]."""

    w: Tensor
    descent: Tensor  # of the loss alone
    signs: Tensor  # that w was to have; 0 for a term that was left out


class Reached(NamedTuple):
    w: Tensor  # [B, S, P]
    descent: Tensor
    unsettled: Tensor  # [B, S]: where those are not the optimum's


def pivot(loss: Gram, penalty: Penalty, guess: Fits, heartbeat: Callable[[], None]) -> Reached:
    """The fits at penalties [B, S, P]. The guess may have crossed its signs."""
    slack = resolution_at(loss, guess.w) * loss.lengths[:, None, :-1]
    stays = guess.w * guess.signs > 0
    entering = _entering(loss, penalty, guess, slack)
    signs = torch.where(entering, guess.descent.sign(), guess.signs * stays)
    return _rounds(loss, penalty, guess.w * stays, signs, slack, _MOST_ROUNDS, heartbeat)


def pivot_from(loss: Gram, penalty: Penalty, w: Tensor, heartbeat: Callable[[], None]) -> Reached:
    """As `pivot`, from coefficients [B, 1, P] that keep to any required signs."""
    own, target = loss.lengths.unsqueeze(1).split_with_sizes((loss.terms, 1), 2)
    slack = (own * target).mul_(RESOLUTION)  # as at zero, so that a wild guess loosens nothing
    return _rounds(loss, penalty, w, w.sign(), slack, _MOST_ROUNDS, heartbeat)


def _entering(loss: Gram, penalty: Penalty, fits: Fits, slack: Tensor) -> Tensor:
    """The terms outside that are pulled hardest."""
    outside = fits.signs.logical_not()
    excess = penalty.pull(fits.descent).sub_(penalty.l1).mul_(outside)
    entering = excess > slack
    if loss.terms > FEW_TERMS and (most := int(entering.sum(-1).max())) > _LEAST_ENTERING:
        inside = loss.terms - int(outside.sum(-1).min())
        if most > (allowed := max(_LEAST_ENTERING, int(_ENTERING * inside))):
            excess *= reciprocal(slack)
            entering &= excess >= excess.topk(allowed).values[..., -1:]
    return entering


def _revised(
    loss: Gram, penalty: Penalty, near: Tensor, fits: Fits, slack: Tensor
) -> tuple[Tensor, Tensor]:
    """Where the step from `near` to the fits ends, and the signs to try from there."""
    w, descent, signs = fits
    entering, crossed = _entering(loss, penalty, fits, slack), w * signs < 0
    if crossed.any():
        limit = torch.where(crossed, near / (near - w), 2.0)
        first = limit.amin(-1, keepdim=True)
        stays, whole = ~crossed | (limit > first), first > 1
        w = near.lerp(w, first.clamp_(max=1.0)).mul_(stays)
        signs, entering = signs * stays, entering & whole
    return w, torch.where(entering, descent.sign(), signs)


def _rounds(
    loss: Gram,
    penalty: Penalty,
    near: Tensor,
    signs: Tensor,
    slack: Tensor,
    rounds: int,
    heartbeat: Callable[[], None],
) -> Reached:
    """`near` keeps to the signs, and `slack` is what the optimality conditions may miss by."""
    at = None
    while at is None:
        heartbeat()
        used = leading(signs.any(1)) if loss.terms > FEW_TERMS else None
        w, rounds = _minimum(loss, penalty, signs, used, near), rounds - 1
        fits = Fits(w, loss.descent(w), signs)
        near, signs = _revised(loss, penalty, near, fits, slack)
        changed, size = (signs != fits.signs).any(-1), loss.terms if used is None else used.shape[1]
        if not rounds or not changed.any() or _has_outgrown(changed, size):
            break
        at = _few_left(changed, size)
    reached = Reached(near, fits.descent, changed | ~_is_minimum(penalty, fits, slack))
    if at is not None:
        rest = loss if at[0].numel() == len(w) else Gram(loss.matrix[at[0][:, 0]])
        found = _rounds(rest, penalty[at], near[at], signs[at], slack[at], rounds, heartbeat)
        for whole, part in zip(reached, found, strict=True):
            whole[at] = part
    return reached


def _is_minimum(penalty: Penalty, fits: Fits, slack: Tensor) -> Tensor:
    """[B, S]: for its signs, which rounding can prevent where the terms are nearly dependent."""
    misfit = torch.addcmul(fits.descent, penalty.l2, fits.w, value=-1).mul_(fits.signs)
    misfit.addcmul_(penalty.l1, fits.signs.abs(), value=-1)
    return misfit.abs_().sub_(slack).amax(-1) <= 0


def _few_left(changed: Tensor, size: int) -> tuple[Tensor, Tensor] | None:
    """The problems [n, 1] and steps [m] that are not settled, if leaving out the others pays."""
    if changed.numel() == 1 or 2 * changed.numel() * size**2 < ROUND_VALUES:
        return None
    problems, steps = changed.any(1).nonzero(), changed.any(0).nonzero()[:, 0]
    return (problems, steps) if 3 * len(problems) * len(steps) <= 2 * changed.numel() else None


def _has_outgrown(changed: Tensor, size: int) -> bool:
    """Whether so many terms have come in that the fits are better solved one by one."""
    problems, steps = changed.shape
    if steps > 1:
        return problems * steps * size**2 > 16 * ROUND_VALUES
    return problems > 1 and size > UPDATED_APART


def _minimum(
    loss: Gram, penalty: Penalty, signs: Tensor, used: Tensor | None, near: Tensor
) -> Tensor:
    """Of the smooth problem that has these signs. The damping pulls it to `near`, not to zero."""
    support, entries = signs.bool(), loss.term_squares + penalty.l2
    right = torch.addcmul(loss.xy, penalty.l1, signs, value=-1)
    right.addcmul_(entries, near, value=DAMPING)
    if used is not None and signs.numel() == loss.terms and used.numel() >= UPDATED:
        safety = near.abs().mul_(loss.lengths[:, :-1])
        parts = (part[0, 0] for part in (support, penalty.l2, right, safety))
        return loss.running_factor.solve(*parts)[None, None]
    entries = torch.where(support, entries * (1 + DAMPING), entries.add_(1.0).mul_(_SHUT_OUT))
    if used is None:
        return _solved(loss.xx, entries, right).mul_(support)
    index = used[:, None].expand(-1, signs.shape[1], -1)
    w = _solved(loss.block(used), entries.gather(2, index), right.gather(2, index))
    return torch.zeros_like(signs).scatter_(2, index, w).mul_(support)


def _solved(block: Tensor, entries: Tensor, right: Tensor) -> Tensor:
    """With matrices [B, k, k] on each of some diagonals [B, S, k]. The caller checks the answer."""
    if tiny.suits(right.shape[:2].numel(), right.shape[2]):
        return tiny.solve(block[:, None], entries, right).nan_to_num_(0.0, 0.0, 0.0)
    if right.shape[:2] == (1, 1) and right.shape[2] <= FEW_TERMS:  # the fewest calls
        lower = torch.linalg.cholesky_ex(with_diagonal(block, entries[0])).L
        return torch.cholesky_solve(right.mT, lower).mT.nan_to_num_(0.0, 0.0, 0.0)
    system = block.repeat_interleave(right.shape[1], 0)
    diagonal(system).copy_(entries.flatten(0, 1))
    w = solve_factored(factor_in_place(system)[0], right.flatten(0, 1))
    return w.reshape_as(right).nan_to_num_(0.0, 0.0, 0.0)
