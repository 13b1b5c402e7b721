"""`logistic` and `poisson`: the fit, and the errors of its last least-squares problem."""

import copy
from dataclasses import replace

import numpy as np
import polars as pl

from duckreg.fits import frames, tables
from duckreg.fits.inference import Meat, add_tests, group_batches, require_room_for_tests
from duckreg.fits.ols import LeastSquares, least_squares
from duckreg.fits.reweighted import newton, starts
from duckreg.fits.reweighted.curvature import Curvature
from duckreg.fits.reweighted.estimator import as_fit
from duckreg.fits.reweighted.fitter import ReweightedFitter
from duckreg.fits.reweighted.newton import Aim, Estimates
from duckreg.fits.reweighted.problems import Problems
from duckreg.fits.reweighted.steps import FreeSteps
from duckreg.fits.sandwich import SecondLook
from duckreg.fits.tables import OK, Fit
from duckreg.problems.design import Design
from duckreg.problems.tall import Origin, TallDesigns, TermSums
from duckreg.scans.sums import Sums


class _WorkingTerms(TermSums):
    given: Origin

    def origin(self, intercept: bool) -> Origin:
        return self.given


class _WorkingDesigns(TallDesigns):
    """Shows the sandwich terms that the working weights centre, and residuals as the target."""

    def __init__(self, designs: TallDesigns, shifts: np.ndarray, origin: Origin) -> None:
        self.__dict__.update(designs.__dict__)
        self.totals, self._origin = copy.copy(designs.totals), origin
        self.totals.cells = designs.totals.cells._replace(shift=shifts)

    def cells(
        self, sums: Sums, chosen: np.ndarray, cell_fills: np.ndarray | None = None
    ) -> TermSums:
        units = self.summary.divisors, self.summary.rounding
        terms = _WorkingTerms(sums, chosen, self.terms, *units, self.runtime, cell_fills)
        terms.given = self._origin
        return terms


def _working_design(problems: Problems, curvature: Curvature, found: Estimates) -> Design:
    """The least-squares problem whose target is the working residuals."""
    design, which = problems.design, np.arange(len(problems))
    nowhere = np.zeros((len(which), curvature.slots))
    pearson = np.where(found.failure == OK, found.pearson, 0.0)
    loss = curvature.quadratic(
        curvature.slope(which, np.zeros_like(found.models), nowhere, pearson)
    )
    mean = np.pad(problems.shifts + curvature.means, ((0, 0), (0, 1)))
    return replace(design, loss=loss, weight=curvature.weight, mean=mean)


def _meat(
    fitter: ReweightedFitter,
    curvature: Curvature,
    working: Design,
    solved: LeastSquares,
    found: Estimates,
) -> Meat:
    problems, which = fitter.problems, np.arange(len(fitter.problems))
    rows, sound = problems.rows, found.failure == OK
    models = np.where(sound[:, None], found.models, 0.0)
    replay = rows.as_least_squares(problems.applied(which, problems.factors(which, models)))
    designs = _WorkingDesigns(rows.designs, rows.shifts, curvature.origin(which, target_unit=1.0))
    nothing = np.zeros_like(solved.fit.coefficients)
    rest = Fit(nothing, found.pearson[:, None], solved.fit.failure, solved.fit.term_status)
    look = SecondLook(designs, replay, fitter.request.options)
    return look(problems.groups, working, solved._replace(fit=rest))


def unpenalised(fitter: ReweightedFitter) -> pl.DataFrame:
    designs, request = fitter.designs, fitter.request
    options, parts = request.options, []
    require_room_for_tests(designs, options)
    designs.runtime.progress.begin("solving", "fits", len(designs.kept))
    for groups in group_batches(designs, request):
        design = fitter.design(groups)
        problems, prior = fitter.problems, least_squares(design)
        too_few, null = prior.fit.failure[:, 0], fitter.null
        start = replace(null, failure=np.where(too_few == OK, null.failure, too_few))
        curvature, steps = Curvature(problems), FreeSteps(prior.triangle)
        hint = starts.guess(problems, curvature, steps, start)
        found = newton.minimise(problems, curvature, steps, start, Aim(current_hessian=True), hint)
        designs.runtime.progress.advance(len(groups))
        fit = as_fit([found])
        fit.term_status = prior.fit.term_status
        fitter.note_separation(problems, found.direction)
        fitter.complete(design, fit)
        working = _working_design(problems, curvature, found)
        solved = LeastSquares(fit, steps.factor, prior.rank)
        meat = _meat(fitter, curvature, working, solved, found) if request.robust else None
        add_tests(working, solved, meat, options, None)
        parts.append(tables.model_table(designs, groups, design, fit, request))
    return frames.stack(parts)
