"""Oscillation, and how shrinking cures it.

A hand-written PyTorch loop plays the Lagrangian game for demographic parity. The inputs take few values, so
rows change sides in blocks: the gap jumps over the allowed band, and the game never settles. `shrink` picks
a few of the steps and a chance for each. The classifier that draws among them meets the bound in
expectation.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import torch

from skfairopt.rates import DemographicParity, Lagrangian, RateProblem, shrink

BOUND = 0.02


def applicants(n):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=n)
    skill = rng.normal(0.4 * group - 0.2)
    y = 2 * skill + 2 * group - 1 + rng.logistic(size=n) > 0
    grade, district = skill.round().clip(-1, 1), np.where(rng.random(n) < 0.85, group, 1 - group) - 0.5
    X = np.c_[grade, district, np.ones(n)]
    return torch.tensor(X), y, group


def play(X, problem, steps):
    """Each step's exact objective and constraints."""
    weights = torch.full((X.shape[1],), 0.1, dtype=X.dtype, requires_grad=True)
    multipliers = Lagrangian().start(problem.n_constraints)
    objectives, constraints = [], []
    for _ in range(steps):
        scores = X @ weights
        (gradient,) = torch.autograd.grad(multipliers.loss(*problem.proxies(scores)), weights)
        weights.data -= 0.5 * gradient
        exact = problem.exact(scores)
        multipliers.update(exact.constraints)
        objectives.append(exact.objective.item())
        constraints.append(exact.constraints.numpy())
    return np.array(objectives), np.array(constraints)


def main(quick: bool = False, data: str | None = None):
    X, y, group = applicants(500 if quick else 2000)
    problem = RateProblem(None, DemographicParity(max_gap=BOUND), y=y, sensitive_features=group)
    errors, constraints = play(X, problem, 200 if quick else 600)
    chances = shrink(errors, constraints)

    # The two constraints are a - b - BOUND and b - a - BOUND, for the groups' rates a and b.
    gaps, kept = constraints[:, 1] + BOUND, np.flatnonzero(chances)
    figure, (course, plane) = plt.subplots(1, 2, figsize=(11, 4.5), sharey=True, layout="constrained")
    for ax in (course, plane):
        ax.axhspan(-BOUND, BOUND, color="tab:green", alpha=0.2, label="allowed")
    course.plot(gaps, color="grey", label="steps")
    course.scatter(kept, gaps[kept], color="tab:blue", zorder=3)
    course.set(title="The game oscillates", xlabel="step", ylabel="difference in positive rate")
    plane.plot(errors, gaps, ".", color="grey", label="steps")
    plane.plot(errors[-1], gaps[-1], "X", color="tab:red", markersize=10, label="last step")
    plane.plot(errors[kept], gaps[kept], "o:", color="tab:blue", label="steps kept by shrink")
    plane.plot(chances @ errors, chances @ gaps, "*", color="black", markersize=14, label="their mixture")
    plane.set(title=f"A mixture of {len(kept)} steps meets the bound", xlabel="error")
    plane.legend()
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
