"""One dataset against two.

A flexible network fits its training rows so well that a floor on recall looks met, and new rows miss it by
far. With `constraint_fraction`, the floor is judged on rows that the network does not learn from, and the
recall on new rows comes close to it, at a cost in error. Each dot is one generated training set. The
default network cross-fits, so it needs no such help.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.metrics import recall_score

from skfairopt import RateConstrainedClassifier
from skfairopt.rates import recall

FLOOR = 0.9
FRACTIONS = {"one dataset": 0.0, "two datasets": 0.5}


def flexible_network(n_features):
    return torch.nn.Sequential(torch.nn.Linear(n_features, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))


def noisy_rows(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 20))
    return X, (2 * X[:, 0] + X[:, 1] - 1 + rng.logistic(size=n) > 0).astype(int)


def evaluate(fraction, seed, X_new, y_new):
    X, y = noisy_rows(600, seed)
    model = RateConstrainedClassifier(
        recall() >= FLOOR, module=flexible_network, constraint_fraction=fraction, random_state=seed
    ).fit(X, y)
    predicted = model.predict(X_new)
    return recall_score(y, model.predict(X)), recall_score(y_new, predicted), np.mean(predicted != y_new)


def main(quick: bool = False, data: str | None = None):
    new = noisy_rows(20_000, seed=100)
    titles = ["Recall on the rows given to fit", "Recall on new rows", "Error on new rows"]
    figure, axes = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
    for name, fraction in FRACTIONS.items():
        results = np.array([evaluate(fraction, seed, *new) for seed in range(1 if quick else 6)])
        for ax, title, values in zip(axes, titles, results.T, strict=True):
            ax.plot([name] * len(values), values, "o", alpha=0.7, label=name)
            ax.set(title=title, xlim=(-0.5, 1.5))
    for ax in axes[:2]:
        ax.axhline(FLOOR, color="grey", linestyle="--")
    axes[0].sharey(axes[1])
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
