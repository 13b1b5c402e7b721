"""The constrained form: find the penalty at which the coefficients' norm meets the bound."""

import functools

import numpy as np

from duckreg.fits.estimator import Estimator, overlay
from duckreg.fits.tables import OK, SEPARATED, Fit

# This far below the faintest term's scale, the fit is the limit as the penalty goes to 0.
_FLOOR, _SQUARED_FLOOR = 1e-11, 1e-20
# Collinear terms also need it this far below the penalty that holds back their weakest direction.
_UNHELD = 1e-10
_STEP = 10.0


def bounded_fit(estimator: Estimator, bound: float) -> Fit:
    from scipy.optimize.elementwise import find_root

    def excess(penalties: np.ndarray) -> np.ndarray:
        return estimator.norm(estimator.fit(penalties[:, None])) / bound - 1

    exact = estimator.unpenalised()
    slack = (exact.failure[:, 0] == OK) & (estimator.norm(exact) <= bound)
    total = estimator.design.loss.squares[:, -1].cpu().numpy()
    squared, high = estimator.stated.kind.squared, estimator.extent()[0]
    floor = (_SQUARED_FLOOR if squared else _FLOOR) * estimator.faintest(total)
    weakest = functools.cache(lambda: estimator.spectrum()[1])
    while (over := excess(high) > 0).any():
        high = np.where(over, high * _STEP**3, high)
    # With aliased terms or too few rows the bound can be slack although OLS does not meet it.
    low, searching = high.copy(), ~slack
    while searching.any():
        high, low = np.where(searching, low, high), np.where(searching, low / _STEP, low)
        norm = estimator.norm(estimator.fit(low[:, None]))
        over = norm > bound
        searching &= ~over
        if (searching & (low <= floor)).any():
            held = weakest() * (1.0 if squared else norm)
            searching &= (low > floor) | ((low > _UNHELD * held) & (norm > 0))
    binding = np.flatnonzero(over & ~slack)

    def binding_excess(penalties: np.ndarray, which: np.ndarray) -> np.ndarray:
        low[which] = penalties
        return excess(low)[which]

    if len(binding):
        ends = low[binding], high[binding]
        found = find_root(
            binding_excess, ends, args=(binding,), tolerances={"fatol": 1e-14, "xrtol": 1e-13}
        )
        low[binding] = found.x
    fit = estimator.fit(low[:, None])
    # Separated rows meet any bound, though at a penalty that may be too small to find.
    overlay(fit, exact, (slack | (~over & (exact.failure[:, 0] == SEPARATED)))[:, None])
    fit.by_model["penalty"] = np.where((over & ~slack)[:, None], low[:, None], 0.0)
    return fit
