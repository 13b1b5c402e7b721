"""The job of `rolling`, which holds every row."""

from collections.abc import Mapping

import polars as pl
import pyarrow as pa

from duckreg.columns.batches import HeldRows
from duckreg.columns.types import Column
from duckreg.columns.values import as_frame
from duckreg.fits.rolling import Rolling
from duckreg.jobs.base import Job, Task
from duckreg.problems.design import no_rows
from duckreg.runtime import Runtime
from duckreg.threads import require_polars_threads


class RollingJob(Job):
    row_for_row = keeps_rows = True

    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        super().__init__(task, columns, runtime)
        require_polars_threads()
        self._layout = task.layout(columns)
        self._held = HeldRows(self._layout)

    def update(self, batch: pa.RecordBatch) -> None:
        self._held.add(batch)
        self.runtime.progress.advance(batch.num_rows)

    def part(self) -> list[pa.RecordBatch]:
        return self._held.release()

    def merge(self, *parts: list[pa.RecordBatch]) -> None:
        for part in parts:
            for batch in part:
                self.update(batch)

    def end_scan(self) -> None:
        if not self._held.rows:
            raise no_rows()
        self._rows = self._held.release_as_one()

    def finish(self) -> pl.DataFrame:
        rolling = Rolling(self._layout, self.columns, self.task.request, self.runtime)
        fitted = self.runtime.solve(lambda: rolling.fit(self._rows), self._layout.width**2)
        columns = [pl.Series(name, values, nan_to_null=True) for name, values in fitted.items()]
        return as_frame(self._rows.select(self.task.keys)).hstack(columns)
