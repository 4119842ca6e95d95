"""What a solve returns."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..._core.storage import public


@public("skfairopt.l2o")
@dataclass(repr=False, eq=False)
class Solution:
    """What `L2OSolver.solve` returns. Each array has one entry, or row, for each problem.

    From `L2OSolver.path`, each has one more axis in front, with an entry for each alpha.

    Attributes
    ----------
    x : ndarray of shape (problems, n)
        The solution; where `converged` is false, the point with the least objective.
    gap : ndarray
        The relative duality gap of `x`, in float64. NaN for a `Problem` without a dual bound.
    n_iter : ndarray of int
    converged : ndarray of bool
    objective : ndarray
    residual : ndarray or None
        The relative fixed-point residual, for a `Problem` without a dual bound.
    fell_back : ndarray of bool
        Whether the safeguard took the problem away from the rule.
    work : ndarray
        Counted work, in float32 multiply-adds, including the checks and the exact finish. It is a rough
        guide to time.
    objective_history, gap_history : ndarray of shape (problems, max(n_iter) + 1), or None
        With `history=True`, the values at the start and after each iteration. A problem that has stopped
        repeats its final value. Without a dual bound, `gap_history` holds the residual.
    """

    x: np.ndarray
    gap: np.ndarray
    n_iter: np.ndarray
    converged: np.ndarray
    objective: np.ndarray
    residual: np.ndarray | None
    fell_back: np.ndarray
    work: np.ndarray
    objective_history: np.ndarray | None = None
    gap_history: np.ndarray | None = None

    @property
    def certified(self) -> np.ndarray:
        """Whether a duality gap proves each solution."""
        return self.converged & (self.residual is None)

    def __repr__(self) -> str:
        name, errors = ("gap", self.gap) if self.residual is None else ("residual", self.residual)
        return (
            f"<Solution: {self.converged.sum()} of {self.converged.size} converged, largest {name} "
            f"{errors.max():.1e}, median {np.median(self.n_iter):g} iterations>"
        )


def first_alpha(path: Solution) -> Solution:
    """The solution without its axis for the alphas."""
    return Solution(**{name: None if values is None else values[0] for name, values in vars(path).items()})  # type: ignore[arg-type]


def warned(solution: Solution, tol: float, max_iter: int, safeguard: bool) -> Solution:
    """The solution, after a warning to the user's own call if any problem has not converged."""
    if solution.converged.all():
        return solution
    missed = ~solution.converged
    if solution.n_iter[missed].max() < max_iter:
        end = "and stopped improving, because of rounding or a fault in the problem"
        advice = "raise tol or alpha, and look for unpenalised columns that nearly repeat"
    else:
        end = f"in {max_iter} iterations"
        advice = "raise max_iter or tol" if safeguard else "turn the safeguard on, or raise max_iter"
    warnings.warn(
        f"{missed.sum()} of {missed.size} problems did not reach tol={tol:g} {end}. "
        f"`solve(...).converged` marks them; {advice}.",
        ConvergenceWarning,
        stacklevel=3,
    )
    return solution
