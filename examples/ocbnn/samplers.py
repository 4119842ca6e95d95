"""Four samplers on the same posteriors

All of them fit the data, but they differ in how unsure they are away from it. Bayes by Backprop covers a
single mode, and so is the surest.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from skfairopt.ocbnn import BBB, HMC, SGLD, SVGD, NormalPrior, OCBNNClassifier, OCBNNRegressor
from skfairopt.plots import PredictiveBandDisplay


def main(quick: bool = False, data: str | None = None):
    samplers = [SVGD(), HMC(n_chains=8, n_steps=100), SGLD(n_draws=50), BBB(n_steps=4000)]
    if quick:
        samplers = [
            SVGD(8, 25),
            HMC(2, 2, 2, 3, warm_start=12),
            SGLD(2, 1, 2, 5, warm_start=12),
            BBB(20, 2, 25),
        ]
    X = np.array([[-2], [-1.8], [-1], [1], [1.8], [2]])
    y = -(X[:, 0] ** 4) + 3 * X[:, 0] ** 2 + 1
    points, labels = make_blobs(24, centers=[(0, -3), (-3, 1), (2, 3)], cluster_std=0.3, random_state=0)
    grid = np.mgrid[-5:5:50j, -5:5:50j].T

    figure, axes = plt.subplots(2, 4, figsize=(16, 7), layout="constrained")
    for sampler, (top, bottom) in zip(samplers, axes.T, strict=True):
        options = {
            "sampler": sampler,
            "hidden_layer_sizes": 10,
            "prior": NormalPrior(std=1),
            "random_state": 0,
        }
        curve = OCBNNRegressor(noise=0.1, normalize_y=False, preprocessor="passthrough", **options).fit(X, y)
        PredictiveBandDisplay.from_estimator(curve, X, y, limits=(-4, 4), n_draws=20, ax=top)
        spread = curve.predict([[0]], return_std=True)[1][0]
        top.set(title=f"{type(sampler).__name__}: deviation {spread:.1f} at 0", ylim=(-9, 9))

        classes = OCBNNClassifier(preprocessor="passthrough", **options).fit(points, labels)
        colours = classes.predict_proba(grid.reshape(-1, 2)).reshape(50, 50, 3)
        bottom.imshow(colours, extent=(-5, 5, -5, 5), origin="lower", aspect="auto")
        bottom.scatter(*points.T, c=np.eye(3)[labels], edgecolors="white")
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
