"""Ordinary least squares: which terms are estimated, and their coefficients."""

from typing import NamedTuple

import numpy as np
import torch

from duckreg.fits.signs import keep_signs, term_signs
from duckreg.fits.tables import ALIASED, OK, REFERENCE, TOO_FEW_ROWS, Fit
from duckreg.problems.design import Design
from duckreg.request.penalties import Signs
from duckreg.solvers.least_squares import Triangle, triangle
from duckreg.solvers.loss import Gram


class LeastSquares(NamedTuple):
    fit: Fit
    triangle: Triangle
    rank: np.ndarray  # [B]: terms estimated, with the intercept


def least_squares(design: Design) -> LeastSquares:
    assert isinstance(design.loss, Gram)
    reference = design.terms.references(design.present, design.intercept)
    wanted = design.present & ~reference
    too_few = design.rows < wanted.sum(1) + design.intercept
    used = torch.from_numpy(wanted & ~too_few[:, None]).to(design.loss.device)
    factor = triangle(design.loss, used)
    estimated = factor.estimated.cpu().numpy()
    fit = Fit(
        coefficients=factor.coefficients().cpu().numpy()[:, None],
        rss=factor.rss.cpu().numpy()[:, None],
        failure=np.where(too_few, TOO_FEW_ROWS, OK)[:, None],
        term_status=np.where(estimated, OK, np.where(reference, REFERENCE, ALIASED))[:, None],
    )
    return LeastSquares(fit, factor, estimated.sum(1) + design.intercept)


def unpenalised(design: Design, signs: Signs, every_cell: bool = False) -> Fit:
    """The fit at a penalty of 0, with its gap on half the sum of squares.

    With `every_cell` it is as good as a penalised fit, whose signs no reference cell tightens.
    """
    count, terms = design.present.shape
    none = np.zeros((count, 1))
    if not isinstance(design.loss, Gram):
        failure = np.full((count, 1), TOO_FEW_ROWS)
        return Fit(np.zeros((count, 1, terms)), none, failure, by_model={"dual_gap": none})
    fit = least_squares(design).fit
    fit.by_model["dual_gap"] = none
    if signs.any:
        keep_signs(design, fit, term_signs(design.terms, signs), every_cell)
    return fit
