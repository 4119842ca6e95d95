"""A linear model with a floor on its recall.

Two overlapping clouds of generated points. The most accurate line misses about a third of the positives;
asked for a recall of 0.9, the line moves just far enough, and pays with false positives.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.metrics import recall_score

from skfairopt import RateConstrainedClassifier
from skfairopt.rates import recall


def clouds(n):
    rng = np.random.default_rng(0)
    y = (rng.random(n) < 0.4).astype(int)
    return rng.normal(size=(n, 2)) @ [[1, 0.4], [0, 1]] + np.outer(y, [1.2, -0.5]), y


def main(quick: bool = False, data: str | None = None):
    X, y = clouds(400 if quick else 1500)
    figure, axes = plt.subplots(1, 2, figsize=(10, 4.8), sharey=True, layout="constrained")
    for ax, constraint in zip(axes, [None, recall() >= 0.9], strict=True):
        model = RateConstrainedClassifier(
            constraint, module="linear", preprocessor="passthrough", random_state=0
        )
        predicted = model.fit(X, y).predict(X)
        DecisionBoundaryDisplay.from_estimator(
            model,
            X,
            response_method="predict",
            grid_resolution=300,
            eps=0.3,
            ax=ax,
            cmap="coolwarm",
            alpha=0.2,
        )
        ax.scatter(*X[y == 0].T, s=8, color="tab:blue", label="negative")
        ax.scatter(*X[y == 1].T, s=8, color="tab:red", label="positive")
        result = f"recall {recall_score(y, predicted):.3f}, error {np.mean(predicted != y):.3f}"
        ax.set(title=f"{'No constraint' if constraint is None else constraint}\n{result}", xlabel="x1")
    axes[0].set(ylabel="x2")
    axes[0].legend()
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
