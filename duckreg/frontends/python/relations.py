"""A DuckDB relation as a source."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import polars as pl

from duckreg.columns import types
from duckreg.errors import repeated
from duckreg.frontends.python.sources import (
    Batches,
    Opened,
    Source,
    as_polars,
    batch_rows,
    cast_columns,
)
from duckreg.frontends.sql import interrupts, running
from duckreg.frontends.sql.feeding import Feeding
from duckreg.frontends.sql.signatures import PREFIX
from duckreg.jobs import Job
from duckreg.quoting import fold_case, identifier


class RelationSource(Source):
    def __init__(self, relation: Any) -> None:
        if repeated(map(fold_case, relation.columns)):
            relation = relation.project("*")  # DuckDB numbers the twins, as it does for SQL
        self._relation, self.names = relation, relation.columns
        self._types = dict(zip(self.names, map(str, relation.types), strict=True))

    def open(self, names: list[str]) -> Opened:
        def batches() -> Batches:
            chosen = self._relation.project(", ".join(map(identifier, names)))
            with closing(chosen.to_arrow_reader(batch_rows(names))) as reader:
                yield from reader

        return {name: types.from_duckdb(name, self._types[name]) for name in names}, batches()

    def deliver(self, job: Job, batches: Batches) -> None:
        """On DuckDB's threads, if the database has the native functions and order is no matter."""
        import duckdb

        if job.row_for_row or not self._is_native():
            return super().deliver(job, batches)
        call = Feeding(job, interrupts.listen(), self._time_zone(job.task.reads))
        number, row = running.add(lambda: call), ", ".join(map(identifier, job.task.reads))
        try:
            self._relation.aggregate(f"{PREFIX}feed({number}, struct_pack({row}))").fetchall()
            call.gather()
        except duckdb.Error as error:
            raise (call.failure or error) from None
        finally:
            running.forget(number)

    def _is_native(self) -> bool:
        import duckdb

        try:
            # The Python route's `feed` is a macro, which takes no FILTER.
            self._relation.aggregate(f"{PREFIX}feed(0, 0) FILTER (true)")
        except (duckdb.CatalogException, duckdb.InvalidInputException, duckdb.BinderException):
            return False
        return True

    def _time_zone(self, names: list[str]) -> str:
        if not any("TIME ZONE" in self._types[name] for name in names):
            return "UTC"
        return (
            self._relation.limit(0)
            .aggregate("count(*), current_setting('TimeZone')")
            .fetchall()[0][1]
        )

    def collect(self) -> pl.DataFrame:
        return as_polars(self._relation.to_arrow_table())

    def with_own_types(self, result: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        enums = (name for name in names if result.get_column(name).dtype == pl.Enum)
        return cast_columns(result, dict.fromkeys(enums, pl.Categorical))
