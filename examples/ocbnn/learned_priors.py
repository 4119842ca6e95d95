"""Amortized and probabilistic priors

Top: a prior learned from the rule x·y ≥ 0 alone, then reused with data. Bottom: the rule that the chance of
a positive label is the score, whatever the group, narrows a gap that the data has.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skfairopt.ocbnn import HMC, Allow, AmortizedPrior, OCBNNClassifier, OCBNNRegressor, TargetProbability
from skfairopt.plots import PredictiveBandDisplay


def draw_signs(axes, options, n_epochs):
    X, y = np.array([[-7], [-5], [2], [2.5]]), np.array([-0.5, -1, 1, 0.7])
    rule = Allow(
        y=(lambda X: np.where(X[:, 0] > 0, 0, -np.inf), lambda X: np.where(X[:, 0] < 0, 0, np.inf)),
        where={0: (-3, 3)},
        n_points=300,
    )
    options = {"noise": 0.1, "normalize_y": False, "enforce": False, **options}
    baseline = OCBNNRegressor(**options).fit(X, y)
    learned = OCBNNRegressor(rule, prior=AmortizedPrior(n_epochs=n_epochs), **options).fit_prior(X)
    reused = OCBNNRegressor(prior=learned.prior_, **options).fit(X, y)
    panels = [
        (baseline, y, "Baseline"),
        (learned, None, "Learned prior, no data"),
        (reused, y, "That prior with data"),
    ]
    for ax, (model, seen, title) in zip(axes, panels, strict=True):
        PredictiveBandDisplay.from_estimator(model, X, seen, limits=(-8, 4), n_draws=20, ax=ax)
        ax.axhline(0, color="grey", lw=0.5)
        ax.set(title=title, ylim=(-8, 8))


def draw_groups(axes, options, n_epochs):
    X = pd.DataFrame({"group": np.repeat([0.0, 1.0], 10), "score": np.tile(np.arange(1, 11) / 10, 2)})
    y = X["score"] > np.where(X["group"] == 0, 0.25, 0.85)
    rule = TargetProbability(lambda X: X["score"], where={"group": (-0.5, 1.5), "score": (0, 1)})
    models = {
        "Baseline": OCBNNClassifier(**options),
        "Rule as a term": OCBNNClassifier(rule, **options),
        "Rule amortized": OCBNNClassifier(rule, prior=AmortizedPrior(30, n_epochs), **options),
    }
    scores = np.linspace(0, 1, 50)
    for ax, (title, model) in zip(axes, models.items(), strict=True):
        model.fit(X, y)
        chances = [
            model.predict_proba(pd.DataFrame({"group": group, "score": scores}))[:, 1] for group in (0, 1)
        ]
        ax.plot(scores, np.transpose(chances), label=["group 0", "group 1"])
        ax.plot([0, 1], [0, 1], color="grey", ls=":", label="target")
        ax.set(
            title=f"{title}: mean gap {np.mean(chances[0] - chances[1]):.2f}",
            xlabel="score",
            ylabel="P(positive)",
        )
        ax.legend()


def main(quick: bool = False, data: str | None = None):
    sampler, n_epochs = (HMC(2, 2, 2, 3, warm_start=12), 3) if quick else (HMC(n_chains=8), 125)
    options = {"sampler": sampler, "hidden_layer_sizes": 10, "preprocessor": "passthrough", "random_state": 0}
    figure, axes = plt.subplots(2, 3, figsize=(14, 8), layout="constrained")
    draw_signs(axes[0], options, n_epochs)
    draw_groups(axes[1], options, n_epochs)
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
