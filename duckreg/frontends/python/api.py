"""The public functions that are not in the catalogue, since SQL has no use for them."""

from typing import Any, Literal

import polars as pl

from duckreg.frontends.python.accepted import Names, Table
from duckreg.request.results import DEVICES


def to_sql(model: Table, *, target: str | None = None) -> str:
    """A DuckDB expression that gives a model's predictions without duckreg.

    Args:
        model: The result of a fit, as any table.
        target: Which of several targets to predict. Default: all, as a struct with a field
            `prediction_<target>` for each.

    Raises:
        DuckregError: `model` is not one model per key, as a fit returns it.

    Example:
        >>> expression = duckreg.to_sql(duckreg.ridge(df, "y", 1))
        >>> scored = duckdb.sql(f"SELECT *, {expression} AS prediction FROM df").pl()
    """
    from duckreg.frontends.python.run import as_source, read_model
    from duckreg.models.to_sql import expression

    return expression(read_model(as_source(model, "model")), target)


def to_polars(model: Table, *, target: str | None = None) -> pl.Expr:
    """A Polars expression, named `prediction`, that gives a model's predictions and stays lazy.

    Args:
        model: The result of a fit, as any table.
        target: Which of several targets to predict. Default: all, as a struct with a field
            `prediction_<target>` for each.

    Raises:
        DuckregError: `model` is not one model per key, as a fit returns it.

    Example:
        >>> expression = duckreg.to_polars(duckreg.ridge(df, "y", 1))
        >>> scored = df.lazy().with_columns(expression).collect()
    """
    from duckreg.frontends.python.run import as_source, read_model
    from duckreg.models.to_polars import expression

    return expression(read_model(as_source(model, "model")), target)


def predict_partitions(
    source: Any,
    model: Table,
    *,
    output: str = "prediction",
    interval: Literal["confidence", "prediction"] | None = None,
    confidence: float = 0.95,
    targets: Names | None = None,
) -> Any:
    """`predict` for a Dask DataFrame, with its options, whose result stays on the workers.

    Returns:
        A lazy Dask DataFrame: the source's partitions, with the predictions. NaN stands for NULL.

    Raises:
        DuckregError: Names what is wrong with an argument or the data, and the fix.

    Example:
        >>> import dask.dataframe
        >>> spread = dask.dataframe.from_pandas(df.to_pandas(), npartitions=2)
        >>> mean = duckreg.predict_partitions(spread, duckreg.ols(df, "y")).prediction.mean()
    """
    from duckreg.frontends.python.run import run_on_partitions

    options = {"output": output, "interval": interval, "confidence": confidence, "targets": targets}
    return run_on_partitions(source, {"model": model, **options})


def devices() -> pl.DataFrame:
    """The devices that `device=` accepts, with their memory in bytes.

    Example:
        >>> duckreg.devices()["name"][0]
        'cpu'
    """
    import torch

    rows: list[tuple[str, int | None, int | None, int | None]] = [("cpu", None, None, None)]
    for k in range(torch.cuda.device_count()):
        try:
            total = torch.cuda.get_device_properties(k).total_memory
        except (RuntimeError, torch.cuda.DeferredCudaCallError):  # an old driver, or a fork
            break
        rows.append(
            (f"cuda:{k}", total, torch.cuda.memory_allocated(k), torch.cuda.memory_reserved(k))
        )
    schema = {"name": pl.String(), **dict.fromkeys(DEVICES[1:], pl.Int64())}
    return pl.DataFrame(rows, schema, orient="row")
