"""Fixed effects with very many levels."""

import fereg
import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse import csgraph, linalg

from benchmarks.data import database, feature_names, regression
from benchmarks.sql import query
from benchmarks.tables import labels
from benchmarks.timing import Case


def with_effects(frame, **levels):
    """Each factor moves the target and the first feature."""
    rng = np.random.default_rng(1)
    moved = sum(rng.standard_normal(own.max() + 1)[own] for own in levels.values())
    return frame.with_columns(**levels, x0=frame["x0"] + moved / 2, y=frame["y"] + moved)


def workers_and_firms(workers=100_000, firms=10_000, years=10):
    """Each year 2% of the workers move, by up to five places on a ring of firms."""
    rng, shape = np.random.default_rng(2), (workers, years)
    moves = rng.integers(1, 6, shape) * rng.choice([-1, 0, 1], shape, p=[0.01, 0.98, 0.01])
    firm = (rng.integers(0, firms, (workers, 1)) + moves.cumsum(1)) % firms
    worker = np.arange(workers).repeat(years)
    return with_effects(regression(workers * years, 5), worker=worker, firm=firm.ravel())


def direct_solution(frame, factors):
    """The slopes, by a sparse factorisation of all the dummies."""
    first, second = (np.unique(frame[name], return_inverse=True)[1] for name in factors)
    places = np.tile(np.arange(len(frame)), 2), np.r_[first, second + first.max() + 1]
    dummies = sparse.csc_array((np.ones(2 * len(frame)), places))
    component = csgraph.connected_components(dummies.T @ dummies)[1]
    free = np.setdiff1d(np.arange(len(component)), np.unique(component, return_index=True)[1])
    dummies, left = dummies[:, free], frame.select(*feature_names(frame), "y").to_numpy()
    factor = linalg.splu((dummies.T @ dummies).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
    for _ in range(2):
        left = left - dummies @ factor.solve(dummies.T @ left)
    return np.linalg.lstsq(left[:, :-1], left[:, -1])[0]


def cases(name, frame, con, factors, target, cluster=None, exact=None):
    """The peer reads a frame, which for SQL it must export first."""
    formula = f"y ~ {' + '.join(feature_names(frame))} | {' + '.join(factors)}"
    read = ", ".join([*feature_names(frame), "y", *factors])

    def peer(rows):
        vcov = {"CRV1": cluster} if cluster else "iid"
        fit = fereg.feols(formula, rows, vcov, copy_data=False, store_data=False, lean=True)
        return fit.coef().to_numpy(), fit.se().to_numpy()

    def check(ours, theirs):
        assert_allclose(ours["estimate"], theirs[0], rtol=1e-7)
        if exact is None:
            assert_allclose(ours["std_error"], theirs[1], rtol=1e-6)
        else:  # the peer takes the firms for one component, and so has fewer degrees of freedom
            assert_allclose(ours["estimate"], exact, rtol=1e-10)
            assert_allclose(ours["std_error"], theirs[1], rtol=1e-3)

    ours = lambda: frame.regreg.ols(formula, cluster=cluster)
    yield Case(f"Polars {name}", ours, {"fereg": lambda: peer(frame)}, check, target)
    ours = query(con, f"ols_fit(t, '{formula}'{f', cluster := {cluster!r}' if cluster else ''})")
    exported = lambda: peer(con.sql(f"SELECT {read} FROM t").pl())
    yield Case(f"SQL {name}", ours, {"`.pl()` + fereg": exported}, check, target)


def absorbing(rows=5_000_000):
    levels = {"customer": labels(rows, rows // 10), "day": labels(rows, 1000)}
    frame = with_effects(regression(rows, 5), **levels)
    con, both = database(frame), list(levels)
    yield from cases("5M×5 absorbing 500k levels", frame, con, both[:1], 2)
    yield from cases("5M×5 absorbing 500k levels, clustered", frame, con, both[:1], 2, both[0])
    yield from cases("5M×5 absorbing 500k × 1,000", frame, con, both, 2)
    yield from cases("5M×5 absorbing 500k × 1,000, clustered", frame, con, both, 2, both[0])


def poorly_connected():
    frame, factors = workers_and_firms(), ["worker", "firm"]
    name, exact = "1M×5, 100k workers × 10k firms", direct_solution(frame, factors)
    yield from cases(name, frame, database(frame), factors, 1, exact=exact)


SUITES = [absorbing, poorly_connected]
