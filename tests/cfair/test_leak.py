import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from skfairopt.metrics import group_leak

RNG = np.random.default_rng(0)
GROUP = RNG.integers(2, size=3000)
Y = RNG.binomial(1, 0.2 + 0.6 * GROUP)
NOISE = RNG.normal(size=(3000, 1))


def test_the_area_of_two_shifted_normals_within_each_label():
    z, labels = NOISE + 1.5 * np.c_[GROUP * Y], np.array(["no", "yes"])[Y]
    leak = group_leak(z, labels, sensitive_features=GROUP, probe=LogisticRegression())
    assert leak.to_dict() == pytest.approx({"no": 0.5, "yes": norm.cdf(1.5 / 2**0.5)}, abs=0.04)


def test_the_label_is_a_leak_only_when_it_is_not_given():
    assert group_leak(np.c_[Y], Y, sensitive_features=GROUP).tolist() == [0.5, 0.5]
    assert group_leak(np.c_[Y], sensitive_features=GROUP)["all"] == pytest.approx(0.8, abs=0.02)


def test_the_default_probe_finds_a_leak_that_is_not_linear():
    assert group_leak(NOISE * np.c_[1 + 9 * GROUP], sensitive_features=GROUP, cv=2)["all"] > 0.85


def test_raw_frames_many_groups_and_groups_too_small_to_score():
    groups = np.repeat(["a", "b", "c", "d", "a", "b"], [60, 60, 60, 2, 60, 3])
    y = np.repeat([0, 1], [182, 63])
    leak = group_leak(pd.DataFrame({"town": groups}), y, sensitive_features=groups)
    np.testing.assert_array_equal(leak, [1, np.nan])


def test_one_group_is_refused():
    with pytest.raises(ValueError, match="only one group"):
        group_leak(NOISE, Y, sensitive_features=np.zeros(3000))


@pytest.mark.parametrize("wrap", [np.asarray, pd.Series])
def test_a_score_that_names_the_groups_leaks_fully_on_few_rows(wrap):
    group = np.arange(40) < 12
    leak = group_leak(wrap(1.0 * group), sensitive_features=group, cv=np.int64(3))
    assert leak.tolist() == [1.0]
