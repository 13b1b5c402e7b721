"""Sums of a block's rows by cell. Most often there is one, and then no row needs an index."""

import numpy as np


class ByCell:
    def __init__(self, cells: np.ndarray, count: int) -> None:
        """`cells` has each row's, which is under `count`."""
        self._cells, self._count = None if count == 1 else cells.astype(np.intp), count
        self.rows = np.array([len(cells)]) if self._cells is None else self._binned(None)

    def _binned(self, values: np.ndarray | None) -> np.ndarray:
        assert self._cells is not None
        return np.bincount(self._cells, values, self._count)

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("i->", values)[None] if self._cells is None else self._binned(values)

    def products(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self._cells is None:
            return np.einsum("i,i->", a, b)[None]  # `dot` would start the threads of BLAS
        with np.errstate(over="ignore"):
            return self._binned(a * b)

    def any(self, values: np.ndarray) -> np.ndarray:
        """A value from each cell; NaN for one without rows."""
        found = np.full(self._count, np.nan)
        if self._cells is not None:
            found[self._cells] = values
        elif len(values):
            found[0] = values[-1]
        return found

    def spread(self, by_cell: np.ndarray) -> np.ndarray:
        """Each row's value, or one that broadcasts to them."""
        return by_cell if self._cells is None else by_cell.take(self._cells)
