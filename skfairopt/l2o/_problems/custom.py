"""The user's own kind of problem."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ..._core.description import Description
from ..._core.options import positive
from ..._core.storage import public
from .objectives import Lasso, Logistic, Problems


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
        `smooth` in z and in x. Without it nothing is certified, and a solve goes on until the
        fixed-point residual is within the square of `tol`.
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
    """What builds a batch from (matrix, signals, alpha, terms, shift)."""
    if isinstance(problem, str) and problem in ("lasso", "logistic"):
        return Lasso if problem == "lasso" else Logistic
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be 'lasso', 'logistic' or a Problem; got {problem!r}.")
    for name in ("smooth", "penalty", "prox", "dual"):
        part = getattr(problem, name)
        if not callable(part) and (name != "dual" or part is not None):
            raise TypeError(f"The problem's `{name}` must be a function; got {part!r}.")
    positive(problem.curvature, "curvature")
    return partial(Composite, problem)


class Composite(Problems):
    """Problems given by the parts of a `Problem`."""

    entry_work = 200.0

    def __init__(self, parts: Problem, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.parts, self.curvature = parts, float(parts.curvature)

    @cached_property
    def step_weights(self) -> Tensor:
        """The penalty may tie any coordinates together, so all share one step."""
        return self.matrix.column_squares.mean(1, keepdim=True)

    @cached_property
    def scaled_safe_step(self) -> Tensor:
        return self.safe_step

    def smooth(self, z: Tensor) -> Tensor:
        return _one_per_row(self.parts.smooth(z, self.signals), "smooth", len(z))

    def penalty(self, x: Tensor) -> Tensor:
        return _one_per_row(self.parts.penalty(x), "penalty", len(x))

    def prox(self, u: Tensor, step: Tensor) -> Tensor:
        return self.parts.prox(u, self.alpha * step)

    def slope(self, z: Tensor) -> Tensor:
        training = z.requires_grad
        with torch.enable_grad():
            z = z if training else z.detach().requires_grad_()
            return torch.autograd.grad(self.smooth(z).sum(), z, create_graph=training)[0]

    def penalty_slopes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A short proximal step reveals the subgradient just below and just above x."""
        x = x.detach()
        nudge = 1e-6 * (x.abs().amax(1, keepdim=True) + self.alpha * self.safe_step)
        step = 1e-2 * nudge / self.alpha
        low, high = ((u - self.prox(u, step)) / step for u in (x - nudge, x + nudge))
        return low, high

    def _error(self, x: Tensor, z: Tensor, objective: Tensor, slope: Tensor, gradient: Tensor) -> Tensor:
        precision = torch.finfo(x.dtype)
        if self.parts.dual is not None:
            gap = (objective - self._dual(slope, gradient)).abs() / objective.abs().clamp(min=precision.tiny)
            return gap.nan_to_num(torch.inf, torch.inf)
        step = self.safe_step
        # A move that is lost in the rounding of x must not pass for none.
        moved = (x - self.prox(x - step * gradient, step)).norm(dim=1) + precision.eps * x.norm(dim=1)
        # Measured against x instead, any point that is far enough away would look settled.
        size = step[:, 0] * torch.maximum(gradient.norm(dim=1), self.zero_gradient.norm(dim=1))
        return moved / size.clamp(min=precision.tiny)

    def _dual(self, slope: Tensor, gradient: Tensor) -> Tensor:
        """The user's function takes alpha as a number, so it is called once for each value."""
        assert self.parts.dual is not None
        bounds = slope.new_empty(len(self))
        alphas = self.alpha * torch.ones_like(bounds[:, None])
        for alpha in alphas.unique().tolist():
            rows = (alphas[:, 0] == alpha).nonzero()[:, 0]
            bound = self.parts.dual(slope[rows], gradient[rows], self.signals[rows], alpha)
            bounds[rows] = _one_per_row(bound, "dual", len(rows))
        return bounds


def _one_per_row(values: Tensor, name: str, count: int) -> Tensor:
    if not isinstance(values, Tensor) or values.shape != (count,):
        found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ValueError(
            f"The problem's `{name}` must return a tensor with one value for each of the {count} rows; "
            f"got {found}."
        )
    return values
