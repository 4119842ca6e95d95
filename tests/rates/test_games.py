"""The games and the training options, judged by linear programs, SciPy's optimiser and hand counts."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import linprog, minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from skorch.callbacks import Callback

from skfairopt import RateConstrainedClassifier
from skfairopt._training.optim import Adam
from skfairopt.rates import (
    EveryGroup,
    Lagrangian,
    NetworkLagrangian,
    ProxyLagrangian,
    RateProblem,
    Term,
    error_rate,
    false_negative_rate,
    positive_prediction_rate,
    recall,
)

GAMES = [
    Lagrangian(),
    Lagrangian(radius=2),
    *(ProxyLagrangian(r, u) for r in ("swap", "external") for u in ("multiplicative", "additive")),
    NetworkLagrangian(),
]
HINGE_ERROR, HINGE_MISSES = error_rate(proxy="hinge"), false_negative_rate(proxy="hinge", loss="hinge")


def clouds(n, seed=0):
    y = np.arange(n) % 2
    noise = np.random.default_rng(seed).normal(size=(n, 2))
    return noise @ [[1, 0.4], [0, 1]] + np.outer(y, [1.2, -0.5]), y


def with_ones(X):
    return np.c_[X, np.ones(len(X))]


X, y = clouds(400)


def hinge_program(cap=None, price=0.0):
    """The weights of least hinge loss, with the positives' capped or priced, and the cap's multiplier."""
    n, positives = len(y), np.r_[0, 0, 0, y / y.sum()]
    rows = np.vstack([np.c_[(1 - 2 * y)[:, None] * with_ones(X), -np.eye(n)], positives])
    cost = np.r_[0, 0, 0, np.full(n, 1 / n)] + price * positives
    result = linprog(cost, rows, np.r_[-np.ones(n), cap or n], bounds=[(None, None)] * 3 + [(0, None)] * n)
    return result.x[:3], -result.ineqlin.marginals[-1]


def play(problem, multipliers, inputs=X, steps=400, judge=None):
    """A linear model's weights after a user's own loop. `judge` is (inputs, data) for the multipliers."""
    inputs = torch.tensor(with_ones(inputs))
    judged, data = (inputs, None) if judge is None else (torch.tensor(with_ones(judge[0])), judge[1])
    weights = torch.zeros(inputs.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer = Adam([weights], lr=0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        multipliers.loss(*problem.proxies(inputs @ weights)).backward()
        multipliers.update(problem.exact(judged @ weights, data=data).constraints)
        optimizer.step()
    return weights.detach().numpy()


def linear(constraints=None, **options):
    options = {"module": "linear", "preprocessor": "passthrough", "margin": 0, "random_state": 0} | options
    return RateConstrainedClassifier(constraints, **options)


def single_layer(n_features):
    return torch.nn.Linear(n_features, 1)


def line_of(model):
    """The weights and intercept of a fitted linear model, read from its probabilities."""
    logits = np.diff(np.log(model.predict_proba(np.eye(3, 2)))).ravel()
    return np.r_[logits[:2] - logits[2], logits[2]]


@pytest.mark.parametrize("game", GAMES, ids=repr)
def test_each_game_reaches_the_linear_programs_solution_and_multiplier(game):
    expected, price = hinge_program(cap=0.25)
    assert price > 0.5
    multipliers = game.start(1)
    weights = play(RateProblem(HINGE_ERROR, HINGE_MISSES <= 0.25, y=y), multipliers)
    np.testing.assert_allclose(weights, expected, atol=0.03)
    assert multipliers.weights[1] / multipliers.weights[0] == pytest.approx(price, abs=0.05)


def test_a_small_radius_turns_the_constraint_into_a_penalty():
    multipliers = Lagrangian(radius=0.3).start(1)
    weights = play(RateProblem(HINGE_ERROR, HINGE_MISSES <= 0.25, y=y), multipliers, steps=250)
    assert multipliers.weights[1] == pytest.approx(0.3)
    np.testing.assert_allclose(weights, hinge_program(price=0.3)[0], atol=0.03)


@pytest.mark.parametrize("game", GAMES, ids=repr)
def test_each_game_matches_a_tuned_threshold_through_the_estimator(game):
    scores = LogisticRegression().fit(X, y).decision_function(X)
    tuned = np.mean((scores >= np.quantile(scores[y == 1], 0.1)) != y)
    model = linear(recall() >= 0.9, game=game).fit(X, y)
    assert recall_score(y, scores > 0) < 0.8 < 0.9 <= recall_score(y, model.predict(X))
    assert 1 - model.score(X, y) <= tuned + 0.01
    # The final repair would hide a game that did nothing, so look at training too.
    assert abs(np.mean(model.history_[-30:, "violations"])) < 0.03


def test_network_multipliers_handle_hundreds_of_constraints():
    rng = np.random.default_rng(0)
    groups, skill = rng.integers(150, size=12_000), rng.normal(size=12_000)
    wealth = np.linspace(-1, 1, 150)[groups]
    inputs, labels = np.c_[skill, wealth], 2 * skill + 2 * wealth + rng.logistic(size=12_000) > 0
    band = EveryGroup(positive_prediction_rate(), at_least=0.3, at_most=0.7)

    def worst_and_error(predicted):
        return (pd.Series(predicted).groupby(groups).mean() - 0.5).abs().max(), np.mean(predicted != labels)

    lines = np.array([worst_and_error(skill + slope * wealth > 0) for slope in np.linspace(0, 1, 51)])
    assert lines[-1, 0] > 0.35
    model = linear(band, game="network").fit(inputs, labels, sensitive_features=groups)
    worst, error = worst_and_error(model.predict(inputs))
    assert len(model.constraint_report(inputs, labels, sensitive_features=groups).rows) == 300
    assert worst <= 0.2 + 1e-12
    assert error <= lines[lines[:, 0] <= 0.2, 1].min() + 0.015
    assert 0.1 < model.history_[-1, "multipliers"][0] < 5


def test_multipliers_follow_the_second_dataset():
    harder, labels = clouds(600, seed=1)
    harder[labels == 1] -= [0.4, 0]
    problem = RateProblem(None, recall() >= 0.8, y=y)
    weights = play(problem, Lagrangian(0.1).start(1), judge=(harder, problem.on(y=labels)))
    assert recall_score(labels, with_ones(harder) @ weights > 0) == pytest.approx(0.8, abs=0.015)
    assert recall_score(y, with_ones(X) @ weights > 0) > 0.86


class Spy(Callback):
    """Shows each training batch to a function, which copying the callback leaves shared."""

    def __init__(self, function):
        self.function = function

    def on_batch_begin(self, net, batch=None, **kwargs):
        self.function(batch[0])


def test_constraint_fraction_gives_the_two_players_different_rows():
    learned, judged = set(), set()

    def note(rows):
        for seen, weights in ((learned, rows["learn"]), (judged, rows["judge"])):
            seen.update(rows["X"][weights.sum(dim=1) > 0, 0].tolist())

    model = linear(recall() >= 0.9, constraint_fraction=0.25, callbacks=[Spy(note)], max_epochs=100).fit(X, y)
    assert (len(learned), len(judged), len(learned & judged)) == (300, 100, 0)
    assert recall_score(y, model.predict(X)) >= 0.9


def test_a_term_gives_ridge_logistic_regression():
    objective = error_rate() + 0.5 * Term(lambda module, scores: module.weight.square().sum())
    # A user's module also decays by 10 / rows.
    inputs, signs = with_ones(X), 2 * y - 1

    def loss(w):
        return np.logaddexp(0, -signs * (inputs @ w)).mean() + 0.5 * w[:2] @ w[:2] + 5 / len(y) * w @ w

    model = linear(objective=objective, module=single_layer, batch_size=400, max_epochs=300).fit(X, y)
    expected = minimize(loss, np.zeros(3)).x
    assert expected[0] < LogisticRegression().fit(X, y).coef_[0, 0] / 3
    np.testing.assert_allclose(line_of(model)[:2], expected[:2], atol=0.02)


def test_a_term_adds_its_value_and_gradient_to_the_proxy_only():
    scores = torch.tensor(X[:, :1], requires_grad=True)
    plain = RateProblem(error_rate(), y=y)
    both = RateProblem(error_rate() + 3 * Term(lambda _, z: z.square().mean()), y=y)
    extra = both.proxies(scores).objective - plain.proxies(scores).objective
    assert extra.item() == pytest.approx(3 * np.mean(X[:, 0] ** 2))
    np.testing.assert_allclose(torch.autograd.grad(extra, scores)[0], 6 * X[:, :1] / len(y), atol=1e-9)
    assert both.exact(scores).objective.item() == pytest.approx(np.mean((X[:, 0] > 0) != y))


def test_each_rate_keeps_its_own_losses():
    z = X[y == 1, 0]
    by_hand = {
        "zero_one": np.mean(z < 0),
        "softmax": expit(-z).mean(),
        "hinge": np.maximum(0, 1 - z).mean(),
        "cross_entropy": np.logaddexp(0, -z).mean(),
    }
    pairs = [(proxy, loss) for proxy in by_hand for loss in by_hand]
    problem = RateProblem(None, [false_negative_rate(proxy=p, loss=x) <= 0 for p, x in pairs], y=y)
    scores = torch.tensor(X[:, 0])
    np.testing.assert_allclose(problem.proxies(scores).constraints, [by_hand[p] for p, _ in pairs])
    np.testing.assert_allclose(problem.exact(scores).constraints, [by_hand[x] for _, x in pairs])


def test_the_estimator_trains_on_the_losses_it_is_given():
    options = {"module": single_layer, "batch_size": 400, "max_epochs": 300, "learning_rate": 0.05}
    options["constraint_fraction"] = 0
    model = linear(HINGE_MISSES <= 0.25, objective=HINGE_ERROR, **options).fit(X, y)
    weights, price = hinge_program(cap=0.25)
    least = np.maximum(0, 1 - (2 * y - 1) * (with_ones(X) @ weights)).mean()
    assert model.history_[-1, "train_loss"] == pytest.approx(least, abs=0.02)
    assert model.history_[-1, "multipliers"] == pytest.approx([price], abs=0.1)


@pytest.mark.parametrize("role", ["learn", "judge"])
def test_a_rates_own_batches_are_large_enough_and_unbiased(role):
    rng = np.random.default_rng(0)
    rare, weights = np.arange(3000) < 200, rng.uniform(0.5, 2, 3000)
    inputs = np.c_[rng.normal(size=3000) + 2 * rare, rare]
    labels = inputs[:, 0] + rng.logistic(size=3000) > 1
    counts, estimates = [], []

    def note(rows):
        weight, inside, above = rows[role].sum(dim=1), rows["X"][:, 1], rows["X"][:, 0] > 1.5
        counts.append(inside.sum().item())
        estimates.append([(weight * above * inside).sum().item(), (weight * above).sum().item()])

    constraint = positive_prediction_rate(group=True, batch_size=50) <= 0.6
    model = linear(constraint, batch_size=100, max_epochs=6, callbacks=[Spy(note)])
    model.fit(inputs, labels, sample_weight=weights, sensitive_features=rare)
    assert min(counts) >= 50  # uniform batches would hold about 7
    above = weights / weights.mean() * (inputs[:, 0] > 1.5)
    np.testing.assert_allclose(np.mean(estimates, axis=0), [above[rare].sum(), above.sum()], rtol=0.03)


def test_uniform_batches_average_to_the_whole_value():
    problem = RateProblem(None, recall() >= 0.9, y=y, sample_weight=np.linspace(1, 3, len(y)))
    scores, batches = torch.tensor(X[:, 0]), np.random.default_rng(0).permutation(len(y)).reshape(20, -1)
    values = [problem.exact(scores[rows], rows).constraints.item() for rows in batches]
    whole = recall_score(y, X[:, 0] > 0, sample_weight=np.linspace(1, 3, len(y)))
    assert np.mean(values) == pytest.approx(0.9 - whole)
