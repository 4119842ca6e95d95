import pickle
import sys
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate
from fairlearn.postprocessing import ThresholdOptimizer
from scipy.stats import binomtest
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, precision_score, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skfairopt import Bands
from skfairopt.metrics import audit
from skfairopt.rates import (
    DemographicParity,
    EqualOpportunity,
    accuracy_rate,
    positive_prediction_rate,
    recall,
)


def test_rates_gaps_counts_and_intervals(plain, test):
    X, y = test
    found = audit(plain, X, y, sensitive_columns="race")
    predicted = plain.predict(X[plain.feature_names_in_]) == "yes"
    measures = {
        "selection rate": selection_rate,
        "recall": recall_score,
        "false positive rate": false_positive_rate,
        "precision": precision_score,
        "accuracy": accuracy_score,
    }
    frame = MetricFrame(metrics=measures, y_true=y == "yes", y_pred=predicted, sensitive_features=X["race"])
    assert len(found.rates) == 15
    for row in found.rates.itertuples():
        assert row.value == pytest.approx(frame.by_group.loc[row.group, row.rate])
        among = {"recall": y == "yes", "false positive rate": y == "no", "precision": predicted}
        assert row.rows == np.sum((X["race"] == row.group) & among.get(row.rate, True))
        exact = binomtest(round(row.value * row.rows), row.rows).proportion_ci()
        assert (row.low, row.high) == pytest.approx(exact)
    assert found.gaps["gap"].tolist() == pytest.approx(frame.difference().tolist())
    assert found.gaps["ratio"].tolist() == pytest.approx(frame.ratio().tolist())
    assert found.verdict is None and not found
    same = audit(plain, pl.DataFrame(X.to_dict("list")), list(y), sensitive_features=X["race"].to_numpy())
    assert same.rates["value"].tolist() == found.rates["value"].tolist()


def test_three_verdicts(plain, test):
    X, y = test
    value = recall_score(y, plain.predict(X[plain.feature_names_in_]), pos_label="yes")
    bounds = [
        recall() >= value - 0.1,
        recall() >= value - 0.001,
        recall() >= value + 0.001,
        recall() >= value + 0.1,
    ]
    found = audit(plain, X, y, bounds)
    assert found.constraints["verdict"].tolist() == ["met", *["too few rows to tell"] * 2, "broken"]
    assert found.constraints["met_on_rows"].tolist() == [True, True, False, False]
    assert found.verdict == "broken" and "broken" in repr(pickle.loads(pickle.dumps(found)))
    assert audit(plain, X, y, bounds[0]) and not audit(plain, X, y, bounds[:2])
    no_positives = np.where(y == "no", X["race"], "a")
    undefined = audit(plain, X, y, EqualOpportunity(0.99), sensitive_features=no_positives)
    assert undefined.verdict == "too few rows to tell" and "undefined" in undefined.to_html()
    with pytest.raises(ValueError, match="Groups are needed"):
        audit(plain, X, y)


def test_own_constraints_are_read_behind_the_pipeline_and_given_ones_before_it(quick, train, test):
    def in_decades(X):
        return X.assign(age=X["age"] / 10).rename(columns={"sex": "s"})

    own = [DemographicParity(0.05), DemographicParity(0.2, by=Bands("age", [4]))]
    pipeline = make_pipeline(FunctionTransformer(in_decades), quick(own, sensitive_columns="s"))
    search = GridSearchCV(pipeline, {}, cv=[(np.arange(1000), np.arange(1000, 1500))]).fit(*train)
    X, y = test
    hired = X.assign(hired=search.predict(X) == "yes").groupby
    expected = [np.ptp(hired(key)["hired"].mean()) for key in ("sex", X["age"] >= 40)]
    given = [DemographicParity(0.05), DemographicParity(0.2, by=Bands("age", [40]))]
    for options in ({}, {"constraints": given}, {"sensitive_columns": "sex"}):
        found = audit(search, X, y, **options)
        assert found.constraints["value"].tolist() == pytest.approx(expected)
        assert found.rates["by"].nunique() == 2


def test_a_randomised_model_is_measured_in_expectation(quick, train, test):
    model = make_pipeline("passthrough", quick(randomized=True, pos_label="no").fit(*train))
    X, y = test
    chances = model.predict_proba(X)[:, 0]
    assert ((chances > 0) & (chances < 1)).any()
    found = audit(model, X, y, positive_prediction_rate() <= 0.9)
    assert found.constraints["value"][0] == pytest.approx(chances.mean(), abs=1e-12)


def test_texts_several_classes_and_a_predict_that_needs_groups(train):
    X, y = train
    texts = (X["job"] + " " + y).tolist()
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, X["race"])
    rates = audit(model, texts, X["race"], sensitive_features=X["sex"]).rates.set_index(["rate", "group"])
    share = np.mean(model.predict(texts)[X["sex"] == "male"] == "a")
    assert rates.loc[("selection rate of a", "male"), "value"] == pytest.approx(share)

    inputs, hired = X[["skill"]].fillna(0), (y == "yes").astype(int)
    thresholds = ThresholdOptimizer(estimator=LogisticRegression()).fit(
        inputs, hired, sensitive_features=X["sex"]
    )
    assert audit(thresholds, inputs, hired, DemographicParity(0.2), sensitive_features=X["sex"])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_stands_alone_and_names_stay_text(plain, test, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    X, y = test
    names = {"a": "<i>x</i>", "b": 'R&D "é" </table>', "c": "<!-- {level}"}
    X = X.assign(**{"<u>team": X["race"].map(names)})
    found = audit(
        plain, X, y, [DemographicParity(0.1), recall(group=names["a"]) >= 0.5], sensitive_columns="<u>team"
    )
    found.to_html(tmp_path / "audit.html", title="<em>Hiring")
    page = Page((tmp_path / "audit.html").read_text(encoding="utf-8"))
    assert {*names.values(), "<em>Hiring", "Rates by <u>team", f"{found.rates['value'][0]:.3f}"} <= set(
        page.texts
    )
    assert {"svg", "circle"} <= page.tags
    assert not page.tags & {"i", "u", "em", "script", "link", "img"} and not page.attributes & {"src", "href"}


def test_the_audit_names_its_groups_and_a_length_that_is_wrong(fair, test):
    X, y = test
    assert audit(fair, X, y, sensitive_columns=["sex", "race"]).facts["Groups"] == "sex × race"
    with pytest.raises(ValueError, match="X has 3000 rows and y has 5"):
        audit(fair, X, y[:5])


def test_weights_do_not_change_the_counts_of_rows(fair, test):
    X, y = test
    weighted = audit(fair, X, y, sample_weight=np.where(y == "yes", 5, 1))
    assert weighted.rates["rows"].equals(audit(fair, X, y).rates["rows"])


def test_the_page_says_when_the_rows_miss_a_bound_that_they_cannot_disprove():
    features, labels = np.arange(20.0)[:, None], np.arange(20) % 5 > 0
    model = DummyClassifier().fit(features, labels)
    found = audit(model, features, labels, accuracy_rate() >= 0.85)
    assert found.verdict == "too few rows to tell"
    assert "rows miss 1 of 1 bounds" in found.to_html()
