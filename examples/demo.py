"""From a raw data frame to a classifier whose fairness bound holds on new rows.

`python examples/demo.py` uses generated applicants; `python examples/demo.py FOLDER` uses Adult from that
folder as well.
"""

import sys
import time

import numpy as np
import pandas as pd

from skfairopt import RateConstrainedClassifier, datasets
from skfairopt.rates import DemographicParity

CONSTRAINT = DemographicParity(max_gap=0.05)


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
    rates = (predicted == model.pos_label).groupby(X["sex"]).mean()
    return {f"{part} gap": rates.max() - rates.min(), f"{part} error": (predicted != y).mean()}


def show(source, X, y, train, positive):
    print(f"== {source}: {train.sum():,} rows for training and {(~train).sum():,} for testing")
    print(f"Rule: {CONSTRAINT} by sex, which the model does not read\n")
    results = {}
    for name, constraint in [("before: no constraint", None), ("after: constrained", CONSTRAINT)]:
        start = time.perf_counter()
        model = RateConstrainedClassifier(
            constraint, sensitive_columns="sex", pos_label=positive, random_state=0
        )
        model.fit(X[train], y[train])
        seconds = {"seconds": time.perf_counter() - start}
        results[name] = (
            measure(model, X[train], y[train], "training")
            | measure(model, X[~train], y[~train], "test")
            | seconds
        )
    table = pd.DataFrame(results).T
    print(table.to_string(float_format="{:.4f}".format, formatters={"seconds": "{:.1f}".format}), "\n")

    reports = {
        "What to expect on new rows": model.constraint_report(),
        "What the test rows show": model.constraint_report(X[~train], y[~train]),
    }
    beside = pd.DataFrame({name: report.rows[0] for name, report in reports.items()}).T.infer_objects()
    print(
        beside[["bound", "value", "low", "high", "met", "verdict"]].to_string(float_format="{:.4f}".format),
        "\n",
    )
    return table


def main(quick: bool = False, data: str | None = None):
    table = show("generated job applicants", *applicants(1500 if quick else 30_000), "hired")
    if data is None:
        print("For Adult as well, run `make demo DATA=folder`.")
    else:
        adult = datasets.load_adult(data)
        show("Adult, with its own split", adult.data, adult.target, adult.train, ">50K")
    print("The verdict needs the whole 95% interval inside the bound, which margin=2 aims at.")
    return table


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
