"""What the penalised functions need of a logistic or Poisson model, batch by batch of groups."""

import math
from collections.abc import Iterator

import numpy as np

from duckreg.errors import DuckregError
from duckreg.fits.estimator import Estimator, Validated
from duckreg.fits.families import FAMILIES
from duckreg.fits.fitter import Fitter, HeldOut
from duckreg.fits.reweighted import separation, starts
from duckreg.fits.reweighted.estimator import CONSTANT, ReweightedEstimator, models_of
from duckreg.fits.reweighted.newton import Aim, Estimates
from duckreg.fits.reweighted.problems import SHARING_ROWS, Problems
from duckreg.fits.reweighted.rows import NO_FOLD, Applied, Rows
from duckreg.fits.tables import NOT_CONVERGED, OK, SEPARATED, TOO_FEW_ROWS, Fit, is_refused
from duckreg.kernels.likelihood import DEVIANCE
from duckreg.limits import require_memory
from duckreg.problems.design import Design
from duckreg.problems.tall import TallDesigns
from duckreg.request.parse import Request
from duckreg.request.penalties import StatedPenalty
from duckreg.scans.replay import Replay

# The error that is left in the scores of a large fold. Its held-out deviance is an average over
# thousands of rows, and so is right to about eight digits.
_LARGE_FOLD_ERROR = 1e-6

# Training sets are fitted together while their Hessians have this many values.
_FOLD_VALUES = 2**23

# For each value of a Hessian: its sums as they are made, merged and kept, the matrix, and factors.
_BYTES_PER_VALUE = 120

# Sums of this many products cost as much as the calls of a path. A set adds the cost of some rows.
_STRETCH_WORK, _ROWS_PER_SET = 2 * 10**8, 500


class ReweightedFitter(Fitter):
    problems: Problems  # the groups of the batch that is being fitted
    null: Estimates

    def __init__(self, designs: TallDesigns, request: Request, replay: Replay) -> None:
        super().__init__(designs, request)
        replay.remember()
        self._designs = designs
        self.rows = Rows(designs, replay, FAMILIES[request.options.family])
        self.perfect = self.rows.family.perfect
        self._separated: list[tuple[Problems, np.ndarray]] = []  # with their directions

    def _require_room(self, count: int) -> None:
        designs = self._designs
        require_memory(
            designs.held_bytes + _BYTES_PER_VALUE * count * designs.totals.slots**2,
            f"Fitting {count:,} {self.rows.family.name} models of {len(designs.terms):,} terms",
            "Use fewer features, levels, groups or folds.",
        )

    def design(self, groups: np.ndarray) -> Design:
        self._require_room(len(groups))
        design, rows = super().design(groups), self.rows
        if self._designs.layout.by:
            rows = rows.through(rows.replay.gathered(groups))
        self.problems = Problems(rows, groups, self._designs.totals, groups, design)
        self.null, self._separated = starts.null_model(self.problems), []
        design.null_loss = np.where(np.isfinite(self.null.deviance), self.null.deviance, np.nan)
        return design

    def estimator(self, design: Design, stated: StatedPenalty) -> Estimator:
        request, progress = self.request, self.designs.runtime.progress
        estimator = ReweightedEstimator(self.problems, self.null, stated, progress, Aim())
        self.note_separation(self.problems, estimator.directions)
        has_grid = request.function.form.has_grid and request.options.penalties is None
        if has_grid or request.options.bound is not None:
            estimator.lay_grid_at_null()
        return estimator

    def note_separation(self, problems: Problems, directions: np.ndarray) -> None:
        if not self._designs.layout.by:
            self._separated.append((problems, directions))

    def held_out(
        self, groups: np.ndarray, stated: StatedPenalty, penalties: np.ndarray
    ) -> Iterator[HeldOut]:
        designs, rows, options = self._designs, self.problems.rows, self.request.options
        folds = designs.fold_sums(groups, forward := options.split == "forward")
        ranks = rows.fold_ranks[designs.summary.cell_fold[folds.cells]]
        last = np.full_like(ranks, len(rows.fold_ranks) - 1) if forward else ranks
        levels = np.zeros(len(designs.kept))
        levels[self.problems.groups] = self.null.models[:, 0]
        usable = np.flatnonzero(folds.training.kept > 0)
        step = max(1, _FOLD_VALUES // designs.totals.slots**2)
        stretches = _stretches(folds.training.kept[usable], len(designs.terms), penalties.shape[1])
        for sets in (usable[k : k + step] for k in range(0, len(usable), step)):
            self._require_room(len(cells := sets.repeat(stretches)) + len(groups))
            owner, held_out = folds.owner[cells], np.c_[ranks, last][cells].astype(float)
            design = designs.cells(folds.training, cells).design(options.intercept)
            problems = Problems(rows, groups[owner], folds.training, cells, design, held_out)
            start = starts.training_start(problems, levels[problems.groups])
            aim = Aim(np.where(problems.may_share, _LARGE_FOLD_ERROR, Aim().error), certified=False)
            estimator = ReweightedEstimator(problems, start, stated, designs.runtime.progress, aim)
            fit = estimator.fit(_cut(penalties[folds.owner[sets]], stretches))
            if (fit.failure == SEPARATED).any():
                self.note_separation(problems, estimator.directions)
            deviance = _held_out_deviance(problems, fit, ranks[cells])
            loss, failure, terms_in = (
                part.reshape(len(sets), -1)[:, : penalties.shape[1]]
                for part in (deviance, fit.failure, np.count_nonzero(fit.coefficients, -1))
            )
            weight, paths = folds.held.cells.high[sets, 0], Validated(loss, failure, terms_in)
            yield HeldOut(owner[::stretches], weight, design.rows[::stretches], paths)

    def complete(self, design: Design, fit: Fit) -> None:
        fit.intercepts = self.problems.intercepts(models_of(fit))
        del fit.by_model[CONSTANT]
        fit.rss = np.where(fit.coefficients.any(2), fit.rss, self.null.deviance[:, None])
        fit.texts = {"family": self.rows.family.name, "event": self.rows.event}
        if is_refused(self._designs, fit, self.request):
            self._refuse(fit.failure, design)

    def _refuse(self, failure: np.ndarray, design: Design) -> None:
        request, family = self.request, self.rows.family.name
        if (failure == SEPARATED).any():
            penalised, names = request.function.penalty is not None, []
            in_fold = self.null.failure[0] == OK
            for problems, directions in self._separated:
                if directions.any():
                    problem, in_fold = (
                        int(directions.any(1).argmax()),
                        problems is not self.problems,
                    )
                    names = separation.terms_at_fault(problems, problem, directions[problem])
                    break
            raise separation.refusal(family, names, penalised, in_fold)
        if (failure == NOT_CONVERGED).any():
            raise DuckregError(
                f"The {family} fit did not converge: the rows are all but separated, the features "
                "are too collinear, or a feature or the offset has extreme values. Use a penalty, "
                "or a larger one."
            )
        if (failure == TOO_FEW_ROWS).any() and not request.validates:
            raise DuckregError(
                f"A {family} model without a penalty needs at least as many rows as terms, and "
                f"{int(design.rows[0]):,} are too few. Use ridge or lasso with family {family!r} "
                "and a penalty above 0, or fewer features."
            )


def _stretches(rows: np.ndarray, terms: int, steps: int) -> int:
    """Into how many stretches to cut the paths of training sets with these numbers of rows.

    Small fits cost mostly calls, which stretches share if they are fitted side by side. But each
    has to start from the null model.
    """
    if (rows >= SHARING_ROWS).any():
        return 1
    work = int(np.maximum(rows, terms).sum() + _ROWS_PER_SET * len(rows)) * (terms + 2) ** 2
    return max(1, min(math.isqrt(steps), math.isqrt(_STRETCH_WORK // max(work, 1))))


def _cut(penalties: np.ndarray, stretches: int) -> np.ndarray:
    """[B × stretches, K / stretches], filled up with the last penalty."""
    filled = np.pad(penalties, ((0, 0), (0, -penalties.shape[1] % stretches)), "edge")
    return filled.reshape(len(penalties) * stretches, -1)


def _held_out_deviance(problems: Problems, fit: Fit, folds: np.ndarray) -> np.ndarray:
    """[B, K], in one look that gives each fold's rows to its own path of models."""
    count, steps = fit.failure.shape
    models = np.where((fit.failure == OK)[:, :, None], models_of(fit), 0.0)
    factors = (models @ problems.to_slots).reshape(count * steps, -1)
    none = np.full((len(factors), 2), NO_FOLD)
    applied = Applied(problems.groups.repeat(steps), factors, none, folds=folds.repeat(steps))
    return problems.rows.evaluate(applied).totals[:, DEVIANCE].reshape(count, steps)
