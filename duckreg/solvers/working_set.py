"""The path of one wide problem, solved on a few of its terms until no other term wants in."""

import torch
from torch import Tensor

from duckreg.solvers.active_set import RESOLUTION
from duckreg.solvers.following import Report, continued, solve_path
from duckreg.solvers.gap import Solution, ridge_gain
from duckreg.solvers.loss import ROUNDING, Gram, Observations
from duckreg.solvers.penalty import Penalty
from duckreg.solvers.ties import TIE

# The data is read once for this many penalties, which costs little more than for one.
_SHORT_STRIDE, _LONG_STRIDE = 8, 16

# The terms that are in are joined by this many that may come in, or by half as many as they are.
_LEAST_CANDIDATES = 200


def wide_path(
    loss: Observations, weights: Penalty, l1: Tensor, l2: Tensor, path: Tensor, report: Report
) -> Solution:
    """At strengths [1, K]. `path` [1, K, P] is zero but for a start in its first step."""
    count, rows = l1.shape[1], loss.matrix.shape[2]
    gaps, allowed = torch.zeros_like(l1), torch.zeros_like(l1)
    lengths = weights.total(loss.squares[:, :-1]).sqrt()
    margin = TIE * RESOLUTION * lengths * loss.lengths[:, -1:]
    working, done = weights.norm(path[:, 0]) > 0, 0
    pulls, stride = weights.pull(loss.descent(path[:, :1])), _LONG_STRIDE
    while done < count:
        working |= _strongest(pulls / weights.l1[:, None], working)
        index = working[0].nonzero()[:, 0]
        if not len(index):
            break
        known, steps = min(done, 2), slice(done, done + stride)
        part, span = loss.restricted(index), slice(done - known, steps.stop)
        smooth = bool(l2[:, steps].all()) and len(index) > 3 * rows
        problem: Gram | Observations = part if smooth else Gram.of(part)
        penalty = weights.restricted(index).scaled(l1[:, span], l2[:, span])
        found, gap, bound = solve_path(
            problem, penalty, path[:, span, index], lambda _: report(0), known, known
        )
        descents = loss.correlate(part.residual(found))
        pulls, bar = weights.pull(descents), l1[:, steps, None] * weights.l1[:, None]
        # A tied term counts as wanting in, unless it has no l1 penalty to be tied with.
        excess = (bar - margin).clamp_(min=margin).neg_().add_(pulls).mul_(~working)
        solved = int((excess.amax(-1) <= 0).cumprod(1).sum())
        if (l1[:, steps].amin() * weights.l1 <= margin).any():
            # Rounding may hide a term that wants in, which then only its ridge holds back.
            noise = ROUNDING * part.reach(found)[:, :, None] * lengths[:, None]
            hidden = (pulls + noise - bar).clamp_(min=0).mul_(~working)
            gap = gap + ridge_gain(hidden, l2[:, steps, None] * weights.l2[:, None]).sum(-1)
        kept = solved if done else max(solved, 1)  # an unsolved first step is a better start
        for whole, own in ((gaps, gap), (allowed, bound)):
            whole[:, done : done + kept] = own[:, :kept]
        path[:, done : done + kept, index] = found[:, :kept]
        report(done := done + solved)
        if solved:  # the set starts afresh only after progress, so the loop ends
            working = weights.norm(path[:, max(done - 2, 0) : done]).amax(1) > 0
        if solved < found.shape[1]:
            pulls, stride = pulls[:, [solved, -1]], _SHORT_STRIDE
        elif done < count:
            pulls, stride = _outlook(weights, descents[:, -2:], l1[:, done - 2 :], working)
    return Solution(path, gaps, allowed)


def _candidates(working: Tensor) -> int:
    return min(max(_LEAST_CANDIDATES, int(working.sum()) // 2), working.shape[1])


def _strongest(strength: Tensor, working: Tensor) -> Tensor:
    """[1, P]: the terms outside the working set that lead in any of some rankings [1, S, P]."""
    strength = strength.nan_to_num_(0.0).mul_(~working)
    cut = strength.topk(_candidates(working), sorted=False).values.amin(-1, keepdim=True)
    return ((strength >= cut) & (strength > 0)).any(1)


def _outlook(weights: Penalty, descents: Tensor, l1: Tensor, working: Tensor) -> tuple[Tensor, int]:
    """The likely pulls halfway along the next stride and at its end, and that stride.

    `descents` are those at the first two of the strengths `l1`.
    """
    for stride in (_LONG_STRIDE, _SHORT_STRIDE):
        steps = [min(step, l1.shape[1] - 1) for step in (0, 1, 1 + stride // 2, 1 + stride)]
        pulls = weights.pull(continued(descents, l1[:, steps, None]))
        entering = (pulls[:, -1] > l1[:, steps[-1]] * weights.l1) & ~working
        if 2 * int(entering.sum()) <= _candidates(working):
            break
    return pulls, stride
