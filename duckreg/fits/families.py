"""The losses other than squared error. Each is a function of the target and a linear score."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from duckreg.kernels import likelihood

# A Newton step that is this short leaves only rounding.
_LAST_STEP = 1e-7


class ConstantStep(NamedTuple):
    step: np.ndarray  # to add to every score
    fall: np.ndarray  # of the deviance
    last: np.ndarray  # whether it reaches the minimum


class Family(ABC):
    """Its `deviance` must be smooth and convex in the score."""

    name: str
    code: int  # selects its loss, slope and curvature in the row kernel
    perfect: float  # a held-out deviance under this share of the null model's needs no lowering
    sql_mean: str  # DuckDB's form of `mean`, with {} for the score

    @abstractmethod
    def mean(self, score: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def polars_mean(self, score: pl.Expr) -> pl.Expr: ...

    @abstractmethod
    def score(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of `mean`."""

    def constant_step(self, residual: np.ndarray, variance: np.ndarray) -> ConstantStep:
        """From the sums of the residuals and of the variances."""
        step = residual / variance
        return ConstantStep(step, residual * step, np.abs(step) <= _LAST_STEP)

    @abstractmethod
    def deviance(self, target: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Of each row."""

    @abstractmethod
    def allows(self, target: np.ndarray) -> np.ndarray:
        """Whether each value can be a target."""

    wanted: str  # those values, in words


class Binomial(Family):
    name, wanted = "binomial", "true or false, 0 or 1, or text with two levels"
    sql_mean = "(1 / (1 + exp(- {})))"
    code, perfect = likelihood.BINOMIAL, 1e-6

    def mean(self, score: np.ndarray) -> np.ndarray:
        return special.expit(score)

    def polars_mean(self, score: pl.Expr) -> pl.Expr:
        return 1 / (1 + (-score).exp())

    def score(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean)

    def deviance(self, target: np.ndarray, score: np.ndarray) -> np.ndarray:
        return -2 * special.log_expit(score * (2 * target - 1))

    def allows(self, target: np.ndarray) -> np.ndarray:
        return (target == 0) | (target == 1)


class Poisson(Family):
    name, wanted = "poisson", "at least 0"
    sql_mean = "exp({})"
    code, perfect = likelihood.POISSON, 1e-14

    def mean(self, score: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(score)

    def polars_mean(self, score: pl.Expr) -> pl.Expr:
        return score.exp()

    def score(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def constant_step(self, residual: np.ndarray, variance: np.ndarray) -> ConstantStep:
        step = np.log1p(residual / variance)  # exact, though a long one cancels digits
        return ConstantStep(step, 2 * ((residual + variance) * step - residual), np.abs(step) <= 2)

    def deviance(self, target: np.ndarray, score: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            miss = np.log(target) - score  # in these terms nothing cancels where the fit is close
            return 2 * np.where(target > 0, target * (miss + np.expm1(-miss)), self.mean(score))

    def allows(self, target: np.ndarray) -> np.ndarray:
        return target >= 0


FAMILIES = {family.name: family for family in (Binomial(), Poisson())}
