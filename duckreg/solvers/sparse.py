"""Paths of the lasso, the elastic net and the group lasso."""

from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers.active_set import RESOLUTION
from duckreg.solvers.following import continued, follow
from duckreg.solvers.gap import Solution, certify, ridge_gain
from duckreg.solvers.loss import ROUNDING, Gram, Loss, Observations
from duckreg.solvers.penalty import Penalty
from duckreg.solvers.precise import solve_again
from duckreg.solvers.ties import TIE, shorten

Advance = Callable[[int], None]

# Wide data is read once for this many penalties, which costs little more than for one.
_STRIDE = 8
_SHARE=2
_C=.5
DEBUG = 0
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
        found = _wide_path(loss, weights, l1, l2, start, advance, lead_in)
        found = Solution(*(part[:, lead_in:] for part in found))
    else:
        found = _tall_path(loss, weights.scaled(l1, l2), start, advance, lead_in)
    solve_again(loss, weights, l1[:, lead_in:], l2[:, lead_in:], found, lambda: advance(0))
    return found


def signed_least_squares(loss: Loss, signs: Tensor) -> Solution:
    """With no coefficient against its sign [P], as a path of one step."""
    zeros = loss.zeros()
    none = zeros[:, :1]
    return sparse_path(loss, Penalty(zeros, zeros, None, signs), none, none, lambda _: None)


def _settled(loss: Loss, penalty: Penalty, path: Tensor, heartbeat: Callable[[], None]) -> Solution:
    shorten(loss, penalty, path, heartbeat)
    return certify(loss, penalty, path)


def _tall_path(
    loss: Loss, penalty: Penalty, start: Tensor | None, advance: Advance, lead_in: int
) -> Solution:
    path, told = loss.squares.new_zeros((len(loss.squares), *penalty.l1.shape[1:])), lead_in
    if start is not None:
        path[:, 0] = penalty.feasible(start * (loss.squares[:, :-1] > 0))

    def report(done: int) -> None:
        nonlocal told
        advance(len(path) * max(done - told, 0))
        told = max(told, done)

    follow(loss, penalty, path, 0, report)
    return _settled(loss, penalty[:, lead_in:], path[:, lead_in:], lambda: advance(0))


def _wide_path(
    loss: Observations,
    weights: Penalty,
    l1: Tensor,
    l2: Tensor,
    start: Tensor | None,
    advance: Advance,
    lead_in: int,
) -> Solution:
    """One problem, solved on a working set of terms that grows until no other term wants in."""
    count, rows = l1.shape[1], loss.matrix.shape[2]
    path, gaps = l1.new_zeros((1, count, loss.terms)), torch.zeros_like(l1)
    allowed = torch.zeros_like(l1)
    lengths = weights.total(loss.squares[:, :-1]).sqrt()
    margin = TIE * RESOLUTION * lengths * loss.lengths[:, -1:]
    if start is not None:
        path[:, 0] = weights.feasible(start * (lengths > 0))
    working, done = weights.norm(path[:, 0]) > 0, 0
    pulls, stride = weights.pull(loss.descent(path[:, :1])), 2 * _STRIDE
    while done < count:
        working |= _strongest(pulls / weights.l1[:, None], working)
        index = working[0].nonzero()[:, 0]
        if not len(index):
            break
        known, steps = min(done, 2), slice(done, done + stride)
        part, span = loss.restricted(index), slice(done - known, steps.stop)
        smooth = bool(l2[:, steps].all()) and len(index) > 3 * rows
        problem: Gram | Observations = part if smooth else part.gram()
        penalty = weights.restricted(index).scaled(l1[:, span], l2[:, span])
        found = path[:, span].index_select(2, index)
        follow(problem, penalty, found, known, lambda _: advance(0))
        found, gap, bound = _settled(
            problem, penalty[:, known:], found[:, known:], lambda: advance(0)
        )
        descents = loss.correlate(part.residual(found))
        pulls, bar = weights.pull(descents), l1[:, steps, None] * weights.l1[:, None]
        # A tied term counts as wanting in, unless it has no l1 penalty to be tied with.
        excess = torch.maximum(bar - margin, margin).neg_().add_(pulls).mul_(~working)
        solved = int((excess.amax(-1) <= 0).cumprod(1).sum())
        if (l1[:, steps].amin() * weights.l1 <= margin).any():
            # Rounding may hide a term that wants in, which then only its ridge holds back.
            noise = ROUNDING * part.reach(found)[:, :, None] * lengths[:, None]
            hidden = (pulls + noise - bar).clamp_(min=0).mul_(~working)
            gap = gap + ridge_gain(hidden, l2[:, steps, None] * weights.l2[:, None]).sum(-1)
        path[:, done : done + solved, index] = found[:, :solved]
        gaps[:, done : done + solved] = gap[:, :solved]
        allowed[:, done : done + solved] = bound[:, :solved]
        advance(max(done + solved - max(done, lead_in), 0))
        if DEBUG: print(done, stride, solved, len(index))
        done += solved
        if solved:  # the set starts afresh only after progress, so the loop ends
            working = weights.norm(path[:, max(done - 2, 0) : done]).amax(1) > 0
        if solved < found.shape[1]:
            pulls, stride = pulls[:, [solved, -1]], _STRIDE
        elif done < count:
            pulls, stride = _outlook(weights, descents[:, -2:], l1[:, done - 2 :], working)
    return Solution(path, gaps, allowed)


def _candidates(working: Tensor) -> int:
    return max(_LEAST_CANDIDATES, int(int(working.sum()) * _C))


def _strongest(strength: Tensor, working: Tensor) -> Tensor:
    """[1, P]: the terms outside the working set that lead in any of some rankings [1, S, P]."""
    strength = strength.nan_to_num_(0.0).mul_(~working)
    cut = strength.topk(min(_candidates(working), strength.shape[2]), sorted=False).values
    return ((strength >= cut.amin(-1, keepdim=True)) & (strength > 0)).any(1)


def _outlook(weights: Penalty, descents: Tensor, l1: Tensor, working: Tensor) -> tuple[Tensor, int]:
    """How far to go before the next reading of the data, and the likely pulls on the way.

    `descents` are those at the first two of the strengths `l1`.
    """
    for stride in (2 * _STRIDE, _STRIDE):
        ahead = l1[:, [min(1 + steps, l1.shape[1] - 1) for steps in (stride // 2, stride)], None]
        pulls = weights.pull(continued(descents, torch.cat([l1[:, :2, None], ahead], 1)))
        entering = (pulls[:, -1] > ahead[:, -1] * weights.l1) & ~working
        if _SHARE * int(entering.sum()) <= _candidates(working):
            break
    return pulls, stride
