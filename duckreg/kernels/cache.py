"""Keep Numba's cache from serving a kernel that was compiled from other sources.

Numba checks only the file that defines a function, though a kernel holds the routines and
constants of other files too. It names its cache files after the function's qualified name, so that
name is made to carry a digest of this whole package, and the width of a vector.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import numba

from duckreg.kernels.simd import LANES


@functools.cache
def _digest() -> str:
    digest = hashlib.sha256()
    for file in sorted(resources.files("duckreg.kernels").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".py") and file.is_file():
            digest.update(file.name.encode() + b"\0" + file.read_bytes() + b"\0")
    return digest.hexdigest()[:12]


@functools.cache
def _remove_stale_files(folder: str) -> None:
    """The folder serves one folder of one install. Other widths stay: machines may share it."""
    for file in Path(folder).glob("*.nb[ic]"):
        if _digest() not in file.name:
            with contextlib.suppress(OSError):  # another process was first, or owns it
                file.unlink()


def prepare_cache(function: Callable[..., Any]) -> bool:
    """Give a function its key, and say whether Numba has a folder to cache it in."""
    function.__qualname__ += f"_{_digest()}_{LANES}"
    try:
        folder = numba.njit(cache=True)(function).stats.cache_path
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return False
    _remove_stale_files(folder)
    return True
