"""Churn: improving on COMPAS's own scores while changing few of its decisions.

The earlier decision is "medium or high risk", a decile score of 5 or more. The new model reads that score
beside the other columns, and may overrule it for a bounded share of defendants. The scores are only in a
local copy of ProPublica's data: without a data folder, the example generates defendants and an earlier
score.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from skfairopt import RateConstrainedClassifier, datasets
from skfairopt.rates import churn


def compas(folder):
    loaded = datasets.load_compas(folder)
    score = loaded.frame["decile_score"]
    return loaded.data.drop(columns="race").assign(
        score=score, earlier=(score >= 5).astype(int)
    ), loaded.target


def generated(n):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(18, 65, n), "priors": rng.geometric(0.25, n) - 1})
    y = 0.4 * X["priors"] - 0.04 * X["age"] + 0.3 + rng.logistic(size=n) > 0
    score = 0.1 * X["priors"] - 0.06 * X["age"] + 2 + rng.normal(0, 0.5, n)
    return X.assign(score=score, earlier=(score > 0).astype(int)), y.astype(int)


def main(quick: bool = False, data: str | None = None):
    X, y = generated(1500 if quick else 6000) if data is None else compas(data)
    X, X_new, y, y_new = train_test_split(X, y, test_size=0.3, random_state=0)
    bounds = [0.05, 0.15] if quick else [0.02, 0.05, 0.1, 0.15]
    constraints = [churn("earlier") <= bound for bound in [*bounds, 1.0]]
    models = [RateConstrainedClassifier(constraint, random_state=0).fit(X, y) for constraint in constraints]

    figure, ax = plt.subplots(figsize=(7.5, 4.8), layout="constrained")
    for name, rows, labels in [("training rows", X, y), ("new rows", X_new, y_new)]:
        decisions = [rows["earlier"].to_numpy(), *(model.predict(rows) for model in models)]
        changed = [np.mean(decided != decisions[0]) for decided in decisions]
        errors = [np.mean(decided != labels) for decided in decisions]
        ax.plot(changed, errors, "o-", label=name)
    for name, at in [("earlier decisions", 0), ("no bound", -1)]:
        ax.annotate(name, (changed[at], errors[at]), (0, 7), textcoords="offset points", ha="center")
    ax.vlines(bounds, 0, 1, "grey", ":", transform=ax.get_xaxis_transform(), label="bounds")
    ax.set(
        title="Generated data" if data is None else "COMPAS",
        xlabel="share of decisions changed",
        ylabel="error",
    )
    ax.margins(0.12)
    ax.legend()
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
