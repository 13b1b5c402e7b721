"""A model of numbers as one struct per group, for SQL's aggregates and Polars' expressions."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.fits import frames, inference, tables
from duckreg.fits.estimator import Estimator
from duckreg.fits.ols import least_squares
from duckreg.fits.tables import ALIASED, NO_ROWS, OK, Fit
from duckreg.problems.design import Design
from duckreg.problems.tall import TallDesigns
from duckreg.request.parse import Request


class Models(NamedTuple):
    """One model for each of B groups, in P features. NaN stands for NULL."""

    intercept: np.ndarray  # [B]; 0 for a model without one
    coefficients: np.ndarray  # [B, P]
    n_obs: np.ndarray  # [B]
    r2: np.ndarray  # [B]
    status: np.ndarray  # [B]: OK; ALIASED if some feature is; or why there is no model
    std_errors: np.ndarray | None  # [B, 1 + P], the intercept's first; for OLS only

    @property
    def failed(self) -> np.ndarray:
        return (self.status != OK) & (self.status != ALIASED)


def _with_errors(designs: TallDesigns, groups: np.ndarray, design: Design, request: Request) -> Fit:
    solved = least_squares(design)
    rounding = inference.exact_rounding(designs, groups, design, solved)
    inference.add_tests(design, solved, None, request.options, rounding)
    return solved.fit


def _fit_batch(
    designs: TallDesigns, groups: np.ndarray, request: Request, penalties: np.ndarray | None
) -> Models:
    design = designs.design(groups, request.options.intercept)
    if request.function.penalty is None:
        fit = _with_errors(designs, groups, design, request)
    else:
        (stated,) = request.penalties()
        if penalties is None:
            penalties = np.full(len(groups), request.options.penalty)
        fit = Estimator(design, stated, designs.runtime.progress).fit(penalties[:, None])
    fit.failure[design.rows == 0] = NO_ROWS
    failure, estimates = fit.failure[:, 0], fit.estimates(design)[:, 0]
    aliased = fit.term_status is not None and (fit.term_status[:, 0] == ALIASED).any(1)
    errors = fit.by_term.get("std_error")
    if errors is not None and not design.intercept:
        errors[:, 0, 0] = np.nan
    return Models(
        intercept=estimates[:, 0] if design.intercept else np.where(failure == OK, 0.0, np.nan),
        coefficients=estimates[:, 1:],
        n_obs=designs.kept[groups],
        r2=np.where(failure == OK, tables.r_squared(design, fit.rss)[:, 0], np.nan),
        status=np.where((failure == OK) & aliased, ALIASED, failure),
        std_errors=None if errors is None else errors[:, 0],
    )


def fit_models(
    designs: TallDesigns,
    request: Request,
    groups: np.ndarray | None = None,
    penalties: np.ndarray | None = None,
) -> Models:
    """Of these groups (at least one), or else of all, by number. None is refused: it has a status.

    `request` is for OLS with classical errors and free signs, or for a fit at one penalty, which
    `penalties` replaces with one for each group.
    """
    groups = np.arange(len(designs.kept)) if groups is None else groups
    step, parts = designs.batch_size(1), []
    for start in range(0, len(groups), step):
        some = groups[start : start + step]
        own = None if penalties is None else penalties[start : start + step]
        fit = partial(_fit_batch, designs, some, request, own)
        parts.append(designs.runtime.solve(fit, len(some) * len(designs.terms) ** 2))
    if len(parts) == 1:
        return parts[0]
    fields = zip(*parts, strict=True)
    return Models._make(None if own[0] is None else np.concatenate(own) for own in fields)


def _lists(values: np.ndarray, failed: np.ndarray) -> pa.Array:
    ends = np.r_[0, np.cumsum(~failed)] * values.shape[1]
    items = pa.array(values[~failed].ravel(), from_pandas=True)
    return pa.LargeListArray.from_arrays(ends, items, mask=pa.array(failed))


def as_structs(models: Models) -> pa.StructArray:
    """A group without a model has NULL for its lists. An aliased feature has NULL in them."""
    fields = {
        "intercept": frames.column("intercept", models.intercept),
        "coefficients": _lists(models.coefficients, models.failed),
        "n_obs": frames.column("n_obs", models.n_obs),
        "r2": frames.column("r2", models.r2),
        "status": pa.array(tables.STATUSES).take(models.status),
    }
    if models.std_errors is not None:
        fields["std_errors"] = _lists(models.std_errors, models.failed)
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
