"""The jobs that sum their rows and then solve: every fit, the matrices, and `moments`."""

from collections.abc import Callable, Mapping
from functools import partial

import polars as pl
import pyarrow as pa

from duckreg.columns.batches import HeldRows, RowStore
from duckreg.columns.guards import not_numbers
from duckreg.columns.layout import Layout
from duckreg.columns.levels import guard_levels
from duckreg.columns.requirements import require_number
from duckreg.columns.types import Column
from duckreg.fits import inference
from duckreg.fits.pairs import pairs
from duckreg.fits.penalised import penalised
from duckreg.fits.sandwich import SecondLook
from duckreg.fits.vif import vif
from duckreg.jobs.base import Job, Task
from duckreg.problems.design import Designs, no_rows
from duckreg.problems.tall import TallDesigns
from duckreg.problems.wide import WideDesigns
from duckreg.request.parse import Request
from duckreg.runtime import Runtime
from duckreg.scans.replay import Numbering, Replay
from duckreg.scans.scan import Scan
from duckreg.scans.summary import Summary
from duckreg.solvers.graded import MANY_TERMS

# What makes each job's result. Those that offer robust errors also take a second look at the rows.
TABLES: dict[str, Callable[..., pl.DataFrame]] = {
    "ols": inference.ols,
    "summary": inference.summary,
    "vif": vif,
    "pairs": pairs,
    "penalised": penalised,
}

# With more numeric features than this, and fewer rows than those, the rows are the smaller summary.
_WIDE = 1000

# Past this, threads do better to share the work on one set of sums.
_SIBLING_WIDTH = 255


def may_be_wide(request: Request, width: int) -> bool:
    return request.function.penalty is not None and not request.looks_again and width > _WIDE


def _large_ridge(request: Request, layout: Layout) -> bool:
    """Ridge needs no Gram matrix of the terms, so few rows suit it from far fewer than `_WIDE`."""
    if len(layout.numbers) <= MANY_TERMS or request.function.penalty is None or request.looks_again:
        return False
    return all(each.l1_ratio == 0 and not each.signs.any for each in request.penalties())


def _added_to_squares(request: Request) -> float:
    """What a ridge is known to add to every feature's, before any row is read."""
    stated = request.penalties()[0]
    plain = stated.kind.squared and not (stated.mean_loss or stated.standardize or stated.factors)
    return (request.options.penalty or 0.0) if plain else 0.0


def gram_values(designs: Designs) -> int:
    return len(designs.kept) * designs.most_folds * len(designs.terms) ** 2


def tabulate(designs: Designs, request: Request, *second_look: SecondLook) -> pl.DataFrame:
    designs.require_rows(may_drop_most="missing" in request.given)
    return TABLES[request.function.job](designs, request, *second_look)


def solve(designs: Designs, request: Request, *second_look: SecondLook) -> pl.DataFrame:
    work = partial(tabulate, designs, request, *second_look)
    return designs.runtime.solve(work, gram_values(designs))


class FitJob(Job):
    def __init__(
        self,
        task: Task,
        columns: Mapping[str, Column],
        runtime: Runtime,
        layout: Layout | None = None,
    ) -> None:
        super().__init__(task, columns, runtime)
        self.layout = layout or task.layout(columns)
        request = task.request
        self.store = RowStore(task.resident) if request.looks_again else None
        self._penalised = request.function.penalty is not None
        large_ridge = _large_ridge(request, self.layout)
        self._ridge = _added_to_squares(request) if large_ridge else 0.0
        wide = large_ridge or may_be_wide(request, self.layout.width)
        self._may_be_wide = wide and not self.layout.interactions
        self._held = HeldRows(self.layout)
        self._parts: list[Summary] = []
        self._scan: Scan | None = None

    def scan(self) -> Scan:
        if self._scan is None:
            self._scan = Scan(self.layout, self.columns, self.runtime, self.store, self._ridge)
            for batch in self._held.release():
                self._scan.update(batch)
        return self._scan

    def update(self, batch: pa.RecordBatch) -> None:
        few_rows = self._held.rows + batch.num_rows < len(self.layout.features)
        if self._may_be_wide and few_rows and self._scan is None:
            self._held.add(batch)
        else:
            self.scan().update(batch)

    def part(self) -> Summary:
        return self.summary(last=False)

    def merge(self, *parts: Summary) -> None:
        self._parts += parts

    def summary(self, last: bool) -> Summary:
        parts, self._parts = self._parts, []
        alone = self._scan is None and not self._held.rows
        if alone and len(parts) == 1 and not parts[0].undealt:
            return parts[0]
        scan = self.scan()
        for part in parts:
            scan.merge(part)
        return scan.finish(last)

    def end_scan(self) -> None:
        if self._scan is not None or self._parts:
            summary = self.summary(last=True)
            self.numbering = Numbering(summary, self.columns)
            self.designs: Designs = TallDesigns(summary, self.runtime, self._penalised)
        elif self._held.rows:
            rows = self._held.release_as_one()
            self.designs = WideDesigns(self.layout, self.columns, rows, self.runtime)
        else:
            raise no_rows()

    def rename_groups(self, rename: Callable[[pa.RecordBatch], pa.RecordBatch]) -> None:
        if self.designs.keys is not None:
            self.designs.keys = rename(self.designs.keys)

    def finish(self) -> pl.DataFrame | Summary:
        designs, request = self.designs, self.task.request
        if self.store is None:
            return solve(designs, request)
        assert isinstance(designs, TallDesigns)
        return solve(designs, request, SecondLook(designs, self.replay(), request.options))

    def replay(self) -> Replay:
        assert self.store is not None
        return Replay(self.numbering, self.store, self.elsewhere, self.runtime)

    def close(self) -> None:
        if self.store is not None:
            self.store.close()

    def sibling(self) -> "FitJob | None":
        # Equal rows are dealt into random folds in turn, which only one dealer can do.
        shared = self.layout.folds is not None or self.runtime.on_gpu
        if shared or self.layout.width > _SIBLING_WIDTH:
            return None
        job = FitJob(self.task, self.columns, self.runtime.on_one_thread(), self.layout)
        job.store = self.store
        return job

    def footprint(self) -> int:
        return 0 if self._scan is None else self._scan.footprint()


class MomentsJob(FitJob):
    def end_scan(self) -> None:
        self._moments = self.summary(last=True)
        self._moments.sums.resident.clear()  # they outlive the call
        guard_levels(self.layout, self._moments.levels)

    def finish(self) -> Summary:
        return self._moments


class TextTargetJob(Job):
    """Reads on only to show which values keep the target from being a number."""

    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        super().__init__(task, columns, runtime)
        self._target, self._any_rows = columns[str(task.request.options.target)], False

    def update(self, batch: pa.RecordBatch) -> None:
        self._any_rows |= batch.num_rows > 0
        if not_numbers(text := batch.column(self._target.name)):
            require_number(self._target, "target", text)

    def part(self) -> bool:
        return self._any_rows

    def merge(self, *parts: bool) -> None:
        self._any_rows |= any(parts)

    def finish(self) -> pl.DataFrame:
        if self._any_rows:
            require_number(self._target, "target")
        raise no_rows()
