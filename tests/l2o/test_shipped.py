"""The weights that come with the package, on problems that they were not trained on."""

import pickle

import numpy as np
import pytest
import torch
from scipy import fft
from scipy.sparse.linalg import LinearOperator

from skfairopt.l2o import GoMathL2O, L2OSolver, LearnedMomentum, MathL2O, make_lasso, make_logistic

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_momentum_needs_fewer_iterations_than_the_hand_designed_rules():
    rng, n = np.random.default_rng(0), 1000
    response = 1 / (1 + (np.arange(n) / 150) ** 4)

    def blur(x):
        return fft.idct(response * fft.dct(x))

    A = LinearOperator((n, n), blur, blur, dtype=float)
    B = np.array([blur(rng.normal(size=n) * np.repeat(rng.random(500) < 0.05, 2)) for _ in range(4)])
    B += 0.01 * rng.normal(size=B.shape)
    solvers = [L2OSolver(A, 0.01, rule=rule, groups=2).fit(B) for rule in ("auto", "bb", "fista_restart")]
    learned, *designed = (solver.solve(B) for solver in solvers)
    assert isinstance(solvers[0].rule_, LearnedMomentum) and not solvers[0].history_
    assert learned.converged.all() and not learned.fell_back.any()
    assert 1.25 * learned.n_iter.mean() < min(solution.n_iter.mean() for solution in designed)


def iterations(rule, data, problem="lasso", start=0.0, shift=0.0):
    solver = L2OSolver(data.matrix, problem=problem, rule=rule, safeguard=False, max_iter=400, tol=1e-4)
    x0 = start + np.random.default_rng(0).normal(size=data.codes.shape)
    return np.median(solver.fit(data.signals).solve(data.signals, x0, shift=shift).n_iter)


@pytest.mark.parametrize("moved", [{"start": 20.0}, {"shift": -20.0}], ids=str)
def test_go_math_beats_math_and_fista_under_a_shift(moved):
    data = make_lasso(8, (50, 100), random_state=0)
    rivals = [iterations(rule, data, **moved) for rule in ("fista", MathL2O(pretrained=True))]
    assert 2 * iterations(GoMathL2O(pretrained=True), data, **moved) < min(rivals)


@pytest.mark.parametrize("rule", [GoMathL2O, MathL2O])
def test_both_beat_fista_where_they_were_trained(rule):
    lasso, logistic = make_lasso(8, (50, 100), random_state=0), make_logistic(8, shared=True, random_state=0)
    for problem, data in (("lasso", lasso), ("logistic", logistic)):
        assert 1.5 * iterations(rule(pretrained=True), data, problem) < iterations("fista", data, problem)


def test_a_named_rule_keeps_its_own_copy_and_trains_further_on_request(toy, brief):
    plain = L2OSolver(toy.matrix, rule="momentum").fit(toy.signals)
    tuned = L2OSolver(toy.matrix, rule="momentum", training=brief, random_state=0).fit(toy.signals)
    moves = [(tuned.weights_[name] - values).abs().max() for name, values in plain.weights_.items()]
    assert not plain.history_ and len(tuned.history_) == 2 and 0 < max(moves) < 0.05
    again = L2OSolver(toy.matrix, rule="momentum").fit(toy.signals)
    torch.testing.assert_close(pickle.loads(pickle.dumps(again)).weights_, plain.weights_, rtol=0, atol=0)
