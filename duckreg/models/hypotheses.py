"""`wald_test`: linear hypotheses about a model's terms."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from duckreg.errors import DuckregError, suggestion
from duckreg.fits.inference import t_tests
from duckreg.limits import require_memory
from duckreg.models.covariance import covariance_of
from duckreg.models.stored import StoredModel
from duckreg.terms.expressions import OPERATORS, Expression, Operation, columns_of, label
from duckreg.terms.reader import Reader

JOINT = "(joint)"
_INTERCEPT = "(intercept)"

# The rounding of a combination of roots, as a share of its parts.
_ROUNDING = 2.0**-44

# A multiplier for each term, and under None a constant.
Linear = dict[str | None, float]


class _NotLinear(Exception):
    """With the term that the model lacks, if that is the cause."""


def _times(linear: Linear, factor: float) -> Linear:
    return {term: value * factor for term, value in linear.items()}


def _combined(name: str, operands: list[Linear]) -> Linear:
    first, last = operands[0], operands[-1]
    constant = [own.keys() == {None} for own in operands]
    with np.errstate(all="ignore"):
        if all(constant):
            return {None: OPERATORS[name].numpy(*(np.float64(own[None]) for own in operands))}
        if name in ("+", "-"):
            sign = 1 if name == "+" else -1
            return {t: first.get(t, 0.0) + sign * last.get(t, 0.0) for t in first | last}
        if name == "negate":
            return _times(first, -1)
        if name == "*" and any(constant):
            return _times(last, first[None]) if constant[0] else _times(first, last[None])
        if name == "/" and constant[1]:
            return _times(first, 1 / np.float64(last[None]))
    raise _NotLinear


def _linear(expression: Expression, terms: Collection[str]) -> Linear:
    if isinstance(expression, str):
        if expression == "intercept" and expression not in terms:  # its brackets have been read
            expression = _INTERCEPT
        if expression not in terms:
            raise _NotLinear(expression)
        return {expression: 1.0}
    if not isinstance(expression, Operation):
        return {None: expression}
    try:
        return _combined(expression.name, [_linear(own, terms) for own in expression.operands])
    except _NotLinear:
        if columns_of(expression) and label(expression) in terms:  # such as log(price)
            return {label(expression): 1.0}
        raise


def read_hypothesis(text: str, terms: Collection[str]) -> Linear:
    """Its left side less its right side, which is 0 if it is not written."""
    reader = Reader(text, "hypothesis")
    left = reader.arithmetic()
    right = reader.arithmetic() if reader.accept("=") else 0.0
    reader.finish()
    try:
        linear = _combined("-", [_linear(left, terms), _linear(right, terms)])
    except _NotLinear as error:
        for name in error.args:
            raise DuckregError(
                f"The hypothesis {text!r} names {name!r}, which is no term of the model. "
                f"{suggestion(name, terms)} Put backticks around a term such as `arm=a`."
            ) from None
        raise DuckregError(f"The hypothesis {text!r} is not linear in the terms.") from None
    if not np.isfinite(list(linear.values())).all():
        raise DuckregError(f"The hypothesis {text!r} has a multiplier that is not finite.")
    if not any(value for term, value in linear.items() if term is not None):
        raise DuckregError(f"The hypothesis {text!r} says nothing about any term.")
    return linear


def _term_rows(model: StoredModel, terms: pl.Series, named: list[str]) -> np.ndarray:
    """[models, named]: each term's row in the table, or -1."""
    places = pc.index_in(terms.to_arrow(), pa.array(named)).fill_null(-1).to_numpy()
    found, rows = np.flatnonzero(places >= 0), np.full((len(model.first_rows), len(named)), -1)
    where = model.row_model[found], places[found]
    rows[where] = found
    for row in found[rows[where] != found]:
        raise DuckregError(f"Two of the model's terms are named {terms[int(row)]!r}. Rename one.")
    return rows


def wald_tests(
    model: StoredModel, models: np.ndarray, hypotheses: Sequence[str], confidence: float
) -> dict[str, np.ndarray]:
    """[models, hypotheses + 1] for each column of the result; the joint test comes last."""
    model.require_one_step()
    covariance, terms = covariance_of(model, "A test"), model.table.typed("term")
    known = dict.fromkeys(pc.unique(terms.to_arrow()).drop_null().to_pylist())
    linears = [read_hypothesis(text, known) for text in hypotheses]
    named = list(dict.fromkeys(t for own in linears for t in own if t is not None and own[t]))
    size = max(len(linears), len(named))
    what, width = f"{len(linears):,} tests of {len(models):,} models", covariance.roots.shape[1]
    require_memory(40 * len(models) * size * max(size, width), what, "Test fewer at a time.")
    matrix = np.array([[own.get(term, 0.0) for term in named] for own in linears])
    rows = _term_rows(model, terms, named)[models]
    estimates, roots = np.append(covariance.estimates, np.nan)[rows], covariance.roots[rows]

    def lacking(unknown: np.ndarray) -> np.ndarray:
        return np.where(unknown @ (matrix != 0).T, np.nan, 0.0)

    constants = np.array([own.get(None, 0.0) for own in linears])
    estimate = np.nan_to_num(estimates) @ matrix.T + constants + lacking(np.isnan(estimates))
    directions = matrix @ np.nan_to_num(roots)
    signs = covariance.signs.reshape(-1, 1, width)[models]
    variance = (directions**2 * signs).sum(-1) + lacking(np.isnan(roots).any(-1)) + 0 * estimate
    # Reference cells are fixed at 0, so that a hypothesis on them alone has no test.
    error = np.sqrt(np.where(variance > 0, variance, np.nan))
    freedom = covariance.freedom.ravel()[models]
    columns = {"estimate": estimate, **t_tests(estimate, error, freedom, confidence)}
    free = matrix * roots.any(-1)[:, None]
    parts = np.linalg.norm(np.nan_to_num(roots), axis=-1) @ np.abs(matrix.T)
    scale = np.where(np.isnan(error), np.inf, error)
    standard = _Standardised(
        np.where(np.isnan(error), np.nan, estimate) / scale,
        directions / scale[:, :, None],
        signs,
        _ROUNDING * (parts / scale).sum(1, keepdims=True),
    )
    joint = _joint(free, standard, freedom)
    blank = np.full(len(models), np.nan)
    return {name: np.c_[values, joint.get(name, blank)] for name, values in columns.items()}


class _Standardised(NamedTuple):
    """Hypotheses in units of their own errors."""

    estimates: np.ndarray  # [models, hypotheses], NaN without a test
    directions: np.ndarray  # [models, hypotheses, axes]
    signs: np.ndarray  # [models, 1, axes]
    rounding: np.ndarray  # [models, 1], of the directions


def _joint(matrix: np.ndarray, own: _Standardised, freedom: np.ndarray) -> dict[str, np.ndarray]:
    """F, or chi-squared beside z tests. Hypotheses that follow from the others count once."""
    known, standard = ~np.isnan(own.estimates).any(1), np.nan_to_num(own.estimates)
    lengths = np.abs(matrix).max(-1, keepdims=True)
    rank = np.linalg.matrix_rank(matrix / np.where(lengths > 0, lengths, 1))
    axes, values, basis = np.linalg.svd(own.directions, full_matrices=False)
    used = values > own.rounding
    along = np.einsum("bhk,bh->bk", axes, standard) * used
    # What the axes leave of the estimates is a contradiction among the hypotheses.
    left = np.abs(standard - np.einsum("bhk,bk->bh", axes, along)).max(1)
    known &= (used.sum(1) == rank) & (left <= 1e-6 * (1 + np.abs(standard).max(1)))
    # Without negative signs, this is the identity.
    negative = basis * (own.signs < 0) * used[:, :, None]
    shares, turns = np.linalg.eigh(np.eye(used.shape[1]) - 2 * negative @ negative.swapaxes(1, 2))
    whitened = np.einsum("bkj,bk->bj", turns, along / np.where(used, values, 1))
    shares[~known | (shares[:, 0] <= _ROUNDING)] = np.nan
    squares = (whitened**2 / shares).sum(1)
    rank, normal = np.maximum(rank, 1), np.isinf(freedom)
    tail = special.fdtrc(rank, np.where(normal, 1, freedom), squares / rank)
    return {
        "statistic": np.where(normal, squares, squares / rank),
        "p_value": np.where(normal, special.chdtrc(rank, squares), tail),
    }
