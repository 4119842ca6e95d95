"""The toy problem: what meta-training teaches Go-Math-L2O

A LASSO with 20 equations and 40 unknowns. On the left, the meta-training loss; on the right, the learned
rule beside FISTA and beside itself before training. `--paper` trains with the paper's full settings.
"""

import sys
import warnings
from functools import partial

import matplotlib.pyplot as plt
from sklearn.exceptions import ConvergenceWarning

from skfairopt import L2OSolver
from skfairopt.l2o import GoMathL2O, MetaTraining, make_lasso
from skfairopt.plots import ConvergenceDisplay


def main(quick: bool = False, data: str | None = None, paper: bool = False):
    toy = partial(make_lasso, shape=(20, 40), n_nonzero=5, shared=False)
    test = toy(1024 if paper else 8 if quick else 128, random_state=0)
    training = (
        MetaTraining(n_steps=8, n_batches=1, max_epochs=2)
        if quick
        else MetaTraining(max_epochs=8, n_batches=10)
    )
    training = (MetaTraining.paper() if paper else training).set_params(problems=toy)
    untrained = MetaTraining(n_steps=1, n_batches=1, max_epochs=1, lr=1e-12)
    rule = GoMathL2O(state_scale=1.0 if paper else 0.0)
    solvers = {
        "FISTA": L2OSolver(rule="fista"),
        "Go-Math-L2O, untrained": L2OSolver(rule=rule, training=untrained, random_state=0),
        "Go-Math-L2O": L2OSolver(rule=rule, training=training, random_state=0),
    }

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for name, solver in solvers.items():
        solver.set_params(safeguard=False, max_iter=300).fit(test.signals[:1], matrix=test.matrix[:1])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            ConvergenceDisplay.from_estimator(solver, test.signals, matrix=test.matrix, name=name, ax=right)
    right.set(xlim=(0, 300), ylim=(1e-7, 2), title="New problems")
    history = solvers["Go-Math-L2O"].history_
    for key, label in (("train_loss", "training"), ("valid_loss", "validation")):
        left.plot(history[:, "epoch"], history[:, key], marker="o", label=label)
    left.set(xlabel="Epoch", ylabel="Loss", title="Meta-training")
    left.legend()
    return figure


if __name__ == "__main__":
    folders = [argument for argument in sys.argv[1:] if argument != "--paper"]
    main(data=folders[0] if folders else None, paper="--paper" in sys.argv)
    plt.show()
