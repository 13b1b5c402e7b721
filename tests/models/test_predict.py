"""The coefficient relation as a model: `predict`, `score` and `to_sql`."""

import datetime

import numpy as np
import polars as pl
import pytest
from applying import agreed
from helpers import assert_same, estimates, frame_of, messy, problem
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics

import duckreg

nasty = st.sampled_from(
    [
        "it's",
        'a"b',
        "'); DROP TABLE t; --",
        "NULL",
        "a=b",
        "größe",
        "\\",
        "$1 ?",
        "{x}",
        "a\nb",
        "^a.*$",
        "(intercept)",
    ]
)


def test_predictions_equal_the_matrix_product(front):
    x, y = problem(0, rows=5000)
    frame = frame_of(x, y)
    model = front.lasso(frame, "y", 0.1)
    result = front.predict(frame, model, output="guess")
    assert_same(result.drop("guess"), frame)
    assert_allclose(result["guess"], estimates(model)[0] + x @ estimates(model)[1:], atol=1e-12)
    expected = [
        len(y),
        *(
            f(y, result["guess"])
            for f in (
                metrics.r2_score,
                metrics.root_mean_squared_error,
                metrics.mean_absolute_error,
            )
        ),
    ]
    assert_allclose(front.score(frame, "y", model).row(0), expected)
    assert front.predict(frame.clear(), model).shape == (0, 7)


@given(
    names=st.lists(nasty, min_size=3, max_size=3, unique=True),
    levels=st.lists(nasty | st.just("a\0b") | st.just(""), min_size=4, max_size=4, unique=True),
    penalty=st.sampled_from([0, 0.1]),
    missing=st.sampled_from(["drop", "impute"]),
)
def test_predict_and_to_sql_agree(front, names, levels, penalty, missing):
    def dressed(frame):
        spelt = frame.with_columns(
            pl.col("c").replace(["n", "e", "s", "w"], levels),
            pl.col("g").replace_strict([0, 1, 2], [levels[0], levels[1], None], default="other"),
        )
        return pl.DataFrame(
            {dict(zip("acg", names, strict=True)).get(c.name, c.name): c for c in spelt}
        )

    model = front.lasso(dressed(messy(0)), "y", penalty, by=names[2], missing=missing)
    new = messy(1).with_columns(pl.col("b").fill_null(np.nan), g=pl.int_range(300) % 4)
    new = dressed(
        new.with_columns(c=pl.when(pl.col("w") == 0).then(pl.lit("unseen")).otherwise("c"))
    )
    predicted = front.predict(new, model.sample(fraction=1, shuffle=True, seed=0))["prediction"]
    assert 75 <= predicted.null_count() < 250
    assert_same(predicted.to_frame(), agreed(new, model, 1e-12).to_frame(), 1e-12)


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_in_sample_score_is_the_fits_own(front, missing):
    frame = messy(0).with_columns(twice=2 * pl.col("a"), g=pl.when(pl.col("g") > 0).then("g"))
    model = front.ols(frame, "y", by=["g", "w"], missing=missing)
    own = model.filter(term="a").select("g", "w", "n_obs", "r2")
    assert_same(front.score(frame, "y", model).select(own.columns), own)


def test_gaps_unseen_levels_and_groups_without_a_model(front):
    train = pl.DataFrame({"g": [1] * 4 + [2], "c": list("ababa"), "y": [1.0, 3, 1, 3, None]})
    new = pl.DataFrame({"g": [1, 1, 1, 2, 3], "c": ["b", "z", None, "a", "a"]})

    def predicted(*values, **options):
        return front.predict(new, front.ridge(train, "y", *values, by="g", **options))[
            "prediction"
        ].to_list()

    assert predicted(0) == pytest.approx([3, None, None, None, None])
    assert predicted(2) == pytest.approx([2.5, 2, None, None, None])
    assert predicted(2, missing="impute") == pytest.approx([2.5, 2, 2, None, None])
    assert front.score(train, "y", front.ols(train, "y", by="g"))["n_obs"].to_list() == [4, 0]


def test_a_model_moves_between_engines(con, tmp_path):
    rng = np.random.default_rng(0)
    frame = messy(0).with_columns(
        day=pl.Series(rng.integers(19000, 19100, 300)).cast(pl.Date),
        at=pl.Series(rng.integers(16 * 10**14, 17 * 10**14, 300)).cast(pl.Datetime("us", "Asia/Tokyo")),
        flag=pl.col("a") > 5,
        half=(pl.col("w") / 2).cast(pl.Float32),
        month=pl.date(2024, pl.col("g") + 1, 1),
    ).drop("g")  # fmt: skip
    frame.write_parquet(tmp_path / "rows.parquet")
    con.execute(f"CREATE TABLE t AS FROM '{tmp_path}/rows.parquet'; SET TimeZone = 'America/Lima'")
    options = {"by": "month", "categorical": ["w", "flag", "half"], "missing": "impute"}
    ours = frame.regreg.ridge("y", 1, **options)
    expected = frame.regreg.predict(ours)["prediction"]
    assert expected.null_count() == 0
    ours.write_parquet(tmp_path / "polars.parquet")
    con.sql(
        "FROM ridge_fit(t, 'y', 1, by := 'month', categorical := ['w', 'flag', 'half'], missing := 'impute')"
    ).write_parquet(f"{tmp_path}/sql.parquet")
    theirs = pl.scan_parquet(tmp_path / "sql.parquet")
    for found in (
        con.sql(f"FROM linear_predict(t, '{tmp_path}/polars.parquet')").pl()["prediction"],
        con.sql(f"SELECT {duckreg.to_sql(ours)} FROM t").pl().to_series(),
        frame.regreg.predict(theirs)["prediction"],
        # pandas turns dates into timestamps, and integers with gaps into floats.
        duckreg.predict(frame.cast({"w": pl.Float64}).to_pandas(), theirs)["prediction"],
    ):
        assert_allclose(found, expected, atol=1e-8)


def test_the_first_model_format_still_predicts(front):
    model = pl.DataFrame(
        [
            ("(intercept)", 1.0, 0.5, None, None, None),
            ("x", 2.0, 0.5, "x", None, 10.0),
            ("day", 0.5, 0.5, "day", "days", 0.0),
            ("c=a", 100.0, 0.5, "c", "a", 0.0),
            ("c=NULL", 200.0, 0.5, "c", None, 1.0),
        ],
        ["term", "estimate", "penalty", "feature", "level", "fill"],
        orient="row",
    )
    rows = pl.DataFrame({"x": [1, None], "day": [datetime.date(1970, 1, 5)] * 2, "c": ["a", None]})
    assert front.predict(rows, model)["prediction"].to_list() == [105, 223]


def test_expressions_with_thousands_of_terms():
    frame = frame_of(*problem(0, rows=20, features=1500))
    model = frame.regreg.ridge("y", 1)
    assert agreed(frame, model).null_count() == 0


def test_refusals(front):
    frame = messy(0)
    model = frame.regreg.ridge("y", 1)
    dated = frame.with_columns(a=pl.int_range(pl.len()).cast(pl.Date)).regreg.ridge("y", 1)
    for rows, stored, message in [
        (frame, frame.regreg.lasso_path("y", n_penalties=3), "more than once .* path"),
        (model, frame, "lacks the columns 'term'.* Give the rows first"),
        (frame.cast({"a": pl.String}), dated, "fitted on a date"),
        (frame, model.clear(), "model has no rows"),
        (frame.drop("a"), model, "no column 'a'"),
        (frame.cast({"a": pl.String}), model, "must be a number, but 'a'"),
        (frame.with_columns(a=np.inf), model, "'a' holds infinity"),
        (frame.with_columns(prediction=0), model, "already has a column 'prediction'"),
    ]:
        with front.refuses(message):
            front.predict(rows, stored)
