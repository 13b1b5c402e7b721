"""Robust and clustered errors, from a second look at the rows that the fit was made on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from duckreg.columns.batches import RowStore
from duckreg.columns.encoder import IN_ORDER, Chunk, Encoder
from duckreg.columns.keys import PairIndex, ValueIndex, translate
from duckreg.errors import DuckregError
from duckreg.kernels import block, rowwise
from duckreg.limits import require_memory
from duckreg.models.inference import Meat
from duckreg.models.ols import LeastSquares
from duckreg.models.tables import ratio
from duckreg.solvers.linalg import EPSILON, diagonal
from duckreg.summaries.cpu import CpuKernel, runs
from duckreg.summaries.design import BATCH_VALUES, Design
from duckreg.summaries.sums import Sums
from duckreg.summaries.tall import TallDesigns, factor_slots

_LEVERAGE_POWER = {"hc2": 1, "hc3": 2}

# The rounding of a residual as a share of its parts, and of a variance as a share of its parts.
_RESIDUAL_ERROR, _VARIANCE_ERROR = 64 * EPSILON, 256 * EPSILON

# Residuals that cancel within each cluster leave less than this share of the classical variance.
_CANCELLED = 1e-16


class SecondLook:
    def __init__(
        self, designs: TallDesigns, encoder: Encoder, store: RowStore, errors: str
    ) -> None:
        self._designs, self._encoder, self._store, self._errors = designs, encoder, store, errors
        self._runtime, self._slots = designs.runtime, designs.totals.slots
        require_memory(
            80 * len(designs.kept) * self._slots**2,
            f"Robust errors for {len(designs.kept):,} groups",
            "Use fewer groups or terms.",
        )

    def __call__(self, groups: np.ndarray, design: Design, solved: LeastSquares) -> Meat:
        """`groups` must list every group."""
        self._position = np.argsort(groups).astype(np.int32)
        self._shifts = self._designs.totals.shift[groups]
        to_terms = self._designs.cells(self._designs.totals, groups).slot_map(design.intercept)
        self._residual = to_terms[:, -1] - (solved.fit.coefficients @ to_terms[:, :-1])[:, 0]
        constant = np.zeros((len(groups), 1, self._slots))
        constant[:, 0, 0] = (
            np.nan_to_num(ratio(np.ones(1), np.sqrt(design.weight))) * design.intercept
        )
        inverse = solved.triangle.inverse()
        whitened = (inverse @ inverse.new_tensor(to_terms[:, :-1])).cpu().numpy()
        self._whiten = np.concatenate([constant, whitened], 1)
        freedom = design.rows - solved.rank
        self._runtime.progress.begin("errors", "rows", int(self._designs.totals.seen.sum()))
        parts = design.loss.lengths.cpu().numpy()
        parts = parts[:, -1] + (np.abs(solved.fit.coefficients[:, 0]) * parts[:, :-1]).sum(1)
        rounding, blind = (_RESIDUAL_ERROR * parts) ** 2, None
        if self._designs.layout.cluster:
            matrix, sizes, clusters = self._clustered()
            rounding = ratio(rounding, clusters) + _CANCELLED * ratio(solved.fit.rss[:, 0], freedom)
            matrix *= torch.from_numpy(ratio(design.rows - 1, freedom))[:, None, None]
            freedom = clusters - 1
        else:
            matrix, blind = self._by_row()
            sizes, rounding = diagonal(matrix), ratio(rounding, design.rows)
            if self._errors == "hc1":
                matrix *= torch.from_numpy(ratio(design.rows, freedom))[:, None, None]
        floor = torch.from_numpy(rounding)[:, None] + _VARIANCE_ERROR * sizes
        device = inverse.device
        blind = None if blind is None else blind.to(device)
        return Meat(matrix.to(device), freedom, floor.to(device), blind)

    def _chunks(self) -> Iterator[tuple[pa.RecordBatch, Chunk]]:
        for batch in self._store:
            chunk = self._encoder.encode(batch, first_look=False)
            if chunk.groups is not None:
                chunk.groups = translate(chunk.groups, self._position)
            yield batch, chunk
            self._runtime.progress.advance(chunk.size)

    def _score(
        self, chunk: Chunk, rows: tuple[int, int], clusters: np.ndarray, out: np.ndarray
    ) -> None:
        power = _LEVERAGE_POWER.get(self._errors, 0)
        whiten = self._whiten if power else np.empty((0, 0, 0))
        count, work = len(self._shifts), np.empty(3 * block.ROWS)
        for order, starts in runs(
            chunk.groups, rows, (0, count), count, self._designs.layout.width
        ):
            rowwise.score_rows(
                chunk.rows(order), starts, self._shifts, self._residual,
                whiten, power, clusters, out.reshape(-1), work,
            )  # fmt: skip

    def _by_row(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The meat, and the directions of the rows with a leverage of 1, if there are any.

        Each is the moments once more, under other weights.
        """
        meat, blind = self._new_sums(), None
        for _, chunk in self._chunks():
            weights = np.empty(chunk.size)
            parts = self._runtime.split(chunk.size, 10_000)
            self._runtime.map(lambda rows: self._score(chunk, rows, IN_ORDER, weights), parts)  # noqa: B023
            if self._errors in _LEVERAGE_POWER and weights.min(initial=0.0) < 0:
                blind = blind or self._new_sums()
                self._add(blind[1], chunk, np.maximum(-weights, 0.0))
                weights = np.maximum(weights, 0.0)
            self._add(meat[1], chunk, weights)
        scores = self._whitened(*meat)
        return scores @ scores.mT, None if blind is None else self._whitened(*blind)

    def _new_sums(self) -> tuple[Sums, CpuKernel]:
        sums = Sums(self._designs.layout, len(self._shifts), self._slots)
        sums.shift[:] = self._shifts
        return sums, CpuKernel(sums, self._runtime, keep_shifts=True)

    def _add(self, kernel: CpuKernel, chunk: Chunk, weights: np.ndarray) -> None:
        reweighted = replace(chunk, buffers=chunk.buffers.with_weights(weights))
        kernel.add(reweighted, chunk.groups, self._encoder.new_faults())

    def _whitened(self, sums: Sums, kernel: CpuKernel) -> torch.Tensor:
        kernel.finish()
        return torch.from_numpy(self._whiten) @ torch.from_numpy(factor_slots(sums))

    def _clustered(self) -> tuple[torch.Tensor, torch.Tensor, np.ndarray]:
        """The meat, the size of the diagonals that it is made of, and the fewest clusters.

        Two-way, the meat is first + second − both.
        """
        names, runtime = self._designs.layout.cluster, self._runtime
        values = [ValueIndex(runtime, name=name) for name in names]
        ways = [PairIndex(runtime) for _ in range(2 * len(names) - 1)]
        scores = [np.zeros((0, self._slots + 1)) for _ in ways]
        for batch, chunk in self._chunks():
            ids = [
                way.encode(chunk.group_ids(), index.encode(batch.column(name)))
                for way, index, name in zip(ways, values, names, strict=False)
            ]
            ids += [way.encode(*ids) for way in ways[2:]]
            for k, way in enumerate(ways):
                scores[k] = self._add_scores(chunk, ids[k], scores[k], way.size)
        owners = [way.first for way in ways[:2]] + [ways[0].first[way.first] for way in ways[2:]]
        meats, counts = zip(*map(self._cluster_meat, scores, owners), strict=True)
        fewest = np.min(counts, 0)
        if self._designs.keys is None and fewest[0] < 2:
            raise DuckregError(
                f"cluster needs at least two clusters, but {names[np.argmin(counts)]!r} has one."
            )
        matrix = meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]
        return matrix, diagonal(torch.stack(meats)).sum(0), fewest

    def _add_scores(
        self, chunk: Chunk, ids: np.ndarray, scores: np.ndarray, size: int
    ) -> np.ndarray:
        if size > len(scores):
            fix = "Use fewer terms or coarser clusters."
            require_memory(32 * size * self._slots, f"The scores of {size:,} clusters", fix)
            scores = np.pad(scores, ((0, size + size // 2 - len(scores)), (0, 0)))
        parts = self._runtime.split(chunk.size, max(10_000, 8 * len(scores)))
        own = [scores, *(np.zeros_like(scores) for _ in parts[1:])]
        self._runtime.map(lambda k: self._score(chunk, parts[k], ids, own[k]), range(len(parts)))
        for other in own[1:]:
            scores += other
        return scores

    def _cluster_meat(
        self, scores: np.ndarray, owners: np.ndarray
    ) -> tuple[torch.Tensor, np.ndarray]:
        whiten = torch.from_numpy(self._whiten)
        counts = np.bincount(owners, scores[: len(owners), -1] > 0, len(whiten))
        sums = torch.from_numpy(scores[: len(owners), :-1])
        if len(whiten) == 1:
            whitened = whiten @ sums.T
            meat = whitened @ whitened.mT
        else:
            meat = whiten.new_zeros((len(whiten), whiten.shape[1], whiten.shape[1]))
            step = max(1, BATCH_VALUES // self._slots**2)
            for owner, part in zip(
                torch.from_numpy(owners).long().split(step), sums.split(step), strict=True
            ):
                whitened = whiten[owner] @ part[:, :, None]
                meat.index_add_(0, owner, whitened * whitened.mT)
        return meat * torch.from_numpy(ratio(counts, counts - 1))[:, None, None], counts
