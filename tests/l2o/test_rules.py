import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power

from skfairopt import l2o
from skfairopt.l2o import GoMathL2O, Head, L2OSolver, MathL2O
from skfairopt.l2o._rules.names import RULES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
STEPS = 30


def soft(u, threshold):
    return np.sign(u) * np.maximum(np.abs(u) - threshold, 0)


class Formulas:
    """The published updates on one problem, as plain loops that yield each iterate."""

    def __init__(self, toy):
        self.A, self.b = toy.matrix, toy.signals[0]
        self.eta = 0.9999 / np.linalg.norm(self.A, 2) ** 2

    def g(self, x):
        return self.A.T @ (self.A @ x - self.b)

    def h(self, x):
        return self.g(x) + 0.1 * np.sign(x)

    def ista(self, x):
        while True:
            yield (x := soft(x - self.eta * self.g(x), 0.1 * self.eta))

    def fista(self, x, restart=False):
        y, t = x, 1
        while True:
            new = next(self.ista(y))
            t = 1 if restart and (y - new) @ (new - x) > 0 else t
            next_t = (1 + np.sqrt(1 + 4 * t * t)) / 2
            x, y, t = new, new + (t - 1) / next_t * (new - x), next_t
            yield x

    def fista_restart(self, x):
        return self.fista(x, restart=True)

    def subgradient(self, x):
        while True:
            yield (x := x - self.eta * self.h(x))

    def adam(self, x, lr=0.01, b1=0.1, b2=0.1, hyper=0.0):
        mean = square = d = 0 * x
        for k in range(1, STEPS + 1):
            h = self.h(x)
            lr = max(1e-8, lr + hyper * h @ d)
            mean, square = b1 * mean + (1 - b1) * h, b2 * square + (1 - b2) * h * h
            d = mean / (1 - b1**k) / (np.sqrt(square / (1 - b2**k)) + 1e-8)
            yield (x := x - lr * d)

    def adam_hd(self, x):
        return self.adam(x, 0.1, 0.001, 0.1, 1e-7)

    def shampoo(self, x):
        outer, rho = 1e-8 * np.eye(len(x)), 1e-8
        while True:
            h = self.h(x)
            outer, rho = outer + np.outer(h, h), rho + h @ h
            yield (x := x - self.eta * fractional_matrix_power(rho * outer, -0.25).real @ h)

    def go_math(self, x, gradient_map, kappa):
        """With every head at sigmoid(0), and biases of 0.01 and 0.02."""
        v, R = 0 * x, self.eta
        while True:
            new = soft(x - R * self.g(x) - 0.1 * kappa * v - 0.01, 0.1 * R)
            G = x - new - 0.01
            G = {"default": G, "long_horizon": G / R, "standard": (G - 0.1 * kappa * v) / R}[gradient_map]
            x, v = new, 0.5 * v + 0.5 * G - 0.02
            yield x

    def math(self, x):
        y = x
        while True:
            u = 0.25 * (y - self.eta * self.g(y)) + 0.75 * (x - self.eta * self.g(x)) + 0.01
            new = soft(u, 0.1 * self.eta)
            x, y = new, new + 0.5 * (new - x) + 0.02
            yield x


def assert_follows(toy, judge, brief, rule, iterates):
    solver = L2OSolver(toy.matrix, rule=rule, safeguard=False, max_iter=STEPS, training=brief).fit(
        toy.signals
    )
    for weights in solver.weights_.values():
        weights.zero_()
    x0 = np.random.default_rng(0).normal(size=40)
    expected = np.array([x0, *(x for _, x in zip(range(STEPS), iterates(x0), strict=False))])
    history = solver.solve(toy.signals[:1], x0, history=True).objective_history[0]
    np.testing.assert_allclose(
        history,
        judge.lasso_objective(toy.matrix, toy.signals[0], expected, 0.1),
        rtol=1e-4 if rule == "shampoo" else 1e-6,
    )


@pytest.mark.parametrize(
    "rule", ["ista", "fista", "fista_restart", "subgradient", "adam", "adam_hd", "shampoo"]
)
def test_hand_designed_rules_follow_their_formulas(toy, judge, brief, rule):
    assert_follows(toy, judge, brief, rule, getattr(Formulas(toy), rule))


@pytest.mark.parametrize(
    "gradient_map, q_scaling, power",
    [
        ("default", "one", 0),
        ("default", "sqrt_step", 0.5),
        ("long_horizon", "step", 1),
        ("standard", "step_squared", 2),
    ],
)
def test_go_math_follows_its_formula(toy, judge, brief, gradient_map, q_scaling, power):
    heads = {"Q": Head(scale=0.2), "b1": Head(scale=0.02), "b2": Head("exp", 0.02)}
    formulas, rule = Formulas(toy), GoMathL2O(gradient_map, q_scaling, heads)
    assert_follows(toy, judge, brief, rule, lambda x: formulas.go_math(x, gradient_map, formulas.eta**power))


def test_math_follows_its_formula(toy, judge, brief):
    heads = {"M": Head(), "B": Head(scale=0.5), "b1": Head(scale=0.02), "b2": Head(scale=0.04)}
    assert_follows(toy, judge, brief, MathL2O(heads), Formulas(toy).math)


def test_math_without_heads_is_ista(toy, judge, brief):
    assert_follows(toy, judge, brief, MathL2O({"P": None, "M": None}), Formulas(toy).ista)


@pytest.mark.parametrize("name", RULES)
def test_every_rule_certifies_both_problems_at_another_size(toy, judge, brief, name):
    rule = l2o.AdaLISTA(n_layers=2) if name == "ada_lista" else RULES[name]()
    solver = L2OSolver(toy.matrix, rule=rule, training=brief, random_state=0).fit(toy.signals)
    other = l2o.make_lasso(3, shape=(20 if name == "ada_lista" else 9, 14), shared=False, random_state=1)
    x = solver.solve(other.signals, matrix=other.matrix).x
    assert judge.lasso_gap(other.matrix, other.signals, x, 0.1).max() <= 1e-6
    data = l2o.make_logistic(4, shape=(30, 6), random_state=0)
    solver.set_params(matrix=None, problem="logistic")
    if rule.lasso_only:
        with pytest.raises(ValueError, match="only the LASSO"):
            solver.fit(data.signals, matrix=data.matrix)
    else:
        x = solver.fit(data.signals, matrix=data.matrix).solve(data.signals, matrix=data.matrix).x
        assert judge.logistic_gap(data.matrix, data.signals, x, 0.1).max() <= 1e-6


def test_go_math_cannot_tell_an_objective_shift_from_a_start_shift_but_math_can(toy, brief):
    for rule, same in (("go_math", True), ("math", False)):
        solver = L2OSolver(toy.matrix, rule=rule, training=brief, max_iter=8, safeguard=False, random_state=0)
        moved = solver.fit(toy.signals).solve(toy.signals[:2], np.full(40, 10.0))
        assert (
            np.allclose(solver.solve(toy.signals[:2], shift=10.0).objective, moved.objective, rtol=1e-9)
            == same
        )


def test_a_learned_multiplier_is_trained(toy, brief):
    rule = GoMathL2O(heads={"R": Head("softplus", learn_scale=True)})
    assert (
        L2OSolver(toy.matrix, rule=rule, training=brief, random_state=0).fit(toy.signals).weights_["scales.R"]
        != 1
    )


def elastic_net(dual=True):
    """½‖Ax − b‖² + alpha(‖x‖₁ + ½‖x‖²)."""

    def bound(slope, gradient, b, alpha):
        return -(slope * (b + slope / 2)).sum(1) - (gradient.abs() - alpha).relu().square().sum(1) / (
            2 * alpha
        )

    return l2o.Problem(
        smooth=lambda z, b: (z - b).square().sum(1) / 2,
        penalty=lambda x: (x.abs() + x.square() / 2).sum(1),
        prox=lambda u, t: u.sign() * (u.abs() - t).relu() / (1 + t),
        curvature=1.0,
        dual=bound if dual else None,
    )


@pytest.mark.parametrize("rule", ["auto", "go_math", "adam"])
@pytest.mark.parametrize("dual", [True, False])
def test_a_problem_of_ones_own_matches_scikit_learn(toy, brief, rule, dual):
    from sklearn.linear_model import ElasticNet

    solver = L2OSolver(
        toy.matrix, problem=elastic_net(dual), rule=rule, tol=1e-10, training=brief, random_state=0
    )
    solution = solver.fit(toy.signals[:8]).solve(toy.signals[:4])
    peer = ElasticNet(0.2 / 20, l1_ratio=0.5, fit_intercept=False, tol=1e-12).fit(
        toy.matrix, toy.signals[:4].T
    )
    np.testing.assert_allclose(solution.x, peer.coef_, atol=1e-4)
    assert solution.converged.all() and (solution.certified == dual).all()
    assert (solution.gap if dual else solution.residual).max() <= 1e-10
    assert dual or np.isnan(solution.gap).all()


def test_a_constraint_as_the_penalty_from_an_infeasible_start(toy):
    from scipy.optimize import nnls

    problem = elastic_net(dual=False).set_params(
        penalty=lambda x: torch.where((x < 0).any(1), torch.inf, 0.0), prox=lambda u, t: u.relu()
    )
    A, B = toy.matrix[:, :8], toy.signals[:4]
    x = L2OSolver(A, problem=problem, rule="bb", tol=1e-10).fit(B).solve(B, -np.ones(8)).x
    np.testing.assert_allclose(x, [nnls(A, b)[0] for b in B], atol=1e-7)


@pytest.mark.parametrize("start", [1e5, 1e18])
def test_without_a_dual_a_distant_point_does_not_pass_for_a_solution(toy, judge, start):
    lasso = elastic_net(dual=False).set_params(
        penalty=lambda x: x.abs().sum(1), prox=lambda u, t: u.sign() * (u.abs() - t).relu()
    )
    B = toy.signals[:4]
    solution = L2OSolver(toy.matrix, problem=lasso, rule="bb").fit(B).solve(B, np.full(40, start))
    assert solution.converged.all() and judge.lasso_gap(toy.matrix, B, solution.x, 0.1).max() < 1e-3


def test_a_part_that_mixes_the_rows_is_refused(toy):
    problem = elastic_net().set_params(smooth=lambda z, b: (z - b).square().sum())
    with pytest.raises(ValueError, match="`smooth` must return a tensor with one value for each"):
        L2OSolver(toy.matrix, problem=problem).fit(toy.signals)


def test_without_a_dual_a_small_residual_does_not_pass_for_a_solution():
    from scipy.optimize import nnls

    problem = elastic_net(dual=False).set_params(
        penalty=lambda x: torch.where((x < 0).any(1), torch.inf, 0.0), prox=lambda u, t: u.relu()
    )
    rng, bands = np.random.default_rng(0), np.linspace(0, 1, 60)[:, None]
    for width, solvable in ((0.04, True), (0.15, False)):
        A = np.exp(-0.5 * ((bands - np.linspace(0, 1, 16)) / width) ** 2)
        B = rng.random((4, 16)) @ A.T
        solution = L2OSolver(A, problem=problem, max_iter=2000).fit(B).solve(B)
        errors = np.abs(solution.x - [nnls(A, b)[0] for b in B]).max(axis=1)
        assert (solution.converged == solvable).all() and ((errors < 1e-6) == solvable).all()
        assert solvable or solution.residual.max() < 1e-6


def test_a_problem_of_ones_own_takes_an_alpha_for_each_row(toy):
    B, alphas = toy.signals[:4], np.array([0.1, 0.4, 0.1, 0.2])
    own = L2OSolver(toy.matrix, problem=elastic_net(), tol=1e-10).fit(B).solve(B, alpha=alphas)
    built_in = L2OSolver(toy.matrix, l1_ratio=0.5).fit(B).solve(B, alpha=2 * alphas)
    np.testing.assert_allclose(own.x, built_in.x, atol=1e-4)
    with pytest.raises(ValueError, match="A Problem brings its own"):
        L2OSolver(toy.matrix, problem=elastic_net(), positive=True).fit(B)
    with pytest.raises(ValueError, match="signal contains NaN"):
        L2OSolver(toy.matrix, problem=elastic_net()).fit(B * np.nan)
