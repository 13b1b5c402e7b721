"""The aggregates that users call. Each takes y, xs, and then its settings."""

from typing import NamedTuple

from duckreg.quoting import literal

_MODEL = {
    "intercept": "DOUBLE",
    "coefficients": "DOUBLE[]",
    "n_obs": "BIGINT",
    "r2": "DOUBLE",
    "status": "VARCHAR",
}


class Aggregate(NamedTuple):
    function: str  # in the catalogue
    settings: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.function}_agg"

    @property
    def fields(self) -> dict[str, str]:
        """Of its result."""
        return _MODEL if self.settings else _MODEL | {"std_errors": "DOUBLE[]"}


AGGREGATES = (
    Aggregate("ols", ()),
    Aggregate("ridge", ("penalty",)),
    Aggregate("lasso", ("penalty",)),
    Aggregate("elastic_net", ("penalty", "l1_ratio")),
)


def stand_in(aggregate: Aggregate) -> str:
    """For a database without the native functions: a macro that says why, as soon as it is bound.

    It holds an aggregate, or DuckDB would complain about an OVER clause instead. The message is a
    parameter, or creating the macro would raise it.
    """
    message = (
        f"{aggregate.name} is not available, because this database was opened before duckreg was "
        f"imported. Import duckreg first, or use {aggregate.function}_fit with by."
    )
    parameters = ", ".join(("y", "xs", *aggregate.settings, f"message := {literal(message)}"))
    refusal = "any_value((FROM query(error(message))))"
    return f"CREATE OR REPLACE TEMP MACRO {aggregate.name}({parameters}) AS {refusal}"
