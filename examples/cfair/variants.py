"""The four variants as mu varies, on Adult and COMPAS.

The experiment of Zhao, Coston, Adel and Gordon (ICLR 2020): the error gap, the equalized odds gap, the joint
error and the parity gap on test rows. Add --paper for the authors' networks and optimiser, which are slower.
"""

import sys
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split

from skfairopt import CFairClassifier, datasets

VARIANTS = ("fair", "cfair-eo", "cfair")


def relu_encoder(n_features, width):
    return torch.nn.Sequential(torch.nn.Linear(n_features, width), torch.nn.ReLU())


def paper_settings(encoder, adversary, epochs):
    return {
        "module": partial(relu_encoder, width=encoder),
        "adversary_size": adversary,
        "max_epochs": epochs,
        "optimizer": torch.optim.Adadelta,
        "learning_rate": 1.0,
        "batch_size": 512,
        "alpha": 0,
        "warmup": 0,
        "n_snapshots": 1,
    }


PAPER = {"Adult": paper_settings(60, 50, 100), "COMPAS": paper_settings(10, 10, 50)}


def real_tasks(data):
    """For each data set: inputs, labels, groups, and the positions of the training and test rows."""
    adult, compas = datasets.load_adult(data), datasets.load_compas(data)
    own_split = np.flatnonzero(adult.train), np.flatnonzero(~adult.train)
    random_split = train_test_split(np.arange(len(compas.data)), test_size=0.3, random_state=0)
    black = compas.data["race"] == "African-American"
    return {
        "Adult": (adult.data.drop(columns="sex"), adult.target == ">50K", adult.data["sex"], *own_split),
        "COMPAS": (compas.data.drop(columns="race"), compas.target == 1, black, *random_split),
    }


def simulated_tasks():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=2000)
    y = rng.random(2000) < 0.3 + 0.3 * groups
    X = pd.DataFrame(np.c_[2 * y + groups, groups] + rng.normal(size=(2000, 2)))
    return {"Simulated": (X, pd.Series(y), pd.Series(groups), np.arange(1000), np.arange(1000, 2000))}


def evaluate(model, X, y, groups, train, test):
    model.fit(X.iloc[train], y.iloc[train], sensitive_features=groups.iloc[train])
    y, groups = y.iloc[test], groups.iloc[test]
    predicted = pd.Series(model.predict(X.iloc[test]), index=y.index)
    errors = (predicted != y).groupby(groups).mean()
    return {
        "Error gap": np.ptp(errors),
        "Equalized odds gap": predicted.groupby([y, groups]).mean().groupby(level=0).agg(np.ptp).max(),
        "Joint error": errors.sum(),
        "Demographic parity gap": np.ptp(predicted.groupby(groups).mean()),
    }


def main(quick: bool = False, data: str | None = None, paper: bool = False):
    tasks = simulated_tasks() if quick and data is None else real_tasks(data)
    mus = [1, 20] if quick else [0.1, 1, 3, 10, 30, 100]
    size = (13, 0.6 + 2.9 * len(tasks))
    figure, grid = plt.subplots(len(tasks), 4, figsize=size, squeeze=False, layout="constrained")
    for axes, (name, task) in zip(grid, tasks.items(), strict=True):
        settings = (PAPER.get(name, PAPER["COMPAS"]) if paper else {}) | ({"max_epochs": 20} if quick else {})
        model = partial(CFairClassifier, random_state=0, **settings)
        for ax, (measure, value) in zip(axes, evaluate(model("mlp"), *task).items(), strict=True):
            ax.axhline(value, color="grey", linestyle="--", label="mlp")
            ax.set(title=measure, xlabel="mu", xscale="log")
        axes[0].set_ylabel(name, fontsize="x-large")
        for variant in VARIANTS:
            results = pd.DataFrame([evaluate(model(variant, mu), *task) for mu in mus])
            for ax, measure in zip(axes, results, strict=True):
                ax.plot(mus, results[measure], marker="o", label=variant)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


if __name__ == "__main__":
    folders = [argument for argument in sys.argv[1:] if argument != "--paper"]
    main(data=folders[0] if folders else None, paper="--paper" in sys.argv)
    plt.show()
