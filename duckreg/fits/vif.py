"""`vif`: how much the other terms inflate the variance of each."""

import numpy as np
import polars as pl
import torch

from duckreg.fits import frames, tables
from duckreg.fits.frames import keyed, series
from duckreg.fits.ols import least_squares
from duckreg.fits.tables import OK, REFERENCE
from duckreg.problems.design import Designs
from duckreg.request.parse import Request


def vif(designs: Designs, request: Request) -> pl.DataFrame:
    """Infinite for every term of an exact dependency, NULL for a constant."""
    designs.require_room(len(designs.terms))
    parts = []
    for groups in designs.batches(1):
        design = designs.design(groups, intercept=True)
        fit, factor, _ = least_squares(design)
        assert fit.term_status is not None
        if designs.keys is None:
            tables.refuse_failure(fit.failure, design, request)
        shown = design.present & (fit.term_status[:, 0] != REFERENCE)
        inverse, lengths = factor.inverse(), design.loss.lengths[:, :-1]
        aliased = (lengths.new_tensor(shown) * lengths > 0) & ~factor.estimated
        explains = inverse.mT @ (inverse @ design.loss.matrix[:, :-1, :-1])
        involved = explains.abs() * lengths[:, :, None] > 1e-7 * lengths[:, None, :]
        values = torch.where(lengths > 0, inverse.square().sum(1) * lengths**2, torch.nan)
        values[aliased | (involved & aliased[:, None]).any(-1)] = torch.inf
        factors = np.where(fit.failure == OK, values.cpu().numpy(), np.nan)
        owner, term = shown.nonzero()
        names = pl.Series("term", frames.text(design.terms.names["term"], term + 1))
        columns = [names, series("vif", factors[shown])]
        parts.append(keyed(designs.keys, groups[owner], columns))
    return frames.stack(parts)
