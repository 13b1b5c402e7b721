"""The active-set method by QR of the rows, for fits that a Gram matrix cannot certify.

Beside an outlier or between nearly equal columns, rounding the coefficients alone changes the
gradient by more than the penalty. So groups are judged at the end point of the Newton step, whose
residual a projection gives accurately although no vector of doubles reaches it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from duckreg.solvers.active_set import (
    Point,
    descent_at,
    entrants,
    inverse_lengths,
    objective_change,
    take_step,
)
from duckreg.solvers.gap import Solution, allowed_gap
from duckreg.solvers.linalg import EPSILON, diagonal
from duckreg.solvers.loss import ROUNDING, Loss, Observations, leading
from duckreg.solvers.penalty import Penalty
from duckreg.solvers.ties import TIE, shortest_among

# A group's norm is curved, so others are judged only once a step gains this little of the penalty.
_NEARLY_SETTLED = 1e-3

# A penalty that moves the fit by this share of y changes no digit, but can still break a tie.
_TIE_BREAKING = 1e-18

# A column that the earlier ones leave less than this share of adds only rounding to them.
_DEPENDENT = 64 * EPSILON

# A step's matrix grows with the square of the terms that are in. This many take about 1 GB.
_MOST_TERMS = 4096

# Penalties are solved together while their matrices have this many values.
_STRETCH_VALUES = 2**20


class Step(NamedTuple):
    change: Tensor  # [B, P], of the coefficients
    descent: Tensor  # [B, P], at the end point; meaningful for the terms that took no part
    gain: Tensor  # [B, 1], which is also the gap at the end point's residual
    singular: Tensor  # [B, 1]: whether the terms that took part have a null direction


def solve_again(
    loss: Loss,
    weights: Penalty,
    l1: Tensor,
    l2: Tensor,
    found: Solution,
    heartbeat: Callable[[], None],
) -> None:
    """Replace, in place, the fits at strengths [B, K] that are not solved."""
    unsolved = ~found.solved
    hard = unsolved.any(1).nonzero()[:, 0]
    rows = _within_reach(loss.rows(hard))
    starts, steps, stretch = rows.zeros(), unsolved.any(0).nonzero()[:, 0], 1
    longest = max(1, _STRETCH_VALUES // (len(hard) * (rows.terms + 1) ** 2))
    while len(steps):
        # The fits of a stretch of penalties all start from the last one before it.
        now, steps, stretch = steps[:stretch], steps[stretch:], min(2 * stretch, longest)
        places, column = unsolved[hard][:, now].nonzero().T
        at, part = (hard[places], now[column]), rows.subset(places)
        penalty = weights.scaled(l1[:, now], l2[:, now])[at[0], column]
        point, gap = _minimise(part, penalty, starts[places], heartbeat)
        last = places != torch.cat([places[1:], places[:1] - 1])
        starts[places[last]] = point.w[last]
        found.w[at] = _break_ties(point, heartbeat)
        found.gap[at], found.allowed[at] = gap[:, 0], _allowed(point)[:, 0]


def _within_reach(rows: Observations) -> Observations:
    """Without the rows that no term has a value in, which would only add their rounding."""
    reached = rows.x.any(1)
    index = leading(reached) if reached.any() else torch.zeros_like(reached[:, :1]).long()
    index = index[:, None].expand(-1, rows.terms + 1, -1)
    return Observations((rows.matrix * reached[:, None]).gather(2, index))


def _allowed(point: Point) -> Tensor:
    return allowed_gap(point.penalty.value(point.w)[:, None], point.loss.reach(point.w[:, None]))


def _pull_rounding(point: Point) -> Tensor:
    """[B, 1]: the error in the gradient at a step's end point, for a column of length 1."""
    return ROUNDING * point.loss.rss(point.w[:, None]).sqrt()


def _gain_rounding(point: Point, change: Tensor) -> Tensor:
    """[B, 1]: what a change of the coefficients can seem to gain from that error."""
    return _pull_rounding(point) * (change.abs() * point.loss.lengths[:, :-1]).sum(-1, keepdim=True)


def _least_gain(point: Point) -> Tensor:
    """[B, 1]: a smaller gain is lost in the rounding of the residual."""
    return (ROUNDING * point.loss.reach(point.w[:, None])) ** 2


def _newton(point: Point, support: Tensor) -> Step:
    loss, penalty = point.loss, point.penalty
    assert isinstance(loss, Observations)
    # Householder steps keep small columns accurate if the large ones come first.
    index = leading(support)
    index = index.gather(1, loss.squares.gather(1, index).argsort(descending=True))
    keep, residual = support.gather(1, index), loss.residual(point.w[:, None]).mT

    def cut(values: Tensor) -> Tensor:
        return torch.where(keep, values.gather(1, index), 0.0)

    columns, direction = loss.columns(index) * keep[:, :, None], cut(point.direction)
    slope = (cut(penalty.l1) * direction + cut(penalty.l2 * point.w))[:, :, None]
    # The penalty's Hessian enters as its square root. Along a null direction the step is huge.
    ridge = cut(penalty.l2).sqrt() + ~keep
    if penalty.group is None and index.shape[1] > 2 * residual.shape[1] and ridge.all():
        change, fitted, gain = _by_rows(columns, ridge[:, :, None], slope, residual)
        singular = torch.zeros_like(keep[:, :1])
    else:
        root = torch.diag_embed(ridge + EPSILON * cut(loss.lengths))
        if penalty.group is not None:
            group = penalty.group[index]
            together = group[:, :, None] == group[:, None]
            across = -direction[:, :, None] * direction[:, None] * together
            diagonal(across).add_(1.0)
            root += across * cut(point.curvature(support)).sqrt()[:, None]
        change, fitted, gain, pivots = _by_terms(columns, root, slope, residual)
        singular = (pivots < _DEPENDENT * cut(loss.lengths)).any(-1, keepdim=True)
    return Step(
        torch.zeros_like(point.w).scatter_(1, index, change[:, :, 0] * keep),
        loss.correlate((residual - fitted).mT)[:, 0],
        gain,
        singular,
    )


def _by_terms(
    columns: Tensor, root: Tensor, slope: Tensor, residual: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The d that minimises ½‖residual − Xd‖² + ½‖root d‖² + slope'd; Xd, its gain, the pivots."""
    basis, upper = torch.linalg.qr(torch.cat([columns, root], -1).mT)
    basis = basis[:, : residual.shape[1]]
    whitened = basis.mT @ residual - torch.linalg.solve_triangular(upper.mT, slope, upper=False)
    change = torch.linalg.solve_triangular(upper, whitened, upper=True)
    return change, basis @ whitened, whitened.square().sum(1) / 2, diagonal(upper).abs()


def _by_rows(
    columns: Tensor, root: Tensor, slope: Tensor, residual: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The same for a diagonal root [B, k, 1], by its dual, which has one unknown per row."""
    identity = torch.diag_embed(torch.ones_like(residual[:, :, 0]))
    basis = torch.linalg.qr(torch.cat([columns / root, identity], 1)).Q
    rest = torch.cat([slope / root, residual], 1)
    for _ in range(2):  # the second projection removes the rounding of the first
        rest -= basis @ (basis.mT @ rest)
    terms = root.shape[1]
    return -rest[:, :terms] / root, rest[:, terms:], rest.square().sum(1) / 2


def _rate(point: Point, step: Step) -> Tensor:
    return point.penalty.total(step.change * point.direction)


def _admit(point: Point, inner: Step, ready: Tensor) -> tuple[Step, Tensor]:
    """The step once groups that want in have joined, and [B, 1] whether any has."""
    loss, penalty = point.loss, point.penalty
    excess = (point.pull - penalty.l1) * inverse_lengths(loss, penalty)[1]
    excess.masked_fill_(point.inside | ~ready, 0.0)
    resolution, floor = _pull_rounding(point), _least_gain(point)
    entering = entrants(point, excess, resolution)
    while entering.any():
        step = _newton(point, point.inside | entering)
        backwards = entering & ~(_rate(point, step) > 0)
        # A column that those inside explain can seem to be pulled by their rounding.
        idle = ~(step.gain - inner.gain > floor + _gain_rounding(point, step.change - inner.change))
        strongest = entering & (excess == (excess * entering).amax(-1, keepdim=True))
        strongest = penalty.total(_first(strongest).double()) > 0
        several = (entering != strongest).any(-1, keepdim=True)
        # Copies must not come in together, or every later step would be their rounding.
        failed = (backwards | (entering & idle)).any(-1, keepdim=True) | (several & step.singular)
        if not failed.any():
            return step, entering.any(-1, keepdim=True)
        # Try without those that go backwards, then the strongest alone, then the next strongest.
        forwards = entering & ~backwards & backwards.any(-1, keepdim=True)
        alone = failed & ~several
        excess.masked_fill_(alone & entering, 0.0)
        fewer = torch.where(forwards.any(-1, keepdim=True), forwards, strongest)
        fewer = torch.where(alone, entrants(point, excess, resolution), fewer)
        entering = torch.where(failed, fewer, entering)
    return inner, torch.zeros_like(ready)


def _first(mask: Tensor) -> Tensor:
    return mask & (mask.cumsum(-1) == 1)


def _change_to(point: Point, w: Tensor) -> Tensor:
    """[B, 1]: the objective at w less that at the point."""
    loss, penalty = point.loss, point.penalty
    before, after = descent_at(loss, penalty, point.w), descent_at(loss, penalty, w)
    return objective_change(penalty, point.w, before, w, after)


def _move(point: Point, step: Step, moving: Tensor) -> tuple[Tensor, Tensor]:
    """Where the step leads, and who could not descend."""
    loss, penalty = point.loss, point.penalty
    change, rate = step.change * moving, _rate(point, step) * moving
    here = Point(loss, penalty, point.w, descent_at(loss, penalty, point.w))
    # Even a term with no corner stops at zero, which is what ends a step along a null direction.
    crossed = point.crossed(rate)
    w, _, stuck = take_step(here, change, rate, crossed, moving)
    limit = torch.where(crossed, point.size / -rate, torch.inf)
    first = limit.amin(-1, keepdim=True)
    if first.isfinite().any():
        # A group that leaves takes a part of the fit with it, which the others must first make up.
        length = first.clamp(max=1.0)
        left = (point.w + length * change).masked_fill_(limit <= length, 0.0)
        without = Point(loss, penalty, left, here.descent)
        other = penalty.feasible(left + _newton(without, without.inside).change)
        other = torch.where(stuck & (_change_to(point, other) > 0), left, other)
        bar = (
            _change_to(point, w) + _gain_rounding(point, other - point.w) + stuck * _allowed(point)
        )
        better = first.isfinite() & (_change_to(point, other) <= bar)
        w, stuck = torch.where(better, other, w), stuck & ~better
    return w, stuck


def _minimise(
    loss: Loss, penalty: Penalty, w: Tensor, heartbeat: Callable[[], None]
) -> tuple[Point, Tensor]:
    """The optimum, with the gradient at its step's end point, and its gap [B, 1]."""
    done = stuck = torch.zeros_like(w[:, :1], dtype=torch.bool)
    before, gap = torch.full_like(w[:, :1], torch.inf), torch.full_like(w[:, :1], torch.inf)
    for _ in range(200 + 10 * min(loss.matrix.shape[1:])):
        heartbeat()
        point = Point(loss, penalty, w, w)
        if point.inside.sum(-1).max() > _MOST_TERMS:
            break
        inner = _newton(point, point.inside)
        point = Point(loss, penalty, w, inner.descent)
        allowed, floor = _allowed(point), _least_gain(point)
        stalled = (inner.gain <= allowed) & (inner.gain > before / 4)
        settled = (inner.gain <= floor) | stalled | stuck
        ready = ~point.crossed(_rate(point, inner)).any(-1, keepdim=True)
        if penalty.group is not None:
            ready &= inner.gain <= _NEARLY_SETTLED * penalty.value(w)[:, None]
        step, joined = _admit(point, inner, (ready | settled) & ~done)
        finished = ~done & torch.where(joined, stuck, settled)
        gap, done = torch.where(finished, step.gain, gap), done | finished
        if done.all():
            break
        before = torch.where(joined, torch.inf, inner.gain)
        w, stuck = _move(point, step, ~done)
    return point, gap


def _break_ties(point: Point, heartbeat: Callable[[], None]) -> Tensor:
    """[B, P]: a penalty too faint to choose among equal fits takes the choice of a stronger one."""
    loss, penalty, w = point.loss, point.penalty, _shortest(point)
    per_length = inverse_lengths(loss, penalty)[1]
    moves = penalty.l1 * per_length / loss.lengths[:, -1:] + penalty.l2 * per_length**2
    lift = (_TIE_BREAKING / moves.amax(-1, keepdim=True)).nan_to_num_(1.0, 1.0).clamp_(min=1.0)
    if (lift == 1).all():
        return w
    stronger = replace(penalty, l1=penalty.l1 * lift, l2=penalty.l2 * lift)
    limit = _shortest(_minimise(loss, stronger, w, heartbeat)[0])
    return torch.where((lift > 1) & _is_harmless(point, limit), limit, w)


def _is_harmless(point: Point, w: Tensor) -> Tensor:
    """[B, 1]: whether w is as good as the point, as far as the gap can tell."""
    return _change_to(point, w) <= _allowed(point) + _gain_rounding(point, w - point.w)


def _shortest(point: Point) -> Tensor:
    """[B, P]: of the optima that tie with the point, the one of least length."""
    loss, penalty = point.loss, point.penalty
    per_length = inverse_lengths(loss, penalty)[1]
    excess = (penalty.lean(point.descent) - penalty.l1) * per_length
    tied = point.inside | ((excess >= -TIE * _pull_rounding(point)) & (per_length > 0))
    tied &= tied.sum(-1, keepdim=True) <= _MOST_TERMS
    w = shortest_among(point, tied)
    return torch.where(_is_harmless(point, w), w, point.w)
