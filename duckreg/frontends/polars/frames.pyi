# Written by `make generate` from duckreg/request. Do not edit.

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import polars as pl

from duckreg.frontends.python import functions

_P = ParamSpec("_P")
_R = TypeVar("_R")

def _method(
    function: Callable[Concatenate[Any, _P], _R],
) -> Callable[Concatenate[FrameNamespace, _P], _R]: ...

class FrameNamespace:
    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None: ...
    ols = _method(functions.ols)
    ols_summary = _method(functions.ols_summary)
    logistic = _method(functions.logistic)
    poisson = _method(functions.poisson)
    ridge = _method(functions.ridge)
    ridge_path = _method(functions.ridge_path)
    ridge_cv = _method(functions.ridge_cv)
    lasso = _method(functions.lasso)
    lasso_path = _method(functions.lasso_path)
    lasso_cv = _method(functions.lasso_cv)
    elastic_net = _method(functions.elastic_net)
    elastic_net_path = _method(functions.elastic_net_path)
    elastic_net_cv = _method(functions.elastic_net_cv)
    group_lasso = _method(functions.group_lasso)
    group_lasso_path = _method(functions.group_lasso_path)
    group_lasso_cv = _method(functions.group_lasso_cv)
    corr_matrix = _method(functions.corr_matrix)
    cov_matrix = _method(functions.cov_matrix)
    vif = _method(functions.vif)
    predict = _method(functions.predict)
    score = _method(functions.score)
    importance = _method(functions.importance)
    wald_test = _method(functions.wald_test)
    rolling = _method(functions.rolling)
    moments = _method(functions.moments)
