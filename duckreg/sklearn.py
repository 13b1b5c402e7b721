"""scikit-learn estimators over duckreg's functions. `import duckreg` does not load this module."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
import polars as pl

from duckreg.errors import DuckregError, import_extra
from duckreg.frontends.python import functions
from duckreg.frontends.python.arrays import ArraySource
from duckreg.limits import MAX_PENALTIES
from duckreg.request import values

import_extra("sklearn", "sklearn")  # which says how to install it

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.model_selection import check_cv  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = [
    "ElasticNet", "ElasticNetCV", "GroupLasso", "GroupLassoCV", "Lasso", "LassoCV",
    "LinearRegression", "Ridge", "RidgeCV",
]  # fmt: skip

Groups = Sequence[Sequence[int]] | None
Alphas = int | Sequence[float] | np.ndarray
GroupWeights = Literal["equal", "sqrt_size"]

# Ridge's grid ends at a thousandth of the least eigenvalue. At this share of that, it shrinks
# nothing by more than rounding does.
_NEGLIGIBLE = 1e-11


class _Linear(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A subclass names its function, and has a parameter for each option that it passes on."""

    _function: ClassVar[str]
    fit_intercept: bool
    coef_: np.ndarray
    model_: pl.DataFrame

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Set `coef_`, `intercept_`, and `model_`, which is duckreg's table.

        Returns:
            This estimator.

        Raises:
            ValueError: For gaps or a wrong shape, by scikit-learn's checks, and as a
                `DuckregError` for a bad parameter or a fit that fails.
        """
        X, y = _unmasked(X), _unmasked(y)
        several = isinstance(self, MultiOutputMixin)
        X, y = validate_data(self, X, y, y_numeric=True, multi_output=several)
        options = self._options() | {"intercept": values.flag("fit_intercept", self.fit_intercept)}
        if sample_weight is not None:
            options["weights"] = _weights(sample_weight, len(y))
        self.model_ = self._solve(X, y, options)
        targets = [self.model_]
        if y.ndim == 2:
            found = self.model_.partition_by("target", as_dict=True)
            targets = [found[(f"y{k}",)] for k in range(y.shape[1])]
        # An aliased feature has no estimate, and adds nothing to a prediction.
        estimates = np.array([own["estimate"].fill_null(0.0).to_numpy() for own in targets])
        if not self.fit_intercept:
            estimates = np.c_[np.zeros(len(targets)), estimates]
        estimates = estimates if y.ndim == 2 else estimates[0]
        self.coef_, self.intercept_ = estimates[..., 1:], estimates.T[0]
        if len(targets) == 1 and not isinstance(self, LinearRegression):  # as in scikit-learn
            self.coef_ = self.coef_.ravel()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """A value for each row of X, or a row of them for several targets."""
        check_is_fitted(self)
        return validate_data(self, _unmasked(X), reset=False) @ self.coef_.T + self.intercept_

    def _options(self) -> dict[str, Any]:
        given = self.get_params(deep=False)
        shared = ("device", "l1_ratio", "group_weights")
        options = {name: given[name] for name in shared if name in given}
        if "alpha" in given:
            options["penalty"] = values.non_negative("alpha", given["alpha"])
        if "positive" in given:
            options["positive"] = values.flag("positive", given["positive"])
        if given.get("groups") is not None:
            options["groups"] = _named_groups(given["groups"], self.n_features_in_)
        return options

    def _solve(self, X: Any, y: np.ndarray, options: dict[str, Any]) -> pl.DataFrame:
        return getattr(functions, self._function)(X, y, **options)


def _unmasked(array: Any) -> Any:
    """scikit-learn's checks refuse NaN, but would use the values under a mask."""
    return array.astype(np.float64).filled(np.nan) if np.ma.is_masked(array) else array


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    weights = np.asarray(_unmasked(sample_weight), np.float64)
    if not np.isfinite(weights).all() or not weights.any():
        raise DuckregError("sample_weight must be finite, and the weights cannot all be zero.")
    return np.full(rows, weights) if weights.ndim == 0 else weights


def _named_groups(groups: Any, width: int) -> list[list[str]]:
    def is_group(group: Any) -> bool:
        return isinstance(group, Iterable) and all(
            isinstance(j, Integral) and 0 <= int(j) < width for j in group
        )

    if not isinstance(groups, Iterable) or not all(map(is_group, groups)):
        values.refuse("groups", f"lists of column numbers from 0 to {width - 1}", groups)
    return [[f"x{j}" for j in group] for group in groups]


class LinearRegression(MultiOutputMixin, _Linear):  # type: ignore[misc]
    """Least squares. With fewer rows than terms, the shortest coefficients that fit."""

    _function = "ols"

    def __init__(
        self, *, fit_intercept: bool = True, positive: bool = False, device: str = "auto"
    ) -> None:
        self.fit_intercept, self.positive, self.device = fit_intercept, positive, device

    def _solve(self, X: Any, y: np.ndarray, options: dict[str, Any]) -> pl.DataFrame:
        rows = np.count_nonzero(options["weights"]) if "weights" in options else len(y)
        if rows < self.n_features_in_ + self.fit_intercept:
            ends = functions.ridge_path(X, y, n_penalties=2, **options)["penalty"].to_numpy()
            return functions.ridge(X, y, ends.min() * _NEGLIGIBLE, **options)
        return super()._solve(X, y, options)


class _OnePenalty(MultiOutputMixin, _Linear):  # type: ignore[misc]
    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        device: str = "auto",
    ) -> None:
        self.alpha, self.fit_intercept = alpha, fit_intercept
        self.positive, self.device = positive, device


class Ridge(_OnePenalty):
    """Minimises RSS + alpha ‖w‖₂²."""

    _function = "ridge"


class Lasso(_OnePenalty):
    """Minimises RSS / 2n + alpha ‖w‖₁."""

    _function = "lasso"


class ElasticNet(_OnePenalty):
    """Minimises RSS / 2n + alpha (l1_ratio ‖w‖₁ + (1 − l1_ratio) ‖w‖₂² / 2)."""

    _function = "elastic_net"

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        positive: bool = False,
        device: str = "auto",
    ) -> None:
        super().__init__(alpha, fit_intercept=fit_intercept, positive=positive, device=device)
        self.l1_ratio = l1_ratio


class GroupLasso(MultiOutputMixin, _Linear):  # type: ignore[misc]
    """Minimises RSS / 2n + alpha Σ ‖w_g‖₂. `groups` lists column numbers; others stand alone."""

    _function = "group_lasso"

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        groups: Groups = None,
        group_weights: GroupWeights = "equal",
        fit_intercept: bool = True,
        device: str = "auto",
    ) -> None:
        self.alpha, self.groups, self.group_weights = alpha, groups, group_weights
        self.fit_intercept, self.device = fit_intercept, device


class _CrossValidated(_Linear):
    """Also sets `alpha_`."""

    alphas: Alphas
    alpha_: float
    cv: Any

    def _solve(self, X: Any, y: np.ndarray, options: dict[str, Any]) -> pl.DataFrame:
        if isinstance(self.alphas, Integral):
            options["n_penalties"] = values.whole(1, MAX_PENALTIES)("alphas", self.alphas)
            if hasattr(self, "eps"):
                options["min_ratio"] = values.proper_share("eps", self.eps)
        else:
            listed = values.list_of(values.non_negative, MAX_PENALTIES)
            options["penalties"] = listed("alphas", self.alphas)
        folds, options["split"] = _folds(list(check_cv(self.cv).split(X, y)), len(y))
        source = ArraySource(X)
        options["fold_column"] = source.add("fold", folds, "cv")
        model = super()._solve(source, y, options)
        self.alpha_ = model["penalty"][0]
        if "l1_ratio" in options:
            self.l1_ratio_ = model["l1_ratio"][0]
        return model


def _folds(splits: list[tuple[np.ndarray, np.ndarray]], rows: int) -> tuple[np.ndarray, str]:
    """Each row's fold, and the `split` that makes these training sets of them."""
    folds, everything = np.full(rows, -1), np.arange(rows)
    for k, (_, held_out) in enumerate(splits):
        folds[held_out] = k

    def trains_on(rule: np.ufunc) -> bool:
        return all(
            np.array_equal(np.sort(everything[held_out]), everything[folds == k])
            and np.array_equal(np.sort(everything[training]), everything[rule(folds, k)])
            for k, (training, held_out) in enumerate(splits)
        )

    if (folds >= 0).all() and trains_on(np.not_equal):
        return folds, "kfold"
    if trains_on(np.less):
        return folds, "forward"
    raise DuckregError(
        "cv must hold out each row once, as KFold does, or train on all earlier folds, as "
        "TimeSeriesSplit does. For other splits, use GridSearchCV."
    )


class RidgeCV(_CrossValidated):
    """`Ridge` at the alpha of least held-out squared error. `cv=None` means five folds."""

    _function = "ridge_cv"

    def __init__(
        self,
        alphas: Alphas = (0.1, 1.0, 10.0),
        *,
        cv: Any = None,
        fit_intercept: bool = True,
        positive: bool = False,
        device: str = "auto",
    ) -> None:
        self.alphas, self.cv, self.fit_intercept = alphas, cv, fit_intercept
        self.positive, self.device = positive, device


class LassoCV(_CrossValidated):
    """`Lasso` at the best of `alphas`: a list, or how many to try down to `eps` of the largest."""

    _function = "lasso_cv"

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Alphas = 100,
        cv: Any = None,
        fit_intercept: bool = True,
        positive: bool = False,
        device: str = "auto",
    ) -> None:
        self.eps, self.alphas, self.cv, self.fit_intercept = eps, alphas, cv, fit_intercept
        self.positive, self.device = positive, device


class ElasticNetCV(_CrossValidated):
    """As `LassoCV`, for `ElasticNet`. Of a list of `l1_ratio`, the best becomes `l1_ratio_`."""

    _function = "elastic_net_cv"

    def __init__(
        self,
        *,
        l1_ratio: float | Sequence[float] = 0.5,
        eps: float = 1e-3,
        alphas: Alphas = 100,
        cv: Any = None,
        fit_intercept: bool = True,
        positive: bool = False,
        device: str = "auto",
    ) -> None:
        self.l1_ratio, self.eps, self.alphas, self.cv = l1_ratio, eps, alphas, cv
        self.fit_intercept, self.positive, self.device = fit_intercept, positive, device


class GroupLassoCV(_CrossValidated):
    """As `LassoCV`, for `GroupLasso`."""

    _function = "group_lasso_cv"

    def __init__(
        self,
        *,
        groups: Groups = None,
        group_weights: GroupWeights = "equal",
        eps: float = 1e-3,
        alphas: Alphas = 100,
        cv: Any = None,
        fit_intercept: bool = True,
        device: str = "auto",
    ) -> None:
        self.groups, self.group_weights, self.eps, self.alphas = groups, group_weights, eps, alphas
        self.cv, self.fit_intercept, self.device = cv, fit_intercept, device
