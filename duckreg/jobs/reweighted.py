"""The job of a logistic or Poisson model. It scans as least squares does, and keeps the rows."""

from dataclasses import replace

import polars as pl

from duckreg.fits.penalised import penalised
from duckreg.fits.reweighted.fitter import ReweightedFitter
from duckreg.fits.reweighted.inference import unpenalised
from duckreg.fits.reweighted.rows import Heartbeat
from duckreg.jobs.fit import FitJob, gram_values
from duckreg.problems.tall import TallDesigns


class ReweightedJob(FitJob):
    def finish(self) -> pl.DataFrame:
        designs, request, runtime = self.designs, self.task.request, self.runtime
        assert isinstance(designs, TallDesigns)
        designs.require_rows(may_drop_most="missing" in request.given)
        # Nobody knows how many looks there will be, so progress is counted in fits.
        replay = self.replay().on(replace(runtime, progress=Heartbeat(runtime.progress)))

        def table() -> pl.DataFrame:
            fitter = ReweightedFitter(designs, request, replay)
            if request.function.penalty is None:
                return unpenalised(fitter)
            return penalised(designs, request, fitter)

        return runtime.solve(table, gram_values(designs))
