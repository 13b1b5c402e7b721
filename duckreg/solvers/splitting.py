"""The group lasso at all penalties at once: Douglas-Rachford splitting, then Newton's method.

Splitting reflects a point in the penalty and then in the loss. The loss's reflection is one matrix
for every penalty, so a step is one product, where Newton's would factor a matrix for each.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers.active_set import RESOLUTION, Point, in_batches, inverse_lengths, minimise
from duckreg.solvers.linalg import eigh
from duckreg.solvers.loss import Gram
from duckreg.solvers.penalty import Penalty

# Each further penalty repays the spectrum of this many terms.
_TERMS_PER_PENALTY = 16

# Once all matrices have this many values, Newton's method wastes little on calls.
_MANY_VALUES = 25_000

# A whole step would swing for ever along a direction in which the loss is flat.
_STEP = 0.95

# Directions that curve less than this, beside columns of length 1, are left to Newton's method.
_FLAT = 0.02

# Progress is read after a round of so many steps.
_ROUND, _MOST_ROUNDS = 8, 60

# So many more rounds cost less than starting Newton's method for the last few fits.
_LAST_ROUNDS = 4

# Fits that move by less than these shares of y are a few Newton steps from the optimum, and at it.
_NEAR, _SETTLED = 1e-3, RESOLUTION / 4
_DIGITS = -math.log10(_SETTLED)

# With so few terms, a call to torch costs more than its arithmetic.
_FEW_TERMS = 48

# Paths with this many values stay in a processor's cache.
_CACHED = 2**15

_TINY = 1e-300


def suits(loss: Gram, penalty: Penalty) -> bool:
    small = loss.terms <= _FEW_TERMS or loss.matrix.numel() <= _MANY_VALUES
    return small and loss.terms <= _TERMS_PER_PENALTY * (penalty.l1.shape[1] - 1)


def solve_together(
    loss: Gram, penalty: Penalty, path: Tensor, heartbeat: Callable[[], None]
) -> int:
    """Fill a path [B, K, P] as far as that pays, and tell how many steps that is."""
    width = max(1, _CACHED // path[0].numel()) if path.is_cpu else len(path)
    parts = [
        _approach(Gram(loss.matrix[k : k + width]), penalty[k : k + width], heartbeat)
        for k in range(0, len(path), width)
    ]
    w, moved = map(torch.cat, zip(*parts, strict=True))
    count, near = path.shape[1], moved < _NEAR
    if loss.terms > _FEW_TERMS and 2 * int(near.sum()) < near.numel():
        count = near.all(0).tolist().index(False)  # from there on, the last fit is a better start
        w, penalty, moved = w[:, :count], penalty[:, :count], moved[:, :count]
    for at in in_batches(_unsettled(loss, penalty, w, moved), loss.terms**2):
        w[at] = minimise(Gram(loss.matrix[at[0]]), penalty[at], w[at], heartbeat)
    path[:, :count] = w
    return count


def _unsettled(loss: Gram, penalty: Penalty, w: Tensor, moved: Tensor) -> Tensor:
    """[B, K]: which fits may miss the optimality conditions."""
    if not (moved < RESOLUTION).any():
        return torch.ones_like(moved, dtype=torch.bool)
    point = Point(loss, penalty, w, torch.addcmul(loss.descent(w), penalty.l2, w, value=-1))
    own, of_group = inverse_lengths(loss, penalty)
    misfit, excess, resolution = point.faults(own[:, None], of_group[:, None])
    return ~((misfit <= resolution) & (excess <= resolution)).all(-1)


def _reflection(loss: Gram, penalty: Penalty) -> tuple[Tensor, Tensor, Tensor]:
    """Units [B, 1, P] for the coefficients, and in those the loss's reflection: offset and matrix.

    A group's terms share their unit, so that the penalty's reflection has a closed form.
    """
    squares = loss.term_squares
    present = squares > 0
    logs = penalty.total(squares.log().masked_fill_(~present, 0.0))
    unit = (logs / penalty.total(present.double())).mul_(-0.5).exp_().masked_fill_(~present, 0.0)
    values, vectors = eigh((loss.xx * unit * unit.mT).nan_to_num_(0.0, 0.0, 0.0))
    values = values[:, None].clamp_(min=0)
    # Splitting is fastest where the least and the greatest curvature are equally far from 1.
    middle = values[..., :1].clamp(min=_FLAT).mul_(values[..., -1:].clamp(min=1.0)).sqrt_()
    unit *= middle.rsqrt()
    matrix = (vectors * ((middle - values) / (middle + values))) @ vectors.mT
    pull = loss.xy * unit
    return unit, torch.baddbmm(pull, pull, matrix), matrix


def _approach(loss: Gram, penalty: Penalty, heartbeat: Callable[[], None]) -> tuple[Tensor, Tensor]:
    """Fits near the optimum, and [B, K] the share of y by which they last moved."""
    unit, offset, matrix = _reflection(loss, penalty)
    kept = (penalty.l2 * unit.square()).add_(1.0).reciprocal_()
    lost = penalty.l1 * -unit * kept
    few = loss.terms <= _FEW_TERMS
    assert penalty.group is not None
    together = (penalty.group[:, None] == penalty.group).double().expand_as(matrix)

    def shrunk(values: Tensor) -> Tensor:
        values = penalty.feasible(values)
        squares = values * values
        squares = squares.bmm(together) if few else penalty.total(squares)
        return torch.addcmul(kept, lost, squares.rsqrt_()).fmax(zero).mul_(values)

    zero, point = kept.new_zeros(()), torch.zeros_like(kept)
    # About so many rounds cost as much as Newton's method would from afar.
    affordable = min(3 * loss.terms, 8 * point.shape[1], _MOST_ROUNDS)
    mean = most = _DIGITS  # that the fits lack
    for _ in range(_MOST_ROUNDS):
        heartbeat()
        for _ in range(_ROUND):
            mirrored = torch.baddbmm(offset, point.lerp(shrunk(point), 2.0), matrix)
            last, point = point, point.lerp(mirrored, _STEP)
        moved = torch.linalg.vector_norm(point - last, dim=-1) / (loss.lengths[:, -1:] + _TINY)
        lacking = (moved / _SETTLED).clamp_(min=1.0).log10_()
        mean_before, most_before = mean, most
        mean, most = torch.stack([lacking.mean(), lacking.max()]).tolist()
        pays = affordable * (mean_before - mean) > _DIGITS
        if most == 0 or not (pays or most < _LAST_ROUNDS * (most_before - most)):
            break
    return (shrunk(point) * unit).nan_to_num_(0.0, 0.0, 0.0).add_(0.0), moved
