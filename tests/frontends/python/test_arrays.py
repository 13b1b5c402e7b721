"""NumPy arrays and torch tensors give what a frame of their columns gives."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
import torch
from helpers import assert_same, estimates, frame_of, problem
from numpy.testing import assert_allclose
from scipy import sparse

import duckreg
from duckreg.frontends.python import arrays, sources
from duckreg.jobs import fit as fit_jobs

X, Y = problem(0, rows=90, features=4)
X[:, 3] = np.arange(90) % 3
WEIGHTS = np.arange(90) % 4


def unaligned(x):
    moved = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape, order="F")
    moved[:] = x
    return moved


LAYOUTS = {
    "by row": lambda x: x,
    "by column": np.asfortranarray,
    "part of the rows": lambda x: np.asfortranarray(np.r_[x, x])[: len(x)],
    "strided": lambda x: x.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "reversed": lambda x: np.asfortranarray(x[::-1, ::-1])[::-1, ::-1],
    "big-endian": lambda x: np.asfortranarray(x, ">f8"),
    "unaligned": unaligned,
    "long double": lambda x: x.astype(np.longdouble),
    "nothing masked": np.ma.array,
    "tensor": torch.from_numpy,
    "tensor with a gradient": lambda x: torch.tensor(x.T.copy(), requires_grad=True).T * 1,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("features", [None, ["x2", "x0"]])
def test_any_layout_in_any_batches(monkeypatch, layout, features):
    monkeypatch.setattr(arrays, "batch_rows", lambda names: 37)
    monkeypatch.setattr(arrays, "_TILE_VALUES", 20)
    monkeypatch.setattr(arrays, "_TILE_WIDTH", 3)
    x, y = LAYOUTS[layout](X), LAYOUTS[layout](Y[:, None])[:, 0]
    expected = duckreg.ols(frame_of(X, Y), "y", features=features, errors="hc3")
    assert_same(duckreg.ols(x, y, features=features, errors="hc3"), expected, 1e-12)


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("ols_summary", [], {"cluster": "x3"}),
        ("ridge", [2.0], {"by": "x3"}),
        ("lasso", [0.1], {"categorical": "x3", "negative": "x0"}),
        ("elastic_net_path", [], {"n_penalties": 4, "folds": 3}),
        ("group_lasso_cv", [], {"groups": [["x0", "x1"]], "n_penalties": 4, "fold_column": "x3"}),
        ("rolling", [["x0"], "x1", 20], {}),
    ],
)
def test_functions_with_a_target(name, values, options):
    call = getattr(duckreg, name)
    expected = call(frame_of(X, Y, w=WEIGHTS), "y", *values, weights="w", **options)
    assert_same(call(X, Y, *values, weights=WEIGHTS, **options), expected)


def test_functions_without_one_and_moments():
    frame = frame_of(X, Y, w=WEIGHTS)
    for call in (duckreg.corr_matrix, duckreg.cov_matrix, duckreg.vif):
        assert_same(call(X, weights=WEIGHTS), call(frame.drop("y"), weights="w"))
    halves = duckreg.moments(X[:40], Y[:40]) + duckreg.moments(X[40:], Y[40:])
    assert_same(duckreg.ridge(halves, "y", 1), duckreg.ridge(X, Y, 1))
    assert_same(duckreg.ols(X, "x2 ~ x0 * C(x3)"), duckreg.ols(frame, "x2 ~ x0 * C(x3)"))


@pytest.mark.parametrize("make", [list, tuple, pl.Series, lambda v: pl.Series(v).to_pandas()])
def test_vectors_of_other_kinds_and_an_offset(make):
    offset = np.cos(Y)
    found = duckreg.ols(X, make(Y), weights=make(WEIGHTS), offset=make(offset))
    expected = duckreg.ols(X, Y - offset, weights=WEIGHTS)
    assert_allclose(estimates(found), estimates(expected), rtol=1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4"])
def test_any_real_type(dtype, order):
    x = np.array(np.floor(np.abs(X) * 2), dtype, order=order)
    expected = duckreg.ridge(frame_of(x.astype(float), Y.round()), "y", 1)
    assert_same(duckreg.ridge(x, Y.round().astype(int), 1), expected, 1e-12)
    assert_same(duckreg.ridge(torch.from_numpy(x), Y.round(), 1), expected, 1e-12)


def test_types_that_doubles_or_numpy_lack():
    small = np.round(X * 100).astype(np.int64)
    far = duckreg.ols(small + 2**62, Y)
    assert_allclose(estimates(far)[1:], estimates(duckreg.ols(small, Y))[1:], rtol=1e-12)
    x, y = torch.tensor(X).bfloat16(), torch.tensor(Y).bfloat16()
    assert_same(duckreg.lasso(x, y, 0.1), duckreg.lasso(x.double(), y.double(), 0.1))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_masked_values_and_nan_are_gaps(order, missing):
    gaps = np.random.default_rng(0).random((90, 5)) < 0.05
    whole = np.c_[np.round(X * 10), Y.round()]
    holed = np.where(gaps, np.nan, whole)
    expected = duckreg.ols(frame_of(holed[:, :4], holed[:, 4]).fill_nan(None), "y", missing=missing)
    masked = np.ma.array(np.where(gaps, 999, whole).astype(int, order=order), mask=gaps)
    assert expected["n_dropped"][0] > 0
    for data in (np.array(holed, order=order), masked):
        assert_same(duckreg.ols(data[:, :4], data[:, 4], missing=missing), expected)
        assert_same(duckreg.ols(data[:, :4], data[:, 4].tolist(), missing=missing), expected)


def test_a_matrix_of_targets():
    targets = np.c_[Y, np.sin(Y), X[:, 0] ** 2]
    found = duckreg.lasso(X, targets, 0.01)
    assert found["target"].unique(maintain_order=True).to_list() == ["y0", "y1", "y2"]
    for k in range(3):
        alone = duckreg.lasso(X, targets[:, k], 0.01)
        assert_allclose(estimates(found.filter(target=f"y{k}")), estimates(alone), rtol=1e-10)


def test_models_of_several_targets_intervals_and_offsets_apply_to_arrays():
    frame, targets = frame_of(X, Y), np.c_[Y, np.sin(Y)]
    both, named = duckreg.ridge(X, targets, 1), frame.with_columns(y0=Y, y1=np.sin(Y))
    assert_same(duckreg.predict(X, both), duckreg.predict(frame, both)[:, -2:])
    assert_same(duckreg.score(X, targets, both), duckreg.score(named, ["y0", "y1"], both))
    model = duckreg.ols(X, Y, offset="x3", covariance=True)
    expected = duckreg.predict(frame, model, interval="prediction")[:, -3:]
    assert_same(duckreg.predict(X, model, interval="prediction"), expected)
    assert_same(duckreg.importance(X, Y, model), duckreg.importance(frame, "y", model))
    with pytest.raises(duckreg.DuckregError, match="no column 'offset'"):
        duckreg.predict(X, duckreg.ols(X, Y, offset=np.cos(Y)))


def test_predict_and_score():
    model = duckreg.ridge(X, Y, 1)
    w, holed = estimates(model), X.copy()
    holed[5, 1] = np.nan
    predicted = duckreg.predict(torch.tensor(holed), model, output="p")
    assert predicted.columns == ["p"] and predicted["p"].null_count() == 1
    assert_allclose(predicted["p"].to_numpy(), w[0] + holed @ w[1:], rtol=1e-12)
    assert duckreg.predict(X[:0], model).shape == (0, 1)
    assert_same(duckreg.score(X, Y, model), duckreg.score(frame_of(X, Y), "y", model))
    with pytest.raises(duckreg.DuckregError, match="no column 'x3'"):
        duckreg.predict(X[:, :3], model)


@pytest.mark.parametrize("make", [np.asfortranarray, lambda x: torch.tensor(x.T.copy()).T])
def test_columns_that_lie_in_one_piece_are_not_copied(make):
    x = make(X)
    source = arrays.ArraySource(x[10:])
    (batch,) = source.open(["x1", "x3"])[1]
    start = np.asarray(x).ctypes.data
    assert [own.buffers()[1].address + 8 * own.offset - start for own in batch.columns] == [
        8 * (90 * j + 10) for j in (1, 3)
    ]
    assert source.resident


def test_other_layouts_are_copied_a_batch_at_a_time(monkeypatch):
    x, y = problem(0, rows=400_000, features=20)
    monkeypatch.setattr(sources, "_BATCH_VALUES", 2**19)
    duckreg.ridge(x[:100], y[:100], 1)
    tracemalloc.start()
    try:
        duckreg.ridge(x, y, 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 2**21 < peak < x.nbytes / 3
    assert not arrays.ArraySource(x).resident


@pytest.mark.parametrize("order", "CF")
def test_a_wide_array_is_solved_from_its_rows(monkeypatch, order):
    x, y = problem(0, rows=30, features=1200)
    x[3, 7] = np.nan
    expected = duckreg.lasso(frame_of(x, y), "y", 0.2, missing="impute")
    monkeypatch.delattr(fit_jobs, "Scan")
    assert_same(duckreg.lasso(np.array(x, order=order), y, 0.2, missing="impute"), expected)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X[:, 0], Y, {}, r"has \(90,\). For a single feature, use reshape"),
        (X[None], Y, {}, r"shape \(rows, features\)"),
        (X[:, :0], Y, {}, "at least one feature"),
        (X[:0], Y[:0], {}, "no rows"),
        (np.broadcast_to(0.0, (2, 10**6 + 1)), Y[:2], {}, "over the limit"),
        (X, Y[1:], {}, r"target must have one value for each of the array's 90 rows.*\(89,\)"),
        (X, Y.reshape(90, 1, 1), {}, "target must have one value"),
        (X, np.empty((90, 0)), {}, "target must have one value"),
        (X, [[1.0, 2.0], [3.0]], {}, "target cannot be read as an array"),
        (X, 3.0, {}, "target must be a column name"),
        (X, Y, {"weights": WEIGHTS[:, None]}, "weights must have one value"),
        (X, Y, {"weights": -WEIGHTS}, "must not be negative"),
        (X, Y, {"offset": Y[:3]}, "offset must have one value"),
        (X, Y, {"features": ["x9"]}, "no column 'x9'"),
        (sparse.csr_array(X), Y, {}, r"sparse.*toarray"),
        (sparse.coo_matrix(X), Y, {}, r"sparse.*toarray"),
        (torch.tensor(X).to_sparse(), Y, {}, r"sparse.*to_dense"),
        (torch.empty(90, 2, device="meta"), Y, {}, "plain tensor"),
        (X + 0j, Y, {}, "real numbers, but its type is complex128"),
        (torch.tensor(X + 0j), Y, {}, "real numbers"),
        (X, Y + 0j, {}, "target must hold real numbers"),
        (X.astype(object), Y, {}, "its type is object"),
        (X.astype(str), Y, {}, "real numbers"),
        (np.zeros(90, "f8,f8"), Y, {}, "pass a frame"),
        (np.zeros((90, 2), "M8[s]"), Y, {}, "real numbers"),
        (X, np.array(["a", "b"] * 45), {}, "'y'"),
        (X, np.array([1, "b"] * 45, object), {}, "target has no single type"),
        (np.where(X > 2, np.inf, X), Y, {}, "holds infinity"),
        (X.tolist(), Y, {}, "but got list.*NumPy array"),
        (frame_of(X, Y), Y, {}, "only beside an array"),
    ],
)
def test_refusals(x, y, options, message):
    with pytest.raises(duckreg.DuckregError, match=message):
        duckreg.ols(x, y, **options)


def test_an_array_is_no_model():
    with pytest.raises(duckreg.DuckregError, match="model must be a Polars"):
        duckreg.predict(X, X)
    with pytest.raises(duckreg.DuckregError, match="model"):
        duckreg.wald_test(X, ["x0 = 0"])


def test_a_tensor_on_a_gpu(gpu):
    x, y = torch.tensor(X, device=gpu), torch.tensor(Y, device=gpu)
    assert_same(duckreg.lasso(x, y, 0.1), duckreg.lasso(X, Y, 0.1))


def test_an_array_of_another_shape_is_not_predicted():
    model = duckreg.ols(X, Y)
    for other in (X.T, np.c_[np.ones(len(X)), X]):
        with pytest.raises(duckreg.DuckregError, match="Check its shape"):
            duckreg.predict(other, model)
