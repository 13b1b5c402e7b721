"""A model's estimates: all the terms of one group, or one term in all groups."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from duckreg.errors import DuckregError, suggestion
from duckreg.plot import canvas, tables
from duckreg.plot.spreads import MEASURE, spreads
from duckreg.terms.definitions import Definition

_MOST_NAMED_GROUPS = 40
_MOST_GROUPS = 1000
_INTERVAL = ("estimate", "conf_low", "conf_high")


class _Ranking(NamedTuple):
    shown: pl.DataFrame  # in order, with the `factor` that turns an estimate into the measure
    measure: str | None  # None if the table allows none
    order: str
    numbers: int = 0  # how many come before the levels, where those are kept apart


def coefficients(
    fit: Any, top: int | None = 30, ax: Any = None, *, source: Any = None, raw: bool = False
) -> Any:
    """The `top` terms of a fit (None for all), with intervals if it has them.

    With the `source` of the fit, terms are ranked by how far they move its predictions. Without,
    numbers are ranked by their t statistics if the fit has any, and levels follow them unranked.
    Estimates are drawn on the scale of that measure, or in their own units if `raw`.

    Example:
        >>> ax = duckreg.plot.coefficients(duckreg.ols(df, "y"))
        >>> ax = duckreg.plot.coefficients(duckreg.lasso(df, "y", 0.1), source=df)
    """
    keys, model = tables.read(fit, ["term", "estimate"], "a fit")
    tables.require_one_group(keys, ", or use duckreg.plot.groups")
    tables.require_one_step(model)
    tables.require_distinct(model, "term")
    model = tables.with_defaults(model)
    terms = tables.estimated_terms(model)
    count = tables.row_count(top, len(terms))
    if source is None:
        shown, measure, order, numbers = _rank_by_table(terms, count)
    else:
        terms = tables.estimated_terms(model.with_columns(factor=spreads(keys, model, source)))
        shown, measure, order, numbers = _rank_by_spread(terms, count)

    scaled = measure is not None and not raw
    drawn = shown.select(pl.col(_INTERVAL) * (pl.col("factor") if scaled else 1))
    ax = canvas.axes_of_rows(ax, len(shown), width=8.5)
    _draw_intervals(ax, drawn, np.arange(len(shown)))
    canvas.name_ticks(ax.yaxis, range(len(shown)), shown["term"])
    ax.grid(axis="y", color="0.93")
    if 0 < numbers < len(shown):
        ax.axhline(numbers - 0.5, color=canvas.GREY, linewidth=0.8, linestyle=":")
    ax.set_xlabel(measure if scaled else canvas.RAW)
    _write_estimates(ax, shown)
    part = f"{len(shown):,} of {len(terms):,} terms" if len(shown) < len(terms) else ""
    canvas.title(ax, [part, order])
    return ax


def _rank_by_spread(terms: pl.DataFrame, count: int) -> _Ranking:
    size = (pl.col("estimate") * pl.col("factor")).abs()
    shown = terms.sort(size, descending=True, maintain_order=True).head(count)
    return _Ranking(shown, MEASURE, "Ranked by how far each moves the predictions")


def _has_level(terms: pl.DataFrame) -> pl.Series:
    """A date's `level` is its unit, and a missing level's is NULL, so that column cannot say."""
    rows = terms.select("term", "feature", "definition").iter_rows()
    return pl.Series(
        bool(Definition.from_json(text).levels) if text else feature not in (term, None)
        for term, feature, text in rows
    )


def _rank_by_table(terms: pl.DataFrame, count: int) -> _Ranking:
    """Levels are never ranked: one odd row gives a great t to its level, or to all the others."""
    has_errors = terms["std_error"].is_not_null().any()
    error = pl.when(pl.col("std_error") > 0).then("std_error")
    terms = terms.with_columns(factor=1 / error, has_level=_has_level(terms)).with_row_index(
        "place"
    )
    size = (pl.col("estimate") / error).abs() if has_errors else pl.col("estimate") != 0
    # Of too many levels, prefer those with many rows, which their errors betray. A slope within a
    # level has its own units, so it is compared with its fellows alone.
    units = pl.when(pl.col("definition").is_not_null()).then("feature")
    support = error.min().over(units) / error if has_errors else pl.lit(True)

    def best(is_level: bool, measure: pl.Expr) -> pl.DataFrame:
        own = terms.filter(has_level=is_level).with_columns(size=measure)
        return own.sort("size", descending=True, nulls_last=True, maintain_order=True)

    numbers, levels = best(False, size), best(True, size * support if has_errors else size)
    if not has_errors and len(terms) > count and terms["estimate"].abs().max():
        numbers, levels = numbers.filter("size"), levels.filter("size")
    numbers = numbers.head(count - min(len(levels), count // 3))
    levels = levels.head(count - len(numbers)).sort("place")
    shown = pl.concat([numbers if has_errors else numbers.sort("place"), levels])
    if not has_errors or numbers.is_empty():
        order = "Not ranked: pass source to rank them"
    elif levels.is_empty():
        order = "Ranked by the size of t"
    else:
        order = "Numbers by the size of t, then levels; pass source to rank all"
    measure = "t statistic: estimate / standard error" if has_errors else None
    return _Ranking(shown, measure, order, len(numbers))


def _draw_intervals(ax: Any, drawn: pl.DataFrame, places: np.ndarray, dense: bool = False) -> None:
    estimates, low, high = (drawn[name].to_numpy() for name in _INTERVAL)
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    if not np.isnan(low).all():
        ax.hlines(places, low, high, **({"linewidth": 0.6, "alpha": 0.3} if dense else {}))
    # A hollow dot lacks the interval that others have, and must not pass for a precise one.
    hollow = np.isnan(low) & ~np.isnan(low).all()
    faces = np.where(hollow, "white", "C0")
    ax.scatter(estimates, places, s=4 if dense else 16, c=faces, edgecolors="C0", zorder=2)


def _write_estimates(ax: Any, shown: pl.DataFrame) -> None:
    """In the right margin, since the axis has another scale, or one that hides the small ones."""
    texts = [canvas.number(estimate) for estimate in shown["estimate"]]
    margin = ax.secondary_yaxis("right")
    margin.set_yticks(range(len(shown)), texts, fontsize="small", color=canvas.DARK)
    margin.tick_params(length=0)
    margin.set_ylabel("estimate", fontsize="small", color=canvas.DARK)


def groups(fit: Any, term: str, ax: Any = None, *, sort: bool = True) -> Any:
    """One term's estimate in each group of a fit with `by`, with intervals if it has them.

    The groups are in order of estimate, or as in the table if not `sort`.

    Example:
        >>> grouped = df.with_columns(shop=pl.int_range(pl.len()) % 4)
        >>> ax = duckreg.plot.groups(duckreg.ols(grouped, "y", by="shop"), "x1")
    """
    keys, model = tables.read(fit, ["term", "estimate"], "a fit with by")
    if not keys.width:
        raise DuckregError("This fit has no groups. Fit with by, or use duckreg.plot.coefficients.")
    tables.require_one_step(model)
    for key in keys if keys.width > 1 else ():
        if tables.is_target(key, model):  # whose estimates are in units of their own
            tables.require_one_group(key.to_frame())
    model = tables.with_defaults(model).with_columns(tables.group_of_row(keys))
    model = model.with_row_index("place")
    own = _rows_of_term(model, term)
    estimated = own.drop_nulls("estimate").filter(pl.col("status").ne_missing("reference"))
    if estimated.is_empty():
        raise DuckregError(f"No group has an estimate for {term!r}. See the status column.")
    comparable = _with_commonest_reference(estimated, model)
    ordered = comparable.sort("estimate", maintain_order=True) if sort else comparable
    places = _thinned(ordered["estimate"].to_numpy())
    dense = len(ordered) > _MOST_NAMED_GROUPS
    named = canvas.evenly(len(ordered), _MOST_NAMED_GROUPS // 2) if dense else places
    places = np.union1d(places, named)

    ax = canvas.axes_of_rows(ax, min(len(ordered), 25) if dense else len(ordered))
    _draw_intervals(ax, ordered[places], places, dense)
    if dense:
        ax.set_ylim(1.02 * len(ordered), -0.02 * len(ordered))
        _frame_estimates(ax, ordered)
    rows = keys[ordered["place"].gather(named)].iter_rows()
    names = (", ".join("NULL" if value is None else str(value) for value in row) for row in rows)
    canvas.name_ticks(ax.yaxis, named, names)
    ax.set_xlabel(f"estimate of {canvas.label(term)}", **canvas.LITERAL)
    ax.set_ylabel(canvas.label(", ".join(keys.columns)), **canvas.LITERAL)
    notes = {
        "groups, of which some are named": len(ordered) * dense,
        "are drawn, the extremes among them": len(places) * (len(places) < len(ordered)),
        "without an estimate left out": model["group"].n_unique() - len(estimated),
        "with another reference level left out": len(estimated) - len(comparable),
    }
    canvas.title(ax, (f"{count:,} {what}" for what, count in notes.items() if count))
    return ax


def _rows_of_term(model: pl.DataFrame, term: Any) -> pl.DataFrame:
    if not isinstance(term, str):
        raise DuckregError(f"term must be the name of one term, but got {type(term).__name__}.")
    own = model.filter(pl.col("term") == pl.lit(term))
    if own.is_empty():
        known = model["term"].drop_nulls().unique(maintain_order=True)
        raise DuckregError(f"The fit has no term {term!r}. {suggestion(term, known)}")
    tables.require_distinct(own, "term", "group")
    return own


def _with_commonest_reference(own: pl.DataFrame, model: pl.DataFrame) -> pl.DataFrame:
    """A group that lacks the usual reference level measures its other levels from another one."""
    is_fellow = pl.col("feature") == pl.lit(own["feature"][0], pl.String)
    references = model.filter(is_fellow, status="reference").group_by("group")
    named = references.agg(reference=pl.col("term").sort().str.join("\n"))
    own = own.join(named, "group", "left", maintain_order="left")
    counts = own.group_by("reference", maintain_order=True).len()
    commonest = counts["reference"][counts["len"].arg_max() or 0]
    return own.filter(own["reference"].eq_missing(commonest))


def _thinned(estimates: np.ndarray) -> np.ndarray:
    """The places to draw: more lines than pixels would be a solid block."""
    order, ends = np.argsort(estimates), _MOST_GROUPS // 20
    return np.union1d(canvas.evenly(len(order), _MOST_GROUPS), [*order[:ends], *order[-ends:]])


def _frame_estimates(ax: Any, shown: pl.DataFrame) -> None:
    """The interval of a tiny group may run off the edge, or it would squeeze all the others."""
    estimates = shown["estimate"].to_numpy()
    width = shown.select((pl.col("conf_high") - pl.col("conf_low")).median()).item()
    if width:
        pad = max(width, 0.05 * np.ptp(estimates))
        ax.set_xlim(estimates.min() - pad, estimates.max() + pad)
