"""Real data, with rules trained on synthetic problems

Sparse codes of image patches, and ℓ₁ logistic regression on Ionosphere and Spambase. The safeguard is on,
so every curve ends in a certificate; a label gives the share of problems that the safeguard took over.
`--paper` takes the paper's training and its 1,000 patches.
"""

import sys
from functools import partial

import matplotlib.pyplot as plt
from sklearn.preprocessing import scale

from skfairopt import L2OSolver
from skfairopt.datasets import load_ionosphere, load_spambase
from skfairopt.l2o import GoMathL2O, MathL2O, MetaTraining, make_lasso, make_logistic, make_patches
from skfairopt.plots import ConvergenceDisplay


def real_problems(quick, data, paper):
    """By title: the kind of problem, alpha, the matrix and the signals."""
    patches = make_patches(
        1000 if paper else 2 if quick else 32, n_atoms=16 if quick else 128, random_state=0
    )
    problems = {"Image patches": ("lasso", 0.5, patches.matrix, patches.signals)}
    if data is not None or not quick:
        for title, load in (("Ionosphere", load_ionosphere), ("Spambase", load_spambase)):
            table = load(data)
            labels = (table.target == table.target.iloc[0]).to_numpy(float)
            problems[title] = ("logistic", 0.1, scale(table.data.to_numpy(float)), labels[None])
    return problems


def trained(rule, problem, quick, paper):
    if problem == "lasso":
        make = partial(make_lasso, shape=(250, 500) if paper else (25, 50))
    else:
        make = partial(make_logistic, shape=(1000, 50) if paper else (200, 50))
    training = MetaTraining(n_steps=4, n_batches=1, max_epochs=1) if quick else MetaTraining(n_batches=8)
    if paper and rule != "light":
        training = MetaTraining.paper(lr=1e-2 if problem == "lasso" else 3e-3)
    solver = L2OSolver(
        problem=problem, rule=rule, training=training.set_params(problems=make), random_state=0
    )
    example = make(1, random_state=0)
    return solver.fit(example.signals, matrix=example.matrix)


def main(quick: bool = False, data: str | None = None, paper: bool = False):
    problems = real_problems(quick, data, paper)
    size = (4.5 * len(problems), 4)
    figure, axes = plt.subplots(1, len(problems), figsize=size, squeeze=False, layout="constrained")
    states = 1.0 if paper else 0.0
    for rule in ("fista", MathL2O(state_scale=states), GoMathL2O(state_scale=states), "light"):
        solvers = {kind: trained(rule, kind, quick, paper) for kind in {p[0] for p in problems.values()}}
        for ax, (title, (kind, alpha, A, B)) in zip(axes[0], problems.items(), strict=True):
            solution = solvers[kind].set_params(alpha=alpha).solve(B, matrix=A, history=True)
            name = f"{type(solvers[kind].rule_).__name__} ({solution.fell_back.mean():.0%} rescued)"
            ConvergenceDisplay.from_solution(solution, name=name, tol=1e-6, ax=ax)
            ax.set(title=title, ylim=(1e-7, 2), xscale="symlog")
            ax.set_xlim(left=0, auto=None)
    return figure


if __name__ == "__main__":
    folders = [argument for argument in sys.argv[1:] if argument != "--paper"]
    main(data=folders[0] if folders else None, paper="--paper" in sys.argv)
    plt.show()
