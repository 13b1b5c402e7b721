"""Compiled kernels are reused until any kernel source, or the width of a vector, changes."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

KERNELS = ROOT / "duckreg" / "kernels"
ROUTINE = (
    "from duckreg.kernels.jit import routine\n@routine\ndef scaled(x):\n    return {factor} * x\n"
)
CALLERS = """
from duckreg.kernels.inner import scaled
from duckreg.kernels.jit import callback, kernel
from duckreg.kernels.simd import LANES

@kernel
def from_python(x):
    return scaled(x) + LANES

@callback
def from_c(x, y, z):
    return scaled(x) + LANES
"""
SCRIPT = """
import sys
from duckreg.kernels import simd
simd.LANES = int(sys.argv[1])
from duckreg.kernels.outer import from_c, from_python
print(from_python(100), from_c.ctypes(100, 0, 0), len(from_python.stats.cache_hits) + from_c.cache_hits)
"""


@pytest.fixture
def kernels(tmp_path):
    """A package with the real decorators and two tiny kernels."""
    folder = tmp_path / "duckreg" / "kernels"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    for name in ("__init__.py", "cache.py", "jit.py", "simd.py"):
        shutil.copy(KERNELS / name, folder)
    (folder / "inner.py").write_text(ROUTINE.format(factor=2))
    (folder / "outer.py").write_text(CALLERS)
    return folder


def run(kernels, lanes=4, **variables):
    """Both results, and how many of the two came from the cache."""
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", SCRIPT, str(lanes)]
    output = subprocess.check_output(command, cwd=kernels.parents[1], env=inherited | variables)
    return [int(word) for word in output.split()]


def test_an_edit_to_another_file_or_another_width_compiles_again(kernels):
    assert run(kernels) == [204, 204, 0]
    assert run(kernels, lanes=8) == [208, 208, 0]
    assert run(kernels) == [204, 204, 2]
    (kernels / "inner.py").write_text(ROUTINE.format(factor=3))
    assert run(kernels) == [304, 304, 0]
    assert len(list(kernels.glob("__pycache__/*.nb[ic]"))) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache folder is set as on Linux")
@pytest.mark.parametrize("variable", ["NUMBA_CACHE_DIR", "XDG_CACHE_HOME"])
def test_a_read_only_install_caches_elsewhere(kernels, tmp_path, variable):
    (kernels / "__pycache__").touch()  # unlike permissions, a file stops root too
    elsewhere = {variable: str(tmp_path / "cache")}
    assert run(kernels, **elsewhere) == [204, 204, 0]
    (kernels / "inner.py").write_text(ROUTINE.format(factor=3))
    assert run(kernels, **elsewhere) == [304, 304, 0]
    assert len(list((tmp_path / "cache").rglob("*.nb[ic]"))) == 4
