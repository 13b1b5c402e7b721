"""Regularised regression where the data already is: DuckDB SQL, Polars and Arrow.

Importing this package adds the `regreg` namespace to Polars, and its native functions to every
DuckDB database that is opened afterwards. torch and Numba load on first use.
"""

from typing import TYPE_CHECKING, Any

from duckreg import plot
from duckreg.errors import DuckregError
from duckreg.frontends import polars_expressions, polars_frames  # noqa: F401
from duckreg.frontends.jupysql import jupysql
from duckreg.frontends.python.api import devices, public_function, to_sql
from duckreg.frontends.sql.native import extension
from duckreg.frontends.sql.register import register

if TYPE_CHECKING:
    from duckreg.frontends.python.moments import Moments

extension.install()

ols = public_function("ols")
ols_summary = public_function("ols_summary")
ridge = public_function("ridge")
ridge_path = public_function("ridge_path")
ridge_cv = public_function("ridge_cv")
lasso = public_function("lasso")
lasso_path = public_function("lasso_path")
lasso_cv = public_function("lasso_cv")
elastic_net = public_function("elastic_net")
elastic_net_path = public_function("elastic_net_path")
elastic_net_cv = public_function("elastic_net_cv")
group_lasso = public_function("group_lasso")
group_lasso_path = public_function("group_lasso_path")
group_lasso_cv = public_function("group_lasso_cv")
corr_matrix = public_function("corr_matrix")
cov_matrix = public_function("cov_matrix")
vif = public_function("vif")
predict = public_function("predict")
score = public_function("score")
rolling = public_function("rolling")
moments = public_function("moments")

__all__ = [
    "DuckregError", "Moments", "corr_matrix", "cov_matrix", "devices", "elastic_net",
    "elastic_net_cv", "elastic_net_path", "group_lasso", "group_lasso_cv", "group_lasso_path",
    "jupysql", "lasso", "lasso_cv", "lasso_path", "moments", "ols", "ols_summary", "plot",
    "predict", "register", "ridge", "ridge_cv", "ridge_path", "rolling", "score", "to_sql", "vif",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "Moments":
        from duckreg.frontends.python.moments import Moments

        return Moments
    raise AttributeError(f"module 'duckreg' has no attribute {name!r}")
