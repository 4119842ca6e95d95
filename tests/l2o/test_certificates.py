import numpy as np
import pytest
import torch
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoLars, LogisticRegression

from skfairopt import datasets
from skfairopt.l2o import L2OSolver, Rule, Update, cosine_dictionary, make_lasso, make_logistic, make_patches

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

SETUPS = [{"rule": "admm", "finish": True}, {"rule": "bb", "finish": True}, {"rule": "bb"}, {}]


def solve(A, B, alpha=0.1, x0=None, **options):
    return L2OSolver(A, alpha, random_state=0, **options).fit(np.zeros((1, len(A)))).solve(B, x0)


@pytest.mark.parametrize("seed", range(16))
def test_the_gap_bounds_the_distance_to_an_independent_optimum(seed, judge):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(2, 40, size=2)
    A = (rng.normal(size=(m, n)) + rng.choice([0, 2]) * rng.normal(size=(m, 1))) * np.exp(rng.normal(size=n))
    B = rng.normal(size=(6, m))
    alpha, tol = np.abs(B @ A).max() * 10 ** rng.uniform(-3, -0.5), rng.choice([1e-2, 1e-6, 1e-9])
    solution = solve(A, B, alpha, tol=tol, **SETUPS[seed % 3 if seed < 12 else 3])
    exact = LassoLars(alpha / m, fit_intercept=False).fit(A, B.T).coef_
    found = judge.lasso_objective(A, B, solution.x, alpha)
    assert solution.certified.all() and (solution.gap <= tol).all()
    np.testing.assert_allclose(solution.gap, judge.lasso_gap(A, B, solution.x, alpha), atol=1e-11)
    np.testing.assert_allclose(solution.objective, found, rtol=1e-12)
    assert (1 - judge.lasso_objective(A, B, exact, alpha) / found <= solution.gap + 1e-12).all()


@pytest.mark.parametrize("seed", range(4))
def test_logistic_gaps_agree_with_liblinear(seed, judge):
    data, alpha = make_logistic(4, shape=(60, 12), random_state=seed), 0.1 / 3**seed
    A, B = data.matrix, data.signals
    solution = L2OSolver(alpha=alpha, problem="logistic").fit(B, matrix=A).solve(B, matrix=A)
    peer = LogisticRegression(
        C=1 / (60 * alpha), solver="liblinear", fit_intercept=False, tol=1e-9, max_iter=10_000, random_state=0
    )
    # scikit-learn 1.8 moved the choice of penalty to l1_ratio.
    peer.set_params(**({"penalty": "l1"} if peer.l1_ratio is None else {"l1_ratio": 1}))
    exact = np.array([peer.fit(a, b).coef_[0] for a, b in zip(A, B, strict=True)])
    np.testing.assert_allclose(solution.gap, judge.logistic_gap(A, B, solution.x, alpha), atol=1e-12)
    assert solution.gap.max() <= 1e-6
    np.testing.assert_allclose(solution.objective, judge.logistic_objective(A, B, exact, alpha), rtol=1e-6)


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("start", [None, 3.0])
class TestDegenerateProblems:
    def solve(self, A, B, alpha, start, setup):
        return solve(A, B, alpha, None if start is None else np.full(A.shape[1], start), **setup)

    def test_zero_signals_and_a_large_alpha_give_exact_zeros(self, toy, setup, start):
        B = np.vstack([np.zeros(20), toy.signals[:4]])
        solution = self.solve(toy.matrix, B, 1.01 * np.abs(B @ toy.matrix).max(), start, setup)
        assert solution.converged.all() and not solution.x.any()

    def test_duplicate_and_zero_columns(self, toy, judge, setup, start):
        A, B = (
            np.hstack([toy.matrix, toy.matrix[:, :20], -toy.matrix[:, :3], np.zeros((20, 2))]),
            toy.signals[:8],
        )
        solution = self.solve(A, B, 0.1, start, setup)
        assert judge.lasso_gap(A, B, solution.x, 0.1).max() <= 1e-6
        assert not solution.x[:, -2:].any()

    def test_a_zero_matrix(self, toy, setup, start):
        solution = self.solve(np.zeros((20, 3)), toy.signals[:2], 0.1, start, setup)
        assert solution.converged.all() and not solution.x.any()


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize(
    "a, b", [(1, 1e-8), (1, 1e8), (1e-8, 1), (1e8, 1), (1e8, 1e8), (1e-8, 1e-8), (1e25, 1e25)]
)
def test_rescaling_a_problem_rescales_its_solution(toy, judge, setup, a, b):
    A, B = a * toy.matrix, b * toy.signals[:8]
    solution = solve(A, B, 0.1 * a * b, **setup)
    assert judge.lasso_gap(A, B, solution.x, 0.1 * a * b).max() <= 1e-6
    np.testing.assert_allclose(solution.x * a / b, solve(toy.matrix, toy.signals[:8], **setup).x, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-8, 1e4, 1e6])
@pytest.mark.parametrize("setup", [SETUPS[0], {}])
def test_signals_far_from_the_scale_of_alpha(toy, judge, scale, setup):
    B = scale * toy.signals[:8]
    solution = solve(toy.matrix, B, **setup)
    assert solution.converged.all() and judge.lasso_gap(toy.matrix, B, solution.x, 0.1).max() <= 1.1e-6


class Sabotaged(Rule):
    def __init__(self, move):
        self.move = move

    def build(self, context):
        update = Update()
        update.step = lambda problems, state, k: {"x": self.move(state["x"], k)}
        return update


SABOTAGE = {
    "still": lambda x, k: x,
    "nan": lambda x, k: x * torch.nan,
    "explodes": lambda x, k: 1e10 * (x + 1),
    "wanders": lambda x, k: x + np.sin(k),
}


@pytest.mark.parametrize("finish", [False, True])
@pytest.mark.parametrize("name", SABOTAGE)
def test_the_safeguard_rescues_a_sabotaged_rule(toy, judge, name, finish):
    solution = solve(toy.matrix, toy.signals[:8], rule=Sabotaged(SABOTAGE[name]), finish=finish)
    assert judge.lasso_gap(toy.matrix, toy.signals[:8], solution.x, 0.1).max() <= 1e-6
    assert finish or solution.fell_back.all()


@pytest.mark.parametrize("name", SABOTAGE)
def test_without_the_safeguard_a_miss_is_reported(toy, judge, name):
    with pytest.warns(ConvergenceWarning, match="8 of 8 problems"):
        solution = solve(
            toy.matrix, toy.signals[:8], rule=Sabotaged(SABOTAGE[name]), safeguard=False, max_iter=70
        )
    assert not solution.converged.any() and (solution.n_iter == 70).all()
    np.testing.assert_allclose(solution.gap, judge.lasso_gap(toy.matrix, toy.signals[:8], solution.x, 0.1))


@pytest.mark.parametrize("rule", ["light", "learned_admm", "go_math"])
@pytest.mark.parametrize("fill", [torch.nan, 50.0])
def test_ruined_weights_still_give_certified_answers(toy, judge, brief, rule, fill):
    solver = L2OSolver(toy.matrix, rule=rule, training=brief, random_state=0).fit(toy.signals)
    for weights in solver.weights_.values():
        weights.fill_(fill)
    assert judge.lasso_gap(toy.matrix, toy.signals[:4], solver.transform(toy.signals[:4]), 0.1).max() <= 1e-6


@pytest.mark.parametrize("setup", SETUPS)
def test_an_answer_ignores_the_other_rows(toy, setup):
    B = toy.signals[:6]
    crowd = np.vstack([1e5 * toy.signals[6:9], B[::-1], np.zeros((2, 20))])
    together = solve(toy.matrix, crowd, **setup)
    for row in range(6):
        alone = solve(toy.matrix, B[[row]], **setup)
        np.testing.assert_allclose(together.x[8 - row], alone.x[0], atol=1e-8)
        # The active set counts rounds, and a single problem takes them without the whole Gram matrix.
        assert not setup or together.n_iter[8 - row] == alone.n_iter[0]


@pytest.mark.parametrize("rule", ["auto", "math", "light"])
@pytest.mark.parametrize("shift", [-100.0, 10.0])
def test_shifted_starts_and_objectives_are_certified(toy, judge, brief, rule, shift):
    solver = L2OSolver(toy.matrix, rule=rule, training=brief, random_state=0).fit(toy.signals)
    B = toy.signals[:4]
    assert judge.lasso_gap(toy.matrix, B, solver.solve(B, np.full(40, shift)).x, 0.1).max() <= 1e-6
    assert judge.lasso_gap(toy.matrix, B, solver.solve(B, shift=shift).x + shift, 0.1).max() <= 1e-6


def test_real_patches_in_two_dictionaries(judge):
    data = make_patches(64, n_atoms=80, random_state=0)
    for A, alpha in ((data.matrix, 0.5), (cosine_dictionary(), 0.1)):
        assert (
            judge.lasso_gap(A, data.signals, solve(A, data.signals, alpha, **SETUPS[0]).x, alpha).max()
            <= 1e-6
        )


@pytest.mark.parametrize("load", [datasets.load_ionosphere, datasets.load_spambase])
def test_real_logistic_problems_in_raw_units(load, data_folder, judge):
    table = load(data_folder)
    A, B = table.data.to_numpy(float), (table.target == table.target[0]).to_numpy(float)[None]
    solution = solve(table.data, B, 0.01, problem="logistic")
    assert judge.logistic_gap(A, B, solution.x, 0.01).max() <= 1e-6


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_nearly_separable_classes_in_raw_units(load, shared, judge):
    A, y = load(return_X_y=True)
    B, matrix = np.array([y == 0, y == 1], dtype=float), A if shared else np.stack([A, A])
    solution = L2OSolver(alpha=1e-4, problem="logistic").fit(B, matrix=matrix).solve(B, matrix=matrix)
    assert judge.logistic_gap(A, B, solution.x, 1e-4).max() <= 1e-6


@pytest.mark.parametrize("problem", ["lasso", "logistic"])
def test_columns_that_nearly_repeat(judge, problem):
    rng = np.random.default_rng(0)
    A = np.tile(rng.normal(size=(15, 30)), 4) + 1e-4 * rng.normal(size=(15, 120))
    B = rng.random((3, 15))
    solution = solve(A, B, 1e-3, problem=problem)
    assert getattr(judge, f"{problem}_gap")(A, B, solution.x, 1e-3).max() <= 1e-6


@pytest.mark.parametrize("setup", [SETUPS[0], {}])
def test_a_start_far_beyond_the_scale_of_the_signals(toy, judge, setup):
    B = toy.signals[:4]
    solution = solve(toy.matrix, B, x0=np.full(40, 1e12), **setup)
    assert judge.lasso_gap(toy.matrix, B, solution.x, 0.1).max() <= 1e-6


@pytest.mark.parametrize("rule", ["auto", "admm"])
def test_the_gap_is_that_of_the_point_returned_after_a_shift_rounds_it(toy, judge, rule):
    B, shift = toy.signals[:4], 1e13
    with pytest.warns(ConvergenceWarning):
        solution = L2OSolver(toy.matrix, rule=rule).fit(B).solve(B, shift=shift)
    np.testing.assert_allclose(solution.gap, judge.lasso_gap(toy.matrix, B, solution.x + shift, 0.1))


def test_a_matrix_for_each_problem_matches_solving_each_alone():
    data = make_lasso(5, shape=(15, 30), shared=False, random_state=0)
    for setup in SETUPS:
        solver = L2OSolver(**setup).fit(data.signals, matrix=data.matrix)
        alone = [solve(a, b[None], **SETUPS[0]).x[0] for a, b in zip(data.matrix, data.signals, strict=True)]
        np.testing.assert_allclose(solver.solve(data.signals, matrix=data.matrix).x, alone, atol=1e-4)


def test_a_dictionary_too_wide_for_a_gram_matrix(judge):
    data = make_lasso(3, shape=(12, 4200), n_nonzero=2, random_state=0)
    solution = solve(data.matrix, data.signals, 0.3, **SETUPS[0])
    assert judge.lasso_gap(data.matrix, data.signals, solution.x, 0.3).max() <= 1e-9
