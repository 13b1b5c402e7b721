"""Every function gives on a GPU what it gives on the CPU, and moves no more than it must."""

import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from helpers import CALLS, assert_same, frame_of, messy, problem

import duckreg
from duckreg.request.functions import FUNCTIONS
from duckreg.runtime import Runtime
from duckreg.scans import gpu as kernel


def mixed():
    """`messy`, with what the other models need, and columns that make a problem hard."""
    frame, rng = messy(0), np.random.default_rng(1)
    return frame.with_columns(
        up=pl.col("y") + rng.normal(0, 6, len(frame)) > 11,
        count=rng.poisson(3, len(frame)),
        shop=rng.integers(0, 12, len(frame)),
        day=np.arange(len(frame)),
        twin=2 * pl.col("a"),
        near=pl.col("a") + 1e-7 * rng.normal(size=len(frame)),
    )


def numbers(rows=4000, features=6, **options):
    """Long enough for the GPU's row kernel, also in groups and folds."""
    x, y = problem(0, rows, features, **options)
    return frame_of(x, y, g=np.arange(rows) % 2, w=np.arange(rows) % 5, up=y > np.median(y))


MIXED, TALL = mixed(), numbers()
MANY = numbers(500, 200, correlation=0.3).drop("g", "w", "up")
WIDE = numbers(30, 1100, scale=2).drop("g", "w", "up")
ABC, HARD = {"features": ["a", "b", "c"]}, {"features": ["a", "twin", "near", "b", "c"]}
X = {"features": [f"x{j}" for j in range(6)]}
SHORT, FOLDS = {"n_penalties": 4}, {"n_penalties": 4, "folds": 3}
GRID = {"penalties": [1.0, 0.1, 0.01], "folds": 3}
MODEL = {"ridge": 2.0, "lasso": 0.05, "elastic_net": 0.05, "group_lasso": 0.05}

CASES = [
    *[(name, messy(0), values, {"by": "g", **options}) for name, values, options in CALLS if "matrix" not in name],
    *[(name, TALL, ["y", penalty], {**X, "weights": "w", "by": "g"}) for name, penalty in MODEL.items()],
    *[(name, MIXED, ["y", penalty], {**HARD, "penalty_factors": {"b": 0}}) for name, penalty in MODEL.items()],
    *[(name, MIXED, ["up", penalty / 9], {**ABC, "family": "binomial"}) for name, penalty in MODEL.items()],
    *[(f"{name}_path", MIXED, ["y"], {**ABC, **SHORT, "absorb": "shop"}) for name in MODEL],
    *[(f"{name}_path", WIDE, ["y"], {"n_penalties": 3, "min_ratio": 0.1, "folds": 2}) for name in MODEL],
    *[(f"{name}_cv", TALL, ["y"], {**X, **GRID, "standardize": True}) for name in MODEL],
    *[(f"{name}_cv", MIXED, ["count"], {**ABC, **GRID, "family": "poisson"}) for name in MODEL],
    *[(name, MIXED, ["y"], {**HARD, **options}) for name in ("ols", "ols_summary") for options in [
        {}, {"errors": "hc2", "by": "g"}, {"cluster": ["shop", "g"]}, {"errors": "hac", "order_by": "day"},
        {"absorb": ["shop", "g"], "cluster": "shop"}, {"absorb": "shop", "errors": "hc3", "weights": "w"},
    ]],
    *[(name, MIXED, [target], {**ABC, **options}) for name, target in [("logistic", "up"), ("poisson", "count")] for options in [
        {"by": "g", "weights": "w"}, {"cluster": "shop", "covariance": True}, {"errors": "hc1", **HARD},
    ]],
    ("logistic", TALL, ["up"], {**X, "errors": "hc0"}),
    ("logistic", MIXED.with_columns(up=pl.col("a") > 5), ["up"], {**ABC, "by": "g"}),
    ("ols", TALL, ["y"], {**X, "intercept": False, "covariance": True, "errors": "hc1"}),
    ("ols", TALL, ["y"], {**X, "absorb": "w", "effects": True}),
    ("ols", TALL, ["y ~ x0 * x1 + log(w + 1)"], {}),
    ("ols", MIXED, ["y ~ a * c"], {"missing": "impute"}),
    ("ols", MIXED, ["y"], {**HARD, "positive": True}),
    ("ols", TALL, [["y", "x5"]], {"features": ["x0", "x1"], "by": "g"}),
    ("ridge", MIXED, ["y", 1e-12], {**HARD, "penalty_factors": {"a": 2}}),
    ("ridge", MIXED, ["y"], {**ABC, "bound": 1.0, "negative": ["b"]}),
    ("ridge", WIDE.with_columns(w=pl.col("x0").abs()), ["y", 1e-12], {"weights": "w", "intercept": False}),
    ("ridge", TALL.with_columns(g=np.arange(4000) // 4), ["y", 1.0], {"features": ["x0", "x1"], "by": "g"}),
    *[("ridge_path", numbers(rows, 150, scale=5).drop("g", "w", "up"), ["y"], {"n_penalties": 10}) for rows in (40, 400)],
    ("ridge_cv", TALL, ["y"], {**X, "by": "g", "fold_column": "up", "missing": "impute"}),
    ("ridge_cv", numbers(3000, 20), [["y", "x0", "x1"]], {"fold_column": "g", "n_penalties": 12}),
    ("ridge_path", TALL, ["y"], {**X, **SHORT, "fold_column": "w", "split": "forward", "intercept": False}),
    ("lasso", MIXED, ["y", 0.0], HARD),
    ("lasso", MIXED, ["y", 1e-9], HARD),
    ("lasso", WIDE, ["y", 0.5], {"positive": True, "penalty_factors": {"x0": 0}, "standardize": True}),
    ("lasso_cv", MIXED, [["y", "count"]], {**ABC, **FOLDS, "rule": "1se"}),
    ("lasso_path", MANY, ["y"], {"penalties": [0.1, 0.003, 0.001], "folds": 2}),
    ("lasso_path", MIXED, ["up"], {**ABC, **SHORT, "family": "binomial", "positive": ["a"], "by": "g"}),
    ("elastic_net_path", MIXED, ["y"], {**ABC, **SHORT, "penalty_factors": {"a": 0}, "positive": True}),
    ("elastic_net_path", WIDE, ["y"], {**SHORT, "l1_ratio": 0.01}),
    ("group_lasso_cv", MIXED, ["y"], {**ABC, **FOLDS, "groups": [["a", "b"]]}),
    ("corr_matrix", TALL, [], {**X, "by": "g"}),
    ("cov_matrix", TALL, [], {**X, "weights": "w"}),
    ("vif", MIXED, [], HARD),
]  # fmt: skip

# These sum nothing on a device, or only apply a model. Each is tested below.
OTHERS = {"moments", "predict", "score", "importance", "wald_test", "rolling"}


def test_no_function_is_left_out():
    assert {name for name, *_ in CASES} | OTHERS == set(FUNCTIONS)
    assert [name for name in OTHERS if "device" in FUNCTIONS[name].optional] == ["moments"]


@pytest.mark.parametrize(("name", "frame", "values", "options"), CASES)
def test_a_gpu_gives_what_the_cpu_gives(gpu, name, frame, values, options):
    fit = getattr(duckreg, name)
    found, expected = (fit(frame, *values, device=own, **options) for own in (gpu, "cpu"))
    assert_same(found, expected, 1e-7)


def test_threads_pack_rows_side_by_side(gpu, monkeypatch):
    """Long enough that they overlap, whatever the machine's cores."""
    start = Runtime.start
    monkeypatch.setattr(Runtime, "start", lambda *given: replace(start(*given), threads=4))
    frame = numbers(400_000).drop("g", "up")
    found, expected = (duckreg.ols(frame, "y", weights="w", device=own) for own in (gpu, "cpu"))
    assert_same(found, expected, 1e-9)


def test_what_takes_no_device_works_beside_one(gpu):
    def results(device):
        model = duckreg.ols(TALL, "y", **X, covariance=True, device=device)
        return [
            duckreg.predict(TALL, model, interval="prediction"),
            duckreg.score(TALL, "y", model),
            duckreg.importance(TALL, "y", model),
            duckreg.wald_test(model, "x0 = x1"),
            duckreg.rolling(MIXED, "y", ["a", "twin"], "day", 20),
        ]

    for found, expected in zip(results(gpu), results("cpu"), strict=True):
        assert_same(found, expected, 1e-7)


def test_moments_hold_nothing_on_the_gpu_and_can_be_fitted_there(gpu):
    halves = [
        duckreg.moments(half, "y", **X, folds=2, device=gpu) for half in TALL.iter_slices(2000)
    ]
    both = sum(pickle.loads(pickle.dumps(halves)))
    expected = duckreg.lasso(TALL, "y", 0.1, **X, device="cpu")
    assert_same(duckreg.lasso(both, "y", 0.1, device=gpu), expected)


def test_every_front_end(gpu, front):
    found, expected = (
        front.lasso_path(TALL, "y", **X, **FOLDS, device=own) for own in (gpu, "cpu")
    )
    assert_same(found, expected)


def test_expressions(gpu):
    def results(device):
        y, options = pl.col("y").regreg, {"device": device}
        return TALL.select(
            plain=y.residuals("x0", "x1", **options).over("g"),
            ridge=y.fitted("x0", "x1", penalty=1, **options),
            chosen=y.fitted("x0", "x1", model="lasso_cv", **GRID, **options),
            slopes=y.coefficients("x0", "x1", **options).struct.field("r2"),
        )

    assert_same(results(gpu), results("cpu"))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_tensors_on_the_gpu_as_input(gpu, dtype):
    x, y = (torch.from_numpy(own).to(dtype) for own in problem(0, 1000))
    model = duckreg.ridge(x.to(gpu), y.to(gpu), 1.0, device=gpu)
    assert_same(model, duckreg.ridge(x, y, 1.0, device="cpu"))
    assert_same(duckreg.predict(x.to(gpu), model), duckreg.predict(x, model))


def test_more_problems_than_one_call_of_eigh_takes(gpu):
    x, y = problem(0, rows=100_000, features=1)
    frame = frame_of(x, y, g=np.arange(len(y)) // 3)
    grid = {"by": "g", "penalties": list(range(1, 10))}
    found, expected = (duckreg.ridge_path(frame, "y", **grid, device=own) for own in (gpu, "cpu"))
    assert_same(found, expected)


@pytest.fixture
def accepted(monkeypatch):
    """Whether the GPU's kernel kept each run. Batches and buffers are short, so there are several."""
    found, add_run = [], kernel.GpuKernel._add_run
    monkeypatch.setattr(
        kernel.GpuKernel, "_add_run", lambda *a: found.append(add_run(*a)) or found[-1]
    )
    monkeypatch.setattr(kernel, "_BUFFER_VALUES", 2500)
    monkeypatch.setattr("duckreg.scans.scan._MOST_VALUES", 3000)
    monkeypatch.setattr("duckreg.scans.scan._LEAST_VALUES", 0)
    return found


@pytest.mark.parametrize(
    ("change", "options", "kept"),
    [
        (pl.col("x0") + 1e9, {"weights": "w"}, {True}),
        (pl.when(pl.col("w") > 0).then("x0"), {}, {True}),
        (pl.lit(7.0), {}, {True}),
        (pl.when(pl.col("w") > 0).then("x0"), {"missing": "impute"}, {False}),
        (pl.col("x1") + 1e-4 * pl.col("x0"), {}, {False}),
        (pl.when(pl.int_range(pl.len()) == 3000).then(1e13).otherwise("x0"), {}, {True}),
    ],
)
def test_the_row_kernel_leaves_hard_rows_to_the_exact_one(gpu, accepted, change, options, kept):
    frame = TALL.with_columns(x0=change)
    found, expected = (duckreg.ols(frame, "y", **X, **options, device=own) for own in (gpu, "cpu"))
    assert len(accepted) > 1 and set(accepted) == kept
    assert_same(found, expected, 1e-10)


def test_folds_far_from_each_other_and_from_zero_keep_their_digits(gpu, accepted):
    frame = TALL.with_columns(era=pl.int_range(pl.len()) // 1000)
    frame = frame.with_columns(
        x0=pl.col("x0") + 1e9 + 1e6 * pl.col("era") ** 2, y=pl.col("y") + 1e7
    )
    options = {**X, "penalties": [1e-3], "fold_column": "era", "split": "forward"}
    found, expected = (
        duckreg.ridge_path(frame, "y", **options, device=own) for own in (gpu, "cpu")
    )
    assert_same(found, expected, 1e-10)


def test_only_filled_rows_go_up(cards):
    frame = numbers(20_000, 4).with_columns(g=np.arange(20_000) % 20).drop("w", "up")
    _, traffic = cards.measure(lambda: duckreg.ols(frame, "y", by="g", device="cuda"))
    rows = 8 * len(frame) * 6  # the constant, the features and y
    assert rows <= sum(traffic.up) < 1.01 * rows


@pytest.mark.parametrize("options", [{}, {"folds": 3}])
def test_no_gram_matrix_goes_up(cards, options):
    frame, width = numbers(3000, 98).drop("g", "w", "up"), 100
    fit = lambda: duckreg.ridge_path(frame, "y", penalties=[2.0, 1.0], device="cuda", **options)  # noqa: E731
    _, traffic = cards.measure(fit)
    assert 0 <= sum(traffic.up) - 8 * len(frame) * width < 8 * width**2 / 2


def test_only_the_final_coefficients_come_down(cards):
    frame, grid = numbers(600, 50).drop("g", "w", "up"), np.geomspace(1, 0.1, 40).tolist()
    moments = duckreg.moments(frame, "y", folds=3)
    _, traffic = cards.measure(
        lambda: duckreg.lasso_cv(moments, "y", penalties=grid, device="cuda")
    )
    one_fold, gram = 8 * 50 * len(grid), 8 * 51**2
    assert sum(traffic.down) < one_fold
    assert sum(traffic.up) < 7 * gram + one_fold  # the whole, and three folds in and out


def test_a_lasso_path_waits_for_the_gpu_less_than_twice_a_penalty(cards):
    frame = numbers(3000, 50, correlation=0.5).drop("g", "w", "up")
    _, traffic = cards.measure(lambda: duckreg.lasso_path(frame, "y", device="cuda"))
    assert 0 < traffic.waits.total() < 2 * 100
