"""The job of a fit that absorbs effects: the usual scan, then further passes over its rows."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import polars as pl
import pyarrow as pa

from duckreg.columns.types import Column
from duckreg.errors import DuckregError
from duckreg.fits.absorbed import WithinLook
from duckreg.jobs.base import Task
from duckreg.jobs.fit import FitJob, gram_values, tabulate
from duckreg.problems.tall import TallDesigns
from duckreg.problems.within import WithinDesigns
from duckreg.runtime import Runtime
from duckreg.scans.levelled import LevelledRows
from duckreg.scans.summary import Summary


class AbsorbingJob(FitJob):
    # A part's sums by level would be about as large as its rows.
    keeps_rows = True

    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        super().__init__(task, columns, runtime)
        layout = self.layout
        for name in layout.absorb if task.request.options.effects else ():
            if name in layout.features:
                raise DuckregError(
                    f"{name!r} is both a feature and absorbed, so effects would list it twice. "
                    "Leave the feature out: the effects explain it."
                )

    def part(self) -> Any:
        assert self.store is not None
        super().part()  # the scan stores the rows that it still holds
        return list(self.store)

    def merge(self, *parts: Summary | list[pa.RecordBatch]) -> None:
        """A sibling's part is a summary, since it has put its rows in our store."""
        for part in parts:
            if isinstance(part, Summary):
                super().merge(part)
            else:
                for batch in part:
                    self.update(batch)

    def finish(self) -> pl.DataFrame:
        return self.runtime.solve(self._table, gram_values(self.designs))

    def _table(self) -> pl.DataFrame:
        scanned, request = self.designs, self.task.request
        assert isinstance(scanned, TallDesigns) and self.store is not None
        assert self.elsewhere is None
        scanned.require_rows(may_drop_most="missing" in request.given)
        summary, penalised = scanned.summary, request.function.penalty is not None
        with closing(LevelledRows(self.layout, self.numbering, self.store, self.runtime)) as rows:
            designs = WithinDesigns(summary, rows, penalised)
            designs.keys = scanned.keys
            if request.robust:
                return tabulate(designs, request, WithinLook(designs, request.options))
            return tabulate(designs, request)
