"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes.

They need the `plot` extra, and take a result as any table: a frame or a DuckDB relation.
"""

from duckreg.plot.estimates import coefficients, groups
from duckreg.plot.features import correlation, importance
from duckreg.plot.paths import cv, path
from duckreg.plot.rows import calibration, predictions, residuals

__all__ = [
    "calibration", "coefficients", "correlation", "cv", "groups", "importance", "path",
    "predictions", "residuals",
]  # fmt: skip
