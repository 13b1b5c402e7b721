"""Looks at the rows that run the likelihood kernels, and sum the rows under working weights."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from duckreg.columns.encoder import Chunk
from duckreg.columns.layout import Layout
from duckreg.columns.numbers import Buffers
from duckreg.columns.planning import OFFSET
from duckreg.kernels import arrow, block, gram, likelihood
from duckreg.kernels.likelihood import Found, Models, Outcomes
from duckreg.runtime import Runtime
from duckreg.scans.cpu import CpuKernel, runs
from duckreg.scans.sums import Sums

# A piece has about this many values, and at most this many scores, one for each row and model.
_PIECE_VALUES, _MOST_SCORES = 2**21, 2**22

# Each thread takes this many before an interrupt is looked for.
_PIECES_AT_ONCE = 8

# Less than this many values do not repay waking a thread.
_SHARED_VALUES = 2**18

_MOST_PRIVATE_BYTES = 2**29

_FIRST_ROW = arrow.View._fields.index("first")


class Piece(NamedTuple):
    chunk: Chunk  # its folds are ranks, and it has no codes for a target of text
    outcomes: Outcomes
    runs: np.ndarray | None  # each row's, or -1; None if all are in the only one
    owner: object  # of what the outcomes point to


@dataclass(frozen=True)
class Reading:
    """How to find each row's target, offset and fold."""

    layout: Layout
    slots: int
    family: int
    divisor: float
    event_slot: int  # if the target is a category
    unused_slots: int  # its levels'
    fold_ranks: np.ndarray


@dataclass(frozen=True)
class Plan:
    """Which models to apply to which rows."""

    reading: Reading
    run_of: np.ndarray  # [groups, 1 or folds]: the run that takes those rows, or -1
    models: Models
    guess: float = 0.0

    def piece(self, chunk: Chunk, start: int, stop: int) -> Piece:
        reading, layout, rows = self.reading, self.reading.layout, slice(start, stop)
        columns, views = chunk.buffers.columns.copy(), arrow.new_views(likelihood.OUTCOMES)
        columns[:, _FIRST_ROW] += start
        views[likelihood.TARGET] = columns[-1]
        codes, own = chunk.codes[:, rows], {}
        if layout.outcome is not None:
            place = layout.categories.index(layout.outcome)
            own[likelihood.TARGET] = arrow.INT8, codes[place] == reading.event_slot
            codes = np.delete(codes, place, 0)
        if OFFSET in layout.derived:
            own[likelihood.OFFSET] = arrow.FLOAT64, chunk.batch.column(OFFSET).to_numpy()[rows]
        folds = None
        if chunk.folds is not None:
            folds = reading.fold_ranks[chunk.folds[rows]]
            own[likelihood.FOLD] = arrow.INT32, folds
        for k, (storage, values) in own.items():
            views[k] = arrow.View(storage, values.ctypes.data, validity=0, first=0)
        groups = None if chunk.groups is None else chunk.groups[rows]
        part = replace(
            chunk,
            size=stop - start,
            buffers=Buffers(columns, chunk.buffers.owner),
            codes=np.ascontiguousarray(codes),
            scales=np.ascontiguousarray(chunk.scales[:, rows]),
            skip=chunk.skip[rows],
            groups=groups,
            folds=folds,
        )
        run_ids = None
        if self.run_of.shape[1] > 1:
            run_ids = self.run_of[part.group_ids(), folds]
        elif groups is not None:
            run_ids = self.run_of[:, 0].take(groups)
        outcomes = Outcomes(reading.family, views, reading.divisor, self.guess)
        return Piece(part, outcomes, run_ids, own)

    def apply(self, kernel: Callable[..., None], piece: Piece, out: object) -> None:
        chunk, count, work = piece.chunk, len(self.models.shifts), likelihood.workspace()
        rows, width = chunk.rows(), self.reading.layout.width
        for order, starts in runs(piece.runs, (0, chunk.size), (0, count), count, width):
            kernel(rows._replace(order=order), starts, piece.outcomes, self.models, out, work)

    def share_out(
        self,
        chunks: Iterable[Chunk],
        runtime: Runtime,
        takers: Sequence[Callable[[Piece], None]],
        cells: int,
    ) -> None:
        """Deal pieces to a taker for each thread. Each of the `cells` needs a run of rows."""
        width = self.reading.layout.width
        longest = max(_PIECE_VALUES // width, 64 * cells, min(cells, 16) * max(1024, 8 * width))
        longest = min(longest, max(_MOST_SCORES // np.diff(self.models.first).max(), block.ROWS))

        def cuts() -> Iterator[tuple[Chunk, int, int]]:
            for chunk in chunks:
                parts = -(-chunk.size // longest)
                if chunk.size * width > _SHARED_VALUES:
                    parts += -parts % len(takers)
                for k in range(parts):
                    yield chunk, chunk.size * k // parts, chunk.size * (k + 1) // parts

        def take(thread: int) -> None:
            for cut in wave[thread :: len(takers)]:
                takers[thread](self.piece(*cut))

        coming = cuts()
        while wave := list(itertools.islice(coming, _PIECES_AT_ONCE * len(takers))):
            runtime.map(take, range(min(len(takers), len(wave))))
            runtime.progress.advance()


class Layer(NamedTuple):
    """Sums to be made under the working weights of at most one model in each run."""

    runs: np.ndarray
    folds: int  # a run has a cell for each, or 1


class Evaluation:
    """What one thread, and in the end all of them, have found."""

    def __init__(self, plan: Plan, layers: Sequence[Layer], surveys: bool) -> None:
        reading, models = plan.reading, plan.models
        self.totals = np.zeros((len(models.factors), likelihood.TOTALS))
        self.descent = np.zeros_like(models.factors)
        self.survey = np.zeros((len(models.shifts) * surveys, reading.slots + likelihood.SURVEYED))
        self.survey[:, likelihood.LEAST_OFFSET] = np.inf
        self.survey[:, likelihood.MOST_OFFSET] = -np.inf
        self.sums = [Sums(reading.layout, len(own) * folds, reading.slots) for own, folds in layers]
        for sums, layer in zip(self.sums, layers, strict=True):
            sums.shift[:] = models.shifts[layer.runs].repeat(layer.folds, 0)
        # One model of numbers alone can be summed in the same reading, while doubles will do.
        alone = len(models.factors) == len(layers) == 1 and layers[0].folds == 1
        self.sums_plainly = alone and reading.layout.width + reading.unused_slots == reading.slots

    def merge(self, other: "Evaluation") -> None:
        self.totals += other.totals
        self.descent += other.descent
        ours, least, wrong = self.survey, likelihood.LEAST_OFFSET, likelihood.WRONG_TARGET
        self.survey = np.maximum(ours, other.survey)
        self.survey[:, least] = np.minimum(ours, other.survey)[:, least]
        self.survey[:, wrong] = np.where(ours != 0, ours, other.survey)[:, wrong]
        for sums, more in zip(self.sums, other.sums, strict=True):
            sums.add(more, np.arange(sums.size), np.arange(sums.size))


def merged(parts: Sequence[Evaluation]) -> Evaluation:
    for other in parts[1:]:
        parts[0].merge(other)
    return parts[0]


def evaluate(
    plan: Plan, layers: Sequence[Layer], surveys: bool, chunks: Iterable[Chunk], runtime: Runtime
) -> Evaluation:
    count, alone = len(plan.models.shifts), runtime.on_one_thread()
    width = plan.reading.layout.width
    faults = np.zeros((block.FAULTS, width), np.int64)  # the scan has told them
    first_cells = np.full((len(layers), count + 1), -1, np.int32)  # the last is for rows of no run
    for cells, layer in zip(first_cells, layers, strict=True):
        cells[layer.runs] = np.arange(len(layer.runs)) * layer.folds
    found: dict[int, Evaluation] = {0: Evaluation(plan, layers, surveys)}

    def cells_of(piece: Piece, k: int) -> np.ndarray | None:
        cells = None if piece.runs is None else first_cells[k].take(piece.runs)
        if layers[k].folds == 1:
            return cells
        folds = piece.chunk.folds
        assert folds is not None
        return folds if cells is None else np.where(cells < 0, cells, cells + folds)

    def taker(thread: int) -> Callable[[Piece], None]:
        def take(piece: Piece) -> None:
            if thread not in found:
                found[thread] = Evaluation(plan, layers, surveys)
            own, chunk = found[thread], piece.chunk
            weights = np.empty((len(layers), chunk.size))
            tiles = np.zeros(gram.tile_space(width) * own.sums_plainly)
            out = Found(own.totals, own.descent, weights, np.empty(0), own.survey, tiles)
            plan.apply(likelihood.evaluate, piece, out)
            if own.sums_plainly:
                check = np.empty(gram.check_space(width))
                if likelihood.accept_tiles(tiles, own.sums[0].cells, check):
                    return
                own.sums_plainly = False
            for k, sums in enumerate(own.sums):
                weighted = replace(chunk, buffers=chunk.buffers.replaced(0, weights[k]))
                kernel = CpuKernel(sums, alone, keep_shifts=True)
                kernel.add(weighted, cells_of(piece, k), faults.copy())

        return take

    size = found[0].descent.nbytes + sum(s.bytes_for(s.size, s.slots) for s in found[0].sums)
    threads = min(runtime.threads, 1 + _MOST_PRIVATE_BYTES // size)
    most_cells = max([count, *(sums.size for sums in found[0].sums)])
    plan.share_out(chunks, runtime, list(map(taker, range(threads))), most_cells)
    return merged([found[thread] for thread in sorted(found)])


def probe(plan: Plan, chunks: Iterable[Chunk], runtime: Runtime) -> np.ndarray:
    """[models / 3, PROBED]"""
    found = np.zeros((runtime.threads, len(plan.models.factors) // 3, likelihood.PROBED))

    def taker(own: np.ndarray) -> Callable[[Piece], None]:
        return lambda piece: plan.apply(likelihood.probe, piece, own)

    plan.share_out(chunks, runtime, list(map(taker, found)), len(plan.models.shifts))
    return found.max(0)


def as_least_squares(plan: Plan, chunk: Chunk, runtime: Runtime) -> Chunk:
    """The chunk with its working weights, and with its working residuals for a target."""
    weights, residuals = np.zeros((2, chunk.size))

    def work(rows: tuple[int, int]) -> None:
        unused = Evaluation(plan, (), surveys=False)
        own = weights[None, slice(*rows)], residuals[slice(*rows)]
        out = Found(unused.totals, unused.descent, *own, unused.survey, np.empty(0))
        plan.apply(likelihood.evaluate, plan.piece(chunk, *rows), out)

    runtime.map(work, runtime.split(chunk.size, 10_000))
    return replace(chunk, buffers=chunk.buffers.replaced(0, weights).replaced(-1, residuals))
