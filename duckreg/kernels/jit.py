"""How every kernel is compiled: on first use, without the GIL, cached on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Raw pointers spare inner loops the atomic reference counts that arrays carry. Whoever makes one
# must keep its array alive, so kernels take their scratch space as an argument.
Pointer = Any


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    try:
        return cast(Function, numba.njit(nogil=True, error_model="numpy", cache=True)(function))
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return cast(Function, numba.njit(nogil=True, error_model="numpy")(function))


def callback(function: Callable[[int, int, int], int]) -> Any:
    """Compile, at once, a function of three addresses that foreign code calls."""
    signature = "int64(int64, int64, int64)"
    try:
        return numba.cfunc(signature, error_model="numpy", cache=True)(function)
    except RuntimeError:
        return numba.cfunc(signature, error_model="numpy")(function)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    compile_ = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return cast(Function, compile_(function))
