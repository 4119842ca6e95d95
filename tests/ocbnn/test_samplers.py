import numpy as np
import pytest
import torch
from ocbnn.quick import classifier, regressor, unmixed
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, EpochScoring, LRScheduler

from skfairopt.ocbnn import (
    BBB,
    HMC,
    SGLD,
    SVGD,
    Allow,
    NegativeExponential,
    NormalPrior,
    OCBNNRegressor,
    Sampler,
    SamplerNet,
)

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
LINEAR = {"hidden_layer_sizes": (), "preprocessor": "passthrough", "normalize_y": False, "random_state": 0}


class MetropolisNet(SamplerNet):
    def transition(self, evidence):
        proposal = self.position + self.sampler.step * self.normal(self.position.shape)
        gain = self.posterior.log_density(proposal, evidence) - self.posterior.log_density(
            self.position, evidence
        )
        accepted = self.uniform(gain.shape).log() < gain
        self.position[accepted] = proposal[accepted]


class Metropolis(Sampler):
    net, n_chains, thin = MetropolisNet, 64, 5

    def __init__(self, step=0.1):
        self.step = step


def linear_problem():
    """Rows, targets and test rows, with the exact mean and deviation there under prior 0.3 and noise 0.5."""
    rng = np.random.default_rng(0)
    X = np.linalg.qr(np.c_[np.ones(40), rng.normal(size=(40, 2))])[0][:, 1:] * [3, 8]
    y = X @ [1, -0.5] + 0.3 + rng.normal(0, 0.5, 40)
    tests = np.array([[0, 0], [5, 0], [0, 5], [4, -4.0]])
    A, B = np.c_[X, np.ones(40)], np.c_[tests, np.ones(4)]
    covariance = np.linalg.inv(A.T @ A / 0.25 + np.eye(3) / 0.09)
    return X, y, tests, B @ covariance @ A.T @ y / 0.25, np.sqrt(np.diag(B @ covariance @ B.T))


def assert_exact(model):
    X, y, tests, mean, std = linear_problem()
    draws = model.fit(X, y).sample_y(tests, 20_000, random_state=0, noise=False)
    np.testing.assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.15)
    np.testing.assert_allclose(draws.std(axis=1), std, rtol=0.1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "sampler",
    [
        HMC(n_chains=32),
        SGLD(n_chains=64, thin=20, batch_size=10, warm_start=200),
        SVGD(n_particles=150, n_steps=300, learning_rate=0.02),
        BBB(n_samples=2000, n_particles=20, n_steps=600, learning_rate=0.02),
        Metropolis(),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_samplers_recover_bayesian_linear_regression(sampler, device):
    assert_exact(
        OCBNNRegressor(sampler=sampler, prior=NormalPrior(std=0.3), noise=0.5, device=device, **LINEAR)
    )


@pytest.mark.parametrize("prior", [torch.distributions.Normal(0, 0.3), lambda w: -w.square().sum(1) / 0.18])
def test_a_prior_of_the_users_own(prior):
    assert_exact(OCBNNRegressor(sampler=HMC(n_chains=32, warm_start=100), prior=prior, noise=0.5, **LINEAR))


@pytest.mark.parametrize("device", DEVICES)
def test_a_module_of_the_users_own(device):
    options = {"prior": NormalPrior(std=0.3), "noise": 0.5, "device": device, **LINEAR}
    assert_exact(OCBNNRegressor(module=torch.nn.Linear, sampler=HMC(32, warm_start=100), **options))


@pytest.mark.parametrize("sampler", [HMC(n_chains=32), SGLD(n_chains=64, thin=20, warm_start=200)])
def test_learned_noise_matches_its_marginal_posterior(sampler):
    X, y = (part[:12] for part in linear_problem()[:2])
    grid = np.linspace(-3, 2, 200)
    kernel = X @ X.T + 1
    log_posterior = [
        stats.multivariate_normal(cov=kernel + np.exp(2 * s) * np.eye(12)).logpdf(y) for s in grid
    ]
    weights = np.exp(log_posterior) * stats.norm.pdf(grid, -1, 1.5)
    mean = np.average(grid, weights=weights)
    found = np.log(OCBNNRegressor(sampler=sampler, prior=NormalPrior(std=1), **LINEAR).fit(X, y).noise_)
    assert found.mean() == pytest.approx(mean, abs=0.04)
    assert found.std() == pytest.approx(np.average((grid - mean) ** 2, weights=weights) ** 0.5, rel=0.15)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sampler", [HMC(n_chains=16), SGLD(256, 40, thin=20, batch_size=20, warm_start=600)])
def test_weighted_rows_give_weighted_least_squares_and_its_noise(sampler, device):
    X, y, tests, *_ = linear_problem()
    weights = np.tile([1.8, 0.2], 20)
    y = y + 2 * (weights < 1)
    exact = LinearRegression().fit(X, y, weights)
    model = OCBNNRegressor(sampler=sampler, prior=NormalPrior(std=3), device=device, **LINEAR)
    mean, std = model.fit(X, y, sample_weight=weights).predict(tests, return_std=True)
    np.testing.assert_allclose((mean - exact.predict(tests)) / std, 0, atol=0.15)
    noise = (weights @ (y - exact.predict(X)) ** 2 / 37) ** 0.5
    assert np.median(model.noise_) == pytest.approx(noise, rel=0.05)


@unmixed
def test_auto_leaves_a_prior_of_cpu_tensors_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    X, y = (np.concatenate([part] * 100) for part in linear_problem()[:2])
    centre, devices = torch.zeros(201), set()

    def prior(weights):
        devices.add(weights.device.type)
        return -(weights - centre).square().sum(1)

    OCBNNRegressor(sampler=HMC(4, 0, 1, 1, warm_start=0), prior=prior).fit(X, y)
    assert devices == {"cpu"}


def test_prior_draws_have_the_priors_spread_and_obey_its_rule():
    X = np.array([[-1.0], [1.0]])
    model = OCBNNRegressor(sampler=HMC(n_chains=32), prior=NormalPrior(1, 2), enforce=False, **LINEAR)
    draws = model.fit_prior(X).sample_y([[2]], 5000, random_state=0, noise=False)
    assert draws.mean() == pytest.approx(3, abs=0.5)
    assert draws.std() == pytest.approx(2 * 5**0.5, rel=0.1)
    model.set_params(constraints=Allow(y=(None, 0)), sampler=HMC(n_steps=10)).fit_prior(X)
    assert (model.sample_y(X, 1000, random_state=0, noise=False) > 0).mean() < 0.01


def test_hmc_rejects_and_adapts_to_its_target():
    X, y = linear_problem()[:2]
    for target in (0.6, 0.9):
        sampler = HMC(n_chains=16, n_warmup=40, target_acceptance=target)
        model = OCBNNRegressor(sampler=sampler, prior=NormalPrior(std=1), **LINEAR).fit(X, y)
        weights = model._ensemble_.weights.view(40, 16, 3)
        assert model.diagnostics_["acceptance"] == pytest.approx(target, abs=0.06)
        assert (weights[1:] != weights[:-1]).any(2).float().mean() == pytest.approx(target, abs=0.08)
        assert model.diagnostics_["r_hat"] < 1.1
        assert model.diagnostics_["ess"] > 100


@unmixed
def test_sgld_stays_finite_with_a_negative_constraint():
    X = np.array([[-2], [-1.8], [-1], [1], [1.8], [2]])
    rule = Allow(y=(2.5, 3), where={0: (-0.3, 0.3)}, term=NegativeExponential())
    options = {
        **LINEAR,
        "hidden_layer_sizes": 10,
        "prior": NormalPrior(std=1),
        "noise": 0.1,
        "enforce": False,
    }
    model = OCBNNRegressor(rule, sampler=SGLD(thin=20, warm_start=500), **options)
    y = -(X[:, 0] ** 4) + 3 * X[:, 0] ** 2 + 1
    model.fit(X, y)
    assert model._ensemble_.weights.abs().max() < 10
    assert model.score(X, y) > 0.9


def test_chains_that_have_not_met_warn():
    X, y = linear_problem()[:2]
    sampler = SGLD(n_warmup=0, n_draws=4, thin=1, step_size=1e-6, warm_start=0)
    with pytest.warns(ConvergenceWarning, match="chains disagree"):
        OCBNNRegressor(sampler=sampler, prior=NormalPrior(std=1), noise=0.1, **LINEAR).fit(X, y)


@unmixed
@pytest.mark.parametrize("caching", [True, False])
@pytest.mark.parametrize("sampler", [HMC(2, 3, 4, 4, warm_start=60), BBB(20, n_steps=75)])
def test_stock_callbacks_work(patients, tmp_path, sampler, caching):
    X, dose, decision = patients
    for build, y, scorer in [(regressor, dose, "r2"), (classifier, decision, "roc_auc")]:
        scoring = EpochScoring(scorer, lower_is_better=False, use_caching=caching)
        callbacks = [
            scoring,
            Checkpoint(dirname=tmp_path, load_best=True),
            LRScheduler("StepLR", step_size=2),
        ]
        model = build(sampler=sampler, callbacks=callbacks, validation_fraction=0.25).fit(X, y)
        assert model.history_[-1, scorer] > 0.7
        assert np.isfinite(model.history_[:, "valid_loss"]).all()
        assert model.score(X, y) > 0.7
        assert not hasattr(scoring, "best_score_")


@unmixed
def test_an_early_stop_keeps_the_rules_and_ctrl_c_propagates(patients):
    class Interrupt(Callback):
        def on_epoch_end(self, net, **kwargs):
            raise KeyboardInterrupt

    X, dose, _ = patients
    stop = EarlyStopping(patience=1, threshold=100, threshold_mode="abs")
    model = regressor(Allow(y=(0, 5)), sampler=HMC(warm_start=12), callbacks=[stop], validation_fraction=0.2)
    with pytest.warns(ConvergenceWarning, match="during its warm-up"):
        model.fit(X, dose)
    assert len(model.history_) == 2
    assert model.predict_interval(X).max() <= 5
    with pytest.raises(KeyboardInterrupt):
        regressor(callbacks=[Interrupt()]).fit(X, dose)
