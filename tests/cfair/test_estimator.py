import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from fairlearn.metrics import equalized_odds_difference
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from skfairopt import CFairClassifier, RateConstrainedClassifier
from skfairopt.rates import EqualizedOdds

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts one class")


class WithGroups(CFairClassifier):
    """scikit-learn's checks pass no groups, so this alternates the rows of each class between two."""

    def _outcomes(self, sensitive, labels, weights):
        ranks = pd.Series(labels).groupby([labels, weights > 0]).cumcount().to_numpy()
        return super()._outcomes(type(sensitive)(sensitive.table, features=ranks % 2), labels, weights)


@pytest.mark.parametrize("estimator", [CFairClassifier("mlp"), WithGroups(mu=1.0)], ids=["mlp", "cfair"])
def test_scikit_learn_checks(estimator):
    reason = "A stochastic learner sees repeated rows in other batches than weighted ones."
    expected = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    estimator.set_params(max_epochs=4, batch_size=32, learning_rate=0.02)
    check_estimator(estimator, expected_failed_checks=expected, on_skip=None)


def test_outputs_are_the_weighted_means_of_the_snapshots(people, fitted):
    X, _ = people(50, seed=1)
    x = fitted.preprocessing_.transform(fitted.preprocessing_.read(X, ""))[:].double().numpy()
    codes, chances = [], []
    for snapshot in fitted.snapshots_:
        (w1, b1), (w2, b2), (w3, b3) = [
            (w.numpy().T, b.numpy().T) for w, b in snapshot.encoder + snapshot.head
        ]
        codes.append(np.tanh(np.maximum(x @ w1 + b1, 0) @ w2 + b2))
        odds = np.exp(codes[-1] @ w3 + b3)
        chances.append(odds / odds.sum(axis=1, keepdims=True))
    assert fitted.snapshot_weights_.sum() == pytest.approx(1)
    np.testing.assert_allclose(fitted.transform(X), np.tensordot(fitted.snapshot_weights_, codes, 1))
    np.testing.assert_allclose(fitted.predict_proba(X), np.tensordot(fitted.snapshot_weights_, chances, 1))


def test_history_ends_with_the_gap_of_predict(people, fitted, quick):
    X, y = people(4000)
    single = quick(n_snapshots=1).fit(X, y)
    for model, key in ((fitted, "mixture_equalized_odds_gap"), (single, "equalized_odds_gap")):
        gap = equalized_odds_difference(y == "mid", model.predict(X) == "mid", sensitive_features=X["group"])
        assert model.history_[-1, key] == pytest.approx(gap, abs=2e-3)
    assert fitted.history_[-1, "adversary_loss"] == pytest.approx(np.log(2), abs=0.02)
    assert len(fitted.history_[:, "balanced_error"]) == fitted.n_iter_


def test_predictions_need_no_groups_and_ignore_order_and_batch(people, fitted):
    X, _ = people(700, seed=1)
    expected = fitted.predict_proba(X)
    np.testing.assert_array_equal(fitted.predict_proba(X[["zone", "skill", "score"]]), expected)
    np.testing.assert_allclose(fitted.predict_proba(X[::-1])[::-1], expected, atol=1e-12)
    np.testing.assert_allclose(fitted.predict_proba(X[650:651]), expected[650:651], atol=1e-12)


def test_groups_arrive_either_way(people, quick):
    X, y = people(400)
    expected = quick().fit(X, y).predict_proba(X)
    given = quick(sensitive_columns=None).fit(X.drop(columns="group"), y, sensitive_features=X["group"])
    np.testing.assert_array_equal(given.predict_proba(X), expected)
    np.testing.assert_array_equal(quick(sensitive_columns=3).fit(X, y).predict_proba(X), expected)
    seeing = quick(use_sensitive=True).fit(X, y)
    assert not np.allclose(seeing.predict_proba(X.assign(group="a")), seeing.predict_proba(X))


def test_it_feeds_a_pipeline_in_a_search_with_routed_groups(people, quick):
    X, y = people(600)
    pipeline = make_pipeline(quick(sensitive_columns=None, n_components=2), LogisticRegression())
    search = GridSearchCV(pipeline.set_output(transform="pandas"), {"cfairclassifier__mu": [0, 1]}, cv=2)
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X.drop(columns="group"), y, sensitive_features=X["group"])
    assert search.cv_results_["mean_test_score"].min() > 0.7
    assert search.best_estimator_[-1].feature_names_in_.tolist() == ["cfairclassifier0", "cfairclassifier1"]


@pytest.mark.parametrize("route", ["column", "preprocessor", "step parameter", "metadata"])
def test_groups_reach_a_constrained_classifier_behind_it(people, quick, route):
    X, y = people(600)
    bounded = RateConstrainedClassifier(constraints=[EqualizedOdds(max_gap=0.02)], random_state=0)
    encoder, groups = quick(mu=0), {}
    if route == "column":
        encoder = make_column_transformer(
            (encoder, list(X)), ("passthrough", ["group"]), verbose_feature_names_out=False
        ).set_output(transform="pandas")
        bounded.set_params(sensitive_columns="group")
    elif route == "preprocessor":
        bounded.set_params(preprocessor=encoder, sensitive_columns="group")
        encoder = "passthrough"
    else:
        prefix = "" if route == "metadata" else "rateconstrainedclassifier__"
        groups = {f"{prefix}sensitive_features": X["group"]}
    with sklearn.config_context(enable_metadata_routing=route == "metadata"):
        predicted = make_pipeline(encoder, bounded).fit(X, y, **groups).predict(X)
    assert equalized_odds_difference(y == "mid", predicted == "mid", sensitive_features=X["group"]) <= 0.02
    assert np.mean(predicted == y) > 0.6


def test_a_seed_fixes_the_result_and_globals_are_untouched(people, quick):
    X, y = people(300)
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    first, again, other = (quick(random_state=seed).fit(X, y).transform(X) for seed in (0, 0, None))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all() and before[2] == torch.get_num_threads()


def test_rows_of_weight_zero_are_left_out(people, quick):
    X, y = people(400)
    weighted = quick().fit(X, y, sample_weight=np.arange(400) < 300)
    np.testing.assert_array_equal(weighted.transform(X), quick().fit(X[:300], y[:300]).transform(X))


def test_a_group_may_lack_a_class(people, quick):
    X, y = people(600, n_groups=3)
    y[X["group"] == "c"] = "low"
    last = quick(batch_size=8, max_epochs=1, mu=1).fit(X, y).history_[-1]
    assert last["error"] < 0.35 and np.isfinite([last["equalized_odds_gap"], last["adversary_loss"]]).all()


@pytest.mark.parametrize(
    "mess",
    [
        lambda X: X.convert_dtypes(),
        lambda X: X.astype({"zone": "category", "group": "category", "skill": str}),
        lambda X: X.assign(constant=1, empty=np.nan, row_id=np.arange(len(X))),
        lambda X: X.set_axis(np.zeros(len(X), dtype=int)),
        lambda X: pytest.importorskip("polars").DataFrame(X.to_dict("list")),
    ],
    ids=["nullable", "text", "useless columns", "repeated index", "polars"],
)
def test_messy_data_gives_the_clean_result(people, quick, mess):
    X, y = people(300)
    messy = quick().fit(mess(X), y.to_numpy()).predict_proba(mess(X))
    np.testing.assert_allclose(messy, quick().fit(X, y).predict_proba(X), atol=1e-5)


def test_gaps_unseen_categories_and_a_custom_preprocessor(people, quick, fitted):
    X, y = people(300)
    assert np.isfinite(fitted.predict_proba(X.assign(zone="east", skill=np.nan))).all()
    scale = make_column_transformer((StandardScaler(), ["score", "skill"]))
    assert quick(preprocessor=scale, mu=1).fit(X, y).score(X, y) > 0.75


def test_wide_sparse_input_stays_sparse(quick):
    rng = np.random.default_rng(0)
    y, group = rng.integers(2, size=(2, 2000))
    words = np.c_[y, rng.integers(2, 20_000, 2000)].ravel()
    X = sparse.csr_array((np.ones(4000), (np.arange(2000).repeat(2), words)), shape=(2000, 20_000))
    model = quick(sensitive_columns=None, max_epochs=4, batch_size=200)
    model.fit(X[:1500], y[:1500], sensitive_features=group[:1500])
    assert model.preprocessing_.transform(model.preprocessing_.read(X, ""))[:2].is_sparse
    assert model.score(X[1500:], y[1500:]) > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitive_columns": None}, "needs groups"),
        ({"sensitive_columns": "gender"}, "Unknown column"),
        ({"variant": "CFair"}, "variant must be one of"),
        ({"mu": -1}, "mu"),
        ({"mu": np.nan}, "mu"),
        ({"max_epochs": 0}, "max_epochs"),
        ({"batch_size": "large"}, "batch_size"),
        ({"hidden_layer_sizes": (8, 0)}, "hidden_layer_sizes"),
        ({"warmup": 2}, "warmup"),
        ({"validation_fraction": 1}, "validation_fraction"),
        ({"optimizer": "adam"}, "optimizer"),
        ({"learning_rate": 1e4}, "diverged"),
        ({"learning_rate": 1e30}, "diverged"),
    ],
)
def test_a_failed_fit_names_the_cause_and_leaves_nothing(people, quick, options, message):
    X, y = people(200)
    model = quick(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_groups_that_cannot_be_compared_are_refused(people, quick):
    X, y = people(4000)
    with pytest.raises(ValueError, match="only one group"):
        quick().fit(X.assign(group="a"), y)
    with pytest.raises(ValueError, match="not the label"):
        quick().fit(X.assign(group=y), y)
    with pytest.raises(ValueError, match="limit is 10000"):
        quick().fit(X.assign(group=[f"g{i % 500}" for i in range(4000)]), np.arange(4000) % 21)


def test_a_constant_model_warns(people, quick):
    X, _ = people(400)
    with pytest.warns(ConvergenceWarning, match="one class"):
        quick(variant="cfair-eo").fit(X, np.arange(400) < 20)


def test_a_saved_model_is_small_and_private(people, quick):
    X, y = people(3000)
    X.loc[0, ["zone", "score"]] = "Baker Street", 61.23456789
    model = quick().fit(X, y)
    saved = pickle.dumps(model)
    assert len(saved) < 60_000
    assert not any(
        s in saved for s in (b"Baker", np.float64(61.23456789).tobytes(), b"torch", b"skfairopt._")
    )


def test_as_a_preprocessor_it_never_reads_a_hidden_column(people, quick):
    X, y = people(400)
    plain = RateConstrainedClassifier(max_epochs=2, random_state=0)
    for rows, column in ((X, "group"), (X.to_numpy(), 3)):
        encoder = quick(sensitive_columns=column)
        model = plain.set_params(preprocessor=encoder, sensitive_columns=column).fit(rows, y)
        np.testing.assert_array_equal(model.predict_proba(rows), model.predict_proba(X.assign(group="a")))
    with pytest.raises(ValueError, match="use_sensitive"):
        plain.set_params(preprocessor__use_sensitive=True).fit(X, y)
    with pytest.raises(ValueError, match=r"not shown the columns \['group'\]"):
        plain.set_params(preprocessor=make_pipeline(quick())).fit(X, y)
