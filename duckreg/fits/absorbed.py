"""Robust and clustered errors with absorbed effects, from the rows as the effects leave them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from duckreg.fits import scores
from duckreg.fits.sandwich import SecondLook, Totals
from duckreg.fits.scores import Residuals, RowScores
from duckreg.kernels import effects
from duckreg.problems.design import Design
from duckreg.problems.within import WithinDesigns
from duckreg.request.options import Options
from duckreg.runtime import Runtime
from duckreg.scans.within import WithinChunk, add_into


class WithinLook(SecondLook):
    def __init__(self, designs: WithinDesigns, options: Options) -> None:
        super().__init__(designs, None, options)
        self._within, self._panel, self._leverage = designs.within, designs.panel, designs.leverage

    def _score_rows(self, residuals: Residuals) -> list[RowScores]:
        of_levels = self._leverage() if residuals.leverage_power else None

        def with_leverage(chunks: Iterable[WithinChunk]) -> Iterator[WithinChunk]:
            for chunk in chunks:
                if of_levels is not None:
                    chunk.leverage = of_levels(chunk.ids(slice(len(self._panel.sizes))))
                    if chunk.weights is not None:
                        chunk.leverage *= chunk.weights
                yield chunk

        return self._within.run(
            lambda chunks, runtime: scores.score_rows(residuals, with_leverage(chunks), runtime),
            2 * self._within.sums_bytes,
        )

    def _score_clusters(self, residuals: Residuals) -> Totals:
        def totals(names: Sequence[str]) -> scores.ClusterScores:
            rows = self._within.rows
            way, width = rows.ways.index(tuple(names)), self._slots + 1
            scores.require_clusters(rows.size(way), width)

            def look(chunks: Iterable[WithinChunk], _: Runtime) -> np.ndarray:
                own = scores.no_scores(rows.size(way), width)
                for chunk in chunks:
                    residuals.score(chunk, (0, chunk.size), chunk.ids(way), own)
                return own

            total, *others = self._within.run(look, 8 * rows.size(way) * width)
            found = scores.ClusterScores(rows.keys(way), add_into(total, others, self._runtime))
            return found.without_empty()

        return totals

    def _is_nested(self, factor: int, way: int) -> np.ndarray:
        """[groups]: whether each of a factor's levels lies in one cluster."""
        if factor == way:
            return np.ones(self._panel.groups, bool)
        found = np.full(self._panel.sizes[factor], effects.UNSEEN, np.int32)
        for ids, _ in self._within.rows.kept(all_alike=self._all_kept):
            effects.note_clusters(ids[factor], ids[way], found)
        return self._panel.by_group(factor, found == effects.SEVERAL) == 0

    @property
    def _all_kept(self) -> bool:
        return not self._designs.dropped.any()

    def _clustered_freedom(self, design: Design, freedom: np.ndarray) -> np.ndarray:
        """A factor that is nested in a cluster takes none."""
        assert design.absorbed is not None
        rows = self._within.rows
        ways = [rows.ways.index((name,)) for name in rows.layout.cluster]
        nested = np.zeros((len(rows.factors), self._panel.groups), bool)
        for factor, own in enumerate(nested):
            for way in sorted(ways, key=lambda way: way != factor):
                if not own.all():
                    own |= self._is_nested(factor, way)
        counted = self._panel.rank(~nested)[self._groups] - 1
        return freedom + np.maximum(design.absorbed.beyond_constant - counted, 0)
