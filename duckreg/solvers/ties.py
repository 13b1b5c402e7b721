"""Where the optimum is not unique, move to the one of least length.

All optima share their fitted values, hence each group's direction. They differ in the groups'
lengths, which may move along the null space of those directions while they stay non-negative.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from duckreg.solvers.active_set import Point, in_batches, inverse_lengths, minimise, resolution_at
from duckreg.solvers.linalg import REGULAR, exceeds, in_original_units, masked, null_vectors
from duckreg.solvers.loss import Gram, Loss, leading, take_rows
from duckreg.solvers.nullspace import NullSpace, null_space
from duckreg.solvers.penalty import Penalty

# In resolutions: a group pulled this close to its penalty could be in the model at no cost.
TIE = 100

# A ridge term this small beside its column is lost in rounding, and breaks no tie.
_NO_RIDGE = 1e-10

# With fewer terms than this, each step finds its own null space as quickly.
_MANY_TERMS = 48


def shorten(loss: Loss, penalty: Penalty, w: Tensor, heartbeat: Callable[[], None]) -> None:
    """Change path coefficients [B, K, P] in place."""
    if not isinstance(loss, Gram) or (penalty.l2 > _NO_RIDGE * loss.term_squares).all():
        return
    if loss.terms < _MANY_TERMS and exceeds(loss.xx, REGULAR).all():
        return
    descents = torch.addcmul(loss.descent(w), penalty.l2, w, value=-1)
    tied = _tied(loss, penalty, w, descents)
    ever = tied.any(1)
    places, matrix = _among(loss, penalty, ever)
    doubtful = ~exceeds(matrix[:, :-1, :-1], REGULAR)
    if not doubtful.any():
        return
    # A group's terms move only together, which the null space of single terms does not tell.
    many = penalty.group is None and len(places) >= _MANY_TERMS and loss.repays_null_space(ever)
    if many and loss.null_space.clear.all():
        for k in range(w.shape[1]):
            heartbeat()
            point = Point(loss, penalty[:, k], w[:, k], descents[:, k])
            w[:, k] = shortest_among(point, tied[:, k], loss.null_space)
        return
    penalty, own = penalty.restricted(places), w[:, :, places]
    descents, tied = descents[:, :, places], tied[:, :, places]
    for at in in_batches(doubtful[:, None] & tied.any(-1), matrix[0].numel()):
        heartbeat()
        point = Point(Gram(matrix[at[0]]), penalty[at], own[at], descents[at])
        own[at] = shortest_among(point, tied[at])
    w[:, :, places] = own


def _among(loss: Gram, penalty: Penalty, marked: Tensor) -> tuple[Tensor, Tensor]:
    """Some terms, among them all that are marked [B, P], and their Gram matrices with y."""
    marked = penalty.total(marked.double()) > 0
    places = marked.any(0).nonzero()[:, 0]
    if marked.sum(-1).max() > 0.9 * loss.terms:  # not worth a copy
        return torch.arange(loss.terms, device=loss.device), loss.matrix
    index = pad(places, (0, 1), value=loss.terms)
    keep = pad(marked[:, places], (0, 1), value=True)
    return places, masked(loss.block(index.expand(len(marked), -1)), keep)


def _tied(loss: Loss, penalty: Penalty, w: Tensor, descents: Tensor) -> Tensor:
    """[B, K, P]. An unpenalised term is tied when nothing pulls it either way."""
    per_length, resolution = inverse_lengths(loss, penalty)[1][:, None], resolution_at(loss, w)
    excess = (penalty.lean(descents) - penalty.l1).mul_(per_length)
    tied = (penalty.norm(w) > 0) | (excess >= -TIE * resolution)
    tied &= (per_length > 0) & (resolution > 0)
    return tied & (penalty.l2 <= _NO_RIDGE * loss.term_squares)


def shortest_among(point: Point, tied: Tensor, space: NullSpace | None = None) -> Tensor:
    """The shortest coefficients with the same fit, if only the terms `tied` [B, P] may change."""
    loss, penalty, w = point.loss, point.penalty, point.w
    if not tied.any():
        return w
    index = leading(tied)
    keep, limited = tied.gather(1, index), penalty.at_corners(tied).gather(1, index)
    direction = point.direction.gather(1, index)
    # A term that may take either sign needs some direction, even if nothing pulls it.
    direction = torch.where(~limited & (direction == 0), 1.0, direction) * keep
    leads, members = keep, None
    if penalty.group is not None:
        # A group's first term stands for the group's direction, and its other terms for nothing.
        together = penalty.group[index][:, :, None] == penalty.group[index][:, None, :]
        leads = keep & ~together.tril(-1).any(-1)
        members = (together & leads[:, :, None]).double()

    def along_directions(columns: Tensor) -> Tensor:
        signed = direction[:, :, None] * columns
        return signed if members is None else members @ signed

    if space is not None:
        null = along_directions(take_rows(space.within(tied), index))
        scale = space.scale.gather(1, index)
    elif (own := _own_null_space(point, index, keep)) is not None:
        null, scale = along_directions(own.basis), own.scale
    elif (spectrum := loss.spectrum(index, along_directions)) is not None:
        null, scale = null_vectors(*spectrum[:2]), spectrum[2]
    else:
        return w
    if not null.any():
        return w
    before = point.size.gather(1, index) * leads
    after = _shortest_lengths(in_original_units(null, scale), before, limited)
    if members is not None:
        after = (after[:, None] @ members)[:, 0]
    return w.scatter(1, index, torch.where(keep, after * direction + 0.0, w.gather(1, index)))


def _own_null_space(point: Point, index: Tensor, keep: Tensor) -> NullSpace | None:
    """Of the columns index[B, k] that are kept, if it is clear. A spectrum costs far more."""
    loss = point.loss
    if not isinstance(loss, Gram) or point.penalty.group is not None or keep.shape[1] < _MANY_TERMS:
        return None
    space = null_space(masked(loss.block(index), keep))
    return space if space.clear.all() else None


def _shortest_lengths(basis: Tensor, lengths: Tensor, limited: Tensor) -> Tensor:
    """The shortest vector that differs from `lengths` within the span of basis [B, k, r].

    It is not negative where `limited`. Its dual is a non-negative least-squares problem, which
    the same solver handles.
    """
    spans = torch.linalg.vector_norm(basis, dim=-1)
    involved, inside = spans > 0, basis.mT @ lengths[:, :, None]
    moved = lengths - (basis @ inside)[:, :, 0]
    scale = (lengths * involved).square().sum(-1, keepdim=True)
    # The answer is no further from `moved` than `lengths` is, so most limits are out of its reach.
    near = limited & involved & (moved <= 2 * spans * torch.linalg.vector_norm(inside, dim=1))
    held = torch.zeros_like(near)
    if near.any():
        index = leading(near)
        keep = near.gather(1, index)
        rows = take_rows(basis, index) * keep[:, :, None]
        matrix = pad(rows @ rows.mT, (0, 1, 0, 1))
        matrix[:, -1] = matrix[:, :, -1] = torch.cat([-moved.gather(1, index) * keep, scale], 1)
        zeros = torch.zeros_like(rows[:, :, 0])
        non_negative = Penalty(zeros, zeros, None, torch.ones_like(zeros[0]))
        multipliers = minimise(Gram(matrix), non_negative, zeros, lambda: None)
        moved += (basis @ (rows.mT @ multipliers[:, :, None]))[:, :, 0]
        held.scatter_(1, index, multipliers > 0)
    vanishes = held | (torch.where(limited, moved, moved.abs()) <= 1e-11 * scale.sqrt())
    return torch.where(involved, moved.masked_fill(vanishes, 0.0), lengths)
