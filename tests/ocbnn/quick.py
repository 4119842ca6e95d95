"""Estimators that sample for a moment, for tests in which the posterior's quality does not matter."""

import pytest

from skfairopt.ocbnn import HMC, NormalPrior, OCBNNClassifier, OCBNNRegressor

unmixed = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def options(**changes):
    sampler = HMC(n_chains=2, n_warmup=2, n_draws=4, n_steps=4, warm_start=36)
    return {
        "sampler": sampler,
        "prior": NormalPrior(std=0.5),
        "hidden_layer_sizes": 12,
        "random_state": 0,
        **changes,
    }


def regressor(constraints=None, **changes):
    return OCBNNRegressor(constraints, **options(**changes))


def classifier(constraints=None, **changes):
    return OCBNNClassifier(constraints, **options(**changes))
