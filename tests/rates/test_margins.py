"""The final step on unseen scores: margins, one verdict, copies, clusters and models that memorise."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from people import people
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score

from skfairopt import RateConstrainedClassifier, metrics
from skfairopt import rates as r
from skfairopt.exceptions import InfeasibleError

NEW_X, NEW_Y = people(40_000, seed=100)


def fit(constraints, X, y, fit_params=None, **params):
    params = {"random_state": 0, "max_epochs": 25, **params}
    return RateConstrainedClassifier(constraints, **params).fit(X, y, **fit_params or {})


def linear(n_rows, n_columns, offset=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, (X[:, 0] + X[:, 1] + rng.logistic(size=n_rows) > offset).astype(int)


def gap(model, X):
    return np.ptp(pd.Series(model.predict(X) == "yes").groupby(X.sex.to_numpy()).mean())


def two_layers(n_features):
    return torch.nn.Sequential(torch.nn.Linear(n_features, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))


@pytest.mark.parametrize(
    "params",
    [{}, {"module": two_layers}, {"base_estimator": HistGradientBoostingClassifier(max_iter=10)}],
    ids=list,
)
def test_a_floor_and_a_parity_usually_hold_on_new_rows(params):
    held = []
    for seed in range(8):
        rules = [r.recall() >= 0.85, r.DemographicParity(0.1)]
        model = fit(rules, *people(1500, seed), sensitive_columns="sex", random_state=seed, **params)
        held += [
            recall_score(NEW_Y == "yes", model.predict(NEW_X) == "yes") >= 0.85,
            gap(model, NEW_X) <= 0.1,
        ]
        assert model.score(NEW_X[:5000], NEW_Y[:5000]) > 0.6  # a constant that meets them has 0.45
    assert sum(held) >= 14


@pytest.mark.parametrize("margin", [0, 1, 3])
def test_the_margin_is_in_standard_errors_and_the_report_foresees_new_rows(margin):
    X, y = linear(44_000, 3)
    model = fit(r.recall() >= 0.9, X[:4000], y[:4000], margin=margin)
    report = pickle.loads(pickle.dumps(model)).constraint_report()
    (row,), error = report.rows, np.sqrt(0.9 * 0.1 / y[:4000].sum())
    assert (row["value"] - 0.9) / error == pytest.approx(margin, abs=0.4)
    assert row["low"] < recall_score(y[4000:], model.predict(X[4000:])) < row["high"]
    assert (row["verdict"] == "met") == row["dependable"] == (margin == 3)
    assert "Positive class: 1" in report.note


def test_too_few_rows_for_the_margin_are_reported_and_leave_a_useful_model():
    model = fit(r.DemographicParity(0.02), *people(400), sensitive_columns="sex")
    assert not model.constraint_report().rows[0]["dependable"]
    assert "too few rows" in model.constraint_report().note
    assert model.score(NEW_X, NEW_Y) > 0.72


def test_a_huge_margin_does_not_collapse_the_model():
    X, y = linear(600, 3)
    model = fit(r.recall() >= 0.95, X, y, margin=30)
    assert model.predict(X).mean() < 0.95 and "would have cost too much" in model.constraint_report().note


SPELLINGS = [
    lambda t: [
        r.recall() >= t,
        r.false_negative_rate() <= 1 - t,
        2 * r.true_positive_rate() - 1 >= 2 * t - 1,
    ],
    lambda t: [r.recall() + r.true_negative_rate() >= 1 + t, r.recall() - r.false_positive_rate() >= t],
    lambda t: [r.accuracy_rate() >= t, r.error_rate() <= 1 - t, [r.error_rate() <= 1 - t, r.recall() >= 0]],
]


@pytest.mark.filterwarnings("ignore::skfairopt.exceptions.InfeasibleWarning")
@pytest.mark.parametrize("spell", SPELLINGS)
@pytest.mark.parametrize("limit", [0.3, 0.85, 1.0])
def test_spellings_of_one_constraint_fare_alike(spell, limit):
    (X, y), new = linear(500, 6), linear(3000, 6, seed=1)[0]
    models = [fit(rule, X, y, on_infeasible="warn") for rule in spell(limit)]
    assert len({model.feasible_ for model in models}) == 1
    if models[0].feasible_:
        assert len({model.constraint_report().rows[0]["verdict"] for model in models}) == 1
        assert all(np.mean(model.predict(new) != models[0].predict(new)) < 0.01 for model in models)


def test_a_parity_spelled_as_two_differences_fares_alike():
    difference = r.positive_prediction_rate("male") - r.positive_prediction_rate("female")
    spellings = r.DemographicParity(0.1), [difference <= 0.1, -difference <= 0.1]
    named, spelled = (fit(rule, *people(3000), sensitive_columns="sex") for rule in spellings)
    assert gap(named, NEW_X) == pytest.approx(gap(spelled, NEW_X), abs=0.015)
    X, y = people(3000)
    few = (X.sex == "male") | (X.index < 40)
    for rule in spellings:
        with pytest.raises(InfeasibleError, match=r"female.* rests on \d+.*Pool"):
            fit(rule, X[few], y[few], sensitive_columns="sex")


def test_oversampled_rows_count_once():
    X, y = linear(22_000, 15, offset=4)
    rows = np.r_[np.arange(2000), np.random.default_rng(0).choice(np.flatnonzero(y[:2000]), 1800)]
    model = fit(r.recall() >= 0.8, X[rows], y[rows])
    assert recall_score(y[2000:], model.predict(X[2000:])) >= 0.8
    row = model.constraint_report().rows[0]
    assert row["high"] - row["low"] > 3 * np.sqrt(row["value"] * (1 - row["value"]) / y[:2000].sum())


@pytest.mark.parametrize("noise", [0, 0.1])
def test_rows_that_repeat_naturally_are_not_copies(noise):
    rng = np.random.default_rng(0)
    products, good = rng.normal(size=(30, 10)), rng.random(30) < 0.5
    which = rng.integers(30, size=4000)
    y = good[which] ^ (rng.random(4000) < noise)
    model = fit(r.recall() >= 0.8, products[which], y)
    assert (model.predict(products) == good).all()
    assert model.constraint_report().rows[0]["verdict"] == "met"


def customers(n, visits=10, seed=0):
    """Each one's visits look alike, and share a label."""
    X, y = linear(n, 8, seed=seed)
    who = np.arange(n).repeat(visits)
    frame = pd.DataFrame(X[who] + np.random.default_rng(seed).normal(0, 0.02, (len(who), 8))).add_prefix("x")
    return frame.assign(customer=who * 7 % 1000 + 0.5), y[who]


def test_a_customers_rows_stay_together_and_widen_the_intervals():
    (X, y), (new_X, new_y) = customers(400), customers(8000, visits=1, seed=1)
    naive, clustered = (fit(r.recall() >= 0.85, X, y, cluster_column=column) for column in (None, "customer"))
    assert recall_score(new_y, naive.predict(new_X)) < 0.8
    assert recall_score(new_y, clustered.predict(new_X.drop(columns="customer"))) >= 0.85
    other = customers(400, seed=2)
    unaware = copy.copy(clustered).set_params(cluster_column=None)
    rows = [metrics.audit(model, *other).constraints.iloc[0] for model in (unaware, clustered)]
    assert rows[1].high - rows[1].low > 2 * (rows[0].high - rows[0].low)
    assert clustered.constraint_report(*other).rows[0]["low"] == rows[1].low


def test_confidence_tests_one_row_of_each_customer():
    X, y = customers(100, visits=30)
    with pytest.raises(InfeasibleError, match=r"on [23]\d independent held-out rows"):
        fit(r.recall() >= 0.9, X, y, cluster_column="customer", confidence=0.95)


@pytest.mark.parametrize("saw", [None, True])
@pytest.mark.parametrize(
    "base",
    [HistGradientBoostingClassifier(max_iter=25), RandomForestClassifier(20, random_state=0)],
    ids=["boosting", "forest"],
)
def test_a_frozen_model_that_saw_the_rows_keeps_the_floor(base, saw):
    X, y = linear(23_000, 10)
    frozen = FrozenEstimator(base.fit(X[:3000], y[:3000]))
    model = fit(r.precision() >= 0.8, X[:3000], y[:3000], base_estimator=frozen, base_saw_rows=saw)
    assert precision_score(y[3000:], model.predict(X[3000:])) >= 0.8


@pytest.mark.parametrize("saw", [None, False])
def test_an_honest_frozen_model_is_accepted(saw):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(10_300, 50))
    y = X @ rng.normal(size=50) > 0
    frozen = FrozenEstimator(LogisticRegression().fit(X[300:], y[300:]))
    model = fit(r.recall() >= 0.9, X[:300], y[:300], base_estimator=frozen, base_saw_rows=saw)
    assert recall_score(y, model.predict(X)) >= 0.9 and model.score(X, y) > (0.9 if saw is None else 0.97)


def test_new_rows_come_first_when_a_forest_memorises():
    def chequered(n_rows, seed):
        """A pattern that only the forest can learn, and more positives among men."""
        rng = np.random.default_rng(seed)
        male, (a, b, noise) = rng.random(n_rows) < 0.5, rng.random((3, n_rows))
        X = pd.DataFrame({"a": a, "b": b, "hours": rng.normal(male, 0.3), "sex": male})
        return X, np.where(noise < 0.05 + 0.6 * ((4 * a // 1 + 4 * b // 1) % 2) + 0.3 * male, "yes", "no")

    X, y = chequered(4000, 0)
    options = {"base_estimator": RandomForestClassifier(30, max_features=None), "module": "linear"}
    model = fit(r.DemographicParity(0.06), X, y, sensitive_columns="sex", **options)
    assert gap(model, chequered(30_000, 1)[0]) <= 0.06 < gap(model, X)
    assert model.feasible_ and "not for the training rows" in model.constraint_report().note
    assert np.mean(abs(model.predict_proba(X) - model.predict_proba(X.round(6))) > 1e-3) < 0.01


def test_a_frozen_model_may_not_read_the_group_unasked():
    X, y = people(800)
    X = X[["postcode", "income"]].assign(male=X.sex == "male")
    options = {"sensitive_columns": "male", "base_estimator": FrozenEstimator(LogisticRegression().fit(X, y))}
    with pytest.raises(ValueError, match=r"reads the column 'male'.*use_sensitive"):
        fit(r.DemographicParity(0.3), X, y, **options)
    assert fit(r.DemographicParity(0.3), X, y, use_sensitive=True, **options).feasible_


def test_a_group_that_fit_knew_is_not_met_in_its_absence():
    X, y = people(1500)
    model = fit(r.EveryGroup(r.recall(), at_least=0.3), X, y, sensitive_columns="race")
    some = NEW_X.race != "c"
    assert model.constraint_report(NEW_X, NEW_Y).met and metrics.audit(model, NEW_X, NEW_Y)
    assert not model.constraint_report(NEW_X[some], NEW_Y[some]).met
    assert not metrics.audit(model, NEW_X[some], NEW_Y[some])


def test_the_saved_report_names_no_tiny_group():
    X, y = people(1500)
    X.loc[y[y == "yes"].index[:3], "race"] = "undisclosed"
    model = fit(r.EveryGroup(r.recall(), at_least=0.2), X, y, sensitive_columns="race")
    assert b"undisclosed" not in pickle.dumps(model) and len(model.constraint_report().rows) == 4


@pytest.mark.parametrize(
    ("rule", "depends"),
    [
        (r.DemographicParity(min_ratio=0.8), True),
        (r.EqualOpportunity(0.1), True),
        (r.recall() >= 0.7, True),
        (r.pr_auc() >= 0.5, True),
        (r.DemographicParity(0.1), False),
        (r.EqualizedOdds(0.1), False),
        (r.recall() + r.true_negative_rate() >= 1.2, False),
        (r.recall(pos_label="hired") >= 0.7, False),
    ],
    ids=repr,
)
def test_pos_label_is_needed_just_when_the_result_depends_on_it(rule, depends):
    X, y = people(600)
    named = y.map({"yes": "hired", "no": "rejected"})
    base = LogisticRegression().fit(X[["postcode"]], named)
    calls = (
        lambda: fit(rule, X, named, sensitive_columns="sex"),
        lambda: metrics.audit(base, X, named, rule, sensitive_columns="sex"),
    )
    for call in calls:
        if depends:
            with pytest.raises(ValueError, match="pos_label"):
                call()
        else:
            call()


@pytest.mark.parametrize(
    "labels", [(0, 1), (-1, 1), (False, True), ("no", "Yes"), ("FALSE", "true")], ids=str
)
def test_obvious_labels_need_no_pos_label(labels):
    truth, predicted = np.array(labels)[[1, 1, 1, 0]], np.array(labels)[[1, 1, 0, 0]]
    assert metrics.rate_value(r.recall(), truth, predicted) == pytest.approx(2 / 3)
