"""A DuckDB relation as a source."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import polars as pl

from duckreg.columns import types
from duckreg.columns.layout import repeated
from duckreg.frontends.python.sources import Batches, Opened, Source, batch_rows, cast_columns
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

        return [types.from_duckdb(name, self._types[name]) for name in names], batches()

    def collect(self) -> pl.DataFrame:
        return self._relation.pl()

    def with_own_types(self, result: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        enums = (name for name in names if result.get_column(name).dtype == pl.Enum)
        return cast_columns(result, dict.fromkeys(enums, pl.Categorical))
