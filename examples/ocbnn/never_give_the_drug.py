"""Never give the drug below a systolic pressure of 90

The made-up records hold no patient with so low a pressure, so a plain network goes on prescribing there.
The prior makes that unlikely, and enforcement makes it impossible, also when the pressure is missing.
"""

import copy
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skfairopt.ocbnn import HMC, Forbid, OCBNNClassifier


def main(quick: bool = False, data: str | None = None):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"systolic": rng.uniform(100, 170, 300), "heart_rate": rng.uniform(55, 150, 300)})
    y = np.where(X["heart_rate"] + rng.logistic(0, 5, 300) > 100, "give drug", "wait")
    rule = Forbid(classes=["give drug"], where={"systolic": (None, 90)})

    options = {"sampler": HMC(2, 2, 2, 3) if quick else "auto", "random_state": 0}
    enforced = OCBNNClassifier(rule, **options).fit(X, y)
    models = {
        "No rule": OCBNNClassifier(**options).fit(X, y),
        "The prior alone": copy.copy(enforced).set_params(enforce=False),
        "Enforced (the default)": enforced,
    }
    print(enforced.constraint_report())
    print("Pressure missing:", enforced.predict(pd.DataFrame({"systolic": [np.nan], "heart_rate": [140]}))[0])

    systolic, heart_rate = np.meshgrid(np.arange(60.5, 175), np.linspace(50, 155, 40))
    grid = pd.DataFrame({"systolic": systolic.ravel(), "heart_rate": heart_rate.ravel()})
    figure, axes = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained", sharey=True)
    for ax, (title, model) in zip(axes, models.items(), strict=True):
        chance = model.predict_proba(grid)[:, 0].reshape(systolic.shape)
        mesh = ax.pcolormesh(systolic, heart_rate, chance, cmap="Reds", vmin=0, vmax=1)
        ax.scatter(
            X["systolic"], X["heart_rate"], c=np.where(y == "wait", "white", "black"), s=10, edgecolors="grey"
        )
        ax.axvline(90, color="black", ls="--")
        ax.set(title=title, xlabel="systolic pressure", ylabel="heart rate")
    figure.colorbar(mesh, label="P(give drug)")
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
