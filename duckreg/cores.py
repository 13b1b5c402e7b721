"""How many of torch's threads a solve may use.

They meet at a barrier in every operation. If one has no core, the others spin until it gets one,
and an operation of microseconds takes milliseconds.
"""

import contextlib
import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

Result = TypeVar("Result")

# Matrices with fewer values than the first number gain nothing from threads. Up to the second they
# gain about a quarter, which is not worth the risk where we cannot tell that cores are free.
_SMALL, _LARGE = 2**17, 2**20

# `torch.set_num_threads` also sets the count of every thread that has yet to use torch. OpenMP's
# and MKL's own setters bind only their caller, and the loader finds them among torch's libraries.
_libraries = ctypes.PyDLL(torch._C.__file__)
_set_openmp = getattr(_libraries, "omp_set_num_threads", lambda _: 0)
_swap_mkl = getattr(_libraries, "MKL_Set_Num_Threads_Local", lambda _: 0)

_large_solves: list[None] = []  # a counter that needs no lock


def _runnable() -> int:
    return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])


def _own_runnable() -> int:
    count = 0
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # it has just ended
            count += b") R " in Path(f"/proc/self/task/{thread}/stat").read_bytes()
    return count


def free_cores(wanted: int) -> int | None:
    """Of that many, those that other processes leave us just now. Only Linux tells."""
    try:
        cores, before = os.cpu_count() or 1, _runnable()
        if cores - (before - 1) >= wanted:
            return wanted
        # Our own threads spin for a while after their work, and a passing process is no load.
        ours = _own_runnable()
        return min(wanted, cores - (min(before, _runnable()) - ours))
    except (OSError, ValueError, IndexError):
        return None


def with_fitting_threads(work: Callable[[], Result], values: int, most: int) -> Result:
    """Do work on matrices of that many values. No other thread's setting changes."""
    if values < _SMALL or most == 1:
        return _with_threads(work, 1)
    _large_solves.append(None)
    try:
        if (free := free_cores(most)) is None:
            free = most if values >= _LARGE else 1
        return _with_threads(work, max(1, free // len(_large_solves)))
    finally:
        _large_solves.pop()


def _with_threads(work: Callable[[], Result], count: int) -> Result:
    before = torch.get_num_threads()  # on a new thread this sets the count, so it must come first
    if count >= before:
        return work()
    mkl_before = _swap_mkl(count)
    try:
        _set_openmp(count)
        return work()
    finally:
        _set_openmp(before)
        _swap_mkl(mkl_before)
