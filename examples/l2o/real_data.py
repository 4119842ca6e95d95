"""Real data, with rules trained on synthetic problems

Sparse codes of image patches in a K-SVD dictionary, and ℓ₁ logistic regression on Ionosphere and Spambase.
The learned rules use the weights that come with the package, and the safeguard is off.
"""

import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import orthogonal_mp_gram
from sklearn.preprocessing import scale

from skfairopt import L2OSolver
from skfairopt.datasets import load_ionosphere, load_spambase
from skfairopt.l2o import GoMathL2O, MathL2O, make_patches
from skfairopt.plots import ConvergenceDisplay


def k_svd(patches, n_atoms, rounds=4):
    """Code the patches greedily, then refit each atom, with its coefficients, to what the others leave."""
    atoms = patches[:n_atoms] + 0.01 * np.random.default_rng(0).standard_normal((n_atoms, patches.shape[1]))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    patches = patches[n_atoms:]
    for _ in range(rounds):
        codes = orthogonal_mp_gram(atoms @ atoms.T, atoms @ patches.T, n_nonzero_coefs=min(6, n_atoms)).T
        residual = patches - codes @ atoms
        for atom in np.flatnonzero(codes.any(axis=0)):
            users = codes[:, atom] != 0
            unexplained = residual[users] + np.outer(codes[users, atom], atoms[atom])
            atoms[atom] = np.linalg.svd(unexplained, full_matrices=False).Vh[0]
            residual[users] = unexplained - np.outer(unexplained @ atoms[atom], atoms[atom])
    return atoms.T


def real_problems(n_patches, n_atoms, data, tables=True):
    """By title: the kind of problem, alpha, the matrix and the signals."""
    patches = make_patches(n_patches + 10 * n_atoms, n_atoms=1, random_state=0).signals
    problems = {"Image patches": ("lasso", 0.5, k_svd(patches[n_patches:], n_atoms), patches[:n_patches])}
    for title, load in [("Ionosphere", load_ionosphere), ("Spambase", load_spambase)] * tables:
        table = load(data)
        labels = (table.target == table.target.iloc[0]).to_numpy(float)
        problems[title] = ("logistic", 0.1, scale(table.data.to_numpy(float)), labels[None])
    return problems


def main(quick: bool = False, data: str | None = None):
    problems = real_problems(*(2, 16) if quick else (64, 128), data, tables=data is not None or not quick)
    size = (4.5 * len(problems), 4)
    figure, axes = plt.subplots(1, len(problems), figsize=size, squeeze=False, layout="constrained")
    rules = {
        "FISTA": "fista",
        "Math-L2O": MathL2O(pretrained=True),
        "Go-Math-L2O": GoMathL2O(pretrained=True),
    }
    for ax, (title, (kind, alpha, A, B)) in zip(axes[0], problems.items(), strict=True):
        optimum = L2OSolver(A, alpha, kind, tol=1e-11).fit(B).solve(B).objective
        x0 = np.random.default_rng(0).normal(size=(len(B), A.shape[1]))
        for name, rule in rules.items():
            solver = L2OSolver(A, alpha, kind, rule, safeguard=False, max_iter=8 if quick else 500).fit(B)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                ConvergenceDisplay.from_estimator(solver, B, x0, optimum=optimum, name=name, ax=ax)
        ax.set(title=title, ylim=(1e-9, 1e3))
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
