"""Fits along falling penalties, each started from a guess that continues the earlier ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers import splitting
from duckreg.solvers.active_set import UPDATED, UPDATED_APART, minimise
from duckreg.solvers.gap import Solution, certify
from duckreg.solvers.linalg import diagonal, with_diagonal
from duckreg.solvers.loss import Gram, Loss
from duckreg.solvers.penalty import Penalty
from duckreg.solvers.pivoting import FEW_TERMS, ROUND_VALUES, Fits, pivot, pivot_from
from duckreg.solvers.ties import shorten

# Hears how many steps are done, or 0 as a mere sign of life.
Report = Callable[[int], None]

# At most this many penalties are solved together.
_LONGEST_STRETCH = 16

# A penalty under this share of the last lets in too many terms at once, unless there are few.
_LEAP = 0.75

# A guess goes at most this many times as far as the step that it continues.
_FURTHEST = 30.0

# This share of each column's squares keeps a first guess moderate where columns are dependent.
_GUESS_RIDGE = 1e-4

_TINY = 1e-300


def solve_path(
    loss: Loss, penalty: Penalty, path: Tensor, report: Report, done: int, wanted: int
) -> Solution:
    """Fill a path [B, K, P] from step `done` on, and certify it from step `wanted` on.

    If no step is done, the first holds a start.
    """
    if not done and isinstance(loss, Gram) and path.numel():
        report(done := _solve_at_once(loss, penalty, path, lambda: report(0)))
    if done < path.shape[1]:
        _follow(loss, penalty, path, done, report)
    if wanted:
        penalty, path = penalty[:, wanted:], path[:, wanted:]
    shorten(loss, penalty, path, lambda: report(0))
    return certify(loss, penalty, path)


def _solve_at_once(
    loss: Gram, penalty: Penalty, path: Tensor, heartbeat: Callable[[], None]
) -> int:
    """Fill the first steps, where that takes fewer calls than following does, and count them."""
    if penalty.group is not None and splitting.suits(loss, penalty):
        return splitting.solve_together(loss, penalty, path, heartbeat)
    if path.shape[1] > 1 or loss.terms > FEW_TERMS or path.any():
        return 0
    start = _shrunk_least_squares(loss, penalty)
    if penalty.group is None:
        w, _, unsettled = pivot_from(loss, penalty, start, heartbeat)
        if not unsettled.any():
            path.copy_(w)
            return 1
        start = torch.where(unsettled[..., None], 0.0, w)
    path[:, 0] = minimise(loss, penalty[:, 0], start[:, 0], heartbeat)
    return 1


def _shrunk_least_squares(loss: Gram, penalty: Penalty) -> Tensor:
    """[B, 1, P]: a guess that shrinks each group as if it alone had an l1 penalty."""
    entries = torch.add(penalty.l2, loss.term_squares, alpha=1 + _GUESS_RIDGE)[:, 0].add_(_TINY)
    inverse = torch.linalg.inv_ex(with_diagonal(loss.xx, entries)).inverse
    w = penalty.feasible(loss.xy.bmm(inverse))
    lost = (penalty.l1 * diagonal(inverse).unsqueeze(1)).div_(penalty.norm(w))
    if penalty.group is not None:
        lost = penalty.total(lost * w * w).div_(penalty.total(w * w))
    return w.addcmul(w, lost.clamp_(max=1.0), value=-1).nan_to_num_(0.0, 0.0, 0.0)


def _follow(loss: Loss, penalty: Penalty, path: Tensor, done: int, report: Report) -> None:
    count, longest, descents = path.shape[1], _LONGEST_STRETCH, None
    strength = (penalty.l1 + penalty.l2).sum(-1, keepdim=True)
    leaps = _leaps(loss, penalty, strength, path[:, 0])
    while done < count:
        first = max(done - 2, 0)
        known = path[:, first : max(done, 1)]
        start = known[:, -1]
        if not leaps[done]:
            assert isinstance(loss, Gram)
            size = int(start.count_nonzero(-1).max()) if loss.terms > FEW_TERMS else loss.terms
            if len(path) > 1 and size >= UPDATED_APART:
                for k, own in enumerate(loss.apart):
                    _follow(own, penalty[k : k + 1], path[k : k + 1], done, lambda _: report(0))
                return report(count)
            affordable = 2 * ROUND_VALUES // (len(path) * (size + 4) ** 2) if size < UPDATED else 1
            stop = min(done + max(1, min(longest, affordable)), leaps.index(True, done))
            descents = loss.descent(known) if descents is None else descents
            guess = _guess(known, descents, strength[:, first:stop], stop - done)
            w, descent, unsettled = pivot(loss, penalty[:, done:stop], guess, lambda: report(0))
            settled = [*unsettled.any(0).tolist(), True].index(True)
            longest = 2 * longest if done + settled == stop else (stop - done) // 2
            longest = min(max(longest, 1), _LONGEST_STRETCH)
            if settled:
                path[:, done : done + settled] = w[:, :settled]
                report(done := done + settled)
                descents = torch.cat([descents, descent[:, :settled]], 1)[:, -min(done, 2) :]
                continue
            start = torch.where(unsettled[:, :1], start, w[:, 0])
        path[:, done], descents = minimise(loss, penalty[:, done], start, lambda: report(0)), None
        report(done := done + 1)


def _leaps(loss: Loss, penalty: Penalty, strength: Tensor, start: Tensor) -> list[bool]:
    """For each step and one past the last, whether it is beyond the reach of a guess."""
    count = strength.shape[1]
    if not isinstance(loss, Gram) or penalty.group is not None:
        return [True] * (count + 1)
    if loss.terms <= FEW_TERMS:
        return [False] * count + [True]
    far = (strength[:, 1:] < _LEAP * strength[:, :-1]).any(0)[:, 0].tolist()
    return [not start.any(), *far, True]


def continued(values: Tensor, strength: Tensor) -> Tensor:
    """[B, S, P]: the line through values [B, 2, P] at the first two of strength [B, 2 + S, 1]."""
    fallen = strength[:, 1:] - strength[:, :1]
    onward = (fallen[:, 1:] / fallen[:, :1]).nan_to_num_(1.0, 1.0, 1.0).clamp_(1.0, _FURTHEST)
    return torch.lerp(values[:, :1], values[:, 1:], onward)


def _guess(w: Tensor, descent: Tensor, strength: Tensor, count: int) -> Fits:
    """From one or two fits, for the last `count` of their own and later strengths."""
    signs = w[:, -1:].sign().expand(-1, count, -1)
    if w.shape[1] == 1:
        return Fits(w.expand_as(signs), descent.expand_as(signs), signs)
    return Fits(continued(w, strength), continued(descent, strength), signs)
