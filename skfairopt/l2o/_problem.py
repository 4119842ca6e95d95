"""The user's own kind of problem."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from .._core.description import Description
from .._core.options import positive
from .._core.storage import public
from ._objectives import Composite, Lasso, Logistic, Parts, Problems


@public("skfairopt.l2o")
class Problem(Description):
    """Minimise smooth(Ax, b) + alpha·penalty(x), for convex parts written in PyTorch.

    Every argument of these functions has one row for each problem, and each row stands alone.

    Parameters
    ----------
    smooth : callable
        `smooth(z, b)` gives one value for each row, where z = Ax. Autograd supplies its gradient.
    penalty : callable
        `penalty(x)` gives one value for each row.
    prox : callable
        `prox(u, t)` is the x that minimises ½‖x − u‖² + t·penalty(x). The tensor `t` broadcasts against
        `u`: it is one column, except under the rules that learn a step for each coordinate.
    curvature : float
        A bound on the second derivative of `smooth` in z: 1 for ½‖z − b‖². The safeguard relies on it.
    dual : callable, optional
        `dual(slope, gradient, b, alpha)` gives a lower bound on each optimum, from the gradients of
        `smooth` in z and in x. Without it a solve stops on the fixed-point residual and certifies nothing.
    """

    def __init__(
        self,
        smooth: Callable[[Tensor, Tensor], Tensor],
        penalty: Callable[[Tensor], Tensor],
        prox: Callable[[Tensor, Tensor], Tensor],
        curvature: float,
        dual: Callable[[Tensor, Tensor, Tensor, float], Tensor] | None = None,
    ) -> None:
        self.smooth = smooth
        self.penalty = penalty
        self.prox = prox
        self.curvature = curvature
        self.dual = dual


def problem_class(problem: Any) -> Callable[..., Problems]:
    """What builds a batch from (matrix, signals, alpha, shift)."""
    if isinstance(problem, str) and problem in ("lasso", "logistic"):
        return Lasso if problem == "lasso" else Logistic
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be 'lasso', 'logistic' or a Problem; got {problem!r}.")
    for name in ("smooth", "penalty", "prox", "dual"):
        part = getattr(problem, name)
        if not callable(part) and (name != "dual" or part is not None):
            raise TypeError(f"The problem's `{name}` must be a function; got {part!r}.")
    curvature = positive(problem.curvature, "curvature")
    return partial(Composite, Parts(problem.smooth, problem.penalty, problem.prox, curvature, problem.dual))
