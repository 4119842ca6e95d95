"""Training for the area under the precision-recall curve.

The generated positives are rare and lie in two clusters, which no line can both pick out. Cross-entropy
compromises between them; `objective=1 - pr_auc()` turns the line towards one of them. The problem is not
convex, so the gain varies with the sample. Where a model suits its data, cross-entropy already ranks well.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import PrecisionRecallDisplay

from skfairopt import RateConstrainedClassifier
from skfairopt.rates import pr_auc


def rare_positives(n, seed):
    rng = np.random.default_rng(seed)
    cluster = rng.choice(3, n, p=[0.9, 0.06, 0.04])
    centres, spreads = np.array([[0, 0], [2.5, 0], [-3, 2]]), np.array([1, 0.5, 0.8])
    return centres[cluster] + spreads[cluster, None] * rng.normal(size=(n, 2)), (cluster > 0).astype(int)


def main(quick: bool = False, data: str | None = None):
    X, y = rare_positives(1000 if quick else 5000, seed=0)
    X_new, y_new = rare_positives(20_000, seed=1)
    figure, (points, curves) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
    points.scatter(*X.T, s=5, c=np.where(y, "black", "lightgrey"))
    grid = np.mgrid[-6:5:100j, -4:5:100j]
    for name, objective, color in [
        ("cross-entropy", None, "tab:blue"),
        ("1 - pr_auc()", 1 - pr_auc(), "tab:red"),
    ]:
        model = RateConstrainedClassifier(
            objective=objective, module="linear", preprocessor="passthrough", random_state=0
        ).fit(X, y)
        PrecisionRecallDisplay.from_estimator(model, X_new, y_new, name=name, ax=curves).line_.set_color(
            color
        )
        scores = model.predict_proba(grid.reshape(2, -1).T)[:, 1].reshape(grid.shape[1:])
        points.contour(*grid, scores, [np.quantile(model.predict_proba(X)[:, 1], 0.93)], colors=color)
    points.set(title="Positives (black), and each model's top 7% of rows", xlabel="x1", ylabel="x2")
    curves.set(title="On new rows", xlabel="recall", ylabel="precision")
    curves.legend(loc="upper right")
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
