"""The interface that front ends drive."""

import pickle

import polars as pl
import pytest
from helpers import assert_same, messy

from duckreg import jobs
from duckreg.columns.names import Names
from duckreg.columns.schemas import arrow_columns
from duckreg.models.stored import StoredModel
from duckreg.progress import Progress
from duckreg.request.functions import FUNCTIONS
from duckreg.request.parse import parse
from duckreg.runtime import Runtime

ARGUMENTS = {
    "target": "y", "penalty": 0.1, "by": "g", "n_penalties": 3, "size": 20,
    "features": ["a", "b"], "model": "given apart", "hypotheses": "a = 2",
}  # fmt: skip


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "moments"])
def test_merging_parts_equals_updating_with_their_rows(name):
    frame, runtime = messy(0).with_row_index("row"), Runtime.start("cpu", None, Progress())
    model = StoredModel(frame.regreg.ridge("y", 1, by="g").to_arrow(), runtime)
    if (function := FUNCTIONS[name]).reads_a_model:
        frame = frame.regreg.ols("y", by=["g", "w"], covariance=True)
    elif function.family != "gaussian":
        frame = frame.with_columns(y=(pl.col("y") * 100).floor() % 2)
    table, arguments = (
        frame.to_arrow(),
        ARGUMENTS | {"order_by": "row" if function.has_windows else None},
    )
    request = parse(function, {k: v for k, v in arguments.items() if k in function.parameters})
    task = jobs.prepare(request, Names(frame.columns), model)
    columns = arrow_columns(table.schema)
    whole, merged = jobs.start(task, columns, runtime), jobs.start(task, columns, runtime)
    for batch in table.select(task.reads).to_batches(70):
        whole.update(batch)
        own = jobs.start(task, columns, runtime)
        own.update(batch)
        merged.merge(pickle.loads(pickle.dumps(own.part())))
    merged.elsewhere = lambda look: [look(whole.store, runtime)]
    whole.end_scan()
    merged.end_scan()
    assert_same(merged.finish(), whole.finish())
