"""The columns of a Polars frame as the Arrow arrays that they lie in, however many those are."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from duckreg.columns.schemas import capsule_address
from duckreg.errors import DuckregError
from duckreg.kernels import streams
from duckreg.runtime import Runtime


class ColumnArrays:
    """No Python object is made for an array, which would cost more than summing its values."""

    def __init__(self, columns: Sequence[pl.Series | None]) -> None:
        self._columns = columns
        self._bounds = np.cumsum([0, *(0 if own is None else own.n_chunks() for own in columns)])
        self.arrays = np.zeros((self._bounds[-1], streams.ARRAY_WORDS), np.int64)

    def _arrays_of(self, j: int) -> np.ndarray:
        return self.arrays[self._bounds[j] : self._bounds[j + 1]]

    def export(self, runtime: Runtime) -> None:
        def take(part: tuple[int, int]) -> None:
            for j in range(*part):
                if (column := self._columns[j]) is not None:
                    capsule, arrays = column.__arrow_c_stream__(), self._arrays_of(j)
                    streams.take_arrays(capsule_address(capsule, b"arrow_array_stream"), arrays)
                    if arrays[:, streams.LENGTH].sum() != len(column):
                        raise DuckregError(f"Polars did not deliver all of column {column.name!r}.")

        runtime.map(take, runtime.split(len(self._columns), 2))

    def starts(self) -> np.ndarray:
        """For each column, its first array and that one's first row."""
        return np.column_stack([self._bounds[:-1], np.zeros_like(self._bounds[1:])])

    def close(self) -> None:
        streams.release_arrays(self.arrays)
