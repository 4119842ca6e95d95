"""What a fair representation looks like.

The distribution of `transform` for each group and label, without adversaries and with them. The titles say
how well a fresh model guesses the group: 0.5 is a blind guess.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from skfairopt import CFairClassifier, datasets
from skfairopt.metrics import group_leak


def simulated():
    rng = np.random.default_rng(0)
    group, y = rng.integers(2, size=(2, 2000))
    X = pd.DataFrame(np.c_[2 * y + 2 * group, y] + rng.normal(size=(2000, 2)), columns=["test", "grade"])
    return X.assign(sex=np.where(group, "Male", "Female")), pd.Series(np.where(y, "hired", "not hired"))


def main(quick: bool = False, data: str | None = None):
    if quick and data is None:
        X, y = simulated()
    else:
        adult = datasets.load_adult(data)
        X, y = adult.data, adult.target
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.33, random_state=0)
    figure, grid = plt.subplots(2, 2, figsize=(10, 6), sharex="row", layout="constrained")
    for axes, variant in zip(grid, ("mlp", "cfair"), strict=True):
        model = CFairClassifier(variant, sensitive_columns="sex", max_epochs=20, random_state=0)
        z = model.fit(X_train, y_train).transform(X_test)
        leak = group_leak(z, y_test, sensitive_features=X_test["sex"])
        edges = np.linspace(z.min(), z.max(), 21)
        for ax, label in zip(axes, model.classes_, strict=True):
            for sex in ("Female", "Male"):
                rows = (y_test == label) & (X_test["sex"] == sex)
                ax.hist(z[rows, 0], edges, density=True, alpha=0.5, label=sex)
            ax.set(title=f"{variant}, label {label}: leak {leak[label]:.2f}", xlabel="z", ylabel="density")
    grid[0, 0].legend()
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
