"""The promises that every estimator makes."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import torch
from people import people
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_moons
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, EpochScoring, LRScheduler

from skfairopt import Bands, RateConstrainedClassifier
from skfairopt import rates as r

X, y = people(600)


def model(**params):
    params = {"sensitive_columns": "sex", "max_epochs": 15, "random_state": 0, **params}
    return RateConstrainedClassifier(params.pop("constraints", r.DemographicParity(max_gap=0.05)), **params)


def gap(predicted, groups=X.sex):
    return np.ptp(pd.Series(predicted == "yes").groupby(np.asarray(groups)).mean())


class Small(torch.nn.Module):
    def __init__(self, n_features, n_outputs, width=8):
        super().__init__()
        layers = [torch.nn.Linear(n_features, width), torch.nn.Dropout(0.1), torch.nn.ReLU()]
        self.layers = torch.nn.Sequential(*layers, torch.nn.Linear(width, n_outputs))

    def forward(self, x):
        return self.layers(x)


class AlternatingGroups(RateConstrainedClassifier):
    """Invents groups, so that scikit-learn's checks run with a constraint active."""

    def fit(self, X, y, sample_weight=None):
        n_rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super().fit(X, y, sample_weight, np.arange(n_rows) // 3 % 2)


QUICK = {"max_epochs": 20, "learning_rate": 0.05}
STOCHASTIC = "Weights and repeated rows give different folds and batches."


@pytest.mark.filterwarnings("ignore::skfairopt.exceptions.InfeasibleWarning")
@parametrize_with_checks(
    [
        RateConstrainedClassifier(**QUICK),
        AlternatingGroups(r.DemographicParity(0.5), on_infeasible="warn", **QUICK),
    ],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": STOCHASTIC,
        "check_sample_weight_equivalence_on_sparse_data": STOCHASTIC,
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_without_constraints_it_learns_a_curved_boundary():
    features, labels = make_moons(1000, noise=0.2, random_state=0)
    fitted = RateConstrainedClassifier(random_state=0).fit(features[:300], labels[:300])
    assert fitted.score(features[300:], labels[300:]) > 0.94


@pytest.mark.parametrize(
    "written",
    [
        "EqualizedOdds(max_gap=0.02, by='sex')",
        "recall(group='female') >= 0.8 * (recall() - 0.1)",
        "1 - f_score(2, where={'age': (None, 30)}) <= 0.4",
        "upper_bound(error_rate(), by='race') <= 0.3",
        "EveryGroup(rate=precision(), at_least=0.6)",
    ],
)
def test_constraints_print_clone_and_pickle_as_written(written):
    constraint = eval(written, vars(r))
    assert repr(pickle.loads(pickle.dumps(clone(constraint)))) == written
    with pytest.raises(TypeError, match="no truth value"):
        bool(constraint)


def test_a_search_reaches_constraints_and_modules():
    grid = {"constraints__1__bound": [0.8], "constraints__0__max_gap": [0.04], "module__width": [3, 5]}
    estimator = model(constraints=[r.DemographicParity(0.5), r.recall() >= 0.1], module=Small, max_epochs=50)
    best = GridSearchCV(estimator, grid, cv=2, error_score="raise").fit(X, y).best_estimator_
    assert gap(best.predict(X)) <= 0.04
    assert (best.predict(X)[y == "yes"] == "yes").mean() >= 0.8
    assert best.snapshots_[0].module.layers[0].out_features == best.get_params()["module__width"]
    assert estimator.module is Small and estimator.constraints[1].bound == 0.1


def test_parallel_search_equals_serial():
    grid = {"constraints__max_gap": [0.02, 0.2]}
    serial, parallel = (GridSearchCV(model(), grid, cv=2, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert serial.cv_results_["mean_test_score"].tolist() == parallel.cv_results_["mean_test_score"].tolist()


@pytest.mark.parametrize("routing", [False, True])
def test_groups_arrive_either_way(routing):
    expected = cross_val_score(model(), X, y, cv=2)
    pipeline = make_pipeline(FunctionTransformer(), model(sensitive_columns=None))
    key = "sensitive_features" if routing else "rateconstrainedclassifier__sensitive_features"
    with sklearn.config_context(enable_metadata_routing=routing):
        found = cross_val_score(pipeline, X.drop(columns="sex"), y, cv=2, params={key: X.sex})
        assert cross_val_score(model(), X, y, cv=2).tolist() == expected.tolist()
    assert found.tolist() == expected.tolist()


def test_sensitive_columns_are_inputs_only_on_request():
    swapped = X.assign(sex=X.sex[::-1].to_numpy())
    blind, aware = model().fit(X, y), model(use_sensitive=True).fit(X, y)
    assert (blind.predict_proba(X) == blind.predict_proba(swapped)).all()
    assert (aware.predict(X) != aware.predict(swapped)).any()


def test_the_result_ignores_container_column_order_label_names_and_batch():
    fitted = model().fit(X, y)
    expected = fitted.predict_proba(X)
    renamed = model().fit(pl.from_pandas(X), (y == "yes").astype("Int64"))
    np.testing.assert_allclose(renamed.predict_proba(X.iloc[::-1, ::-1])[::-1], expected, atol=1e-12)
    singly = [fitted.predict_proba(X.iloc[[row]])[0] for row in range(20)]
    np.testing.assert_allclose(singly, expected[:20], atol=1e-12)


@pytest.mark.parametrize("module", [None, Small])
def test_a_seed_fixes_the_result_and_globals_are_left_alone(module):
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    first, second, other = (
        model(module=module, random_state=s).fit(X, y).predict_proba(X) for s in (0, 0, None)
    )
    assert (first == second).all() and (first != other).any()
    assert torch.equal(torch.get_rng_state(), before[0]) and (np.random.get_state()[1] == before[1]).all()
    assert torch.get_num_threads() == before[2]


def test_a_module_instance_is_copied():
    module = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    weights = copy.deepcopy(module.state_dict())
    numbers = make_column_transformer((StandardScaler(), ["income", "postcode"]))
    fitted = model(module=module, preprocessor=numbers, max_epochs=40).fit(X, y)
    assert gap(pickle.loads(pickle.dumps(fitted)).predict(X)) <= 0.05
    torch.testing.assert_close(module.state_dict(), weights)


def test_the_bound_holds_on_predict_behind_a_cross_fitted_encoder():
    encoder = make_column_transformer((TargetEncoder(), ["job", "age"]), (SimpleImputer(), ["skill"]))
    assert gap(model(preprocessor=encoder).fit(X, y).predict(X)) <= 0.05


def test_wide_sparse_input():
    words = sparse.random_array((len(X), 3000), density=0.002, random_state=0)
    signal = sparse.csr_array(np.column_stack([X.skill > 0.3, X.job == "smith"]).astype(float))
    matrix = sparse.hstack([signal, words]).tocsr()
    predicted = (
        model(sensitive_columns=None, max_epochs=40).fit(matrix, y, sensitive_features=X.sex).predict(matrix)
    )
    assert gap(predicted) <= 0.05
    assert (predicted == y).mean() > 0.7


def test_skorch_callbacks_and_an_early_stop_keep_the_bound(tmp_path):
    callbacks = [
        EpochScoring("accuracy", lower_is_better=False),
        LRScheduler("StepLR", step_size=2),
        Checkpoint(dirname=tmp_path),
        EarlyStopping(patience=2, threshold=0.2, load_best=True),
    ]
    fitted = model(callbacks=callbacks, validation_fraction=0.2).fit(X, y)
    assert len(fitted.history_) < 15
    assert fitted.history_[-1, "valid_loss"] == pytest.approx(fitted.history_[-1, "train_loss"], abs=0.15)
    assert 0.5 < fitted.history_[-1, "accuracy"] < 1
    assert gap(fitted.predict(X)) <= 0.05


def test_history_has_violations_and_multipliers():
    history = (
        model(constraints=[r.DemographicParity(0.02), r.recall() >= 0.01], max_epochs=100).fit(X, y).history_
    )
    violations, multipliers = np.array(history[:, "violations"]), np.array(history[:, "multipliers"])
    assert violations[:, 0].max() > 0.05 > abs(violations[-10:, 0].mean())
    assert multipliers[-1, 0] > 0 == multipliers[-1, 1]


def test_ctrl_c_propagates_and_leaves_no_model():
    class Interrupt(Callback):
        def on_batch_end(self, net, **kwargs):
            raise KeyboardInterrupt

    estimator = model().fit(X, y)
    with pytest.raises(KeyboardInterrupt):
        estimator.set_params(callbacks=[Interrupt()]).fit(X, y)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_the_report_escapes_names_and_never_counts_undefined_as_met():
    named = X.assign(sex=X.sex.replace("male", "<b>male</b>"))
    fitted = model(constraints=r.EqualOpportunity(0.1)).fit(named, y)
    report = fitted.constraint_report(named, y)
    assert "<b>male</b>" in str(report) and "<b>" not in report._repr_html_()
    row = report.to_frame().iloc[0]
    assert row["low"] <= row["value"] <= 0.1 < row["high"] and row["rows"] == (y == "yes").sum()
    rows = (X.sex == "male") | (y == "no")
    assert fitted.constraint_report(named[rows], y[rows]).rows[0]["verdict"] == "too few rows to tell"
    assert not fitted.constraint_report(named[rows], y[rows]).met


SHUFFLED = X.sex.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({"sensitive_columns": "gender"}, {}, "Unknown column 'gender'.*preprocessor="),
        ({"sensitive_columns": None}, {}, "Groups are needed"),
        ({"sensitive_columns": "age"}, {}, r"looks continuous.*Bands\('age'"),
        ({"sensitive_columns": Bands("age", [50, 30])}, {}, "increasing edges"),
        ({"sensitive_columns": "income"}, {"X": X.assign(income=X.income.astype(str))}, "looks continuous"),
        ({"constraints": r.recall(group="woman") >= 0.5}, {}, "Unknown group 'woman'.*female"),
        ({"constraints": r.recall(where={"job": "spy"}) >= 0.5}, {}, "No rows have 'job' equal to 'spy'"),
        ({"constraints": r.recall(where={"age": (200, None)}) >= 0.5}, {}, "undefined: it has no rows"),
        ({"constraints": r.EqualOpportunity(0.1)}, {"y": y.mask(X.sex == "female", "no")}, "group female"),
        ({"constraints": r.DemographicParity()}, {}, "needs a bound"),
        ({"constraints": r.DemographicParity(max_gap=5)}, {}, "between 0 and 1"),
        ({"constraints": r.lower_bound(r.recall()) <= 0.5}, {}, "only maximised"),
        ({"constraints": r.recall() >= 0.5}, {"y": X.race}, "pos_label"),
        ({"pos_label": "maybe"}, {}, "not one of the classes"),
        ({}, {"X": X.assign(sex=X.sex.mask(X.age == 30))}, "missing values"),
        ({}, {"X": X.assign(sex=X.sex.mask(X.age == 30, "Male "))}, "differ only in case"),
        ({}, {"X": X.assign(income=X.income.mask(X.age == 30, np.inf))}, "'income' contains infinity"),
        ({}, {"y": ["no"] * len(X)}, "one class"),
        ({"sensitive_columns": None}, {"sensitive_features": X.sex[1:]}, "has 599"),
        ({"sensitive_columns": None}, {"sensitive_features": SHUFFLED}, "index of sensitive_features"),
        ({"constraints": r.false_positive_rate() <= 5}, {}, "write 5% as 0.05"),
        ({"constraints": r.EveryGroup(r.recall(), at_least=80)}, {}, "write 5% as 0.05"),
        ({"constraints": r.RateConstraint(r.recall(), "=<", 0.3)}, {}, "relation must be one of"),
        ({"constraints": r.recall(weight="skill") >= 0.5}, {}, "weight='skill' must give finite numbers"),
        ({"constraints": r.recall(weight="income") >= 0.5, "confidence": 0.9}, {}, "no exact test"),
        ({"cluster_column": "skill"}, {}, "cluster column 'skill' has .* missing"),
        ({"margin": -1}, {}, "margin must be"),
        ({}, {"y": np.arange(600) // 5}, "120 classes; the limit is 100"),
        ({"game": "chess"}, {}, "game must be one of"),
    ],
)
def test_bad_input_is_refused_before_training(params, data, message):
    class NeverTrains(Callback):
        def on_train_begin(self, net, **kwargs):
            pytest.fail("training began")

    with pytest.raises(ValueError, match=message):
        model(callbacks=[NeverTrains()], **params).fit(**{"X": X, "y": y, **data})


@pytest.mark.gpu
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"game": "proxy-lagrangian"},
        {"game": "network", "sensitive_columns": ["sex", "race", Bands("age", [45])]},
        {"objective": -r.f_score(), "validation_fraction": 0.2},
        {"objective": -r.pr_auc(3, proxy="hinge")},
        {"module": Small},
    ],
    ids=str,
)
def test_a_gpu_fit_is_repeatable_and_as_good_as_the_cpus(params):
    features, labels = people(4000)
    first, second, cpu = (model(device=d, **params).fit(features, labels) for d in ("cuda", "cuda", "cpu"))
    assert (first.predict(features) == second.predict(features)).all()
    assert gap(first.predict(features), features.sex) <= 0.05
    assert first.score(features, labels) == pytest.approx(cpu.score(features, labels), abs=0.02)
    assert b"cuda" not in pickle.dumps(first.set_params(device="auto"))
