"""Looks at the rows that sum what the meat of a sandwich is made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns.encoder import IN_ORDER, Chunk
from duckreg.columns.keys import KeyIndex
from duckreg.columns.layout import Layout
from duckreg.kernels import block, rowwise
from duckreg.limits import require_memory
from duckreg.runtime import Runtime
from duckreg.scans.cpu import CpuKernel, runs
from duckreg.scans.levelled import GROUP
from duckreg.scans.sums import Sums


@dataclass(frozen=True)
class Residuals:
    """By group, the maps from a packed row; see `duckreg.kernels.rowwise.score_rows`."""

    layout: Layout
    shifts: np.ndarray
    residual: np.ndarray
    whiten: np.ndarray
    leverage_power: int

    def score(self, chunk: Chunk, rows: tuple[int, int], ids: np.ndarray, out: np.ndarray) -> None:
        power, count, work = self.leverage_power, len(self.shifts), np.empty(3 * block.ROWS)
        whiten = self.whiten if power else np.empty((0, 0, 0))
        leverage = chunk.leverage if power and chunk.leverage is not None else np.empty(0)
        for order, starts in runs(chunk.groups, rows, (0, count), count, self.layout.width):
            rowwise.score_rows(
                chunk.rows(order), starts, self.shifts, self.residual,
                whiten, power, leverage, ids, out.reshape(-1), work,
            )  # fmt: skip


class Reweighted:
    """The sums once more, about the same shifts, under other weights."""

    def __init__(self, layout: Layout, shifts: np.ndarray, slots: int, runtime: Runtime) -> None:
        self._sums = Sums(layout, len(shifts), slots)
        self._sums.shift[:] = shifts
        self._kernel = CpuKernel(self._sums, runtime, keep_shifts=True)

    def add(self, chunk: Chunk, weights: np.ndarray, cells: np.ndarray | None) -> None:
        faults = np.zeros((block.FAULTS, self._sums.layout.width), np.int64)
        self._kernel.add(replace(chunk, buffers=chunk.buffers.replaced(0, weights)), cells, faults)

    def finish(self) -> Sums:
        self._kernel.finish()
        return self._sums


def total(parts: Sequence[Sums]) -> Sums:
    """Of sums with the same cells, in the first."""
    cells = np.arange(parts[0].size)
    for other in parts[1:]:
        parts[0].add(other, cells, cells)
    return parts[0]


class RowScores(NamedTuple):
    meat: Sums
    blind: Sums | None  # of the rows with a leverage of 1, if there are any


def score_rows(residuals: Residuals, chunks: Iterable[Chunk], runtime: Runtime) -> RowScores:
    shape = residuals.layout, residuals.shifts, residuals.residual.shape[1], runtime
    meat, blind = Reweighted(*shape), None
    for chunk in chunks:
        weights, parts = np.empty(chunk.size), runtime.split(chunk.size, 10_000)
        runtime.map(lambda rows: residuals.score(chunk, rows, IN_ORDER, weights), parts)  # noqa: B023
        if residuals.leverage_power and weights.min(initial=0.0) < 0:
            blind = blind or Reweighted(*shape)
            blind.add(chunk, np.maximum(-weights, 0.0), chunk.groups)
            weights = np.maximum(weights, 0.0)
        meat.add(chunk, weights, chunk.groups)
    return RowScores(meat.finish(), None if blind is None else blind.finish())


class ClusterScores(NamedTuple):
    keys: pa.RecordBatch  # GROUP, if there are groups, and the cluster columns
    scores: np.ndarray  # [clusters, slots]; until they are totals, one more column counts the rows


def with_rows(keys: pa.RecordBatch, rows: np.ndarray, scores: np.ndarray) -> ClusterScores:
    """A cluster of dropped rows is no cluster. The last ones take their places in `scores`."""
    count = np.count_nonzero(rows)
    if count == len(rows):
        return ClusterScores(keys, scores)
    order, holes = np.arange(count), np.flatnonzero(rows[:count] == 0)
    order[holes] = count + np.flatnonzero(rows[count:])
    scores[holes] = scores[order[holes]]
    return ClusterScores(keys.take(order), scores[:count])


def require_clusters(count: int, width: int) -> None:
    fix = "Use fewer terms or coarser clusters."
    require_memory(32 * count * width, f"The scores of {count:,} clusters", fix)


def score_clusters(
    residuals: Residuals, chunks: Iterable[Chunk], runtime: Runtime
) -> ClusterScores | None:
    """For each combination of the cluster columns. None without rows."""
    layout, width = residuals.layout, residuals.residual.shape[1] + 1
    index = KeyIndex([GROUP] * bool(layout.by) + list(layout.cluster), runtime, layout.enums)
    scores = np.zeros((0, width))
    for chunk in chunks:
        ids = index.encode(chunk.batch.append_column(GROUP, pa.array(chunk.group_ids())))
        if index.size > len(scores):
            require_clusters(index.size, width)
            scores = np.pad(scores, ((0, index.size * 3 // 2 - len(scores)), (0, 0)))
        parts = runtime.split(chunk.size, max(10_000, 8 * len(scores)))
        own = [scores, *(np.zeros_like(scores) for _ in parts[1:])]
        runtime.map(lambda k: residuals.score(chunk, parts[k], ids, own[k]), range(len(parts)))  # noqa: B023
        for other in own[1:]:
            scores += other
    return ClusterScores(index.values(), scores[: index.size]) if index.size else None


def totals_by(
    parts: Sequence[ClusterScores], names: Sequence[str], layout: Layout, runtime: Runtime
) -> ClusterScores:
    """Within each group, by the named columns. Clusters of dropped rows are left out."""
    names = [GROUP] * bool(layout.by) + list(names)
    keys, scores = parts[0]
    if len(parts) > 1 or names != keys.schema.names:
        index = KeyIndex(names, runtime, layout.enums)
        ids = [index.encode(part.keys) for part in parts]
        keys, scores = index.values(), np.zeros((index.size, scores.shape[1]))
        for own, part in zip(ids, parts, strict=True):
            np.add.at(scores, own, part.scores)
    return with_rows(keys, scores[:, -1], scores[:, :-1].copy())
