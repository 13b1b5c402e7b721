"""A model's predictions beside what happened, from a result of `predict`."""

from typing import Any

import numpy as np

from duckreg.errors import DuckregError
from duckreg.plot import canvas, outcomes, tables

_MOST_POINTS = 20_000
_CELLS = 100  # of a density, along each axis
_EXTREMES = 100  # rows at each end of each axis that stay points beside a density
_MOST_BINS = 1000
_TAIL = 0.025  # of an interval


def _draw_cloud(ax: Any, x: np.ndarray, y: np.ndarray) -> None:
    """Every row, as a point or in the count of a cell."""
    if len(x) <= _MOST_POINTS:
        ax.scatter(x, y, s=10, alpha=0.8 if len(x) < 500 else 0.4, linewidths=0)
        return
    inner = np.ones(len(x), bool)
    for values in (x, y):
        low, high = np.partition(values, [_EXTREMES, -1 - _EXTREMES])[[_EXTREMES, -1 - _EXTREMES]]
        inner &= (values >= low) & (values <= high)
    ax.scatter(x[~inner], y[~inner], s=10, color="C3", linewidths=0, zorder=2)
    (across, x_edges), (up, y_edges) = _cells(x[inner]), _cells(y[inner])
    counts = np.bincount(up * _CELLS + across, minlength=_CELLS**2).reshape(_CELLS, _CELLS)
    mesh = ax.pcolormesh(
        x_edges, y_edges, np.ma.masked_equal(counts, 0), norm="log", vmin=1, rasterized=True
    )
    ax.use_sticky_edges = False
    ax.figure.colorbar(mesh, ax=ax, label="rows (the most extreme are red points)")


def _cells(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's cell, and the cells' edges."""
    low, span = values.min(), np.ptp(values) or abs(values[0]) or 1.0
    cells = np.minimum((values - low) / span * _CELLS, _CELLS - 1).astype(np.int32)
    return cells, np.linspace(low, low + span, _CELLS + 1)


def _bins(predicted: np.ndarray, count: int) -> np.ndarray:
    """Each row's bin, from 0. Bins have about equal rows, and equal predictions share one."""
    ends = np.quantile(predicted, np.arange(1, count) / count, method="inverted_cdf")
    ends = np.unique(ends[ends < predicted.max()])
    return np.searchsorted(ends, predicted)


def _means(bins: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(bins, values) / np.bincount(bins)


def _draw_diagonal(ax: Any, through: float) -> None:
    ax.axline((through, through), slope=1, color=canvas.DARK, linewidth=0.8)


def predictions(
    result: Any,
    target: str,
    output: str = "prediction",
    ax: Any = None,
    *,
    event: str | None = None,
) -> Any:
    """Predicted against actual values, from `predict`. Many rows are shown as a density.

    Example:
        >>> ax = duckreg.plot.predictions(duckreg.predict(df, duckreg.ols(df, "y")), "y")
    """
    actual, predicted, label, note = outcomes.read(result, target, output, event)
    ax = canvas.axes(ax, 5.5 if len(actual) <= _MOST_POINTS else 6.5, 5.0)
    _draw_cloud(ax, actual, predicted)
    _draw_diagonal(ax, actual.mean())
    ax.locator_params(nbins=5)
    ax.set_xlabel(f"actual {label}", **canvas.LITERAL)
    ax.set_ylabel("predicted")
    canvas.title(ax, [note])
    return ax


def residuals(
    result: Any,
    target: str,
    output: str = "prediction",
    ax: Any = None,
    *,
    event: str | None = None,
) -> Any:
    """Actual minus predicted against predicted, from `predict`, with a line through their means.

    Many rows are shown as a density, and the most extreme of them as points. After a formula,
    `target` is its left side, such as "log(price)".

    Example:
        >>> ax = duckreg.plot.residuals(duckreg.predict(df, duckreg.ols(df, "y")), "y")
    """
    actual, predicted, label, note = outcomes.read(result, target, output, event)
    errors = actual - predicted
    ax = canvas.axes(ax)
    _draw_cloud(ax, predicted, errors)
    ax.axhline(0, color=canvas.DARK, linewidth=0.8)
    if (count := min(20, len(errors) // 20)) > 1:
        bins = _bins(predicted, count)
        ax.plot(_means(bins, predicted), _means(bins, errors), ".-", color="C1", label="mean")
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
    ax.locator_params(axis="x", nbins=6)
    x_scale, y_scale = _make_room(ax.set_xscale, predicted), _make_room(ax.set_yscale, errors)
    ax.set_xlabel(f"predicted {label}{x_scale}", **canvas.LITERAL)
    ax.set_ylabel(f"actual − predicted{y_scale}")
    canvas.title(ax, [note])
    return ax


def _make_room(set_scale: Any, values: np.ndarray) -> str:
    """Keep a far outlier from flattening the other rows. Returns what to add to the axis label."""
    sizes = np.abs(values)
    usual = np.quantile(sizes, 0.99, method="lower")
    if usual == 0 or sizes.max() < 20 * usual:
        return ""
    limit = 10 ** np.ceil(np.log10(usual))
    # The usual rows get as much room as the decades beyond them.
    set_scale("symlog", linthresh=limit, linscale=max(1.0, np.log10(sizes.max() / limit)))
    return f" (logarithmic beyond ±{canvas.number(limit)})"


def calibration(
    result: Any,
    target: str,
    output: str = "prediction",
    ax: Any = None,
    *,
    bins: int = 10,
    event: str | None = None,
) -> Any:
    """The share of events or the mean count against the mean prediction, from `predict`.

    Rows go into `bins` of about equal size by their prediction, each with a 95% interval. For a
    text target, `event` is the level whose probability was predicted; by default, the later one.

    Example:
        >>> games = df.with_columns(won=pl.col("y") > pl.col("y").median()).drop("y")
        >>> model = duckreg.ridge(games, "won", 1, family="binomial")
        >>> ax = duckreg.plot.calibration(duckreg.predict(games, model), "won")
    """
    tables.require_count("bins", bins, _MOST_BINS)
    actual, predicted, label, note = outcomes.read(result, target, output, event)
    if actual.min() < 0:
        raise DuckregError(
            f"A calibration plot needs a yes/no target or a count, but {target!r} has the value "
            f"{actual.min():g}. Use duckreg.plot.residuals."
        )
    place = _bins(predicted, bins)
    rows, totals = np.bincount(place), np.bincount(place, actual)
    expected, is_whole = _means(place, predicted), (actual == actual.round()).all()
    is_binary = is_whole and actual.max() <= 1

    ax = canvas.axes(ax, 5.5, 5.0)
    _draw_diagonal(ax, expected.mean())
    ax.plot(expected, totals / rows, "o-", markersize=4, linewidth=0.8)
    if is_whole:
        ax.vlines(expected, *(_binomial_interval if is_binary else _poisson_interval)(totals, rows))
    ax.set_xlabel("mean predicted probability" if is_binary else "mean prediction")
    interval = f", 95% {'binomial' if is_binary else 'Poisson'} interval" if is_whole else ""
    ax.set_ylabel(f"{'share of' if is_binary else 'mean of'} {label}{interval}", **canvas.LITERAL)
    ends = [*ax.get_xlim(), *ax.get_ylim()]
    ax.set(xlim=(min(ends), max(ends)), ylim=(min(ends), max(ends)))
    canvas.title(ax, [f"{len(actual):,} rows in {len(rows):,} bin{'s' * (len(rows) > 1)}", note])
    return ax


def _binomial_interval(events: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's, which holds for rare events too."""
    from scipy.special import betaincinv

    low = betaincinv(events, rows - events + 1, _TAIL)
    high = betaincinv(events + 1, rows - events, 1 - _TAIL)
    return np.where(events > 0, low, 0), np.where(events < rows, high, 1)


def _poisson_interval(totals: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Garwood's exact interval for each total, per row."""
    from scipy.special import gammaincinv

    low = np.where(totals > 0, gammaincinv(totals, _TAIL), 0)
    return low / rows, gammaincinv(totals + 1, 1 - _TAIL) / rows
