"""The duality gap: a bound on how far the objective is above its minimum."""

from typing import NamedTuple

import torch
from torch import Tensor

from duckreg.solvers.active_set import Point, descent_at, in_batches
from duckreg.solvers.loss import ROUNDING, Gram, Loss
from duckreg.solvers.nullspace import CLEAR
from duckreg.solvers.penalty import Penalty

# A fit counts as solved when its gap is at most this share of its penalty term. Unlike the loss,
# that does not grow with an outlier or with a column's units.
TOLERANCE = 1e-10

# Coefficients in doubles cannot place the fitted values closer than this share of their parts.
_REPRESENTABLE = 4 * ROUNDING

# A term is tied when its pull is within this many roundings of its penalty.
_TIED = 16


class Solution(NamedTuple):
    w: Tensor  # [B, K, P]
    gap: Tensor  # [B, K]
    allowed: Tensor  # [B, K]: the largest gap at which the fit counts as solved

    @property
    def solved(self) -> Tensor:
        return self.gap <= self.allowed


def allowed_gap(penalty_term: Tensor, reach: Tensor) -> Tensor:
    return torch.addcmul(TOLERANCE * penalty_term, reach, reach, value=_REPRESENTABLE**2)


def ridge_gain(excess: Tensor, l2: Tensor) -> Tensor:
    """The most that a term can gain from an excess pull, when only its ridge holds it back."""
    return torch.where(excess > 0, excess**2 / (2 * l2), 0.0)


def certify(loss: Loss, penalty: Penalty, w: Tensor) -> Solution:
    """The gap at the best of four dual points, taking each gradient's rounding at its worst."""
    descent, reach = loss.descent(w), loss.reach(w)
    lengths = penalty.total(loss.term_squares).sqrt()
    rounding, held = ROUNDING * reach, penalty.l2 * w
    noise, lost = rounding.unsqueeze(2) * lengths, rounding * reach
    ridge = (held * w).sum(-1)
    norms = penalty.sum_groups(penalty.l1 * penalty.norm(w))
    aligned = (w * descent).sum(-1).sub_(lost * (norms + ridge).sign_())
    squares = loss.rss(w).add_(ridge).add_(lost)
    shrink = _feasible_share(penalty.pull(descent - held).add_(noise), penalty.l1)
    gap = norms.addcmul((shrink - 1.0).square_(), squares, value=0.5)
    gap.addcmul_(shrink, aligned - ridge, value=-1)
    if penalty.l2.any():
        conjugate = ridge_gain(penalty.pull(descent) + noise - penalty.l1, penalty.l2)
        gap = gap.minimum(norms.add(ridge, alpha=0.5) - aligned + penalty.sum_groups(conjugate))
    # At w = 0 the penalty term is taken where a first coefficient would begin to matter.
    first = (lengths / penalty.l1).nan_to_num_(0.0).amax(-1) ** -2
    allowed = allowed_gap(torch.where(norms > 0, norms, first).add_(ridge, alpha=0.5), reach)
    found = Solution(w, gap.clamp_(min=0), allowed)
    if found.solved.all():
        return found
    if isinstance(loss, Gram) and penalty.group is None and loss.repays_null_space(w != 0):
        torch.fmin(gap, _curvature_gap(loss, penalty, w, descent, noise, squares, allowed), out=gap)
    for at in in_batches(~found.solved, loss.matrix[0].numel()):
        newton = _newton_gap(loss.subset(at[0]), penalty[at], w[at], noise[at], squares[at])
        found.gap[at] = found.gap[at].fmin(newton)
    return found


def _feasible_share(pull: Tensor, l1: Tensor) -> Tensor:
    return torch.where(pull > l1, l1 / pull, 1.0).amin(-1)


def _curvature_gap(
    loss: Gram,
    penalty: Penalty,
    w: Tensor,
    loss_descent: Tensor,
    noise: Tensor,
    squares: Tensor,
    allowed: Tensor,
) -> Tensor:
    """[B, K]: a bound that needs no step, where the loss is curved in all but a few directions.

    What the optimality conditions miss by gains at most its square over the least curvature. Its
    part in the null space is answered by shrinking the residual.
    """
    clear, basis, scale = loss.null_space
    if not clear.any():
        return torch.full_like(squares, torch.inf)
    scale, descent = scale[:, None], loss_descent - penalty.l2 * w
    excess = (penalty.pull(descent) - penalty.l1).clamp_(min=0) * descent.sign()
    miss = torch.where(w != 0, descent - penalty.l1 * w.sign(), excess)
    curved = ((miss.abs() + noise) * scale).square_().sum(-1) / CLEAR
    curved.masked_fill_(~clear[:, None], torch.inf)

    def null_part(values: Tensor) -> Tensor:
        return (values * scale @ basis @ basis.mT).abs_() * loss.lengths[:, None, :-1]

    def gap_with(flat: Tensor) -> Tensor:
        short = torch.where(flat > 0, flat / (penalty.l1 + flat), 0.0).amax(-1)
        return curved + short * (short * squares + 2 * penalty.value(w))

    # The terms' roundings are independent, so a direction that mixes many gets no more of them.
    spans = torch.linalg.vector_norm(basis, dim=-1)[:, None]
    gap = gap_with(torch.addcmul(null_part(miss), noise, spans, value=2))
    # Along an exact dependency the loss does not pull at all, whatever its rounding says.
    exact = gap_with(null_part(loss_descent - miss))
    doubtful = ((gap > allowed) & (exact <= allowed)).any(-1).nonzero()[:, 0]
    if len(doubtful):
        proven = doubtful[loss.aliased_count(doubtful) == basis[doubtful].any(1).sum(-1)]
        gap[proven] = gap[proven].minimum(exact[proven])
    return gap


def _newton_gap(loss: Loss, penalty: Penalty, w: Tensor, noise: Tensor, squares: Tensor) -> Tensor:
    """The gap at the dual point of the next Newton step, doubled for the step's own error.

    When a penalty is below the rounding of its column's gradient, no vector of doubles has a
    feasible residual of its own, though the step's exact end point does.
    """
    point = Point(loss, penalty, w, descent_at(loss, penalty, w))
    # Rounding in no particular direction shows how far collinear columns magnify it.
    scatter = torch.arange(1, w.shape[1] + 1, dtype=w.dtype, device=w.device).square_().sin_()
    right = torch.addcmul(point.residual, noise, scatter, value=2)
    support = point.inside
    if penalty.group is None:  # a tied term is pulled exactly by its penalty too
        support = support | ((penalty.lean(point.descent) - penalty.l1).abs() < _TIED * noise)
    step = point.newton_step(support, right)
    decrement = (step * right).sum(-1, keepdim=True).abs()
    moved = (penalty.total(loss.squares[:, :-1]) * decrement).sqrt()
    pull = penalty.lean(point.descent) + noise + moved
    # There a group that is in is pulled by its penalty, and sideways by as much as it turns.
    across = step - point.direction * penalty.total(step * point.direction)
    turned = penalty.l1 * (1 + (penalty.norm(across) / point.size) ** 2).sqrt()
    pull = torch.where(point.inside, turned, torch.where(support, penalty.l1, pull))
    short = 1 - _feasible_share(pull, penalty.l1)
    outside = short * (short * squares + 2 * penalty.value(w))
    outside = outside.minimum(penalty.sum_groups(ridge_gain(pull - penalty.l1, penalty.l2)))
    return decrement[:, 0] + outside
