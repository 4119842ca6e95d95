"""Values computed with TensorFlow Constrained Optimization."""

import numpy as np
import pytest
import torch

from skfairopt import rates as r

Z = torch.tensor([2, 0.5, 0, -0.5, -1.5, 1], dtype=torch.float64)
ROWS = {"y": [1, 0, 1, 1, 0, 1], "sample_weight": [1, 2, 1, 1, 3, 2], "sensitive_features": list("AAABBB")}
HINGE = {"proxy": "hinge"}
F1 = r.f_score(**HINGE)


def ppr(group=None):
    return r.positive_prediction_rate(group, **HINGE)


@pytest.mark.parametrize(
    ("expression", "exact", "proxy"),
    [
        (r.error_rate(**HINGE), 0.35, 0.55),
        (ppr(), 0.55, 1.15),
        (r.recall(**HINGE), 0.7, 1.7),
        (r.false_positive_rate(**HINGE), 0.4, 0.6),
        (ppr("A") - ppr("B"), 0.541667, 2.25),
        (ppr("A") - ppr(), 0.325, 1.35),
        (F1.numerator, 0.7, 1.7),
        (F1.denominator, 1.05, 1.65),
        (r.error_rate(proxy="softmax"), 0.35, 0.357174),
        (r.error_rate(proxy="cross_entropy"), 0.35, 0.497307),
        (r.error_rate(proxy="zero_one", loss="softmax"), 0.357174, 0.35),
    ],
    ids=repr,
)
def test_objectives(expression, exact, proxy):
    problem = r.RateProblem(expression, **ROWS)
    assert problem.exact(Z).objective.item() == pytest.approx(exact, abs=1e-6)
    assert problem.proxies(Z).objective.item() == pytest.approx(proxy, abs=1e-6)


@pytest.mark.parametrize(
    ("constraint", "exact", "proxies"),
    [
        (r.recall(**HINGE) >= 0.9, [0.2], [0.4]),
        (r.precision(**HINGE) >= 0.8, [0.45, -0.45], [0.55, 0.15]),
        (r.roc_auc(2, **HINGE) >= 0, [-0.7, 0.15, -0.35], [-0.5, 0.35, -0.15]),
        (r.precision_at_recall(0.8, **HINGE) >= 0, [-1, 0.1, 0.4], [-1, 0.3, 0.6]),
    ],
    ids=repr,
)
def test_constraints(constraint, exact, proxies):
    problem = r.RateProblem(None, constraint, **ROWS)
    np.testing.assert_allclose(problem.exact(Z).constraints, exact, atol=1e-6)
    np.testing.assert_allclose(problem.proxies(Z).constraints.detach(), proxies, atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [("zero_one", 0.5), ("hinge", 1.666667), ("softmax", 0.621943), ("cross_entropy", 1.445161)],
)
def test_multiclass_error(loss, expected):
    scores = torch.tensor([[2.0, 1, 0], [0, 1, 1], [-1, 0, 3]])
    problem = r.RateProblem(r.error_rate(proxy=loss), y=[0, 2, 1])
    assert problem.proxies(scores).objective.item() == pytest.approx(expected, abs=1e-6)


def test_running_denominators():
    problem = r.RateProblem(r.recall(), y=[0, 1])
    batches = (problem.on(y=y, running=True) for y in ([1, 0, 0, 0], [1, 1, 1, 0]))
    assert [problem.exact(torch.ones(4), data=batch).objective.item() for batch in batches] == [1, 1.5]


@pytest.mark.parametrize(
    ("regret", "update", "expected"),
    [
        ("external", "additive", [0.8, 0.2, 0]),
        ("swap", "additive", [0.838461, 0.161538, 0]),
        ("external", "multiplicative", [0.999201, 0.000497, 0.000333]),
        ("swap", "multiplicative", [0.999170, 0.000497, 0.000333]),
    ],
)
def test_two_steps_of_the_proxy_lagrangian(regret, update, expected):
    multipliers = r.ProxyLagrangian(regret, update, learning_rate=1).start(2)
    for _ in range(2):
        multipliers.update(torch.tensor([0.2, -0.1]))
    np.testing.assert_allclose(multipliers.weights, expected, atol=1.5e-6)


def test_the_lagrangian_keeps_to_its_radius():
    multipliers = r.Lagrangian(learning_rate=1, radius=1, damping=0).start(3)
    multipliers.update(torch.tensor([0.5, 0.25, -1]))
    np.testing.assert_allclose(multipliers.weights, [1, 0.5, 0.25, 0])
    multipliers.update(torch.tensor([0.5, 0.25, -1]))
    np.testing.assert_allclose(multipliers.weights, [1, 0.75, 0.25, 0])


def test_selectors():
    f, g = [0.1, 0.2, 0.3, 0.4], [(0.3, -0.1), (0.1, 0.05), (-0.1, 0.1), (-0.2, -0.2)]
    np.testing.assert_allclose(r.shrink(f, g), [2 / 7, 0, 4 / 7, 1 / 7], atol=1e-8)
    assert r.best_index(f, g) == 1
    assert r.best_index(f, g, rank_objective=False) == 3
    assert r.best_index([0.1, 0.2, 0.3], [(0.5, 0), (0.2, 0.1), (0.1, 0.3)], rank_each=True) == 1
    np.testing.assert_allclose(r.shrink([0.1, 0.2], [(0.3, -0.1), (0, 0.2)]), [1 / 3, 2 / 3], atol=1e-8)


def test_many_overlapping_selections_have_their_exact_rates():
    rng = np.random.default_rng(0)
    features, truth, scores = rng.normal(size=(5000, 14)), rng.integers(2, size=5000), rng.normal(size=5000)
    caps = [r.recall(where={j: (0, None)}) <= 0 for j in range(14)]
    found = r.RateProblem(None, caps, X=features, y=truth).exact(torch.tensor(scores)).constraints
    expected = [np.mean(scores[(truth == 1) & (column >= 0)] > 0) for column in features.T]
    np.testing.assert_allclose(found, expected, atol=1e-6)
