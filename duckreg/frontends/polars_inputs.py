"""Carry an expression's columns to Python as whole groups, many in one call.

Polars calls a Python function once per group, unless it is elementwise. So each input is imploded
to a list per group. However the engine then splits the work, an element is a complete group.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.errors import DuckregError
from duckreg.request import values
from duckreg.request.parse import Request


def expressions(option: str, *given: Any) -> list[pl.Expr]:
    items = [item for value in given for item in values.listed(value) if item is not None]
    for item in items:
        if not isinstance(item, str | pl.Expr):
            values.refuse(option, "names, expressions or selectors", item)
    return [pl.col(item) if isinstance(item, str) else item for item in items]


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def rolling_type(request: Request) -> pl.Struct:
    return pl.Struct(
        {name: pl.Int64 if name == "n_obs" else pl.Float64 for name in request.columns}
    )


@dataclass
class Batch:
    """Whole groups, one after another."""

    frame: pl.DataFrame
    sizes: np.ndarray  # the rows of each group, which may be none
    key: str  # the column that numbers the groups from 0
    arguments: dict[str, Any]  # the options that name columns, by their names in `frame`

    def halves(self) -> tuple["Batch", "Batch"]:
        middle = len(self.sizes) // 2
        rows = int(self.sizes[:middle].sum())
        later = self.frame[rows:]
        later = later.with_columns(later[self.key] - middle)
        return (
            Batch(self.frame[:rows], self.sizes[:middle], self.key, self.arguments),
            Batch(later, self.sizes[middle:], self.key, self.arguments),
        )

    def as_lists(self, column: pl.Series) -> pl.Series:
        """A value for each row, as a list for each group."""
        ends = np.r_[0, np.cumsum(self.sizes)]
        return pl.Series(pa.LargeListArray.from_arrays(ends, column.rechunk().to_arrow()))


class _Term(NamedTuple):
    """A column that the features produce."""

    part: int  # which of their expressions
    field: str
    name: str
    categorical: bool  # by the option of that name


class Inputs:
    """The expressions that a fit reads."""

    def __init__(
        self,
        target: pl.Expr,
        features: Sequence[Any],
        options: Mapping[str, Any],
        single: Collection[str],
        several: Collection[str] = (),
    ) -> None:
        """The options `single` name one column each, and the options `several` any number."""
        self._target, self._single = target, single
        self._features = expressions("features", *features)
        self._first_categorical = len(self._features)
        self._features += expressions("categorical", options.get("categorical"))
        if not self._features:
            raise DuckregError("The fit needs at least one feature. Name them, or use a selector.")
        if any(feature.meta.eq(target.meta.undo_aliases()) for feature in self._features):
            raise _target_as_feature(
                target.meta.output_name(raise_if_undetermined=False) or str(target)
            )
        self._keys = expressions("by", options.get("by"))
        self._roles = [
            (role, column)
            for role in (*single, *several)
            for column in expressions(role, options.get(role))
        ]
        self._excluded = expressions("exclude", options.get("exclude"))
        self.selects = any(
            each.meta.has_multiple_outputs() for each in (*self._features, *self._excluded)
        )

    def apply(
        self, function: Callable[[Batch], pl.Series], dtype: pl.DataType | None, per_row: bool
    ) -> pl.Expr:
        """`function` gives a value for each row of a batch, or else for each of its groups.

        Without a `dtype`, Polars finds it by a call on made-up rows.
        """
        roles = [column for _, column in self._roles]
        read = [self._target, *map(pl.struct, (*self._features, *roles))]
        named = [pl.struct(each).first() for each in (*self._excluded, *self._spared())]

        def call(parts: Sequence[pl.Series]) -> pl.Series:
            batch = self._batch(
                parts[: len(read)], [part.struct.fields for part in parts[len(read) :]]
            )
            return batch.as_lists(function(batch)) if per_row else function(batch)

        result = pl.map_batches(
            [*(each.implode() for each in read), *named],
            call,
            pl.List(dtype) if per_row and dtype is not None else dtype,
            is_elementwise=True,
        )
        result = result.explode(empty_as_null=False) if per_row else result
        return result.over(self._keys) if self._keys else result

    def _spared(self) -> list[pl.Expr]:
        """The columns that a selector skips, the targets first. Only selectors need to know."""
        if not self.selects and not self._target.meta.has_multiple_outputs():
            return []
        keys = (key for key in self._keys if key.meta.is_column_selection())
        spared = (self._target, *(column for _, column in self._roles), *keys)
        return [each.meta.undo_aliases() for each in spared]

    def feature_names(self) -> list[str]:
        """Unless it `selects`, when they depend on the frame."""
        fields, named = (
            [[each.meta.output_name()] for each in own] for own in (self._features, self._excluded)
        )
        return [term.name for term in self._terms(fields, named)]

    def _terms(self, fields: Sequence[list[str]], named: Sequence[list[str]]) -> list[_Term]:
        """`fields` has the columns of each feature; `named` those of `exclude` and `_spared`."""
        count = len(self._excluded)
        excluded = {name for names in named[:count] for name in names}
        spared = {name for names in named[count:] for name in names}
        targets = named[count] if spared and self._target.meta.is_column_selection() else ()
        terms: dict[str, _Term] = {}
        selected: dict[str, str] = {}  # the term of each column that is taken as it is
        for part, feature in enumerate(self._features):
            many, plain = feature.meta.has_multiple_outputs(), feature.meta.is_column_selection()
            for field in fields[part]:
                if field in excluded or (plain and many and field in spared):
                    continue
                if plain and field in targets:
                    raise _target_as_feature(field)
                if many and field in spared:
                    raise DuckregError(
                        f"An expression over several columns takes in {field!r}, which is in use. "
                        "Exclude that column, or rename the results with .name.suffix()."
                    )
                # Polars names x and x ** 2 alike.
                name = unused_name(f"{field}_{part}", terms) if field in terms else field
                name = selected.setdefault(field, name) if plain else name
                terms[name] = _Term(part, field, name, part >= self._first_categorical)
        if not terms:
            raise DuckregError("No features are left. Check the selectors and exclude.")
        return list(terms.values())

    def _batch(self, lists: Sequence[pl.Series], named: Sequence[list[str]]) -> Batch:
        sizes, (target, *structs) = _flattened(lists)
        count = len(self._features)
        terms = self._terms([part.struct.fields for part in structs[:count]], named)
        parts = [part.struct.unnest() for part in structs]
        columns = {term.name: parts[term.part].get_column(term.field) for term in terms}
        arguments: dict[str, Any] = {"features": list(columns)}
        if self._first_categorical < count:
            arguments["categorical"] = [term.name for term in terms if term.categorical]

        def add(column: pl.Series, name: str) -> str:
            columns[name := unused_name(name, columns)] = column
            return name

        # These characters would make a formula of the name.
        arguments["target"] = add(target, target.name.replace("~", "-").replace("`", "'") or "y")
        for (role, _), part in zip(self._roles, parts[count:], strict=True):
            names = [*arguments.get(role, ()), *(add(column, column.name) for column in part)]
            arguments[role] = names
        for role in filter(arguments.__contains__, self._single):
            if len(arguments[role]) != 1:
                values.refuse(role, "one column", arguments[role])
            arguments[role] = arguments[role][0]
        groups = pl.Series(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes))
        key = add(groups, "(group)")
        return Batch(pl.DataFrame(columns), sizes, key, arguments | {"by": key})


def _target_as_feature(name: str) -> DuckregError:
    return DuckregError(f"{name!r} is the target, so it cannot be a feature too.")


def _flattened(lists: Sequence[pl.Series]) -> tuple[np.ndarray, list[pl.Series]]:
    """Each group's size, and each input's rows. A single value stands for all of its group's."""
    lengths = [own.list.len().fill_null(0).to_numpy().astype(np.int64) for own in lists]
    sizes = np.array(np.broadcast_arrays(*lengths))  # a literal comes once for all groups
    longest = np.where((sizes == 0).any(0), 0, sizes.max(0))
    if ((sizes != longest) & (sizes != 1)).any():
        raise DuckregError(
            "The target and the other inputs differ in their numbers of rows. Filter the frame, or "
            "give each of them the same filter."
        )
    columns = []
    for own, length in zip(lists, lengths, strict=True):
        column = own.explode(empty_as_null=False, keep_nulls=False)
        if not np.array_equal(length, longest):
            group = np.repeat(np.arange(len(longest)), longest)
            start = np.broadcast_to(np.cumsum(length) - length, longest.shape)
            within = np.arange(len(group)) - (np.cumsum(longest) - longest)[group]
            varies = np.broadcast_to(length > 1, longest.shape)
            column = column.gather(start[group] + within * varies[group])
        columns.append(column)
    return longest, columns
