import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def patients():
    """A raw frame, a dose that rises with weight, and a decision that follows the heart rate."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "weight": rng.uniform(40, 120, 120),
            "systolic": rng.integers(100, 170, 120),
            "heart_rate": rng.uniform(55, 150, 120),
            "ward": rng.choice(["east", "north", "west"], 120),
        }
    )
    dose = (X["weight"] / 10 + rng.normal(0, 0.3, 120)).rename("dose")
    return X, dose, np.where(X["heart_rate"] > 100, "give drug", "wait")
