"""The job of a list of targets. It keeps the rows, since each target's gaps decide which it gets.

Targets with the same gaps then share a scan, and the others are fitted one by one.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.batches import RowStore
from duckreg.columns.layout import Layout
from duckreg.columns.names import needed_columns
from duckreg.columns.types import Column, Kind
from duckreg.columns.values import as_frame, group_order, is_missing
from duckreg.errors import DuckregError
from duckreg.fits.frames import text
from duckreg.jobs.base import Job, Task
from duckreg.jobs.fit import FitJob, may_be_wide, solve
from duckreg.limits import require_memory
from duckreg.problems.design import BATCH_VALUES, Designs, no_rows
from duckreg.problems.tall import TallDesigns
from duckreg.problems.targets import SharedDesigns
from duckreg.request.parse import Request
from duckreg.runtime import Runtime
from duckreg.scans.summary import Summary
from duckreg.scans.targets import as_groups, joint_layout
from duckreg.terms.expressions import spelt

# Until the tables are joined, they name groups and targets by their places.
_GROUP, _TARGET = "__duckreg_group", "target"

# A scan also multiplies its targets by each other, so it takes no more of them than of features,
# or else this many.
_TARGETS_PER_SCAN = 64

# Random folds depend on the target, so each has a scan of its own until there are more targets
# than the first number, and more targets times features than the second.
_FEW_TARGETS, _FEW_SLOPES = 8, 1000

# With fewer terms, a batch of small factorisations is faster than a loop over shared ones.
_SHARED_TERMS = 16


def _shares_factor(request: Request) -> bool:
    kind, options = request.function.penalty, request.options
    unpenalised = 0 in (options.penalty, *(options.penalties or ()))
    searches = options.bound is not None or options.n_penalties == 1
    return kind is not None and kind.squared and not (request.signs.any or unpenalised or searches)


class TargetsJob(Job):
    keeps_rows = True

    def __init__(
        self,
        task: Task,
        columns: Mapping[str, Column],
        runtime: Runtime,
        start: Callable[[Task, Mapping[str, Column], Runtime], Job],
    ) -> None:
        """`start` gives the job of one target."""
        super().__init__(task, columns, runtime)
        self._start, self._targets = start, task.request.targets
        self._kept, self._rows = RowStore(task.resident), 0
        self._gaps = [b""] * len(self._targets)  # a digest of where each target has them
        self._keys: pa.RecordBatch | None = None  # in order
        self._rename: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda keys: keys

    def update(self, batch: pa.RecordBatch) -> None:
        for k, name in enumerate(self._targets):
            if self.columns[name].kind == Kind.NUMBER:
                gaps = np.flatnonzero(is_missing(batch.column(name), name)) + self._rows
                if len(gaps):
                    self._gaps[k] = hashlib.sha256(self._gaps[k] + gaps.tobytes()).digest()
        self._kept.add(batch)
        self._rows += batch.num_rows

    def part(self) -> list[pa.RecordBatch]:
        return list(self._kept)

    def merge(self, *parts: list[pa.RecordBatch]) -> None:
        for part in parts:
            for batch in part:
                self.update(batch)

    def rename_groups(self, rename: Callable[[pa.RecordBatch], pa.RecordBatch]) -> None:
        self._rename = rename

    def close(self) -> None:
        self._kept.close()

    def finish(self) -> pl.DataFrame:
        if not self._rows:
            raise no_rows()
        tables, size = [], 0
        for targets in self._scans():
            for table in self._together(targets) if len(targets) > 1 else self._alone(*targets):
                tables.append(table)
                size += len(table)
                what, advice = f"A result of over {size:,} rows", "Use fewer targets."
                require_memory(size * self.runtime.bytes_per_result_row, what, advice)
        return self._named(pl.concat(tables).sort(_GROUP, _TARGET, maintain_order=True))

    def _task(self, target: int) -> Task:
        request, name = self.task.request, self._targets[target]
        request = replace(request, options=replace(request.options, target=name), targets=(name,))
        return replace(self.task, request=request, reads=needed_columns(request))

    def _scans(self) -> Iterator[Sequence[int]]:
        """The targets of each scan."""
        request, count = self.task.request, len(self._targets)
        features = len(request.options.features or ())
        few = count <= _FEW_TARGETS or count * features <= _FEW_SLOPES
        apart = request.looks_again or request.options.offset or (request.options.folds and few)
        apart = apart or (may_be_wide(request, features + 1) and self._rows < features)
        alike: dict[object, list[int]] = {}
        for k, name in enumerate(self._targets):
            own = apart or self.columns[name].kind != Kind.NUMBER
            alike.setdefault(k if own else self._gaps[k], []).append(k)
        for targets in alike.values():
            scans = -(-len(targets) // max(features, _TARGETS_PER_SCAN))
            yield from (part.tolist() for part in np.array_split(targets, scans))

    def _feed(self, job: Job) -> None:
        for batch in self._kept:
            job.update(batch.select(job.task.reads))

    def _places(self, keys: pa.RecordBatch | None) -> np.ndarray:
        """Every scan meets the same groups, if not in the same order."""
        order = group_order(keys)
        self._keys = None if keys is None else keys.take(order)
        return np.argsort(order)

    def _alone(self, target: int) -> Iterator[pl.DataFrame]:
        try:
            with closing(self._start(self._task(target), self.columns, self.runtime)) as job:
                self._feed(job)
                job.end_scan()
                job.rename_groups(lambda keys: pa.record_batch({_GROUP: self._places(keys)}))
                table = job.finish()
        except DuckregError as error:
            error.args = (f"Target {self._targets[target]!r}: {error}",)
            raise
        group = pl.col(_GROUP) if self.task.request.options.by else pl.lit(0, pl.Int64)
        keys = group.alias(_GROUP), pl.lit(target, pl.Int64).alias(_TARGET)
        yield table.select(*keys, pl.exclude(_GROUP))

    def _together(self, targets: Sequence[int]) -> Iterator[pl.DataFrame]:
        task = self._task(targets[-1])
        alone = task.layout(self.columns)
        names = [self._targets[k] for k in targets]
        task = replace(task, reads=[*task.reads, *names[:-1]])
        job = FitJob(task, self.columns, self.runtime, joint_layout(alone, names))
        job.scan()  # whatever its width
        self._feed(job)
        joint = job.summary(last=True)
        for designs in self._designs(joint, alone, np.array(targets)):
            yield solve(designs, self.task.request)

    def _designs(self, joint: Summary, alone: Layout, targets: np.ndarray) -> Iterator[Designs]:
        request, places = self.task.request, self._places(joint.keys)

        def keys(chosen: np.ndarray) -> pa.RecordBatch:
            pairs = places.repeat(len(chosen)), np.tile(chosen, len(places))
            return pa.record_batch(list(pairs), [_GROUP, _TARGET])

        slots = joint.sums.slots - (len(targets) - 1) * (1 + bool(alone.imputed))
        if _shares_factor(request) and slots > _SHARED_TERMS:
            yield SharedDesigns(joint, alone, keys(targets), request.steps, self.runtime)
            return
        whole = TallDesigns(joint, self.runtime)  # which knows each target by its name
        whole.cells(whole.totals, np.arange(len(places))).check_range()
        step = max(1, 4 * BATCH_VALUES // (joint.sums.size * slots**2))
        units = np.c_[joint.divisors, joint.rounding][-len(targets) :]
        kinds = np.unique(units, axis=0, return_inverse=True)[1]
        for kind in range(kinds.max() + 1):
            alike = np.flatnonzero(kinds == kind)
            for chosen in (alike[k : k + step] for k in range(0, len(alike), step)):
                summary = as_groups(joint, alone, chosen, keys(targets[chosen]))
                yield TallDesigns(summary, self.runtime)

    def _named(self, table: pl.DataFrame) -> pl.DataFrame:
        groups, targets = table.drop_in_place(_GROUP).to_numpy(), table[_TARGET].to_numpy()
        names = {_TARGET: self._targets, "response": list(map(spelt, self._targets))}
        table = table.with_columns(
            pl.Series(name, text(own, targets)) for name, own in names.items() if name in table
        )
        if self._keys is None:
            return table
        return as_frame(self._rename(self._keys).take(groups)).hstack(table)
