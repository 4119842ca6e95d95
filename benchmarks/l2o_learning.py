"""The rules that come trained with the package, beside the hand-designed ones."""

import runpy
import warnings
from pathlib import Path

import l2o_problems as problems
import numpy as np
from harness import run_sections, show, timed
from l2o import limited
from sklearn.exceptions import ConvergenceWarning

from skfairopt.l2o import GoMathL2O, L2OSolver, MathL2O, make_lasso, make_logistic

warnings.simplefilter("ignore", ConvergenceWarning)
PAPER_RULES = {
    "FISTA": "fista",
    "Math-L2O": MathL2O(pretrained=True),
    "Go-Math-L2O": GoMathL2O(pretrained=True),
}
MAX_ITER = 1000


def families(title, jobs):
    """Every rule gets the exact finish where there is one, as "auto" does."""
    rows = []
    for name, job in jobs.items():
        row, dense = {"job": name}, isinstance(job.matrix, np.ndarray) and "problem" not in job.options
        for rule in ("auto", "fista_restart", "bb", *["admm"] * dense):
            solver = L2OSolver(job.matrix, job.alpha, rule=rule, **job.options).fit(job.signals)
            solver.set_params(finish=True)
            with limited(1):
                solution, seconds = timed(lambda solver=solver, job=job: solver.solve(job.signals), 3)
            row.setdefault("auto takes", repr(solver.rule_))
            mark = "" if solution.converged.all() else " unsolved"
            row[rule] = f"{seconds:.3f} ({solution.n_iter.mean():.0f}){mark}"
        rows.append(row)
    show(f"{title}: seconds on one core (mean iterations)", rows)


def imaging(_):
    makers = (
        problems.compressed_sensing,
        problems.deblurring,
        problems.motion_deblurring,
        problems.inpainting,
        problems.wavelet_inpainting,
        problems.tomography,
        problems.convolutional_coding,
    )
    families("Two photographs", {f"{make.__name__} {k}": make(number=k) for make in makers for k in (0, 1)})


def others(_):
    jobs = {
        "Events in four channels": problems.array_sources(),
        "Patches, groups of 4": problems.grouped_patches(),
        "Gaussian, groups of 5": problems.grouped_gaussian(),
        "Logistic, ten digits": problems.one_against_the_rest(),
    }
    families("Groups and logistic problems", jobs)


def iterations(problem, alpha, A, B, start=0.0, shift=0.0):
    """For each rule, the median count until (F − F*)/F* is under 1e-6, and the share that gets there."""
    optimum = L2OSolver(alpha=alpha, problem=problem, tol=1e-11).fit(B, matrix=A).solve(B, matrix=A).objective
    x0, row = start + np.random.default_rng(0).normal(size=(len(B), A.shape[-1])), {}
    for name, rule in PAPER_RULES.items():
        solver = L2OSolver(None, alpha, problem, rule, max_iter=MAX_ITER, safeguard=False).fit(B, matrix=A)
        history = solver.solve(B, x0, matrix=A, shift=shift, history=True).objective_history
        there = history <= (1 + 1e-6) * optimum[:, None]
        counts = np.where(there.any(axis=1), there.argmax(axis=1), np.inf)
        row[name] = f"{np.median(counts):.0f} ({there.any(axis=1).mean():.0%})"
    return row


def go_math(folder):
    rows = []
    planted = {
        "lasso": make_lasso(64, (50, 100), shared=False, random_state=10**6),
        "logistic": make_logistic(32, random_state=10**6),
    }
    for problem, data in planted.items():
        shifts = [
            {kind: size} for kind in ("start", "shift") for size in (-100, -50, -20, -10, 10, 20, 50, 100)
        ]
        for moved in [{}, *shifts]:
            rows.append(
                {
                    "case": f"{problem} {moved or ''}",
                    **iterations(problem, 0.1, data.matrix, data.signals, **moved),
                }
            )
    large = make_lasso(16, shared=False, random_state=10**6)
    for moved in ({}, {"start": 10}, {"start": 50}):
        rows.append(
            {
                "case": f"lasso, 250 × 500 {moved or ''}",
                **iterations("lasso", 0.1, large.matrix, large.signals, **moved),
            }
        )
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "l2o" / "real_data.py"))
    for name, (problem, alpha, A, B) in example["real_problems"](200, 128, folder).items():
        rows.append(
            {"case": name, **iterations(problem, alpha, A, B if len(B) > 1 else B.repeat(16, axis=0))}
        )
    show(f"Median iterations with no safeguard (share solved within {MAX_ITER})", rows)


if __name__ == "__main__":
    run_sections(__doc__, {"imaging": imaging, "others": others, "go_math": go_math})
