"""`duckreg.Moments`: a scan that can be added to, saved and fitted again."""

import os
from dataclasses import replace
from pathlib import Path

import polars as pl

from duckreg.columns.layout import Names, resolve
from duckreg.errors import DuckregError
from duckreg.jobs.fit import TABLES, solve
from duckreg.progress import Progress
from duckreg.request.parse import Request
from duckreg.runtime import Runtime
from duckreg.summaries import storage
from duckreg.summaries.merge import merge_all
from duckreg.summaries.summary import Summary
from duckreg.summaries.tall import TallDesigns

_FIXED = ("target", "weights", "by", "missing", "folds", "seed", "fold_column")


class Moments:
    """All that a fit needs of some rows. Pass it to a fit in place of the rows.

    Example:
        >>> both = duckreg.moments(df[:50], "y") + duckreg.moments(df[50:], "y")
        >>> model = duckreg.lasso(both, "y", 0.1)
    """

    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        return Moments(
            merge_all([self._summary, other._summary], Runtime.start("cpu", None, Progress()))
        )

    def __radd__(self, other: int) -> "Moments":
        """So that `sum` works."""
        return self if other == 0 else NotImplemented

    def __repr__(self) -> str:
        layout, rows = self._summary.layout, self._summary.sums.kept.sum()
        return f"<Moments of {layout.target!r} on {len(layout.features):,} features, {rows:,} rows>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file, replacing any at `path` only once the new one is whole.

        Example:
            >>> duckreg.moments(df, "y").save("sales.moments")
        """
        storage.save(self._summary, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Moments":
        """Read what `save` wrote.

        Example:
            >>> duckreg.moments(df, "y").save("sales.moments")
            >>> model = duckreg.ols(duckreg.Moments.load("sales.moments"), "y")
        """
        return cls(storage.load(Path(path)))


def fit_moments(moments: Moments, request: Request, runtime: Runtime) -> pl.DataFrame:
    summary, options, job = moments._summary, request.options, request.function.job
    layout = summary.layout
    if request.robust or job == "pairs" or job not in TABLES:
        what = (
            "Robust and clustered errors need"
            if request.robust
            else f"{request.function.name} needs"
        )
        raise DuckregError(f"{what} the rows, which moments do not keep. Pass the data itself.")
    for name in request.given.intersection(_FIXED):
        if getattr(options, name) != getattr(layout, name):
            raise _mismatch(name, getattr(layout, name), getattr(options, name))
    if not set(options.categorical) <= set(layout.categories):
        raise _mismatch("categorical", layout.categories, options.categorical)
    if job == "cv" and layout.folds is None and layout.fold_column is None:
        raise DuckregError(
            "Cross-validation needs moments that were made with folds or fold_column."
        )
    validates = request.validates
    options = replace(
        options,
        features=layout.features if options.features is None else options.features,
        folds=layout.folds if validates else None,
        fold_column=layout.fold_column if validates else None,
    )
    others = (layout.target, layout.weights, layout.fold_column, *layout.by, *options.exclude)
    names = Names(list(dict.fromkeys((*layout.features, *filter(None, others)))))
    request = resolve(replace(request, options=options), names)
    if request.options.features != layout.features:
        raise _mismatch("features", layout.features, request.options.features)
    return solve(TallDesigns(summary, runtime), request)


def _mismatch(option: str, scanned: object, asked: object) -> DuckregError:
    return DuckregError(
        f"These moments were made with {option} {scanned!r}, not {asked!r}. "
        f"Leave {option} out, or scan the data again."
    )
