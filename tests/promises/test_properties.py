"""Seeded properties. Those of enforcement and duality gaps are with the tests of `ocbnn` and `l2o`."""

import numpy as np
import pandas as pd
import pytest
from ocbnn.quick import unmixed
from promises.models import KINDS, make, output, rows_for

from skfairopt import RateConstrainedClassifier, metrics
from skfairopt import rates as r

pytestmark = unmixed

# Each rate as two tests of a row: whether it counts, and whether it is a hit. A row has `actual` and
# `predicted`, which say whether the class is positive, and `right`, whether the two classes are equal.
DEFINITIONS = {
    r.positive_prediction_rate: (lambda row: True, lambda row: row.predicted),
    r.negative_prediction_rate: (lambda row: True, lambda row: not row.predicted),
    r.accuracy_rate: (lambda row: True, lambda row: row.right),
    r.error_rate: (lambda row: True, lambda row: not row.right),
    r.recall: (lambda row: row.actual, lambda row: row.predicted),
    r.false_negative_rate: (lambda row: row.actual, lambda row: not row.predicted),
    r.false_positive_rate: (lambda row: not row.actual, lambda row: row.predicted),
    r.true_negative_rate: (lambda row: not row.actual, lambda row: not row.predicted),
    r.precision: (lambda row: row.predicted, lambda row: row.actual),
    r.true_positive_proportion: (lambda row: True, lambda row: row.actual and row.predicted),
    r.false_negative_proportion: (lambda row: True, lambda row: row.actual and not row.predicted),
    r.false_positive_proportion: (lambda row: True, lambda row: not row.actual and row.predicted),
    r.true_negative_proportion: (lambda row: True, lambda row: not row.actual and not row.predicted),
}


def judged_rows(X, y, predictions, positive):
    actual, predicted = np.isin(y, positive), np.isin(predictions, positive)
    return list(X.assign(actual=actual, predicted=predicted, right=y == predictions).itertuples())


def counted(rate, rows, group=None):
    counts, is_hit = DEFINITIONS[rate]
    rows = [row for row in rows if counts(row) and group in (None, row.group)]
    total = sum(row.weight for row in rows)
    return sum(row.weight for row in rows if is_hit(row)) / total if total else np.nan


@pytest.mark.parametrize("seed", range(8))
def test_rates_equal_a_count_of_the_rows_and_weights_are_repeats(seed):
    rng = np.random.default_rng(seed)
    n_rows, classes = rng.choice([12, 40, 150]), np.array(list("pqrs")[: 2 + seed % 3])
    X = pd.DataFrame(
        {
            "x": rng.random(n_rows),
            "group": rng.choice(list("abc"), n_rows),
            "weight": rng.integers(4, size=n_rows),
        }
    )
    y, predictions = rng.choice(classes, (2, n_rows))
    y[: len(classes)], X.loc[: len(classes), "weight"] = classes, 1
    positive, cut = rng.permutation(classes)[: rng.integers(1, len(classes))].tolist(), rng.uniform(0.3, 1)
    rows = judged_rows(X, y, predictions, positive)
    options = {"sensitive_columns": "group", "pos_label": positive}
    copies = rng.permutation(np.repeat(np.arange(n_rows), X["weight"]))
    weighted = {"y_true": y, "y_pred": predictions, "X": X, "sample_weight": X["weight"]}
    repeated = {"y_true": y[copies], "y_pred": predictions[copies], "X": X.iloc[copies]}
    for rate in DEFINITIONS:
        within = counted(rate, [row for row in rows if row.x <= cut], "a")
        by_group = [counted(rate, rows, group) for group in set(X["group"].iloc[copies])]
        for data in (weighted, repeated):
            found = [
                metrics.rate_value(2 * rate() - rate("a", {"x": (None, cut)}), **data, **options),
                metrics.rate_difference(rate(), **data, **options),
            ]
            expected = [2 * counted(rate, rows) - within, np.ptp(by_group)]
            np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=rate.__name__)


@pytest.mark.parametrize("seed", range(10))
def test_what_fit_returns_is_feasible(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_groups = rng.integers(1000, 1500), rng.integers(2, 4)
    group, x = rng.integers(n_groups, size=n_rows), rng.normal(size=(n_rows, 2))
    X = pd.DataFrame({"a": x[:, 0], "b": x[:, 1] + group, "group": group})
    y = (2 * x[:, 0] + group + rng.logistic(size=n_rows) > rng.uniform(0, 2)).astype(int)
    weights = rng.integers(4, size=n_rows) if seed % 2 else np.ones(n_rows)
    equal = rng.choice([r.positive_prediction_rate, r.recall, r.false_positive_rate, r.accuracy_rate])
    floored = rng.choice([r.recall, r.precision, r.true_negative_rate])
    gap, floor, positive = rng.uniform(0.02, 0.08), rng.uniform(0.7, 0.9), rng.integers(2)
    model = RateConstrainedClassifier(
        [r.Parity(equal(), gap), floored() >= floor],
        sensitive_columns="group",
        pos_label=positive,
        game=["lagrangian", "proxy-lagrangian", "external-regret"][seed % 3],
        max_epochs=15,
        random_state=seed,
    ).fit(X, y, sample_weight=weights)
    predictions = model.predict(X)
    rows = judged_rows(X.assign(weight=weights), y, predictions, [positive])
    assert np.ptp([counted(equal, rows, group) for group in range(n_groups)]) <= gap + 1e-9
    assert counted(floored, rows) >= floor - 1e-9
    assert 0.02 < predictions.mean() < 0.98


@pytest.mark.parametrize("kind", KINDS)
def test_a_prediction_ignores_row_order_and_batch_size(kind, fitted):
    model, X = fitted(kind), pd.DataFrame(rows_for(kind, 40 if kind == "solver" else 1500, seed=2)[0])
    order = np.random.default_rng(0).permutation(len(X))
    batches = np.split(order, [1, 2, 5, 22])
    found = np.vstack([output(model, X.iloc[batch]) for batch in batches])
    np.testing.assert_allclose(found, output(model, X)[order], atol=1e-6)


@pytest.mark.parametrize("names", [(False, True), (-1, 7), ("bad", "good")], ids=str)
@pytest.mark.parametrize("kind", ["rates", "cfair", "classifier"])
def test_a_prediction_ignores_the_names_of_the_labels(kind, names, fitted):
    (X, y), renamed = rows_for(kind), dict(zip(["no", "yes"], names, strict=True))
    model = make(kind).set_params(**({"constraints__classes": [names[0]]} if kind == "classifier" else {}))
    model.set_params(**({"pos_label": names[1]} if kind == "rates" else {})).fit(X, y.map(renamed))
    np.testing.assert_array_equal(model.predict_proba(X), fitted(kind).predict_proba(X))
    assert model.predict(X).tolist() == [renamed[label] for label in fitted(kind).predict(X)]
