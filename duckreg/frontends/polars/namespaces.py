"""Give Polars' frames and expressions their `regreg` attribute."""

from typing import overload

import polars as pl

from duckreg.frontends.polars.expressions import ExpressionNamespace
from duckreg.frontends.polars.frames import FrameNamespace

pl.api.register_expr_namespace("regreg")(ExpressionNamespace)
pl.api.register_dataframe_namespace("regreg")(FrameNamespace)
pl.api.register_lazyframe_namespace("regreg")(FrameNamespace)


@overload
def regreg(owner: pl.Expr) -> ExpressionNamespace: ...
@overload
def regreg(owner: pl.DataFrame | pl.LazyFrame) -> FrameNamespace: ...
def regreg(owner: pl.Expr | pl.DataFrame | pl.LazyFrame) -> ExpressionNamespace | FrameNamespace:
    """`owner.regreg` for type checkers, which Polars cannot tell of an added attribute.

    Example:
        >>> model = duckreg.regreg(df).ridge("y", 10)
    """
    return ExpressionNamespace(owner) if isinstance(owner, pl.Expr) else FrameNamespace(owner)
