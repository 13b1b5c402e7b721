"""What duckreg refuses to attempt. `docs/limits.md` explains each figure."""

import functools
import math
import os
import sys
from pathlib import Path

from duckreg.errors import DuckregError

MAX_FEATURES = 1_000_000
MAX_LEVELS = 20_000
MAX_GROUPS = 20_000_000
MAX_FOLDS = 1_000
MAX_PENALTIES = 10_000
MAX_LAGS = 10_000
MAX_FORMULA_LENGTH = 200_000
MAX_FORMULA_TERMS = 20_000
MAX_INTERACTING = 6
MAX_ABSORBED_LEVELS = 50_000_000

_UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "PiB": 2**50}

# Requests under this size are not worth the 10 ms that it takes to find the limit.
_SMALL = 2**26


@functools.cache
def _machine_memory() -> float:
    """80% of the machine or container, which DuckDB knows how to find on every platform."""
    import duckdb

    with duckdb.connect() as connection:
        ((text,),) = connection.sql("SELECT current_setting('memory_limit')").fetchall()
    number, unit = text.split()
    return float(number) * _UNITS[unit]


def _address_space() -> float:
    """Half of what any `ulimit -v` has left, since allocators map more than they use."""
    if sys.platform != "linux":
        return math.inf
    import resource

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    if cap == resource.RLIM_INFINITY:
        return math.inf
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    return (cap - mapped) / 2


def memory_limit() -> float:
    setting = os.environ.get("DUCKREG_MEMORY_GB")
    if setting is None:
        return min(_machine_memory(), _address_space())
    try:
        return min(float(setting) * 1e9, _address_space())
    except ValueError:
        raise DuckregError(f"DUCKREG_MEMORY_GB must be a number, but is {setting!r}.") from None


def has_room(size: float) -> bool:
    return size <= _SMALL or size <= memory_limit()


def require_memory(size: float, what: str, fix: str) -> None:
    if not has_room(size):
        raise DuckregError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, over the limit of "
            f"{memory_limit() / 1e9:,.1f} GB (DUCKREG_MEMORY_GB). {fix}"
        )


def is_out_of_memory(error: BaseException | None) -> bool:
    """The host's. torch's error for that has no class of its own."""
    by_torch = isinstance(error, RuntimeError) and "allocate memory" in str(error)
    return by_torch or isinstance(error, MemoryError)


class refusing_when_out_of_memory:
    """A context, for what the estimates miss, such as memory that others have taken."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and is_out_of_memory(error):
            raise DuckregError(
                f"There is not enough memory for this request ({error}). "
                "Use fewer features, levels, groups or folds."
            ) from None
