"""Plots show the numbers of the table that they were given, in an order that does not mislead."""

import io
import sys

import matplotlib
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import frame_of, messy, problem
from matplotlib import pyplot
from matplotlib.collections import LineCollection, PathCollection, QuadMesh
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import lars_path

import duckreg
from duckreg import plot

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def rendered(ax):
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return ax


def marks(ax, kind):
    return [found for found in ax.collections if isinstance(found, kind)]


def points(ax):
    return np.ma.filled(marks(ax, PathCollection)[0].get_offsets(), np.nan)


def intervals(ax, axis=0):
    segments = marks(ax, LineCollection)[0].get_segments()
    return np.array([ends[:, axis] if len(ends) == 2 else [np.nan] * 2 for ends in segments])


def names(ax):
    """From the top down."""
    texts = ax.get_legend().get_texts() if ax.get_legend() else ax.get_yticklabels()
    return [text.get_text() for text in texts]


def drawn(ax):
    return dict(zip(names(ax), points(ax)[:, 0], strict=True))


def deviation(values):
    values = np.asarray(values, float)
    return np.abs(values - values.mean()).mean()


def estimate_of(fit):
    return dict(fit.select("term", "estimate").rows())


def with_one_odd_row(level):
    """Row 0 alone has this level, and a target some 30 standard deviations out."""
    frame = messy(0, gaps=0).drop("g", "w")
    first = pl.int_range(pl.len()) == 0
    return frame.with_columns(
        c=pl.when(first).then(pl.lit(level)).otherwise("c"), y=pl.col("y") + 150 * first
    )


# coefficients


def test_t_statistics_and_their_intervals(con):
    x, y = problem(0, scale=3)
    con.register("t", frame_of(x, y))
    fit, expected = con.sql("FROM ols_fit(t, 'y')"), sm.OLS(y, sm.add_constant(x)).fit()
    order = 1 + np.argsort(-np.abs(expected.tvalues[1:]))
    ax = rendered(plot.coefficients(fit))
    assert names(ax) == [f"x{j - 1}" for j in order] and ax.yaxis_inverted()
    assert_allclose(points(ax)[:, 0], expected.tvalues[order])
    assert_allclose(intervals(ax), (expected.conf_int() / expected.bse[:, None])[order])
    assert "t statistic" in ax.get_xlabel()
    margin = [float(name.replace(",", "")) for name in names(ax.child_axes[0])]
    assert_allclose(margin, expected.params[order], rtol=5e-3)

    raw = plot.coefficients(fit, raw=True)
    assert names(raw) == names(ax) and "own units" in raw.get_xlabel()
    assert_allclose(points(raw)[:, 0], expected.params[order])
    assert_allclose(intervals(raw), expected.conf_int()[order])


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_a_source_scales_each_term_by_its_deviation(missing):
    frame = messy(1).drop("g", "w").drop_nulls("y")
    frame = frame.with_columns(day=pl.Series(np.arange(len(frame)) ** 2 % 97).cast(pl.Date))
    fit = frame.regreg.ridge("y", 1, missing=missing)
    rows = frame.drop_nulls() if missing == "drop" else frame.with_columns(pl.col("c").fill_null("NULL"))  # fmt: skip
    columns = {f"c={level}": rows["c"] == level for level in rows["c"].unique()}
    columns |= {name: rows[name].fill_null(rows[name].mean()) for name in "ab"}
    columns["day"] = rows["day"].to_physical()
    expected = {name: estimate_of(fit)[name] * deviation(own) for name, own in columns.items()}
    ax = plot.coefficients(fit, source=frame)
    assert drawn(ax) == pytest.approx(expected)
    assert names(ax) == sorted(expected, key=lambda name: -abs(expected[name]))
    assert "mean absolute deviation" in ax.get_xlabel()


def test_every_kind_of_source_and_one_group_of_it(shared_connection):
    frame = messy(2, gaps=0).drop("w").rename({"g": "target"})
    fit = frame.regreg.ols("y", by="target").filter(target=1)
    own = frame.filter(target=1)
    expected = drawn(plot.coefficients(fit, source=own.drop("target")))
    assert expected["a"] == pytest.approx(estimate_of(fit)["a"] * deviation(own["a"]))
    table = frame.to_arrow()
    for source in (frame.lazy(), frame.to_pandas(), table.to_reader(50), shared_connection.from_arrow(table)):  # fmt: skip
        assert drawn(plot.coefficients(fit.to_pandas(), source=source)) == pytest.approx(expected)


@pytest.mark.parametrize("with_source", [False, True])
@pytest.mark.parametrize(
    ("picture", "function", "options"),
    [
        (plot.coefficients, duckreg.ols, {}),
        (plot.coefficients, duckreg.lasso, {"penalty": 0.02, "standardize": True}),
        (plot.path, duckreg.lasso_path, {"n_penalties": 8, "standardize": True}),
        (plot.path, duckreg.ridge_path, {"n_penalties": 8, "standardize": True}),
    ],
)
def test_units_change_no_ranking(picture, function, options, with_source):
    x, y = problem(3, rows=200, features=9, correlation=0.3)
    levels = np.array(list("pqrs"))[np.argsort(np.argsort(y + 3 * x[:, 0])) // 50]
    shown = []
    for units in (1, 10.0 ** np.arange(-4, 5), 10.0 ** np.arange(4, -5, -1)):
        frame = frame_of((x + 7) * units, y, c=levels)
        ax = picture(function(frame, "y", **options), 6, source=frame if with_source else None)
        shown.append(names(ax))
    assert len(shown[0]) == 6 and shown[0] == shown[1] == shown[2]


@pytest.mark.parametrize("level", ["a reference", "z"])
@pytest.mark.parametrize("errors", ["classical", "hc1"])
def test_a_level_of_one_row_cannot_win(level, errors):
    frame = with_one_odd_row(level)
    fit = frame.regreg.ols("y", errors=errors)
    assert fit.sort(pl.col("statistic").abs().fill_null(0))["feature"][-1] != "a"
    assert names(plot.coefficients(fit))[:2] == ["a", "b"]
    found = drawn(plot.coefficients(fit, source=frame))
    assert list(found)[:2] == ["a", "b"]
    odd = "c=z" if level == "z" else "c=n"  # whose estimate is its distance from the odd row
    assert found[odd] == pytest.approx(estimate_of(fit)[odd] * deviation(frame["c"] == level))
    path = frame.regreg.lasso_path("y", standardize=True, n_penalties=10)
    assert names(plot.path(path, source=frame))[:2] == ["a", "b"]


def test_ames_shows_the_living_area_and_not_its_odd_houses(dataset):
    ames = dataset("ames").drop("Order", "PID")
    fit = ames.regreg.ols("price", missing="impute")
    path = ames.regreg.lasso_path("price", missing="impute", standardize=True, n_penalties=12, min_ratio=0.01)  # fmt: skip
    assert fit.sort(pl.col("statistic").abs().fill_null(0))["feature"][-1] == "Roof.Matl"
    for source in (None, ames):
        for ax in (plot.coefficients(fit, source=source), plot.path(path, source=source)):
            assert "area" in names(ax)
            assert not [name for name in names(ax) if name.startswith(("Roof.Matl", "Misc.Feature"))]  # fmt: skip
    assert names(plot.coefficients(path.filter(step=11), source=ames))[0] == "area"


def test_a_penalised_fit_alone_is_not_ranked():
    fit = frame_of(*problem(0, rows=200, features=40, scale=2)).regreg.lasso("y", 0.05, standardize=True)  # fmt: skip
    kept = fit[1:].filter(pl.col("estimate") != 0)
    ax = plot.coefficients(fit, top=5)
    assert drawn(ax) == estimate_of(kept[:5]) and names(ax) == kept["term"][:5].to_list()
    assert "5 of 40 terms" in ax.get_title() and "Not ranked" in ax.get_title()
    assert names(plot.coefficients(fit, top=None)) == fit["term"][1:].to_list()


def test_formula_terms_with_levels_follow_the_numbers():
    frame = messy(0, gaps=0).with_columns(a=pl.col("a").abs())
    fit = frame.regreg.ols("y ~ c * b + log(a)")
    assert names(plot.coefficients(fit)) == [
        "log(a)", "b", "c=n", "c=s", "c=w", "c=n:b", "c=s:b", "c=w:b",
    ]  # fmt: skip


# path and cv


def test_a_path_names_the_first_terms_to_enter():
    x, y = problem(4, rows=200, features=12, correlation=0.2)
    x = (x - x.mean(0)) / x.std(0)
    entering = lars_path(x, y - y.mean(), method="lasso")[1]
    path = frame_of(x, y).regreg.lasso_path("y", n_penalties=60)
    ax = rendered(plot.path(path.sample(fraction=1, shuffle=True, seed=0), top=5))
    assert names(ax) == [f"x{j}" for j in entering[:5]]
    assert "order of entry" in ax.get_legend().get_title().get_text()
    first = path.filter(term=names(ax)[0])
    penalties, estimates = first["penalty"], first["estimate"].to_numpy()
    assert_allclose(ax.lines[1].get_xydata().T, [penalties, estimates / np.abs(estimates).max()])
    assert_allclose(plot.path(path, raw=True).lines[1].get_ydata(), estimates)


def test_a_ridge_path_is_ranked_only_with_its_source():
    x, y = problem(0, rows=100, features=30, scale=1)
    frame = frame_of(x, y)
    path = frame.regreg.ridge_path("y", n_penalties=5)
    assert "not ranked" in plot.path(path).get_legend().get_title().get_text()
    scaled = path["estimate"].to_numpy().reshape(5, 31)[:, 1:] * np.abs(x - x.mean(0)).mean(0)
    order = np.argsort(-np.abs(scaled).max(0))
    ax = plot.path(path, source=frame)
    assert names(ax) == [f"x{j}" for j in order[:10]]
    assert_allclose([line.get_ydata() for line in ax.lines[1:]], scaled.T[order[:10]])
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 1], scaled.T[order[10:]])


def test_the_curve_marks_what_the_two_rules_choose():
    frame = frame_of(*problem(0, features=20))
    path = frame.regreg.lasso_path("y", folds=5, n_penalties=30)
    chosen = [
        frame.regreg.lasso_cv("y", folds=5, n_penalties=30, rule=rule)["penalty"][0]
        for rule in ("min", "1se")
    ]
    ax = rendered(plot.cv(path))
    assert_allclose([line.get_xdata()[0] for line in ax.lines[1:]], chosen)
    assert_allclose(ax.lines[0].get_xydata(), path.filter(term="x0").select("penalty", "cv_mse"))
    assert "squared error" in ax.get_ylabel()


def test_the_curve_says_when_no_penalty_is_best():
    path = frame_of(*problem(0)).regreg.ridge_path("y", penalties=[1000, 100, 0], folds=3)
    assert names(rendered(plot.cv(path)))[0] == "min: 0, the grid's end"


# groups


def shops(count, rows):
    rng = np.random.default_rng(0)
    shop, x = np.arange(rows) % count, rng.normal(size=rows)
    return pl.DataFrame({"shop": shop, "x": x, "y": x * np.sin(shop) + rng.normal(size=rows)})


def test_one_term_across_groups():
    frame = shops(6, 120)
    fits = [sm.OLS(own["y"].to_numpy(), sm.add_constant(own["x"].to_numpy())).fit() for own in frame.partition_by("shop")]  # fmt: skip
    order = np.argsort([own.params[1] for own in fits])
    lonely = pl.DataFrame({"shop": [6], "x": [1.0], "y": [1.0]})
    fit = pl.concat([frame, lonely]).regreg.ols("y", by="shop")
    ax = rendered(plot.groups(fit, "x"))
    assert names(ax) == list(map(str, order))
    assert_allclose(points(ax)[:, 0], [fits[k].params[1] for k in order])
    assert_allclose(intervals(ax), [fits[k].conf_int()[1] for k in order])
    assert ax.get_title() == "1 without an estimate left out"
    assert names(plot.groups(fit, "x", sort=False)) == list("012345")
    ridge = plot.groups(frame.with_columns(k=None).regreg.ridge("y ~ x", 1, by=["shop", "k"]), "(intercept)")  # fmt: skip
    assert "3, NULL" in names(ridge) and not marks(ridge, LineCollection)


def test_many_groups_stay_readable_and_keep_their_extremes():
    estimates = np.random.default_rng(0).standard_t(3, 50_000)
    reach = np.where(np.arange(50_000) == estimates.argmax(), 1e9, 1)
    fit = pl.DataFrame({"shop": np.arange(50_000), "term": "x", "estimate": estimates, "conf_low": estimates - reach, "conf_high": estimates + reach})  # fmt: skip
    for sort in (True, False):
        ax = plot.groups(fit, "x", sort=sort)
        shown = {place: value for value, place in points(ax)}
        assert len(shown) < 1200 and len(names(ax)) == 20 and ax.figure.get_figheight() < 8
        assert {*np.sort(estimates)[[0, 1, 2, -3, -2, -1]]} <= {*shown.values()}
        assert [shown[k] for k in ax.get_yticks()] == [estimates[int(n)] for n in names(ax)]
        assert estimates.max() < ax.get_xlim()[1] < 2 * estimates.max()


def test_levels_measured_from_another_reference_are_not_compared():
    frame = messy(0, gaps=0).filter((pl.col("g") != 1) | (pl.col("c") != "e"))
    ax = plot.groups(frame.regreg.ols("y", by="g"), "c=s")
    assert sorted(names(ax)) == ["0", "2"] and "1 with another reference" in ax.get_title()


# importance and correlation


def test_importance():
    table = pl.DataFrame(
        {"feature": list("abcd"), "importance": [1.0, -0.5, 7.0, None], "n_obs": 9}
    )
    ax = rendered(plot.importance(table))
    assert names(ax) == list("cab") and [bar.get_width() for bar in ax.patches] == [7, 1, -0.5]
    assert names(plot.importance(table, top=1)) == ["c"]
    frame = messy(0).drop("g", "w")
    table = frame.regreg.importance("y", frame.regreg.ols("y"))
    assert [bar.get_width() for bar in plot.importance(table).patches] == table["importance"].to_list()  # fmt: skip


def test_correlation_of_many_long_names():
    x, y = problem(0, rows=100, features=120)
    frame = frame_of(x, y).rename(lambda name: name.replace("x", "a long name " * 9))
    ax = plot.correlation(frame.regreg.corr_matrix())
    assert_allclose(ax.images[0].get_array(), np.corrcoef(frame.to_numpy().T))
    assert len(names(ax)) <= 50 and max(map(len, names(ax))) == 40


# predictions, residuals and calibration


def test_predictions_and_residuals():
    scored = messy(0).regreg.predict(messy(0).regreg.ols("y"))
    actual, predicted = scored.select("y", "prediction").drop_nulls().to_numpy().T
    assert_allclose(points(rendered(plot.predictions(scored, "y"))).T, [actual, predicted])
    ax = rendered(plot.residuals(scored.lazy(), "y"))
    assert_allclose(points(ax).T, [predicted, actual - predicted])
    assert ax.get_yscale() == "linear"


def test_residuals_of_a_left_side_and_their_means():
    predicted = np.arange(100.0) / 10
    errors = np.sin(predicted)
    scored = pl.DataFrame({"y": np.exp(predicted + errors), "prediction": predicted})
    ax = plot.residuals(pl.concat([scored, 0 * scored[:1]]), "log(y)")
    assert_allclose(points(ax)[:, 1], errors, atol=1e-12)
    assert_allclose(ax.lines[1].get_ydata(), errors.reshape(5, 20).mean(1))
    assert ax.get_title() == "Rows left out for an infinite value: 1"


@pytest.mark.parametrize("picture", [plot.residuals, plot.predictions])
def test_many_rows_are_all_counted_and_outliers_stay_points(picture):
    rng = np.random.default_rng(0)
    predicted, errors = rng.normal(size=(2, 300_000))
    errors[[7, 8]] = 1e8, -50
    ax = rendered(picture(pl.DataFrame({"y": predicted + errors, "prediction": predicted}), "y"))
    x, y = (predicted, errors) if picture is plot.residuals else (predicted + errors, predicted)
    (mesh,) = marks(ax, QuadMesh)
    corners = np.asarray(mesh.get_coordinates())
    edges = [own + 1e-12 * np.sign(own) for own in (corners[:, 0, 1], corners[0, :, 0])]
    assert (mesh.get_array().filled(0) == np.histogram2d(y, x, edges)[0]).all()
    assert len(points(ax)) <= 400 and len(points(ax)) + mesh.get_array().sum() == 300_000
    for row in (7, 8):
        assert np.isclose(points(ax), [x[row], y[row]]).all(1).any()
        assert ax.viewLim.contains(x[row], y[row])
    if picture is plot.residuals:  # the usual rows are not flattened
        low, high = (ax.transData + ax.transAxes.inverted()).transform([[0, -3], [0, 3]])[:, 1]
        assert high - low > 0.15 and "logarithmic" in ax.get_ylabel()


@pytest.mark.parametrize("rows", [1, 30_000])
def test_constant_predictions(rows):
    scored = pl.DataFrame({"y": np.ones(rows), "prediction": np.ones(rows)})
    assert_allclose(plot.calibration(scored, "y").lines[1].get_xydata(), [[1, 1]])
    assert rendered(plot.residuals(scored, "y")).viewLim.contains(1, 0)


@pytest.mark.parametrize("kind", [pl.Boolean, pl.Int8, pl.String, pl.Categorical, pl.Enum(["stay", "leave"])])  # fmt: skip
def test_calibration_of_probabilities(kind):
    rng = np.random.default_rng(0)
    chance = np.linspace(0.001, 0.999, 200)
    happened = (rng.random(200) < chance) & (chance > 0.1) | (chance > 0.9)
    words = kind.categories if kind == pl.Enum else ["no", "yes"]
    target = happened if kind in (pl.Boolean, pl.Int8) else [words[int(k)] for k in happened]
    scored = pl.DataFrame({"y": pl.Series(target).cast(kind), "prediction": chance})
    ax = plot.calibration(scored.sample(fraction=1, shuffle=True, seed=0), "y")
    events = happened.reshape(10, 20).sum(1)
    assert_allclose(ax.lines[1].get_xydata().T, [chance.reshape(10, 20).mean(1), events / 20])
    exact = [stats.binomtest(k, 20).proportion_ci() for k in events]
    assert_allclose(intervals(ax, 1), exact, atol=1e-9)


def test_calibration_of_counts_and_of_a_named_event():
    means = np.repeat([1e-9, 2.0, 5.0], [50, 30, 20])
    counts = np.random.default_rng(0).poisson(means)
    ax = rendered(plot.calibration(pl.DataFrame({"y": counts, "prediction": means}), "y"))
    parts = np.split(counts, [50, 80])
    assert_allclose(ax.lines[1].get_xydata().T, [[1e-9, 2, 5], [part.mean() for part in parts]])
    for (low, high), part in zip(intervals(ax, 1), parts, strict=True):
        assert stats.poisson.cdf(part.sum(), high * len(part)) == pytest.approx(0.025)
        tail = stats.poisson.sf(part.sum() - 1, low * len(part))
        assert tail == pytest.approx(0.025) if part.any() else low == 0
    scored = pl.DataFrame({"y": list("abbb"), "prediction": 0.3})
    assert plot.calibration(scored, "y", event="a").lines[1].get_ydata() == [0.25]


# other kinds of model


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_a_source_scales_formula_terms(missing):
    frame = messy(0, gaps=0).with_columns(a=pl.col("a").abs(), b=messy(0)["b"])
    fit = frame.regreg.ridge("y ~ log(a) + c:b + c:C(g) + offset(w)", 1, missing=missing)
    rows = frame.drop_nulls() if missing == "drop" else frame
    b = rows["b"].fill_null(rows["b"].mean())
    columns = {"log(a)": rows["a"].log()}
    for level in "nesw":
        columns[f"c={level}:b"] = b * (rows["c"] == level)
        columns |= {f"c={level}:g={g}": (rows["c"] == level) & (rows["g"] == g) for g in range(3)}
    expected = {name: estimate_of(fit)[name] * deviation(own) for name, own in columns.items()}
    assert drawn(plot.coefficients(fit, source=frame)) == pytest.approx(expected)


def test_several_targets():
    frame = messy(0, gaps=0).select("a", "b", "g", pl.col("y").alias("net y"), target="w")
    fit = frame.drop("g").regreg.ols(["net y", "target"])
    with pytest.raises(duckreg.DuckregError, match="one value of 'target'"):
        plot.coefficients(fit)
    with pytest.raises(duckreg.DuckregError, match="one value of 'target'"):
        plot.groups(frame.regreg.ols(["net y", "target"], by="g"), "a")
    alone = frame.regreg.ols("net y", features=["a", "b"])
    ax = plot.coefficients(fit.filter(target="net y"), source=frame)
    assert drawn(ax) == pytest.approx({n: estimate_of(alone)[n] * deviation(frame[n]) for n in "ab"})  # fmt: skip
    assert drawn(plot.groups(fit, "a"))["net y"] == pytest.approx(estimate_of(alone)["a"])
    errors = points(plot.residuals(frame.regreg.predict(fit), "net y"))[:, 1]
    assert_allclose(errors, frame["net y"] - frame.regreg.predict(alone)["prediction"])


def test_a_logistic_model_is_drawn_in_log_odds():
    x, y = problem(0, rows=200, features=3, scale=1)
    won = y + np.random.default_rng(1).normal(size=200) > np.median(y)
    frame, expected = frame_of(x, np.where(won, "yes", "no")), sm.Logit(won, sm.add_constant(x)).fit(disp=0)  # fmt: skip
    fit = frame.regreg.logistic("y")
    for source, values in ((None, expected.tvalues[1:]), (frame, expected.params[1:] * [*map(deviation, x.T)])):  # fmt: skip
        found = drawn(plot.coefficients(fit, source=source))
        assert_allclose([found[f"x{j}"] for j in range(3)], values, rtol=1e-6)
    order = np.argsort(expected.predict())
    means = [own[order].reshape(10, 20).mean(1) for own in (expected.predict(), won)]
    assert_allclose(plot.calibration(frame.regreg.predict(fit), "y").lines[1].get_xydata().T, means, rtol=1e-6)  # fmt: skip

    path = frame.regreg.lasso_path("y", family="binomial", folds=3, n_penalties=5)
    ax = plot.cv(path)
    assert "deviance" in ax.get_ylabel()
    assert_allclose(ax.lines[0].get_ydata(), path.filter(term="x0")["cv_deviance"])


@pytest.mark.parametrize("effects", [False, True])
def test_absorbed_effects_are_left_out(effects):
    frame = messy(0, gaps=0).drop("g", "w")
    fit = frame.regreg.ols("y", absorb="c", effects=effects)
    path = frame.regreg.lasso_path("y", absorb="c", effects=effects, n_penalties=4)
    for source in (None, frame):
        dummies = drawn(plot.coefficients(frame.regreg.ols("y"), source=source))
        assert drawn(plot.coefficients(fit, source=source)) == pytest.approx({n: dummies[n] for n in "ab"})  # fmt: skip
        assert sorted(names(plot.path(path, source=source))) == ["a", "b"]


# every plot


@pytest.mark.parametrize("name", [r"$\bad{$", r"_\$x^$", "^a.*$", "two\nlines"])
def test_names_stay_text(name):
    frame = messy(0, gaps=0).select(pl.col("a").alias(name), "y", pl.lit(name).alias(name * 2))
    fit = frame.regreg.ols("y", features=[name], by=name * 2)
    scored = pl.DataFrame({name: [name, "z"], "prediction": [0.2, 0.7]})
    path = frame.regreg.lasso_path("y", features=[name], n_penalties=3)
    tables = [
        (plot.coefficients, fit, {"source": frame}),
        (plot.groups, fit, {"term": name}),
        (plot.path, path, {}),
        (plot.importance, pl.DataFrame({"feature": [name], "importance": [1]}), {}),
        (plot.correlation, frame.regreg.corr_matrix(features=[name, "y"]), {}),
        *((picture, scored, {"target": name}) for picture in (plot.predictions, plot.residuals, plot.calibration)),
    ]  # fmt: skip
    spelt = name.replace("\n", r"\n").replace("$", r"\$")
    with matplotlib.rc_context({"text.usetex": True}):
        for picture, table, options in tables:
            ax = picture(table, **options)
            texts = [text for text in ax.findobj(Text) if spelt in text.get_text()]
            assert texts and not any(text.get_usetex() for text in texts), picture
    if name == r"$\bad{$":  # which would fail as a formula
        _, grid = pyplot.subplots(2, 4)
        for (picture, table, options), ax in zip(tables, grid.flat, strict=True):
            assert picture(table, ax=ax, **options) is ax
        rendered(ax)


def test_refusals(monkeypatch):
    frame = messy(0)
    fit, grouped = frame.regreg.ols("y"), frame.regreg.ols("y", by="g")
    path, scored = frame.regreg.lasso_path("y", n_penalties=3), frame.regreg.predict(fit)
    for call, message in [
        (lambda: plot.coefficients(grouped), "one value of 'g', or use duckreg.plot.groups"),
        (lambda: plot.coefficients(grouped.drop("g")), "more than once"),
        (lambda: plot.coefficients(path), "a whole path"),
        (lambda: plot.coefficients(frame), "result of a fit.* lacks 'term'"),
        (lambda: plot.coefficients([1]), "must be a Polars"),
        (lambda: plot.coefficients(fit[:0]), "no rows"),
        (lambda: plot.coefficients(fit[:1]), "no estimates"),
        (lambda: plot.coefficients(fit.with_columns(estimate="term")), "must hold numbers"),
        (lambda: plot.coefficients(fit, top=0), "top must be a whole number"),
        (lambda: plot.coefficients(fit, frame), "top must be a whole number"),
        (lambda: plot.coefficients(fit, ax="left"), "ax must be"),
        (lambda: plot.coefficients(fit, source=frame.drop("a")), "source lacks the columns 'a'"),
        (lambda: plot.coefficients(fit, source=frame.with_columns(c=pl.lit("?"))), "predicts no row"),
        (lambda: plot.coefficients(fit.drop("fill"), source=frame), "all its columns"),
        (lambda: plot.path(fit), "a _path function"),
        (lambda: plot.path(path.filter(step=0)), "Every estimate"),
        (lambda: plot.cv(path), "with folds"),
        (lambda: plot.groups(fit, "a"), "no groups"),
        (lambda: plot.groups(grouped, "A"), "Did you mean 'a'"),
        (lambda: plot.groups(grouped, "c=e"), "No group has an estimate"),
        (lambda: plot.groups(grouped, ["a"]), "one term"),
        (lambda: plot.importance(fit), "result of importance"),
        (lambda: plot.correlation(frame.rename({"g": "status"}).regreg.corr_matrix(by="status")), "one value of 'status'"),
        (lambda: plot.residuals(frame, "y"), "result of predict"),
        (lambda: plot.residuals(scored, "Y"), "Did you mean 'y'"),
        (lambda: plot.residuals(scored, fit), "target must be a column's name"),
        (lambda: plot.residuals(scored[:0], "y"), "no rows"),
        (lambda: plot.residuals(scored.with_columns(y=None), "y"), "No row has both"),
        (lambda: plot.residuals(scored, "y", "c"), "must hold numbers"),
        (lambda: plot.calibration(scored, "b"), "yes/no target or a count"),
        (lambda: plot.calibration(scored, "c"), "two levels"),
        (lambda: plot.calibration(scored.filter(c="e"), "c"), "Pass event"),
        (lambda: plot.calibration(scored.filter(pl.col("c") < "o"), "c", event="s"), "event must be one of"),
        (lambda: plot.calibration(scored, "w", event="s"), "not text"),
        (lambda: plot.calibration(scored, "w", bins=10**9), "bins must be"),
    ]:  # fmt: skip
        with pytest.raises(duckreg.DuckregError, match=message):
            call()
    assert not pyplot.get_fignums()
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(duckreg.DuckregError, match=r'pip install ".\[plot\]"'):
        plot.coefficients(fit)


def test_calibration_does_not_guess_the_wrong_event():
    scored = pl.DataFrame({"y": ["bad", "good", "good", "bad"], "prediction": [0.9, 0.1, 0.2, 0.7]})
    with pytest.raises(duckreg.DuckregError, match="Pass event"):
        duckreg.plot.calibration(scored, "y")
    assert "bad" in duckreg.plot.calibration(scored, "y", event="bad").get_ylabel()
