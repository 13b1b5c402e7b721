"""`duckreg.Moments`: a scan that can be added to, saved and fitted again."""

import os
from dataclasses import replace
from pathlib import Path

import polars as pl

from duckreg.columns.names import Names, find_features, resolve
from duckreg.errors import DuckregError
from duckreg.jobs.fit import solve
from duckreg.problems.tall import TallDesigns
from duckreg.progress import Progress
from duckreg.request.parse import Request
from duckreg.runtime import Runtime
from duckreg.scans import storage
from duckreg.scans.merge import merge_all
from duckreg.scans.summary import Summary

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
    summary, options = moments._summary, request.options
    layout = summary.layout
    if request.looks_again or request.targets or not request.function.takes_moments:
        raise DuckregError(
            f"{_rows_needed(request)}, which moments do not keep. Pass the data itself."
        )
    formula = request.formula and request.formula.text
    if "target" not in request.function.required:
        formula = layout.formula
    if formula != layout.formula:
        raise _mismatch("target", layout.formula or layout.target, formula or options.target)
    if options.offset is not None:
        raise _mismatch("offset", layout.offset, options.offset)
    for name in request.given.intersection(_FIXED):
        if getattr(options, name) != getattr(layout, name):
            raise _mismatch(name, getattr(layout, name), getattr(options, name))
    if not set(options.categorical) <= set(layout.categories):
        raise _mismatch("categorical", layout.categories, options.categorical)
    if request.function.form.chooses and layout.folds is None and layout.fold_column is None:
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
    request = replace(request, options=options)
    if formula is None:
        others = (layout.target, layout.weights, layout.fold_column, *layout.by, *options.exclude)
        request = resolve(
            request, Names(list(dict.fromkeys((*layout.features, *filter(None, others)))))
        )
    else:
        find_features(options, Names(layout.features), are_terms=True)
    if request.options.features != layout.features or (
        formula and {*options.exclude} & {*layout.features}
    ):
        raise _mismatch("features", layout.features, request.options.features)
    return solve(TallDesigns(summary, runtime, request.function.penalty is not None), request)


def _rows_needed(request: Request) -> str:
    options = request.options
    if request.reweights:
        return f"A {options.family} model needs the rows"
    if request.robust:
        return "Robust and clustered errors need the rows"
    what = "absorb" if options.absorb else "A list of targets" if request.targets else None
    return f"{what or request.function.name} needs the rows"


def _mismatch(option: str, scanned: object, asked: object) -> DuckregError:
    fix = "Give that" if option == "target" else f"Leave {option} out"
    return DuckregError(
        f"These moments were made with {option} {scanned!r}, not {asked!r}. "
        f"{fix}, or scan the data again."
    )
