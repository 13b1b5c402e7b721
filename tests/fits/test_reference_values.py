"""Published values, on the reference data."""

import json

import numpy as np
import polars as pl
import pytest
from helpers import estimates
from numpy.testing import assert_allclose

FISH_RIDGE = [-480.70651674177867, 18.00324057, 24.65294869, -20.82355925, 21.46414094, 39.39587727]
NIST_DIGITS = {
    "NoInt1": 14, "NoInt2": 14, "Norris": 11, "Longley": 11, "Wampler2": 11, "Pontius": 10.5,
    "Wampler1": 8, "Wampler3": 8, "Wampler4": 6.5, "Filip": 6, "Wampler5": 5,
}  # fmt: skip


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("ridge", {"penalty": 10}, FISH_RIDGE),
        ("ridge", {"bound": 3378.2496619002522}, FISH_RIDGE),
        ("lasso", {"penalty": 1}, [-482.7681354, 12.0690464, 29.5332477, -20.4262170, 20.4589235, 42.9545501]),
        ("lasso", {"penalty": 2000, "loss": "sum"}, [-485.9623398, 0.1804681, 19.8358958, 0, 12.1712663, 49.1615217]),
        ("elastic_net", {"penalty": 1}, [-476.6748456, 13.5498484, 15.9229449, -6.5698508, 18.1610503, 27.0796604]),
    ],
)  # fmt: skip
def test_fish(front, dataset, model, options, expected):
    result = getattr(front, model)(dataset("fish"), "Weight", exclude=["Species"], **options)
    assert_allclose(estimates(result), expected, rtol=0, atol=1e-7)
    assert list(estimates(result) == 0) == [value == 0 for value in expected]
    assert result["penalty"][0] == pytest.approx(options.get("penalty", 10), rel=1e-9)


def test_fish_from_its_file(con, data_folder):
    query = "SELECT estimate FROM ridge_fit(?, 'Weight', 10, exclude := ['Species'])"
    found = con.execute(query, [str(data_folder / "fish.csv")]).fetchall()
    assert_allclose(np.ravel(found), FISH_RIDGE, rtol=1e-9)


def test_fish_correlations(front, dataset):
    result = front.corr_matrix(dataset("fish")).filter(feature_a="Total Length")
    found = {row[1]: row[2:4] for row in result.rows()}
    assert_allclose(found["Diagonal Length"], [0.9941380221187125, 1.34298694e-153], rtol=1e-8)
    assert_allclose(found["Body Height"], [0.9995199423023245, 8.08555928e-239], rtol=1e-8)


def test_prostate(front, dataset):
    features = pl.exclude("lpsa", "train")
    scaled = dataset("prostate").with_columns((features - features.mean()) / features.std())
    result = front.ols(scaled.filter(train=1), "lpsa", exclude="train")
    expected = [
        2.464933,
        0.679528,
        0.263053,
        -0.141465,
        0.210147,
        0.305201,
        -0.288493,
        -0.021305,
        0.266956,
    ]
    assert_allclose(estimates(result), expected, atol=5e-7)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, 0.0286), ({"errors": "hc1"}, 0.0284), ({"cluster": "firm"}, 0.0506),
        ({"cluster": "year"}, 0.0334), ({"cluster": ["firm", "year"]}, 0.0536),
    ],
)  # fmt: skip
def test_petersen(front, dataset, options, error):
    result = front.ols(dataset("petersen"), "y", features="x", **options)
    assert_allclose(estimates(result), [0.0297, 1.0348], atol=5e-5)
    assert result["std_error"][1] == pytest.approx(error, abs=5e-5)


def nist(name, dataset, data_folder):
    certified = json.loads((data_folder / "nist" / "certified.json").read_text())[name]
    frame = dataset(f"nist/{name}")
    if "x" in frame.columns:
        x = frame["x"].cast(pl.Float64).to_numpy()
        frame = frame.select("y", **{f"x{k}": x**k for k in range(1, certified["degree"] + 1)})
    return frame, certified


def digits(found, certified):
    certified = np.array(certified, float)
    error = np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(error.max(), 1e-17))


@pytest.mark.parametrize("name", NIST_DIGITS)
def test_nist_in_any_row_order(front, dataset, data_folder, name):
    frame, certified = nist(name, dataset, data_folder)
    for seed in range(5):
        rows = frame.sample(fraction=1, shuffle=seed > 0, seed=seed)
        result = front.ols(rows, "y", intercept=certified["intercept"])
        assert digits(estimates(result), certified["coef"]) >= NIST_DIGITS[name]
        assert digits(result["std_error"].to_numpy(), certified["std_error"]) >= min(
            NIST_DIGITS[name], 13
        )
    summary = front.ols_summary(frame, "y", intercept=certified["intercept"])
    assert digits(summary["sigma"][0], certified["residual_sd"]) >= 7
    assert digits(summary["r2"][0], certified["r2"]) >= 9


@pytest.mark.parametrize("name", NIST_DIGITS)
def test_nist_repeated_and_shuffled(front, dataset, data_folder, name):
    frame, certified = nist(name, dataset, data_folder)
    rows = frame[np.random.default_rng(0).permutation(5000 * len(frame)) % len(frame)]
    result = front.ols(rows, "y", intercept=certified["intercept"])
    assert set(result["status"]) == {"ok"}
    assert digits(estimates(result), certified["coef"]) >= 4.5


def test_filip_in_many_groups_and_under_a_tiny_ridge(dataset, data_folder):
    frame, certified = nist("Filip", dataset, data_folder)
    grouped = frame.join(pl.DataFrame({"g": range(1500)}), how="cross").sample(
        fraction=1, shuffle=True, seed=1
    )
    assert (
        digits(estimates(grouped.regreg.ols("y", by="g")).reshape(1500, -1), certified["coef"]) >= 6
    )
    assert digits(estimates(frame.regreg.ridge("y", 1e-22)), certified["coef"]) >= 6


def test_ames_in_one_call(front, dataset):
    ames = dataset("ames")
    model = front.lasso_cv(
        ames, "price", missing="impute", standardize=True, exclude=["Order", "PID"]
    )
    scored = front.predict(ames, model)
    assert scored["prediction"].null_count() == 0
    assert scored.select(pl.corr("price", "prediction")).item() > 0.93


def test_ames_area_is_aliased(front, dataset):
    features = ["X1st.Flr.SF", "X2nd.Flr.SF", "Low.Qual.Fin.SF", "area"]
    result = front.ols(dataset("ames"), "price", features=features)
    assert result["status"].to_list() == ["ok"] * 4 + ["aliased"]


def test_ames_search_goes_past_a_short_grid(front, dataset):
    numeric = dataset("ames").select(pl.selectors.numeric()).drop("Order", "PID")
    assert front.lasso_cv(numeric, "price", missing="impute")["cv_mse"][0] == pytest.approx(
        1.2e9, rel=0.1
    )
    short = front.lasso_cv(numeric, "price", missing="impute", min_ratio=1e-3)
    assert short["cv_mse"][0] == pytest.approx(1.6e9, rel=0.1)


def test_hitters(front, dataset):
    with front.refuses("'Player' looks like an identifier"):
        front.ridge(dataset("hitters"), "Salary", 1)
    result = front.ridge(dataset("hitters"), "Salary", 1, exclude="Player")
    assert (result["n_obs"][0], result["n_dropped"][0]) == (263, 59)
