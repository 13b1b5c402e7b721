# Written by `make generate` from duckreg/request. Do not edit.

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Literal

import polars as pl

from duckreg.frontends.python.accepted import Array, Columns, Names, Table, Vector
from duckreg.frontends.python.moments import Moments

def ols(
    source: Table | Array | Moments,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    positive: bool | Names = False,
    errors: Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac"] = "classical",
    cluster: Names | None = None,
    confidence: float = 0.95,
    negative: bool | Names = False,
    covariance: bool = False,
    order_by: str | None = None,
    lags: int | None = None,
    offset: str | Vector | None = None,
    absorb: Names | None = None,
    effects: bool = False,
) -> pl.DataFrame:
    """Fit least squares, with standard errors.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        positive: Keep coefficients at or above 0: all, or those of some features.
        errors: Standard errors: 'classical', robust 'hc0' to 'hc3', or Newey–West's 'hac'.
        cluster: One or two columns to cluster the standard errors by.
        confidence: The level of the intervals.
        negative: Keep coefficients at or below 0: all, or those of some features.
        covariance: Also store the covariance, which predict's intervals and wald_test need.
        order_by: The column that orders the rows, for 'hac' errors or a rolling fit.
        lags: How many earlier times 'hac' allows for. Default: 4 (T / 100)^(2/9) for T times.
        offset: A column that enters with a coefficient of 1.
        absorb: Columns that get an unpenalised, unlisted fixed effect for each level.
        effects: List the absorbed effects, so that the model can predict.

    Returns:
        The model: a row per term, with any keys and term, estimate, std_error, statistic,
        p_value, conf_low, conf_high, n_obs, n_dropped, r2, status, feature, level, fill.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.ols(df, "y", errors="hc3")
    """

def ols_summary(
    source: Table | Array | Moments,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    errors: Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac"] = "classical",
    cluster: Names | None = None,
    order_by: str | None = None,
    lags: int | None = None,
    offset: str | Vector | None = None,
    absorb: Names | None = None,
) -> pl.DataFrame:
    """Describe a least-squares fit in one row.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        errors: Standard errors: 'classical', robust 'hc0' to 'hc3', or Newey–West's 'hac'.
        cluster: One or two columns to cluster the standard errors by.
        order_by: The column that orders the rows, for 'hac' errors or a rolling fit.
        lags: How many earlier times 'hac' allows for. Default: 4 (T / 100)^(2/9) for T times.
        offset: A column that enters with a coefficient of 1.
        absorb: Columns that get an unpenalised, unlisted fixed effect for each level.

    Returns:
        A row per model, with any keys and n_obs, n_dropped, df_resid, r2, adj_r2, sigma,
        f_statistic, f_p_value, aic, bic, condition_number.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.ols_summary(df, "y")
    """

def logistic(
    source: Table | Array,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    errors: Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac"] = "classical",
    cluster: Names | None = None,
    confidence: float = 0.95,
    covariance: bool = False,
    order_by: str | None = None,
    lags: int | None = None,
    offset: str | Vector | None = None,
) -> pl.DataFrame:
    """Fit the odds of a yes/no target.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        errors: Standard errors: 'classical', robust 'hc0' to 'hc3', or Newey–West's 'hac'.
        cluster: One or two columns to cluster the standard errors by.
        confidence: The level of the intervals.
        covariance: Also store the covariance, which predict's intervals and wald_test need.
        order_by: The column that orders the rows, for 'hac' errors or a rolling fit.
        lags: How many earlier times 'hac' allows for. Default: 4 (T / 100)^(2/9) for T times.
        offset: A column that enters with a coefficient of 1.

    Returns:
        The model: a row per term, with any keys and term, estimate, std_error, statistic,
        p_value, conf_low, conf_high, n_obs, n_dropped, r2, status, feature, level, fill.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.logistic(df, "won ~ x1 + x2")
    """

def poisson(
    source: Table | Array,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    errors: Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac"] = "classical",
    cluster: Names | None = None,
    confidence: float = 0.95,
    covariance: bool = False,
    order_by: str | None = None,
    lags: int | None = None,
    offset: str | Vector | None = None,
) -> pl.DataFrame:
    """Fit the rate of a count.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        errors: Standard errors: 'classical', robust 'hc0' to 'hc3', or Newey–West's 'hac'.
        cluster: One or two columns to cluster the standard errors by.
        confidence: The level of the intervals.
        covariance: Also store the covariance, which predict's intervals and wald_test need.
        order_by: The column that orders the rows, for 'hac' errors or a rolling fit.
        lags: How many earlier times 'hac' allows for. Default: 4 (T / 100)^(2/9) for T times.
        offset: A column that enters with a coefficient of 1.

    Returns:
        The model: a row per term, with any keys and term, estimate, std_error, statistic,
        p_value, conf_low, conf_high, n_obs, n_dropped, r2, status, feature, level, fill.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.poisson(df, "visits ~ x1 + x2")
    """

def ridge(
    source: Table | Array | Moments,
    target: Names | Vector,
    penalty: float | None = None,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    positive: bool | Names = False,
    bound: float | None = None,
    negative: bool | Names = False,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
    absorb: Names | None = None,
    effects: bool = False,
) -> pl.DataFrame:
    """Fit ridge regression at one penalty.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        penalty: The strength λ. 0 is OLS.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        positive: Keep coefficients at or above 0: all, or those of some features.
        bound: In place of penalty: a cap on ‖w‖₂² (ridge) or ‖w‖₁ (lasso).
        negative: Keep coefficients at or below 0: all, or those of some features.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.
        absorb: Columns that get an unpenalised, unlisted fixed effect for each level.
        effects: List the absorbed effects, so that the model can predict.

    Returns:
        The model: a row per term, with any keys and term, estimate, penalty, dual_gap, n_obs,
        n_dropped, r2, status, feature, level, fill.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.ridge(df, "y", 0.1)
    """

def ridge_path(
    source: Table | Array | Moments,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    positive: bool | Names = False,
    penalties: float | Iterable[float] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    fold_column: str | None = None,
    split: Literal["kfold", "forward"] = "kfold",
    negative: bool | Names = False,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
    absorb: Names | None = None,
    effects: bool = False,
) -> pl.DataFrame:
    """Fit ridge regression along a grid of penalties.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        positive: Keep coefficients at or above 0: all, or those of some features.
        penalties: The penalties to try.
        n_penalties: How many log-spaced penalties to try.
        min_ratio: Smallest penalty over largest. Default: 1e-3, or 1e-2 with more terms than rows.
        folds: How many random folds. Cross-validation uses 10.
        seed: Picks the random folds.
        fold_column: A column whose values are the folds.
        split: 'kfold', or 'forward' to score each fold of fold_column by a model of the earlier ones.
        negative: Keep coefficients at or below 0: all, or those of some features.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.
        absorb: Columns that get an unpenalised, unlisted fixed effect for each level.
        effects: List the absorbed effects, so that the model can predict.

    Returns:
        A row per penalty and term, with any keys and term, estimate, penalty, dual_gap, n_obs,
        n_dropped, r2, status, feature, level, fill, step, cv_mse, cv_se.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.ridge_path(df, "y")
    """

def ridge_cv(
    source: Table | Array | Moments,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    positive: bool | Names = False,
    penalties: float | Iterable[float] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    fold_column: str | None = None,
    split: Literal["kfold", "forward"] = "kfold",
    rule: Literal["min", "1se"] = "min",
    negative: bool | Names = False,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
) -> pl.DataFrame:
    """Fit ridge regression at the penalty that cross-validation picks.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        positive: Keep coefficients at or above 0: all, or those of some features.
        penalties: The penalties to try.
        n_penalties: How many log-spaced penalties to try.
        min_ratio: Smallest penalty over largest. Default: 1e-3, or 1e-2 with more terms than rows.
        folds: How many random folds. Cross-validation uses 10.
        seed: Picks the random folds.
        fold_column: A column whose values are the folds.
        split: 'kfold', or 'forward' to score each fold of fold_column by a model of the earlier ones.
        rule: 'min' takes the least error, '1se' the largest penalty within one standard error of it.
        negative: Keep coefficients at or below 0: all, or those of some features.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.

    Returns:
        The model: a row per term, with any keys and term, estimate, penalty, dual_gap, n_obs,
        n_dropped, r2, status, feature, level, fill, cv_mse, cv_se.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.ridge_cv(df, "y")
    """

def lasso(
    source: Table | Array | Moments,
    target: Names | Vector,
    penalty: float | None = None,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    positive: bool | Names = False,
    bound: float | None = None,
    negative: bool | Names = False,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
    absorb: Names | None = None,
    effects: bool = False,
) -> pl.DataFrame:
    """Fit the lasso at one penalty.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        penalty: The strength λ. 0 is OLS.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        positive: Keep coefficients at or above 0: all, or those of some features.
        bound: In place of penalty: a cap on ‖w‖₂² (ridge) or ‖w‖₁ (lasso).
        negative: Keep coefficients at or below 0: all, or those of some features.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.
        absorb: Columns that get an unpenalised, unlisted fixed effect for each level.
        effects: List the absorbed effects, so that the model can predict.

    Returns:
        The model: a row per term, with any keys and term, estimate, penalty, dual_gap, n_obs,
        n_dropped, r2, status, feature, level, fill.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.lasso(df, "y", 0.1)
    """

def lasso_path(
    source: Table | Array | Moments,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    positive: bool | Names = False,
    penalties: float | Iterable[float] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    fold_column: str | None = None,
    split: Literal["kfold", "forward"] = "kfold",
    negative: bool | Names = False,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
    absorb: Names | None = None,
    effects: bool = False,
) -> pl.DataFrame:
    """Fit the lasso along a grid of penalties.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        positive: Keep coefficients at or above 0: all, or those of some features.
        penalties: The penalties to try.
        n_penalties: How many log-spaced penalties to try.
        min_ratio: Smallest penalty over largest. Default: 1e-3, or 1e-2 with more terms than rows.
        folds: How many random folds. Cross-validation uses 10.
        seed: Picks the random folds.
        fold_column: A column whose values are the folds.
        split: 'kfold', or 'forward' to score each fold of fold_column by a model of the earlier ones.
        negative: Keep coefficients at or below 0: all, or those of some features.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.
        absorb: Columns that get an unpenalised, unlisted fixed effect for each level.
        effects: List the absorbed effects, so that the model can predict.

    Returns:
        A row per penalty and term, with any keys and term, estimate, penalty, dual_gap, n_obs,
        n_dropped, r2, status, feature, level, fill, step, cv_mse, cv_se.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.lasso_path(df, "y")
    """

def lasso_cv(
    source: Table | Array | Moments,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    positive: bool | Names = False,
    penalties: float | Iterable[float] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    fold_column: str | None = None,
    split: Literal["kfold", "forward"] = "kfold",
    rule: Literal["min", "1se"] = "min",
    negative: bool | Names = False,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
) -> pl.DataFrame:
    """Fit the lasso at the penalty that cross-validation picks.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        positive: Keep coefficients at or above 0: all, or those of some features.
        penalties: The penalties to try.
        n_penalties: How many log-spaced penalties to try.
        min_ratio: Smallest penalty over largest. Default: 1e-3, or 1e-2 with more terms than rows.
        folds: How many random folds. Cross-validation uses 10.
        seed: Picks the random folds.
        fold_column: A column whose values are the folds.
        split: 'kfold', or 'forward' to score each fold of fold_column by a model of the earlier ones.
        rule: 'min' takes the least error, '1se' the largest penalty within one standard error of it.
        negative: Keep coefficients at or below 0: all, or those of some features.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.

    Returns:
        The model: a row per term, with any keys and term, estimate, penalty, dual_gap, n_obs,
        n_dropped, r2, status, feature, level, fill, cv_mse, cv_se.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.lasso_cv(df, "y")
    """

def elastic_net(
    source: Table | Array | Moments,
    target: Names | Vector,
    penalty: float | None = None,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    positive: bool | Names = False,
    l1_ratio: float | Iterable[float] = 0.5,
    l1: float | None = None,
    l2: float | None = None,
    negative: bool | Names = False,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
    absorb: Names | None = None,
    effects: bool = False,
) -> pl.DataFrame:
    """Fit the elastic net at one penalty.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        penalty: The strength λ. 0 is OLS.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        positive: Keep coefficients at or above 0: all, or those of some features.
        l1_ratio: The lasso's share of the penalty, from 0 to 1. Cross-validation also takes a list.
        l1: In place of penalty: the weight of ‖w‖₁.
        l2: In place of penalty: the weight of ‖w‖₂².
        negative: Keep coefficients at or below 0: all, or those of some features.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.
        absorb: Columns that get an unpenalised, unlisted fixed effect for each level.
        effects: List the absorbed effects, so that the model can predict.

    Returns:
        The model: a row per term, with any keys and term, estimate, penalty, l1_ratio,
        dual_gap, n_obs, n_dropped, r2, status, feature, level, fill.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.elastic_net(df, "y", 0.1)
    """

def elastic_net_path(
    source: Table | Array | Moments,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    positive: bool | Names = False,
    l1_ratio: float | Iterable[float] = 0.5,
    penalties: float | Iterable[float] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    fold_column: str | None = None,
    split: Literal["kfold", "forward"] = "kfold",
    negative: bool | Names = False,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
    absorb: Names | None = None,
    effects: bool = False,
) -> pl.DataFrame:
    """Fit the elastic net along a grid of penalties.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        positive: Keep coefficients at or above 0: all, or those of some features.
        l1_ratio: The lasso's share of the penalty, from 0 to 1. Cross-validation also takes a list.
        penalties: The penalties to try.
        n_penalties: How many log-spaced penalties to try.
        min_ratio: Smallest penalty over largest. Default: 1e-3, or 1e-2 with more terms than rows.
        folds: How many random folds. Cross-validation uses 10.
        seed: Picks the random folds.
        fold_column: A column whose values are the folds.
        split: 'kfold', or 'forward' to score each fold of fold_column by a model of the earlier ones.
        negative: Keep coefficients at or below 0: all, or those of some features.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.
        absorb: Columns that get an unpenalised, unlisted fixed effect for each level.
        effects: List the absorbed effects, so that the model can predict.

    Returns:
        A row per penalty and term, with any keys and term, estimate, penalty, l1_ratio,
        dual_gap, n_obs, n_dropped, r2, status, feature, level, fill, step, cv_mse, cv_se.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.elastic_net_path(df, "y")
    """

def elastic_net_cv(
    source: Table | Array | Moments,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    positive: bool | Names = False,
    l1_ratio: float | Iterable[float] = 0.5,
    penalties: float | Iterable[float] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    fold_column: str | None = None,
    split: Literal["kfold", "forward"] = "kfold",
    rule: Literal["min", "1se"] = "min",
    negative: bool | Names = False,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
) -> pl.DataFrame:
    """Fit the elastic net at the penalty that cross-validation picks.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        positive: Keep coefficients at or above 0: all, or those of some features.
        l1_ratio: The lasso's share of the penalty, from 0 to 1. Cross-validation also takes a list.
        penalties: The penalties to try.
        n_penalties: How many log-spaced penalties to try.
        min_ratio: Smallest penalty over largest. Default: 1e-3, or 1e-2 with more terms than rows.
        folds: How many random folds. Cross-validation uses 10.
        seed: Picks the random folds.
        fold_column: A column whose values are the folds.
        split: 'kfold', or 'forward' to score each fold of fold_column by a model of the earlier ones.
        rule: 'min' takes the least error, '1se' the largest penalty within one standard error of it.
        negative: Keep coefficients at or below 0: all, or those of some features.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.

    Returns:
        The model: a row per term, with any keys and term, estimate, penalty, l1_ratio,
        dual_gap, n_obs, n_dropped, r2, status, feature, level, fill, cv_mse, cv_se.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.elastic_net_cv(df, "y")
    """

def group_lasso(
    source: Table | Array | Moments,
    target: Names | Vector,
    penalty: float | None = None,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    groups: Sequence[Names] | None = None,
    group_weights: Literal["equal", "sqrt_size"] = "equal",
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
    absorb: Names | None = None,
    effects: bool = False,
) -> pl.DataFrame:
    """Fit the group lasso at one penalty.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        penalty: The strength λ. 0 is OLS.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        groups: Lists of features that the group lasso keeps or drops together. Others stand alone.
        group_weights: The multiplier of each group's penalty: 'equal' or 'sqrt_size'.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.
        absorb: Columns that get an unpenalised, unlisted fixed effect for each level.
        effects: List the absorbed effects, so that the model can predict.

    Returns:
        The model: a row per term, with any keys and term, estimate, penalty, dual_gap, n_obs,
        n_dropped, r2, status, feature, level, fill.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.group_lasso(df, "y", 0.1, groups=[["x1", "x2"]])
    """

def group_lasso_path(
    source: Table | Array | Moments,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    groups: Sequence[Names] | None = None,
    group_weights: Literal["equal", "sqrt_size"] = "equal",
    penalties: float | Iterable[float] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    fold_column: str | None = None,
    split: Literal["kfold", "forward"] = "kfold",
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
    absorb: Names | None = None,
    effects: bool = False,
) -> pl.DataFrame:
    """Fit the group lasso along a grid of penalties.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        groups: Lists of features that the group lasso keeps or drops together. Others stand alone.
        group_weights: The multiplier of each group's penalty: 'equal' or 'sqrt_size'.
        penalties: The penalties to try.
        n_penalties: How many log-spaced penalties to try.
        min_ratio: Smallest penalty over largest. Default: 1e-3, or 1e-2 with more terms than rows.
        folds: How many random folds. Cross-validation uses 10.
        seed: Picks the random folds.
        fold_column: A column whose values are the folds.
        split: 'kfold', or 'forward' to score each fold of fold_column by a model of the earlier ones.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.
        absorb: Columns that get an unpenalised, unlisted fixed effect for each level.
        effects: List the absorbed effects, so that the model can predict.

    Returns:
        A row per penalty and term, with any keys and term, estimate, penalty, dual_gap, n_obs,
        n_dropped, r2, status, feature, level, fill, step, cv_mse, cv_se.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.group_lasso_path(df, "y", groups=[["x1", "x2"]])
    """

def group_lasso_cv(
    source: Table | Array | Moments,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    intercept: bool = True,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    standardize: bool = False,
    loss: Literal["mean", "sum"] | None = None,
    penalty_factors: Mapping[str, float] | None = None,
    groups: Sequence[Names] | None = None,
    group_weights: Literal["equal", "sqrt_size"] = "equal",
    penalties: float | Iterable[float] | None = None,
    n_penalties: int = 100,
    min_ratio: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    fold_column: str | None = None,
    split: Literal["kfold", "forward"] = "kfold",
    rule: Literal["min", "1se"] = "min",
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    offset: str | Vector | None = None,
) -> pl.DataFrame:
    """Fit the group lasso at the penalty that cross-validation picks.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        intercept: Fit an intercept. It is never penalised.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        standardize: Penalise terms scaled to unit variance. Estimates keep their units.
        loss: 'mean' or 'sum' of the squared errors. Default: 'sum' for ridge, otherwise 'mean'.
        penalty_factors: A map from feature to a multiplier of its penalty; 0 frees it.
        groups: Lists of features that the group lasso keeps or drops together. Others stand alone.
        group_weights: The multiplier of each group's penalty: 'equal' or 'sqrt_size'.
        penalties: The penalties to try.
        n_penalties: How many log-spaced penalties to try.
        min_ratio: Smallest penalty over largest. Default: 1e-3, or 1e-2 with more terms than rows.
        folds: How many random folds. Cross-validation uses 10.
        seed: Picks the random folds.
        fold_column: A column whose values are the folds.
        split: 'kfold', or 'forward' to score each fold of fold_column by a model of the earlier ones.
        rule: 'min' takes the least error, '1se' the largest penalty within one standard error of it.
        family: The loss: 'gaussian' for squared errors, 'binomial' for yes/no, 'poisson' for counts.
        offset: A column that enters with a coefficient of 1.

    Returns:
        The model: a row per term, with any keys and term, estimate, penalty, dual_gap, n_obs,
        n_dropped, r2, status, feature, level, fill, cv_mse, cv_se.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.group_lasso_cv(df, "y", groups=[["x1", "x2"]])
    """

def corr_matrix(
    source: Table | Array,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    weights: str | Vector | None = None,
    by: Names | None = None,
    device: str = "auto",
) -> pl.DataFrame:
    """Correlate every pair of numeric columns.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.

    Returns:
        A row per ordered pair, with any keys and feature_a, feature_b, corr, p_value, n_obs.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.corr_matrix(df, exclude="y")
    """

def cov_matrix(
    source: Table | Array,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    weights: str | Vector | None = None,
    by: Names | None = None,
    device: str = "auto",
) -> pl.DataFrame:
    """Find the covariances of the numeric columns.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.

    Returns:
        A row per ordered pair, with any keys and feature_a, feature_b, cov, n_obs.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.cov_matrix(df, exclude="y")
    """

def vif(
    source: Table | Array | Moments,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    weights: str | Vector | None = None,
    by: Names | None = None,
    device: str = "auto",
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
) -> pl.DataFrame:
    """Find each term's variance inflation factor.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.

    Returns:
        A row per term, with any keys and term, vif.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.vif(df, exclude="y")
    """

def predict(
    source: Table | Array,
    model: Table,
    *,
    output: str = "prediction",
    interval: Literal["confidence", "prediction"] | None = None,
    confidence: float = 0.95,
    targets: Names | None = None,
) -> pl.DataFrame:
    """Add a model's prediction to each row.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        model: The result of a fit, as any table.
        output: The name of the new column.
        interval: Add a 'confidence' interval for the mean, or a 'prediction' one for a new row.
        confidence: The level of the intervals.
        targets: Which of a model's several targets to predict. SQL needs this list.

    Returns:
        The source's rows and columns, and the predictions.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.predict(df, duckreg.ols(df, "y"))
    """

def score(
    source: Table | Array, target: Names | Vector, model: Table, *, by: Names | None = None
) -> pl.DataFrame:
    """Measure a model's errors on these rows.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        model: The result of a fit, as any table.
        by: Key columns: one result per distinct key.

    Returns:
        A row per model, slice and step, with any keys and n_obs, r2, rmse, mae.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.score(df, "y", duckreg.ols(df, "y"))
    """

def importance(source: Table | Array, target: Names | Vector, model: Table) -> pl.DataFrame:
    """Measure how much the loss rises on these rows without each feature.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        model: The result of a fit, as any table.

    Returns:
        A row per feature, the most important first, with any keys and feature, importance,
        n_obs.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.importance(df, "y", duckreg.ols(df, "y"))
    """

def wald_test(
    source: Table | Array, hypotheses: Names, *, confidence: float = 0.95
) -> pl.DataFrame:
    """Test linear hypotheses about the model that is the source.

    Args:
        source: The result of a fit, as any table.
        hypotheses: Linear equations in the model's terms, such as 'a = 2 * b'.
        confidence: The level of the intervals.

    Returns:
        A row per hypothesis, and one for all together, with any keys and hypothesis, estimate,
        std_error, statistic, p_value, conf_low, conf_high.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.wald_test(duckreg.ols(df, "y", covariance=True), ["x1 = x2"])
    """

def rolling(
    source: Table | Array,
    target: Names | Vector,
    features: Columns,
    order_by: str,
    size: int | str | timedelta,
    *,
    by: Names | None = None,
    penalty: float | None = None,
    half_life: float | str | timedelta | None = None,
    weights: str | Vector | None = None,
    intercept: bool = True,
    min_rows: int | None = None,
    forecast: bool = False,
) -> pl.DataFrame:
    """Fit a window that ends at each row.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        order_by: The column that orders the rows, for 'hac' errors or a rolling fit.
        size: The window: a row count, a time span, or 'all' earlier rows.
        by: Key columns: one result per distinct key.
        penalty: The strength λ. 0 is OLS.
        half_life: The rows or time over which a weight halves.
        weights: A column of precision weights. A row of weight 0 is absent.
        intercept: Fit an intercept. It is never penalised.
        min_rows: The fewest complete rows that a window is fitted on.
        forecast: Add each row's prediction by the last window that ends before it.

    Returns:
        A row per source row: its keys, the coefficients and n_obs.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.rolling(df, "y", ["x1"], "x2", 20)
    """

def moments(
    source: Table | Array,
    target: Names | Vector,
    *,
    features: Columns | None = None,
    exclude: Columns | None = None,
    weights: str | Vector | None = None,
    by: Names | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop", "impute", "error"] | None = None,
    device: str = "auto",
    folds: int | None = None,
    seed: int = 0,
    fold_column: str | None = None,
) -> Moments:
    """Scan once, for any number of fits later.

    Args:
        source: A Polars or pandas frame, a DuckDB relation, an Arrow stream or a Dask DataFrame. Or a NumPy
            array or torch tensor, whose columns are x0, x1, …; target, weights and offset may then
            be vectors.
        target: The column to predict, a list of them, or a formula.
        features: Columns to use, in this order. Default: all that have no other role.
        exclude: Columns to leave out.
        weights: A column of precision weights. A row of weight 0 is absent.
        by: Key columns: one result per distinct key.
        categorical: Further columns to treat as categories. They join the features.
        missing: What NULL and NaN do: 'drop' the row, 'impute' the mean or an own level, or 'error'. Default: drop, but refuse to lose over half the rows.
        device: 'auto', 'cpu', 'cuda' or 'cuda:N'.
        folds: How many random folds. Cross-validation uses 10.
        seed: Picks the random folds.
        fold_column: A column whose values are the folds.

    Returns:
        Moments, which can be added, saved and fitted.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> result = duckreg.moments(df, "y")
    """
