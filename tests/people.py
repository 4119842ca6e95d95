"""A generated table of applicants, in which a postcode and a job betray the groups."""

import numpy as np
import pandas as pd


def people(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    sex = rng.choice(["female", "male"], n, p=[0.4, 0.6])
    race = rng.choice(["a", "b", "c"], n, p=[0.5, 0.3, 0.2])
    male, skill = sex == "male", rng.normal(size=n)
    X = pd.DataFrame(
        {
            "skill": np.where(rng.random(n) < 0.05, np.nan, skill),
            "income": np.exp(10 + 0.5 * male + rng.normal(0, 0.4, n)),
            "postcode": rng.normal(race == "a", 0.6),
            "job": np.where(rng.random(n) < 0.15 + 0.7 * male, "smith", "clerk"),
            "age": rng.integers(18, 70, n),
            "sex": sex,
            "race": race,
        }
    )
    logit = 2 * skill + 1.8 * male + 0.7 * (race == "a") - 2
    return X, pd.Series(np.where(logit + rng.logistic(size=n) > 0, "yes", "no"), name="hired")
