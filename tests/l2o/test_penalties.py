"""Each built-in problem, by each way of solving it, against scikit-learn, SciPy or a closed form."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize, nnls
from scipy.sparse.linalg import aslinearoperator
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, Lasso, LassoLars, lars_path

from skfairopt.l2o import L2OSolver, make_logistic

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
EXACT = {"fit_intercept": False, "tol": 1e-13, "max_iter": 10**6}
# Each makes a solver from a matrix, its alpha and other options. The last two are what a GPU runs.
WAYS = {
    "auto": L2OSolver,
    "operator": lambda A, *alpha, **options: L2OSolver(aslinearoperator(A), *alpha, **options),
    "bb": lambda *given, **options: L2OSolver(*given, rule="bb", **options),
    "finish": lambda *given, **options: L2OSolver(*given, rule="momentum", finish=True, **options),
    "admm": lambda *given, **options: L2OSolver(*given, rule="admm", finish=True, **options),
}


@pytest.fixture(params=WAYS)
def solve(request):
    def solve(A, B, alpha=0.1, **options):
        if request.param == "admm" and np.isnan(B).any():
            pytest.skip("ADMM refuses missing entries")
        return WAYS[request.param](A, alpha, **{"tol": 1e-10, **options}).fit(B[:1]).solve(B)

    return solve


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
def test_the_elastic_net_is_scikit_learns(toy, solve, l1_ratio, positive):
    A, B = toy.matrix, toy.signals[:4]
    solution = solve(A, B, l1_ratio=l1_ratio, positive=positive)
    if l1_ratio:
        expected = ElasticNet(0.1 / 20, l1_ratio=l1_ratio, positive=positive, **EXACT).fit(A, B.T).coef_
    else:
        stacked, padded = np.vstack([A, 0.1**0.5 * np.eye(40)]), np.pad(B, [(0, 0), (0, 40)])
        expected = [(nnls if positive else np.linalg.lstsq)(stacked, b)[0] for b in padded]
    np.testing.assert_allclose(solution.x, expected, atol=5e-5)


@pytest.mark.parametrize("noise", [0.0, 1e-7, 0.1])
def test_non_negative_least_squares_is_scipys(solve, noise):
    rng = np.random.default_rng(0)
    A = rng.random((30, 12))
    B = (rng.random((4, 12)) * (rng.random((4, 12)) < 0.4)) @ A.T + noise * rng.normal(size=(4, 30))
    solution = solve(A, B, 0, positive=True, tol=1e-6)
    np.testing.assert_allclose(solution.x, [nnls(A, b)[0] for b in B], atol=1e-5)


def test_weights_rescale_columns_and_a_zero_makes_an_intercept(toy, solve):
    A, B, weights = toy.matrix, toy.signals[:4] + 100, np.linspace(0.5, 2, 40)
    solution = solve(np.c_[A, np.ones(20)], B, penalty_weights=[*weights, 0], tol=1e-9)
    peer = Lasso(0.1 / 20, **EXACT | {"fit_intercept": True}).fit(A / weights, B.T)
    np.testing.assert_allclose(solution.x, np.c_[peer.coef_ / weights, peer.intercept_], atol=1e-5)


def test_missing_entries_are_rows_left_out(toy, solve):
    B = np.where(np.random.default_rng(0).random((4, 20)) < 0.3, np.nan, toy.signals[:4])
    B[0], B[1] = toy.signals[0], np.nan
    solution = solve(toy.matrix, B)
    assert not solution.x[1].any()
    for row in (0, 2, 3):
        known = ~np.isnan(B[row])
        peer = Lasso(0.1 / known.sum(), **EXACT).fit(toy.matrix[known], B[row, known])
        np.testing.assert_allclose(solution.x[row], peer.coef_, atol=1e-6)


@pytest.mark.parametrize("positive", [False, True])
def test_groups_meet_their_optimality_conditions(toy, solve, positive):
    rng = np.random.default_rng(0)
    labels, weights = rng.permutation(np.arange(40) % 9), np.linspace(0, 2, 9)
    A, B = toy.matrix * np.exp(rng.normal(size=40) / 2), toy.signals[:3]
    x = solve(A, B, 0.3, groups=labels, penalty_weights=weights, positive=positive, l1_ratio=0.9).x
    pull, emptied = (B - x @ A.T) @ A - 0.03 * weights[labels] * x, 0
    pull = np.where((x == 0) & positive, pull.clip(min=0), pull)
    for row in range(3):
        for group, weight in enumerate(weights):
            values, pulls = x[row, labels == group], pull[row, labels == group]
            if values.any():
                np.testing.assert_allclose(pulls, 0.27 * weight * values / np.linalg.norm(values), atol=1e-4)
            else:
                emptied += 1
                assert np.linalg.norm(pulls) <= 0.27 * weight + 1e-4
    assert emptied and (x.min() >= 0) == positive


@pytest.mark.parametrize("groups", [2, list("bbaacc"), [[4, 5], [0, 1], [3, 2]]])
def test_every_way_to_write_groups_shrinks_the_same_blocks(groups):
    codes = L2OSolver(alpha=1, groups=groups, tol=1e-12).fit_transform([[3.0, 4, 0.5, 0.5, 0, -2]])
    np.testing.assert_allclose(codes, [[2.4, 3.2, 0, 0, 0, -1]], atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"positive": True},
        {"l1_ratio": 0.5},
        {"groups": 4},
        {"groups": 4, "positive": True, "l1_ratio": 0.7},
        {"penalty_weights": np.arange(40) % 8 / 4},
        {"penalty_weights": np.arange(40) % 8 / 4, "positive": True},
        {"alpha": 0, "positive": True},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.parametrize("problem, rule", [("lasso", "auto"), ("lasso", "ista"), ("logistic", "ista")])
def test_a_gap_on_the_way_never_understates_what_is_left(options, problem, rule):
    rng = np.random.default_rng(0)
    A = np.abs(rng.normal(size=(120, 40))) - 0.5
    B = np.where(rng.random((3, 120)) < 0.1, np.nan, rng.random((3, 120)) < 0.6)
    solver = L2OSolver(A, **{"alpha": 0.02, "problem": problem, "tol": 1e-8, **options})
    optimum = solver.fit(B).solve(B).objective[:, None]
    solver.set_params(rule=rule, max_iter=60, safeguard=False).fit(B)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        way = solver.solve(B, np.full(40, 0.01), history=True)
    left = 1 - optimum / way.objective_history
    assert (way.gap_history >= left - 1e-12).all() and (left >= -1e-8).all() and left.max() > 0.01


def test_logistic_regression_with_an_intercept_and_missing_labels():
    data = make_logistic(2, shape=(80, 6), shared=True, random_state=0)
    A, B = np.c_[data.matrix + 1, np.ones(80)], data.signals.copy()
    B[1, :30] = np.nan
    x = L2OSolver(A, 0.05, "logistic", tol=1e-10, l1_ratio=0.0, penalty_weights=[1] * 6 + [0]).fit_transform(
        B
    )
    for row, first in enumerate([0, 30]):
        a, b = A[first:], B[row, first:]

        def objective(v, a=a, b=b):
            ridge = 0.05 * np.append(v[:6], 0)
            value = np.mean(np.logaddexp(0, a @ v) - b * (a @ v)) + ridge @ v / 2
            return value, a.T @ (expit(a @ v) - b) / len(b) + ridge

        np.testing.assert_allclose(x[row], minimize(objective, np.zeros(7), jac=True, tol=1e-10).x, atol=1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_each_row_may_have_its_own_alpha(toy, way):
    B, alphas = toy.signals[:5], np.geomspace(0.02, 1, 5)
    x = WAYS[way](toy.matrix, tol=1e-10).fit(B).solve(B, alpha=alphas).x
    peers = [
        LassoLars(alpha / 20, fit_intercept=False).fit(toy.matrix, b)
        for alpha, b in zip(alphas, B, strict=True)
    ]
    np.testing.assert_allclose(x, [peer.coef_ for peer in peers], atol=1e-6)


@pytest.mark.parametrize("way, count", [("auto", 1), ("auto", 4), ("admm", 2), ("operator", 2)])
@pytest.mark.parametrize("alphas", [[0.5, 0.05], [0.05, 1.0, 0.3, 0.02]])
def test_a_path_in_any_order_is_that_of_lars(toy, way, count, alphas):
    B = toy.signals[:count]
    path = WAYS[way](toy.matrix, tol=1e-10).fit(B).path(B, alphas)
    assert path.x.shape == (len(alphas), count, 40) and path.certified.shape == (len(alphas), count)
    for row, b in enumerate(B):
        knots, _, codes = lars_path(toy.matrix, b, method="lasso")
        expected = [np.interp(alphas, 20 * knots[::-1], code[::-1]) for code in codes]
        np.testing.assert_allclose(path.x[:, row].T, expected, atol=1e-6)


@pytest.mark.parametrize("options", [{"l1_ratio": 0.3}, {"positive": True}])
def test_a_path_equals_its_steps_solved_alone(toy, options):
    B = sparse.csr_array(np.where(toy.signals[:8] > 1, np.nan, toy.signals[:8]))
    alphas = np.outer([1, 0.1, 0.0 if "positive" in options else 0.01], np.linspace(0.5, 1, 8))
    solver = L2OSolver(toy.matrix[:, :12], **options).fit(B)
    alone = [solver.solve(B, alpha=alpha).x for alpha in alphas]
    np.testing.assert_allclose(solver.path(B, alphas).x, alone, atol=1e-8)
