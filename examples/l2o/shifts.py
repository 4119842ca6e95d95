"""Out of distribution: shifted starts and shifted objectives

Rules trained near the origin start far from it (top), or minimise F(x + t) (bottom). Go-Math-L2O never
reads x, so the two shifts are the same to it; Math-L2O does. Both use the weights that come with the
package, and the safeguard is off.
"""

import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skfairopt import L2OSolver
from skfairopt.l2o import GoMathL2O, MathL2O, make_lasso
from skfairopt.plots import ConvergenceDisplay


def main(quick: bool = False, data: str | None = None):
    problems = make_lasso(4 if quick else 32, shape=(50, 100), random_state=0)
    shifts = [10] if quick else [0, -10, 20, 100]
    A, B = problems.matrix, problems.signals
    x0 = np.random.default_rng(0).normal(size=(len(B), 100))
    optimum = L2OSolver(A).fit(B).solve(B).objective

    size = (4 * len(shifts), 7)
    figure, axes = plt.subplots(
        2, len(shifts), figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    rules = {
        "FISTA": "fista",
        "Math-L2O": MathL2O(pretrained=True),
        "Go-Math-L2O": GoMathL2O(pretrained=True),
    }
    for name, rule in rules.items():
        solver = L2OSolver(A, rule=rule, safeguard=False, max_iter=8 if quick else 1000).fit(B)
        draw = partial(ConvergenceDisplay.from_estimator, solver, B, optimum=optimum, name=name)
        for (top, bottom), shift in zip(axes.T, shifts, strict=True):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                draw(x0 + shift, ax=top)
                draw(x0, shift=shift, ax=bottom)
            top.set(title=f"Start shifted by {shift}", ylim=(1e-9, 1e7))
            bottom.set(title=f"Objective shifted by {shift}")
    return figure


if __name__ == "__main__":
    main()
    plt.show()
