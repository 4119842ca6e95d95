"""With few rows, or few positives, the defaults must do about as well on new rows as simple rules."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from skfairopt import RateConstrainedClassifier
from skfairopt import rates as r
from skfairopt.exceptions import InfeasibleError


def table(n, shift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 8))
    return X, (1.5 * X[:, 0] + X[:, 1] - X[:, 2] + rng.logistic(size=n) > shift).astype(int)


RARE, NEW_RARE = table(4000, shift=6.5), table(30_000, shift=6.5, seed=1)  # 1% are positive
SMALL, NEW_SMALL = table(200), table(10_000, seed=1)


def fit(constraints, rows, **params):
    return RateConstrainedClassifier(constraints, random_state=0, **params).fit(*rows)


@pytest.mark.parametrize(
    "params",
    [{}, {"randomized": True}, {"base_estimator": HistGradientBoostingClassifier(max_iter=15)}],
    ids=str,
)
def test_a_recall_floor_on_rare_positives_carries_over(params):
    model = fit(r.recall() >= 0.9, RARE, margin=0, **params)
    X, y = NEW_RARE
    predicted = model.predict(X, random_state=0)
    assert model.constraint_report(*RARE).met
    assert metrics.recall_score(y, predicted) > 0.75
    assert predicted.mean() < 0.4


def test_a_false_positive_cap_on_a_small_table_carries_over():
    X, y = NEW_SMALL
    predicted = fit(r.false_positive_rate() <= 0.02, SMALL, objective=1 - r.recall()).predict(X)
    assert predicted[y == 0].mean() < 0.06
    assert predicted[y == 1].mean() > 0.15


def test_training_for_pr_auc_on_rare_positives_keeps_up_with_logistic_regression():
    X, y = NEW_RARE
    tables = (table(4000, shift=6.5, seed=seed) for seed in (0, 2, 3))
    pairs = [(fit(None, rows, objective=1 - r.pr_auc()), LogisticRegression().fit(*rows)) for rows in tables]
    precisions = [
        [metrics.average_precision_score(y, m.predict_proba(X)[:, 1]) for m in pair] for pair in pairs
    ]
    ours, theirs = np.mean(precisions, axis=0)
    assert ours > 0.75 * theirs


def test_bounds_that_only_memorising_meets_are_refused():
    # The best possible classifier has a recall and a precision of about 0.79.
    rules = [r.recall() >= 0.87, r.precision() >= 0.87]
    with pytest.raises(InfeasibleError, match="misses the bound"):
        fit(rules, SMALL)
    with pytest.raises(InfeasibleError, match="only by memorising"):
        fit(
            rules,
            SMALL,
            base_estimator=KNeighborsClassifier(3, weights="distance"),
            module=r.Network(0, 100.0),
        )


def test_a_straight_boundary_costs_little_against_logistic_regression():
    rows, (X, y) = table(3000), table(60_000, seed=1)
    assert fit(None, rows).score(X, y) > LogisticRegression().fit(*rows).score(X, y) - 0.003
