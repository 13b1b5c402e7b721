"""The manual's claims about accuracy, against exact fractions on generated ill-conditioned data."""

import itertools
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from helpers import estimates, frame_of

import duckreg
from duckreg.scans.sums import packed_size

EPSILON = 2.0**-52


def exactly(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values, object))


def solved(matrix, right):
    system = np.c_[matrix, right]
    for k in range(len(system)):
        pivot = system[k] / system[k, k]
        system -= np.outer(system[:, k], pivot)
        system[k] = pivot
    return system[:, -1]


def centred_gram(x, y):
    both = exactly(np.c_[x, y])
    both -= both.sum(0) / len(both)
    return both.T @ both


def exact_ridge(x, y, penalty=0):
    gram = centred_gram(x, y)
    return solved(gram[:-1, :-1] + np.eye(x.shape[1], dtype=object) * penalty, gram[:-1, -1])


def digits(found, exact):
    """Of the worst coefficient."""
    return -np.log10(float(max(abs(exactly(found) / exact - 1))) + 1e-300)


def polynomial(seed, rows=82):
    """Of degree ten on the range of NIST's Filip data, and as ill-conditioned."""
    rng = np.random.default_rng(seed)
    t = rng.uniform(-8.8, -3.1, rows)
    return t[:, None] ** np.arange(1, 11), 0.85 + 0.06 * np.tanh(2 * t + 12) + rng.normal(
        0, 3e-3, rows
    )


def near_copies(seed, rows=60, apart=1e-7):
    common, *own, noise = np.random.default_rng(seed).standard_normal((5, rows))
    x = 1e3 + common[:, None] + apart * np.transpose(own)
    return x, own[0] - own[1] + 2 * common + 0.1 * noise


def sentinel(seed, rows=60):
    a, b, c, noise = np.random.default_rng(seed).standard_normal((4, rows))
    x, y = np.c_[a, b, c], a + 2 * b - 2 * c + noise
    x[7], y[7] = 99999999.0, 99999999.0
    return x, y


def far_apart_units(seed, rows=60):
    a, b, c, noise = np.random.default_rng(seed).standard_normal((4, rows))
    return np.c_[a * 1e9, (a + b / 100) * 1e-3, c], 3 * a + b - c + noise / 10


HARD = [near_copies, sentinel, far_apart_units]


@pytest.mark.parametrize("seed", range(3))
def test_ols_keeps_six_digits_in_any_row_order_where_doubles_keep_none(front, seed):
    """Or fewer, on a draw whose exact answer loses more when the data's last bits change."""
    x, y = polynomial(seed)
    exact, centred = exact_ridge(x, y), x - x.mean(0)
    assert digits(np.linalg.solve(centred.T @ centred, centred.T @ y), exact) < 2
    nudged = np.nextafter(x, np.random.default_rng(0).choice([-np.inf, np.inf], x.shape))
    wanted = min(6, digits(exact_ridge(nudged, y), exact))
    assert wanted > 4
    for order in (np.argsort(x[:, 0]), np.argsort(-x[:, 0]), np.arange(len(y))):
        found = estimates(front.ols(frame_of(x[order], y[order]), "y"))
        assert digits(found[1:], exact) >= wanted


def test_so_do_long_runs_merged_moments_and_groups(sql):
    x, y = polynomial(0)
    exact, frame = exact_ridge(x, y), pl.concat([frame_of(x, y)] * 700).rechunk()
    merged = duckreg.moments(frame[:1001], "y") + duckreg.moments(frame[1001:], "y")
    grouped = frame.with_columns(g=pl.int_range(pl.len()) // 82 % 2)
    for result in (sql.ols(frame, "y"), duckreg.ols(merged, "y"), sql.ols(grouped, "y", by="g")):
        for found in estimates(result).reshape(-1, 11):
            assert digits(found[1:], exact) >= 6


def test_the_sums_hold_about_31_digits():
    x, y = near_copies(0, rows=3000)
    cells = duckreg.moments(frame_of(x, y), "y")._summary.sums.cells
    shifted = exactly(np.c_[np.ones(len(y)), np.c_[x, y] - cells.shift[0, 1:]])
    exact, found = shifted.T @ shifted, exactly(cells.high[0]) + exactly(cells.low[0])
    for i, j in zip(*np.tril_indices(5), strict=True):
        error = abs(found[packed_size(i) + j] - exact[i, j])
        assert error <= 1e-30 * float(exact[i, i] * exact[j, j]) ** 0.5


def test_aliased_columns_are_found_and_nearly_aliased_ones_are_not(front):
    x, y = near_copies(0, apart=1e-9)
    frame = frame_of(x, y, mix=0.1 * x[:, 0] - 7 * x[:, 2], constant=np.full(len(y), 0.1))
    result = front.ols(frame, "y")
    assert result["status"].to_list() == ["ok"] * 4 + ["aliased"] * 2
    assert digits(estimates(result)[1:4], exact_ridge(x, y)) >= 6


@pytest.mark.parametrize(
    ("kind", "offset"), [(pl.Int64, 2**62), (pl.UInt64, 2**63 + 2**62), (pl.Decimal(38, 0), 10**28)]
)
def test_an_integers_offset_costs_no_digits(front, kind, offset):
    rng = np.random.default_rng(0)
    small = rng.integers(0, 100, 50)
    y = 0.3 * small + rng.normal(size=50)
    values = [offset + int(k) for k in small]
    column = pl.Series(list(map(Decimal, values)) if kind.is_decimal() else values, dtype=kind)
    found = estimates(front.ols(pl.DataFrame({"x": column, "y": y}), "y"))
    assert digits(found[1:], exact_ridge(small[:, None].astype(float), y)) >= 14


def exact_minimum(gram, l1, l2):
    """Of RSS/2 + l1‖w‖₁ + l2‖w‖²/2, by trying every pattern of signs, and that objective."""
    xx, xy = gram[:-1, :-1] + np.eye(len(gram) - 1, dtype=object) * l2, gram[:-1, -1]

    def objective(w):
        return (gram[-1, -1] + w @ xx @ w) / 2 - w @ xy + l1 * np.abs(w).sum()

    values = []
    for signs in map(np.array, itertools.product((-1, 0, 1), repeat=len(xy))):
        w, inside = exactly(np.zeros(len(xy))), signs != 0
        w[inside] = solved(xx[inside][:, inside], xy[inside] - l1 * signs[inside].astype(object))
        values.append(objective(w))
    return min(values), objective


@pytest.mark.parametrize("data", HARD)
@pytest.mark.parametrize("ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("penalty", [2.0**-3, 2.0**-17, 2.0**-40])
def test_the_gap_is_small_and_bounds_the_distance_from_the_optimum(data, ratio, penalty):
    x, y = data(0)
    result = duckreg.elastic_net(frame_of(x, y), "y", penalty, l1_ratio=ratio)
    w, gap, gram = estimates(result)[1:], result["dual_gap"][0] * len(y), centred_gram(x, y)
    l1, l2 = penalty * ratio * len(y), penalty * (1 - ratio) * len(y)
    least, objective = exact_minimum(gram, Fraction(l1), Fraction(l2))
    squares = gram.diagonal().astype(float)
    rounding = (16 * EPSILON) ** 2 * (squares[-1] + w**2 @ squares[:-1])
    assert gap <= 1e-10 * (l1 * np.abs(w).sum() + l2 / 2 * w @ w) + rounding
    assert 0 <= objective(exactly(w)) - least <= gap + rounding
