"""Bounds must be earned: they should carry over to rows that the model never saw."""

import fairlearn.metrics as fm
import numpy as np
import pytest
from people import people
from scipy.stats import binom
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from skfairopt import RateConstrainedClassifier, datasets
from skfairopt import rates as r
from skfairopt._measure.bounds import Spread
from skfairopt._measure.counts import clopper_pearson
from skfairopt._measure.formulas import Formula, Measured
from skfairopt.exceptions import InfeasibleError
from skfairopt.rates._decide.confidence import worst_excess

X, y = people(3000)
NEW_X, NEW_Y = people(30_000, seed=1)
PARITY = r.DemographicParity(max_gap=0.03)


def fit(constraints, X=X, y=y, **params):
    params = {"sensitive_columns": "sex", "random_state": 0, "max_epochs": 20, **params}
    return RateConstrainedClassifier(constraints, **params).fit(X, y)


def gap(model, X, y, metric=fm.demographic_parity_difference):
    return metric(y == "yes", model.predict(X) == "yes", sensitive_features=X.sex)


def pipeline(classifier):
    columns = make_column_transformer(
        (OneHotEncoder(), ["job"]), ("passthrough", ["skill", "postcode", "income"])
    )
    return make_pipeline(columns, classifier)


@pytest.mark.parametrize(
    "base",
    [
        HistGradientBoostingClassifier(max_iter=20, max_depth=3),
        LinearSVC(),
        pipeline(RandomForestClassifier(10)),
        FrozenEstimator(pipeline(HistGradientBoostingClassifier(max_iter=20)).fit(*people(3000, seed=2))),
    ],
    ids=["boosting", "no probabilities", "memorising pipeline", "frozen"],
)
def test_a_head_on_a_base_estimator(base):
    model = fit(PARITY, base_estimator=base)
    assert gap(model, X, y) <= 0.03
    assert gap(model, NEW_X[:8000], NEW_Y[:8000]) < 0.07
    assert 0.74 < model.score(X, y) < model.score(NEW_X, NEW_Y) + 0.03
    assert (model.predict(X[:50]) == model.predict(X)[:50]).all()


def test_noise_columns_are_not_used_to_memorise():
    def noisy(features):
        return features.assign(
            **{
                f"n{j}": np.random.default_rng([j, len(features)]).normal(size=len(features))
                for j in range(60)
            }
        )

    hired = noisy(NEW_X[:5000])[NEW_Y[:5000] == "yes"]
    parts = slice(0, 500), slice(500, 1000), slice(1000, 1500)
    models = [fit(r.recall() >= 0.9, noisy(X[rows]), y[rows], max_epochs="auto") for rows in parts]
    assert np.mean([model.predict(hired) == "yes" for model in models]) > 0.85


@pytest.mark.parametrize("n_groups", [2, 20])
def test_the_game_settles_when_the_inputs_give_the_groups_away(n_groups):
    rng = np.random.default_rng(0)
    groups, features = rng.integers(n_groups, size=20_000), rng.normal(size=(20_000, 20))
    features[:, 5:] += rng.normal(size=(n_groups, 15))[groups]
    features[:, 0] += np.linspace(-0.6, 0.6, n_groups)[groups]
    scores = features[:, :4].sum(axis=1)
    labels = scores + rng.logistic(size=20_000) > 0
    model = RateConstrainedClassifier(r.DemographicParity(max_gap=0.05), random_state=0)
    model.fit(features, labels, sensitive_features=groups)
    # The best rule that knows the groups cuts each at its median.
    best = scores > np.array([np.median(scores[groups == group]) for group in range(n_groups)])[groups]
    assert model.score(features, labels) > np.mean(best == labels) - 0.012
    assert model.history_[-1, "max_violation"] < 0.03


@pytest.mark.parametrize("randomized", [False, True])
def test_with_confidence_several_bounds_and_ratios_hold_on_the_population(randomized):
    rules = [r.DemographicParity(min_ratio=0.7), r.precision() >= 0.65, r.recall() >= 0.5]
    model = fit(rules, *people(6000, seed=3), confidence=0.95, randomized=randomized)
    assert model.constraint_report(NEW_X, NEW_Y).met
    assert model.score(NEW_X, NEW_Y) > 0.74


def test_too_few_rows_for_confidence_says_how_many_are_needed():
    with pytest.raises(InfeasibleError, match=r"needs roughly \d{2,3},000 rows, and there are 3,000"):
        fit(PARITY, confidence=0.95)


def test_the_tested_rows_take_no_part_in_training():
    class Witness(LogisticRegression):
        def fit(self, X, y):
            seen.append(len(y))
            return super().fit(X, y)

    seen = []
    fit(r.recall() >= 0.5, confidence=0.9, base_estimator=Witness())
    assert max(seen) == pytest.approx(0.7 * len(X), rel=0.05)


@pytest.mark.parametrize(("n", "rate"), [(20, 0.1), (50, 0.5), (200, 0.97)])
def test_the_limits_fail_no_more_often_than_they_claim(n, rate):
    from scipy.stats import binom

    hits = np.arange(n + 1)
    low, high = clopper_pearson(hits / n, np.full(n + 1, n), 0.05)
    chances = binom.pmf(hits, n, rate)
    assert max(chances[low > rate].sum(), chances[high < rate].sum()) <= 0.05
    assert chances[(low > rate) | (high < rate)].sum() > 0.01


def test_adult(data_folder):
    adult = datasets.load_adult(data_folder)
    features, labels, train = adult.data, adult.target == ">50K", adult.train
    model = fit(r.EqualizedOdds(max_gap=0.02), features[train], labels[train], max_epochs="auto")
    predicted = model.predict(features[train])
    assert (
        fm.equalized_odds_difference(labels[train], predicted, sensitive_features=features.sex[train]) <= 0.02
    )
    assert 1 - model.score(features[~train], labels[~train]) <= 0.143


def test_communities_is_not_memorised(data_folder):
    communities = datasets.load_communities(data_folder)
    features = communities.data.assign(racepctblack=communities.data.racepctblack > 0.23)
    gaps = []
    for seed in range(4):
        X, new, y, truth = train_test_split(
            features, communities.target > 0.28, test_size=0.3, random_state=seed
        )
        model = fit(r.EqualizedOdds(0.05), X, y, sensitive_columns="racepctblack", max_epochs="auto")
        gaps.append(
            fm.equalized_odds_difference(truth, model.predict(new), sensitive_features=new.racepctblack)
        )
    assert np.mean(gaps) < 0.17


@pytest.mark.parametrize("relation, bound", [("<=", 0.6), (">=", 0.3)])
def test_by_enumeration_a_parity_on_its_bound_rarely_passes_the_test(relation, bound):
    check, sizes = Spread("", 0, [Formula({0: 1.0}), Formula({1: 1.0})], relation, bound), np.array([14, 20])
    counts = np.array(list(np.ndindex(*sizes + 1)))
    passes = [worst_excess(check, Measured(hits / sizes), sizes, 0.1) <= 0 for hits in counts]
    larger = np.linspace(check.allowance, 1, 50)
    rates = np.column_stack([larger, check.slope * larger - check.allowance])
    chances = binom.pmf(counts, sizes, np.vstack([rates, rates[:, ::-1]])[:, None]).prod(axis=2) @ passes
    assert 0.01 < chances.max() <= 0.1
