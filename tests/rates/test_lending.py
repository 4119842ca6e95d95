"""Money, soft labels, unrecorded groups, monotone scores, risks and reasons."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from people import people
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, recall_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from skfairopt import CFairClassifier, Known, Proxy, RateConstrainedClassifier, metrics
from skfairopt import rates as r
from skfairopt.plots import ContributionDisplay

X, y = people(3000)
NEW_X, NEW_Y = people(30_000, seed=1)
TRUTH = (y == "yes").to_numpy()
GUESS = (X.postcode + X.skill.fillna(0) > 0.7).to_numpy()


def fit(constraints=None, X=X, y=y, **params):
    params = {"sensitive_columns": "sex", "random_state": 0, "max_epochs": 25, **params}
    return RateConstrainedClassifier(constraints, **params).fit(X, y)


def ratio(predicted, groups):
    rates = pd.Series(predicted).groupby(np.asarray(groups)).mean()
    return rates.min() / rates.max()


def test_weights_partial_membership_and_soft_labels_equal_a_count():
    soft, part = expit(X.postcode.to_numpy()), X.age.to_numpy() / 70
    table = X.assign(soft=soft)
    cases = [
        (r.recall(weight="income"), recall_score(TRUTH, GUESS, sample_weight=X.income)),
        (r.recall(weight=lambda X: X.age**2), recall_score(TRUTH, GUESS, sample_weight=X.age**2)),
        (
            r.recall(where=lambda X: X.age / 70, weight="income"),
            recall_score(TRUTH, GUESS, sample_weight=part * X.income),
        ),
        (r.recall(labels="soft"), soft @ GUESS / soft.sum()),
        (r.precision(labels="soft"), soft[GUESS].mean()),
        (r.error_rate(labels="soft"), np.where(GUESS, 1 - soft, soft).mean()),
        (r.roc_auc(weight="income"), roc_auc_score(TRUTH, soft, sample_weight=X.income)),
    ]
    for expression, expected in cases:
        assert metrics.rate_value(expression, TRUTH, GUESS, X=table, y_score=soft) == pytest.approx(expected)
    for expression, expected in cases[:4] + cases[5:6]:
        problem = r.RateProblem(expression, X=table, y=TRUTH)
        assert problem.exact(torch.tensor(GUESS - 0.5)).objective.item() == pytest.approx(expected)


def test_a_users_own_loss():
    scores = torch.tensor(X.postcode.to_numpy())
    squared_hinge = lambda logits: (1 + logits - logits.flip(1)).relu() ** 2  # noqa: E731
    found = r.RateProblem(r.error_rate(proxy=squared_hinge), y=TRUTH).proxies(scores).objective.item()
    assert found == pytest.approx(np.mean(np.maximum(0, 1 - (2 * TRUTH - 1) * scores.numpy()) ** 2))
    own, usual = (fit(objective=goal, module="linear") for goal in (r.error_rate(proxy=squared_hinge), None))
    assert own.score(NEW_X, NEW_Y) == pytest.approx(usual.score(NEW_X, NEW_Y), abs=0.01)


def test_the_objective_counts_money_while_the_rule_counts_people():
    loss = 0.6 * r.false_positive_proportion(weight="income") - 0.2 * r.true_positive_proportion(
        weight="income"
    )
    rule = r.DemographicParity(min_ratio=0.8)
    priced, plain = (fit(rule, objective=goal).predict(NEW_X) == "yes" for goal in (loss, None))
    gains = NEW_X.income * np.where(NEW_Y == "yes", 0.2, -0.6)
    assert gains @ priced > 1.5 * max(gains @ plain, 1)
    assert ratio(priced, NEW_X.sex) >= 0.8


def with_proxy(X, seed=0):
    """Calibrated probabilities of being female, from a noisy reading of the sex."""
    reading = 2 * (X.sex == "female") + np.random.default_rng(seed).normal(size=len(X))
    chance = expit(2 * reading - 2 + np.log(0.4 / 0.6))
    return X.assign(p_female=chance, p_male=1 - chance)


PROXY = Proxy({"female": "p_female", "male": "p_male"})


def test_a_proxy_reads_the_true_ratio_where_the_weighted_mean_does_not():
    table, truth = with_proxy(NEW_X), NEW_Y == "yes"
    predicted = (NEW_X.job == "smith").to_numpy()
    naive = np.divide(*(np.average(predicted, weights=table[column]) for column in ("p_female", "p_male")))
    found = metrics.rate_ratio(
        r.positive_prediction_rate(), truth, predicted, X=table, sensitive_columns=PROXY
    )
    assert abs(found - ratio(predicted, NEW_X.sex)) < 0.02 < 0.2 < abs(naive - found)
    young_women = r.recall(group=("female", True))
    options = {
        "X": table.assign(young=table.age < 40),
        "sensitive_columns": [Proxy({"female": "p_female"}), "young"],
    }
    rows = (table.sex == "female") & (table.age < 40)
    expected = recall_score(truth[rows], predicted[rows])
    assert metrics.rate_value(young_women, truth, predicted, **options) == pytest.approx(expected, abs=0.04)


def test_a_bound_on_a_proxy_holds_for_the_true_groups():
    rows, labels = people(8000)
    model = fit(
        r.DemographicParity(min_ratio=0.8),
        with_proxy(rows).drop(columns="sex"),
        labels,
        sensitive_columns=PROXY,
    )
    assert 0.8 <= ratio(model.predict(NEW_X) == "yes", NEW_X.sex) < 0.95  # and predict needs no probabilities
    table = with_proxy(NEW_X, seed=1)
    assert metrics.audit(model, table, NEW_Y).constraints["met_on_rows"].all()
    assert metrics.rate_scorer("demographic_parity_ratio")(model, table, NEW_Y) > 0.8


@pytest.mark.parametrize("table", [X.assign(p_female=60, p_male=40), X.assign(p_female=0.4, p_male=0.6)])
def test_percentages_and_useless_probabilities_are_refused(table):
    with pytest.raises(ValueError, match=r"sum to at most 1|do not tell the groups apart"):
        fit(r.DemographicParity(0.1), table, sensitive_columns=PROXY)


def test_rows_of_unknown_group_teach_but_are_not_compared():
    table = X.assign(sex=X.sex.mask(X.index % 3 == 0).mask(X.index % 3 == 1, "declined"))
    with pytest.raises(ValueError, match="Known"):
        fit(r.DemographicParity(0.05), table)
    model = fit(r.DemographicParity(0.05), table, sensitive_columns=Known("sex", ["declined"]))
    details = model.constraint_report().to_frame(details=True)
    assert details["group"].tolist() == ["female", "male"] and details["rows"].sum() == 1000
    known = X[X.index % 3 == 2]
    assert np.ptp(pd.Series(model.predict(known) == "yes").groupby(known.sex.to_numpy()).mean()) <= 0.05
    with pytest.raises(ValueError, match="every row's group"):
        CFairClassifier(sensitive_columns=Known("sex")).fit(table, y)


# The label falls with income at first, so the data alone would break the rule.
WAVY = np.where(X.income < X.income.quantile(0.2), "yes", y)
DIRECTIONS = {"income": 1, "postcode": -1}


def worst_reversal(score):
    """Sweep each column, from far outside the data, through rows with gaps in the others."""
    rows, worst = NEW_X[:60], 0.0
    for column, sign in DIRECTIONS.items():
        values = np.r_[-1e9, NEW_X[column].quantile(np.linspace(0, 1, 150)), 1e9]
        swept = rows.loc[rows.index.repeat(len(values))].assign(**{column: np.tile(values, len(rows))})
        worst = max(worst, (-sign * np.diff(score(swept)[:, 1].reshape(len(rows), -1))).max())
    return worst


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"constraints": r.recall() >= 0.9},
        {"constraints": r.EqualizedOdds(0.03), "randomized": True},
        {"constraints": r.DemographicParity(0.05), "module": "linear"},
        {
            "constraints": r.DemographicParity(0.05),
            "base_estimator": HistGradientBoostingClassifier(max_iter=10, monotonic_cst=DIRECTIONS),
        },
    ],
    ids=list,
)
def test_no_counterexample_to_monotonicity_is_found(params):
    model = fit(y=WAVY, monotonic_cst=DIRECTIONS, **params)
    assert max(worst_reversal(model.predict_proba), worst_reversal(model.predict_risk)) <= 1e-12
    assert model.score(X, WAVY) > 0.62


def test_the_search_finds_reversals_and_directions_follow_pos_label():
    assert worst_reversal(fit(y=WAVY).predict_proba) > 0.2
    mirrored = fit(y=WAVY, pos_label="no", monotonic_cst={name: -sign for name, sign in DIRECTIONS.items()})
    assert worst_reversal(mirrored.predict_proba) <= 1e-12


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (
            {"base_estimator": HistGradientBoostingClassifier(max_iter=2)},
            "not known to be monotone in 'income'",
        ),
        (
            {"base_estimator": FrozenEstimator(LogisticRegression().fit(X[["postcode"]], y))},
            "monotone in 'postcode'",
        ),
        ({"module": torch.nn.Linear}, "takes no `module`"),
        ({"monotonic_cst": {"job": 1}}, "holds categories"),
        ({"monotonic_cst": {"wage": 1}}, "Unknown column 'wage'"),
        ({"monotonic_cst": {"income": 2}}, "1, -1 or 0"),
        ({"y": X.race}, "two classes"),
    ],
)
def test_monotonicity_that_cannot_be_built_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"monotonic_cst": DIRECTIONS, **params})


@pytest.mark.parametrize("params", [{}, {"randomized": True}], ids=list)
def test_the_risk_stays_calibrated_under_constraints_that_bend_the_scores(params):
    model = fit([r.DemographicParity(0.03), r.recall() >= 0.92], **params)
    inputs = [
        table.drop(columns="sex").astype({"job": "category", "race": "category"}) for table in (X, NEW_X)
    ]
    trees = HistGradientBoostingClassifier(max_iter=40).fit(inputs[0], y).predict_proba(inputs[1])
    risk, truth = model.predict_risk(NEW_X), NEW_Y == "yes"
    ours, theirs, bent = (brier_score_loss(truth, p[:, 1]) for p in (risk, trees, model.predict_proba(NEW_X)))
    assert ours <= theirs + 0.002 < bent
    bands = (
        pd.DataFrame({"risk": risk[:, 1], "truth": truth})
        .groupby(pd.qcut(risk[:, 1], 5), observed=True)
        .mean()
    )
    assert (bands.risk - bands.truth).abs().max() < 0.04
    np.testing.assert_allclose(risk.sum(axis=1), 1)


def test_the_default_keeps_up_with_boosted_trees_on_sharp_interactions_and_useless_columns():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(9000, 60))
    labels = ((table[:, 0] > 0.5) & (table[:, 1] < 0) | (table[:, 2] > 1.5)) ^ (rng.random(9000) < 0.05)
    models = RateConstrainedClassifier(random_state=0), HistGradientBoostingClassifier(max_iter=40)
    ours, trees = (
        model.fit(table[:2000], labels[:2000]).score(table[2000:], labels[2000:]) for model in models
    )
    assert ours > trees - 0.005


def test_a_base_estimator_loses_nothing_without_constraints():
    rng = np.random.default_rng(0)
    table = rng.uniform(size=(8000, 2))
    labels = np.floor(6 * table).sum(axis=1) % 2
    base = KNeighborsClassifier(1).fit(table[:1000], labels[:1000])
    model = fit(None, table[:1000], labels[:1000], sensitive_columns=None, base_estimator=base)
    assert model.score(table[1000:], labels[1000:]) >= base.score(table[1000:], labels[1000:]) - 0.002


@pytest.mark.parametrize(
    "params",
    [{}, {"pos_label": "no"}, {"base_estimator": HistGradientBoostingClassifier(max_iter=5)}],
    ids=list,
)
def test_contributions_sum_to_the_score_less_the_baselines(params):
    def dated(X):
        since = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(X.age * 40, unit="D")
        return X.assign(since=since, owner=X.postcode > 0).astype({"job": "category", "age": "Int64"})

    model, rows = fit(r.DemographicParity(0.1), dated(X), **params), dated(NEW_X)[300:500]
    parts, column = model.contributions(rows), int("pos_label" not in params)
    start = logit(model.predict_proba(pd.DataFrame([model.baseline_]))[0, column])
    np.testing.assert_allclose(
        parts.sum(axis=1), logit(model.predict_proba(rows)[:, column]) - start, atol=1e-9
    )
    assert parts.attrs["baseline_score"] == pytest.approx(start)
    assert parts.columns.equals(rows.columns) and parts.index.equals(rows.index) and not parts["sex"].any()
    np.testing.assert_allclose(model.contributions(rows[7:8]), parts[7:8], atol=1e-12)


def test_contributions_of_two_columns_are_shapley_values_for_any_class():
    table = X[["income", "postcode"]].to_numpy()
    model = fit(None, table, X.race, sensitive_columns=None)
    parts, base = model.contributions(table[:20], label="b", baseline={1: 2.0}), [model.baseline_[0], 2.0]
    corners = (np.where(own, table[:20], base) for own in itertools.product([False, True], repeat=2))
    neither, second, first, both = (logit(model.predict_proba(corner)[:, 1]) for corner in corners)
    np.testing.assert_allclose(parts[0], (first - neither + both - second) / 2, atol=1e-9)
    likeliest = model.contributions(table[:20])
    scores = likeliest.sum(axis=1) + likeliest.attrs["baseline_score"]
    np.testing.assert_allclose(scores, logit(model.predict_proba(table[:20]).max(axis=1)), atol=1e-9)


def test_contributions_agree_in_sign_with_the_directions_and_can_be_drawn():
    model = fit(r.DemographicParity(0.3), monotonic_cst=DIRECTIONS)
    parts = model.contributions(NEW_X[:500])
    for column, sign in DIRECTIONS.items():
        assert (sign * parts[column] * np.sign(NEW_X[column][:500] - model.baseline_[column]) >= -1e-12).all()
    assert parts["income"].abs().max() > 0
    plt.switch_backend("agg")
    one, many = (
        ContributionDisplay.from_estimator(model, NEW_X[:1], max_columns=2),
        ContributionDisplay(parts).plot(),
    )
    assert sum(bar.get_width() for bar in one.ax_.patches) == pytest.approx(parts.iloc[0].sum())
    assert len(one.ax_.patches) == 3 and many.ax_.get_yticklabels()[0].get_text() == "skill"
    plt.close("all")
