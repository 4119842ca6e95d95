import numpy as np
import pandas as pd
import pytest

from skfairopt import CFairClassifier


def draw_people(n_rows, seed=0, n_classes=2, n_groups=2):
    """`score` tells the label best but is shifted by the group, which `zone` gives away."""
    rng = np.random.default_rng(seed)
    group, label = rng.integers(n_groups, size=n_rows), rng.integers(n_classes, size=n_rows)
    X = pd.DataFrame(
        {
            "score": 40 + 10 * (2 * label + 2 * (group % 2) + rng.normal(size=n_rows)),
            "skill": 1.5 * label + rng.normal(size=n_rows),
            "zone": np.where(rng.random(n_rows) < 0.35 + 0.3 * (group % 2), "north", "south"),
            "group": np.array(list("abcdefgh"))[group],
        }
    )
    return X, pd.Series(np.array(["low", "mid", "top"])[label])


@pytest.fixture(scope="session")
def people():
    return draw_people


@pytest.fixture(scope="session")
def quick():
    """Makes a classifier that trains for a few steps only."""

    def make(**options):
        defaults = {"sensitive_columns": "group", "max_epochs": 6, "batch_size": 128, "random_state": 0}
        return CFairClassifier(**{**defaults, **options})

    return make


@pytest.fixture(scope="session")
def fitted():
    return CFairClassifier(sensitive_columns="group", random_state=0).fit(*draw_people(4000))
