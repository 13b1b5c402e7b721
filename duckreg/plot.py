"""Pictures of result relations. Each function draws on `ax`, or on a new figure, and returns it.

They need the `plot` extra, and take a result as any table: a frame or a DuckDB relation.
"""

from typing import Any

import numpy as np
import polars as pl

from duckreg.errors import DuckregError, import_extra, listing

_LONGEST_LABEL = 40
_MOST_POINTS = 20_000
_GREY = "0.6"


def _read(result: Any, needed: list[str], made_by: str, first: str | None = None) -> pl.DataFrame:
    """Columns before `first` are keys, of which a picture shows one value."""
    from duckreg.frontends.python.run import as_source

    table = as_source(result, "result").collect()
    if absent := [name for name in needed if name not in table.columns]:
        raise DuckregError(
            f"This plot takes the result of {made_by}, but {listing(absent)} is missing."
        )
    if table.is_empty():
        raise DuckregError("There are no rows to plot.")
    keys = table[:, : table.get_column_index(first)] if first else pl.DataFrame()
    if keys.width and keys.n_unique() > 1:
        raise DuckregError(
            f"The result has several groups. Filter it to one value of {listing(keys.columns)}."
        )
    return table


def _axes(ax: Any, width: float = 7.0, height: float = 4.5) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(width, height), layout="compressed")[1] if ax is None else ax


def _label(name: str) -> str:
    """Cut in the middle, since a level's name comes last. A dollar sign would start a formula."""
    half = _LONGEST_LABEL // 2
    short = name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"
    return short.replace("$", r"\$")


def _terms(table: pl.DataFrame) -> pl.DataFrame:
    """Without the intercept, which would dwarf the rest, and terms that have no estimate."""
    terms = table.filter(pl.col("term") != "(intercept)").drop_nulls("estimate")
    if terms.is_empty():
        raise DuckregError("The result has no estimates to plot. See its status column.")
    return terms


def coefficients(fit: Any, top: int | None = 30, ax: Any = None) -> Any:
    """The `top` estimates of greatest size (None for all), with intervals if the fit has them.

    Example:
        >>> ax = duckreg.plot.coefficients(duckreg.ols(df, "y"))
    """
    terms = _terms(_read(fit, ["term", "estimate"], "a fit", "term"))
    if "step" in terms.columns and terms["step"].n_unique() > 1:
        raise DuckregError("This is a whole path. Keep one step, or use duckreg.plot.path.")
    shown = terms.sort(pl.col("estimate").abs(), descending=True, maintain_order=True)[:top]
    shown, places = shown.sort("estimate", maintain_order=True), np.arange(len(shown))
    ax = _axes(ax, height=1.3 + 0.22 * len(shown))
    ax.axvline(0, color=_GREY, linewidth=0.8)
    if "conf_low" in shown.columns:
        ax.hlines(places, shown["conf_low"].to_numpy(), shown["conf_high"].to_numpy())
    ax.plot(shown["estimate"].to_numpy(), places, "o", markersize=4)
    ax.set_yticks(places, list(map(_label, shown["term"])))
    ax.set(xlabel="estimate", ylim=(-0.7, len(shown) - 0.3))
    ax.grid(axis="y", color="0.93")
    if len(shown) < len(terms):
        ax.set_title(f"The {len(shown)} largest of {len(terms):,} terms")
    return ax


def _positive_penalties(table: pl.DataFrame) -> pl.DataFrame:
    shown = table.filter(pl.col("penalty") > 0).sort("step", maintain_order=True)
    if shown.is_empty():
        raise DuckregError("The path has no penalty above 0 to put on a logarithmic axis.")
    return shown


def _penalty_axis(ax: Any, label: str) -> None:
    ax.set(xscale="log", xlabel="penalty (falling)", ylabel=label)
    ax.xaxis.set_inverted(True)


def path(result: Any, top: int = 10, ax: Any = None) -> Any:
    """Each estimate against the penalty. The `top` terms that grow largest are named.

    Example:
        >>> ax = duckreg.plot.path(duckreg.lasso_path(df, "y"))
    """
    table = _read(result, ["term", "estimate", "penalty", "step"], "a _path function", "term")
    terms = _positive_penalties(_terms(table)).group_by("term", maintain_order=True)
    lines = terms.agg("penalty", "estimate", size=pl.col("estimate").abs().max())
    lines = lines.filter(pl.col("size") > 0).sort("size", descending=True, maintain_order=True)
    ax = _axes(ax, width=9.0)
    ax.axhline(0, color=_GREY, linewidth=0.8)
    for _, penalties, estimates, _ in lines[top:].rows():
        ax.plot(penalties, estimates, color="0.8", linewidth=0.6)
    named = [ax.plot(penalties, estimates)[0] for _, penalties, estimates, _ in lines[:top].rows()]
    _penalty_axis(ax, "estimate")
    labels = list(map(_label, lines[:top]["term"]))
    ax.legend(
        named, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False
    )
    return ax


def cv(result: Any, ax: Any = None) -> Any:
    """The held-out error of a path made with folds, and the choices of both rules.

    Example:
        >>> ax = duckreg.plot.cv(duckreg.lasso_path(df, "y", folds=5))
    """
    from duckreg.fits.validation import choose

    needed = ["term", "penalty", "step", "cv_mse", "cv_se"]
    table = _positive_penalties(_read(result, needed, "a _path function with folds", "term"))
    curve = table.unique("step", maintain_order=True)
    penalties, mse, se = (curve[name].to_numpy() for name in ("penalty", "cv_mse", "cv_se"))
    ax = _axes(ax)
    ax.fill_between(penalties, mse - se, mse + se, alpha=0.2, linewidth=0)
    ax.plot(penalties, mse, ".-", markersize=3)
    for rule, style in (("min", "--"), ("1se", ":")):
        (step,) = choose(mse[None], se[None], rule)
        edge = ", the grid's end" if step == len(mse) - 1 else ""
        ax.axvline(
            penalties[step],
            color="0.2",
            linestyle=style,
            label=f"{rule}: {penalties[step]:.3g}{edge}",
        )
    _penalty_axis(ax, "held-out mean squared error ± 1 s.e.")
    ax.legend()
    return ax


def correlation(result: Any, ax: Any = None) -> Any:
    """A heat map of `corr_matrix`. Beyond 50 columns only some are named.

    Example:
        >>> ax = duckreg.plot.correlation(duckreg.corr_matrix(df))
    """
    table = _read(result, ["feature_a", "feature_b", "corr"], "corr_matrix", "feature_a")
    names = pl.concat([table["feature_a"], table["feature_b"]]).unique(maintain_order=True)
    rows, columns = (
        table[side].cast(pl.Enum(names)).to_physical() for side in ("feature_a", "feature_b")
    )
    matrix = np.full((len(names), len(names)), np.nan)
    matrix[rows.to_numpy(), columns.to_numpy()] = table["corr"].to_numpy()
    places = np.arange(0, len(names), -(-len(names) // 50))
    labels = list(map(_label, names.gather(places)))
    side = 3 + 0.13 * len(places) + 0.06 * max(map(len, labels))
    ax = _axes(ax, side + 1, side)
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    ax.set_facecolor(_GREY)  # shows where there is no correlation
    ax.set_xticks(places, labels, rotation=90, fontsize="small")
    ax.set_yticks(places, labels, fontsize="small")
    for (row, column), value in np.ndenumerate(matrix if len(names) <= 10 else []):
        colour = "white" if abs(value) > 0.6 else "black"
        shown = "" if np.isnan(value) else f"{value:.2f}"
        ax.text(column, row, shown, ha="center", va="center", color=colour, size="x-small")
    ax.figure.colorbar(image, ax=ax, label="correlation", shrink=0.8)
    return ax


def predictions(result: Any, target: str, output: str = "prediction", ax: Any = None) -> Any:
    """Predicted against actual values, from `predict`. Many rows are shown as a density.

    Example:
        >>> ax = duckreg.plot.predictions(duckreg.predict(df, duckreg.ols(df, "y")), "y")
    """
    table = _read(result, [target, output], "predict")
    both = np.array(
        [table.get_column(name).cast(pl.Float64).to_numpy() for name in (target, output)]
    )
    actual, predicted = both[:, np.isfinite(both).all(0)]
    if not len(actual):
        raise DuckregError(f"No row has both {target!r} and {output!r}.")
    ax = _axes(ax, 5.5, 5.0)
    if len(actual) > _MOST_POINTS:
        cells = ax.hexbin(actual, predicted, gridsize=80, bins="log", mincnt=1)
        ax.figure.colorbar(cells, ax=ax, label="rows")
    else:
        ax.scatter(actual, predicted, s=10, alpha=0.8 if len(actual) < 500 else 0.3, linewidths=0)
    ax.axline((actual.mean(), actual.mean()), slope=1, color="0.2", linewidth=0.8)
    ax.locator_params(nbins=5)
    ax.set(xlabel=f"actual {_label(target)}", ylabel="predicted")
    return ax
