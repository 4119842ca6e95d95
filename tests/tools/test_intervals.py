"""How often a 95% interval covers a known population's figure."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from skfairopt import Proxy
from skfairopt import rates as r
from skfairopt._data.table import Table
from skfairopt._measure.cells import compile_rules
from skfairopt._measure.intervals import Estimates
from skfairopt._measure.sample import read_sample


def interval(rule, predicted, X, y=None, sensitive_columns="group", **options):
    y = np.arange(len(X)) % 2 if y is None else y
    sample = read_sample(Table(X), y, np.arange(2), sensitive_columns=sensitive_columns, **options)
    cells = compile_rules(None, rule, sample)
    return cells.rules.bounds[0].interval(Estimates(cells, predicted.astype(int)), 0.025)


def coverage(truth, draw, trials=400):
    rng = np.random.default_rng(0)
    return np.mean([low <= truth <= high for low, high in (draw(rng) for _ in range(trials))])


def groups_with(rule, rates, sizes):
    group = np.arange(len(rates)).repeat(sizes)
    X = pd.DataFrame({"group": group})
    return lambda rng: interval(rule, rng.random(len(group)) < np.array(rates)[group], X)


@pytest.mark.parametrize(
    ("rule", "truth"), [(r.DemographicParity(0.1), 0.08), (r.DemographicParity(min_ratio=0.8), 0.8)]
)
def test_two_large_groups(rule, truth):
    assert 0.94 <= coverage(truth, groups_with(rule, [0.32, 0.4], [800, 1200]), trials=1200) <= 0.97


@pytest.mark.parametrize(
    ("rates", "sizes"),
    [([0.1, 0.5], [12, 20]), ([0.02, 0.3], [25, 500]), ([0.3] * 12, 60), (np.linspace(0.2, 0.5, 12), 60)],
    ids=["few rows", "rare", "many equal", "many"],
)
def test_few_rows_and_many_groups(rates, sizes):
    assert coverage(np.ptp(rates), groups_with(r.DemographicParity(0.1), rates, sizes)) >= 0.93


def test_a_difference_of_overlapping_rates():
    rule = r.positive_prediction_rate(0) - r.positive_prediction_rate() <= 0.1
    assert 0.93 <= coverage(0.02, groups_with(rule, [0.4, 0.3], [1600, 400])) <= 0.98


def test_heavy_weights_on_the_flagged_rows():
    X = pd.DataFrame({"group": np.arange(1000) % 2})

    def draw(rng):
        flagged = rng.random(1000) < 0.1
        weights = np.where(flagged, 10, 1) * rng.lognormal(0, 1, 1000)
        return interval(r.DemographicParity(0.1), flagged, X, sample_weight=weights)

    assert coverage(0.0, draw) >= 0.93


def test_a_weighted_precision():
    X = pd.DataFrame({"group": np.zeros(600)})

    def draw(rng):
        y, weights = rng.random(600) < 0.7, rng.lognormal(0, 1, 600)
        return interval(r.precision() >= 0.5, rng.random(600) < 0.2, X, y, sample_weight=weights * (2 - y))

    assert coverage(0.7 / 1.3, draw) >= 0.93


@pytest.mark.parametrize("n_clusters", [16, 200])
def test_clusters(n_clusters):
    who = np.arange(n_clusters).repeat(20)
    X = pd.DataFrame({"group": who % 2, "who": who})

    def draw(rng):
        chances = rng.beta(1 + who[::20] % 2, 2 - who[::20] % 2)
        return interval(
            r.DemographicParity(0.1), rng.random(len(who)) < chances[who], X, cluster_column="who"
        )

    assert coverage(1 / 3, draw) >= 0.93


@pytest.mark.parametrize(
    ("rule", "truth"), [(r.DemographicParity(0.1), 0.2), (r.DemographicParity(min_ratio=0.8), 0.5)]
)
def test_a_proxy(rule, truth):
    def draw(rng):
        chance = expit(rng.normal(-1.5, 2, 3000))
        predicted = rng.random(3000) < np.where(rng.random(3000) < chance, 0.2, 0.4)
        X = pd.DataFrame({"a": chance, "b": 1 - chance})
        return interval(rule, predicted, X, sensitive_columns=Proxy({"A": "a", "B": "b"}))

    assert 0.93 <= coverage(truth, draw) <= 0.99


def test_the_width_is_newcombes_and_equal_weights_add_nothing():
    rows = np.arange(20_000)
    X = pd.DataFrame({"group": rows % 2})
    low, high = interval(r.DemographicParity(0.05), rows // 2 < np.where(rows % 2, 3600, 3300), X)
    assert high - low == pytest.approx(0.0263, abs=0.0005)
    flagged, y = rows < 100, (rows < 80) | (rows > 19_900)
    plain, heavy = (
        interval(r.precision() >= 0.75, flagged, X, y, sample_weight=np.where(flagged, w, 1.0))
        for w in (1, 20)
    )
    np.testing.assert_allclose(plain, heavy)
