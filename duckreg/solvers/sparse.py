"""Paths of the lasso, the elastic net and the group lasso."""

from collections.abc import Callable

from torch import Tensor

from duckreg.solvers.following import solve_path
from duckreg.solvers.gap import Solution
from duckreg.solvers.loss import Loss, Observations
from duckreg.solvers.penalty import Penalty
from duckreg.solvers.precise import solve_again
from duckreg.solvers.working_set import wide_path

Advance = Callable[[int], None]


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
    path, told = l1.new_zeros((len(loss.matrix), l1.shape[1], loss.terms)), lead_in
    if start is not None:
        path[:, 0] = weights.feasible(start * (loss.squares[:, :-1] > 0))

    def report(done: int) -> None:
        nonlocal told
        advance(len(path) * max(done - told, 0))
        told = max(told, done)

    if isinstance(loss, Observations):
        found = wide_path(loss, weights, l1, l2, path, report)
        found = Solution(*(part[:, lead_in:] for part in found))
    else:
        found = solve_path(loss, weights.scaled(l1, l2), path, report, 0, lead_in)
    if not found.solved.all():
        solve_again(loss, weights, l1[:, lead_in:], l2[:, lead_in:], found, lambda: advance(0))
    return found


def signed_least_squares(loss: Loss, signs: Tensor) -> Solution:
    """With no coefficient against its sign [P], as a path of one step."""
    zeros = loss.zeros()
    none = zeros[:, :1]
    return sparse_path(loss, Penalty(zeros, zeros, None, signs), none, none, lambda _: None)
