"""Sum columns that each lie in many arrays, taken from Arrow's C stream interface."""

import numpy as np

from duckreg.kernels.accumulate import Cells, Workspace, accumulate
from duckreg.kernels.arrow import ABSENT, set_view, view_at, view_of
from duckreg.kernels.block import Rows
from duckreg.kernels.jit import ZERO, kernel
from duckreg.kernels.simd import address_of, at, call_at, pointer, typed

# Words of an ArrowArray, and of an ArrowArrayStream.
ARRAY_WORDS, LENGTH, _RELEASE = 10, 0, 8
_GET_NEXT = 1


@kernel
def take_arrays(stream: int, arrays: np.ndarray) -> int:
    """Fill rows of `arrays`, which must then be released. Returns how many the stream had."""
    for k in range(len(arrays)):
        array = at(pointer(arrays), k * ARRAY_WORDS)
        failed = call_at(typed(stream, np.int64)[_GET_NEXT], stream, address_of(array))
        if failed or not array[_RELEASE]:
            array[_RELEASE] = 0
            return k
    return len(arrays)


@kernel
def release_arrays(arrays: np.ndarray) -> None:
    for k in range(len(arrays)):
        array = at(pointer(arrays), k * ARRAY_WORDS)
        if array[_RELEASE]:
            call_at(array[_RELEASE], address_of(array), ZERO)


@kernel
def accumulate_arrays(
    rows: Rows,
    arrays: np.ndarray,
    places: np.ndarray,
    span: tuple[int, int],
    cells: Cells,
    faults: np.ndarray,
    work: Workspace,
) -> None:
    """Add the rows in `span` to cell 0. Column j lies in the arrays from places[j, 0] on, of which
    the first starts at row places[j, 1]; both move on, and so do the views in `rows`."""
    views, run = pointer(rows.columns), np.full(2, span[0])
    while run[1] < span[1]:
        run[0], run[1] = run[1], span[1]
        for j in range(len(places)):
            storage = view_at(views, j).storage
            if storage != ABSENT:
                array = at(pointer(arrays), places[j, 0] * ARRAY_WORDS)
                while places[j, 1] + array[LENGTH] <= run[0]:
                    places[j, 0], places[j, 1] = places[j, 0] + 1, places[j, 1] + array[LENGTH]
                    array = at(array, ARRAY_WORDS)
                set_view(views, j, view_of(array, storage, -places[j, 1]))
                run[1] = min(run[1], places[j, 1] + array[LENGTH])
        accumulate(rows, run, ZERO, cells, faults, work)
