import pickle

import fairlearn.metrics as theirs
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_score, recall_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate
from sklearn.svm import LinearSVC

from skfairopt import metrics
from skfairopt.metrics import rate_scorer, rate_value
from skfairopt.rates import DemographicParity, churn, error_rate, f_score, recall, roc_auc

NAMES = [name for name in metrics.__all__ if name.endswith(("_difference", "_ratio")) and name[:5] != "rate_"]


def rows(seed, n_classes=2, n=300):
    rng = np.random.default_rng(seed)
    y, groups = rng.integers(n_classes, size=n), rng.integers(3, size=n)
    predicted = np.where(rng.random(n) < 0.5 + 0.1 * groups, y, rng.integers(n_classes, size=n))
    return y, predicted, groups, rng.integers(1, 5, size=n)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("method", ["between_groups", "to_overall"])
def test_agrees_with_fairlearn_whatever_the_labels_are_called(name, method):
    y, predicted, groups, weights = rows(len(name))
    options = {"sensitive_features": groups, "method": method, "sample_weight": weights}
    on_precision = theirs.make_derived_metric(metric=precision_score, transform=name.rpartition("_")[2])
    expected = (on_precision if "predictive" in name else getattr(theirs, name))(y, predicted, **options)
    ours = pickle.loads(pickle.dumps(getattr(metrics, name)))
    assert 0 < expected < 1
    assert ours(y, predicted, **options) == pytest.approx(expected)
    for labels, positive in ((["no", "yes"], None), (["stay", "leave"], "leave"), ([False, True], None)):
        labels = np.array(labels)
        assert ours(labels[y], labels[predicted], pos_label=positive, **options) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["equalized_odds_difference", "equalized_odds_ratio"])
def test_crossed_groups_and_the_mean_of_two_rates(name):
    y, predicted, groups, other = rows(0, n=900)
    features = pd.DataFrame({"a": groups, "b": other > 2})
    expected = getattr(theirs, name)(y, predicted, sensitive_features=features, agg="mean")
    for given in (features, features.to_numpy(int), pl.DataFrame(features.to_dict("list"))):
        found = getattr(metrics, name)(pl.Series(y), list(predicted), sensitive_features=given, agg="mean")
        assert found == pytest.approx(expected)


def test_several_classes_give_the_worst_and_weights_are_repeats():
    y, predicted, groups, weights = rows(1, n_classes=4)
    recalls = [recall_score(y[groups == g], predicted[groups == g], average=None) for g in range(3)]
    gaps, gap = np.ptp(recalls, axis=0), metrics.equal_opportunity_difference
    assert gap(y, predicted, sensitive_features=groups) == pytest.approx(gaps.max())
    assert gap(y, predicted, sensitive_features=groups, pos_label=2) == pytest.approx(gaps[2])
    repeated = gap(y.repeat(weights), predicted.repeat(weights), sensitive_features=groups.repeat(weights))
    assert gap(y, predicted, sensitive_features=groups, sample_weight=weights) == pytest.approx(repeated)


def test_expressions():
    y, predicted, groups, age = rows(2)
    X, first = pd.DataFrame({"g": groups, "age": age, "old": 1 - y}), groups == 0
    found = rate_value(
        recall(group=0) - recall(where={"age": (3, None)}), y, predicted, X=X, sensitive_columns="g"
    )
    assert found == pytest.approx(
        recall_score(y[first], predicted[first]) - predicted[(age >= 3) & (y == 1)].mean()
    )
    assert rate_value(churn("old"), y, predicted, X=X) == pytest.approx(np.mean(predicted == y))
    assert rate_value(roc_auc(), y, predicted, y_score=age + y) == pytest.approx(roc_auc_score(y, age + y))
    f1 = [f1_score(y[groups == g], predicted[groups == g]) for g in range(3)]
    options = {"sensitive_features": groups}
    assert metrics.rate_difference(f_score(), y, predicted, **options) == pytest.approx(np.ptp(f1))
    assert metrics.rate_ratio(f_score(), y, predicted, **options) == pytest.approx(min(f1) / max(f1))


def test_what_is_undefined_is_nan_and_what_is_wrong_raises():
    gap = metrics.equal_opportunity_difference
    assert np.isnan(gap([1, 1, 0], [1, 0, 0], sensitive_features=[*"aab"]))
    assert np.isnan(gap([1, 1, 0], [1, 0, 0], sensitive_features=[*"aaa"]))
    assert np.isnan(gap([0, 0], [0, 0], sensitive_features=[*"ab"]))
    assert gap([1, 1], [1, 1], sensitive_features=[*"ab"]) == 0
    for y, predicted, groups, cause in [
        (["no", "yes"], [0, 1], "ab", "mix text and numbers"),
        ([0, 1], [0.2, 0.9], "ab", "continuous"),
        ([0, 1], [0, np.nan], "ab", "NaN"),
        ([0, 1], [0], "ab", "inconsistent"),
        ([0, 1], [0, 1], "aA", "case"),
    ]:
        with pytest.raises(ValueError, match=cause):
            gap(y, predicted, sensitive_features=[*groups])


def test_scorers_find_groups_and_point_the_right_way(plain, fair, test):
    X, y = test
    for model, options in ((plain, {"sensitive_columns": "sex"}), (fair, {})):
        predicted = model.predict(X[model.feature_names_in_]) == "yes"
        gap = theirs.demographic_parity_difference(y == "yes", predicted, sensitive_features=X["sex"])
        ratio = theirs.demographic_parity_ratio(y == "yes", predicted, sensitive_features=X["sex"])
        for metric, expected in [
            (metrics.demographic_parity_difference, -gap),
            ("demographic_parity_ratio", ratio),
            (DemographicParity(0.1), 0.1 - gap),
            (error_rate(), -np.mean(predicted != (y == "yes"))),
            (recall(), recall_score(y == "yes", predicted)),
        ]:
            scorer = pickle.loads(pickle.dumps(rate_scorer(metric, **options)))
            assert scorer(model, X, y) == pytest.approx(expected)
    with pytest.raises(ValueError, match="greater_is_better"):
        rate_scorer(recall() - error_rate())
    with pytest.raises(ValueError, match="equalized_odds_ratio"):
        rate_scorer("equalised_odds")
    with pytest.raises(TypeError, match="regressor"):
        rate_scorer(recall())(DummyRegressor().fit(X, X["age"]), X, X["age"])


def test_ranking_scorer_takes_a_decision_function(train):
    X, y = train[0][["postcode"]], train[1]
    model = LinearSVC().fit(X, y)
    assert rate_scorer(roc_auc())(model, X, y) == pytest.approx(roc_auc_score(y, model.decision_function(X)))


def test_groups_and_weights_are_routed_without_requests(train):
    X, y, sex = train[0][["skill", "postcode"]].fillna(0).to_numpy(), train[1] == "yes", train[0]["sex"]
    weights, folds = train[0]["age"].to_numpy(), list(StratifiedKFold(2).split(X, y))
    scoring = {"gap": rate_scorer("equalized_odds_difference")}
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=False)
        params = {"sensitive_features": sex, "sample_weight": weights}
        result = cross_validate(model, X, y, cv=folds, scoring=scoring, params=params, return_estimator=True)
    for (_, held), model, score in zip(folds, result["estimator"], result["test_gap"], strict=True):
        options = {"sensitive_features": sex[held], "sample_weight": weights[held]}
        assert -score == pytest.approx(
            theirs.equalized_odds_difference(y[held], model.predict(X[held]), **options)
        )


@pytest.mark.filterwarnings("error")
def test_a_weighted_search_weighs_the_scores_without_routing(train):
    X, y, weights = train[0][["skill"]].fillna(0), train[1], train[0]["age"].to_numpy() ** 2 / 1000
    scoring = {"ours": rate_scorer(error_rate()), "theirs": "accuracy"}
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, scoring=scoring, refit=False, cv=2)
    results = search.fit(X, y, sample_weight=weights).cv_results_
    assert 1 + results["mean_test_ours"] == pytest.approx(results["mean_test_theirs"])
