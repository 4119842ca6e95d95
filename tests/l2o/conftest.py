from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import entr, expit

from skfairopt.l2o import MetaTraining, make_lasso


def lasso_objective(A, B, X, alpha):
    return 0.5 * ((B - (A @ X[:, :, None])[:, :, 0]) ** 2).sum(axis=1) + alpha * np.abs(X).sum(axis=1)


def lasso_gap(A, B, X, alpha):
    """From the dual in its other form, ½‖b‖² − ½‖b − θ‖², in extended precision where there is any."""
    A, B, X = (np.asarray(values, dtype=np.longdouble) for values in (A, B, X))
    residuals = B - (A @ X[:, :, None])[:, :, 0]
    theta = residuals / np.maximum(1, np.abs(residuals[:, None] @ A).max(axis=2) / alpha)
    primal = lasso_objective(A, B, X, alpha)
    dual = 0.5 * (B**2 - (B - theta) ** 2).sum(axis=1)
    return ((primal - dual) / np.where(primal > 0, primal, 1)).astype(float)


def logistic_objective(A, B, X, alpha):
    z = (A @ X[:, :, None])[:, :, 0]
    return (np.logaddexp(0, z) - B * z).mean(axis=1) + alpha * np.abs(X).sum(axis=1)


def logistic_gap(A, B, X, alpha):
    errors = expit((A @ X[:, :, None])[:, :, 0]) - B
    p = B + errors / np.maximum(1, np.abs(errors[:, None] @ A).max(axis=2) / B.shape[1] / alpha)
    return 1 - (entr(p) + entr(1 - p)).mean(axis=1) / logistic_objective(A, B, X, alpha)


@pytest.fixture(scope="session")
def judge():
    """Objectives and gaps written with NumPy alone."""
    functions = (lasso_objective, lasso_gap, logistic_objective, logistic_gap)
    return SimpleNamespace(**{function.__name__: function for function in functions})


@pytest.fixture(scope="session")
def toy():
    return make_lasso(96, shape=(20, 40), n_nonzero=5, random_state=0)


@pytest.fixture
def brief():
    return MetaTraining(n_steps=8, unroll=4, batch_size=4, n_batches=2, max_epochs=2)
