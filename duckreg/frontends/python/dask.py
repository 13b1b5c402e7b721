"""A Dask DataFrame as a source: workers scan its partitions and merge their jobs in a tree."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from duckreg import jobs
from duckreg.columns.types import Column, Kind
from duckreg.errors import import_extra
from duckreg.frontends.python.sources import Batches, Opened, PandasSource, Source
from duckreg.progress import Progress
from duckreg.runtime import Runtime

_FAN_IN = 8


def _start(task: jobs.Task, columns: Mapping[str, Column]) -> jobs.Job:
    # Dask runs a task per core already.
    return jobs.start(task, columns, Runtime.start(task.request.options.device, 1, Progress()))


def _scan(task: jobs.Task, columns: Mapping[str, Column], partition: Any) -> Any:
    job = _start(task, columns)
    for batch in PandasSource(partition).open(task.reads)[1]:
        job.update(batch)
    return job.part()


def _merge(task: jobs.Task, columns: Mapping[str, Column], *parts: Any) -> Any:
    job = _start(task, columns)
    job.merge(*parts)
    return job.part()


class DaskSource(Source):
    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, list(map(str, frame.columns))

    def _partitions(self, names: list[str]) -> Any:
        own = dict(zip(self.names, self._frame.columns, strict=True))
        return self._frame[[own[name] for name in names]]

    def open(self, names: list[str]) -> Opened:
        """For jobs that need the rows themselves, partitions come here one at a time."""
        frame = self._partitions(names)
        found = PandasSource(frame.get_partition(0).compute()).open(names)[0]
        # An object column with no value in the first partition shows no type; most hold text.
        columns = [
            column._replace(kind=Kind.TEXT) if column.type_name == str(pa.null()) else column
            for column in found
        ]

        def batches() -> Batches:
            for partition in frame.to_delayed():
                yield from PandasSource(partition.compute()).open(names)[1]

        return columns, batches()

    def deliver(self, job: jobs.Job, batches: Batches) -> None:
        if job.keeps_rows:
            return super().deliver(job, batches)
        delayed = import_extra("dask", "dask").delayed
        settings = delayed(job.task, traverse=False), delayed(job.columns, traverse=False)
        partitions = self._partitions(job.task.reads).to_delayed()
        parts = [delayed(_scan)(*settings, partition) for partition in partitions]
        while len(parts) > 1:
            groups = (parts[k : k + _FAN_IN] for k in range(0, len(parts), _FAN_IN))
            parts = [delayed(_merge)(*settings, *group) for group in groups]
        return job.merge(parts[0].compute())
