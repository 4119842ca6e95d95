"""Convergence of all the rules

Every rule on its own, with no safeguard and no exact finish, in the papers' measure (F − F*)/F*. Each
stops at a duality gap of 1e-6. `--paper` takes the paper's sizes and training, which need a GPU or days.
"""

import sys
import warnings
from functools import partial

import matplotlib.pyplot as plt
from sklearn.exceptions import ConvergenceWarning

from skfairopt import L2OSolver
from skfairopt.l2o import AdaLISTA, CoordinateLSTM, GoMathL2O, MathL2O, MetaTraining, RNNprop, make_lasso
from skfairopt.plots import ConvergenceDisplay

DESIGNED = ["ista", "fista", "fista_restart", "bb", "admm", "subgradient", "adam", "adam_hd", "shampoo"]


def learned_rules(quick, paper):
    recurrent = [rule(state_scale=1.0 if paper else 0.0) for rule in (GoMathL2O, MathL2O, CoordinateLSTM)]
    return [*recurrent, RNNprop(), "light", "learned_admm", AdaLISTA(1 if quick else 10)]


def training_for(rule, quick, paper):
    if paper and isinstance(rule, GoMathL2O | MathL2O | CoordinateLSTM | RNNprop):
        return MetaTraining.paper(problems=partial(make_lasso, shape=(250, 500)))
    if paper and isinstance(rule, AdaLISTA):
        return MetaTraining(batch_size=128, n_batches=500, lr=2e-3)
    return MetaTraining(n_steps=4, n_batches=1, max_epochs=1) if quick else MetaTraining(n_batches=10)


def main(quick: bool = False, data: str | None = None, paper: bool = False):
    n_test = 1024 if paper else 4 if quick else 32
    problems = make_lasso(256 + n_test, shape=(250, 500) if paper else (25, 50), random_state=0)
    sample, B = problems.signals[:256], problems.signals[256:]
    optimum = L2OSolver(problems.matrix).fit(B).solve(B).objective

    figure, axes = plt.subplots(1, 2, figsize=(12, 4.5), sharey=True, layout="constrained")
    groups = {"Hand-designed": DESIGNED, "Learned": learned_rules(quick, paper)}
    max_iter = 1000 if paper else 8 if quick else 200
    for ax, (title, rules) in zip(axes, groups.items(), strict=True):
        for rule in rules:
            options = {"safeguard": False, "max_iter": max_iter, "training": training_for(rule, quick, paper)}
            solver = L2OSolver(problems.matrix, rule=rule, random_state=0, **options).fit(sample)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                ConvergenceDisplay.from_estimator(solver, B, optimum=optimum, ax=ax)
        ax.set(title=title, ylim=(1e-10, 1e4))
        ax.legend(ncols=3, loc="upper right", fontsize="small")
    return figure


if __name__ == "__main__":
    folders = [argument for argument in sys.argv[1:] if argument != "--paper"]
    main(data=folders[0] if folders else None, paper="--paper" in sys.argv)
    plt.show()
