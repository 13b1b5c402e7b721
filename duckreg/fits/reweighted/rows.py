"""The rows of a source, as what logistic and Poisson models are evaluated on."""

import copy
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duckreg.columns.guards import refuse_twin_outcomes
from duckreg.columns.labels import labels
from duckreg.columns.values import sort_order
from duckreg.errors import DuckregError, listing
from duckreg.fits.families import Family
from duckreg.fits.reweighted import looks
from duckreg.fits.reweighted.looks import Evaluation, Layer, Plan, Reading
from duckreg.kernels.likelihood import SURVEYED, WRONG_TARGET, Models
from duckreg.problems.design import fold_ranks
from duckreg.problems.tall import TallDesigns
from duckreg.progress import Progress
from duckreg.scans.replay import Replay
from duckreg.scans.summary import Summary

NO_FOLD = -1.0


class Heartbeat(Progress):
    """For work inside a unit of progress: it counts nothing, but can be interrupted."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def advance(self, count: int = 0) -> None:
        self._progress.advance()


class Applied(NamedTuple):
    """Models, in an order that keeps those of the same rows together."""

    groups: np.ndarray  # [models]
    factors: np.ndarray  # [models, slots]
    held_out: np.ndarray  # [models, 2]: the ranks of the first and last fold that it leaves out
    layers: np.ndarray | None = None  # [models]: the layer that takes its working weights, or -1
    folds: np.ndarray | None = None  # [models]: the rank of the only fold that it is applied to

    def firsts(self) -> np.ndarray:
        """The first model of each run."""
        starts = np.diff(self.groups, prepend=-1) != 0
        if self.folds is not None:
            starts |= np.diff(self.folds, prepend=-1) != 0
        return np.flatnonzero(starts)


def _wrong_target(family: Family, summary: Summary, found: str) -> DuckregError:
    layout = summary.layout
    return DuckregError(
        f"The target of a {family.name} model must be {family.wanted}, but "
        f"{layout.outcome or layout.target!r} has {found}. Recode it, or filter those rows out."
    )


def _event(family: Family, summary: Summary) -> tuple[int, str | None]:
    """For a target of text, the slot and the label of its later level."""
    layout = summary.layout
    if layout.outcome is None:
        return 0, None
    levels = summary.levels[layout.categories.index(layout.outcome)]
    order = sort_order([levels.values])[: len(levels.values) - levels.values.null_count]
    names = labels(levels.values.take(order), layout.outcome)
    if len(names) != 2:
        some = "only the level" if len(names) == 1 else "the levels"
        raise _wrong_target(family, summary, f"{some} {listing(names, 4)}")
    refuse_twin_outcomes(layout.outcome, str(names[1]), str(names[0]))
    event = 0 if [str(name).lower() for name in names] in (["1", "0"], ["true", "false"]) else 1
    return int(levels.slots[order[event]]), names[event]


class Rows:
    def __init__(self, designs: TallDesigns, replay: Replay, family: Family) -> None:
        self.designs, self.replay, self.family = designs, replay, family
        summary, count = designs.summary, len(designs.kept)
        self.event_slot, self.event = _event(family, summary)
        self.fold_ranks = np.arange(designs.layout.folds or 1, dtype=np.int32)
        if summary.fold_values is not None:
            self.fold_ranks = fold_ranks(summary.fold_values).astype(np.int32)
        self._reading = Reading(
            designs.layout,
            designs.totals.slots,
            family.code,
            float(summary.divisors[-1]),
            self.event_slot,
            0 if self.event is None else len(summary.levels[-1].slots),
            self.fold_ranks,
        )
        # By group. The target is read apart, and its column later holds working residuals.
        self.shifts = np.nan_to_num(designs.totals.shift[:count])
        self.shifts[:, -1] = 0.0
        self.usual_offsets = np.zeros(count)  # these go to the intercept, which saves their digits
        self.offset_spans = np.zeros(count)
        self.ranges = np.zeros((count, designs.totals.slots))  # each slot's largest magnitude
        self.is_surveyed = False  # whether a look has found those, and checked the targets

    def _note_survey(self, groups: np.ndarray, survey: np.ndarray) -> None:
        if (wrong := survey[:, WRONG_TARGET]).any():
            found = f"the value {wrong[wrong != 0][0]:.15g}"
            raise _wrong_target(self.family, self.designs.summary, found)
        self.ranges[groups] = np.maximum(self.ranges[groups], survey[:, :-SURVEYED])
        self.is_surveyed = True

    def through(self, replay: Replay) -> "Rows":
        other = copy.copy(self)
        other.replay, other.is_surveyed = replay, False
        return other

    def plan(self, applied: Applied, guess: float = 0.0) -> Plan:
        firsts, count = applied.firsts(), len(applied.groups)
        groups, by_fold = applied.groups[firsts], applied.folds is not None
        run_of = np.full((len(self.shifts), len(self.fold_ranks) if by_fold else 1), -1, np.int32)
        run_of[groups, 0 if applied.folds is None else applied.folds[firsts]] = range(len(firsts))
        models = Models(
            np.append(firsts, count),
            self.shifts[groups],
            self.usual_offsets[groups],
            np.ascontiguousarray(applied.factors),
            np.ascontiguousarray(applied.held_out),
            np.full(count, -1) if applied.layers is None else applied.layers,
        )
        return Plan(self._reading, run_of, models, guess)

    def evaluate(
        self, applied: Applied, layers: Sequence[Layer] = (), guess: float = 0.0
    ) -> Evaluation:
        """The first look must take in every group of the batch, and also surveys the rows."""
        surveys = not self.is_surveyed
        look = functools.partial(looks.evaluate, self.plan(applied, guess), layers, surveys)
        found = looks.merged(self.replay.run(look))
        if surveys:
            self._note_survey(applied.groups[applied.firsts()], found.survey)
        return found

    def probe(self, applied: Applied) -> np.ndarray:
        """[models / 3, PROBED]; see `duckreg.kernels.likelihood.probe`."""
        return np.max(self.replay.run(functools.partial(looks.probe, self.plan(applied))), 0)

    def as_least_squares(self, applied: Applied) -> Replay:
        """With the working weights and residuals of a model for each group."""
        plan = self.plan(applied._replace(layers=np.zeros(len(applied.groups), np.int64)))
        return self.replay.changed(functools.partial(looks.as_least_squares, plan))
