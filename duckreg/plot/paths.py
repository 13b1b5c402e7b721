"""A path: its estimates and its held-out error, against the penalty."""

from typing import Any

import numpy as np
import polars as pl

from duckreg.errors import DuckregError
from duckreg.plot import canvas, tables
from duckreg.plot.spreads import MEASURE, spreads

_HELD_OUT = {"cv_mse": "mean squared error", "cv_deviance": "mean deviance"}
_PATH = ("term", "penalty", "step")


def _positive_penalties(table: pl.DataFrame) -> pl.DataFrame:
    shown = table.filter(pl.col("penalty") > 0).sort("step", maintain_order=True)
    if shown.is_empty():
        raise DuckregError("The path has no penalty above 0 to put on a logarithmic axis.")
    return shown


def _penalty_axis(ax: Any, label: str, has_zero: bool) -> None:
    ax.set(
        xscale="log", xlabel="penalty (falling)" + "; 0 is off the axis" * has_zero, ylabel=label
    )
    ax.xaxis.set_inverted(True)


def path(
    result: Any, top: int | None = 10, ax: Any = None, *, source: Any = None, raw: bool = False
) -> Any:
    """Each estimate against the penalty, with `top` of the terms named.

    With the `source` of the fit, those are the terms that move its predictions most, and that
    measure is drawn. Without, they are the first to leave 0, and each estimate is drawn as a share
    of its own greatest size. `raw` draws the estimates in their own units.

    Example:
        >>> ax = duckreg.plot.path(duckreg.lasso_path(df, "y", standardize=True), source=df)
    """
    keys, table = tables.read(result, [*_PATH, "estimate"], "a _path function")
    tables.require_one_group(keys)
    tables.require_distinct(table, "term", "step")
    has_zero = bool((table["penalty"] == 0).any())
    table = _positive_penalties(tables.with_defaults(table))
    identity = ["term", "feature", "level"]
    peaks = table.with_columns(pl.col("estimate").abs().max().over(identity))
    peaks = peaks.unique(identity, keep="last", maintain_order=True)
    tables.estimated_terms(peaks)
    factors = 1 / peaks["estimate"] if source is None else spreads(keys, peaks, source)
    peaks = peaks.select(*identity, peak="estimate", factor=factors)
    lines = tables.estimated_terms(table).group_by(identity, maintain_order=True)
    found = lines.agg("penalty", "estimate").join(
        peaks.filter(pl.col("peak") > 0), identity, nulls_equal=True, maintain_order="left"
    )
    if found.is_empty():
        raise DuckregError("Every estimate on this path is 0. Give it smaller penalties.")
    count = tables.row_count(top, len(found))
    if source is None:
        found, order = _by_entry(found, count)
        measure = "estimate / its own greatest size"
    else:
        found = found.sort(pl.col("peak") * pl.col("factor"), descending=True, maintain_order=True)
        order, measure = "greatest first", MEASURE

    curves = [
        np.column_stack([penalties, np.multiply(estimates, 1 if raw else factor)])
        for penalties, estimates, factor in found.select("penalty", "estimate", "factor").rows()
    ]
    ax = canvas.axes(ax, width=9.0)
    _draw_curves(ax, curves, found["term"].head(count), order)
    _penalty_axis(ax, canvas.RAW if raw else measure, has_zero)
    return ax


def _by_entry(lines: pl.DataFrame, count: int) -> tuple[pl.DataFrame, str]:
    """Of terms that leave 0 at one step, the earlier has come further towards its next value."""
    entries, leads = [], []
    for estimates in lines["estimate"]:
        sizes = np.abs(estimates.to_numpy())
        entry = int((sizes > 0).argmax())
        entries.append(entry)
        leads.append(sizes[entry] / sizes[entry : entry + 2].max())
    if entries.count(0) > min(count, len(lines) - 1):  # as in ridge, where none is ever 0
        return lines, "not ranked:\npass source to rank them"
    return lines[np.lexsort((-np.round(leads, 6), np.array(entries)))], "in order of entry"


def _draw_curves(ax: Any, curves: list[np.ndarray], names: pl.Series, order: str) -> None:
    from matplotlib.collections import LineCollection

    ax.axhline(0, color=canvas.GREY, linewidth=0.8)
    others = LineCollection(curves[len(names) :], colors="0.85", linewidths=0.6, zorder=1)
    ax.add_collection(others)
    styles = ("-", "--", ":")  # for when the ten colours run out
    named = [
        ax.plot(*curve.T, linestyle=styles[k // 10 % 3], marker="o" if len(curve) == 1 else "")[0]
        for k, curve in enumerate(curves[: len(names)])
    ]
    legend = ax.legend(
        named, ["term"] * len(named), title=order, loc="upper left", bbox_to_anchor=(1, 1),
        fontsize="small", title_fontsize="small", alignment="left", frameon=False,
    )  # fmt: skip
    # Named afterwards, since a legend may skip a name that starts with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=canvas.label(name), **canvas.LITERAL)


def cv(result: Any, ax: Any = None) -> Any:
    """The held-out error of a path made with folds, and the choices of both rules.

    Example:
        >>> ax = duckreg.plot.cv(duckreg.lasso_path(df, "y", folds=5))
    """
    from duckreg.fits.validation import choose

    whole = tables.open_table(result).collect()
    loss = next((name for name in _HELD_OUT if name in whole.columns), "cv_mse")
    keys, table = tables.read(whole, [*_PATH, loss, "cv_se"], "a _path function with folds")
    tables.require_one_group(keys)
    tables.require_distinct(table, "term", "step")
    curve = table.unique("step").sort("step")
    if _positive_penalties(curve)[loss].is_null().all():
        raise DuckregError(f"The path has no {loss} to plot. See its status column.")
    penalties, errors, se = (curve[name].to_numpy() for name in ("penalty", loss, "cv_se"))
    drawn = penalties > 0
    ax = canvas.axes(ax)
    ax.fill_between(penalties[drawn], (errors - se)[drawn], (errors + se)[drawn], alpha=0.2, lw=0)
    ax.plot(penalties[drawn], errors[drawn], ".-", markersize=3)
    for rule, style in (("min", "--"), ("1se", ":")):
        (step,) = choose(errors[None], se[None], rule)
        edge = ", the grid's end" if step == len(errors) - 1 else ""
        ax.axvline(
            penalties[step] if drawn[step] else np.nan,
            color=canvas.DARK,
            linestyle=style,
            label=f"{rule}: {penalties[step]:.3g}{edge}",
        )
    _penalty_axis(ax, f"held-out {_HELD_OUT[loss]} ± 1 s.e.", not drawn.all())
    ax.legend()
    return ax
