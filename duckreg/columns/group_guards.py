"""The guards on text, judged in each group alone, so that no verdict depends on other groups."""

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns import guards
from duckreg.errors import DuckregError

# In a smaller group an ordinary category may well have a level for every second row.
_LEAST_ROWS_TO_REPEAT = 200


def guard_text_by_group(text: pl.Series, groups: pl.Series) -> None:
    """Refuse the column if it looks misread in some group. Where it is constant it does no harm."""
    counted = pl.DataFrame({"group": groups, "level": text}).group_by("group", "level").len("rows")
    counted = counted.filter(pl.col("level").count().over("group") > 1).sort("group", "level")
    levels = counted["level"].drop_nulls().unique(maintain_order=True)
    if levels.is_empty():
        return
    for group in _misread_groups(counted, levels)[:1]:
        own = counted.filter(group=group)
        guards.guard_text(text.name, _arrow(own["level"]), own["rows"].to_numpy())
    if _may_have_strays(levels.to_list()):
        for _, names, rows in (
            counted.drop_nulls().group_by("group", maintain_order=True).all().rows()
        ):
            guards.refuse_stray_levels(text.name, dict(zip(names, rows, strict=True)))


def _arrow(levels: pl.Series) -> pa.Array:
    return levels.to_arrow().cast(pa.large_string())


def _misread_groups(counted: pl.DataFrame, levels: pl.Series) -> pl.Series:
    """Those in which the column holds numbers, dates or identifiers."""
    text, level, rows = _arrow(levels), pl.col("level"), pl.col("rows")
    is_real = ~guards.matches(text, guards.MISSING_MARKER)

    def among(chosen: np.ndarray) -> pl.Expr:
        return level.is_in(levels.filter(chosen).implode())

    distinct, total = level.count(), rows.sum()
    never_repeats = distinct == (rows * level.is_not_null()).sum()
    least = (
        pl.when(never_repeats)
        .then(guards.LEAST_ROWS_FOR_IDENTIFIER)
        .otherwise(_LEAST_ROWS_TO_REPEAT)
    )
    misread = (total >= least) & (2 * distinct > total)
    real = among(is_real)
    for what in ("dates", "numbers"):
        if (is_alike := guards.look_alike(text, what) & is_real).any():
            alike = among(is_alike)
            misread |= 2 * (rows * alike).sum() > (rows * real).sum()
            misread |= 2 * alike.sum() > real.sum()
    verdicts = counted.group_by("group", maintain_order=True).agg(misread=misread)
    return verdicts.filter("misread")["group"]


def _may_have_strays(levels: list[str]) -> bool:
    try:
        guards.refuse_stray_levels("", dict.fromkeys(levels, 1))
    except DuckregError:
        return True
    return any(level.startswith(" ") for level in levels)
