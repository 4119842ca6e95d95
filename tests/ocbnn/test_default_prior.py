import numpy as np
import pytest
import torch
from ocbnn.quick import regressor
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from skfairopt import OCBNNClassifier, OCBNNRegressor
from skfairopt.ocbnn import Allow
from skfairopt.ocbnn._diagnostics import missed_structure

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    ("curve", "shape", "noise"),
    [
        (lambda X: np.sin(8 * X[:, 0]), (80, 1), 0.1),
        (lambda X: np.sin(3 * X[:, 0]), (35, 1), 0.1),
        (lambda X: X.sum(axis=1), (300, 30), 0.5),
    ],
    ids=["fast wave", "few rows", "plane"],
)
def test_the_error_is_near_the_noise(curve, shape, noise):
    rng = np.random.default_rng(0)
    X, fresh = rng.uniform(-3, 3, shape), rng.uniform(-2.8, 2.8, (200, shape[1]))
    model = OCBNNRegressor(random_state=0).fit(X, curve(X) + rng.normal(0, noise, len(X)))
    assert root_mean_squared_error(curve(fresh), model.predict(fresh)) < 1.5 * noise


def test_classes_that_hardly_overlap_get_confident_probabilities():
    X, X_test, y, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
    assert log_loss(y_test, OCBNNClassifier(random_state=0).fit(X, y).predict_proba(X_test)) < 0.11


def test_a_wave_taken_for_noise_warns():
    X = np.random.default_rng(0).uniform(-3, 3, (600, 1))
    with pytest.warns(ConvergenceWarning) as caught:
        regressor(prior=None).fit(X, np.sin(40 * X[:, 0]))
    assert any("underfits" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("copies", [1, 3])
def test_noise_is_not_missed_structure_even_in_repeated_rows(copies):
    rows = torch.randn(300, 3, generator=torch.Generator().manual_seed(0)).repeat(copies, 1)
    assert missed_structure(rows[:, :2], rows[:, 2:].T, torch.zeros(1, len(rows))) < 0.02


def test_a_rule_against_the_trend_leaves_the_fit_to_the_data_alone():
    rng = np.random.default_rng(1)
    X, fresh = rng.random((2, 100, 3))
    model = OCBNNRegressor(Allow(y=(-0.5, 0), where={0: (1.3, 2)}), random_state=1)
    model.fit(X, X[:, 0] + X[:, 1] + rng.normal(0, 0.1, 100))
    assert root_mean_squared_error(fresh[:, 0] + fresh[:, 1], model.predict(fresh)) < 0.15
