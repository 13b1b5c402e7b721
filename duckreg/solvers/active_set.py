"""An active-set Newton method for one penalty. `docs/mathematics.md` says why it converges.

Each step solves the smooth problem on the groups that are in the model. Groups that the loss
pulls harder than the penalty holds come in; groups that the step takes through zero go out.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from duckreg.solvers.linalg import reciprocal
from duckreg.solvers.loss import ROUNDING, Gram, Loss
from duckreg.solvers.penalty import Penalty

# The optimality conditions are met to this share of the terms that add up to each gradient.
RESOLUTION = 1e-13

# Letting in at most as many terms as are in already keeps steps from overshooting wildly.
_LEAST_ENTERING = 8

# A problem is given up when this many steps together gain no more than the loss's rounding.
_PATIENCE = 24

# With this many terms in, updating a factor costs less than a new one. Problems that are solved
# together share the cost of each call, and part only for more.
UPDATED, UPDATED_APART = 96, 160

# Fits are worked on together while their matrices have this many values.
_BATCH = 2**20

_TINY = 1e-300


def in_batches(marked: Tensor, values: int) -> list[tuple[Tensor, ...]]:
    """The places of the marked fits [B, K], each of which needs a matrix of so many values."""
    if not len(places := marked.nonzero()):
        return []
    return [tuple(pairs.T) for pairs in places.split(max(1, _BATCH // values))]


def resolution_at(loss: Loss, w: Tensor) -> Tensor:
    """[B, K, 1]: how closely the optimality conditions are met, for a column of length 1."""
    own, target = loss.lengths[:, None].split_with_sizes((loss.terms, 1), 2)
    return (w.abs() * own).sum(-1, keepdim=True).add_(target).mul_(RESOLUTION)


class Point:
    """Coefficients [B, P], and how far they are from meeting the optimality conditions.

    For `faults` alone, they may be a path [B, K, P].
    """

    def __init__(self, loss: Loss, penalty: Penalty, w: Tensor, descent: Tensor) -> None:
        self.loss, self.penalty, self.w = loss, penalty, w
        self.descent = descent
        self.size, self.pull = penalty.norm(w), penalty.pull(descent)
        self.inside = self.size > 0
        if penalty.group is not None:
            self.direction = torch.where(self.inside, w / self.size, descent / (self.pull + _TINY))
        else:
            self.direction = torch.where(self.inside, w, descent).sign_()
        if penalty.signs is not None:
            self.direction = torch.where(penalty.signs == 0, self.direction, penalty.signs)
        self.residual = torch.addcmul(descent, penalty.l1, self.direction, value=-1)

    def faults(self, per_length: Tensor, per_group_length: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """In y's units: the worst residual inside, each excess pull outside, and the resolution."""
        misfit = (self.residual * per_length).abs_().mul_(self.inside).amax(-1, keepdim=True)
        excess = ((self.pull - self.penalty.l1) * per_group_length).masked_fill_(self.inside, 0.0)
        fits = self.w if self.w.dim() == 3 else self.w[:, None]
        return misfit, excess, resolution_at(self.loss, fits).view_as(misfit)

    def crossed(self, rate: Tensor) -> Tensor:
        """The groups that pass through zero, if their lengths change by `rate`."""
        return self.inside & (rate <= -self.size)

    def curvature(self, support: Tensor) -> Tensor:
        """How much each group's norm curves across its direction: the more, the shorter it is."""
        penalty = self.penalty
        # A group that is entering has no length yet, so it takes the one that it would have alone.
        along = penalty.total(self.direction**2 * self.loss.squares[:, :-1])
        size = torch.where(self.inside, self.size, (self.pull - penalty.l1) / along)
        return torch.where(support, penalty.l1 / size, 0.0)

    def newton_step(self, support: Tensor, right: Tensor) -> Tensor:
        loss, penalty = self.loss, self.penalty
        if len(right) == 1 and _updates_factor(loss, penalty, support, UPDATED):
            assert isinstance(loss, Gram)
            safety = self.size[0] * loss.lengths[0, :-1]
            return loss.running_factor.solve(support[0], penalty.l2[0], right[0], safety)[None]
        if penalty.group is None:
            return loss.newton(support, penalty.l2, None, right)
        curvature = self.curvature(support)
        coupling = curvature.sqrt() * self.direction, penalty.group
        return loss.newton(support, penalty.l2 + curvature, coupling, right)


def _updates_factor(loss: Loss, penalty: Penalty, support: Tensor, least: int) -> bool:
    """A group's curvature changes with every step, so its factor cannot be kept."""
    suits = isinstance(loss, Gram) and penalty.group is None and loss.terms >= least
    return suits and int(support.sum(-1).max()) >= least


def descent_at(loss: Loss, penalty: Penalty, w: Tensor) -> Tensor:
    return torch.addcmul(loss.descent(w[:, None])[:, 0], penalty.l2, w, value=-1)


def inverse_lengths(loss: Loss, penalty: Penalty) -> tuple[Tensor, Tensor]:
    own, squares = reciprocal(loss.lengths[:, :-1]), loss.squares[:, :-1]
    return own, own if penalty.group is None else reciprocal(penalty.total(squares).sqrt())


def objective_change(
    penalty: Penalty, w: Tensor, descent: Tensor, new: Tensor, new_descent: Tensor
) -> Tensor:
    """The objective at `new` less that at `w`, formed so that small changes keep their digits."""
    step, middle = new - w, new + w
    growth = step * middle / (penalty.norm(new) + penalty.norm(w) + _TINY)
    return (penalty.l1 * growth - 0.5 * step * (descent + new_descent)).sum(-1, keepdim=True)


def _search_line(point: Point, step: Tensor, limit: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The best of some shorter steps. The one that just zeroes a first group always descends."""
    first = limit.amin(-1, keepdim=True).clamp(max=1.0)
    between = first ** step.new_tensor([0.1, 0.25, 0.5, 0.75, 1.0])
    between[:, -1:] = first
    lengths = torch.cat([between, first * step.new_tensor([0.5, 0.2, 0.03, 1e-3, 1e-6])], 1)[
        ..., None
    ]
    w, penalty = point.w[:, None], point.penalty[:, None]
    trials = (w + lengths * step[:, None]).masked_fill_(lengths >= limit[:, None], 0.0)
    descents = point.loss.descent(trials) - penalty.l2 * trials
    change, best = objective_change(penalty, w, point.descent[:, None], trials, descents).min(
        1, keepdim=True
    )
    best = best.expand_as(w)
    return trials.gather(1, best)[:, 0], descents.gather(1, best)[:, 0], change[:, 0]


def entrants(point: Point, excess: Tensor, resolution: Tensor) -> Tensor:
    """The groups outside that are pulled hardest."""
    entering = excess > 4 * resolution
    if excess.shape[1] > _LEAST_ENTERING:
        allowed = point.inside.sum(-1, keepdim=True).clamp_(min=_LEAST_ENTERING)
        if (entering.sum(-1, keepdim=True) > allowed).any():
            ranked = excess.sort(-1, descending=True).values
            entering &= excess >= ranked.gather(1, (allowed - 1).clamp_(max=excess.shape[1] - 1))
    return entering


def take_step(
    point: Point, step: Tensor, rate: Tensor, crossed: Tensor, moving: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Take the step, or a shorter one, if that lowers the objective. Also returns who is stuck.

    The groups `crossed` stop at zero.
    """
    loss, penalty = point.loss, point.penalty
    w = (point.w + step).masked_fill_(crossed, 0.0)
    descent = descent_at(loss, penalty, w)
    if penalty.group is None and not crossed.any():  # the exact minimum for these signs
        return w, descent, torch.zeros_like(moving)
    worse = moving & ~(objective_change(penalty, point.w, point.descent, w, descent) < 0)
    if worse.any():
        limit = torch.where(crossed, point.size / -rate, torch.inf)
        shorter, its_descent, change = _search_line(point, step, limit)
        w, descent = torch.where(worse, shorter, w), torch.where(worse, its_descent, descent)
        worse &= ~(change < 0)
        w, descent = torch.where(worse, point.w, w), torch.where(worse, point.descent, descent)
    return w, descent, worse


def _minimise_apart(
    loss: Loss, penalty: Penalty, start: Tensor, heartbeat: Callable[[], None]
) -> Tensor:
    assert isinstance(loss, Gram)
    return torch.cat(
        [
            minimise(own, penalty[k : k + 1], start[k : k + 1], heartbeat)
            for k, own in enumerate(loss.apart)
        ]
    )


def minimise(loss: Loss, penalty: Penalty, start: Tensor, heartbeat: Callable[[], None]) -> Tensor:
    """Coefficients [B, P] that meet the optimality conditions, or the best that were reached."""
    start = penalty.feasible(start)
    answer, problems = None, torch.arange(len(start), device=start.device)
    if len(start) > 1 and _updates_factor(loss, penalty, start != 0, UPDATED_APART):
        return _minimise_apart(loss, penalty, start, heartbeat)
    w, earlier, descent = start, start, descent_at(loss, penalty, start)
    scales = inverse_lengths(loss, penalty)
    stuck = retrying = torch.zeros_like(start[:, :1], dtype=torch.bool)
    entering, point = torch.zeros_like(start, dtype=torch.bool), None
    for iteration in range(200 + 10 * loss.terms):
        heartbeat()
        if iteration % _PATIENCE == _PATIENCE - 1:
            gain = -objective_change(
                penalty, earlier, descent_at(loss, penalty, earlier), w, descent
            )
            stuck, earlier = stuck | ~(gain > ROUNDING * loss.reach(w[:, None]) ** 2), w
        if point is None or point.w is not w:
            point = Point(loss, penalty, w, descent)
            misfit, excess, resolution = point.faults(*scales)
            worst = excess.amax(-1, keepdim=True)
        moving = ((misfit > resolution) | (worst > 4 * resolution)) & ~stuck
        count = int(moving.sum())
        if count == 0:
            break
        if len(w) > 1 and _updates_factor(loss, penalty, point.inside, UPDATED_APART):
            w = _minimise_apart(loss, penalty, w, heartbeat)
            break
        if 2 * count <= len(w) and len(w) > 16:
            answer = w.clone() if answer is None else answer.index_copy_(0, problems, w)
            rest = moving[:, 0].nonzero()[:, 0]
            loss, penalty, scales = (
                loss.subset(rest),
                penalty[rest],
                (scales[0][rest], scales[1][rest]),
            )
            problems, w, earlier, descent = problems[rest], w[rest], earlier[rest], descent[rest]
            stuck, retrying, entering = stuck[rest], retrying[rest], entering[rest]
            continue
        # Groups come in once those inside are nearly settled, and at a new penalty.
        ready = moving if iteration == 0 else moving & (2 * misfit <= worst)
        if not retrying.all():
            entering = torch.where(retrying, entering, entrants(point, excess, resolution) & ready)
        step = point.newton_step(point.inside | entering, point.residual)
        rate = penalty.total(step * point.direction)
        # A group that would enter backwards sits this round out, and the step is found again.
        backwards = penalty.at_corners(entering & (rate <= 0))
        retrying = backwards.any(-1, keepdim=True)
        entering &= ~backwards
        moving &= ~retrying
        if moving.any():
            crossed = penalty.at_corners(point.crossed(rate)) & moving
            w, descent, newly_stuck = take_step(point, step * moving, rate, crossed, moving)
            stuck = stuck | newly_stuck
    return w if answer is None else answer.index_copy_(0, problems, w)
