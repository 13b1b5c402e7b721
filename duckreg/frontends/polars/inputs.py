"""Carry an expression's columns to Python as whole groups, many in one call.

Polars calls a Python function once per group, unless it is elementwise. So each input is imploded
to a list per group. However the engine then splits the work, an element is a complete group.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.errors import DuckregError, listing, repeated
from duckreg.request import values

Result: TypeAlias = Literal["coefficients", "fitted", "residuals"]

# A selector's columns travel as a struct, which this field marks and keeps from being empty.
_PADDING = "__duckreg_padding"

# The rows that Polars makes up, to learn a function's type, do not have this value.
_REAL = "real"

_SAME_IN_ARROW = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.Boolean}


def _packed(columns: pl.Expr) -> pl.Expr:
    if columns.meta.has_multiple_outputs():
        return pl.struct(columns, pl.lit(None).alias(_PADDING))
    return columns


def _fields(lists: pl.Series) -> list[str]:
    """The names of the columns that were packed."""
    inner = getattr(lists.dtype, "inner", None)
    names = [field.name for field in inner.fields] if isinstance(inner, pl.Struct) else []
    return names[:-1] if _PADDING in names else [lists.name]


def _unpacked(rows: pl.Series) -> dict[str, pl.Series]:
    packed = isinstance(rows.dtype, pl.Struct) and _PADDING in rows.struct.fields
    return {
        own.name: own for own in (rows.struct.unnest().get_columns()[:-1] if packed else [rows])
    }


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
        ends = np.append(0, self.sizes.cumsum())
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
        plain = [_name_of(own) for own in self._features if own.meta.is_column()]
        if twice := repeated(filter(None, plain)):
            raise DuckregError(f"features has {listing(twice)} twice. Name each once.")
        aliases = {
            _name_of(own): part
            for part, own in enumerate(self._features)
            if not own.meta.undo_aliases().meta.eq(own)
        }
        self._categorical = set()  # places among the features
        for own in expressions("categorical", options.get("categorical")):
            if own.meta.is_column() and _name_of(own) in aliases:
                self._categorical.add(aliases[_name_of(own)])
            else:
                self._categorical.add(len(self._features))
                self._features.append(own)
        if not self._features:
            raise DuckregError("The fit needs at least one feature. Name them, or use a selector.")
        if any(feature.meta.eq(target.meta.undo_aliases()) for feature in self._features):
            raise _target_as_feature(_name_of(target) or str(target))
        self._keys = expressions("by", options.get("by"))
        self._roles = [
            (role, column)
            for role in (*single, *several)
            for column in expressions(role, options.get(role))
        ]
        self._excluded = expressions("exclude", options.get("exclude"))
        self._selects = any(
            each.meta.has_multiple_outputs() for each in (*self._features, *self._excluded)
        )

    def apply(
        self,
        function: Callable[[Batch], pl.Series],
        dtype: pl.DataType | Callable[[list[str]], pl.DataType],
        per_row: bool,
    ) -> pl.Expr:
        """`function` gives a value for each row of a batch, or else for each of its groups.

        Their `dtype` may follow from the names of the features.
        """
        read = [self._target, *map(_packed, (*self._features, *(own for _, own in self._roles)))]
        named = [_packed(each).head(0) for each in (*self._excluded, *self._spared())]
        inputs = [each.implode() for each in (*read, *named)]

        def terms_of(parts: Sequence[pl.Series]) -> list[_Term]:
            features, others = parts[1 : 1 + len(self._features)], parts[len(read) : len(inputs)]
            return self._terms(list(map(_fields, features)), list(map(_fields, others)))

        def result_type(names: list[str]) -> pl.DataType:
            own = dtype if isinstance(dtype, pl.DataType) else dtype(names)
            return pl.List(own) if per_row else own

        def call(parts: Sequence[pl.Series]) -> pl.Series:
            batch = self._batch(parts[: len(read)], terms_of(parts))
            return batch.as_lists(function(batch)) if per_row else function(batch)

        def call_or_show_type(parts: Sequence[pl.Series]) -> pl.Series:
            if _REAL in parts[-1]:
                return call(parts)
            try:
                kind = result_type([term.name for term in terms_of(parts)])
            except DuckregError:  # Polars would hide it here. The real call raises it again.
                kind = result_type([])
            return pl.Series([None] * len(parts[0]), dtype=kind)

        if isinstance(dtype, pl.DataType):
            result = pl.map_batches(inputs, call, result_type([]), is_elementwise=True)
        elif self._selects:
            result = pl.map_batches(
                [*inputs, pl.lit(_REAL)], call_or_show_type, is_elementwise=True
            )
        else:
            result = pl.map_batches(inputs, call, result_type(self._names()), is_elementwise=True)
        result = result.explode(empty_as_null=False) if per_row else result
        return result.over(self._keys) if self._keys else result

    def _spared(self) -> list[pl.Expr]:
        """The columns that a selector skips, the targets first. Only selectors need to know."""
        if not self._selects and not self._target.meta.has_multiple_outputs():
            return []
        keys = (key for key in self._keys if key.meta.is_column_selection())
        spared = (self._target, *(column for _, column in self._roles), *keys)
        return [each.meta.undo_aliases() for each in spared]

    def _names(self) -> list[str]:
        """The features', if they do not depend on the frame."""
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
        as_they_are = {
            field
            for feature, own in zip(self._features, fields, strict=True)
            for field in own * feature.meta.is_column_selection()
        }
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
                # Polars names x and x ** 2 alike. Options mean the column itself by that name.
                name = field
                if not plain and (field in terms or field in as_they_are):
                    name = unused_name(f"{field}_{part}", {*terms, *as_they_are})
                terms[name] = _Term(part, field, name, part in self._categorical)
        if not terms:
            raise DuckregError("No features are left. Check the selectors and exclude.")
        return list(terms.values())

    def _batch(self, lists: Sequence[pl.Series], terms: Sequence[_Term]) -> Batch:
        sizes, (target, *others) = _flattened(lists)
        count = len(self._features)
        parts = list(map(_unpacked, others))
        columns = {term.name: parts[term.part][term.field] for term in terms}
        arguments: dict[str, Any] = {"features": list(columns)}
        if self._categorical:
            arguments["categorical"] = [term.name for term in terms if term.categorical]

        def add(column: pl.Series, name: str) -> str:
            columns[name := unused_name(name, columns)] = column
            return name

        # These characters would make a formula of the name.
        arguments["target"] = add(target, target.name.replace("~", "-").replace("`", "'") or "y")
        for (role, _), part in zip(self._roles, parts[count:], strict=True):
            names = [add(column, name) for name, column in part.items()]
            arguments[role] = [*arguments.get(role, ()), *names]
        for role in filter(arguments.__contains__, self._single):
            if len(arguments[role]) != 1:
                values.refuse(role, "one column", arguments[role])
            arguments[role] = arguments[role][0]
        groups = pl.Series(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes))
        key = add(groups, "(group)")
        return Batch(pl.DataFrame(columns), sizes, key, arguments | {"by": key})


def _name_of(expression: pl.Expr) -> str | None:
    return expression.meta.output_name(raise_if_undetermined=False)


def _target_as_feature(name: str) -> DuckregError:
    return DuckregError(f"{name!r} is the target, so it cannot be a feature too.")


def _opened(lists: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Each list's length, and all their items."""
    if type(getattr(lists.dtype, "inner", None)) in _SAME_IN_ARROW:
        # A query of Polars' would wait for its other threads, which may be waiting for Python.
        array = lists.to_arrow()
        lengths = array.value_lengths()
        lengths = lengths.fill_null(0) if lengths.null_count else lengths
        return lengths.to_numpy(), pl.Series(lists.name, array.flatten())
    lengths = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    items = lists.alias("items").explode(empty_as_null=False, keep_nulls=False)
    return lengths, items.alias(lists.name)


def _flattened(lists: Sequence[pl.Series]) -> tuple[np.ndarray, list[pl.Series]]:
    """Each group's size, and each input's rows. A single value stands for all of its group's."""
    count = max(map(len, lists)) * all(map(len, lists))  # a literal comes once for all groups
    opened = [_opened(own if len(own) == count else own.new_from_index(0, count)) for own in lists]
    lengths, columns = np.array([own for own, _ in opened]), [items for _, items in opened]
    sizes = lengths.max(0) * lengths.all(0)
    if (lengths == sizes).all():
        return sizes, columns
    if not ((lengths == sizes) | (lengths == 1)).all():
        raise DuckregError(
            "The target and the other inputs differ in their numbers of rows. Filter the frame, or "
            "give each of them the same filter."
        )
    group = np.repeat(np.arange(count), sizes)
    within = np.arange(len(group)) - (np.cumsum(sizes) - sizes)[group]
    places = ((np.cumsum(own) - own)[group] + within * (own > 1)[group] for own in lengths)
    return sizes, [column[at] for column, at in zip(columns, places, strict=True)]
