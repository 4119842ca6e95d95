"""Intersectional groups with rare cells.

Demographic parity over every crossing of race and sex, on Adult if given a data folder and otherwise on
generated people. Every batch holds rows of the rarest cells, and the bound is met on the training rows. On
new rows the small cells stray, as their 95% intervals warn.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import binomtest

from skfairopt import RateConstrainedClassifier, datasets
from skfairopt.rates import DemographicParity

COLUMNS, BOUND = ["race", "sex"], 0.05


def generated(n):
    rng = np.random.default_rng(0)
    race, male = rng.choice(4, n, p=[0.75, 0.18, 0.05, 0.02]), rng.random(n) < 0.65
    X = pd.DataFrame({"skill": rng.normal(size=n), "hours": rng.normal(38 + 6 * male, 3)})
    X["district"] = np.array(list("NESW"))[np.where(rng.random(n) < 0.8, race, rng.integers(4, size=n))]
    y = 2 * X["skill"] + 1.5 * male - 0.6 * race - 1.5 + rng.logistic(size=n) > 0
    X = X.assign(race=np.array(list("abcd"))[race], sex=np.where(male, "male", "female"))
    return X, y, np.arange(n) < n * 2 / 3


def adult(folder):
    loaded = datasets.load_adult(folder)
    return loaded.data, loaded.target == ">50K", loaded.train


def draw_rates(ax, model, X, y, name, offset):
    """Each cell's positive rate with its 95% interval. Returns the cells' sizes."""
    predicted = pd.Series(model.predict(X), index=X.index)
    cells = predicted.groupby([X[column] for column in COLUMNS]).agg(["sum", "size", "mean"])
    limits = [binomtest(k, n).proportion_ci() for k, n in zip(cells["sum"], cells["size"], strict=True)]
    label = f"{name}: gap {np.ptp(cells['mean']):.3f}, error {np.mean(predicted != y):.3f}"
    positions = np.arange(len(cells)) + offset
    (dots,) = ax.plot(cells["mean"], positions, "o", label=label)
    ax.hlines(positions, *np.transpose(limits), color=dots.get_color(), alpha=0.5)
    return cells["size"]


def main(quick: bool = False, data: str | None = None):
    X, y, train = generated(9000 if quick else 15_000) if data is None else adult(data)
    figure, axes = plt.subplots(1, 2, figsize=(12, 5.5), sharex=True, sharey=True, layout="constrained")
    for name, constraint, offset in [
        ("no constraint", None, -0.15),
        ("parity", DemographicParity(BOUND), 0.15),
    ]:
        model = RateConstrainedClassifier(constraint, sensitive_columns=COLUMNS, random_state=0)
        model.fit(X[train], y[train])
        sizes = draw_rates(axes[0], model, X[train], y[train], name, offset)
        draw_rates(axes[1], model, X[~train], y[~train], name, offset)
    axes[0].set_yticks(range(len(sizes)), [f"{', '.join(cell)} ({size:,})" for cell, size in sizes.items()])
    axes[0].set(ylabel="cell (training rows)")
    for ax, title in zip(axes, ["Training rows", "New rows"], strict=True):
        ax.set(title=title, xlabel="share predicted positive")
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12))
    figure.suptitle(f"{'Generated data' if data is None else 'Adult'}, with max_gap={BOUND}")
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
