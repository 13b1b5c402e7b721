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
from duckreg.scans.within import WithinChunk


class WithinLook(SecondLook):
    def __init__(self, designs: WithinDesigns, options: Options) -> None:
        super().__init__(designs, None, options)
        self._within, self._panel, self._leverage = designs.within, designs.panel, designs.leverage

    def _score_rows(self, residuals: Residuals) -> list[RowScores]:
        of_levels = self._leverage() if residuals.leverage_power else None

        def with_leverage(chunks: Iterable[WithinChunk]) -> Iterator[WithinChunk]:
            for chunk in chunks:
                if of_levels is not None:
                    chunk.leverage = of_levels(chunk.ids())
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
            way = rows.ways.index(tuple(names))
            scores.require_clusters(rows.size(way), self._slots)
            return scores.with_rows(rows.keys(way), *self._within.scores(way, residuals.residual))

        return totals

    def _is_nested(self, factor: int, way: int) -> np.ndarray:
        """[groups]: whether each of a factor's levels lies in one cluster."""
        if factor == way:
            return np.ones(self._panel.groups, bool)
        found = np.full(self._panel.sizes[factor], effects.UNSEEN, np.int32)

        def so_far() -> np.ndarray:
            return self._panel.by_group(factor, found == effects.SEVERAL) == 0

        kept = self._within.rows.kept(all_alike=not self._designs.dropped.any())
        for count, (ids, _) in enumerate(kept, 1):
            effects.note_clusters(ids[factor], ids[way], found)
            if count.bit_count() == 1 and not so_far().any():  # the first rows usually tell
                break
        return so_far()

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
