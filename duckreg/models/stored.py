"""Read a model table: the coefficient relation of any fit, in any row order."""

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from duckreg.columns.batches import concatenate
from duckreg.columns.keys import KeyIndex
from duckreg.columns.labels import labels
from duckreg.columns.values import unusable
from duckreg.errors import DuckregError, listing, repeated, suggestion
from duckreg.fits.families import FAMILIES, Family
from duckreg.limits import require_memory
from duckreg.models.table import ModelTable, open_table, the_one, too_new
from duckreg.progress import Progress
from duckreg.quoting import fold_case
from duckreg.request import results
from duckreg.request.results import PLACE
from duckreg.runtime import Runtime
from duckreg.terms.definitions import Definition
from duckreg.terms.expressions import Expression, columns_of, spelt
from duckreg.terms.reader import parse_arithmetic
from duckreg.threads import require_polars_threads

# The distinct levels or keys of a column, without NULL.
Labels = list[str]

_SMALL_BYTES = 2**18


@dataclass
class Category:
    """A feature with a term for each level of a column, or for each cell of several."""

    feature: str
    columns: tuple[str, ...]
    # [columns, cells]: each one's places among the levels, with NULL after them.
    # The cells of one column are its levels.
    cells: np.ndarray | None
    number: Expression | None  # what the effects multiply
    effects: np.ndarray  # [V, K, cells + 2]: then a gap's and an unseen cell's
    fills: np.ndarray | None  # likewise: what stands in for the number
    first_slot: int


class KeyLabels(NamedTuple):
    known: Labels
    places: np.ndarray  # [K]: each group's among them; NULL comes after them


class StoredModel:
    """V variants, which are targets or the steps of a path, for each of K groups of rows.

    Model v K + k is variant v of group k. A NaN anywhere in a row's sum makes its prediction NULL.
    Each term has a slot: the intercept first, then the numbers, then each category's cells.
    """

    def __init__(self, table: pa.Table, runtime: Runtime) -> None:
        self.table = stored = open_table(table)
        rows = self._open_models(stored, stored.terms(), runtime)
        self.family = _read_family(stored)
        offset = stored.constant("offset") if stored.is_defined else None
        self.offset = None if offset is None else parse_arithmetic(offset)
        fitted = self._any(rows["estimate"].is_not_null())
        self._imputes = self._any(rows["fill"].is_not_null())
        self._penalised = self._any(rows["penalty"] > 0) if "penalty" in rows else fitted & False
        self.lists_effects = "status" in rows and "absorbed" in rows["status"].unique().to_list()
        self.absorbs = self.lists_effects or stored.has(*results.WITHIN)
        rows.replace_column(rows.get_column_index("estimate"), rows["estimate"].fill_null(0.0))
        rows = rows.hstack([pl.Series("row", np.arange(len(rows)))])
        self.intercepts = np.where(fitted, 0.0, np.nan)
        constant = _chosen(rows, rows["feature"].is_null())
        self.intercepts[self._where(constant)] += constant["estimate"].to_numpy()
        self._row_slot = np.zeros(len(rows), np.int64)
        self._definitions = _read_definitions(rows)
        self._read_numbers(_chosen(rows, rows["term"] == rows["feature"]))
        self._read_categories(_chosen(rows, rows["term"] != rows["feature"]))
        for definition in self._definitions.values():
            self.time_units |= definition.units

    def _open_models(
        self, stored: ModelTable, rows: pl.DataFrame, runtime: Runtime
    ) -> pl.DataFrame:
        """Find each row's group and variant."""
        names = [name for name in stored.keys if name != PLACE]
        targets = _read_targets(stored, names)
        self.key_names = names if targets is None else names[:-1]
        self.keys: pa.RecordBatch | None = None
        group = variant = np.zeros(len(rows), np.int32)
        if self.key_names:
            index = KeyIndex(self.key_names, runtime)
            group = index.encode(concatenate(stored.table.select(self.key_names).to_batches()))
            self.keys = index.values()
        if targets is not None:
            variant = _numbered(targets)
        rows = rows.hstack([pl.Series("group", group), pl.Series("variant", variant)])
        self._repeated = _repeated_term(rows)
        if self._repeated is not None:
            if "step" not in rows or _repeated_term(rows, "step") is not None:
                self.require_one_step()
            variant = _numbered(rows.select(pl.struct("variant", "step")).to_series())
            rows = rows.with_columns(variant=variant)
        self.shape = int(variant.max()) + 1, int(group.max()) + 1
        self.row_model = variant.astype(np.int64) * self.shape[1] + group
        self._steps = rows.get_column("step", default=None)
        firsts = np.unique(variant, return_index=True)[1]
        self.targets: list[str] | None = None if targets is None else targets[firsts].to_list()
        return rows

    @property
    def is_path(self) -> bool:
        return self._repeated is not None

    @property
    def is_numbered(self) -> bool:
        """Whether a front end keeps the keys to itself, and knows each model by a row's number."""
        return PLACE in self.table.keys

    @property
    def has_steps(self) -> bool:
        return self._steps is not None

    def require_one_step(self) -> None:
        if self._repeated is not None:
            raise DuckregError(
                f"model has the term {self._repeated!r} more than once for one key. If it is a "
                "path, keep one step; if it has keys, keep them as the columns before term."
            )

    def require_effects(self) -> None:
        if self.absorbs and not self.lists_effects:
            raise DuckregError(
                "model has absorbed effects that it does not list, so it cannot predict. "
                "Fit it with effects := true (in Python, effects=True)."
            )

    def require_sql_names(self) -> None:
        if twins := repeated(map(fold_case, self.inputs)):
            names = listing(name for name in self.inputs if fold_case(name) == twins[0])
            raise DuckregError(
                f"The model reads the columns {names}, which are one name in SQL. "
                "Rename one, and fit again."
            )

    def variants_of(self, target: str, ignore_case: bool = False) -> list[int]:
        if self.targets is None:
            raise DuckregError("model has one target, and no key 'target' to choose by.")
        fold = fold_case if ignore_case and target not in self.targets else str
        if found := [v for v, own in enumerate(self.targets) if fold(own) == fold(target)]:
            return found
        raise DuckregError(f"model has no target {target!r}. {suggestion(target, self.targets)}")

    @functools.cached_property
    def response(self) -> Expression | None:
        """The left side, if it is recorded and the same for every variant."""
        if self.targets is not None or not self.table.is_defined:
            return None
        text = the_one(self.table.typed("response").drop_nulls())
        return None if text is None else parse_arithmetic(text)

    def event(self, variant: int) -> str | None:
        """The level of a text target whose probability is predicted."""
        if self.family is None or not self.table.has("event"):
            return None
        own = self.row_model // self.shape[1] == variant
        return the_one(self.table.typed("event").filter(own).drop_nulls())

    @functools.cached_property
    def number_inputs(self) -> list[str]:
        scales = (category.number for category in self.categories if category.number is not None)
        return _columns_of([*self.numbers, *scales])

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys((*self.key_names, *self.number_inputs, *self.levels)))

    @functools.cached_property
    def key_labels(self) -> dict[str, KeyLabels]:
        if (keys := self.keys) is None:
            return {}
        found = {}
        for name in self.key_names:
            spelt = labels(keys.column(name), name)
            known = [label for label in dict.fromkeys(spelt) if label is not None]
            place = {label: k for k, label in enumerate([*known, None])}
            found[name] = KeyLabels(known, np.array([place[label] for label in spelt], np.int32))
        # Keys that differ can be spelt alike, as durations a nanosecond apart are.
        if pl.DataFrame([key.places for key in found.values()]).n_unique() < self.shape[1]:
            raise unusable(", ".join(found), ", ".join(map(str, keys.schema.types)))
        return found

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        """[V K]: each model's first row in the table, or -1 if it has none."""
        firsts = np.full(self.shape[0] * self.shape[1], -1)
        models, rows = np.unique(self.row_model, return_index=True)
        firsts[models] = rows
        return firsts

    def slot_rows(self) -> np.ndarray:
        """[V, K, slots]: each term's row in the table, or -1."""
        rows = np.full((len(self.first_rows), self._slots), -1, np.int32)
        rows[self.row_model, self._row_slot] = np.arange(len(self.row_model))
        return rows.reshape(*self.shape, -1)

    def naming(
        self, models: np.ndarray, steps: bool = False, without: Collection[str] = ()
    ) -> dict[str, pa.Array]:
        """The columns that name these models in a result."""
        rows = self.first_rows[models]
        if self.is_numbered:
            return {PLACE: pa.array(self.table.series(PLACE).to_numpy()[rows])}
        variants, groups = np.divmod(models, self.shape[1])
        columns = {}
        if self.keys is not None:
            shown = (name for name in self.key_names if name not in without)
            columns = {name: self.keys.column(name).take(groups) for name in shown}
        if self.targets is not None:
            columns["target"] = pa.array(self.targets).take(variants)
        if steps and self._steps is not None:
            columns["step"] = self._steps[rows].to_arrow()
        return columns

    def _any(self, flags: pl.Series) -> np.ndarray:
        size = self.shape[0] * self.shape[1]
        counts = np.bincount(self.row_model, flags.fill_null(False).to_numpy(), size)
        return counts.reshape(self.shape) > 0

    def _where(self, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return rows["variant"].to_numpy(), rows["group"].to_numpy()

    def _require_room(self, terms: int, what: str) -> None:
        count = self.intercepts.size
        what = f"{count:,} models of {terms:,} {what}"
        require_memory(8 * count * terms, what, "Predict fewer groups at a time.")

    def _read_numbers(self, rows: pl.DataFrame) -> None:
        """An offset is one more number, after the `features`, with a slope of 1."""
        self.features: list[str] = rows["feature"].unique(maintain_order=True).to_list()
        self.numbers: list[Expression] = list(self.features)
        if self._definitions:
            defined = rows.select("feature", "definition").unique(maintain_order=True)
            if len(defined) > len(self.features):
                raise _disagreement(repeated(defined["feature"])[0])
            for j, text in enumerate(defined["definition"]):
                if text is not None:
                    number, levels, _ = self._definitions[text]
                    if number is None or levels:
                        raise _disagreement(self.features[j])
                    self.numbers[j] = number
        self.numbers += [] if self.offset is None else [self.offset]
        self.time_units: dict[str, str] = {}
        if rows["level"].null_count() < len(rows):
            self.time_units = dict(rows.select("feature", "level").drop_nulls().unique().rows())
        self._require_room(2 * len(self.numbers), "terms")
        self.slopes, self.fills = np.zeros((2, *self.shape, len(self.numbers)))
        positions = _positions(rows["feature"], self.features)
        place = (*self._where(rows), positions)
        self.slopes[place], self.fills[place] = rows["estimate"].to_numpy(), rows["fill"].to_numpy()
        if self.offset is not None:
            self.slopes[..., -1], self.fills[..., -1] = 1.0, np.nan
        self._row_slot[rows["row"].to_numpy()] = 1 + positions
        self._slots = 1 + len(self.numbers)

    def _read_categories(self, rows: pl.DataFrame) -> None:
        parts = rows.partition_by("feature")
        cells = [self._read_cells(part) for part in parts]
        found: dict[str, list[pl.Series]] = {}
        for _, levels in cells:
            for name, own in levels.items():
                found.setdefault(name, []).append(own)
        self.levels: dict[str, Labels] = {
            name: pl.concat(own).drop_nulls().unique(maintain_order=True).to_list()
            for name, own in found.items()
        }
        self.categories = [self._category(p, *own) for p, own in zip(parts, cells, strict=True)]

    def _read_cells(self, rows: pl.DataFrame) -> tuple[Expression | None, dict[str, pl.Series]]:
        """What one feature's cells multiply, and each row's level by column."""
        feature = rows["feature"][0]
        if not self._definitions or rows["definition"].null_count() == len(rows):
            return None, {feature: rows["level"]}
        texts = rows["definition"].unique().to_list()
        if None in texts:
            raise _disagreement(feature)
        own = [self._definitions[text] for text in texts]
        if len({(each.number, tuple(each.levels)) for each in own}) > 1 or not own[0].levels:
            raise _disagreement(feature)
        places = _positions(rows["definition"], texts)
        return own[0].number, {
            name: pl.Series([each.levels[name] for each in own], dtype=pl.String)[places]
            for name in own[0].levels
        }

    def _category(
        self, rows: pl.DataFrame, number: Expression | None, levels: dict[str, pl.Series]
    ) -> Category:
        places = np.array([_positions(own, self.levels[name]) for name, own in levels.items()])
        if len(levels) == 1:
            cells, cell, count = None, places[0], len(self.levels[next(iter(levels))])
        else:
            cells, cell = np.unique(places.astype(np.int32), axis=1, return_inverse=True)
            count = cells.shape[1]
        self._require_room(count * (1 if number is None else 2), "levels")
        absorbed = self.lists_effects and (rows["status"] == "absorbed").any()
        unseen = np.where(self._penalised & (not absorbed), 0.0, np.nan)
        effects, fills = np.repeat(unseen[..., None], count + 2, -1), None
        effects[~self._imputes, -2] = np.nan
        place = (*self._where(rows), cell.ravel())
        effects[place] = rows["estimate"].to_numpy()
        if number is not None:
            fills = np.repeat(np.where(self._imputes, 0.0, np.nan)[..., None], count + 2, -1)
            fills[place] = rows["fill"].to_numpy()
        first, self._slots = self._slots, self._slots + count + 2
        self._row_slot[rows["row"].to_numpy()] = first + place[-1]
        return Category(rows["feature"][0], tuple(levels), cells, number, effects, fills, first)


def open_model(table: pa.Table, runtime: Runtime) -> StoredModel:
    """A service applies the same small model again and again, so that is read once."""
    require_polars_threads()
    if table.get_total_buffer_size() > _SMALL_BYTES or not table.num_rows:
        return StoredModel(table, runtime)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return _recalled(sink.getvalue().to_pybytes())


@functools.lru_cache(16)
def _recalled(stream: bytes) -> StoredModel:
    return StoredModel(pa.ipc.open_stream(stream).read_all(), Runtime.start("cpu", 1, Progress()))


def _chosen(rows: pl.DataFrame, wanted: pl.Series) -> pl.DataFrame:
    """`filter` plans a query, which takes longer than the rest of a small prediction."""
    return rows[np.flatnonzero(wanted.to_arrow().fill_null(False))]


def _columns_of(expressions: Iterable[Expression]) -> list[str]:
    names = ([own] if isinstance(own, str) else columns_of(own) for own in expressions)
    return list(dict.fromkeys(name for own in names for name in own))


def _positions(values: pl.Series, known: list[str]) -> np.ndarray:
    """NULL comes after the known values."""
    return values.cast(pl.Enum(known)).to_physical().cast(pl.Int64).fill_null(len(known)).to_numpy()


def _numbered(values: pl.Series) -> np.ndarray:
    """0, 1, 2… in the order of first appearance."""
    first = values.alias("value").to_frame().with_row_index().select(pl.min("index").over("value"))
    return np.unique(first.to_series().to_numpy(), return_inverse=True)[1].astype(np.int32)


def _repeated_term(rows: pl.DataFrame, *more: str) -> str | None:
    names = ["group", "variant", "term", "feature", "level", *more]
    twice = rows[names + ["definition"] * ("definition" in rows)].is_duplicated()
    return rows["term"].filter(twice)[0] if twice.any() else None


def _read_targets(stored: ModelTable, keys: list[str]) -> pl.Series | None:
    """Each row's, if there are several. A key of `by` may be named target too."""
    if keys[-1:] != ["target"] or not stored.is_defined:
        return None
    targets = stored.series("target")
    if targets.dtype not in (pl.String, pl.Categorical, pl.Enum) or targets.has_nulls():
        return None
    targets = targets.cast(pl.String)
    pairs = pl.DataFrame([targets, stored.typed("response")]).unique().rows()
    return targets if all(spelt(name) == response for name, response in pairs) else None


def _read_family(stored: ModelTable) -> Family | None:
    name = stored.constant("family") if stored.is_defined and stored.has("family") else None
    if name not in (None, "gaussian", *FAMILIES):
        raise too_new(f"has the family {name!r}")
    return FAMILIES.get(str(name))


def _read_definitions(rows: pl.DataFrame) -> dict[str, Definition]:
    texts = rows["definition"].drop_nulls().unique().to_list() if "definition" in rows else ()
    return {text: Definition.from_json(text) for text in texts}


def _disagreement(feature: str) -> DuckregError:
    return DuckregError(
        f"The model's definitions of {feature!r} do not agree. Store a fit's table as it is."
    )
