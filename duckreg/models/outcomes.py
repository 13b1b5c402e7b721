"""What a model's predictions are judged against: its left side, applied to the source's target."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckreg.columns.derived import Deriver
from duckreg.columns.guards import refuse_twin_outcomes
from duckreg.columns.keys import ValueIndex
from duckreg.columns.labels import labels
from duckreg.columns.names import Names
from duckreg.columns.numbers import Doubles
from duckreg.columns.requirements import require_number
from duckreg.columns.types import Column
from duckreg.columns.values import without_nan
from duckreg.errors import DuckregError, listing
from duckreg.fits.families import Family
from duckreg.models.matchers import Matcher
from duckreg.models.stored import StoredModel
from duckreg.request.parse import Request
from duckreg.runtime import Runtime
from duckreg.terms.expressions import Expression, columns_of, label, renamed


class Outcome(NamedTuple):
    expression: Expression  # in the source's names
    variants: Sequence[int]  # those that predict it
    event: str | None


def plan_outcomes(model: StoredModel, request: Request, names: Names) -> list[Outcome]:
    target = str(request.options.target)
    if model.targets is None and not request.targets:
        return [Outcome(_left_side(model, target, names), range(model.shape[0]), model.event(0))]
    outcomes = []
    for name in request.targets or [target]:
        variants = model.variants_of(name, names.ignore_case)
        outcomes.append(Outcome(names.find(name, "target"), variants, model.event(variants[0])))
    return outcomes


def _left_side(model: StoredModel, target: str, names: Names) -> Expression:
    """The target stands for the left side's one column, whatever that was called in the fit."""
    response = model.response
    if response is None or isinstance(response, str):
        return names.find(target, "target")
    if target != label(response):
        found, own = names.find(target, "target"), columns_of(response)
        if len(own) == 1:
            return renamed(response, lambda _: found)
        if found not in map(names.get, own):
            raise DuckregError(
                f"The model's left side is {label(response)}, so target must be that or one of "
                f"its columns, but got {target!r}."
            )
    return renamed(response, lambda name: names.find(name, "target"))


class OutcomeReader:
    def __init__(
        self,
        outcome: Outcome,
        family: Family | None,
        columns: Mapping[str, Column],
        runtime: Runtime,
    ) -> None:
        self._name, self._family, self._event = label(outcome.expression), family, outcome.event
        self._inputs = columns_of(outcome.expression)
        self._matcher: Matcher | None = None
        # A model records only its event, so a third level is all that can show a stranger.
        self.other_levels: set[str] = set()
        plain = isinstance(outcome.expression, str)
        if plain and outcome.event is not None:
            self._matcher = Matcher([outcome.event], columns[self._name], runtime)
            self._seen = ValueIndex(runtime, name=self._name)
            return
        if family is not None and plain and not columns[self._name].kind.numeric:
            raise DuckregError(
                f"This model was fitted on numbers, so it cannot judge the text in {self._name!r}. "
                "Recode that column as it was in the fit."
            )
        for name in self._inputs:
            require_number(columns[name], "target")
        self._deriver = Deriver({} if plain else {self._name: outcome.expression}, columns, runtime)
        self._doubles = Doubles(self._deriver.columns[self._name], runtime)

    def read(self, batch: pa.RecordBatch) -> np.ndarray:
        """NaN for a gap."""
        if self._matcher is not None:
            return self._read_events(self._matcher, without_nan(batch[self._name], self._name))
        values = self._doubles.read(self._deriver.extend(batch.select(self._inputs)))
        if self._family is not None:
            wrong = ~(self._family.allows(values) | np.isnan(values))
            if wrong.any():
                raise DuckregError(
                    f"The target of a {self._family.name} model must be {self._family.wanted}, "
                    f"but {self._name!r} holds {values[wrong.argmax()]:.15g}."
                )
        return values

    def _read_events(self, matcher: Matcher, values: pa.Array) -> np.ndarray:
        known = self._seen.size
        self._seen.encode(values)
        if self._seen.size > known:
            new = self._seen.values(known)
            found = zip(labels(new, self._name), matcher.find(new), strict=True)
            self.note_levels({str(level) for level, place in found if place == 2})
        return np.array([1.0, np.nan, 0.0])[matcher.find(values)]

    def note_levels(self, others: set[str]) -> None:
        self.other_levels |= others
        for other in others:
            refuse_twin_outcomes(self._name, str(self._event), other)
        if len(self.other_levels) > 1:
            raise DuckregError(
                f"The model's event is {self._event!r}, so {self._name!r} may have one other "
                f"level, but it has {listing(sorted(self.other_levels))}."
            )
