"""What `fit` returns meets its bounds, as scikit-learn and fairlearn measure them."""

import pickle

import fairlearn.metrics as fm
import numpy as np
import pandas as pd
import pytest
from people import people
from sklearn import metrics
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from skfairopt import Bands, Pool, RateConstrainedClassifier
from skfairopt import rates as r
from skfairopt.exceptions import InfeasibleError, InfeasibleWarning

X, y = people()
TRUTH = (y == "yes").to_numpy()


def fit(constraints, X=X, y=y, fit_params=None, **params):
    params = {"sensitive_columns": "sex", "random_state": 0, "max_epochs": 40, **params}
    return RateConstrainedClassifier(constraints, **params).fit(X, y, **fit_params or {})


def by_group(metric, predicted, groups, **options):
    return fm.MetricFrame(
        metrics=metric, y_true=TRUTH, y_pred=predicted, sensitive_features=groups, **options
    )


@pytest.mark.parametrize(
    ("kind", "audited"),
    [
        (r.DemographicParity, [fm.selection_rate]),
        (r.EqualOpportunity, [fm.true_positive_rate]),
        (r.PredictiveEquality, [fm.false_positive_rate]),
        (r.EqualizedOdds, [fm.true_positive_rate, fm.false_positive_rate]),
        (r.AccuracyParity, [metrics.accuracy_score]),
        (r.PredictiveParity, [metrics.precision_score]),
    ],
)
def test_named_gaps(kind, audited):
    model = fit(kind(max_gap=0.01), margin=0)
    predicted = model.predict(X.drop(columns="sex")) == "yes"
    gaps = [by_group(metric, predicted, X.sex).difference() for metric in audited]
    assert max(gaps) <= 0.01
    assert (predicted == TRUTH).mean() > 0.74
    np.testing.assert_allclose(model.constraint_report(X, y).to_frame()["value"], gaps, atol=1e-12)


def test_four_fifths_rule_by_sex_and_by_age_band_separately():
    rules = [r.DemographicParity(min_ratio=0.8, by=by) for by in ("sex", Bands("age", [30, 50]))]
    predicted = fit(rules, sensitive_columns=None).predict(X.drop(columns=["sex", "age"])) == "yes"
    for groups in (X.sex, np.digitize(X.age, [30, 50])):
        assert fm.demographic_parity_ratio(TRUTH, predicted, sensitive_features=groups) >= 0.8


def test_many_crossed_groups():
    columns = ["sex", "race", Bands("age", [45])]
    predicted = fit(r.DemographicParity(max_gap=0.05), sensitive_columns=columns).predict(X) == "yes"
    assert (
        by_group(fm.selection_rate, predicted, X[["sex", "race"]].assign(old=X.age >= 45)).difference()
        <= 0.05
    )
    assert (predicted == TRUTH).mean() > 0.72


def test_a_stratum_a_floor_in_every_group_and_algebra():
    rules = [
        r.DemographicParity(max_gap=0.02, where={"age": (None, 40)}),
        r.EveryGroup(r.recall(), at_least=0.8, by="race"),
        r.false_positive_rate(group="female") >= r.false_positive_rate(group="male") / 2 + 0.05,
    ]
    predicted = fit(rules).predict(X) == "yes"
    young = X.age <= 40
    assert np.ptp(pd.Series(predicted)[young].groupby(X.sex).mean()) <= 0.02
    assert by_group(metrics.recall_score, predicted, X.race).group_min() >= 0.8
    alarms = by_group(fm.false_positive_rate, predicted, X.sex).by_group
    assert alarms["female"] >= alarms["male"] / 2 + 0.05


def test_weights_and_pos_label():
    weights = np.where(X.age < 30, 5.0, 1.0) * (X.age != 50)
    rules = [r.recall() >= 0.95, r.DemographicParity(max_gap=0.02)]
    predicted = fit(rules, pos_label="no", fit_params={"sample_weight": weights}).predict(X)
    assert metrics.recall_score(y, predicted, pos_label="no", sample_weight=weights) >= 0.95
    options = {"sample_params": {"sample_weight": weights}}
    assert by_group(fm.selection_rate, predicted == "yes", X.sex, **options).difference() <= 0.02


def test_a_randomised_mixture_holds_in_expectation():
    model = fit(r.EqualizedOdds(max_gap=0.0001), randomized=True)
    chances = model.predict_proba(X)[:, 1]
    for label in (True, False):
        assert np.ptp(pd.Series(chances)[label == TRUTH].groupby(X.sex).mean()) <= 0.0001
    assert 1 < len(model.snapshots_) <= 5  # one more than its four inequalities
    np.testing.assert_allclose(chances, model.snapshot_weights_ @ model.snapshot_proba(X).argmax(axis=2))
    row = int(np.abs(chances - 0.5).argmin())
    copies = X.iloc[[row] * 4000]
    assert (model.predict(copies, random_state=0) == "yes").mean() == pytest.approx(chances[row], abs=0.03)
    assert (model.predict(copies) != model.predict(copies)).any()
    assert (model.predict(copies, random_state=1) == model.predict(copies, random_state=1)).all()


@pytest.mark.parametrize("selection", ["best", "shrink"])
def test_deterministic_selections(selection):
    model = fit(r.DemographicParity(max_gap=0.03), selection=selection)
    mean = np.tensordot(model.snapshot_weights_, model.snapshot_proba(X), 1)
    np.testing.assert_allclose(model.predict_proba(X), mean)
    assert len(model.snapshots_) <= 2
    assert by_group(fm.selection_rate, mean[:, 1] > 0.5, X.sex).difference() <= 0.03


def test_best_recall_at_a_precision_floor_matches_a_tuned_threshold():
    model = fit(r.precision() >= 0.7, objective=1 - r.recall(), margin=0)
    assert metrics.precision_score(y, model.predict(X), pos_label="yes") >= 0.7
    new_X, new_y = people(20_000, seed=1)
    truth, predicted = new_y == "yes", model.predict(new_X) == "yes"
    reached = metrics.precision_score(truth, predicted)
    plain = fit(None)
    on_seen, _, thresholds = metrics.precision_recall_curve(TRUTH, plain.predict_proba(X)[:, 1])
    scores = plain.predict_proba(new_X)[:, 1]
    assert reached >= metrics.precision_score(truth, scores >= thresholds[np.argmax(on_seen >= 0.7)]) - 0.01
    precisions, recalls, _ = metrics.precision_recall_curve(truth, scores)
    assert metrics.recall_score(truth, predicted) >= recalls[precisions >= reached].max() - 0.015


def test_an_f_score_objective_beats_the_plain_model_on_rare_labels():
    def rare_labels(X, y):
        return (y == "yes") & (X.age < 35) & (np.random.default_rng(0).random(len(X)) < 0.5)

    new_X, new_y = people(20_000, seed=1)
    models = (fit(None, y=rare_labels(X, y), objective=goal) for goal in (-r.f_score(2), None))
    tuned, plain = (metrics.fbeta_score(rare_labels(new_X, new_y), m.predict(new_X), beta=2) for m in models)
    assert tuned > plain + 0.2


def test_a_worst_group_objective():
    goal = r.upper_bound(r.false_negative_rate(), r.false_positive_rate(), by="sex")

    new_X, new_y = people(20_000, seed=1)

    def worst(model):
        return (model.predict(new_X) != new_y).groupby([new_X.sex, new_y]).mean().max()

    tables = people(), people(seed=2), people(seed=4)
    assert (
        np.mean([worst(fit(None, *rows)) - worst(fit(None, *rows, objective=goal)) for rows in tables]) > 0.07
    )


@pytest.mark.parametrize("metric", [r.precision_at_recall(0.9), r.recall_at_precision(0.9)], ids=repr)
def test_predict_runs_at_the_objectives_operating_point(metric):
    model, (new_X, new_y) = (
        fit(None, *people(6000), objective=-metric, max_epochs="auto", margin=0),
        people(20_000, seed=1),
    )
    truth, predicted = new_y == "yes", model.predict(new_X) == "yes"
    pair = [metrics.recall_score(truth, predicted), metrics.precision_score(truth, predicted)]
    held, gained = pair if metric.name == "precision_at_recall" else pair[::-1]
    assert held == pytest.approx(0.9, abs=0.015)
    assert gained > 0.3


def test_ranking_metrics_are_reported_as_scikit_learn_computes_them():
    rules = [
        r.roc_auc() >= 0.85,
        r.pr_auc(4, include_threshold=False) >= 0.75,
        r.recall_at_precision(0.8) >= 0.5,
        r.precision_at_recall(0.8) >= 0.6,
        r.inverse_precision_at_recall(0.8) <= 2,
    ]
    model = fit(rules)
    scores = model.predict_proba(X)[:, 1]
    precisions, recalls, _ = metrics.precision_recall_curve(TRUTH, scores)
    best = precisions[recalls >= 0.8].max()
    areas = [metrics.roc_auc_score(TRUTH, scores), metrics.average_precision_score(TRUTH, scores)]
    expected = [*areas, recalls[precisions >= 0.8].max(), best, 1 / best]
    np.testing.assert_allclose(model.constraint_report(X, y).to_frame()["value"], expected)


def test_multiclass_parity_holds_for_every_class():
    features, labels = make_blobs(1200, centers=3, cluster_std=2.0, random_state=0)
    group = np.random.default_rng(0).random(1200) < 0.35 + 0.15 * labels
    rules = [r.DemographicParity(max_gap=0.03), r.recall(pos_label=[0, 2]) >= 0.9]
    model = fit(rules, np.column_stack([features, group]), labels, sensitive_columns=2, use_sensitive=True)
    predicted = model.predict(np.column_stack([features, group]))
    assert np.ptp(pd.crosstab(group, predicted, normalize="index").to_numpy(), axis=0).max() <= 0.03
    assert metrics.recall_score(labels != 1, predicted != 1) >= 0.9
    assert (predicted == labels).mean() > 0.6


def test_churn_against_a_frozen_model_in_a_search_and_against_a_column():
    old = LogisticRegression().fit(X[["postcode", "income"]], y)
    before = old.predict(X[["postcode", "income"]])
    model = RateConstrainedClassifier(r.churn(FrozenEstimator(old)) <= 0.1, max_epochs=30, random_state=0)
    search = GridSearchCV(model, {"constraints__bound": [0.05, 0.15]}, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"constraints__bound": 0.15}
    assert 0.1 < (search.predict(X) != before).mean() <= 0.15
    assert (fit(r.churn("old") <= 0.05, X.assign(old=before)).predict(X) != before).mean() <= 0.05


def test_an_impossible_pair_raises_with_the_closest_model():
    rules = [r.recall() >= 0.95, r.false_positive_rate() <= 0.02]
    model = RateConstrainedClassifier(rules, max_epochs=10, random_state=0)
    with pytest.raises(InfeasibleError, match=r"(recall|rate)\(\) .* misses the bound") as caught:
        model.fit(X, y)
    assert not hasattr(model, "classes_")
    closest = pickle.loads(pickle.dumps(caught.value)).model
    assert not closest.feasible_
    assert not closest.constraint_report(X, y).met
    with pytest.warns(InfeasibleWarning):
        assert not model.set_params(on_infeasible="warn").fit(X, y).feasible_


def test_predicting_nothing_does_not_meet_a_precision_floor():
    with pytest.raises(InfeasibleError):
        fit([r.precision() >= 0.5, r.positive_prediction_rate() <= 0], max_epochs=10)


def test_a_constant_is_no_solution_unless_it_was_asked_for():
    only_sex = pd.DataFrame({"proxy": X.sex, "sex": X.sex})
    with pytest.raises(InfeasibleError, match=r"nearly constant|misses"):
        fit(r.DemographicParity(max_gap=0.01), only_sex, (X.sex == "male") ^ (X.age < 22))
    with pytest.raises(InfeasibleError, match="nearly constant"):
        fit(r.recall() >= 1, X[["job", "race", "sex"]])
    flagged = fit([r.positive_prediction_rate() <= 0.01, r.DemographicParity(max_gap=0.005)]).predict(X)
    assert 0.002 < (flagged == "yes").mean() <= 0.01


def test_a_group_too_small_for_the_bound_is_named_and_can_be_pooled():
    few = X.assign(
        race=X.race.mask(X.index.isin([*y[y == "yes"].index[:1], *y[y == "no"].index[:1]]), "tiny")
    )
    with pytest.raises(InfeasibleError, match=r"group tiny rests on 1.*Pool"):
        fit(r.EqualizedOdds(max_gap=0.01), few, sensitive_columns="race", max_epochs=10)
    pooled = fit(r.EqualizedOdds(max_gap=0.05), few, sensitive_columns=Pool("race", ["tiny"], into="c"))
    assert set(pooled.constraint_report(few, y).to_frame(details=True)["group"]) == {"a", "b", "c"}


def test_a_report_counts_the_flagged_rows_behind_a_precision():
    model = fit(r.precision() >= 0.8)
    assert model.constraint_report(X, y).to_frame()["rows"].item() == (model.predict(X) == "yes").sum()


def test_a_group_spelled_almost_like_one_in_the_data_is_refused():
    with pytest.raises(ValueError, match="case or spacing"):
        fit(r.recall(group="Female") >= 0.5)


def test_a_tight_cap_on_churn_is_reached():
    earlier = np.where((X.skill > 0.5) | (X.age > 62), "yes", "no")
    model = fit(r.churn("earlier") <= 0.005, X.assign(earlier=earlier), max_epochs="auto")
    assert np.mean(model.predict(X) != earlier) <= 0.005
    with pytest.raises(TypeError, match="column of X"):
        r.churn(earlier)


def test_a_report_names_an_earlier_model_briefly_and_lines_up():
    earlier = FrozenEstimator(fit(None))
    report = fit(r.churn(earlier) <= 0.2).constraint_report(X, y)
    assert report.rows[0]["constraint"] == "churn(FrozenEstimator(RateConstrainedClassifier)) <= 0.2"
    assert "Classifier)) &lt;= 0.2" in report.to_html()
    heading, row = repr(report).splitlines()[:2]
    assert len(heading) == len(row)


def test_rows_given_as_dicts_are_refused():
    with pytest.raises(TypeError, match=r"pandas\.DataFrame"):
        fit(None).predict(X[:2].to_dict("records"))
