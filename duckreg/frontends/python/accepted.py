"""The types that the public functions accept."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import polars as pl


class _HasColumns(Protocol):
    """A frame or a relation."""

    @property
    def columns(self) -> Any: ...


class _Stream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = ...) -> Any: ...


class Array(Protocol):
    """Of NumPy or torch."""

    def __array__(self) -> Any: ...


Table: TypeAlias = _HasColumns | _Stream
Vector: TypeAlias = Array | Sequence[float]
Names: TypeAlias = str | Sequence[str]
Columns: TypeAlias = str | pl.Expr | Sequence[str | pl.Expr]
