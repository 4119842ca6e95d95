"""The six synthetic experiments of Yang et al. (2019)

Each constrained network stands to the right of its unconstrained baseline. Enforcement is off, so the
pictures show what the prior does alone: in the fourth, a few curves still cut steeply through the box.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone

from skfairopt.ocbnn import (
    HMC,
    SVGD,
    Allow,
    Dirichlet,
    Forbid,
    NegativeExponential,
    NormalPrior,
    OCBNNClassifier,
    OCBNNRegressor,
    Target,
)
from skfairopt.plots import PredictiveBandDisplay

PAPER = {
    "hidden_layer_sizes": 10,
    "prior": NormalPrior(std=1),
    "preprocessor": "passthrough",
    "enforce": False,
}
TAILS = [{0: (-5, -3)}, {0: (3, 5)}]


def quartic(x):
    x = np.array(x)
    return x, -(x**4) + 3 * x**2 + 1


def above_abs(shift):
    return lambda X: shift + abs(X[:, 0])


def regressions(hmc, svgd):
    """Each title's data, sampler, constraints and range of y."""
    gap = quartic([-2, -1.8, -1, 1, 1.8, 2])
    box = quartic([-2.5, -2.3, -2, -1.8, -1.5, 1.3, 1.6, 2, 2.1, 2.2, 2.3, 2.31])
    tunnel = np.array([-1.5, 0, 1]), np.array([6, 10, 6])
    eye = np.array([-3.5, -2, 2, 3.5]), np.array([-1, 0.25, 3.5, 4.5])
    lids = [
        lambda X: np.polyval([-0.2, 0.5, 0.7, -0.5], X[:, 0]),
        lambda X: np.polyval([0.2, -0.15, 0, 3.5], X[:, 0]),
    ]
    # At the papers' tau=(15, 2), a chain that starts deep in a forbidden region feels no pull.
    negative = NegativeExponential(tau=(15, 0.5))
    # The paper's code counts a Gaussian term once more for each point; a smaller std has that effect.
    lines = [Target(above_abs(5), where=tail, std=1.5 / 30**0.5, n_points=15) for tail in TAILS]
    corridors = [Allow((above_abs(2), above_abs(7)), where=tail, term=negative) for tail in TAILS]
    return {
        "1. Thread the slot": (gap, hmc, Allow((2.5, 3), where={0: (-0.3, 0.3)}, term=negative), (-8, 8)),
        "3. Follow the lines": (tunnel, hmc, lines, (-4, 13)),
        "4. Pass the box": (
            box,
            svgd,
            Forbid((-5, -3), where={0: (-1, 1)}, term=negative, n_points=400),
            (-20, 10),
        ),
        "5. Stay in the corridors": (tunnel, hmc, corridors, (-4, 13)),
        "6. Take either curve": (eye, svgd, Target(lids, where={0: (-1, 1)}, std=0.125), (-3, 7)),
    }


def draw_blobs(sampler, axes):
    y = np.arange(3).repeat(8)
    X = np.array([(0, -3), (-3, 1), (2, 3)])[y] + np.random.default_rng(0).normal(0, 0.3, (24, 2))
    rule = Allow(classes=[1], where={0: (1, 3), 1: (-2, 0)}, term=Dirichlet(), n_points=50)
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 60)] * 2), axis=-1)
    for ax, constraints in zip(axes, (None, rule), strict=True):
        model = OCBNNClassifier(constraints, sampler=sampler, random_state=0, **PAPER).fit(X, y)
        ax.imshow(
            model.predict_proba(grid.reshape(-1, 2)).reshape(60, 60, 3), extent=(-5, 5, -5, 5), origin="lower"
        )
        ax.scatter(*X.T, c=np.eye(3)[y], edgecolors="white")
        ax.add_patch(plt.Rectangle((1, -2), 2, 2, fill=False, color="white"))
        ax.set(title="2. Only green in the box" if constraints is not None else "Baseline", aspect="auto")


def main(quick: bool = False, data: str | None = None):
    hmc = (
        HMC(n_warmup=2, n_draws=2, n_steps=3, warm_start=12)
        if quick
        else HMC(12, 20, 20, 80, warm_start=1000)
    )
    svgd = SVGD(8, 25) if quick else SVGD(75, 2000, learning_rate=0.05)
    figure, axes = plt.subplots(3, 4, figsize=(16, 10), layout="constrained")
    pairs = list(axes.reshape(6, 2))
    draw_blobs(hmc, pairs.pop(1))
    for pair, (title, ((x, y), sampler, rule, span)) in zip(
        pairs, regressions(hmc, svgd).items(), strict=True
    ):
        X = x[:, None]
        baseline = OCBNNRegressor(sampler=sampler, noise=0.1, normalize_y=False, random_state=0, **PAPER)
        for ax, model, name in zip(
            pair, (baseline, clone(baseline).set_params(constraints=rule)), ("Baseline", title), strict=True
        ):
            PredictiveBandDisplay.from_estimator(model.fit(X, y), X, y, limits=(-5, 5), n_draws=40, ax=ax)
            ax.set(title=name, ylim=span)
            ax.get_legend().set_visible(ax is axes[0, 1])
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
