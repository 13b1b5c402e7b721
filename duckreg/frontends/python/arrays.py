"""A NumPy array or a torch tensor as a source, with the vectors that go with its rows."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import torch

from duckreg.columns.schemas import arrow_columns
from duckreg.errors import DuckregError
from duckreg.frontends.python.sources import Batches, Opened, Source, as_arrays, batch_rows
from duckreg.limits import MAX_FEATURES, require_memory
from duckreg.progress import Progress
from duckreg.runtime import Runtime

# A tensor stays one only while NumPy cannot see it in place.
Matrix: TypeAlias = np.ndarray | torch.Tensor

# The options that may be a vector, and the name of the column that it becomes.
_VECTORS = {"target": "y", "weights": "weights", "offset": "offset"}

# Rows become columns in tiles of about this many values, which stay in cache meanwhile.
_TILE_VALUES, _TILE_WIDTH = 2**14, 128

_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)


def is_array(value: object) -> bool:
    """Also of the kinds that `ArraySource` refuses by name."""
    return isinstance(value, np.ndarray | torch.Tensor) or _is_scipy_sparse(value)


def _is_scipy_sparse(value: object) -> bool:
    return type(value).__module__.startswith("scipy.sparse")


def _dense(value: Any, role: str) -> Matrix:
    is_tensor = isinstance(value, torch.Tensor)
    if _is_scipy_sparse(value) or (is_tensor and value.layout != torch.strided):
        raise DuckregError(
            f"{role} is sparse, and only dense arrays are taken. Convert it with "
            f"{'.to_dense()' if is_tensor else '.toarray()'} or, if it holds dummies, "
            "pass a frame with their categories."
        )
    if not is_tensor:
        try:
            return value if np.ma.isMaskedArray(value) else np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise DuckregError(f"{role} cannot be read as an array: {error}") from None
    if value.is_meta or value.is_nested or value.is_quantized:
        raise DuckregError(f"{role} must be a plain tensor, not a meta, nested or quantized one.")
    if value.is_complex():
        raise _not_real(role, value.dtype)
    tensor = value.detach()
    numpy_has_type = tensor.dtype in _NUMPY_FLOATS or not tensor.is_floating_point()
    return tensor.numpy() if tensor.is_cpu and numpy_has_type and not tensor.is_neg() else tensor


def _not_real(role: str, dtype: object) -> DuckregError:
    return DuckregError(
        f"{role} must hold real numbers, but its type is {dtype}. Convert it with "
        "astype(float) or, for text, dates or mixed types, pass a frame."
    )


def _in_numpy(values: Matrix) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    widen = values.is_floating_point() and values.dtype not in _NUMPY_FLOATS
    return (values.float() if widen else values).numpy(force=True)


def _stored_type(dtype: np.dtype) -> np.dtype:
    """The nearest that Arrow has. Its booleans are bits, so NumPy's are read as bytes."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return np.dtype(np.float64 if dtype.itemsize > 8 else f"{dtype.kind}{dtype.itemsize}")


def _lies_by_column(values: np.ndarray) -> bool:
    """Whether Arrow can take each column in place."""
    readable = values.dtype.kind == "b" or values.dtype == _stored_type(values.dtype)
    return readable and values.flags.aligned and values.strides[0] == values.itemsize


def _by_column(values: np.ndarray, runtime: Runtime) -> np.ndarray:
    """[columns, rows], each column in one piece. It is a copy only if it must be."""
    if _lies_by_column(values):
        return values.T.view(_stored_type(values.dtype))
    (rows, width), out = values.shape, np.empty(values.shape[::-1], _stored_type(values.dtype))
    step = _TILE_VALUES // min(width, _TILE_WIDTH)

    def copy(share: tuple[int, int]) -> None:
        source, target = values[slice(*share)].T, out[:, slice(*share)]
        with np.errstate(over="ignore"):  # a long double may become infinity, which is refused
            for first in range(0, width, _TILE_WIDTH):
                for start in range(0, source.shape[1], step):
                    tile = slice(first, first + _TILE_WIDTH), slice(start, start + step)
                    target[tile] = source[tile]

    runtime.map(copy, runtime.split(rows, 16 * _TILE_VALUES // width))
    return out


def _arrow_columns(values: np.ndarray, runtime: Runtime) -> list[pa.Array]:
    """Masked values become NULL."""
    columns = _by_column(np.asarray(values), runtime)
    gaps = _by_column(np.ma.getmaskarray(values), runtime) if np.ma.is_masked(values) else None
    if not columns.flags.c_contiguous:
        masks = [None] * len(columns) if gaps is None else gaps.view(bool)
        return [pa.array(own, mask=mask) for own, mask in zip(columns, masks, strict=True)]
    whole = pa.array(columns.ravel(), mask=None if gaps is None else gaps.view(bool).ravel())
    return as_arrays(whole, len(columns))


class _Block:
    """Named columns that lie in one matrix."""

    def __init__(self, names: list[str], matrix: Matrix) -> None:
        self.names, self._matrix = names, matrix
        plain = isinstance(matrix, np.ndarray) and not np.ma.isMaskedArray(matrix)
        self.in_place = plain and _lies_by_column(np.asarray(matrix))

    def read(self, rows: slice, places: Sequence[int], runtime: Runtime) -> list[pa.Array]:
        values = _in_numpy(self._matrix[rows])
        if len(places) == len(self.names):
            return _arrow_columns(values, runtime)
        if _lies_by_column(values):
            return [_arrow_columns(values[:, j, None], runtime)[0] for j in places]
        return _arrow_columns(values.take(places, 1), runtime)


class _Labels:
    """A column of text, or of objects such as booleans and None. The job judges its type."""

    in_place = True

    def __init__(self, name: str, values: np.ndarray, role: str) -> None:
        try:
            self.names, self._values = [name], pa.array(values.tolist(), from_pandas=True)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise DuckregError(f"{role} has no single type ({error}). Cast it.") from None

    def read(self, rows: slice, places: Sequence[int], runtime: Runtime) -> list[pa.Array]:
        return [self._values[rows]]


def _is_vector(value: object) -> bool:
    """As opposed to a name, a list of names, or something that the option's own check refuses."""
    if isinstance(value, list | tuple):
        return not all(isinstance(item, str) for item in value)
    return is_array(value) or (isinstance(value, Sized) and not isinstance(value, str | Mapping))


def _holds_numbers(values: Matrix) -> bool:
    return not isinstance(values, np.ndarray) or values.dtype.kind in "biuf"


class ArraySource(Source):
    """The matrix's columns are x0, x1, …, and the vectors follow them."""

    rows: int

    def __init__(self, matrix: Any) -> None:
        matrix = _dense(matrix, "The array")
        if not _holds_numbers(matrix):
            raise _not_real("The array", matrix.dtype)
        if matrix.ndim != 2 or not matrix.shape[1]:
            hint = " For a single feature, use reshape(-1, 1)." if matrix.ndim == 1 else ""
            raise DuckregError(
                "The array must have the shape (rows, features), with at least one feature, "
                f"but has {tuple(matrix.shape)}.{hint}"
            )
        self.rows, width = matrix.shape
        if width > MAX_FEATURES:
            raise DuckregError(f"{width:,} features are over the limit of {MAX_FEATURES:,}.")
        self.names = [f"x{j}" for j in range(width)]
        self._blocks: list[_Block | _Labels] = [_Block(self.names, matrix)]

    @property
    def resident(self) -> bool:
        return all(block.in_place for block in self._blocks)

    def take_vectors(self, arguments: dict[str, Any]) -> None:
        """Replace the vectors among the arguments by the names of the columns that they become."""
        for option, name in _VECTORS.items():
            if _is_vector(arguments.get(option)):
                arguments[option] = self.add(name, arguments[option], option)

    def add(self, name: str, value: Any, role: str) -> str | list[str]:
        """The new column's name. A target with two axes becomes a list of numbered columns."""
        values = _dense(value, role)
        several = role == "target" and values.ndim == 2 and values.shape[1] > 0
        if tuple(values.shape[: 1 if several else None]) != (self.rows,):
            raise DuckregError(
                f"{role} must have one value for each of the array's {self.rows:,} rows, "
                f"but its shape is {tuple(values.shape)}."
            )
        names = [f"{name}{k}" for k in range(values.shape[1])] if several else [name]
        matrix = values if several else values[:, None]
        if _holds_numbers(matrix):
            self._blocks.append(_Block(names, matrix))
        elif isinstance(matrix, np.ndarray) and matrix.dtype.kind in "OUT":
            self._blocks += (_Labels(own, matrix[:, k], role) for k, own in enumerate(names))
        else:
            raise _not_real(role, matrix.dtype)
        self.names = [*self.names, *names]
        return names if several else name

    def require_width(self, reads: Sequence[str]) -> None:
        """For a model that seems to have been fitted on every column of a narrower array."""
        columns, wanted = self._blocks[0].names, set(reads)
        used = [name for name in columns if name in wanted]
        if len(used) < len(columns) and used == columns[: len(used)]:
            raise DuckregError(
                f"The array has {len(columns):,} columns, but the model reads {len(used):,}. "
                f"Check its shape; if the rest are not features, pass X[:, :{len(used)}]."
            )

    def open(self, names: list[str]) -> Opened:
        wanted = set(names)
        chosen = [
            (block, places)
            for block in self._blocks
            if (places := [j for j, name in enumerate(block.names) if name in wanted])
        ]
        names = [block.names[j] for block, places in chosen for j in places]
        runtime, step = Runtime.start("cpu", None, Progress()), max(self.rows, 1)
        if not self.resident:
            step = min(step, batch_rows(names))
            require_memory(8 * step * len(names), f"Copying {len(names):,} columns", "Use fewer.")

        def batch(start: int) -> pa.RecordBatch:
            rows = slice(start, start + step)
            arrays = [own for block, places in chosen for own in block.read(rows, places, runtime)]
            return pa.RecordBatch.from_arrays(arrays, names)

        def batches(first: pa.RecordBatch) -> Batches:
            if self.rows:
                yield first
            del first
            yield from map(batch, range(step, self.rows, step))

        first = batch(0)
        return arrow_columns(first.schema), batches(first)
