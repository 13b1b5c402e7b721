"""A fit as a model table, and the statuses in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from duckreg.errors import DuckregError
from duckreg.fits.frames import ModelRows, keyed, series, text
from duckreg.problems.design import Design, Designs, EffectRows
from duckreg.request.parse import Request

OK, REFERENCE, ALIASED, TOO_FEW_ROWS, NO_ROWS, NOT_CONVERGED, SEPARATED, ABSORBED = range(8)
STATUSES = (
    "ok", "reference", "aliased", "too_few_rows", "no_rows", "not_converged", "separated",
    "absorbed",
)  # fmt: skip


@dataclass
class Fit:
    """K models for each of a design's B problems."""

    coefficients: np.ndarray  # [B, K, P]; 0 for a term that has none
    rss: np.ndarray  # [B, K]
    failure: np.ndarray  # [B, K]: OK, or why there is no model
    term_status: np.ndarray | None = None  # [B, K, P]
    by_model: dict[str, np.ndarray] = field(default_factory=dict)  # [B, K] each
    by_term: dict[str, np.ndarray] = field(default_factory=dict)  # [B, K, 1 + P] each
    intercepts: np.ndarray | None = None  # [B, K], where they do not follow from the means
    texts: dict[str, str | None] = field(default_factory=dict)  # the same in every row

    def estimates(self, design: Design) -> np.ndarray:
        """[B, K, 1 + P]: the intercept first, and NaN where there is no estimate."""
        w, mean = self.coefficients, design.mean
        if self.intercepts is None:
            # Not by `@`, which would wake the threads of NumPy's BLAS.
            intercept = (mean[:, -1:] - np.einsum("bkp,bp->bk", w, mean[:, :-1]))[:, :, None]
        else:
            intercept = self.intercepts[:, :, None]
        estimates = np.concatenate([intercept, w], -1)
        estimates += 0.0  # no negative zeros
        if self.term_status is not None:
            estimates[..., 1:][self.term_status == ALIASED] = np.nan
        estimates[self.failure != OK] = np.nan
        return estimates


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN where the bottom is not above zero."""
    return top / np.where(bottom > 0, bottom, np.nan)


def r_squared(design: Design, rss: np.ndarray) -> np.ndarray:
    if design.null_loss is not None:
        return 1 - ratio(rss, design.null_loss[:, None])
    return share_explained(design, rss)


def share_explained(design: Design, rss: np.ndarray) -> np.ndarray:
    """Of the target's squares in the loss, which are those within any absorbed levels."""
    return 1 - ratio(rss, design.loss.squares[:, -1:].cpu().numpy())


def is_refused(designs: Designs, fit: Fit, request: Request) -> bool:
    """Without `by` a failure is an error, unless it is of only some steps of a grid of ours."""
    if designs.layout.by or not np.count_nonzero(fit.failure):
        return False
    return not (request.has_default_grid and (fit.failure == OK).any(1).all())


def refuse_failure(failure: np.ndarray, design: Design, request: Request) -> None:
    rows, options = int(design.observations[0]), request.options
    if (failure == NOT_CONVERGED).any():
        raise DuckregError(
            "The fit did not converge: the penalty is too small for features this collinear. "
            "Raise it, drop a redundant feature, or use ols."
        )
    if (failure == TOO_FEW_ROWS).any():
        if request.validates and 0 not in (options.penalties or ()):
            raise DuckregError(
                f"Cross-validation needs at least two folds and a row in each, but {rows:,} rows "
                "do not fill them. Lower folds, or use a fold_column with more values."
            )
        needed = "terms to estimate" if design.absorbed is None else "terms and absorbed effects"
        raise DuckregError(
            f"OLS needs at least as many rows as {needed}, and {rows:,} are too few. "
            "Use ridge or lasso with a penalty above 0, or fewer features."
        )


def model_table(
    designs: Designs, groups: np.ndarray, design: Design, fit: Fit, request: Request
) -> pl.DataFrame:
    fit.failure[design.rows == 0] = NO_ROWS
    if is_refused(designs, fit, request):
        refuse_failure(fit.failure, design, request)
    if design.absorbed is not None:
        _alias_explained(fit, design.absorbed.explained)
    rows, failed = ModelRows(design, fit.failure.shape[1]), fit.failure != OK
    by_term = {"estimate": fit.estimates(design), **fit.by_term}
    if design.terms.layout.missing == "impute":
        by_term["fill"] = _fills(design, failed)
    by_model = {
        **fit.by_model,
        "r2": np.where(failed, np.nan, r_squared(design, fit.rss)),
        "n_obs": designs.kept[groups],
        "n_dropped": designs.dropped[groups],
    }
    if design.absorbed is not None:
        by_model["r2_within"] = np.where(failed, np.nan, share_explained(design, fit.rss))
    layout = designs.layout
    constants = {"response": layout.response, "offset": layout.offset, "fill": None, **fit.texts}

    def column(name: str) -> pl.Series:
        if name in by_term:
            return series(name, rows.per_term(by_term[name]))
        if name in by_model:
            return rows.model_column(name, by_model[name])
        if name == "status":
            return _statuses(rows, fit, failed)
        return rows.constant(name, constants[name]) if name in constants else rows.term_column(name)

    columns = list(map(column, request.columns))
    table = keyed(designs.keys, groups if designs.keys is None else rows.per_model(groups), columns)
    if design.absorbed is None or not request.options.effects:
        return table
    effects = design.absorbed.effects(fit.coefficients)
    blank = [*by_term, "fill", "definition"]
    return _with_effects(table, rows.sizes(), effects, failed.ravel(), list(dict.fromkeys(blank)))


def _statuses(rows: ModelRows, fit: Fit, failed: np.ndarray) -> pl.Series:
    if not np.count_nonzero(failed) and (fit.term_status is None or not fit.term_status.any()):
        return rows.constant("status", STATUSES[OK])
    status = fit.failure.astype(np.int8)[:, :, None].repeat(fit.coefficients.shape[2] + 1, 2)
    if fit.term_status is not None:
        status[~failed, 1:] = fit.term_status[~failed]
    return pl.Series("status", text(STATUSES, rows.per_term(status)))


def _alias_explained(fit: Fit, explained: np.ndarray) -> None:
    """A penalised fit has given them a coefficient of 0."""
    if fit.term_status is None:
        fit.term_status = np.zeros(fit.coefficients.shape, np.int8)
    fit.term_status[explained[:, None] & (fit.term_status == OK)] = ALIASED


def _with_effects(
    table: pl.DataFrame,
    sizes: np.ndarray,
    effects: EffectRows,
    failed: np.ndarray,
    by_term: Sequence[str],
) -> pl.DataFrame:
    """Each model has `sizes` rows, and its effects follow them unless it has `failed`."""
    rows = table[(sizes.cumsum() - sizes)[effects.model]]
    rows = rows.with_columns(pl.lit(None, table[n].dtype).alias(n) for n in by_term if n in table)
    rows = rows.with_columns(
        *effects.names, estimate=effects.estimate, status=pl.lit(STATUSES[ABSORBED])
    )
    model = np.r_[np.arange(len(sizes)).repeat(sizes), effects.model]
    order = np.argsort(model, kind="stable")
    return pl.concat([table, rows])[order[(order < len(table)) | ~failed[model[order]]]]


def _fills(design: Design, failed: np.ndarray) -> np.ndarray:
    """[B, 1, 1 + P]: each term's value on a row that lacks its feature."""
    terms = design.terms
    fills = np.full((len(failed), 1, 1 + len(terms)), np.nan)
    is_null_level = np.array([set(own.values()) == {None} for own in terms.levels])
    fills[:, 0, 1:] = np.where(terms.is_level, is_null_level, design.mean[:, :-1])
    if design.cell_fills is not None:
        fills[:, 0, 1:][:, terms.is_scaled] = design.cell_fills[:, terms.is_scaled]
    fills[failed.all(1)] = np.nan
    return fills
