"""Ablations of Go-Math-L2O: the gradient map, the scaling of Q, and the training settings

Each curve changes one thing from the paper's default, and is trained from the same seed. `--paper` takes
the paper's sizes and training.
"""

import sys
import warnings
from functools import cache, partial

import matplotlib.pyplot as plt
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from skfairopt import L2OSolver
from skfairopt.l2o import GoMathL2O, MetaTraining, make_lasso
from skfairopt.plots import ConvergenceDisplay


def ablations(batch_size):
    """By panel: one nested parameter and its value, for each curve beside the default."""
    return {
        "Gradient map": [("rule__gradient_map", name) for name in ("long_horizon", "standard")],
        "Scaling of Q": [("rule__q_scaling", name) for name in ("sqrt_step", "step", "step_squared")],
        "Training": [
            ("training__loss", "mean"),
            ("training__loss", "log_gap"),
            ("training__unroll", 50),
            ("training__unroll", 100),
            ("training__batch_size", batch_size // 2),
        ],
    }


def main(quick: bool = False, data: str | None = None, paper: bool = False):
    make = partial(make_lasso, shape=(250, 500) if paper else (20, 40))
    problems = make(1024 if paper else 4 if quick else 64, random_state=0)
    sizes = {"n_steps": 4, "n_batches": 1, "max_epochs": 1} if quick else {"n_steps": 100, "n_batches": 6}
    sizes |= {"batch_size": 16, "loss": "weighted_sum"}
    rule = GoMathL2O(state_scale=1.0 if paper else 0.0)

    @cache
    def solved(*changes):
        training = (MetaTraining.paper() if paper else MetaTraining(**sizes)).set_params(problems=make)
        solver = L2OSolver(problems.matrix, rule=clone(rule), training=training, random_state=0)
        solver.set_params(safeguard=False, max_iter=1000 if paper else 8 if quick else 200, **dict(changes))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return solver.fit(problems.signals).solve(problems.signals, history=True)

    figure, axes = plt.subplots(1, 3, figsize=(13, 4), sharey=True, layout="constrained")
    for ax, (title, changes) in zip(axes, ablations(128 if paper else 16).items(), strict=True):
        ConvergenceDisplay.from_solution(solved(), name="default", ax=ax, color="black")
        for key, value in changes:
            ConvergenceDisplay.from_solution(
                solved((key, value)), name=f"{key.partition('__')[2]}={value}", ax=ax
            )
        ax.set(title=title, ylim=(1e-7, 2))
    return figure


if __name__ == "__main__":
    folders = [argument for argument in sys.argv[1:] if argument != "--paper"]
    main(data=folders[0] if folders else None, paper="--paper" in sys.argv)
    plt.show()
