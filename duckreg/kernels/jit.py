"""How every kernel is compiled: on first use, without the GIL, cached on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from duckreg.kernels.cache import prepare_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# Raw pointers spare inner loops the atomic reference counts that arrays carry. Whoever makes one
# must keep its array alive, so kernels take their scratch space as an argument.
Pointer = Any

# A literal 0 or 1 would have Numba compile the routine that it is passed to a second time.
ZERO: Any = np.int64(0)
ONE: Any = np.int64(1)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    cache = prepare_cache(function)
    return cast(Function, numba.njit(nogil=True, error_model="numpy", cache=cache)(function))


def callback(function: Callable[[int, int, int], int]) -> Any:
    """Compile, at once, a function of three addresses that foreign code calls."""
    cache = prepare_cache(function)
    return numba.cfunc("int64(int64, int64, int64)", error_model="numpy", cache=cache)(function)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    compile_ = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return cast(Function, compile_(function))


def inlined(function: Function) -> Function:
    """A routine that is written into its callers, which spares time to compile.

    LLVM optimises a routine again at each level of calls above it.
    """
    return cast(Function, numba.njit(error_model="numpy", inline="always")(function))
