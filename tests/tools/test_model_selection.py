import pickle

import numpy as np
import pytest
import sklearn
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, precision_score, recall_score
from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_val_predict
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from skfairopt import CFairClassifier
from skfairopt.exceptions import InfeasibleError
from skfairopt.metrics import rate_scorer
from skfairopt.model_selection import BestFeasible, tradeoff_curve, under_constraints
from skfairopt.rates import DemographicParity, precision, recall

RESULTS = {
    "params": [{"C": c} for c in range(5)],
    "split0_test_score": [0.9, np.nan, 0.8, 0.7, 0.99],
    "split1_test_score": [0.9, 0.99, 0.8, 0.7, 0.99],
    "split0_test_gap": [0.20, 0.0, 0.02, 0.04, 0.0],
    "split1_test_gap": [0.10, 0.0, 0.07, 0.05, np.nan],
}


def test_the_rule_rejects_misses_failed_folds_and_undefined_rates():
    rule = pickle.loads(pickle.dumps(BestFeasible(at_most={"gap": 0.05})))
    assert rule(RESULTS) == 2
    assert rule.feasible(RESULTS).tolist() == [False, False, True, True, False]
    assert rule.set_params(across="every")(RESULTS) == 3
    assert BestFeasible(at_least={"gap": 0.1})(RESULTS) == 0
    with pytest.raises(InfeasibleError, match=r"2 had a fold.*\{'C': 3\}, misses gap <= 0.01 by 0.04"):
        BestFeasible(at_most={"gap": 0.01}, across="every")(RESULTS)
    with pytest.raises(ValueError, match="no score named 'gpa'"):
        BestFeasible(at_most={"gpa": 0.01})(RESULTS)


def test_a_search_takes_the_most_accurate_candidate_that_holds(quick, train, test):
    grid = {"constraints__max_gap": [0.5, 0.08, 0.0001]}
    search = GridSearchCV(
        quick(), grid, cv=2, **under_constraints([DemographicParity(0.15), recall() >= 0.3])
    )
    search = pickle.loads(pickle.dumps(search.fit(*train)))
    assert search.best_params_ == {"constraints__max_gap": 0.08}
    assert search.cv_results_["mean_test_score"][0] > search.cv_results_["mean_test_score"][1]
    assert search.cv_results_["mean_test_slack_0"][0] < 0
    assert search.score(*test) == pytest.approx(search.best_estimator_.score(*test))


def test_an_expression_as_the_score(fair, test):
    X, y = test
    scores = under_constraints(precision() >= 0.5, scoring=recall(), pos_label="no")["scoring"](fair, X, y)
    assert scores["score"] == pytest.approx(recall_score(y, fair.predict(X), pos_label="no"))
    assert scores["slack"] == pytest.approx(precision_score(y, fair.predict(X), pos_label="no") - 0.5)


def test_a_constant_model_does_not_count_as_fair(train):
    X, y, sex = train[0][["skill"]].fillna(0), train[1], train[0]["sex"]
    grid = {"model": [DummyClassifier(), LogisticRegression()]}
    with sklearn.config_context(enable_metadata_routing=True):
        rules = under_constraints(DemographicParity(0.2), scoring="balanced_accuracy")
        search = GridSearchCV(Pipeline([("model", DummyClassifier())]), grid, cv=2, **rules)
        search.fit(X, y, sensitive_features=sex)
        assert search.refit.feasible(search.cv_results_).tolist() == [False, True]
        assert search.score(X, y, sensitive_features=sex) == balanced_accuracy_score(y, search.predict(X))
        with pytest.raises(InfeasibleError, match="None of the 2"):
            search.set_params(**under_constraints(DemographicParity(0.001))).fit(X, y, sensitive_features=sex)


def test_the_curve_is_that_of_pooled_held_out_predictions(plain, train):
    X, y = train
    weights, name = X["age"].to_numpy() / 40, "logisticregression__C"
    options = {"param_name": name, "sensitive_columns": "sex", "sample_weight": weights, "cv": 3}
    curve = tradeoff_curve(plain, X, y, [1, 0.01], **options).set_index([name, "constraint"])
    for C in (1, 0.01):
        model, params = (
            sklearn.clone(plain).set_params(**{name: C}),
            {"logisticregression__sample_weight": weights},
        )
        predicted = cross_val_predict(model, X, y, cv=3, params=params)
        row = curve.loc[(C, "EqualizedOdds gap")]
        assert row["error"] == pytest.approx(np.average(predicted != y, weights=weights))
        rows = {"sensitive_features": X["sex"], "sample_weight": weights}
        assert row["value"] == pytest.approx(
            equalized_odds_difference(y == "yes", predicted == "yes", **rows)
        )
        assert row["error_low"] < row["error"] < row["error_high"] and row["low"] < row["value"] < row["high"]


def test_rows_held_out_twice_or_never(plain, train):
    X, y = train
    split = next(ShuffleSplit(random_state=0).split(X))
    options = {"param_name": "logisticregression__C", "constraints": recall() >= 0.5}
    once, twice = (tradeoff_curve(plain, X, y, [1], cv=[split] * times, **options) for times in (1, 2))
    model = sklearn.clone(plain).fit(X.iloc[split[0]], y.iloc[split[0]])
    assert once["error"][0] == pytest.approx(1 - model.score(X.iloc[split[1]], y.iloc[split[1]]))
    assert once.equals(twice)


def test_a_path_is_as_good_as_separate_fits(quick, test, capsys):
    X, y = test
    bounds, model = [0.02, 0.4], quick(max_epochs="auto")
    path = tradeoff_curve(model, X, y, bounds, cv=2, verbose=1)
    assert "2/2" in capsys.readouterr().err
    apart = tradeoff_curve(model, X, y, bounds, cv=2, warm_start=False)
    assert path["constraints__max_gap"].tolist() == bounds and not hasattr(model, "classes_")
    assert path["error"][0] > path["error"][1] and path["value"][0] < path["value"][1]
    assert path["error"].tolist() == pytest.approx(apart["error"].tolist(), abs=0.01)
    assert (path["value"] < np.array(bounds) + 0.03).all()
    predicted = cross_val_predict(model.set_params(constraints__max_gap=0.02), X, y, cv=2) == "yes"
    gap = demographic_parity_difference(y == "yes", predicted, sensitive_features=X["sex"])
    assert apart["value"][0] == pytest.approx(gap)


@pytest.mark.parametrize("piped", [False, True])
def test_an_infeasible_bound_leaves_a_hole(quick, train, piped):
    model = quick([recall() >= 0.9, precision() >= 0.5])
    name = "constraints__1__bound"
    with pytest.raises(ValueError, match="Give param_name"):
        tradeoff_curve(model, *train, [0.5])
    if piped:
        model, name = Pipeline([("same", FunctionTransformer()), ("m", model)]), f"m__{name}"
    with pytest.warns(FitFailedWarning, match="0.99"):
        curve = tradeoff_curve(model, *train, [0.99, 0.5], param_name=name, cv=2)
    assert curve["constraint"].tolist() == ["recall()", "precision()"] * 2
    assert curve["infeasible_folds"].tolist() == [2, 2, 0, 0]
    assert curve["error"].isna().tolist() == [True, True, False, False]


def test_the_weight_of_an_adversary(train):
    X, y = train
    model = CFairClassifier(random_state=0)
    options = {"param_name": "mu", "sensitive_features": X["sex"], "cv": 2}
    curve = tradeoff_curve(model, X.drop(columns="sex"), y, [0, 20], **options)
    free, held = curve[curve["constraint"] == "EqualizedOdds gap"]["value"]
    assert held < free / 2


def test_a_search_with_a_dict_of_scorers_scores_by_the_rules_key(quick, train, test):
    scoring = {"gap": rate_scorer("demographic_parity_difference"), "balanced": "balanced_accuracy"}
    rule = BestFeasible("balanced", at_least={"gap": -0.3})
    search = GridSearchCV(quick(), {"max_epochs": [4]}, cv=2, scoring=scoring, refit=rule).fit(*train)
    X, y = test
    assert pickle.loads(pickle.dumps(search)).score(X, y) == balanced_accuracy_score(y, search.predict(X))


@pytest.mark.parametrize("routed", [False, True])
def test_the_groups_of_a_curve_reach_an_earlier_step(train, routed):
    X, y = train
    pipeline = Pipeline(
        [("fair", CFairClassifier(max_epochs=4, random_state=0)), ("m", LogisticRegression())]
    )
    options = {"param_range": [20], "param_name": "fair__mu", "cv": 2}
    with sklearn.config_context(enable_metadata_routing=routed):
        apart = tradeoff_curve(pipeline, X.drop(columns="sex"), y, sensitive_features=X["sex"], **options)
    pipeline.set_params(fair__sensitive_columns="sex")
    assert apart.equals(tradeoff_curve(pipeline, X, y, sensitive_columns="sex", **options))
