"""Where the optimum is not unique, move to the one of least length.

All optima share their fitted values, hence each group's direction. They differ in the groups'
lengths, which may move along the null space of those directions while they stay non-negative.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers.active_set import Point, descent_at, inverse_lengths, minimise
from duckreg.solvers.linalg import exceeds, masked, null_projector
from duckreg.solvers.loss import REGULAR, Gram, Loss, leading
from duckreg.solvers.penalty import Penalty

# In resolutions: a group pulled this close to its penalty could be in the model at no cost.
TIE = 100

# A ridge term this small beside its column is lost in rounding, and breaks no tie.
_NO_RIDGE = 1e-10


def shorten(loss: Loss, penalty: Penalty, w: Tensor, heartbeat: Callable[[], None]) -> None:
    """Change path coefficients [B, K, P] in place."""
    if not isinstance(loss, Gram) or (penalty.l2 > _NO_RIDGE * loss.squares[:, None, :-1]).all():
        return
    doubtful = (~exceeds(loss.xx, REGULAR)).nonzero()[:, 0]
    if len(doubtful):
        loss, penalty = loss.subset(doubtful), penalty[doubtful]
        for k in range(w.shape[1]):
            heartbeat()
            w[doubtful, k] = _shortest_at(loss, penalty[:, k], w[doubtful, k])


def _shortest_at(loss: Loss, penalty: Penalty, w: Tensor) -> Tensor:
    point = Point(loss, penalty, w, descent_at(loss, penalty, w))
    scales = inverse_lengths(loss, penalty)
    _, excess, resolution = point.faults(*scales)
    if penalty.signs is not None:  # an unpenalised term is tied when nothing pulls it either way
        excess = ((penalty.lean(point.descent) - penalty.l1) * scales[0]) * ~point.inside
    tied = (excess >= -TIE * resolution) & (scales[1] > 0) & (resolution > 0)
    tied &= penalty.l2 <= _NO_RIDGE * loss.squares[:, :-1]
    return shortest_among(point, tied)


def shortest_among(point: Point, tied: Tensor) -> Tensor:
    """The shortest coefficients with the same fit, if only the terms `tied` [B, P] may change."""
    loss, penalty, w = point.loss, point.penalty, point.w
    if not tied.any():
        return w
    index = leading(tied)
    keep = tied.gather(1, index)
    # A group's first term stands for the group's direction, and its other terms for nothing.
    group = index if penalty.group is None else penalty.group[index]
    together = group[:, :, None] == group[:, None, :]
    leads = keep & ~together.tril(-1).any(-1)
    limited = penalty.at_corners(tied).gather(1, index)
    direction = point.direction.gather(1, index)
    # A term that may take either sign needs some direction, even if nothing pulls it.
    direction = torch.where(~limited & (direction == 0), 1.0, direction) * keep

    def along_directions(columns: Tensor) -> Tensor:
        signed = direction[:, :, None] * columns
        if penalty.group is None:
            return signed
        return (together & leads[:, :, None]).double() @ signed

    spectrum = loss.spectrum(index, along_directions)
    if spectrum is None or spectrum[0].all():
        return w
    before = point.size.gather(1, index) * leads
    after = _shortest_lengths(null_projector(*spectrum), before, limited)
    if penalty.group is not None:
        after = (together.double() @ after[:, :, None])[:, :, 0]
    return w.scatter(1, index, torch.where(keep, after * direction + 0.0, w.gather(1, index)))


def _shortest_lengths(projector: Tensor, lengths: Tensor, limited: Tensor) -> Tensor:
    """The shortest vector that differs from `lengths` within the null space.

    It is not negative where `limited`. Its dual is a non-negative least-squares problem, which
    the same solver handles.
    """
    involved = projector.diagonal(dim1=1, dim2=2) > 0
    base = lengths - (projector @ lengths[:, :, None])[:, :, 0]
    scale = (lengths * involved).square().sum(-1, keepdim=True)
    matrix = torch.nn.functional.pad(masked(projector, limited), (0, 1, 0, 1))
    matrix[:, -1] = matrix[:, :, -1] = torch.cat([-base * (involved & limited), scale], 1)
    zeros = torch.zeros_like(lengths)
    non_negative = Penalty(zeros, zeros, None, torch.ones_like(zeros[0]))
    multipliers = minimise(Gram(matrix), non_negative, zeros, lambda: None)
    moved = base + (projector @ multipliers[:, :, None])[:, :, 0]
    vanishes = (multipliers > 0) | (
        torch.where(limited, moved, moved.abs()) <= 1e-11 * scale.sqrt()
    )
    return torch.where(involved, moved.masked_fill(vanishes, 0.0), lengths)
