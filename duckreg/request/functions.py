"""The catalogue of functions. SQL macros, Python signatures and the reference follow from it."""

from dataclasses import dataclass
from typing import NamedTuple

from duckreg.request import results
from duckreg.request.penalties import KINDS, PenaltyKind


class Form(NamedTuple):
    """How a penalised function comes by its penalty."""

    has_grid: bool
    chooses: bool  # by cross-validation


SINGLE, PATH, CHOSEN = Form(False, False), Form(True, False), Form(True, True)


@dataclass(frozen=True)
class Function:
    name: str
    sql_name: str | None
    job: str  # its key in `duckreg.jobs.JOBS`
    summary: str
    returns: str
    example: str
    required: tuple[str, ...]
    # SQL also takes these by position, so a new one goes at the end.
    optional: tuple[str, ...]
    columns: tuple[str, ...] = ()
    penalty: PenaltyKind | None = None
    form: Form = SINGLE
    direct: bool = False  # at its defaults, one factorisation follows the scan
    numbers_only: bool = False
    pairwise: bool = False  # a row counts for each pair of columns that it has
    takes_moments: bool = False
    family: str = "gaussian"  # unless an option chooses it

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def needs_penalty(self) -> bool:
        return self.penalty is not None and not self.form.has_grid

    @property
    def positional(self) -> tuple[str, ...]:
        """What Python takes by position, after the source."""
        return self.required + ("penalty",) * self.needs_penalty

    @property
    def adds_a_column(self) -> bool:
        """Whether the result is the source with one more column."""
        return "output" in self.optional

    @property
    def fits_a_model(self) -> bool:
        """Whether its target may be a formula."""
        return "categorical" in self.optional and "target" in self.required

    @property
    def reads_a_model(self) -> bool:
        """Whether its source is a model table."""
        return "hypotheses" in self.required

    @property
    def has_windows(self) -> bool:
        return "size" in self.required


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_MATRIX = _words("features exclude weights by device")
_DATA = _words("features exclude intercept weights by categorical missing device")
_PENALISED = (*_DATA, "standardize", "loss", "penalty_factors")
_GRID = _words("penalties n_penalties min_ratio folds seed fold_column split")
_ABSORB = ("absorb", "effects")
_ERRORS = _words("order_by lags offset")
_TARGET = ("target",)
_MODEL = "The model: a row per term"


def _penalised(kind: PenaltyKind) -> list[Function]:
    options = _PENALISED + _words(kind.options)
    columns = results.ELASTIC_NET if kind.l1_ratio is None else results.PENALISED
    later = ("negative",) * (not kind.grouped) + ("family", "offset")
    groups = ', groups=[["x1", "x2"]]' if kind.grouped else ""
    single = Function(
        kind.name, f"{kind.name}_fit", "penalised", f"Fit {kind.prose} at one penalty.",
        _MODEL, f'"y", 0.1{groups}',
        _TARGET, ("penalty", *options, *_words(kind.single_options), *later, *_ABSORB), columns,
        kind, SINGLE, direct=kind.squared, takes_moments=True,
    )  # fmt: skip
    path = Function(
        f"{kind.name}_path", f"{kind.name}_path", "penalised",
        f"Fit {kind.prose} along a grid of penalties.",
        "A row per penalty and term", f'"y"{groups}',
        _TARGET, options + _GRID + later + _ABSORB, (*columns, "step", *results.HELD_OUT),
        kind, PATH, takes_moments=True,
    )  # fmt: skip
    chosen = Function(
        f"{kind.name}_cv", f"{kind.name}_cv", "penalised",
        f"Fit {kind.prose} at the penalty that cross-validation picks.", _MODEL, f'"y"{groups}',
        _TARGET, (*options, *_GRID, "rule", *later), columns + results.HELD_OUT,
        kind, CHOSEN, takes_moments=True,
    )  # fmt: skip
    return [single, path, chosen]


def _unpenalised(name: str, family: str, summary: str, example: str) -> Function:
    options = _DATA + _words("errors cluster confidence covariance") + _ERRORS
    return Function(
        name, f"{name}_fit", "ols", summary, _MODEL, example, _TARGET, options, results.OLS,
        family=family,
    )  # fmt: skip


_CATALOGUE = [
    Function(
        "ols", "ols_fit", "ols", "Fit least squares, with standard errors.",
        _MODEL, '"y", errors="hc3"',
        _TARGET, _DATA + _words("positive errors cluster confidence negative covariance")
        + _ERRORS + _ABSORB, results.OLS, direct=True, takes_moments=True,
    ),
    Function(
        "ols_summary", "ols_summary", "summary", "Describe a least-squares fit in one row.",
        "A row per model", '"y"',
        _TARGET, _DATA + _words("errors cluster") + _ERRORS + ("absorb",), results.SUMMARY,
        direct=True, takes_moments=True,
    ),
    _unpenalised("logistic", "binomial", "Fit the odds of a yes/no target.", '"won ~ x1 + x2"'),
    _unpenalised("poisson", "poisson", "Fit the rate of a count.", '"visits ~ x1 + x2"'),
    *(function for kind in KINDS for function in _penalised(kind)),
    Function(
        "corr_matrix", "corr_matrix", "pairs", "Correlate every pair of numeric columns.",
        "A row per ordered pair", 'exclude="y"',
        (), _MATRIX, results.CORRELATION, direct=True, numbers_only=True, pairwise=True,
    ),
    Function(
        "cov_matrix", "cov_matrix", "pairs", "Find the covariances of the numeric columns.",
        "A row per ordered pair", 'exclude="y"',
        (), _MATRIX, results.COVARIANCE, direct=True, numbers_only=True, pairwise=True,
    ),
    Function(
        "vif", "vif", "vif", "Find each term's variance inflation factor.",
        "A row per term", 'exclude="y"',
        (), (*_MATRIX, "categorical", "missing"), results.VIF, direct=True, takes_moments=True,
    ),
    Function(
        "predict", "linear_predict", "predict", "Add a model's prediction to each row.",
        "The source's rows and columns, and the predictions", 'duckreg.ols(df, "y")',
        ("model",), _words("output interval confidence targets"),
    ),
    Function(
        "score", "linear_score", "score", "Measure a model's errors on these rows.",
        "A row per model, slice and step", '"y", duckreg.ols(df, "y")',
        ("target", "model"), ("by",), results.SCORE, direct=True,
    ),
    Function(
        "importance", "linear_importance", "importance",
        "Measure how much the loss rises on these rows without each feature.",
        "A row per feature, the most important first", '"y", duckreg.ols(df, "y")',
        ("target", "model"), (), results.IMPORTANCE,
    ),
    Function(
        "wald_test", "linear_test", "test",
        "Test linear hypotheses about the model that is the source.",
        "A row per hypothesis, and one for all together", '["x1 = x2"]',
        ("hypotheses",), ("confidence",), results.TEST, direct=True,
    ),
    Function(
        "rolling", "rolling_fit", "rolling", "Fit a window that ends at each row.",
        "A row per source row: its keys, the coefficients and n_obs", '"y", ["x1"], "x2", 20',
        _words("target features order_by size"),
        _words("by penalty half_life weights intercept min_rows forecast"),
        numbers_only=True,
    ),
    Function(
        "moments", None, "moments", "Scan once, for any number of fits later.",
        "Moments, which can be added, saved and fitted", '"y"',
        _TARGET,
        _words("features exclude weights by categorical missing device folds seed fold_column"),
    ),
]  # fmt: skip

FUNCTIONS = {function.name: function for function in _CATALOGUE}
