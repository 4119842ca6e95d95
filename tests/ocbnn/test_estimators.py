import pickle
import subprocess
import sys
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from ocbnn.quick import classifier, options, regressor, unmixed
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_iris, make_friedman1
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from skfairopt import OCBNNClassifier, OCBNNRegressor
from skfairopt.datasets import load_energy
from skfairopt.ocbnn import HMC, SGLD, Allow, Forbid, NegativeExponential

pytestmark = unmixed
CAP = Allow(y=(None, 9), where={"weight": (100, None), "ward": "east"})
NO_DRUG = Forbid(classes=["give drug"], where={"systolic": (None, 110)})


class RuledRegressor(OCBNNRegressor):
    """The checks bring their own data, so the rule has to suit any."""

    def _constraints(self):
        return [Forbid(y=(1e4, None), where={0: (0, None)}, output=0, n_points=4)]


class RuledClassifier(OCBNNClassifier):
    def _constraints(self):
        return [Forbid(classes=[self.classes_[0]], where={0: (5.0, 5.1)}, n_points=4)]


@pytest.mark.parametrize("kind", [OCBNNRegressor, OCBNNClassifier, RuledRegressor, RuledClassifier])
def test_check_estimator(kind):
    reason = "Weights are relative, and a sampler takes other random steps on repeated rows."
    expected = {f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")}
    model = kind(**options(sampler=HMC(2, 1, 1, 2, warm_start=24)))
    check_estimator(model, on_skip=None, expected_failed_checks=expected)


def fit_quietly(model, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return model.fit(X, y)


def test_defaults_are_calibrated_on_noisy_data():
    X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=1)
    model = fit_quietly(OCBNNRegressor(random_state=0), X, y)
    low, high = model.predict_interval(X_test).T
    assert 0.84 < np.mean((low <= y_test) & (y_test <= high)) < 0.96
    assert -model.log_predictive_density(X_test, y_test).mean() < 5.5


def test_defaults_follow_a_wave_and_learn_its_noise():
    rng = np.random.default_rng(0)
    X, grid = rng.uniform(-3, 3, (150, 1)), np.linspace(-2.8, 2.8, 50)
    model = fit_quietly(OCBNNRegressor(random_state=0), X, np.sin(3 * X[:, 0]) + rng.normal(0, 0.1, 150))
    np.testing.assert_allclose(model.predict(grid[:, None]), np.sin(3 * grid), atol=0.15)
    assert model.noise_.mean() == pytest.approx(0.1, rel=0.2)


def test_defaults_classify_three_classes():
    X, X_test, y, y_test = train_test_split(*load_iris(return_X_y=True), random_state=1)
    model = fit_quietly(OCBNNClassifier(random_state=0), X, y)
    assert log_loss(y_test, model.predict_proba(X_test)) < 0.15
    assert -model.log_predictive_density(X_test, y_test).mean() == pytest.approx(
        log_loss(y_test, model.predict_proba(X_test))
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_large_data_gets_a_minibatch_sampler(device):
    X, y = make_friedman1(13_000, noise=1, random_state=0)
    model = fit_quietly(OCBNNRegressor(random_state=0, device=device), X[1000:], y[1000:])
    assert isinstance(model.sampler_, SGLD)
    assert -model.log_predictive_density(X[:1000], y[:1000]).mean() < 1.5  # the noise alone costs 1.42


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_energy_with_its_rule(data_folder, device):
    energy, rng = load_energy(data_folder), np.random.default_rng(0)
    X, X_test, y, y_test = train_test_split(energy.data, energy.target, test_size=0.2, random_state=1)
    rule = Allow(y=(5, 20), where={"overall_height": (3.5, 4)})
    model = fit_quietly(OCBNNRegressor(rule, enforce=False, random_state=0, device=device), X, y)
    assert -model.log_predictive_density(X_test, y_test).mean() < 0.55
    fresh = pd.DataFrame(rng.uniform(X.min(), X.max(), (1000, 8)), columns=X.columns)
    draws = model.sample_y(fresh.assign(overall_height=rng.uniform(3.5, 4, 1000)), 300, 0, noise=False)
    assert np.mean((draws < 5) | (draws > 20)) < 0.003


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_model_from_any_device_predicts_anywhere(patients, device):
    X, _, decision = patients
    decision = np.where(X["systolic"] <= 110, "wait", decision)  # the labels obey the rule
    model = classifier(NO_DRUG, sampler="hmc", prior=None, hidden_layer_sizes=50, device=device).fit(
        X, decision
    )
    many = X.sample(20_000, replace=True, random_state=0)
    saved = pickle.dumps(model)
    assert b"torch" not in saved
    on_cpu = pickle.loads(saved).set_params(device="cpu")
    np.testing.assert_allclose(on_cpu.predict_proba(many), model.predict_proba(many), atol=1e-9)
    assert model.score(X, decision) > 0.85


def test_a_seed_fixes_the_result_and_global_state_is_left_alone(patients):
    X, dose, _ = patients
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    first, again, other = (regressor(CAP, random_state=seed).fit(X, dose).predict(X) for seed in (0, 0, 1))
    regressor(module=torch.nn.Linear).fit(X, dose).sample_y(X)
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()
    assert before[2] == torch.get_num_threads()


def test_a_rows_result_does_not_depend_on_its_batch(patients):
    X, dose, _ = patients
    model, many = regressor(CAP).fit(X, dose), X.sample(2500, replace=True, random_state=0)
    np.testing.assert_allclose(model.predict_interval(many), model.predict_interval(X)[many.index], atol=1e-9)
    np.testing.assert_allclose(
        [model.predict(X.iloc[[i]])[0] for i in range(20)], model.predict(X)[:20], atol=1e-12
    )


def test_saved_models_are_plain_and_load_in_a_new_process(patients, tmp_path):
    X, dose, decision = patients
    X = X.assign(ward=X["ward"].mask(X.index == 3, "Zebulon's room"))
    models = [regressor(CAP).fit(X, dose), classifier(NO_DRUG).fit(X, decision)]
    saved = pickle.dumps(models)
    assert not any(text in saved for text in (b"Zebulon", b"skfairopt.ocbnn._", b"skfairopt._", b"torch"))
    values = np.r_[X["weight"], X["heart_rate"], dose]
    assert not any(v.tobytes() in saved for form in ("<f8", ">f8") for v in values.astype(form)[:, None])
    assert len(pickle.dumps(regressor(CAP).fit(pd.concat([X] * 20), np.tile(dose, 20)))) < 1.2 * len(
        pickle.dumps(models[0])
    )
    joblib.dump((models, X), tmp_path / "models")
    code = (
        "import joblib as j; (r, c), X = j.load('models'); j.dump((r.predict(X), c.predict_proba(X)), 'out')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    mean, proba = joblib.load(tmp_path / "out")
    np.testing.assert_array_equal(mean, models[0].predict(X))
    np.testing.assert_array_equal(proba, models[1].predict_proba(X))


MESSES = {
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda X: X.astype({"ward": "category"}),
    "text": lambda X: X.astype(str),
    "repeated index": lambda X: X.set_axis(np.zeros(len(X))),
    "useless columns": lambda X: X.assign(id=np.arange(len(X)), same=1, empty=np.nan),
    "polars": lambda X: pytest.importorskip("polars").DataFrame(X.to_dict("list")),
}


@pytest.mark.parametrize("mess", MESSES.values(), ids=MESSES)
def test_messy_frames_give_the_clean_result(patients, mess):
    X, dose, _ = patients
    clean = regressor().fit(X, dose).predict(X)
    np.testing.assert_allclose(regressor().fit(mess(X), dose).predict(mess(X)), clean, atol=1e-4)
    ruled = regressor(CAP).fit(mess(X), dose).predict(mess(X))
    assert ruled[(X["weight"] >= 100) & (X["ward"] == "east")].max() <= 9
    assert np.corrcoef(ruled, dose)[0, 1] > 0.6


def test_columns_are_matched_by_name_even_if_a_rule_gave_a_position(patients):
    X, dose, _ = patients
    model = regressor(Allow(y=(None, 9), where={0: (100, None)})).fit(X, dose)
    np.testing.assert_array_equal(model.predict(X[X.columns[::-1]]), model.predict(X))
    np.testing.assert_array_equal(model.predict(X.to_numpy()), model.predict(X))


def test_regions_may_be_dates_and_flags(patients):
    X, dose, _ = patients
    X = X.assign(seen=pd.date_range("2024-01-01", periods=120), insured=X.index % 2 == 0)
    rule = Allow(
        y=(None, lambda X: X["seen"].dt.month), where={"seen": ("2024-04-01", None), "insured": True}
    )
    inside = (X["seen"] >= "2024-04-01") & X["insured"]
    assert regressor(rule).fit(X, dose).predict(X)[inside].max() <= 4


def test_rules_keep_raw_names_behind_the_users_preprocessor(patients):
    X, dose, _ = patients
    steps = make_column_transformer(
        (OneHotEncoder(), ["ward", "systolic"]), remainder=StandardScaler(), sparse_threshold=0
    )
    model = regressor(CAP, preprocessor=steps).fit(X, dose)
    assert model.predict(X.assign(weight=120, ward="east")).max() <= 9


@pytest.mark.parametrize("n_columns", [6, 3000])
@pytest.mark.parametrize(
    "where", [{0: (1, None)}, lambda X: X[:, [0]].toarray()[:, 0] >= 1], ids=["dict", "function"]
)
def test_sparse_input(n_columns, where):
    rng = np.random.default_rng(0)
    signal = rng.integers(2, size=(200, 2)).astype(float)
    X = sparse.hstack(
        [signal, sparse.random_array((200, n_columns - 2), density=1 / n_columns, random_state=rng)],
        format="csr",
    )
    model = classifier(
        Forbid(classes=[1], where=where, n_points=10), prior=None, sampler=HMC(2, 2, 4, 4, warm_start=100)
    ).fit(X, signal[:, 1] * (1 - signal[:, 0]))
    assert not model.predict_proba(X)[signal[:, 0] == 1, 1].any()
    assert model.score(X[signal[:, 0] == 0], signal[signal[:, 0] == 0, 1]) > 0.9


class Convolution(torch.nn.Module):
    def __init__(self, n_outputs, channels=2):
        super().__init__()
        layers = [
            torch.nn.Conv1d(1, channels, 3),
            torch.nn.BatchNorm1d(channels),
            torch.nn.Dropout(),
            torch.nn.Flatten(),
        ]
        self.layers = torch.nn.Sequential(*layers, torch.nn.LazyLinear(n_outputs))

    def forward(self, X):
        return self.layers(X)


def test_a_search_reaches_the_module_and_the_sampler():
    X = np.random.default_rng(0).normal(size=(60, 1, 5))
    model = classifier(module=Convolution, preprocessor="passthrough")
    search = GridSearchCV(model, {"module__channels": [3], "sampler__n_draws": [5]}, cv=2).fit(
        X, X[:, 0, 2] > 0
    )
    assert search.best_score_ > 0.75
    assert search.best_estimator_._ensemble_.weights.shape == (10, 12 + 6 + 10)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sampler": "nuts"}, "sampler must be"),
        ({"sampler": HMC(n_draws=0)}, "n_draws"),
        ({"activation": "tanh"}, "activation"),
        ({"hidden_layer_sizes": (5, 0)}, "hidden_layer_sizes"),
        ({"noise": 0}, "noise must be"),
        ({"noise": np.inf}, "noise must be"),
        ({"constraints": Allow(y=(0, 9), term=NegativeExponential(tau=(-1, 2)))}, "tau must be"),
        ({"prior": "wide"}, "prior must be"),
        ({"module": torch.nn.LazyLinear(3)}, "needs 1"),
    ],
)
def test_bad_parameters_are_named(patients, changes, message):
    with pytest.raises(ValueError, match=message):
        regressor(**changes).fit(*patients[:2])


@pytest.mark.parametrize("build", [regressor, classifier])
def test_rows_of_weight_zero_are_left_out_and_the_weights_scale_is_ignored(patients, build):
    X, dose, decision = patients
    y, weights = dose if build is regressor else decision, 1 + np.arange(120) % 3
    weighted = build().fit(X, y, sample_weight=1024 * weights * (X.index < 90))
    fewer = build().fit(X[:90], y[:90], sample_weight=weights[:90])
    np.testing.assert_allclose(weighted.log_predictive_density(X, y), fewer.log_predictive_density(X, y))


def test_weights_set_the_odds_of_a_class():
    X, y = np.tile([[0.0], [1.0]], (100, 1)), np.arange(200) < 100
    model = classifier(prior=None).fit(X, y, sample_weight=np.where(y, 4, 1))
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], 0.8, atol=0.07)
