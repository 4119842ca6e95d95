"""Choose a bound, tune under it and audit the result.

A trade-off curve shows what each bound on equalized odds costs. A search then picks the most accurate model
whose gap on held-out folds is within the target, and an audit judges it on test rows, beside an unconstrained
model. The data is Adult, or a generated table.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, train_test_split

from skfairopt import RateConstrainedClassifier, datasets
from skfairopt.metrics import audit
from skfairopt.model_selection import tradeoff_curve, under_constraints
from skfairopt.plots import GroupRatesDisplay, TradeoffDisplay, TrainingDisplay
from skfairopt.rates import EqualizedOdds


def generated(n=4000):
    rng = np.random.default_rng(0)
    male, skill = rng.random(n) < 0.5, rng.normal(size=n)
    X = pd.DataFrame(
        {"skill": skill, "hours": rng.normal(male, 0.5), "sex": np.where(male, "male", "female")}
    )
    return X, np.where(2 * skill + 2 * male + rng.logistic(size=n) > 1, "high", "basic")


def main(quick: bool = False, data: str | None = None):
    adult = None if quick else datasets.load_adult(data)
    X, y = generated() if quick else (adult.data, adult.target)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=0)
    bounds, target, cv = ([0.02, 0.3], 0.15, 2) if quick else ([0.01, 0.02, 0.04, 0.06, 0.1], 0.05, 3)
    model = RateConstrainedClassifier(
        EqualizedOdds(0.02), sensitive_columns="sex", max_epochs=8 if quick else "auto", random_state=0
    )

    curve = tradeoff_curve(model, X, y, bounds, cv=cv)
    costs, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    TradeoffDisplay(curve).plot(axes[0])
    TradeoffDisplay(curve).plot(axes[1], against="value")

    grid = {"constraints__max_gap": bounds}
    search = GridSearchCV(model, grid, cv=cv, **under_constraints(EqualizedOdds(target))).fit(X, y)
    print(curve.to_string(), search.best_params_, sep="\n\n")
    print(audit(search, X_test, y_test, EqualizedOdds(target)))

    free = clone(model).set_params(constraints=None).fit(X, y)
    rates, axes = plt.subplots(1, 2, figsize=(10, 3.5), sharey=True, layout="constrained")
    for ax, title, fitted in zip(axes, ("Unconstrained", "Tuned"), (free, search), strict=True):
        GroupRatesDisplay.from_estimator(fitted, X_test, y_test, ax=ax).ax_.set_title(title)
    return costs, rates, TrainingDisplay.from_estimator(search).figure_


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
