"""The bytes that an aggregate's kernels share with DuckDB and with Python. Numba is not needed.

A group's state lies wholly in DuckDB's memory, which DuckDB counts, moves, spills and frees. It
does not tell an aggregate of every state that it frees, so a state must own nothing.
"""

import numpy as np

# A state's size is fixed before any query is seen, so every group has room for this many.
MOST_FEATURES = 13

# A state starts with this. Its shift follows, then the high and the low parts of its sums.
HEADER = np.dtype(
    [
        ("width", np.int64),  # the constant, the features and the target; 0 until it has a list
        ("kept", np.int64),
        ("penalty", np.float64),
        ("l1_ratio", np.float64),
        ("x_storage", np.int16),
        ("x_scale", np.int16),  # decimal places
        ("y_storage", np.int16),
        ("y_scale", np.int16),
    ]
)

# Each part is a whole number of the widest vectors.
PADDING = 8


def padded(count: int) -> int:
    return (count + PADDING - 1) // PADDING * PADDING


_WIDTH = MOST_FEATURES + 2
STATE_BYTES = HEADER.itemsize + 8 * (padded(_WIDTH) + 2 * padded(_WIDTH * (_WIDTH + 1) // 2))

# One call of a kernel. `first` and `second` are the values at fault, if it reports one.
CALL = np.dtype(
    [
        ("types", np.int64),  # the address of a storage for each of DuckDB's type numbers
        ("count", np.int64),
        ("offset", np.int64),
        ("first", np.float64),
        ("second", np.float64),
    ]
)

# In place of a storage, for a type that has none of its own.
TYPE_NUMBERS = 256
NOT_A_NUMBER, DECIMAL, LIST, ARRAY = range(0, -4, -1)

# What a kernel returns, and then what else a stub can ask of Python.
(
    DONE, BAD_TARGET, BAD_FEATURES, BAD_LENGTH, INFINITE, BAD_SETTING, LENGTH_VARIES,
    PENALTY_VARIES, RATIO_VARIES, LINK, FINALIZE,
) = range(11)  # fmt: skip
