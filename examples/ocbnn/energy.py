"""Rules for the heating load of buildings

Buildings with small walls are left out of training, and a target says what to predict for them. The papers'
target, the mean load, shows obedience rather than accuracy; a better one gives both. Right, a safety rule.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skfairopt.datasets import load_energy
from skfairopt.ocbnn import HMC, SVGD, Allow, OCBNNRegressor, Target
from skfairopt.plots import PredictiveBandDisplay


def made_up_buildings():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"wall_area": rng.uniform(245, 415, 200), "overall_height": rng.choice([3.5, 7], 200)})
    return X, X["wall_area"] * X["overall_height"] / 80 + rng.normal(0, 0.5, 200)


def main(quick: bool = False, data: str | None = None):
    if quick and data is None:
        X, y = made_up_buildings()
    else:
        energy = load_energy(data)
        X, y = energy.data, energy.target
    first = X.index < 0.85 * len(X)
    centre, spread = X["wall_area"][first].agg(["mean", "std"])
    small = X["wall_area"] <= centre - spread
    train, region = first & ~small, (centre - 2 * spread, centre - spread)
    levels = {
        "Baseline": None,
        "Pulled to the mean load": y[first].mean(),
        "Pulled to that of low buildings": y[train & (X["overall_height"] < 4)].mean(),
    }

    figure, axes = plt.subplots(1, 4, figsize=(18, 4.5), layout="constrained", sharey=True)
    sampler = SVGD(8, 25) if quick else SVGD(20, batch_size=48)
    for ax, (title, level) in zip(axes[:3], levels.items(), strict=True):
        rules = []
        if level is not None:
            rules = [Target(level, where={"wall_area": region}, n_points=300)]
            ax.hlines(level, *region, color="tab:green", label="target")
        model = OCBNNRegressor(rules, sampler=sampler, random_state=0).fit(X[train], y[train])
        ax.scatter(X["wall_area"][~first], y[~first], color="black", s=14, label="test rows")
        ax.scatter(X["wall_area"][~first] + 2, model.predict(X[~first]), s=14, label="predicted")
        ax.axvspan(*region, color="tab:green", alpha=0.1, label="no training rows")
        ax.set(title=title, xlabel="wall_area", ylabel="heating load")
        ax.legend(fontsize="small")

    rule = Allow(y=(5, 20), where={"overall_height": (3.5, 4)})
    model = OCBNNRegressor(rule, sampler=HMC(2, 2, 2, 3) if quick else "auto", random_state=0).fit(X, y)
    print(model.constraint_report())
    PredictiveBandDisplay.from_estimator(
        model, X, y, feature="overall_height", limits=(3.3, 7.2), n_draws=20, ax=axes[3]
    )
    axes[3].set(title="Low buildings need 5 to 20", ylim=(0, 46))
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
