"""A Dask DataFrame as a source: workers scan its partitions and merge their jobs in a tree."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from duckreg import jobs
from duckreg.columns.types import Column
from duckreg.errors import import_extra
from duckreg.frontends.python.pandas import PandasSource
from duckreg.frontends.python.sources import Batches, Opened, Source
from duckreg.progress import Progress
from duckreg.runtime import Runtime

_FAN_IN = 8


def _start(task: jobs.Task, columns: Mapping[str, Column]) -> jobs.Job:
    # Dask runs a task per core already.
    return jobs.start(task, columns, Runtime.start(task.request.options.device, 1, Progress()))


def _fed(task: jobs.Task, columns: Mapping[str, Column], partition: Any) -> jobs.Job:
    job = _start(task, columns)
    for batch in PandasSource(partition).open(task.reads)[1]:
        job.update(batch)
    return job


def _scan(task: jobs.Task, columns: Mapping[str, Column], partition: Any) -> tuple[Any, Any]:
    """The job's part, and the rows that it has kept."""
    job = _fed(replace(task, resident=True), columns, partition)  # Dask sees to their memory
    return job.part(), list(job.store or ())


def _look(look: Callable[..., Any], batches: Any) -> Any:
    return look(batches, Runtime.start("cpu", 1, Progress()))


def _merge(task: jobs.Task, columns: Mapping[str, Column], *scans: Any) -> tuple[Any, Any]:
    job = _start(replace(task, resident=True), columns)
    job.merge(*(part for part, _ in scans))
    return job.part(), list(job.store or ())


def _predict(partition: Any, task: jobs.Task, columns: Mapping[str, Column]) -> Any:
    assert task.outputs is not None
    return _extended(partition, task.outputs.names, _fed(task, columns, partition).part())


def _extended(partition: Any, names: list[str], columns: Sequence[np.ndarray]) -> Any:
    extended = partition.copy(deep=False)
    for name, values in zip(names, columns, strict=True):
        extended[name] = values
    return extended


def _types(partition: Any, names: list[str]) -> list[tuple[Column, bool]]:
    """Each column's type, and whether it has a value."""
    filled = dict(zip(map(str, partition.columns), partition.notna().any(), strict=True))
    return [(own, filled[own.name]) for own in PandasSource(partition).open(names)[0].values()]


def _first_types(frame: Any, names: list[str]) -> dict[str, Column]:
    """Each column's type in the first partition that has a value, for gaps alone show none."""
    found: dict[str, Column] = {}
    look = import_extra("dask", "dask").delayed(_types)
    for partition in frame.to_delayed():
        types = look(partition, names).compute()
        found |= {own.name: own for own, filled in types if filled or own.name not in found}
        if not (names := [own.name for own, filled in types if not filled]):
            break
    return found


class DaskSource(Source):
    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, list(map(str, frame.columns))

    def _partitions(self, names: list[str]) -> Any:
        own = dict(zip(self.names, self._frame.columns, strict=True))
        return self._frame[[own[name] for name in names]]

    def open(self, names: list[str]) -> Opened:
        """For jobs that need the rows themselves, partitions come here one at a time."""
        frame = self._partitions(names)
        columns = _first_types(frame, names)

        def batches() -> Batches:
            for partition in frame.to_delayed():
                yield from PandasSource(partition.compute()).open(names)[1]

        return columns, batches()

    def predicted(self, task: jobs.Task) -> Any:
        """A lazy frame, with the columns that the task adds."""
        assert task.outputs is not None
        columns = self.open(task.reads)[0]
        _start(task, columns)  # which refuses a column of the wrong type now, and not later
        names, delayed = task.outputs.names, import_extra("dask", "dask").delayed
        empty = import_extra("dask.dataframe.utils", "dask").make_meta(self._frame)
        return self._frame.map_partitions(
            _predict,
            delayed(task, traverse=False),
            delayed(columns, traverse=False),
            meta=_extended(empty, names, [np.empty(0)] * len(names)),
            enforce_metadata=False,
        )

    def deliver(self, job: jobs.Job, batches: Batches) -> None:
        if job.keeps_rows:
            return super().deliver(job, batches)
        dask = import_extra("dask", "dask")
        delayed = dask.delayed
        settings = delayed(job.task, traverse=False), delayed(job.columns, traverse=False)
        partitions = self._partitions(job.task.reads).to_delayed()
        parts = [delayed(_scan)(*settings, partition) for partition in partitions]
        kept = [part[1] for part in parts]
        while len(parts) > 1:
            groups = (parts[k : k + _FAN_IN] for k in range(0, len(parts), _FAN_IN))
            parts = [delayed(_merge)(*settings, *group) for group in groups]
            kept += [part[1] for part in parts]
        whole, *kept = dask.persist(parts[0][0], *kept * (job.store is not None))

        def look_on_workers(look: Callable[..., Any]) -> list[Any]:
            shared = delayed(functools.partial(_look, look), traverse=False)
            return list(dask.compute(*(shared(batches) for batches in kept)))

        job.elsewhere = look_on_workers
        return job.merge(whole.compute())
