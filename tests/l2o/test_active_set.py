"""The compiled method: each of its routes, its short way for repeated calls, and giving up."""

import pickle

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.optimize import nnls
from scipy.sparse.linalg import aslinearoperator
from sklearn.exceptions import ConvergenceWarning

from skfairopt.l2o import ActiveSet, L2OSolver, make_lasso

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

MATRICES = {
    "coherent": lambda A, rng: A + 5 * rng.normal(size=(len(A), 1)),
    "repeated": lambda A, rng: (
        A[:, rng.integers(A.shape[1] // 3, size=A.shape[1])] * rng.integers(-1, 3, A.shape[1])
    ),
    "smooth": lambda A, rng: np.exp(-50 * (np.linspace(0, 1, len(A))[:, None] - rng.random(A.shape[1])) ** 2),
    "binary": lambda A, rng: A > 0,
    "scaled": lambda A, rng: A * 10 ** rng.uniform(-3, 3, A.shape[1]),
}


@pytest.mark.parametrize("kind", MATRICES)
def test_awkward_matrices_of_any_shape_and_layout(judge, kind):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        A = MATRICES[kind](rng.normal(size=rng.integers(3, 90, size=2)), rng)
        A, B = np.asarray(A, order="CF"[seed % 2]), rng.normal(size=(rng.choice([1, 8]), len(A)))
        alpha = np.abs(B @ A).max() * 10 ** rng.uniform(-3, 0)
        x0 = rng.normal(size=A.shape[1]) if seed % 3 == 0 else None
        solution = L2OSolver(A, alpha).fit(B).solve(B, x0)
        np.testing.assert_allclose(solution.gap, judge.lasso_gap(A, B, solution.x, alpha), atol=1e-9)
        np.testing.assert_allclose(
            solution.objective, judge.lasso_objective(A, B, solution.x, alpha), rtol=1e-9
        )
        found = L2OSolver(A, 0, positive=True).fit(B).solve(B).objective
        least = [nnls(A, b, maxiter=10**4)[1] ** 2 / 2 for b in B]
        np.testing.assert_allclose(found, least, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    "shape, count, alpha, order",
    [
        ((1200, 100), 1, 0.001, "C"),  # descent on long columns
        ((1200, 100), 1, 0.001, "F"),
        ((1200, 100), 8, 0.001, "C"),  # descent on the Gram matrix
        ((330, 420), 1, 0.002, "C"),  # a support that outgrows the first factor
        ((330, 420), 28, 0.002, "C"),
    ],
)
def test_large_supports(judge, shape, count, alpha, order):
    data = make_lasso(count, shape, noise=0.1, random_state=0)
    solution = L2OSolver(np.asarray(data.matrix, order=order), alpha).fit(data.signals).solve(data.signals)
    assert np.count_nonzero(solution.x[0]) > 0.9 * min(shape)
    assert judge.lasso_gap(data.matrix, data.signals[:2], solution.x[:2], alpha).max() <= 1e-6


@pytest.mark.parametrize("missing", [0.0, 0.2])
def test_a_sparse_matrix_too_coherent_for_descent(judge, missing):
    rng, lags = np.random.default_rng(0), np.arange(-20, 21)
    A = sparse.diags_array(np.exp(-(lags**2) / 50), offsets=lags, shape=(600, 600))
    b, known = A @ (rng.random(600) < 0.03) + 0.01 * rng.normal(size=600), rng.random(600) >= missing
    x = L2OSolver(A).fit_transform([np.where(known, b, np.nan)])
    assert judge.lasso_gap(A.toarray()[known], b[None, known], x, 0.1) <= 1e-6


def test_history_shows_each_round_and_a_solution_needs_none(toy, judge):
    solver, B = L2OSolver(toy.matrix).fit(toy.signals), toy.signals[:8]
    solution = solver.solve(B, history=True)
    assert isinstance(solver.rule_, ActiveSet) and solution.gap_history.shape == (
        8,
        solution.n_iter.max() + 1,
    )
    assert (np.diff(solution.objective_history) <= 1e-12).all()
    with pytest.warns(ConvergenceWarning, match="in 2 iterations"):
        x = solver.set_params(max_iter=2).transform(B)
    np.testing.assert_allclose(solution.gap_history[:, 2], judge.lasso_gap(toy.matrix, B, x, 0.1), atol=1e-12)
    assert not solver.solve(B, solution.x).n_iter.any()


def test_threads_give_the_same_answers(toy):
    B, before = np.tile(toy.signals, (100, 1)), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        codes = L2OSolver(toy.matrix).fit_transform(B)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    expected = L2OSolver(toy.matrix).fit_transform(toy.signals)
    np.testing.assert_allclose(codes, np.tile(expected, (100, 1)), atol=1e-12)


def test_repeated_calls_notice_every_change(toy, judge):
    A, B = toy.matrix.copy(), toy.signals[:2]
    solver = L2OSolver(A).fit(B)

    def thrice(B=B):
        solutions = [solver.solve(B) for _ in range(3)]
        np.testing.assert_allclose(solutions[0].x, solutions[2].x, atol=1e-10)
        return solutions[2].x

    size = len(pickle.dumps(solver))
    assert judge.lasso_gap(A, B, thrice(), 0.1).max() <= 1e-9 and len(pickle.dumps(solver)) == size
    A[3, 7] += 1
    assert judge.lasso_gap(A, B, thrice(), 0.1).max() <= 1e-9
    solver.alpha = 0.3
    assert judge.lasso_gap(A, B, thrice(), 0.3).max() <= 1e-9
    assert judge.lasso_gap(A[1:], B[:, 1:], thrice(np.c_[[np.nan] * 2, B[:, 1:]]), 0.3).max() <= 1e-9
    with pytest.raises(ValueError, match="signal contains infinity"):
        solver.solve(B * np.inf)
    A[0, 0] = np.nan
    with pytest.raises(ValueError, match="matrix contains NaN"):
        solver.solve(B)


@pytest.mark.parametrize("options", [{}, {"groups": 1}, {"rule": "admm", "finish": True}])
def test_a_gap_that_rounding_keeps_open_is_given_up_early(toy, options):
    A, B = toy.matrix[:, :10], toy.signals[:4]
    with pytest.warns(ConvergenceWarning, match="4 of 4 problems .* stopped improving"):
        solution = L2OSolver(A, 1e-30, **options).fit(B).solve(B)
    assert solution.n_iter.max() < 2000
    np.testing.assert_allclose(solution.x, np.linalg.lstsq(A, B.T)[0].T, atol=1e-6)


def test_unpenalised_columns_that_rounding_cannot_tell_apart_are_not_certified():
    rng = np.random.default_rng(0)
    A = np.exp(-10 * (np.linspace(0, 1, 200)[:, None] - rng.random(40)) ** 2)
    B = rng.normal(size=(8, 200))
    with pytest.warns(ConvergenceWarning):
        solution = L2OSolver(A, penalty_weights=np.zeros(40)).fit(B).solve(B)
    assert not solution.converged.any() and (solution.objective <= (B**2).sum(axis=1) / 2).all()


def test_a_slow_start_is_not_taken_for_a_stall_but_a_hopeless_one_is():
    data = make_lasso(2, (60, 120), n_nonzero=6, random_state=0)
    solver = L2OSolver(aslinearoperator(data.matrix), groups=1).fit(data.signals)
    assert solver.solve(data.signals, alpha=3e-6).n_iter.min() > 1000
    with pytest.warns(ConvergenceWarning, match="stopped improving"):
        assert solver.solve(data.signals, alpha=1e-14).n_iter.max() < 1000
