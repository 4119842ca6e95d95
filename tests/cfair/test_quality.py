import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_val_predict

from skfairopt import CFairClassifier, datasets
from skfairopt.metrics import group_leak


def odds_gap(y, predicted, groups):
    rates = pd.crosstab([np.asarray(y), np.asarray(groups)], predicted, normalize="index").groupby(level=0)
    return (rates.max() - rates.min()).max(axis=None)


def test_defaults_close_the_gap_and_the_leak_on_new_rows(people, fitted):
    X, y = people(6000, seed=1)
    baseline = CFairClassifier("mlp", sensitive_columns="group", max_epochs=20, random_state=0)
    baseline.fit(*people(4000))
    assert odds_gap(y, baseline.predict(X), X["group"]) > 0.15
    assert odds_gap(y, fitted.predict(X), X["group"]) < 0.06
    assert fitted.score(X, y) > 0.75
    leaks = [group_leak(m.transform(X), y, sensitive_features=X["group"], cv=2) for m in (baseline, fitted)]
    assert leaks[1].max() < 0.58 < 0.62 < leaks[0].min()


def test_several_classes_and_groups(people):
    train, (X, y) = (people(n, seed, n_classes=3, n_groups=4) for seed, n in enumerate((5000, 20_000)))
    gaps = {}
    for variant in ("mlp", "cfair"):
        model = CFairClassifier(variant, sensitive_columns="group", max_epochs=40, random_state=0).fit(*train)
        gaps[variant] = odds_gap(y, model.predict(X), X["group"])
        assert model.score(X, y) > 0.65
    assert model.transform(X).shape == (20_000, 2)
    assert gaps["cfair"] < gaps["mlp"] / 2


def test_many_noise_columns_do_not_hide_the_gap_from_the_adversaries():
    rng = np.random.default_rng(0)
    group, y = rng.integers(2, size=(2, 13_000))
    X = rng.normal(size=(13_000, 100))
    X[:, :3] += np.c_[1.5 * y + 1.2 * group, 0.8 * y, 1.5 * group]
    gaps = {}
    for variant in ("mlp", "cfair"):
        model = CFairClassifier(variant, random_state=0)
        model.fit(X[:3000], y[:3000], sensitive_features=group[:3000])
        gaps[variant] = odds_gap(y[3000:], model.predict(X[3000:]), group[3000:])
    assert gaps["cfair"] < gaps["mlp"] / 2
    assert model.score(X[3000:], y[3000:]) > 0.72
    assert min(snapshot.epoch for snapshot in model.snapshots_) > model.n_iter_ / 2


def test_each_variant_pursues_its_own_aim():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=4000)
    y = rng.binomial(1, 0.1 + 0.3 * group)
    X = np.c_[1.5 * y, 2 * group] + rng.normal(size=(4000, 2))
    parity, odds, balanced = {}, {}, {}
    for variant in ("mlp", "fair", "cfair-eo", "cfair"):
        model = CFairClassifier(variant, max_epochs=40, random_state=0).fit(X, y, sensitive_features=group)
        predicted = model.predict(X)
        parity[variant] = demographic_parity_difference(y, predicted, sensitive_features=group)
        odds[variant] = equalized_odds_difference(y, predicted, sensitive_features=group)
        balanced[variant] = balanced_accuracy_score(y, predicted)
    assert parity["fair"] < min(parity["cfair-eo"], parity["cfair"]) / 2
    assert max(odds["cfair-eo"], odds["cfair"]) < odds["mlp"] / 3
    assert balanced["cfair"] > balanced["cfair-eo"] + 0.02


def test_weights_decide_which_rows_are_learned():
    x = np.random.default_rng(0).normal(size=(600, 1))
    y = (x[:, 0] > 0) ^ (np.arange(600) < 300)
    for favoured in (np.arange(600) < 300, np.arange(600) >= 300):
        model = CFairClassifier("mlp", max_epochs=20, random_state=0).fit(x, y, 1 + 20 * favoured)
        assert model.score(x[favoured], y[favoured]) > 0.9


def test_adult(data_folder):
    adult = datasets.load_adult(data_folder)
    X, y, train = adult.data, adult.target, adult.train
    model = CFairClassifier(sensitive_columns="sex", random_state=0).fit(X[train], y[train])
    X, y = X[~train], y[~train]
    assert balanced_accuracy_score(y, model.predict(X)) > 0.8
    assert odds_gap(y, model.predict(X), X["sex"]) < 0.05
    assert group_leak(model.transform(X), y, sensitive_features=X["sex"]).max() < 0.62


def test_compas_gap_is_halved(data_folder):
    compas = datasets.load_compas(data_folder)
    X, y, groups = compas.data.drop(columns="race"), compas.target, compas.data["race"] == "African-American"
    gaps = {}
    for variant in ("mlp", "cfair"):
        model = CFairClassifier(variant, random_state=0)
        predicted = cross_val_predict(model, X, y, cv=2, params={"sensitive_features": groups})
        gaps[variant] = odds_gap(y, predicted, groups)
        assert balanced_accuracy_score(y, predicted) > 0.55
    assert gaps["cfair"] < gaps["mlp"] / 2


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["mlp", "fair", "cfair"])
def test_a_gpu_trains_like_the_cpu(people, quick, variant):
    X, y = people(1000)
    cpu, gpu = (quick(variant=variant, device=d, validation_fraction=0.2).fit(X, y) for d in ("cpu", "cuda"))
    for key in ("train_loss", "task_loss", "valid_loss"):
        np.testing.assert_allclose(gpu.history_[:, key], cpu.history_[:, key], atol=0.02)
    assert np.mean(gpu.predict(X) == cpu.predict(X)) > 0.97


@pytest.mark.gpu
def test_large_input_predicts_on_a_gpu_as_on_the_cpu():
    X = np.random.default_rng(0).normal(size=(100_000, 100))
    model = CFairClassifier(max_epochs=2, random_state=0).fit(X, X[:, 0] > 0, sensitive_features=X[:, 1] > 0)
    on_gpu = model.predict_proba(X)
    np.testing.assert_allclose(on_gpu, model.set_params(device="cpu").predict_proba(X), atol=1e-9)
