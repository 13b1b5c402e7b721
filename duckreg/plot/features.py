"""Tables about features: their importance and their correlations."""

from typing import Any

import numpy as np
import polars as pl

from duckreg.errors import DuckregError
from duckreg.plot import canvas, tables


def importance(result: Any, top: int | None = 30, ax: Any = None) -> Any:
    """A bar for each of the `top` features of `duckreg.importance` (None for all).

    Example:
        >>> ax = duckreg.plot.importance(duckreg.importance(df, "y", duckreg.ols(df, "y")))
    """
    keys, table = tables.read(result, ["feature", "importance"], "importance")
    tables.require_one_group(keys)
    tables.require_distinct(table, "feature")
    table = table.drop_nulls("importance").sort("importance", descending=True, maintain_order=True)
    if table.is_empty():
        raise DuckregError("No feature has an importance to plot. See the n_obs column.")
    shown = table.head(tables.row_count(top, len(table)))
    ax = canvas.axes_of_rows(ax, len(shown))
    ax.barh(range(len(shown)), shown["importance"].to_numpy(), height=0.7)
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    canvas.name_ticks(ax.yaxis, range(len(shown)), shown["feature"])
    ax.locator_params(axis="x", nbins=6)
    ax.set_xlabel("rise in loss when the feature's contribution is set to its mean")
    if len(shown) < len(table):
        canvas.title(ax, [f"The {len(shown):,} most important of {len(table):,} features"])
    return ax


def correlation(result: Any, ax: Any = None) -> Any:
    """A heat map of `corr_matrix`. Beyond 50 columns only some are named.

    Example:
        >>> ax = duckreg.plot.correlation(duckreg.corr_matrix(df))
    """
    keys, table = tables.read(result, ["feature_a", "feature_b", "corr"], "corr_matrix")
    tables.require_one_group(keys)
    sides = [table[side].fill_null("NULL") for side in ("feature_a", "feature_b")]
    names = pl.concat(sides).unique(maintain_order=True)
    rows, columns = (side.cast(pl.Enum(names)).to_physical().to_numpy() for side in sides)
    matrix = np.full((len(names), len(names)), np.nan)
    matrix[rows, columns] = table["corr"].to_numpy()
    places = np.arange(0, len(names), -(-len(names) // 50))
    named = names.gather(places)
    side = 3 + 0.13 * len(places) + 0.06 * max(len(canvas.label(name)) for name in named)
    ax = canvas.axes(ax, side + 1, side)
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    ax.set_facecolor(canvas.GREY)  # shows where there is no correlation
    canvas.name_ticks(ax.xaxis, places, named, rotation=90, fontsize="small")
    canvas.name_ticks(ax.yaxis, places, named, fontsize="small")
    for (row, column), value in np.ndenumerate(matrix if len(names) <= 10 else []):
        colour = "white" if abs(value) > 0.6 else "black"
        shown = "" if np.isnan(value) else f"{value:.2f}"
        ax.text(column, row, shown, ha="center", va="center", color=colour, size="x-small")
    ax.figure.colorbar(image, ax=ax, label="correlation", shrink=0.8)
    return ax
