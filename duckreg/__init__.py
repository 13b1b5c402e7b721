"""Regularised regression where the data already is: DuckDB SQL, Polars and Arrow.

Importing this package adds the `regreg` namespace to Polars, and its native functions to every
DuckDB database that is opened afterwards. torch and Numba load on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from duckreg import plot
from duckreg.errors import DuckregError
from duckreg.frontends.jupysql import jupysql
from duckreg.frontends.polars.namespaces import regreg
from duckreg.frontends.python.api import devices, predict_partitions, to_polars, to_sql
from duckreg.frontends.python.functions import (
    corr_matrix,
    cov_matrix,
    elastic_net,
    elastic_net_cv,
    elastic_net_path,
    group_lasso,
    group_lasso_cv,
    group_lasso_path,
    importance,
    lasso,
    lasso_cv,
    lasso_path,
    logistic,
    moments,
    ols,
    ols_summary,
    poisson,
    predict,
    ridge,
    ridge_cv,
    ridge_path,
    rolling,
    score,
    vif,
    wald_test,
)
from duckreg.frontends.sql.native import extension
from duckreg.frontends.sql.register import register

__all__ = [
    "DuckregError", "Moments", "corr_matrix", "cov_matrix", "devices", "elastic_net",
    "elastic_net_cv", "elastic_net_path", "group_lasso", "group_lasso_cv", "group_lasso_path",
    "importance", "jupysql", "lasso", "lasso_cv", "lasso_path", "logistic", "moments", "ols",
    "ols_summary", "plot", "poisson", "predict", "predict_partitions", "register", "regreg",
    "ridge", "ridge_cv", "ridge_path", "rolling", "score", "to_polars", "to_sql",
    "vif", "wald_test",
]  # fmt: skip

extension.install()

if TYPE_CHECKING:  # which must not see `__getattr__`, or it would accept any name
    from duckreg.frontends.python.moments import Moments
else:

    def __getattr__(name: str) -> Any:
        if name == "Moments":
            from duckreg.frontends.python.moments import Moments

            return Moments
        if name == "sklearn":
            return importlib.import_module("duckreg.sklearn")
        raise AttributeError(f"module 'duckreg' has no attribute {name!r}")
