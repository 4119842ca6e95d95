import pickle

import numpy as np
import pytest
import torch

from skfairopt import l2o
from skfairopt.l2o._rules.names import RULES

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["auto", *RULES])
def test_every_rule_trains_and_solves_on_a_gpu(toy, judge, brief, name):
    rule = l2o.AdaLISTA(n_layers=2) if name == "ada_lista" else name
    solver = l2o.L2OSolver(toy.matrix, rule=rule, training=brief, device="cuda", random_state=0).fit(
        toy.signals
    )
    x = solver.transform(toy.signals[:8])
    assert judge.lasso_gap(toy.matrix, toy.signals[:8], x, 0.1).max() <= 1e-6
    on_cpu = pickle.loads(pickle.dumps(solver)).set_params(device="cpu")
    np.testing.assert_allclose(on_cpu.transform(toy.signals[:8]), x, atol=1e-4)


@pytest.mark.parametrize("problem, make", [("lasso", l2o.make_lasso), ("logistic", l2o.make_logistic)])
def test_own_matrices_on_a_gpu(judge, problem, make):
    data = make(16, shape=(30, 20), shared=False, random_state=0)
    solver = l2o.L2OSolver(problem=problem, device="cuda").fit(data.signals, matrix=data.matrix)
    x = solver.solve(data.signals, np.ones(20), matrix=data.matrix, history=True).x
    assert getattr(judge, f"{problem}_gap")(data.matrix, data.signals, x, 0.1).max() <= 1e-6


@pytest.mark.parametrize("shared", [True, False])
def test_the_newton_finish_on_a_gpu(judge, shared):
    data = l2o.make_logistic(4, shape=(60, 12), shared=shared, random_state=0)
    solver = l2o.L2OSolver(alpha=1e-4, problem="logistic", rule="subgradient", device="cuda")
    solution = solver.fit(data.signals, matrix=data.matrix).solve(data.signals, matrix=data.matrix)
    assert solution.fell_back.all()
    assert judge.logistic_gap(data.matrix, data.signals, solution.x, 1e-4).max() <= 1e-6


@pytest.mark.parametrize(
    "options", [{"positive": True}, {"l1_ratio": 0.5}, {"groups": 4}, {"penalty_weights": np.arange(40) % 8}]
)
@pytest.mark.parametrize("missing", [False, True])
def test_each_penalty_on_a_gpu_agrees_with_the_cpu(toy, options, missing):
    B = np.where(missing & (toy.signals[:8] > 1), np.nan, toy.signals[:8])
    solvers = (l2o.L2OSolver(toy.matrix, device=device, **options).fit(B) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(*(solver.path(B, [0.3, 0.1]).objective for solver in solvers), rtol=2e-6)


def test_a_pair_of_functions_on_a_gpu(toy, judge):
    A, B = torch.from_numpy(toy.matrix).cuda(), toy.signals[:4]
    x = l2o.L2OSolver((lambda x: x @ A.T, lambda r: r @ A), device="cuda").fit_transform(B)
    assert judge.lasso_gap(toy.matrix, B, x, 0.1).max() <= 1e-6
