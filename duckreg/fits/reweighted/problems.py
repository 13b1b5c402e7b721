"""A batch of training sets, and what a look at their rows says about a model for each.

A model is a vector of 1 + P: its score at the terms' shifts, then their coefficients. Those are
values from the data, which an outlier does not move as it does a mean. Without an intercept the
first is 0, and terms are not shifted.
"""

import copy
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from duckreg.fits.reweighted.looks import Layer
from duckreg.fits.reweighted.rows import NO_FOLD, Applied, Rows
from duckreg.kernels.likelihood import DEVIANCE, PEARSON, WEIGHT
from duckreg.problems.design import Design
from duckreg.scans.sums import Sums, packed_size

# Folds may share working weights if they have this many rows, in all and for each term.
SHARING_ROWS, _SHARING_ROWS_PER_TERM = 10_000, 200


class Seen(NamedTuple):
    deviance: np.ndarray  # [n]
    pearson: np.ndarray
    descent: np.ndarray  # [n, slots]
    curved: np.ndarray  # the places among those n that have sums under working weights
    high: np.ndarray  # [curved, entries]: those sums
    low: np.ndarray
    anchors: np.ndarray  # [curved, 1 + P]: the models that gave the weights


def chosen(values: np.ndarray, which: np.ndarray) -> np.ndarray:
    """values[which] for rising places, without a copy if that is all of them."""
    return values if len(which) == len(values) else values[which]


def some_of(design: Design, which: np.ndarray) -> Design:
    """With the arrays of some problems. Its loss is yet to be replaced."""
    values = {field.name: getattr(design, field.name) for field in fields(design)}
    arrays = {name: own[which] for name, own in values.items() if isinstance(own, np.ndarray)}
    return replace(design, **arrays)


class Problems:
    def __init__(
        self,
        rows: Rows,
        groups: np.ndarray,
        sums: Sums,
        cells: np.ndarray,
        design: Design,
        held_out: np.ndarray | None = None,
    ) -> None:
        """`design` is of those `cells` of `sums`. The problems of a group are neighbours."""
        self.rows, self.groups, self.design = rows, groups, design
        self.held_out = np.full((len(groups), 2), NO_FOLD) if held_out is None else held_out
        self.is_sample = False
        enough = max(SHARING_ROWS, _SHARING_ROWS_PER_TERM * len(design.terms))
        self.may_share = (design.rows >= enough) & (held_out is not None)
        terms = rows.designs.cells(sums, cells)
        self.origin, self.cell_fills = terms.origin(design.intercept), terms.cell_fills
        varies = (design.spread > 0) | (not design.intercept)
        self.origin.units[:] *= varies
        self.shifts = np.zeros(design.present.shape)
        # [B, 1 + P, slots]: takes a model to a factor for each slot.
        self.to_slots = np.roll(terms.slot_map(design.intercept) * varies[:, :, None], 1, 1)
        self.to_slots[:, 0] = 0.0
        if design.intercept:
            self.to_slots[:, :, 0], self.origin.moves[:] = 0.0, 0.0
            self.to_slots[:, 0, 0] = 1.0
            self.shifts = (design.terms.by_slot(rows.shifts[groups], 0.0) * self.origin.units)[
                :, :-1
            ]
        self.mean_target = design.mean[:, -1]
        if rows.event is not None:
            events = sums.cells.high[cells, packed_size(rows.event_slot)]
            self.mean_target = events / np.where(design.weight > 0, design.weight, 1.0)

    def __len__(self) -> int:
        return len(self.groups)

    def sample(self, size: int) -> "Problems | None":
        """The same problems on about that many rows, which stand for all."""
        if (replay := self.rows.replay.sample(size)) is None:
            return None
        other = copy.copy(self)
        other.rows, other.is_sample = self.rows.through(replay), True
        return other

    def factors(self, which: np.ndarray, models: np.ndarray) -> np.ndarray:
        """[n, slots]"""
        return (models[:, None] @ chosen(self.to_slots, which))[:, 0]

    def by_term(self, which: np.ndarray, by_slot: np.ndarray) -> np.ndarray:
        """[n, 1 + P]: sums of products with the constant and the terms, from those with slots."""
        return (chosen(self.to_slots, which) @ by_slot[:, :, None])[:, :, 0]

    def applied(self, which: np.ndarray, factors: np.ndarray) -> Applied:
        return Applied(self.groups[which], factors, self.held_out[which])

    def parts(self, which: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """[n, slots]: the most that each slot adds to a row's score."""
        return np.abs(factors) * self.rows.ranges[self.groups[which]]

    def reach(self, parts: np.ndarray) -> np.ndarray:
        """[n]: a bound on the size of any row's score, given its `parts`."""
        layout = self.design.terms.layout
        fixed, listed = layout.width + layout.imputed, len(layout.categories + layout.crossings)
        return parts[:, :fixed].sum(1) + listed * parts[:, fixed:].max(1, initial=0.0)

    def spread(self, which: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """[n]: about the root mean square of what steps [n, 1 + P] add to the scores."""
        design, moves = self.design, steps[:, 1:]
        products = design.loss.matrix[which.tolist(), :-1, :-1].cpu().numpy()
        squares = np.abs((moves[:, None] @ products @ moves[:, :, None])[:, 0, 0])
        at_means = steps[:, 0] + (moves * (design.mean[which, :-1] - self.shifts[which])).sum(1)
        return np.asarray(
            np.sqrt(squares / design.weight[which]) + np.abs(at_means) * design.intercept
        )

    def intercepts(self, models: np.ndarray) -> np.ndarray:
        """[B, K], from models [B, K, 1 + P]."""
        at_shifts = models[:, :, 0] - self.rows.usual_offsets[self.groups, None]
        return at_shifts - (models[:, :, 1:] @ self.shifts[:, :, None])[:, :, 0]

    def look(
        self,
        which: np.ndarray,
        models: np.ndarray,
        own: np.ndarray,
        shared: np.ndarray,
        guess: float = 0.0,
    ) -> Seen:
        """Evaluate a model for each of some problems. The masks ask for sums as well.

        Those are under the problem's `own` working weights, or else under weights `shared` by all
        the folds of its group, which takes one sum of the rows for them all.
        """
        applied, count = self.applied(which, self.factors(which, models)), len(which)
        run = np.searchsorted(applied.firsts(), np.arange(count), "right") - 1
        alone, sharing = np.flatnonzero(own), np.flatnonzero(shared)
        depth = np.arange(len(alone)) - np.searchsorted(run[alone], run[alone])
        by_layer = [alone[depth == k] for k in range(depth.max(initial=-1) + 1)]
        layers, layer_of = [Layer(run[places], 1) for places in by_layer], np.full(count, -1)
        layer_of[alone] = depth
        applied, back = applied._replace(layers=layer_of), np.arange(count)
        anchors = [models[places] for places in by_layer]
        if len(sharing):
            common, starts, owner, sizes = np.unique(run[sharing], True, True, True)
            mean_factors = np.add.reduceat(applied.factors[sharing], starts) / sizes[:, None]
            anchors.append((np.add.reduceat(models[sharing], starts) / sizes[:, None])[owner])
            before = sharing[starts]  # each mean model goes in front of its group's folds
            applied = Applied(
                np.insert(applied.groups, before, applied.groups[before]),
                np.insert(applied.factors, before, mean_factors, 0),
                np.insert(applied.held_out, before, NO_FOLD, 0),
                np.insert(layer_of, before, len(layers)),
            )
            back += np.searchsorted(before, back, "right")
            layers.append(Layer(common, len(self.rows.fold_ranks)))
        found = self.rows.evaluate(applied, layers, guess=guess)
        pairs = [sums.cells[:2] for sums in found.sums]
        if len(sharing):
            high = pairs[-1][0].reshape(len(common), layers[-1].folds, -1)
            high = _outside(high, owner, self.held_out[which[sharing]].astype(np.int64))
            pairs[-1] = high, np.zeros_like(high)
        high, low = (_joined([pair[k] for pair in pairs]) for k in range(2))
        totals, descent = found.totals[back], found.descent[back]
        if self.is_sample:  # there is one problem
            scale = self.design.weight[0] / max(totals[0, WEIGHT], 1e-300)
            totals, descent, high, low = totals * scale, descent * scale, high * scale, low * 0.0
        curved = np.concatenate([*by_layer, sharing])
        return Seen(
            totals[:, DEVIANCE], totals[:, PEARSON], descent, curved, high, low, _joined(anchors)
        )


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty((0, 0))])


def _outside(by_fold: np.ndarray, owner: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """For each owner, the total of by_fold[owner] [folds, entries] outside a range of folds."""
    padded = np.pad(by_fold, ((0, 0), (1, 1), (0, 0)))
    earlier, later = padded.cumsum(1), padded[:, ::-1].cumsum(1)[:, ::-1]
    return earlier[owner, held_out[:, 0]] + later[owner, held_out[:, 1] + 2]
