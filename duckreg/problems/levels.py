"""The absorbed effects of a fitted model, named and in output order."""

import numpy as np
import polars as pl

from duckreg.columns.labels import labels
from duckreg.columns.values import sort_order, unusable
from duckreg.limits import require_memory
from duckreg.problems.design import EffectRows
from duckreg.scans.levelled import LevelledRows
from duckreg.solvers.panel import Panel


def _refer_to_first_levels(panel: Panel, orders: list[np.ndarray], effects: np.ndarray) -> None:
    """Make 0 of each redundant effect, the first of its component. No fitted value changes."""
    for parents, children, _ in reversed(list(panel.tree(np.ones((len(orders), 1), bool)))):
        for parent, child in np.unique([parents, children], axis=1).T.tolist():
            chosen = (parents == parent) & (children == child)
            order = orders[child][chosen[panel.owners[child][orders[child]]]]
            roots, names, _ = panel.components(parent, child)
            found, first = np.unique(roots[child][order], return_index=True)
            moved = np.zeros((names, effects.shape[1]))
            moved[found] = effects[panel.span(child)][order[first]]
            effects[panel.span(child)] -= moved[roots[child]]
            effects[panel.span(parent)] += moved[roots[parent]]


class LevelEffects:
    def __init__(self, panel: Panel, rows: LevelledRows, by_column: np.ndarray) -> None:
        """`by_column` [levels, P + 1] has the effects on each term and on the target."""
        self._bytes_per_row = rows.runtime.bytes_per_result_row
        self._require(int(np.count_nonzero(panel.rows)))
        orders, names = [], []
        for f, name in enumerate(rows.factors):
            values, left = rows.keys(f).column(name), np.flatnonzero(panel.is_left(f))
            orders.append(order := left[sort_order([values.take(left)])])
            level = pl.Series("level", labels(values.take(order), name), pl.String)
            # Values that differ can be spelt alike, as durations a nanosecond apart are.
            if pl.DataFrame([level, pl.Series(panel.owners[f][order])]).n_unique() < len(level):
                raise unusable(name, values.type)
            term = (f"{name}=" + level).alias("term")
            names.append(pl.DataFrame([term, level]).with_columns(feature=pl.lit(name)))
        _refer_to_first_levels(panel, orders, by_column)
        owner = np.concatenate([panel.owners[f][order] for f, order in enumerate(orders)])
        levels = np.concatenate([panel.firsts[f] + order for f, order in enumerate(orders)])
        by_group = np.argsort(owner, kind="stable")
        self._names, self._by_column = pl.concat(names)[by_group], by_column[levels[by_group]]
        self._starts = np.searchsorted(owner[by_group], np.arange(panel.groups + 1))

    def _require(self, rows: int) -> None:
        fix = "Leave out effects, or use fewer penalties."
        require_memory(2 * rows * self._bytes_per_row, f"Listing {rows:,} absorbed effects", fix)

    def of(self, groups: np.ndarray, coefficients: np.ndarray) -> EffectRows:
        """For the models [groups, K, P]."""
        steps, sizes = coefficients.shape[1], np.diff(self._starts)[groups]
        self._require(len(self._names) * steps)
        owner = np.arange(len(groups)).repeat(sizes)
        chosen = np.arange(len(owner)) + (self._starts[groups] - (sizes.cumsum() - sizes))[owner]
        own, estimates = self._by_column[chosen], np.empty((steps, len(chosen)))
        for step in range(steps):
            w = coefficients[owner if len(groups) > 1 else slice(None), step]
            estimates[step] = own[:, -1] - (own[:, :-1] * w).sum(1)
        model = (owner * steps + np.arange(steps)[:, None]).ravel()
        return EffectRows(model, self._names[np.tile(chosen, steps)], estimates.ravel() + 0.0)
