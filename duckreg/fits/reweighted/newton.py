"""Safeguarded Newton steps for a batch of problems. `docs/mathematics.md` derives the gap.

Each round takes one look at the rows for all the problems that are not yet solved. The look sums a
new Hessian only where the one at hand would cost more rounds than that.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from duckreg.fits.reweighted import separation
from duckreg.fits.reweighted.curvature import Curvature, Slope
from duckreg.fits.reweighted.problems import Problems
from duckreg.fits.reweighted.steps import Step, Steps
from duckreg.fits.tables import NOT_CONVERGED, OK, SEPARATED
from duckreg.solvers.gap import TOLERANCE
from duckreg.solvers.linalg import EPSILON
from duckreg.solvers.loss import ROUNDING

_MOST_ROUNDS = 200

# While no score moves by more than this, neither in the step nor since the Hessian was summed, the
# step lowers the objective, and its dual point has at most _GAP_FACTOR times the quadratic's gap.
_SHORT, _GAP_FACTOR = 0.3, 3.0

# No step moves a typical score by more than a radius, which grows each time that it binds.
_FIRST_RADIUS, _GROWTH = 5.0, 3.0

# Few rows move by more than this many times the root mean square.
_SPREADS = 8

# An old Hessian is kept if this many looks will do, which depends on what a new one costs.
_OLD_LOOKS, _OLD_LOOKS_IF_NARROW, _OLD_LOOKS_WITH_LEVELS = 3, 1, 7
_NARROW = 32

# None is tried again once a step with one is this share of the last.
_SLOW = 0.25

# After this many steps, folds sum their own Hessians and separation is looked for. A search also
# retreats this many times from weights that have vanished.
_PATIENCE = 6

# Steps that have stopped shrinking are rounding if they move no score by more than this.
_JITTER = 1e-5

# Standard errors come from a Hessian whose scores are this close to the final ones.
_CURRENT = 1e-8

# If the steps never end, a direction that came this close to separating is taken to do so.
_NEARLY_TIED = 1e-6


class Aim(NamedTuple):
    error: np.ndarray | float = 1e-10  # that may be left in a typical score
    certified: bool = True  # by a gap
    current_hessian: bool = False
    rounds: int = _MOST_ROUNDS


@dataclass
class Estimates:
    models: np.ndarray  # [B, 1 + P]
    deviance: np.ndarray  # [B]; infinite if it is not known
    failure: np.ndarray
    gap: np.ndarray  # on half the deviance
    pearson: np.ndarray
    direction: np.ndarray  # [B, 1 + P], for a problem that is separated

    @classmethod
    def start(cls, models: np.ndarray, deviance: np.ndarray, failure: np.ndarray) -> "Estimates":
        zeros = np.zeros(len(models))
        return cls(models, deviance, failure, zeros, zeros.copy(), np.zeros_like(models))


class _Length(NamedTuple):
    """Of steps, by what they do to the scores."""

    squares: np.ndarray  # under the working weights
    typical: np.ndarray
    most: np.ndarray  # a bound for every row


class _Search:
    def __init__(
        self, problems: Problems, curvature: Curvature, steps: Steps, start: Estimates, aim: Aim
    ) -> None:
        self._problems, self._curvature, self._steps, self._aim = problems, curvature, steps, aim
        count, self.found = len(problems), copy.deepcopy(start)
        self._error = np.broadcast_to(aim.error, count)
        self._going = start.failure == OK
        self._trial = start.models.copy()
        self._renews = ~curvature.known
        self._wary = np.zeros(count, bool)  # it gets its own new Hessian in every round
        self._radius = np.full(count, _FIRST_RADIUS)
        self._intact = np.ones(count, bool)
        self._taken, self._retreats = np.zeros((2, count), np.int64)
        self._last_step = np.full(count, np.inf)
        self._last_exact = np.zeros(count, bool)  # whether that step had the Hessian of its start
        self._least_harm = np.full(count, np.inf)
        terms, self._old_looks = problems.design.terms, _OLD_LOOKS
        if count == 1 and terms.is_level.any():
            self._old_looks = _OLD_LOOKS_WITH_LEVELS
        elif count == 1 and len(terms) <= _NARROW:
            self._old_looks = _OLD_LOOKS_IF_NARROW

    def _length(self, which: np.ndarray, steps: np.ndarray) -> _Length:
        problems, curvature = self._problems, self._curvature
        parts = problems.parts(which, problems.factors(which, steps))
        squares, width = curvature.squares(which, steps), problems.design.terms.layout.width
        # An average over the rows would overlook a rare level, or an outlier.
        rare = np.maximum(parts[:, :width].max(1) / 8, parts[:, width:].max(1, initial=0.0))
        typical = np.maximum(np.sqrt(squares / curvature.weight[which]), rare)
        return _Length(squares, typical, problems.reach(parts))

    def _reach(self, which: np.ndarray, models: np.ndarray) -> np.ndarray:
        problems = self._problems
        parts = problems.parts(which, problems.factors(which, models))
        return 1 + problems.reach(parts) + problems.rows.offset_spans[problems.groups[which]]

    def _drift(self, which: np.ndarray, models: np.ndarray) -> _Length:
        """Since the Hessian was summed. Its error is about that share of itself."""
        return self._length(which, models - self._curvature.anchors[which])

    def run(self, hint: np.ndarray | None) -> Estimates:
        which = np.flatnonzero(self._going)
        if hint is not None:
            self._trial[which] = hint[which]
        if len(which):
            away = self._length(which, self._trial[which] - self.found.models[which]).typical
            self._plan(which, away * 0.1, np.zeros(len(which)))
            self._renews &= ~self._curvature.rough
        for _ in range(self._aim.rounds):
            if not self._going.any():
                break
            self._round(np.flatnonzero(self._going))
        self._give_up(np.flatnonzero(self._going))
        return self.found

    def _give_up(self, which: np.ndarray) -> None:
        separated = self._least_harm[which] <= _NEARLY_TIED
        self.found.failure[which] = np.where(separated, SEPARATED, NOT_CONVERGED)
        self._going[which] = False

    def _round(self, which: np.ndarray) -> None:
        problems, found, trial = self._problems, self.found, self._trial[which]
        renews = self._renews[which] | self._wary[which]
        may_share = problems.may_share[which] & ~self._wary[which]
        groups = problems.groups[which]
        shared = may_share & np.isin(groups, groups[renews & may_share])
        own = renews & ~shared
        seen = problems.look(which, trial, own, shared)
        objective = seen.deviance / 2 + self._steps.penalty(which, trial[:, 1:])
        before = found.deviance[which] / 2 + self._steps.penalty(which, found.models[which, 1:])
        parts = self._curvature.typical_parts(which, found.models[which])
        noise = 64 * EPSILON * self._curvature.weight[which] * parts
        kept = np.isfinite(objective) & (objective <= before * (1 + 1e-10) + noise)
        kept &= np.isfinite(seen.descent).all(1)
        self._curvature.renew(which, seen, kept, own & (not problems.is_sample))
        # A step may also go so far that too few rows keep a weight to find the way on.
        intact = kept.copy()
        intact[kept] = self._steps.intact(self._curvature, which[kept])
        too_far = kept & ~intact & self._intact[which] & (trial != found.models[which]).any(1)
        self._retreats[which] += too_far
        kept &= ~too_far | (self._retreats[which] > _PATIENCE)
        if not kept.all():
            self._shorten(which[~kept], ~(objective <= 2 * before)[~kept])
        if kept.any():
            which, trial, pearson = which[kept], trial[kept], seen.pearson[kept]
            found.models[which], found.deviance[which] = trial, seen.deviance[kept]
            found.pearson[which], self._intact[which] = pearson, intact[kept]
            slope = self._curvature.slope(which, trial, seen.descent[kept], pearson)
            self._advance(slope, own[kept], (own | shared)[kept])

    def _shorten(self, which: np.ndarray, much_worse: np.ndarray) -> None:
        start, problems = self.found.models[which], self._problems
        steps = self._trial[which] - start
        most = problems.reach(problems.parts(which, problems.factors(which, steps)))
        # Where the weights have all but vanished, a step can be longer by any power of ten.
        share = np.minimum(np.where(much_worse, 0.2, 0.5), 30 * self._reach(which, start) / most)
        share[self._taken[which] == 0] = 0.0  # a hint need not point downhill
        self._trial[which] = start + share[:, None] * steps
        self._renews[which], self._last_exact[which] = True, False
        self._last_step[which] = np.inf
        self._give_up(which[~(most > 0) | ~np.isfinite(most)])

    def _advance(self, slope: Slope, exact: np.ndarray, renewed: np.ndarray) -> None:
        """Find the next step from models that have been accepted, and see which are done."""
        which, curvature, aim = slope.which, self._curvature, self._aim
        step = self._steps.take(curvature, slope)
        whole = curvature.whole_step(slope, step.coefficients - slope.models[:, 1:])
        self._trial[which] = np.c_[slope.models[:, 0] + whole[:, 0], step.coefficients]
        length, drift = self._length(which, whole), self._drift(which, slope.models)
        size, last = length.typical, self._last_step[which]
        shrunk = np.where(exact, 0.0, size / np.maximum(last, 1e-300))
        # What the last step left shows the Hessian's error better than its drift does.
        rate = np.minimum(np.where(renewed | (shrunk == 0), drift.typical, 2 * shrunk) + size, 1.0)
        accurate = (size * rate <= self._error[which]) & ~curvature.rough[which]
        if aim.current_hessian:
            accurate &= exact & (size <= _CURRENT)
        stalled = exact & self._last_exact[which] & (size >= last / 2)
        self._taken[which] += 1
        self._last_step[which], self._last_exact[which] = size, exact
        parts = curvature.typical_parts(which, slope.models)
        rounding = ROUNDING * curvature.rounding(which, whole)
        quiet = length.squares <= _JITTER**2 * curvature.weight[which] + rounding
        late = self._taken[which] >= _PATIENCE
        doubtful = (stalled & (quiet | late) & (length.most > _JITTER)) | (
            accurate & (length.most > _SHORT)
        )
        change = length.most.copy()
        if doubtful.any():
            change[doubtful] = self._probe(which[doubtful], whole[doubtful])
        solved = step.solved & self._intact[which]
        jitters = stalled & (change <= _JITTER + 100 * EPSILON * parts)
        done = (accurate | jitters) & (change <= _SHORT) & solved
        gain = np.abs(step.gain + slope.constant**2 / curvature.weight[which] / 2) + rounding
        if aim.certified:
            sound = curvature.own[which] & (drift.most <= _SHORT)
            done &= sound & (gain <= self._allowed_gain(which, step, parts))
        done &= self._going[which]
        self._finish(slope, whole, length, _GAP_FACTOR * (gain + step.gap), done)
        hopeless = ~solved & (late & (accurate | stalled))
        self._give_up(which[self._going[which] & (hopeless | ~np.isfinite(whole).all(1))])
        self._wary[which] |= (~renewed & (shrunk > _SLOW)) | (late & ~curvature.own[which])
        self._restrain(which, size)
        self._plan(which, size * rate, np.where(renewed, 0.0, shrunk))

    def _restrain(self, which: np.ndarray, size: np.ndarray) -> None:
        """A long step may lower the objective, yet leave rows where rounding hides them."""
        long = (size > self._radius[which]) & np.isfinite(size) & self._going[which]
        if not long.any():
            return
        which, start = which[long], self.found.models[which[long]]
        steps, radius = self._trial[which] - start, self._radius[which]
        # Between terms that nearly cancel, large moves leave the scores almost as they were.
        size = np.fmin(size[long], _SPREADS * self._problems.spread(which, steps))
        self._trial[which] = start + np.minimum(radius / size, 1.0)[:, None] * steps
        self._radius[which] *= np.where(size > radius, _GROWTH, 1.0)

    def _allowed_gain(self, which: np.ndarray, step: Step, parts: np.ndarray) -> np.ndarray:
        penalty = self._steps.penalty(which, step.coefficients)
        placed = self._curvature.weight[which] * (64 * EPSILON * parts) ** 2
        deviance = EPSILON * np.abs(self.found.deviance[which])
        return TOLERANCE / 10 * penalty + 4 * step.gap + deviance + placed

    def _probe(self, which: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Look for separation, and return the most that each step moves a score."""
        problems, models = self._problems, self.found.models[which]
        change, harm, direction = separation.probe(problems, which, models, steps, self._steps)
        closer = harm < self._least_harm[which]
        self._least_harm[which[closer]] = harm[closer]
        self.found.direction[which[closer]] = direction[closer]
        self._give_up(which[harm <= separation.TIED])
        return change

    def _finish(
        self, slope: Slope, steps: np.ndarray, length: _Length, gap: np.ndarray, done: np.ndarray
    ) -> None:
        """The last step is so short that it needs no look."""
        found, which = self.found, slope.which[done]
        pulls = self._problems.by_term(slope.which, slope.by_slot)
        fall = 2 * (pulls * steps).sum(1) - length.squares
        found.models[which], found.gap[which] = self._trial[which], gap[done]
        found.deviance[which] = np.maximum(found.deviance[which] - fall[done], 0.0)
        self._going[which] = False

    def _plan(self, which: np.ndarray, error: np.ndarray, shrunk: np.ndarray) -> None:
        """Decide whether the next look sums a Hessian, given the `error` of the trial models."""
        curvature, aim, drift = self._curvature, self._aim, self._drift(which, self._trial[which])
        rate = np.minimum(np.where(shrunk > 0, 2 * shrunk, drift.typical), 1.0)
        left = error * rate**self._old_looks
        wanted = _CURRENT if aim.current_hessian else self._error[which]
        renews = (left > wanted) | (drift.typical > _SHORT) | curvature.rough[which]
        if aim.certified:
            renews |= (drift.most > _SHORT) & (error * rate <= self._error[which])
            renews |= ~curvature.own[which]
        if aim.current_hessian:
            renews |= error <= _CURRENT
        self._renews[which] = renews | ~curvature.known[which]


def minimise(
    problems: Problems,
    curvature: Curvature,
    steps: Steps,
    start: Estimates,
    aim: Aim,
    hint: np.ndarray | None = None,
) -> Estimates:
    """From `start`, or from the models `hint` if they are better. Failures in `start` stand."""
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        return _Search(problems, curvature, steps, start, aim).run(hint)
