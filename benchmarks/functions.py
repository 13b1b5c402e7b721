"""Every function through every interface, on a small table and a large one.

A peer is timed once, on a Polars frame. Against SQL and relations it also pays for `.pl()`, unless
it is itself written in SQL. As a script, arguments keep only the functions of those names.
"""

import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import polars_ds
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from numpy.testing import assert_allclose
from scipy import special
from sklearn import linear_model

import duckreg
from benchmarks.data import arrays, database, polars_ds_fit, regression, shape
from benchmarks.timing import PAUSE, RUNS, Timed, shown, timed
from duckreg.request.functions import FUNCTIONS

HERE = Path(__file__).parent
SIZES, FEATURES, WINDOW = (3_500, 1_200_000), 12, 90
X = [f"x{j}" for j in range(FEATURES)]
GROUPS = [X[start : start + 3] for start in range(0, FEATURES, 3)]

HEADER = (
    "| Function | Size | Fastest peer on a frame | SQL | Relation | Frame | Lazy frame |\n"
    "|---|---|---|---|---|---|---|"
)


@dataclass
class Job:
    """`answer` picks from our result what each peer returns. Peers take the frame."""

    frame: pl.DataFrame
    arguments: dict
    peers: dict[str, Callable]
    answer: Callable = lambda result: result["estimate"]
    tolerance: float = 1e-6
    by_hand: str | None = None  # a peer in SQL


def table(rows):
    """Correlated features on different scales, two of them whole numbers."""
    frame = regression(rows, FEATURES, 0.3, noise=1.0)
    whole = (pl.col("x0", "x1") * 4).round().cast(pl.Int32)
    return frame.with_columns(whole, x2=3 * pl.col("x2") + 2)


def estimates(model, frame):
    model.fit(*arrays(frame))
    return np.append(model.intercept_, model.coef_)


def least_squares(frame):
    report = polars_ds.lin_reg_report(*X, target="y", add_bias=True)
    reported = lambda frame: frame.select(report).to_series().struct.unnest()
    errors = {"polars-ds": lambda frame: np.roll(reported(frame)["std_err"], 1)}
    yield "ols", Job(frame, {"target": "y"}, errors, lambda result: result["std_error"])
    r2 = {"polars-ds": lambda frame: reported(frame)["r2"][0]}
    # Its total sum of squares is too large by one part in the number of rows.
    yield "ols_summary", Job(frame, {"target": "y"}, r2, lambda result: result["r2"][0], 1e-3)


def families(frame):
    """The peers stop at their default tolerances, and give no standard errors."""
    rng, score = np.random.default_rng(1), (frame["y"] / frame["y"].std()).to_numpy()
    solver = {"solver": "newton-cholesky"}
    for name, family, target, model in [
        ("logistic", "binomial", rng.random(len(frame)) < special.expit(score), linear_model.LogisticRegression(C=np.inf, **solver)),
        ("poisson", "poisson", rng.poisson(np.exp(score / 2)), linear_model.PoissonRegressor(alpha=0, **solver)),
    ]:  # fmt: skip
        glum = GeneralizedLinearRegressor(family=family, alpha=0)
        peers = {
            "scikit-learn": lambda frame: estimates(model, frame),
            "glum": lambda frame: estimates(glum, frame),
        }
        yield name, Job(frame.with_columns(y=1.0 * target), {"target": "y"}, peers, tolerance=5e-3)


def single_fits(frame):
    net = linear_model.ElasticNet
    for name, arguments, options, model in [
        ("ridge", {"penalty": 7}, {"l2_reg": 7}, linear_model.Ridge(7)),
        ("lasso", {"penalty": 0.04}, {"l1_reg": 0.04}, net(0.04, l1_ratio=1, precompute=True)),
        ("elastic_net", {"penalty": 0.04, "l1_ratio": 0.5}, {"l1_reg": 0.02, "l2_reg": 0.02}, net(0.04, precompute=True)),
    ]:  # fmt: skip
        peers = {
            "polars-ds": lambda frame: polars_ds_fit(frame, **options),
            "scikit-learn": lambda frame: estimates(model, frame),
        }
        yield name, Job(frame, {"target": "y", **arguments}, peers, tolerance=2e-2)


def _penalties(path):
    return path.filter(term="x0")["penalty"].to_numpy()


def paths(frame):
    """The peers get our penalties. No package has a ridge path, so NumPy stands in."""

    def centred(frame):
        x, y = arrays(frame)
        return x - x.mean(0), y - y.mean()

    def ridge(frame):
        x, y = centred(frame)
        values, vectors = np.linalg.eigh(x.T @ x)
        return y @ x @ vectors / (values + penalties[:, None]) @ vectors.T

    def net(ratio):
        settings = {"l1_ratio": ratio, "precompute": True, "tol": 1e-6}
        path = lambda x, y: linear_model.enet_path(x, y, alphas=penalties, **settings)[1].T
        return {"scikit-learn": lambda frame: path(*centred(frame))}

    slopes = lambda path: path["estimate"].to_numpy().reshape(-1, 1 + FEATURES)[:, 1:]
    for name, arguments, peers in [
        ("ridge_path", {}, {"NumPy": ridge}),
        ("lasso_path", {}, net(1.0)),
        ("elastic_net_path", {"l1_ratio": 0.5}, net(0.5)),
    ]:
        penalties = _penalties(getattr(duckreg, name)(frame, "y", **arguments))
        yield name, Job(frame, {"target": "y", **arguments}, peers, slopes, 1e-2)


def validated(frame):
    """Each deals its own folds, so the least held-out errors agree only roughly.

    scikit-learn's ridge leaves one row out at a time, which is its fastest way.
    """

    def ridge(frame):
        return -linear_model.RidgeCV(penalties).fit(*arrays(frame)).best_score_

    def net(ratio):
        model = linear_model.ElasticNetCV(l1_ratio=ratio, cv=10)
        return lambda frame: model.fit(*arrays(frame)).mse_path_.mean(1).min()

    penalties = _penalties(duckreg.ridge_path(frame, "y"))
    for name, arguments, peer in [
        ("ridge_cv", {}, ridge),
        ("lasso_cv", {}, net(1.0)),
        ("elastic_net_cv", {"l1_ratio": 0.5}, net(0.5)),
    ]:
        yield name, Job(frame, {"target": "y", **arguments}, {"scikit-learn": peer}, _cv_mse, 1e-2)


def _cv_mse(result):
    return result["cv_mse"][0]


def _adelie(penalties, folds=0):
    """It starts from ready arrays."""

    def run(frame):
        (x, y), starts = arrays(frame), [X.index(group[0]) for group in GROUPS]
        python = HERE.parent / ".venv-adelie" / "bin" / "python"
        with tempfile.TemporaryDirectory() as folder:
            for name, values in {"x": x, "y": y, "starts": starts, "penalties": penalties}.items():
                np.save(Path(folder) / name, values)
            output = subprocess.check_output(
                [python, HERE / "adelie_groups.py", folder, f"{folds}"]
            )
            return Timed(float(output), np.load(Path(folder) / "answer.npy"))

    return {"adelie": run}


def group_lasso(frame):
    arguments = {"target": "y", "groups": GROUPS}
    yield "group_lasso", Job(frame, arguments | {"penalty": 0.1}, _adelie([0.1]), tolerance=2e-2)
    penalties = _penalties(duckreg.group_lasso_path(frame, **arguments))
    yield "group_lasso_path", Job(frame, arguments, _adelie(penalties), tolerance=2e-2)
    yield "group_lasso_cv", Job(frame, arguments, _adelie([], 10), _cv_mse, 1e-2)


def matrices(frame):
    frame = frame.select(X)
    corr = {"Polars": lambda frame: frame.corr().to_numpy().ravel()}
    yield "corr_matrix", Job(frame, {}, corr, lambda result: result["corr"])
    cov = {"NumPy": lambda frame: np.cov(frame.to_numpy().T).ravel()}
    yield "cov_matrix", Job(frame, {}, cov, lambda result: result["cov"])
    vif = {"NumPy": lambda frame: np.linalg.inv(np.corrcoef(frame.to_numpy().T)).diagonal()}
    yield "vif", Job(frame, {}, vif, lambda result: result["vif"])


def stored_models(frame):
    """By hand, the coefficients are written into the query. We read them from a table."""
    model = duckreg.ridge(frame, "y", 7)
    intercept, *slopes = model["estimate"]
    terms = {name: pl.col(name) * slope for name, slope in zip(X, slopes, strict=True)}
    written = {name: f"{slope:.17e} * {name}" for name, slope in zip(X, slopes, strict=True)}
    prediction, total = sum(terms.values(), intercept), " + ".join(written.values())
    total = f"({intercept:.17e} + {total})"
    yield "predict", Job(
        frame, {"model": model},
        {"by hand": lambda frame: frame.lazy().with_columns(prediction=prediction).collect()["prediction"]},
        lambda result: result["prediction"], by_hand=f"SELECT *, {total} AS prediction FROM t",
    )  # fmt: skip

    def from_errors(*measures):
        errors = lambda frame: frame.lazy().with_columns(e=pl.col("y") - prediction)
        return {"by hand": lambda frame: errors(frame).select(measures).collect().row(0)}

    error, errors = pl.col("e"), f"(SELECT *, y - {total} AS e FROM t)"
    mse = (error**2).mean()
    yield "score", Job(
        frame, {"target": "y", "model": model},
        from_errors((1 - mse / pl.col("y").var(0)).alias("r2"), mse.sqrt().alias("rmse"), error.abs().mean()),
        lambda result: result.select("r2", "rmse", "mae").row(0),
        by_hand=f"SELECT 1 - avg(e * e) / var_pop(y) AS r2, sqrt(avg(e * e)) AS rmse, avg(abs(e)) AS mae FROM {errors}",
    )  # fmt: skip
    rises = (((error + term - term.mean()) ** 2).mean().alias(x) - mse for x, term in terms.items())
    yield "importance", Job(
        frame, {"target": "y", "model": model}, from_errors(*rises),
        lambda result: [result.filter(feature=name)["importance"].item() for name in X],
    )  # fmt: skip


def tests(frame):
    """statsmodels keeps its fit as an object. We read ours from a table."""
    x, y = arrays(frame)
    fit, hypotheses = sm.OLS(y, sm.add_constant(x)).fit(), ["x3 = x4", "x5 = 0"]
    theirs = ["x4 = x5", "x6 = 0"]  # it counts from 1
    peers = {"statsmodels": lambda _: [*fit.t_test(theirs).tvalue, fit.f_test(theirs).fvalue]}
    model = duckreg.ols(frame, "y", covariance=True)
    yield "wald_test", Job(model, {"hypotheses": hypotheses}, peers, lambda own: own["statistic"])


def windows(frame):
    frame, names = frame.select(*X[:4], "y").with_row_index("day"), X[:4]
    peer = polars_ds.rolling_lin_reg(*names, target="y", window_size=WINDOW, add_bias=True)
    yield "rolling", Job(
        frame, {"target": "y", "features": names, "order_by": "day", "size": WINDOW},
        {"polars-ds": lambda frame: frame.select(peer).to_series().struct.field("coeffs")[-1]},
        lambda result: result.select(*names, "intercept").row(-1),
    )  # fmt: skip


def sums(frame):
    """Either side's sums are solved only to check them."""

    def products(frame):
        columns = frame.select(pl.lit(1.0), *X, "y").to_numpy()
        gram = columns.T @ columns
        return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])

    answer = lambda moments: duckreg.ols(moments, "y")["estimate"]
    yield "moments", Job(frame, {"target": "y"}, {"NumPy": products}, answer)


KINDS = [
    least_squares, families, single_fits, paths, validated, group_lasso, matrices, stored_models,
    tests, windows, sums,
]  # fmt: skip


def seconds(function, check=lambda answer: None):
    """The median of warm runs. What takes over a second, or times itself, runs once."""
    time.sleep(PAUSE)
    start, first = time.perf_counter(), timed(function)
    spent = time.perf_counter() - start
    check(first.answer)
    if spent > 1:
        return first.seconds
    calls = min(20, 1 + int(0.03 / spent))
    return statistics.median(timed(function, calls).seconds for _ in range(RUNS))


def _interfaces(name, job, con):
    function, sql_name, arguments = getattr(duckreg, name), FUNCTIONS[name].sql_name, job.arguments
    written = {option: repr(value) for option, value in arguments.items()}
    if "model" in arguments:
        con.from_arrow(arguments["model"].to_arrow()).create("model")
        written["model"] = "model"
    options = "".join(f", {option} := {value}" for option, value in written.items())
    return [
        sql_name and (lambda: con.sql(f"FROM {sql_name}(t{options})").pl()),
        lambda: function(con.table("t"), **arguments),
        lambda: function(job.frame, **arguments),
        lambda: function(job.frame.lazy(), **arguments),
    ]


def measure(name, job, size):
    con = database(job.frame)
    interfaces = _interfaces(name, job, con)
    ours = [job.answer(call()) for call in interfaces if call]

    def check(theirs):
        for own in ours:
            assert_allclose(own, theirs, rtol=job.tolerance, atol=job.tolerance, err_msg=name)

    peers = {own: seconds(lambda: peer(job.frame), check) for own, peer in job.peers.items()}
    peer = min(peers, key=peers.get)
    in_duckdb = peers[peer] + seconds(lambda: con.table("t").pl())
    if job.by_hand:
        by_hand = seconds(lambda: con.sql(job.by_hand).pl(), lambda own: check(job.answer(own)))
        in_duckdb = min(in_duckdb, by_hand)
    cells = [f"`{name}`", size, f"{peer} {shown(peers[peer])}"]
    for call, theirs in zip(interfaces, [in_duckdb] * 2 + [peers[peer]] * 2, strict=True):
        own = call and seconds(call)
        cells.append(f"{shown(own)}, {theirs / own:.2f}×" if own else "")
    return "| " + " | ".join(cells) + " |"


def rows(names=FUNCTIONS, sizes=SIZES):
    for count in sizes:
        frame, left = table(count), set(names)
        for kind in KINDS:
            for name, job in kind(frame):
                if name in names:
                    left.remove(name)
                    yield measure(name, job, shape(count, FEATURES))
        assert not left, f"no peer for {left}"


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    print(HEADER)
    for row in rows(sys.argv[1:] or FUNCTIONS):
        print(row, flush=True)
