"""`ols` and `ols_summary`: how far to trust a least-squares fit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from scipy import special
from torch import Tensor

from duckreg.fits import frames, tables
from duckreg.fits.frames import keyed, series
from duckreg.fits.ols import LeastSquares, least_squares, unpenalised
from duckreg.fits.tables import OK, REFERENCE, ratio
from duckreg.problems.design import Design, Designs
from duckreg.problems.tall import TallDesigns
from duckreg.request.options import Options
from duckreg.request.parse import Request
from duckreg.request.results import INFERENCE
from duckreg.solvers.linalg import eigh
from duckreg.solvers.loss import ROUNDING

# A term depends on rows with a leverage of 1 if they have more than this share of its influence.
_DEPENDS = 1e-18


class Meat(NamedTuple):
    """The covariance [B, 1 + P, 1 + P] of y in an orthonormal basis of the constant and terms."""

    matrix: Tensor
    freedom: np.ndarray  # [B]: of the t distribution
    rounding: Tensor  # [B, 1 + P]: along each axis, the variance that is only rounding
    blind: Tensor | None  # [B, 1 + P, k]: directions in which the covariance is undefined


Sandwich = Callable[[np.ndarray, Design, LeastSquares], Meat]


def group_batches(designs: Designs, request: Request) -> list[np.ndarray]:
    batches = list(designs.batches(1))
    return [np.concatenate(batches)] if request.robust else batches  # one second look for all


def require_room_for_tests(designs: Designs, options: Options) -> None:
    terms = len(designs.terms) + 1
    designs.require_room(terms * (1 + options.covariance * terms // 8))


def exact_rounding(
    designs: TallDesigns, groups: np.ndarray, design: Design, solved: LeastSquares
) -> np.ndarray:
    """[B]: for a fit that leaves only rounding, the length of that rounding; for others, NaN."""
    exact, rounding = solved.fit.rss[:, 0] == 0, np.full(len(groups), np.nan)
    if design.intercept:
        variance = ratio(design.spread[:, -1], design.weight) * designs.summary.divisors[-1] ** 2
        exact |= designs.barely_varies(groups, slice(-1, None), variance[:, None, None])[:, 0, 0]
    if exact.any():
        lengths = designs.cells(designs.totals, groups[exact]).rounding(design.intercept)
        w = np.abs(solved.fit.coefficients[exact, 0])
        rounding[exact] = lengths[:, -1] + (w * lengths[:, :-1]).sum(1)
    return rounding


def _influence(design: Design, solved: LeastSquares) -> Tensor:
    """[B, 1 + P, 1 + P]: takes y, in the basis of `Meat`, to the intercept and the slopes."""
    slopes = torch.nn.functional.pad(solved.triangle.inverse().mT, (1, 0))
    first = torch.bmm(torch.from_numpy(-design.mean[:, None, :-1]).to(slopes.device), slopes)
    own = np.where(design.weight > 0, design.weight, np.inf) ** -0.5
    first[:, 0, 0] = torch.from_numpy(own).to(slopes.device)
    return torch.cat([first, slopes], 1)


def _robust_variances(influence: Tensor, meat: Meat) -> np.ndarray:
    """[B, 1 + P]. NaN if undefined, only rounding, or negative, as with two-way clusters."""
    variance, squares = (influence @ meat.matrix * influence).sum(-1), influence.square()
    known = variance > (squares @ meat.rounding[:, :, None])[:, :, 0]
    if meat.blind is not None:
        known &= (influence @ meat.blind).square().sum(-1) <= _DEPENDS * squares.sum(-1)
    return torch.where(known, variance, torch.nan).cpu().numpy()


def _errors(
    design: Design, solved: LeastSquares, meat: Meat | None, sigma: np.ndarray, rounding: np.ndarray
) -> np.ndarray:
    """[B, 1 + P], the intercept's first."""
    fit, influence = solved.fit, _influence(design, solved)
    sensitivity = torch.linalg.vector_norm(influence, dim=-1).cpu().numpy()
    errors = sensitivity * sigma if meat is None else np.sqrt(_robust_variances(influence, meat))
    exact = ~np.isnan(rounding)
    if exact.any():
        # A perfect fit knows its coefficients exactly, but cannot tell a zero from rounding.
        doubt = sensitivity * rounding[:, None]
        doubt[:, 0] += ROUNDING * np.abs(fit.coefficients[:, 0] * design.mean[:, :-1]).sum(1)
        errors[exact] = np.where(np.abs(fit.estimates(design)[:, 0]) > doubt, 0.0, np.nan)[exact]
    return errors


def t_tests(
    estimate: np.ndarray, error: np.ndarray, freedom: np.ndarray, confidence: float
) -> dict[str, np.ndarray]:
    """For estimates [B, k] with degrees of freedom [B], which are infinite for z tests."""
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of 0
        statistic = estimate / error
    # A quantile is dear, and many groups share their degrees of freedom.
    distinct, place = (
        np.unique(freedom, return_inverse=True) if len(freedom) > 1 else (freedom, slice(None))
    )
    reach = special.stdtrit(distinct, 0.5 + confidence / 2)[place, None] * error
    p_value = 2 * special.stdtr(freedom[:, None], -np.abs(statistic))
    values = (error, statistic, p_value, estimate - reach, estimate + reach)
    return dict(zip(INFERENCE, values, strict=True))


def _covariance_root(
    design: Design, solved: LeastSquares, meat: Meat | None, sigma: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[B, 1 + P, 1 + P]: R with R R' the covariance. Unlike that, it survives offsets.

    Also [B]: how many of its first columns count negatively, as two-way clusters can make them.
    """
    influence = _influence(design, solved)
    if meat is None:
        return influence.cpu().numpy() * sigma[:, :, None], np.zeros(len(sigma))
    values, vectors = eigh(meat.matrix.nan_to_num())
    negatives = (values < -(rounding := 16 * ROUNDING * values[:, -1:])).sum(-1)
    lengths = (values.abs() * (values.abs() > rounding)).sqrt()
    return (influence @ vectors * lengths[:, None]).cpu().numpy(), negatives.cpu().numpy()


def add_tests(
    design: Design,
    solved: LeastSquares,
    meat: Meat | None,
    options: Options,
    rounding: np.ndarray | None,
) -> None:
    """Give `solved.fit` its errors and tests, and what `covariance` stores.

    `rounding` is that of `exact_rounding`, or None if the family fixes the scale, as for z tests.
    """
    fit, residual = solved.fit, design.rows - solved.rank
    assert fit.term_status is not None
    freedom = residual if meat is None else meat.freedom
    estimate, usable = fit.estimates(design)[:, 0], np.minimum(freedom, residual) >= 1
    sigma = np.sqrt(ratio(fit.rss, residual[:, None]))
    if rounding is None:
        sigma, freedom, rounding = (
            np.ones_like(sigma),
            np.full(len(sigma), np.inf),
            sigma[:, 0] * np.nan,
        )
        usable |= meat is None
    error = _errors(design, solved, meat, sigma, rounding)
    error[np.isnan(estimate) | ~usable[:, None]] = np.nan
    is_reference = np.zeros(error.shape, bool)
    is_reference[:, 1:] = fit.term_status[:, 0] == REFERENCE
    if options.covariance:
        root, negatives = _covariance_root(design, solved, meat, sigma)
        root[np.isnan(error) & ~is_reference] = np.nan
        known = np.isfinite(freedom)[:, None] & (fit.failure == OK)
        fit.by_term["covariance_root"] = root[:, None]
        fit.by_model["root_negatives"] = negatives[:, None]
        fit.by_model["df_resid"] = np.where(known, freedom[:, None], np.nan)
        fit.by_model["sigma"] = np.where(known, sigma, np.nan)
    error[is_reference] = np.nan
    tests = t_tests(estimate, error, freedom, options.confidence)
    fit.by_term |= {name: values[:, None] for name, values in tests.items()}


def ols(designs: Designs, request: Request, sandwich: Sandwich | None = None) -> pl.DataFrame:
    assert isinstance(designs, TallDesigns)
    options, parts = request.options, []
    require_room_for_tests(designs, options)
    for groups in group_batches(designs, request):
        design = designs.design(groups, options.intercept)
        if request.signs.any:
            fit = unpenalised(design, request.signs)
            fit.by_term = dict.fromkeys(INFERENCE, fit.estimates(design) * np.nan)
        else:
            solved = least_squares(design)
            meat = None if sandwich is None else sandwich(groups, design, solved)
            fit = solved.fit
            add_tests(
                design, solved, meat, options, exact_rounding(designs, groups, design, solved)
            )
        parts.append(tables.model_table(designs, groups, design, fit, request))
    return frames.stack(parts)


def _wald(solved: LeastSquares, meat: Meat) -> np.ndarray:
    """[B]: the chi-squared statistic for all slopes being zero; NaN without a full covariance."""
    factor = solved.triangle
    matrix = meat.matrix[:, 1:, 1:].nan_to_num()
    size = matrix.diagonal(dim1=1, dim2=2).abs().amax(-1, keepdim=True)
    values, vectors = eigh(matrix + torch.diag_embed(~factor.estimated * size))
    statistic = ((factor.projected[:, None] @ vectors)[:, 0] ** 2 / values).sum(-1)
    known = values[:, 0] > (1e-12 * values[:, -1]).maximum(meat.rounding.amax(-1))
    if meat.blind is not None:
        known &= meat.blind[:, 1:].square().sum((1, 2)) <= _DEPENDS
    return torch.where(known, statistic, torch.nan).cpu().numpy()


def _condition_number(design: Design, solved: LeastSquares) -> np.ndarray:
    """Of the weighted columns as they are, with the constant and without aliased terms."""
    factor = solved.triangle
    lower = torch.nn.functional.pad(factor.lower, (1, 0, 1, 0))
    first = np.c_[np.ones(len(lower)), design.mean[:, :-1]] * np.sqrt(design.weight[:, None])
    lower[:, :, 0] = lower.new_tensor(first * design.shows_intercept)
    lower[:, 1:] *= factor.estimated[:, :, None]
    values = torch.linalg.svdvals(lower).cpu().numpy()
    columns = solved.rank - (design.absorbed is not None)
    return ratio(values[:, 0], values[np.arange(len(values)), columns - 1])


def summary(designs: Designs, request: Request, sandwich: Sandwich | None = None) -> pl.DataFrame:
    assert isinstance(designs, TallDesigns)
    designs.require_room(1)
    parts = []
    for groups in group_batches(designs, request):
        design = designs.design(groups, request.options.intercept)
        solved = least_squares(design)
        if not designs.layout.by:
            tables.refuse_failure(solved.fit.failure, design, request)
        rows, rss = design.observations, solved.fit.rss[:, 0]
        freedom, slopes = design.rows - solved.rank, solved.rank - design.intercept
        rank = rows - freedom
        r2 = tables.r_squared(design, solved.fit.rss)[:, 0]
        explained = solved.triangle.projected.square().sum(-1).cpu().numpy()
        rounding = exact_rounding(designs, groups, design, solved)
        with np.errstate(invalid="ignore", divide="ignore"):
            if sandwich is None:
                wald, tested = explained / ratio(rss, freedom), freedom
            else:
                meat = sandwich(groups, design, solved)
                wald, tested = _wald(solved, meat), meat.freedom
            perfect = np.where(explained > rounding**2, np.inf, np.nan)
            wald = np.where(np.isnan(rounding), wald, perfect)
            wald[np.minimum(freedom, tested) < 1] = np.nan
            deviance = (
                rows * (np.log(2 * np.pi * rss / rows) + 1) - designs.totals.log_weight[groups]
            )
            measures = {
                "df_resid": freedom,
                "r2": r2,
                "adj_r2": 1 - (1 - r2) * ratio(rows - design.intercept, freedom),
                "sigma": np.sqrt(ratio(rss, freedom)),
                "f_statistic": ratio(wald, slopes),
                "f_p_value": special.fdtrc(slopes, tested, ratio(wald, slopes)),
                "aic": deviance + 2 * rank,
                "bic": deviance + np.log(rows) * rank,
                "condition_number": _condition_number(design, solved),
            }
        if design.absorbed is not None:
            measures["r2_within"] = tables.share_explained(design, solved.fit.rss)[:, 0]
        sound = (solved.fit.failure[:, 0] == OK) & (rows > 0)
        measures = {name: np.where(sound, value, np.nan) for name, value in measures.items()}
        counts = {"n_obs": designs.kept[groups], "n_dropped": designs.dropped[groups]}
        columns = [series(name, values) for name, values in (counts | measures).items()]
        parts.append(keyed(designs.keys, groups, columns))
    return frames.stack(parts)
