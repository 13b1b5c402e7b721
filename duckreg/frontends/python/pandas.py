"""A pandas frame as a source."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from duckreg.columns.schemas import arrow_columns
from duckreg.columns.types import Column, Kind
from duckreg.errors import DuckregError
from duckreg.frontends.python.sources import Opened, Source, as_arrays

# pandas takes as long to hand over a column as to copy this many rows of it. So in a shorter frame,
# more than a few columns of one NumPy type come over as a matrix.
_SHORT, _FEW = 8192, 4
_NUMBERS = {np.dtype(code).str for code in "bhiqBHIQfd"}


class PandasSource(Source):
    def __init__(self, frame: Any) -> None:
        self._frame, self.rows = frame, len(frame)
        self.names = list(map(str, frame.columns.tolist()))

    def open(self, names: list[str]) -> Opened:
        position = {name: k for k, name in enumerate(self.names)}
        dtypes, alike = self._frame.dtypes.tolist(), defaultdict(list)
        for name in names:
            dtype = dtypes[position[name]]
            alike[dtype.str if isinstance(dtype, np.dtype) else None].append(name)
        arrays: dict[str, pa.Array | pa.ChunkedArray] = dict.fromkeys(names)
        for dtype, own in alike.items():
            places = [position[name] for name in own]
            if dtype in _NUMBERS and len(self._frame) < _SHORT and len(own) > _FEW:
                matrix = self._frame.take(places, axis=1).to_numpy().T
                whole = pa.array(matrix.ravel(), from_pandas=True)
                arrays.update(zip(own, as_arrays(whole, len(own)), strict=True))
            else:
                for name, k in zip(own, places, strict=True):
                    arrays[name] = _from_pandas(self._frame.iloc[:, k], name)
        table = pa.table(arrays)
        columns = arrow_columns(table.schema)
        meant = {n: _as_meant(own, dtypes[position[n]]) for n, own in columns.others.items()}
        batches = (batch for batch in table.to_batches() if batch.num_rows)
        return columns if meant == columns.others else {**columns, **meant}, batches


def _is_range(dtype: Any) -> bool:
    """Periods and intervals, which reach Arrow as bare numbers."""
    return str(dtype).startswith(("period[", "interval["))


def _from_pandas(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    if values.dtype.kind == "O":
        values = values.astype("category") if _is_range(values.dtype) else values
        if values.dtype.name == "category" and _is_range(values.cat.categories.dtype):
            values = values.cat.rename_categories(str).cat.as_ordered()
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DuckregError(f"Column {name!r} has no single type ({error}). Cast it.") from None


def _as_meant(column: Column, dtype: Any) -> Column:
    # A period may be meant as a time or as a category, so `categorical` must say which.
    if column.kind == Kind.ENUM and str(dtype).startswith("period["):
        return Column(column.name, Kind.OTHER, str(dtype))
    # pandas' category type means a category, also when its values are numbers.
    coded = column.type_name.startswith("dictionary")
    return column._replace(kind=Kind.ENUM) if coded and column.kind.numeric else column
