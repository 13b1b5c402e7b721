"""The penalised functions: one fit, a path, or the fit that cross-validation picks."""

import numpy as np
import polars as pl

from duckreg.fits import frames, tables
from duckreg.fits.bound import bounded_fit
from duckreg.fits.estimator import overlay
from duckreg.fits.fitter import Fitter
from duckreg.fits.tables import OK, SEPARATED, TOO_FEW_ROWS, Fit
from duckreg.fits.validation import choose, grid, held_out_curve, searched_curve
from duckreg.limits import require_memory
from duckreg.problems.design import Design, Designs
from duckreg.problems.tall import TallDesigns
from duckreg.request.functions import CHOSEN, PATH, SINGLE
from duckreg.request.parse import Request


def _one(fitter: Fitter, groups: np.ndarray, design: Design) -> Fit:
    request = fitter.request
    options, (stated,) = request.options, request.penalties()
    estimator = fitter.estimator(design, stated)
    if options.bound is not None:
        return bounded_fit(estimator, options.bound)
    return estimator.fit(np.full((len(groups), 1), options.penalty))


def _path(fitter: Fitter, groups: np.ndarray, design: Design) -> Fit:
    request = fitter.request
    (stated,) = request.penalties()
    estimator = fitter.estimator(design, stated)
    penalties = grid(estimator, request.options)
    fit = estimator.fit(penalties)
    fit.by_model["step"] = np.tile(np.arange(penalties.shape[1]), (len(groups), 1))
    if request.validates:
        curve = held_out_curve(fitter, groups, stated, penalties)
        fit.by_model |= dict(zip(request.held_out_columns, (curve.mse, curve.se), strict=True))
        fit.failure = np.maximum(fit.failure, curve.failure[:, None])
    return fit


def _cross_validated(fitter: Fitter, groups: np.ndarray, design: Design) -> Fit:
    request = fitter.request
    best, least = None, np.full((len(groups), 1), np.inf)
    for stated in request.penalties():
        estimator = fitter.estimator(design, stated)
        curve = searched_curve(fitter, groups, estimator)
        step = choose(curve.mse, curve.se, request.options.rule)[:, None]
        penalty, mse, se = (np.take_along_axis(values, step, 1) for values in curve[:3])
        fit = estimator.fit(penalty)
        fit.failure = np.maximum(fit.failure, curve.failure[:, None])
        fit.by_model |= dict(zip(request.held_out_columns, (mse, se), strict=True))
        error = np.nan_to_num(curve.mse, nan=np.inf).min(1, keepdims=True)
        error[fit.failure != OK] = np.inf
        if best is None:
            best = fit
        else:
            overlay(best, fit, error < least)
        least = np.minimum(least, error)
    assert best is not None
    return best


_FORMS = {SINGLE: _one, PATH: _path, CHOSEN: _cross_validated}


def penalised(designs: Designs, request: Request, fitter: Fitter | None = None) -> pl.DataFrame:
    fitter = fitter or Fitter(designs, request)
    options, form, steps = request.options, request.function.form, request.steps
    count, terms = len(designs.kept), len(designs.terms) + 1
    designs.require_room(terms * (1 if form.chooses else steps))
    folds = designs.most_folds if request.validates else 0
    if folds:
        # A fold's sums and Gram matrices, twice each, and a dozen arrays the size of its path.
        per_fold = (48 * terms**2 + 100 * steps * terms) if isinstance(designs, TallDesigns) else 0
        what = f"Cross-validating {terms:,} terms on {folds:,} folds and {steps:,} penalties"
        require_memory(max(folds * per_fold, 100 * steps * terms), what, "Use fewer of them.")
    fits = count * steps * (folds + (not form.chooses)) * len(options.l1_ratio)
    designs.runtime.progress.begin("solving", "fits", fits)
    parts = []
    for groups in designs.batches(max(folds, 1) * terms * max(steps, terms)):
        design = fitter.design(groups)
        fit = _FORMS[form](fitter, groups, design)
        fitter.complete(design, fit)
        if options.penalty is None and options.penalties is None:
            unfitted = (design.rows == 0)[:, None] | np.isin(fit.failure, (TOO_FEW_ROWS, SEPARATED))
            for name in {"penalty", *request.held_out_columns} & fit.by_model.keys():
                fit.by_model[name] = np.where(unfitted, np.nan, fit.by_model[name])
        parts.append(tables.model_table(designs, groups, design, fit, request))
    return frames.stack(parts)
