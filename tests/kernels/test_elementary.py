import numba
import numpy as np
from numpy.testing import assert_allclose

from duckreg.kernels.elementary import exp, log1p
from duckreg.kernels.simd import LANES, load, pointer, store


@numba.njit
def apply_both(powers, shares):
    for i in range(0, len(powers), LANES):
        store(pointer(powers), i, exp(load(pointer(powers), i)))
        store(pointer(shares), i, log1p(load(pointer(shares), i)))


def test_exp_and_log1p_are_right_to_their_last_digits():
    powers = np.r_[np.linspace(-700, 700, 4000), np.linspace(-1, 1, 4000)]
    shares = np.r_[np.linspace(0, 1, 4000), np.logspace(-300, 0, 4000)]
    expected = np.exp(powers), np.log1p(shares)
    apply_both(powers, shares)
    assert_allclose([powers, shares], expected, rtol=6e-16)
