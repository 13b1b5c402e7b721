"""The interface that every front end drives: `update` or `merge` with rows, then `finish`."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from duckreg.columns.batches import RowStore
from duckreg.columns.layout import Layout
from duckreg.columns.names import Names, needed_columns, resolve
from duckreg.columns.planning import plan_layout
from duckreg.columns.types import Column
from duckreg.models.outcomes import Outcome
from duckreg.models.predict import Outputs
from duckreg.models.stored import StoredModel
from duckreg.request.parse import Request
from duckreg.runtime import Runtime
from duckreg.scans.replay import Elsewhere


@dataclass(frozen=True)
class Task:
    """A request whose columns have been found in a source."""

    request: Request
    reads: list[str]
    keys: list[str]  # columns that the result copies from the source
    model: StoredModel | None = None
    # The source's name for each of the model's columns.
    inputs: dict[str, str] = field(default_factory=dict)
    resident: bool = False  # the caller holds all the rows in memory anyway
    outputs: Outputs | None = None  # what `predict` adds
    outcomes: Sequence[Outcome] = ()  # what the model is judged against

    @functools.cached_property
    def _layouts(self) -> dict[Hashable, Layout]:
        return {}

    def layout(self, columns: Mapping[str, Column]) -> Layout:
        """A task may be used again, mostly on the same types."""
        types = columns if isinstance(columns, Hashable) else tuple(columns.values())
        if (layout := self._layouts.get(types)) is None:
            self._layouts.clear()
            layout = self._layouts[types] = plan_layout(self.request, columns)
        return layout


class Job(ABC):
    # The result has a row for each row delivered, in that order.
    row_for_row = False

    # What it keeps grows with the rows, so a part would be no smaller than they are.
    keeps_rows = False

    # It reads its rows again after the scan. They are in `store`, and maybe `elsewhere`.
    store: RowStore | None = None
    elsewhere: Elsewhere | None = None

    @classmethod
    def prepare(cls, request: Request, names: Names, model: StoredModel | None) -> Task:
        request = resolve(request, names)
        options = request.options
        keys = [*options.by, *[str(options.order_by)] * request.function.has_windows]
        return Task(request, needed_columns(request), keys)

    def __init__(self, task: Task, columns: Mapping[str, Column], runtime: Runtime) -> None:
        self.task, self.columns, self.runtime = task, columns, runtime

    @abstractmethod
    def update(self, batch: pa.RecordBatch) -> None: ...

    @abstractmethod
    def part(self) -> Any:
        """What this job has learnt, for another to merge. It can be pickled, and ends the job."""

    @abstractmethod
    def merge(self, *parts: Any) -> None:
        """Take in what jobs of the same task have learnt from other rows."""

    def end_scan(self) -> None:  # noqa: B027
        """No more rows will come. Call this once, before `finish`."""

    def rename_groups(self, rename: Callable[[pa.RecordBatch], pa.RecordBatch]) -> None:  # noqa: B027
        """Between `end_scan` and `finish`: have the result show other keys, in the same order."""

    @abstractmethod
    def finish(self) -> Any:
        """The result. If this is interrupted, it can be called again."""

    def close(self) -> None:  # noqa: B027
        pass

    def sibling(self) -> "Job | None":
        """A job for one thread's rows, to be merged later; None if this one must see them all."""
        return None

    def footprint(self) -> int:
        """Bytes that a sibling holds which the one shared job would hold only once."""
        return 0
