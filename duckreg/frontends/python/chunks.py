"""Sum a Polars frame of many chunks where it lies, without making a batch of each."""

from contextlib import closing

import polars as pl
import pyarrow as pa

from duckreg.columns.chunked import ColumnArrays
from duckreg.columns.types import is_scaled, storage
from duckreg.jobs import Job
from duckreg.jobs.fit import FitJob
from duckreg.scans.cpu import CpuKernel

# Fewer chunks are as well taken one by one, and shorter ones are better copied together.
_LEAST_CHUNKS, _LEAST_ROWS = 8, 512

# A smaller frame takes no time to copy, and does not repay compiling the kernel.
_LEAST_VALUES = 2**20

# An interrupt waits for no more values than this.
_VALUES_AT_ONCE = 2**27


def sum_in_place(job: Job, frame: pl.DataFrame, schema: pa.Schema) -> bool:
    """Give the job all rows of a frame whose batches have this schema, or none and return False."""
    many = _LEAST_CHUNKS <= frame.n_chunks() <= frame.height // _LEAST_ROWS
    if not many or frame.height * frame.width < _LEAST_VALUES:
        return False
    if not (isinstance(job, FitJob) and job.store is None and job.sibling()):
        return False
    layout = job.layout
    readable = all(map(storage, schema.types)) and {pl.Int128, pl.UInt128}.isdisjoint(frame.dtypes)
    scaled_weights = layout.weights and is_scaled(schema.field(layout.weights).type)
    if scaled_weights or not (readable and layout.has_only_numbers):
        return False
    scan, names = job.scan(), (layout.weights, *layout.numbers)
    empty = scan.encoder.encode(pa.RecordBatch.from_pylist([], schema))
    kernel, step = CpuKernel(scan.sums, job.runtime), _VALUES_AT_ONCE // layout.width
    with closing(ColumnArrays([None if n is None else frame[n] for n in names])) as columns:
        columns.export(job.runtime)
        for start in range(0, frame.height, step):
            stop, faults = min(start + step, frame.height), scan.encoder.new_faults()
            kernel.add_arrays(empty, columns, (start, stop), faults)
            scan.encoder.report(faults)
            job.runtime.progress.advance(stop - start)
    kernel.finish()
    return True
