"""The count of what a scan has missed, and the refusals that follow from it."""

from dataclasses import dataclass, field

from duckreg.columns.layout import Layout
from duckreg.errors import DuckregError


@dataclass
class Gaps:
    by_column: dict[str, int] = field(default_factory=dict)  # missing values
    weightless: int = 0  # rows of weight 0, or with neither weight nor target: absent, not lost

    def _advice(self, skipped: str | None = None) -> str:
        counts = [(name, count) for name, count in self.by_column.items() if name != skipped]
        emptiest = sorted(counts, key=lambda item: -item[1])[:5]
        named = ", ".join(f"{name!r} ({count:,})" for name, count in emptiest)
        return (
            f"The emptiest columns are {named}. Exclude such features, or set missing to 'impute'"
        )

    def nothing_left(self, layout: Layout, dropped: int) -> DuckregError:
        if not self.by_column:
            return DuckregError(f"No rows are left: every weight in {layout.weights!r} is 0.")
        return DuckregError(
            f"No rows are left: each of the {dropped:,} has a missing value. {self._advice()}."
        )

    def require_half(self, layout: Layout, kept: int, dropped: int) -> None:
        """Refuse to lose over half the rows that have a target."""
        target = layout.outcome or layout.target
        untargeted = 0 if target is None else self.by_column.get(target, 0)
        lost = dropped - self.weightless - untargeted
        if lost > kept:
            raise DuckregError(
                f"Missing values would drop {lost:,} of {lost + kept:,} rows, which is over half. "
                f"{self._advice(target)}, or to 'drop' to fit the rest."
            )
