"""Python objects that hold rows, each as a stream of Arrow batches."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from duckreg.columns.batches import concatenate
from duckreg.columns.names import ROLES
from duckreg.columns.schemas import arrow_columns
from duckreg.columns.types import Column
from duckreg.columns.values import as_series, suits_polars
from duckreg.columns.widening import unite
from duckreg.errors import DuckregError, listing, repeated
from duckreg.frontends.python.chunks import sum_in_place
from duckreg.jobs import Job
from duckreg.request.values import listed
from duckreg.threads import require_polars_threads

Batches = Generator[pa.RecordBatch, None, None]
Opened = tuple[Mapping[str, Column], Batches]

# Streams are asked for batches of about this many values.
_BATCH_VALUES = 2**20

# Shorter chunks cost more to export one by one than to copy together.
_LEAST_CHUNK_ROWS = 10_000


class Source(ABC):
    names: Sequence[str]
    rows: int | None = None  # known only if the rows are in memory
    threads: int | None = None

    @property
    def resident(self) -> bool:
        """Whether its batches take no memory beyond what the caller holds anyway."""
        return self.rows is not None

    @abstractmethod
    def open(self, names: list[str]) -> Opened:
        """Those columns alone."""

    def deliver(self, job: Job, batches: Batches) -> None:
        """Give a job its rows: the batches from `open`, unless this source has a better way."""
        for batch in batches:
            job.update(batch)

    def collect(self) -> pl.DataFrame:
        return as_polars(self.table())

    def table(self) -> pa.Table:
        batches = list(self.open(list(self.names))[1])
        if not batches:
            return pa.table(dict.fromkeys(self.names, pa.nulls(0)))
        alike = all(batch.schema.equals(batches[0].schema) for batch in batches)
        return pa.Table.from_batches(batches if alike else [concatenate(batches)])

    def with_own_types(self, result: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        """Undo what the way through Arrow did to the types of these columns."""
        return result


def as_polars(table: pa.Table) -> pl.DataFrame:
    """Columns that Polars cannot take as they are get the nearest type that it has."""
    if twice := repeated(table.column_names):
        raise DuckregError(f"The source has two columns named {twice[0]!r}. Rename one.")
    columns = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        if suits_polars(field.type) and not pa.types.is_dictionary(field.type):
            columns[field.name] = pl.from_arrow(column, rechunk=False)
        else:
            whole = unite(column.chunks or [pa.nulls(0, field.type)], field.name, keys=False)
            columns[field.name] = as_series(whole, field.name)
    return pl.DataFrame(columns)


def cast_columns(result: pl.DataFrame, kinds: dict[str, Any]) -> pl.DataFrame:
    for name, kind in kinds.items():
        column = result.get_column(name)
        if column.dtype != kind:
            text = column.cast(pl.String) if column.dtype == pl.Enum else column
            result.replace_column(result.get_column_index(name), text.cast(kind))
    return result


def _opened(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Opened:
    return arrow_columns(schema), (batch for batch in batches if batch.num_rows)


def as_arrays(whole: pa.Array, count: int) -> list[pa.Array]:
    """Cut columns that lie end to end. For thousands, that costs less than making each."""
    rows = len(whole) // count
    return [whole.slice(k * rows, rows) for k in range(count)]


def batch_rows(names: Sequence[str]) -> int:
    return max(2048, _BATCH_VALUES // len(names))


def _to_arrow(frame: pl.DataFrame) -> pa.RecordBatchReader:
    """Polars first copies the chunks of a column into one, and the frame keeps that."""
    try:
        return pa.RecordBatchReader.from_stream(frame)
    except pa.ArrowInvalid:
        return pa.RecordBatchReader.from_stream(_without_128_bits(frame))


def _without_128_bits(frame: pl.DataFrame) -> pl.DataFrame:
    """Arrow has no such integers."""
    if {pl.Int128, pl.UInt128}.isdisjoint(frame.dtypes):
        return frame
    try:
        return frame.with_columns(pl.col(pl.Int128, pl.UInt128).cast(pl.Decimal(38, 0)))
    except pl.exceptions.InvalidOperationError as error:
        raise DuckregError(f"128-bit integers must have at most 38 digits: {error}") from None


def _chunks_of(frame: pl.DataFrame) -> Batches:
    yield from _without_128_bits(frame).to_arrow(compat_level=pl.CompatLevel.newest()).to_batches()


class PolarsSource(Source):
    _chunked: tuple[pl.DataFrame, pa.Schema] | None = None

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self.frame, self.threads = frame, pl.thread_pool_size()
        if isinstance(frame, pl.DataFrame):
            self.names, self.rows = frame.columns, frame.height
        else:
            require_polars_threads()
            self.names = frame.collect_schema().names()

    def open(self, names: list[str]) -> Opened:
        frame = self.frame
        if len(names) < len(self.names):
            # By position, since Polars reads a name like ^a.*$ as a pattern.
            position = {name: k for k, name in enumerate(self.names)}
            if isinstance(frame, pl.DataFrame):
                frame = pl.DataFrame({name: frame.to_series(position[name]) for name in names})
            else:
                frame = frame.select(pl.nth([position[name] for name in names]))
        parts: Iterable[pl.DataFrame]
        if isinstance(frame, pl.LazyFrame):
            parts = frame.collect_batches(chunk_size=batch_rows(names))
        elif (chunks := frame.n_chunks()) <= 1:
            reader = _to_arrow(frame)
            return _opened(reader.schema, reader)
        else:
            parts = (part.rechunk() for part in frame.iter_slices(8 * batch_rows(names)))
        schema = _to_arrow(pl.DataFrame(schema=frame.collect_schema())).schema
        if isinstance(frame, pl.DataFrame):
            self._chunked = frame, schema
            if chunks <= 1 + frame.height // _LEAST_CHUNK_ROWS:
                return _opened(schema, _chunks_of(frame))
        return _opened(schema, (batch for part in parts for batch in _to_arrow(part)))

    def deliver(self, job: Job, batches: Batches) -> None:
        if self._chunked is None or not sum_in_place(job, *self._chunked):
            super().deliver(job, batches)

    def collect(self) -> pl.DataFrame:
        return self.frame if isinstance(self.frame, pl.DataFrame) else self.frame.collect()

    def with_own_types(self, result: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        schema = self.frame.collect_schema()
        return cast_columns(result, {name: schema[name] for name in names})

    def with_expressions(self, arguments: dict[str, Any]) -> "PolarsSource":
        """Replace selectors and expressions among the arguments by the names that they produce."""
        added: list[pl.Expr] = []
        for option in filter(arguments.__contains__, ("features", "exclude", "categorical")):
            items = listed(arguments[option])
            if any(isinstance(item, pl.Expr) for item in items):
                arguments[option] = [
                    n for item in items for n in self._names_of(item, option, arguments)
                ]
                for item in items if option != "exclude" else ():
                    computed = isinstance(item, pl.Expr) and not item.meta.is_column_selection()
                    if computed and not any(item.meta.eq(other) for other in added):
                        added.append(item)
        if added and (twice := repeated(arguments.get("features") or ())):
            raise DuckregError(
                f"features has {listing(twice)} twice. Name expressions with .alias()."
            )
        # A model knows an expression by its name alone, and would predict from the raw column.
        if added and "target" in arguments and "order_by" not in arguments:
            made = self.frame.lazy().select(added).collect_schema().names()
            if hidden := [name for name in made if name in self.names]:
                raise DuckregError(
                    f"An expression is named {listing(hidden)}, as a column of the source is, so "
                    "predict would read that column in its place. Rename it with .alias()."
                )
        return PolarsSource(self.frame.with_columns(added)) if added else self

    def _names_of(self, item: Any, option: str, arguments: dict[str, Any]) -> list[str]:
        if not isinstance(item, pl.Expr):
            return [item]
        try:
            names = self.frame.lazy().select(item).collect_schema().names()
        except pl.exceptions.PolarsError as error:
            raise DuckregError(f"{option}: {error}") from None
        taken = [name for role in ROLES for name in listed(arguments.get(role)) if name in names]
        if taken and not item.meta.is_column_selection():
            raise DuckregError(
                f"An expression would replace {listing(taken)}, which is in use. Use .alias()."
            )
        # A selector such as numeric() means the numbers that are free to be features.
        spared = taken if option != "exclude" and item.meta.has_multiple_outputs() else ()
        return [name for name in names if name not in spared]


class ArrowSource(Source):
    def __init__(self, stream: Any) -> None:
        self._reader = pa.RecordBatchReader.from_stream(stream)
        self.names = self._reader.schema.names

    def open(self, names: list[str]) -> Opened:
        schema = pa.schema([self._reader.schema.field(name) for name in names])
        return _opened(schema, (batch.select(names) for batch in self._reader))

    def table(self) -> pa.Table:
        return self._reader.read_all()
