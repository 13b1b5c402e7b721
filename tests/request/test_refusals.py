"""Bad input gets a message that names its cause, through every front end."""

import numpy as np
import polars as pl
import pytest
import torch
from helpers import frame_of, messy, problem

import duckreg

FRAME = messy(0).with_columns(
    status=pl.lit(1), infinite=pl.lit(np.inf), below=pl.lit(-1), none=pl.lit(None, pl.Float64)
)
PLAIN = {"features": ["a", "b"]}


@pytest.mark.parametrize(
    ("name", "values", "options", "message"),
    [
        ("ridge", ["yy", 1], {}, "no column 'yy'. Did you mean 'y'"),
        ("ridge", ["y", 1], {"features": ["a", "bb"]}, "features: .* 'bb'. Did you mean 'b'"),
        ("ridge", ["y", 1], {"exclude": "stats"}, "exclude: .* Did you mean 'status'"),
        ("ridge", ["y", 1], {"by": "gg"}, "by: .* Did you mean 'g'"),
        ("ridge", ["y", 1], {"weights": "user"}, "weights: the source has no column 'user'"),
        ("rolling", ["y", "a", "when", 5], {}, "order_by: the source has no column 'when'"),
        ("ridge", ["y", -1], {}, "penalty must be a finite number of at least 0, but got -1"),
        ("ridge", ["y", np.inf], {}, "penalty must be .* inf"),
        ("ridge", ["y", "1"], {}, "penalty must be"),
        ("ridge", ["y"], {}, "needs a penalty.* ridge_cv"),
        ("ridge", ["y", 1], {"bound": 2}, "penalty and bound cannot be combined"),
        ("ridge", ["y", 1], {"loss": "avg"}, "loss must be one of 'mean', 'sum', but got 'avg'"),
        ("ridge", ["y", 1], {"intercept": "no"}, "intercept must be true or false"),
        ("ridge", ["y", 1], {"device": "tpu"}, "device must be"),
        ("ridge", ["y", 1], {"device": "cuda:99"}, "'cuda:99' is not available"),
        ("ridge", ["y", 1], {"features": ["a", "a"]}, "'a' twice"),
        ("ridge", ["y", 1], {"features": ["a", "y"]}, "'y' is the target"),
        ("ridge", ["y", 1], {"features": "a", "exclude": "a"}, "No features are left"),
        ("ridge", ["y", 1], {"by": "status"}, "two columns named 'status'"),
        ("ridge", ["c", 1], PLAIN, "target must be a number, but 'c'"),
        ("ridge", ["y", 1], {"features": "infinite"}, "'infinite' holds infinity"),
        ("ridge", ["infinite", 1], PLAIN, "'infinite' holds infinity"),
        ("ridge", ["y", 1], {"weights": "infinite", **PLAIN}, "'infinite' holds infinity"),
        ("ridge", ["y", 1], {"weights": "below", **PLAIN}, "must not be negative, but 'below'"),
        ("ridge", ["y", 1], {"missing": "error", **PLAIN}, "'a' has missing values"),
        ("ridge", ["g", 1], {"missing": "error", "features": "c"}, "'c' has missing values"),
        (
            "ridge",
            ["y", 1],
            {"features": ["a", "none"]},
            r"emptiest columns are 'none' \(300\).*'impute'",
        ),
        ("ridge", ["y", 1], {"penalty_factors": {"g": 0}, **PLAIN}, "'g', which must be a feature"),
        (
            "ridge",
            ["y", 1],
            {"categorical": "g", "exclude": "g", **PLAIN},
            "'g', which must be a feature",
        ),
        ("elastic_net", ["y", 1], {"l1_ratio": 2}, "l1_ratio must be a number from 0 to 1"),
        ("elastic_net", ["y", 1], {"l1_ratio": [0.1, 0.2]}, "only elastic_net_cv takes a list"),
        ("elastic_net", ["y", 1], {"l1": 1}, "penalty and l1 cannot be combined"),
        ("group_lasso", ["y", 1], {"groups": ["a", "b"]}, "a list of lists"),
        ("group_lasso", ["y", 1], {"groups": [["a", "b"], ["b"]]}, "cannot overlap"),
        (
            "group_lasso",
            ["y", 1],
            {"groups": [["a", "b"]], "penalty_factors": {"a": 2}, **PLAIN},
            "same within",
        ),
        ("lasso_path", ["y"], {"n_penalties": 10**6}, "from 1 to 10,000"),
        ("lasso_path", ["y"], {"seed": 1}, "needs folds"),
        ("lasso_cv", ["y"], {"folds": 10**4}, "from 2 to 1,000"),
        ("lasso_cv", ["y"], {"split": "forward"}, "needs a fold_column"),
        ("lasso_cv", ["y"], {"fold_column": "status", **PLAIN}, "at least two folds"),
        ("ols", ["y"], {"errors": "hc1", "cluster": "g"}, "errors and cluster cannot be combined"),
        ("ols", ["y"], {"cluster": ["g", "w", "c"]}, "one column or two"),
        ("ols", ["y"], {"cluster": "status", **PLAIN}, "at least two clusters"),
        ("ols", ["y"], {"positive": True, "errors": "hc1"}, "no standard errors"),
        ("corr_matrix", [], {"features": ["a", "c"]}, "must be a number, but 'c'"),
        ("rolling", ["y", "a", "g", 5], {}, "has ties"),
        ("rolling", ["y", "a", "b", 5], {}, "order_by 'b' has missing values"),
        ("rolling", ["y", "a", "g", "5 days"], {}, "needs a date or timestamp"),
        ("rolling", ["y", "a", "g", "soon"], {}, "size must be"),
    ],
)
def test_refusals(front, name, values, options, message):
    with front.refuses(message):
        getattr(front, name)(FRAME, *values, **options)
    assert front.ridge(FRAME, "y", 1, **PLAIN)["status"][0] == "ok"


@pytest.mark.parametrize("options", [{}, {"by": "g"}])
def test_an_empty_source(front, options):
    for name, values in [
        ("ols", ["y"]),
        ("lasso_cv", ["y"]),
        ("corr_matrix", []),
        ("rolling", ["y", "a", "b", 3]),
    ]:
        with front.refuses("The source has no rows"):
            getattr(front, name)(messy(0).clear(), *values, **options)


def test_a_missing_table(sql):
    with sql.refuses("nowhere does not exist"):
        sql.ridge("nowhere", "y", 1)


@pytest.mark.parametrize(
    ("values", "what"),
    [
        (["1,5", "2,25", "3"], "numbers"), (["1 200", "13 400"], "numbers"), (["NA", "NA", "NA", "1.5"], "numbers"),
        (["$1,200.50", "$3"], "numbers"), (["12%", "-3.5 %"], "numbers"), (["1", "2", "3", "unknown"], "numbers"),
        (["2024-01-31", "2024-02-29"], "dates"), (["31/01/2024", "1/2/24"], "dates"), (["3 Jan 2024", "Feb 4, 2024"], "dates"),
        (["2024-01-31T10:00:00Z"], "dates"),
    ],
)  # fmt: skip
def test_numbers_and_dates_stored_as_text(front, values, what):
    frame = pl.DataFrame({"v": values * 12, "y": range(12 * len(values))})
    with front.refuses(f"'v' holds {what} stored as text.*categorical"):
        front.ridge(frame, "y", 1)
    assert len(front.ridge(frame, "y", 1, categorical="v")) == 1 + len(set(values))


@pytest.mark.parametrize("twins", [["red", "red "], ["caf\u00e9", "cafe\u0301"]])
def test_levels_that_look_the_same(front, twins):
    frame = pl.DataFrame({"v": twins * 2, "y": range(4)})
    with front.refuses("'v' has the levels .* look the same"):
        front.ridge(frame, "y", 1)
    assert len(front.ridge(frame, "y", 1, categorical="v")) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1;1,5\n2;2,5\n", "'y' has type VARCHAR, with values such as '1,5', '2,5'"),
        ("x,y\n1,1.5\n2,high\n3,4\n", "with values such as 'high'"),
        ("x,y\n", "The source has no rows"),
        ("Sales report,\nx,y\n1,2\n2,5\n", "If a title comes before the header"),
    ],
)
def test_files_as_people_save_them(sql, tmp_path, content, message):
    (tmp_path / "saved.csv").write_text(content)
    with sql.refuses(message):
        sql.ols(str(tmp_path / "saved.csv"), "y")


def test_ordinary_text_passes_the_guards(front):
    frame = pl.DataFrame(
        {"v": ["1Story", "2.5Fin", "Jan", "NA", "A-1", "red", "7"] * 3, "y": range(21)}
    )
    assert len(front.ridge(frame, "y", 1)) == 8


def test_the_identifier_guard_looks_at_the_whole_source(front):
    def fit(rows, distinct, **options):
        frame = pl.select(
            v=pl.format("id {}", pl.int_range(rows) % distinct),
            y=pl.int_range(rows),
            g=pl.int_range(rows) // 100,
        )
        return front.ridge(frame, "y", 1, features="v", **options)

    assert len(fit(19, 19)) == 20
    assert len(fit(200, 100, by="g")) == 202
    for rows, distinct in [(20, 11), (10_000, 10_000), (300_000, 300_000)]:
        with front.refuses("'v' looks like an identifier"):
            fit(rows, distinct)
    with front.refuses("'v' has more than 20,000 levels"):
        fit(300_000, 300_000, categorical="v")


def test_requests_beyond_memory_are_refused_with_their_size(front, monkeypatch):
    monkeypatch.setenv("DUCKREG_MEMORY_GB", "1")
    rows = pl.int_range(100_000)
    frame = pl.select(c=pl.format("v{}", rows % 1000), x=rows % 7, y=rows, g=rows // 5)
    with front.refuses(r"1,000 levels, in 20,000 cells .* would need [\d,.]+ GB"):
        front.ridge(frame, "y", 1, by="g")
    with front.refuses("'c' looks like an identifier"):
        front.ridge(frame.head(15_000).with_columns(c=pl.format("v{}", "y")), "y", 1)
    with front.refuses("A result of 400,000,000 rows would need"):
        front.ridge_path(frame, "y", features="x", by="g", n_penalties=10_000)
    with front.refuses("Cross-validating .* would need"):
        front.ridge_cv(frame, "y", features="c", fold_column="x", n_penalties=10_000)
    with front.refuses("more than 1,000 values"):
        front.ridge_cv(frame, "y", features="x", fold_column="g")


def test_python_arguments():
    frame = frame_of(*problem(0))
    for call, message in [
        (lambda: frame.regreg.ridge("y", alpha=1), "no option 'alpha'. Did you mean 'penalty'"),
        (lambda: frame.regreg.ols("y", standardize=True), "ols has no option 'standardize'"),
        (lambda: frame.regreg.ridge("y", 1, ["x0"]), "Name the other options"),
        (lambda: frame.regreg.ridge("Y", 1), "Did you mean 'y'"),
        (lambda: frame.regreg.ols(), "ols needs target"),
        (lambda: duckreg.ols("rows.csv", "y"), "source must be .* but got str"),
        (
            lambda: duckreg.ols(frame.to_pandas().assign(m=["a", 1] * 30), "y"),
            "'m' has no single type",
        ),
        (lambda: duckreg.ols(frame.to_pandas().rename(columns={"x1": "x0"}), "y"), "'x0'"),
        (lambda: frame.regreg.ols("y", features=pl.col("y") * 2), "would replace 'y'"),
        (lambda: frame.regreg.ols("y", features=pl.col("z") * 2), "features: .*z"),
        (lambda: frame.regreg.ols("y", features=["x0", pl.col("x0") ** 2]), "'x0' twice"),
    ]:
        with pytest.raises(duckreg.DuckregError, match=message):
            call()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_cuda_without_a_gpu(front):
    with front.refuses("'cuda' is not available"):
        front.ols(FRAME, "y", device="cuda")
