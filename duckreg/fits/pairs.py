"""`corr_matrix` and `cov_matrix`: each pair of columns on the rows that have both."""

import numpy as np
import polars as pl

from duckreg.fits import frames
from duckreg.fits.frames import series
from duckreg.fits.tables import ratio
from duckreg.kernels import transform
from duckreg.problems.design import Designs
from duckreg.problems.tall import TallDesigns
from duckreg.request.parse import Request


def _correlations(
    rows: np.ndarray, squares: np.ndarray, products: np.ndarray
) -> dict[str, np.ndarray]:
    from scipy import special

    lengths = np.sqrt(squares)
    corr = ratio(products, lengths * lengths.swapaxes(1, 2)).clip(-1, 1)
    exact = (rows == 2) | np.eye(corr.shape[1], dtype=bool)
    corr = np.where(exact, np.sign(corr), corr)
    # Each pair is computed once, so that the matrix is exactly symmetric.
    a, b = np.triu_indices(corr.shape[1])
    r, freedom = corr[:, a, b], rows[:, a, b] - 2
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = np.abs(r) * np.sqrt(freedom / ((1 - r) * (1 + r)))
    p_value = np.empty_like(corr)
    p_value[:, a, b] = p_value[:, b, a] = 2 * special.stdtr(freedom, -statistic)
    corr[:, b, a] = r
    return {"corr": corr, "p_value": p_value}


def pairs(designs: Designs, request: Request) -> pl.DataFrame:
    assert isinstance(designs, TallDesigns)
    names = designs.layout.features
    size, parts = len(names), []
    designs.require_room(size * size)
    units = 1 / designs.summary.divisors[1:]
    for groups in designs.batches(1):
        designs.cells(designs.totals, groups).check_range()
        out = np.zeros((4, len(groups), size, size))
        transform.pairwise(designs.totals.cells, groups, out)
        rows, weight, squares, products = out
        if "corr" in request.columns:
            measures = _correlations(rows, squares, products)
            variance = ratio(squares, weight).swapaxes(1, 2)
            flat = designs.barely_varies(groups, slice(1, None), variance)
            measures["p_value"][flat | flat.swapaxes(1, 2)] = np.nan
        else:
            varies = (squares > 0) & (squares.swapaxes(1, 2) > 0)
            products = (products + products.swapaxes(1, 2)) / 2 * varies * np.outer(units, units)
            measures = {"cov": ratio(products * rows, weight * (rows - 1))}
        owner, a, b = np.indices(rows.shape, np.uint32).reshape(3, -1)
        pair = {"feature_a": a, "feature_b": b}
        columns = [pl.Series(name, frames.text(names, own)) for name, own in pair.items()]
        columns += (series(name, own.ravel()) for name, own in (measures | {"n_obs": rows}).items())
        parts.append(frames.keyed(designs.keys, groups[owner], columns))
    return frames.stack(parts)
