"""The catalogue of functions. SQL macros, Python signatures and the reference follow from it."""

from dataclasses import dataclass

from duckreg.request import results


@dataclass(frozen=True)
class Function:
    name: str
    sql_name: str | None
    job: str
    summary: str
    example: str
    required: tuple[str, ...]
    # SQL also takes these by position, so a new one goes at the end.
    optional: tuple[str, ...]
    columns: tuple[str, ...] = ()
    family: str = ""

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def adds_a_column(self) -> bool:
        """Whether the result is the source with one more column."""
        return "output" in self.optional


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_MATRIX = _words("features exclude weights by device")
_DATA = _words("features exclude intercept weights by categorical missing device")
_PENALISED = (*_DATA, "standardize", "loss", "penalty_factors")
_GRID = _words("penalties n_penalties min_ratio folds seed fold_column split")
_TARGET = ("target",)

# family: (name in prose, options of every form, options of the single fit alone)
_FAMILIES = {
    "ridge": ("ridge regression", "positive", "bound"),
    "lasso": ("the lasso", "positive", "bound"),
    "elastic_net": ("the elastic net", "positive l1_ratio", "l1 l2"),
    "group_lasso": ("the group lasso", "groups group_weights", ""),
}


def _penalised(family: str) -> list[Function]:
    prose, shared, single = _FAMILIES[family]
    options = _PENALISED + _words(shared)
    fit = results.ELASTIC_NET if family == "elastic_net" else results.PENALISED
    more = ', groups=[["x1", "x2"]]' if family == "group_lasso" else ""
    path, cv = f"{family}_path", f"{family}_cv"
    return [
        Function(
            family, f"{family}_fit", "fit", f"Fit {prose} at one penalty.", f'"y", 0.1{more}',
            _TARGET, ("penalty", *options, *_words(single)), fit, family,
        ),
        Function(
            path, path, "path", f"Fit {prose} along a grid of penalties.", f'"y"{more}',
            _TARGET, options + _GRID, (*fit, "step", *results.HELD_OUT), family,
        ),
        Function(
            cv, cv, "cv", f"Fit {prose} at the penalty that cross-validation picks.", f'"y"{more}',
            _TARGET, (*options, *_GRID, "rule"), fit + results.HELD_OUT, family,
        ),
    ]  # fmt: skip


_CATALOGUE = [
    Function(
        "ols", "ols_fit", "ols", "Fit least squares, with standard errors.", '"y", errors="hc3"',
        _TARGET, _DATA + _words("positive errors cluster confidence"), results.OLS,
    ),
    Function(
        "ols_summary", "ols_summary", "summary", "Describe a least-squares fit in one row.", '"y"',
        _TARGET, _DATA + _words("errors cluster"), results.SUMMARY,
    ),
    *(function for family in _FAMILIES for function in _penalised(family)),
    Function(
        "corr_matrix", "corr_matrix", "pairs", "Correlate every pair of numeric columns.",
        'exclude="y"', (), _MATRIX, results.CORRELATION,
    ),
    Function(
        "cov_matrix", "cov_matrix", "pairs", "Find the covariances of the numeric columns.",
        'exclude="y"', (), _MATRIX, results.COVARIANCE,
    ),
    Function(
        "vif", "vif", "vif", "Find each term's variance inflation factor.", 'exclude="y"',
        (), (*_MATRIX, "categorical", "missing"), results.VIF,
    ),
    Function(
        "predict", "linear_predict", "predict", "Add a model's prediction to each row.",
        'duckreg.ols(df, "y")', ("model",), ("output",),
    ),
    Function(
        "score", "linear_score", "score", "Measure a model's errors on these rows.",
        '"y", duckreg.ols(df, "y")', ("target", "model"), (), results.SCORE,
    ),
    Function(
        "rolling", "rolling_fit", "rolling", "Fit a window that ends at each row.",
        '"y", ["x1"], "x2", 20', _words("target features order_by size"),
        _words("by penalty half_life weights intercept"),
    ),
    Function(
        "moments", None, "moments", "Scan once, for any number of fits later.", '"y"', _TARGET,
        _words("features exclude weights by categorical missing device folds seed fold_column"),
    ),
]  # fmt: skip

FUNCTIONS = {function.name: function for function in _CATALOGUE}
