"""From a raw data frame to a classifier that meets a fairness bound.

`python examples/demo.py` uses generated applicants; `python examples/demo.py FOLDER` uses Adult from that
folder.
"""

import sys
import time

import numpy as np
import pandas as pd

from skfairopt import RateConstrainedClassifier, datasets
from skfairopt.rates import DemographicParity

CONSTRAINT = DemographicParity(max_gap=0.02)


def applicants(n):
    """Strings, missing values and unscaled numbers. The job and the income betray the sex."""
    rng = np.random.default_rng(0)
    male, skill = rng.random(n) < 0.6, rng.normal(size=n)
    X = pd.DataFrame(
        {
            "test_score": np.where(rng.random(n) < 0.05, np.nan, 500 + 100 * skill),
            "income": np.exp(10 + 0.5 * male + rng.normal(0, 0.4, n)),
            "job": np.where(rng.random(n) < 0.15 + 0.7 * male, "technician", "clerk"),
            "sex": np.where(male, "male", "female"),
        }
    )
    y = pd.Series(np.where(2.5 * skill + 1.8 * male - 2 + rng.logistic(size=n) > 0, "hired", "declined"))
    return X, y, np.arange(n) < n * 2 / 3


def measure(model, X, y, part):
    """Counted from `predict`, without the library's help."""
    predicted = pd.Series(model.predict(X), index=X.index)
    rates = (predicted == model.classes_[1]).groupby(X["sex"]).mean()
    return {f"{part} gap": rates.max() - rates.min(), f"{part} error": (predicted != y).mean()}


def main(quick: bool = False, data: str | None = None):
    if data is None:
        X, y, train = applicants(1500 if quick else 30_000)
        source = "generated job applicants (for Adult, run `make demo DATA=folder`)"
    else:
        adult = datasets.load_adult(data)
        X, y, train, source = adult.data, adult.target, adult.train, "Adult, with its own split"
    print(f"Data: {source}\nRows: {train.sum():,} for training and {(~train).sum():,} for testing")
    print(f"Rule: {CONSTRAINT} by sex, which the model does not read\n")

    results = {}
    for name, constraint in [("before: no constraint", None), ("after: constrained", CONSTRAINT)]:
        start = time.perf_counter()
        model = RateConstrainedClassifier(constraint, sensitive_columns="sex", random_state=0)
        model.fit(X[train], y[train])
        seconds = time.perf_counter() - start
        results[name] = measure(model, X[train], y[train], "training") | measure(
            model, X[~train], y[~train], "test"
        )
        results[name]["seconds"] = seconds
    table = pd.DataFrame(results).T
    print(table.to_string(float_format="{:.4f}".format, formatters={"seconds": "{:.1f}".format}))

    print("\nReport on the training rows, where fit guarantees the bound\n")
    print(model.constraint_report(X[train], y[train]))
    print("\nThe test gap can exceed the bound. To bound it on new rows, set confidence=0.95.")
    return table


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
