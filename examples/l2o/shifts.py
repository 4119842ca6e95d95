"""Out of distribution: shifted starts and shifted objectives

Rules trained near the origin start far from it (top), or minimise F(x + t) (bottom). Go-Math-L2O never
reads x, so the two shifts are the same to it; Math-L2O does. The safeguard is off, to show the rules
themselves: after seconds of training, both can be slower than FISTA from far away. `--paper` takes the
paper's sizes, training and shifts.
"""

import sys
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skfairopt import L2OSolver
from skfairopt.l2o import GoMathL2O, MathL2O, MetaTraining, make_lasso
from skfairopt.plots import ConvergenceDisplay


def main(quick: bool = False, data: str | None = None, paper: bool = False):
    shape = (250, 500) if paper else (25, 50)
    make = partial(make_lasso, shape=shape)
    problems = make(1024 if paper else 4 if quick else 16, random_state=0)
    training = MetaTraining(n_steps=4, n_batches=1, max_epochs=1) if quick else MetaTraining(n_batches=12)
    training = (MetaTraining.paper() if paper else training).set_params(problems=make, start="normal")
    shifts = [-100, -50, -20, -10, 10, 20, 50, 100] if paper else [10] if quick else [-10, 20, 100]
    A, B = problems.matrix, problems.signals
    x0 = np.random.default_rng(0).normal(size=(len(B), shape[1]))
    optimum = L2OSolver(A, rule="admm", finish=True, tol=1e-12).fit(B).solve(B).objective

    size = (4 * len(shifts), 7)
    figure, axes = plt.subplots(
        2, len(shifts), figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    states = 1.0 if paper else 0.0
    for rule in ("fista", MathL2O(state_scale=states), GoMathL2O(state_scale=states)):
        options = {"safeguard": False, "max_iter": 8 if quick else 1000, "training": training}
        solver = L2OSolver(A, rule=rule, random_state=0, **options).fit(B)
        draw = partial(ConvergenceDisplay.from_estimator, solver, B, optimum=optimum)
        for (top, bottom), shift in zip(axes.T, shifts, strict=True):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                draw(x0 + shift, ax=top)
                draw(x0, shift=shift, ax=bottom)
            top.set(title=f"Start shifted by {shift}", ylim=(1e-9, 1e7))
            bottom.set(title=f"Objective shifted by {shift}")
    return figure


if __name__ == "__main__":
    folders = [argument for argument in sys.argv[1:] if argument != "--paper"]
    main(data=folders[0] if folders else None, paper="--paper" in sys.argv)
    plt.show()
