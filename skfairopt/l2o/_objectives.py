"""Batches of problems min smooth(Ax, b) + alpha·penalty(x), with their duality gaps."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import softplus, softshrink

from ._matrix import Matrix


class Evaluation(NamedTuple):
    """For each problem at a point: F, the relative gap (or residual), and the smooth part's gradient."""

    objective: Tensor
    error: Tensor
    gradient: Tensor


def soft_threshold(u: Tensor, threshold: Tensor | float) -> Tensor:
    if isinstance(threshold, float):
        return softshrink(u, threshold)
    return u - u.minimum(threshold).maximum(-threshold)


def dot(u: Tensor, v: Tensor) -> Tensor:
    """Row-wise inner products, as a column."""
    return vecdot(u, v)[:, None]


class Problems:
    """A batch of problems, one for each row of `signals`. This is what a rule's update receives.

    Attributes
    ----------
    signals : Tensor of shape (problems, m)
    alpha : float
    shift : float
        Points are held as x + shift. A rule that feeds x itself to a network subtracts it.
    """

    # The penalty is a sum over coordinates, so each may take a step of its own.
    separable = True
    # Bounds the second derivative of the smooth part with respect to Ax.
    curvature = 1.0
    # Multiply-adds that the smooth part's slope costs, for each entry of a signal.
    entry_work = 20.0

    def __init__(self, matrix: Matrix, signals: Tensor, alpha: float, shift: float = 0.0) -> None:
        self.matrix, self.signals, self.alpha, self.shift = matrix, signals, alpha, shift

    def __len__(self) -> int:
        return len(self.signals)

    def take(self, rows: Tensor) -> Self:
        return self._with(self.matrix.take(rows), self.signals.index_select(0, rows))

    def _with(self, matrix: Matrix, signals: Tensor) -> Self:
        other = copy.copy(self)
        other.matrix, other.signals = matrix, signals
        if matrix is not self.matrix:
            vars(other).pop("unit_bounds", None)
        return other

    @cached_property
    def unit_bounds(self) -> tuple[Tensor, Tensor]:
        """The range of the ℓ₁ term's subgradient, if the columns were scaled to unit length."""
        bound = self.alpha * self.matrix.column_squares.rsqrt()
        return -bound, bound

    def zeros(self) -> Tensor:
        return self.signals.new_zeros(len(self), self.matrix.n)

    @property
    def lipschitz(self) -> Tensor:
        """The gradient's Lipschitz constant L, as a column."""
        return self.curvature * self.matrix.norm_squared

    @property
    def safe_step(self) -> Tensor:
        """Just under 1/L."""
        return 0.9999 / self.lipschitz

    def gradient(self, x: Tensor) -> Tensor:
        """The gradient of the smooth part."""
        return self.matrix.adjoint(self.slope(self.matrix.forward(x)))

    def objective(self, x: Tensor) -> Tensor:
        return self.smooth(self.matrix.forward(x)) + self.alpha * self.penalty(x)

    def evaluate(self, x: Tensor) -> Evaluation:
        z = self.matrix.forward(x)
        slope = self.slope(z)
        gradient = self.matrix.adjoint(slope)
        objective = self.smooth(z) + self.alpha * self.penalty(x)
        return Evaluation(objective, self._error(x, objective, slope, gradient), gradient)

    def evaluate_zero(self) -> Evaluation:
        return self.evaluate(self.zeros())

    def _error(self, x: Tensor, objective: Tensor, slope: Tensor, gradient: Tensor) -> Tensor:
        gap = (objective - self.dual(slope, gradient)).abs()
        return gap / objective.abs().clamp(min=torch.finfo(gap.dtype).tiny)

    def penalty(self, x: Tensor) -> Tensor:
        return x.abs().sum(1)

    def prox(self, u: Tensor, step: Tensor) -> Tensor:
        """The proximal map of `step` times the penalty term."""
        return soft_threshold(u, self.alpha * step)

    def penalty_slopes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The least and greatest subgradient of the penalty term, for each coordinate."""
        signs = x.detach().sign()
        at_zero = 1 - signs.abs()
        return self.alpha * (signs - at_zero), self.alpha * (signs + at_zero)

    def subgradient(self, x: Tensor) -> Tensor:
        low, high = self.penalty_slopes(x)
        return self.gradient(x) + (low + high) / 2

    def smooth(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def slope(self, z: Tensor) -> Tensor:
        """The gradient of the smooth part with respect to z = Ax."""
        raise NotImplementedError

    def dual(self, slope: Tensor, gradient: Tensor) -> Tensor:
        raise NotImplementedError

    def _feasible_scale(self, gradient: Tensor) -> Tensor:
        return self.alpha / gradient.abs().amax(1).clamp(min=self.alpha)


class Lasso(Problems):
    """½‖Ax − b‖² + alpha‖x‖₁."""

    def __init__(self, matrix: Matrix, signals: Tensor, alpha: float, shift: float = 0.0) -> None:
        super().__init__(matrix, signals, alpha, shift)
        self.correlation = matrix.adjoint(signals)

    def take(self, rows: Tensor) -> Self:
        taken = super().take(rows)
        taken.correlation = self.correlation.index_select(0, rows)
        return taken

    def single(self) -> Self:
        """A float32 copy, for steps that only need to find the support."""
        single = self._with(self.matrix.single, self.signals.float())
        single.correlation = self.correlation.float()
        return single

    def evaluate_zero(self) -> Evaluation:
        objective = 0.5 * vecdot(self.signals, self.signals)
        return Evaluation(objective, (1 - self._feasible_scale(self.correlation)) ** 2, -self.correlation)

    def smooth(self, z: Tensor) -> Tensor:
        residual = z - self.signals
        return 0.5 * vecdot(residual, residual)

    def slope(self, z: Tensor) -> Tensor:
        return z - self.signals

    def dual(self, slope: Tensor, gradient: Tensor) -> Tensor:
        scale = self._feasible_scale(gradient)
        return -scale * (vecdot(slope, self.signals) + 0.5 * scale * vecdot(slope, slope))


class Logistic(Problems):
    """mean(softplus(Ax) − b·Ax) + alpha‖x‖₁."""

    entry_work = 100.0

    def __init__(self, matrix: Matrix, signals: Tensor, alpha: float, shift: float = 0.0) -> None:
        super().__init__(matrix, signals, alpha, shift)
        self.curvature = 0.25 / matrix.m

    def smooth(self, z: Tensor) -> Tensor:
        # The default threshold of 20 would drop terms that float64 can see.
        return (softplus(z, threshold=40) - self.signals * z).mean(1)

    def slope(self, z: Tensor) -> Tensor:
        return (z.sigmoid() - self.signals) / self.matrix.m

    def bend(self, z: Tensor) -> Tensor:
        """The second derivative of the smooth part with respect to z, kept off zero."""
        return (z.sigmoid() * (-z).sigmoid()).clamp(min=1e-12) / self.matrix.m

    def dual(self, slope: Tensor, gradient: Tensor) -> Tensor:
        p = torch.addcmul(self.signals, self.matrix.m * self._feasible_scale(gradient)[:, None], slope)
        tiny = torch.finfo(p.dtype).tiny
        return -(p * p.clamp(min=tiny).log() + (1 - p) * (1 - p).clamp(min=tiny).log()).mean(1)


class Parts(NamedTuple):
    """The functions of a user's problem; see `skfairopt.l2o.Problem`."""

    smooth: Callable[[Tensor, Tensor], Tensor]
    penalty: Callable[[Tensor], Tensor]
    prox: Callable[[Tensor, Tensor], Tensor]
    curvature: float
    dual: Callable[[Tensor, Tensor, Tensor, float], Tensor] | None


class Composite(Problems):
    """A problem given by its parts."""

    separable = False
    entry_work = 200.0

    def __init__(self, parts: Parts, matrix: Matrix, signals: Tensor, alpha: float, shift: float = 0.0):
        super().__init__(matrix, signals, alpha, shift)
        self.parts, self.curvature = parts, parts.curvature

    def take(self, rows: Tensor) -> Self:
        taken = super().take(rows)
        vars(taken).pop("_gradient_scale", None)
        return taken

    @cached_property
    def _gradient_scale(self) -> Tensor:
        return self.gradient(self.zeros()).norm(dim=1)

    def smooth(self, z: Tensor) -> Tensor:
        return self._one_per_row(self.parts.smooth(z, self.signals), "smooth")

    def penalty(self, x: Tensor) -> Tensor:
        return self._one_per_row(self.parts.penalty(x), "penalty")

    def prox(self, u: Tensor, step: Tensor) -> Tensor:
        return self.parts.prox(u, self.alpha * step)

    def slope(self, z: Tensor) -> Tensor:
        training = z.requires_grad
        with torch.enable_grad():
            z = z if training else z.detach().requires_grad_()
            return torch.autograd.grad(self.smooth(z).sum(), z, create_graph=training)[0]

    def dual(self, slope: Tensor, gradient: Tensor) -> Tensor:
        assert self.parts.dual is not None
        return self._one_per_row(self.parts.dual(slope, gradient, self.signals, self.alpha), "dual")

    def penalty_slopes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A short proximal step reveals the subgradient just below and just above x."""
        x = x.detach()
        nudge = 1e-6 * (x.abs().amax(1, keepdim=True) + self.alpha * self.safe_step)
        step = 1e-2 * nudge / self.alpha
        low, high = ((u - self.prox(u, step)) / step for u in (x - nudge, x + nudge))
        return low, high

    def _error(self, x: Tensor, objective: Tensor, slope: Tensor, gradient: Tensor) -> Tensor:
        if self.parts.dual is not None:
            # A point outside the penalty's domain has an infinite objective, and so an infinite gap.
            return super()._error(x, objective, slope, gradient).nan_to_num(torch.inf, torch.inf)
        step, precision = self.safe_step, torch.finfo(x.dtype)
        # A move that is lost in the rounding of x must not pass for none.
        moved = (x - self.prox(x - step * gradient, step)).norm(dim=1) + precision.eps * x.norm(dim=1)
        # Measured against x instead, any point that is far enough away would look settled.
        size = step[:, 0] * torch.maximum(gradient.norm(dim=1), self._gradient_scale)
        return moved / size.clamp(min=precision.tiny)

    def _one_per_row(self, values: Tensor, name: str) -> Tensor:
        if not isinstance(values, Tensor) or values.shape != (len(self),):
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise ValueError(
                f"The problem's `{name}` must return a tensor with one value for each of the {len(self)} "
                f"rows; got {found}."
            )
        return values
