"""The public functions that read no source."""

import polars as pl

from duckreg.frontends.python.accepted import Table
from duckreg.request.results import DEVICES


def to_sql(model: Table) -> str:
    """A DuckDB expression that gives a model's predictions without duckreg.

    Raises:
        DuckregError: `model` is not one model per key, as a fit returns it.

    Example:
        >>> expression = duckreg.to_sql(duckreg.ridge(df, "y", 1))
        >>> scored = duckdb.sql(f"SELECT *, {expression} AS prediction FROM df").pl()
    """
    from duckreg.frontends.python.run import as_source, read_model
    from duckreg.models.to_sql import expression

    return expression(read_model(as_source(model, "model")))


def devices() -> pl.DataFrame:
    """The devices that `device=` accepts, with their memory in bytes.

    Example:
        >>> duckreg.devices()["name"][0]
        'cpu'
    """
    import torch

    rows: list[tuple[str, int | None, int | None, int | None]] = [("cpu", None, None, None)]
    for k in range(torch.cuda.device_count()):
        total = torch.cuda.get_device_properties(k).total_memory
        rows.append(
            (f"cuda:{k}", total, torch.cuda.memory_allocated(k), torch.cuda.memory_reserved(k))
        )
    schema = {"name": pl.String(), **dict.fromkeys(DEVICES[1:], pl.Int64())}
    return pl.DataFrame(rows, schema, orient="row")
