"""Paths of the lasso, the elastic net and the group lasso."""

from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers.active_set import RESOLUTION, minimise
from duckreg.solvers.gap import Solution, certify, ridge_gain
from duckreg.solvers.loss import ROUNDING, Gram, Loss, Observations
from duckreg.solvers.penalty import Penalty
from duckreg.solvers.precise import solve_again
from duckreg.solvers.ties import TIE, shorten

Advance = Callable[[int], None]

# Wide data is read once for this many penalties, which costs little more than for one.
_STRIDE = 8
_LEAST_CANDIDATES = 200


def sparse_path(
    loss: Loss,
    weights: Penalty,
    l1: Tensor,
    l2: Tensor,
    advance: Advance,
    lead_in: int = 0,
    start: Tensor | None = None,
) -> Solution:
    """The fits at strengths [B, K], each starting from the last, and the first from any `start`.

    The first `lead_in` steps serve only as starts, and are not returned.
    """
    if isinstance(loss, Observations):
        found = _wide_path(loss, weights, l1, l2, advance, lead_in)
    else:
        w = loss.zeros() if start is None else start * (loss.squares[:, :-1] > 0)
        found = _follow(loss, weights.scaled(l1, l2), w, advance, lead_in)
    found = Solution(*(part[:, lead_in:] for part in found))
    solve_again(loss, weights, l1[:, lead_in:], l2[:, lead_in:], found, lambda: advance(0))
    return found


def signed_least_squares(loss: Loss, signs: Tensor) -> Solution:
    """With no coefficient against its sign [P], as a path of one step."""
    zeros = loss.zeros()
    none = zeros[:, :1]
    return sparse_path(loss, Penalty(zeros, zeros, None, signs), none, none, lambda _: None)


def _follow(loss: Loss, penalty: Penalty, w: Tensor, advance: Advance, lead_in: int) -> Solution:
    steps = []
    for k in range(penalty.l1.shape[1]):
        w = minimise(loss, penalty[:, k], w, lambda: advance(0))
        steps.append(w)
        advance(len(w) * (k >= lead_in))
    path = torch.stack(steps, 1)
    if lead_in < len(steps):
        shorten(loss, penalty[:, lead_in:], path[:, lead_in:], lambda: advance(0))
    return certify(loss, penalty, path)


def _wide_path(
    loss: Observations, weights: Penalty, l1: Tensor, l2: Tensor, advance: Advance, lead_in: int
) -> Solution:
    """One problem, solved on a working set of terms that grows until no other term wants in."""
    count, rows = l1.shape[1], loss.matrix.shape[2]
    path, gaps = l1.new_zeros((1, count, loss.terms)), torch.zeros_like(l1)
    allowed = torch.zeros_like(l1)
    lengths = weights.total(loss.squares[:, :-1]).sqrt()
    margin = TIE * RESOLUTION * lengths * loss.lengths[:, -1:]
    w = loss.zeros()
    pull = weights.pull(loss.correlate(loss.y)[:, 0])
    working, done = torch.zeros_like(w, dtype=torch.bool), 0
    while done < count:
        inside = weights.norm(w) > 0
        size = max(_LEAST_CANDIDATES, int(working.sum()), int(inside.sum()) * 3 // 4)
        strength = (pull / weights.l1).nan_to_num(0.0).masked_fill_(inside | working, 0.0)
        cut = strength.topk(min(size, loss.terms)).values[:, -1:]
        working = working | inside | ((strength >= cut) & (strength > 0))
        index = working[0].nonzero()[:, 0]
        if not len(index):
            break
        steps = slice(done, done + _STRIDE)
        part = loss.restricted(index)
        smooth = bool(l2[:, steps].all()) and len(index) > 3 * rows
        problem: Gram | Observations = part if smooth else Gram.of(part)
        penalty = weights.restricted(index).scaled(l1[:, steps], l2[:, steps])
        found, gap, bound = _follow(
            problem, penalty, w[:, index], lambda _: advance(0), max(lead_in - done, 0)
        )
        pulls = weights.pull(loss.correlate(part.residual(found)))
        bar = l1[:, steps, None] * weights.l1[:, None]
        # A tied term counts as wanting in, unless it has no l1 penalty to be tied with.
        wanting = (pulls > torch.where(bar > margin, bar - margin, margin)) & ~working
        solved = int((~wanting.any(-1)).cumprod(1).sum())
        if (l1[:, steps].amin() * weights.l1 <= margin).any():
            # Rounding may hide a term that wants in, which then only its ridge holds back.
            noise = ROUNDING * part.reach(found)[:, :, None] * lengths[:, None]
            hidden = (pulls + noise - bar).clamp_(min=0).mul_(~working)
            gap = gap + ridge_gain(hidden, l2[:, steps, None] * weights.l2[:, None]).sum(-1)
        path[:, done : done + solved, index] = found[:, :solved]
        gaps[:, done : done + solved] = gap[:, :solved]
        allowed[:, done : done + solved] = bound[:, :solved]
        advance(solved)
        done, latest = done + solved, min(solved, found.shape[1] - 1)
        w, pull = loss.zeros().index_copy_(1, index, found[:, latest]), pulls[:, latest]
        if solved:  # the set starts afresh only after progress, so the loop ends
            working = torch.zeros_like(working)
    return Solution(path, gaps, allowed)
