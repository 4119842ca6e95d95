import numpy as np
import pandas as pd
import pytest
from ocbnn.quick import classifier, regressor, unmixed
from sklearn.base import clone

from skfairopt.ocbnn import (
    HMC,
    SVGD,
    Allow,
    AmortizedPrior,
    Avoid,
    Barrier,
    Dirichlet,
    Forbid,
    NormalPrior,
    Target,
    TargetProbability,
)

pytestmark = unmixed
SHORT = HMC(n_warmup=6, n_draws=10, n_steps=10, warm_start=200)


def anywhere(rng, shape):
    """Inputs from tiny to absurd, some of them missing."""
    X = rng.normal(size=shape) * 10.0 ** rng.choice([-3, 0, 0, 0, 1, 4, 12, 30], size=shape)
    return np.where(rng.random(shape) < 0.05, np.nan, X)


def maybe_within(column, low, high):
    return np.isnan(column) | ((low <= column) & (column <= high))


@pytest.mark.parametrize("seed", range(6))
def test_every_regression_output_obeys_at_any_input(seed):
    rng = np.random.default_rng(seed)
    X, unit = rng.normal(size=(40, 3)), 10.0 ** rng.integers(-4, 6)
    a, b, c, d = np.sort(rng.normal(0, 2, 4)) * unit
    cut, start, stop = rng.normal(), *np.sort(rng.normal(size=2))
    rules = [Allow(y=(a, d), where={0: (cut, None)}), Forbid(y=(b, c), where={1: (start, stop)})]
    model = regressor(rules, activation=["rbf", "relu"][seed % 2]).fit(X, unit * (X.sum(axis=1) + 1))
    X = anywhere(rng, (300, 3))
    mean, std = model.predict(X, return_std=True)
    curves, draws = model.sample_y(X, 20, seed, noise=False), model.sample_y(X, 50, seed)
    outputs = np.c_[mean, model.predict_interval(X, 0.999), model.predict_interval(X, 0.1), curves, draws]
    assert np.isfinite(outputs).all()
    assert np.isfinite(std).all()
    assert maybe_within(outputs[maybe_within(X[:, 0], cut, np.inf)], a, d).all()
    assert not maybe_within(outputs[maybe_within(X[:, 1], start, stop)], b, c).any()
    assert model.constraint_report(X).met


@pytest.mark.parametrize("seed", range(4))
def test_forbidden_classes_have_no_chance_at_any_input(seed):
    rng = np.random.default_rng(seed)
    X, cut = rng.normal(size=(60, 2)), rng.normal()
    rules = [
        Forbid(classes=["a"], where={0: (cut, None)}),
        Allow(classes=["a", "b"], where=lambda X: X[:, 1] > 1),
    ]
    model = classifier(rules, activation=["rbf", "relu"][seed % 2]).fit(X, np.tile(list("abc"), 20))
    X = anywhere(rng, (300, 2))
    forbidden = np.c_[maybe_within(X[:, 0], cut, np.inf), np.zeros(300, bool), ~(X[:, 1] <= 1)]
    proba = model.predict_proba(X)
    assert not proba[forbidden].any()
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    labels = np.searchsorted(model.classes_, np.c_[model.predict(X), model.sample_y(X, 30, seed)])
    assert not np.take_along_axis(forbidden, labels, axis=1).any()
    raw = model.set_params(enforce=False).predict_proba(X) * ~forbidden
    sizeable = raw.sum(axis=1) > 1e-9
    np.testing.assert_allclose(
        proba[sizeable], (raw / raw.sum(axis=1)[:, None].clip(1e-9))[sizeable], atol=1e-9
    )


def test_the_enforced_distribution_is_the_raw_one_truncated(patients):
    X, dose, _ = patients
    model = regressor(Forbid(y=(7.8, 8.2)), noise=1.0).fit(X, dose)
    row = X.head(1).assign(weight=80)
    interval, (mean, std) = model.predict_interval(row, 0.8)[0], model.predict(row, return_std=True)
    density = model.log_predictive_density(pd.concat([row] * 2), [7, 8])
    raw = model.set_params(enforce=False).sample_y(row, 100_000, random_state=0)[0]
    kept = raw[(raw < 7.8) | (raw > 8.2)]
    np.testing.assert_allclose(interval, np.quantile(kept, [0.1, 0.9]), atol=0.03)
    assert std[0] == pytest.approx(kept.std(), rel=0.02)
    assert not 7.8 <= mean[0] <= 8.2
    expected = model.log_predictive_density(row, [7])[0] - np.log(len(kept) / len(raw))
    np.testing.assert_allclose(density, [expected, -np.inf], atol=0.01)


def test_ends_may_depend_on_the_input_and_regions_on_categories(patients):
    X, dose, _ = patients
    rule = Allow(y=(0, lambda X: X["weight"] / 20), where={"ward": ["east", "west"], "systolic": (None, 150)})
    model = regressor(rule).fit(X, dose)
    new = X.assign(ward=X["ward"].mask(X.index % 7 == 0))
    inside = (new["ward"] != "north") & (new["systolic"] <= 150)
    over = model.predict_interval(new)[:, 1] > new["weight"] / 20
    assert not over[inside].any()
    assert over[~inside].any()
    row = model.constraint_report(new, dose).rows[0]
    assert (row["rows"], row["violation"], row["data_violation"]) == (inside.sum(), 0, 1)
    assert model.predict(X.head(1).assign(weight=0, ward="east", systolic=100))[0] == 0
    with pytest.raises(ValueError, match="is NaN for some rows"):
        model.predict(new.assign(weight=np.nan))


def test_a_gap_counts_as_inside_only_in_a_column_that_the_function_reads(patients):
    X, _, decision = patients
    model = classifier(Forbid(classes="give drug", where=lambda X: X["systolic"] < 90)).fit(X, decision)
    assert not model.predict_proba(X.assign(systolic=np.nan))[:, 0].any()
    assert model.predict_proba(X.assign(weight=np.nan))[:, 0].all()


def test_a_rule_on_a_constant_column_is_enforced_without_bending_the_fit(patients):
    X, dose, _ = patients
    model = regressor(Allow(y=(0, 1), where={"age": (None, 12)})).fit(X.assign(age=40), dose)
    assert model.score(X.assign(age=40), dose) > 0.7
    assert model.predict(X.assign(age=5)).max() <= 1


def test_rules_name_one_of_several_outputs(patients):
    X, dose, _ = patients
    y = pd.DataFrame({"dose": dose, "rate": X["heart_rate"]})
    model = regressor(Allow(y=(None, 100), output="rate")).fit(X, y)
    assert model.predict_interval(X).shape == (120, 2, 2)
    assert model.sample_y(X, 5, 0)[:, 1].max() <= 100
    np.testing.assert_array_equal(
        model.log_predictive_density(X, y[["rate", "dose"]]) == -np.inf, y["rate"] > 100
    )


@pytest.mark.parametrize(
    "rules",
    [
        [Allow(y=(0, 1)), Forbid(y=(0, 1), where={"ward": "east"})],
        [Allow(y=(0, 1), where={"weight": (None, 500)}), Allow(y=(2, 3), where={"weight": (500, None)})],
        [Allow(y=(0, 1), where={"weight": (1, 1.001)}), Allow(y=(2, 3), where={"systolic": (300, 300)})],
        [
            Allow(y=(0, 2), where={"weight": (1, 2)}),
            Forbid(y=(0, 1), where={"systolic": (1, 2)}),
            Forbid(y=(1, 2), where={"ward": "west"}),
        ],
        [Allow(y=(lambda X: X["weight"], 100))],
        [Allow(y=(0, 1), where=lambda X: X["weight"] > 100), Allow(y=(2, 3), where={"heart_rate": (0, 1)})],
        [Forbid(y=(None, None))],
    ],
)
def test_contradictions_raise_at_fit(patients, rules):
    with pytest.raises(ValueError, match="Contradictory"):
        regressor(rules).fit(*patients[:2])


def test_contradictory_classes_raise_at_fit(patients):
    rules = [
        Forbid(classes=["wait"], where={"weight": (None, 9)}),
        Allow(classes=["wait"], where={"ward": "east"}),
    ]
    with pytest.raises(ValueError, match=r"Contradictory.*'ward': 'east'"):
        classifier(rules).fit(patients[0], patients[2])


def test_rules_that_meet_only_through_a_gap_fit_and_then_name_it(patients):
    X, dose, _ = patients
    rules = [Allow(y=(0, 7), where={"weight": (None, 60)}), Allow(y=(9, 20), where={"weight": (100, None)})]
    gappy = X.assign(weight=X["weight"].mask(X.index < 20))
    model = regressor(rules).fit(gappy, dose)
    with pytest.raises(ValueError, match="fill the gap"):
        model.predict(gappy)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Allow(y=(2, 1)), "low <= high"),
        (Allow(y=5), "needs y="),
        (Allow(), "needs y="),
        (Allow(y=(0, 1), where={"wieght": (0, 1)}), "Unknown column 'wieght'"),
        (Allow(y=(0, 1), where={"ward": "East"}), "No rows have"),
        (Allow(y=(0, 1), output=3), "output="),
        (Allow(y=(0, 1), term=Dirichlet()), "must be Barrier"),
        (Forbid(classes=["a"]), "OCBNNClassifier"),
        (Target([1, 2], weights=[1]), "one positive weight"),
        (Target(1, where=lambda X: X["weight"] > 1e9), "No input was found"),
        ([Allow(y=(0, 1))] * 201, "limit is 200"),
    ],
)
def test_bad_constraints_are_named(patients, rule, message):
    with pytest.raises(ValueError, match=message):
        regressor(rule).fit(*patients[:2])


def test_a_constraint_is_a_plain_description():
    rule = Allow(y=(5, 20), where={"height": (3.5, 4)})
    assert repr(clone(rule)) == "Allow(y=(5, 20), where={'height': (3.5, 4)})"
    assert regressor([rule]).set_params(constraints__0__y=(0, 1)).constraints[0].y == (0, 1)
    with pytest.raises(TypeError):
        bool(rule)


LINE = pd.DataFrame({"x": np.linspace(-2, 0, 20)})
BEYOND = pd.DataFrame({"x": np.linspace(1, 2, 20)})


@pytest.mark.parametrize(
    "rule",
    [
        Allow(y=(lambda X: 90 + 10 * X["x"], lambda X: 110 + 10 * X["x"]), where={"x": (1, 2)}),
        Allow(
            y=(lambda X: 90 + 10 * X["x"], lambda X: 110 + 10 * X["x"]),
            where=lambda X: X["x"].between(0.9, 2.1),
        ),
        Target(lambda X: 100 + 10 * X["x"], where={"x": (1, 2)}, std=3),
        Avoid([lambda X, y: (y - 100 - 10 * X["x"]) / 50, lambda X, y: 0.5 - X["x"]], where={"x": (1, 2)}),
    ],
)
def test_the_prior_alone_steers_the_network_in_the_users_units(rule):
    y = 70 - 20 * LINE["x"] + np.arange(20) % 2 * 5
    options = {"sampler": SHORT, "enforce": False, "prior": NormalPrior(std=1.5)}
    free, steered = (regressor(c, **options).fit(LINE, y) for c in (None, rule))
    floor = 90 + 10 * BEYOND["x"]
    assert (free.predict(BEYOND) < floor).all()
    assert (steered.predict(BEYOND) > floor).all()
    assert steered.constraint_report(BEYOND).rows[0]["raw_violation"] < 0.1


def test_the_report_counts_what_the_raw_networks_do(patients):
    X, dose, _ = patients
    model = regressor(Allow(y=(None, 8), term=Barrier(gamma=1)), enforce=False).fit(X, dose)
    row = model.constraint_report(X).rows[0]
    assert row["raw_violation"] == pytest.approx(
        (model.sample_y(X, 4000, 0, noise=False) > 8).mean(), abs=0.01
    )
    assert row["violation"] == (model.predict(X) > 8).mean() > 0
    assert not row["met"]
    assert not model.constraint_report().met


def test_a_mixture_of_targets_fills_both_modes():
    rule = Target([-2, 2], where={"x": (1, 2)}, std=0.5, n_points=30)
    options = {"sampler": SVGD(30, 200), "normalize_y": False, "prior": NormalPrior(std=1), "noise": 0.1}
    draws = (
        regressor(rule, **options).fit(LINE, 0 * LINE["x"]).sample_y(BEYOND.iloc[[10]], 500, 0, noise=False)
    )
    assert (abs(draws - 2) < 0.5).mean() > 0.2
    assert (abs(draws + 2) < 0.5).mean() > 0.2


RISING = TargetProbability(lambda X: 0.6 * X["x"] - 0.4, where={"x": (1, 2)}, n_points=30, gamma=1000)


@pytest.mark.parametrize("prior", [None, AmortizedPrior(shrinkage=30)])
def test_a_target_probability_is_followed(prior):
    model = classifier(RISING, sampler=SHORT, prior=prior).fit_prior(BEYOND, [0, 1])
    np.testing.assert_allclose(model.predict_proba(BEYOND)[:, 1], 0.6 * BEYOND["x"] - 0.4, atol=0.05)


@pytest.mark.parametrize("term", [None, Dirichlet()])
def test_the_prior_alone_changes_the_class(term):
    rule = Forbid(classes=[True], where={"x": (1, 2)}, term=term)
    model = classifier(rule, sampler=SHORT, prior=None, enforce=False).fit(LINE, LINE["x"] > -1)
    assert model.predict_proba(BEYOND)[:, 1].max() < 0.15
    assert model.score(LINE, LINE["x"] > -1) >= 0.9


def test_an_amortized_prior_can_be_reused_without_its_constraints():
    rule = Allow(y=(1, 3), where={"x": (1, 2)}, n_points=30)
    options = {"sampler": SHORT, "normalize_y": False, "enforce": False}
    learned = regressor(rule, prior=AmortizedPrior(shrinkage=5, n_epochs=60), **options).fit_prior(LINE)
    draws = (
        regressor(prior=learned.prior_, **options)
        .fit(LINE, np.arange(20) % 2)
        .sample_y(BEYOND, 200, 0, noise=False)
    )
    assert ((draws > 1) & (draws < 3)).mean() > 0.9


def test_the_report_follows_enforce_after_fit(patients):
    X, dose, _ = patients
    model = regressor(Allow(y=(0, 6), term=Barrier(gamma=1e-3))).fit(X, dose)
    assert model.constraint_report().met
    assert model.set_params(enforce=False).constraint_report().rows[0]["violation"] > 0.3


def test_the_report_does_not_pass_a_soft_rule_that_it_cannot_judge(patients):
    X, dose, _ = patients
    rules = [Target(lambda X: X["weight"] / 10), Allow(y=(0, 4), where={"systolic": (None, 90)})]
    model, unweighed = regressor(rules).fit(X, dose), X.assign(weight=np.nan)
    assert [(row["rows"], row["met"]) for row in model.constraint_report(unweighed).rows] == [
        (0, False),
        (0, True),
    ]
    assert not model.set_params(enforce=False).constraint_report(X).rows[1]["met"]
