"""Fits along falling penalties, each started from a guess that continues the earlier ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers.active_set import UPDATED, UPDATED_APART, minimise
from duckreg.solvers.loss import Gram, Loss
from duckreg.solvers.penalty import Penalty
from duckreg.solvers.pivoting import FEW_TERMS, ROUND_VALUES, STATS, Fits, pivot

# Hears how many steps are done, or 0 as a mere sign of life.
Report = Callable[[int], None]

# At most this many penalties are solved together.
_LONGEST_STRETCH = 16

# A guess goes at most this many times as far as the step that it continues.
_FURTHEST = 30.0


def follow(loss: Loss, penalty: Penalty, path: Tensor, done: int, report: Report) -> None:
    """Fill a path [B, K, P] from step `done` on. If that is the first, it holds a start."""
    count = path.shape[1]

    def solve_one(k: int, start: Tensor) -> None:
        path[:, k] = minimise(loss, penalty[:, k], start, lambda: report(0))
        report(k + 1)

    if not isinstance(loss, Gram) or penalty.group is not None:
        for k in range(done, count):
            solve_one(k, path[:, max(k - 1, 0)])
        return
    if not done and loss.terms > FEW_TERMS and not path[:, 0].any():
        solve_one(0, path[:, 0])
        done = 1
    longest, descents = _LONGEST_STRETCH, None
    while done < count:
        first = max(done - 2, 0)
        known = path[:, first : max(done, 1)]
        size = int(known[:, -1].count_nonzero(-1).max()) if loss.terms > FEW_TERMS else loss.terms
        if len(path) > 1 and size >= UPDATED_APART:
            for k, own in enumerate(loss.apart):
                follow(own, penalty[k : k + 1], path[k : k + 1], done, lambda _: report(0))
            return report(count)
        affordable = 2 * ROUND_VALUES // (len(path) * (size + 4) ** 2) if size < UPDATED else 1
        stop = min(count, done + max(1, min(longest, affordable)))
        descents = loss.descent(known) if descents is None else descents
        guess = _guess(known, descents, penalty[:, first:stop], stop - done)
        found = pivot(loss, penalty[:, done:stop], guess, lambda: report(0))
        STATS[1] += 1
        if not found.unsettled.any():
            path[:, done:stop], longest = found.w, min(2 * longest, _LONGEST_STRETCH)
            descents = torch.cat([descents, found.descent[:, -2:]], 1)[:, -min(stop, 2) :]
            report(done := stop)
            continue
        descents, longest = None, max(1, (stop - done) // 2)
        if settled := int(found.unsettled.any(0).nonzero()[0]):
            path[:, done : done + settled] = found.w[:, :settled]
            report(done := done + settled)
        else:
            STATS[2] += 1
            solve_one(done, torch.where(found.unsettled[:, :1], known[:, -1], found.w[:, 0]))
            done += 1


def continued(values: Tensor, strength: Tensor) -> Tensor:
    """[B, S, P]: the line through values [B, 2, P] at the first two of strength [B, 2 + S, 1]."""
    fallen = strength[:, 1:] - strength[:, :1]
    onward = (fallen[:, 1:] / fallen[:, :1]).nan_to_num_(1.0, 1.0, 1.0).clamp_(1.0, _FURTHEST)
    return torch.lerp(values[:, :1], values[:, 1:], onward)


def _guess(w: Tensor, descent: Tensor, penalty: Penalty, count: int) -> Fits:
    """From one or two fits, for the last `count` of their own and later penalties."""
    signs = w[:, -1:].sign().expand(-1, count, -1)
    if w.shape[1] == 1:
        return Fits(w.expand_as(signs), descent.expand_as(signs), signs)
    strength = (penalty.l1 + penalty.l2).sum(-1, keepdim=True)
    return Fits(continued(w, strength), continued(descent, strength), signs)
