"""The player that weighs the constraints. All state is updated in place, so a CUDA graph can replay it."""

import torch


def project_to_simplex(columns: torch.Tensor, total: float = 1.0) -> torch.Tensor:
    """The nearest non-negative columns that each sum to `total`."""
    ordered = columns.sort(dim=0, descending=True).values
    ranks = torch.arange(1, len(columns) + 1, device=columns.device)[:, None]
    return (columns - ((ordered.cumsum(dim=0) - total) / ranks).amax(dim=0)).relu()


class Multipliers(torch.nn.Module):
    """The state of a game; `game.start(m)` makes one.

    Attributes
    ----------
    weights : Tensor of shape (m + 1,)
        The weight of the objective, then that of each constraint.
    """

    def __init__(self, n_constraints: int) -> None:
        super().__init__()
        self.weights = torch.nn.Buffer(torch.eye(1, n_constraints + 1, dtype=torch.float64)[0])

    def loss(self, objective: torch.Tensor, proxies: torch.Tensor) -> torch.Tensor:
        """What the model descends. `proxies` are differentiable stand-ins for the constraints."""
        weights = self.weights.to(proxies.dtype, copy=True)
        return weights[0] * objective + weights[1:] @ proxies

    def update(self, constraints: torch.Tensor) -> None:
        """Take one step on the constraints' exact values, which are positive where violated."""
        violations = torch.as_tensor(constraints).detach().to(self.weights)
        if violations.shape != (len(self.weights) - 1,):
            raise ValueError(
                f"Expected {len(self.weights) - 1} constraint values; got shape {violations.shape}."
            )
        self._ascend(violations)

    def _ascend(self, violations: torch.Tensor) -> None:
        raise NotImplementedError


class LagrangeMultipliers(Multipliers):
    def __init__(self, n_constraints: int, rate: float, damping: float, radius: float | None) -> None:
        super().__init__(n_constraints)
        self.rate, self.damping, self.radius = rate, damping, radius
        self.integral = torch.nn.Buffer(torch.zeros(n_constraints, dtype=torch.float64))
        self.recent = torch.nn.Buffer(torch.zeros(n_constraints, dtype=torch.float64))

    def _ascend(self, violations: torch.Tensor) -> None:
        self._project(self.integral.add_(violations, alpha=self.rate))
        self.recent.lerp_(violations, 0.3)
        self._project(torch.add(self.integral, self.recent, alpha=self.damping, out=self.weights[1:]))

    def _project(self, values: torch.Tensor) -> None:
        values.relu_()
        if self.radius is not None and len(values):
            values.copy_(values.minimum(project_to_simplex(values[:, None], self.radius)[:, 0]))


class SimplexMultipliers(Multipliers):
    """The proxy-Lagrangian: a column on the simplex for external regret, a square matrix for swap regret."""

    def __init__(self, n_constraints: int, rate: float, swap: bool, additive: bool, minimum: float) -> None:
        super().__init__(n_constraints)
        size = n_constraints + 1
        self.rate, self.swap, self.additive, self.floor = rate, swap, additive, minimum / size
        state = torch.full((size, size if swap else 1), self.floor, dtype=torch.float64)
        state[0] = 1 - n_constraints * self.floor
        self.state = torch.nn.Buffer(state)
        self.weights.copy_(state[:, 0])

    def _ascend(self, violations: torch.Tensor) -> None:
        gradient = torch.nn.functional.pad(violations, (1, 0))[:, None]
        step = self.rate * (gradient * self.weights if self.swap else gradient)
        if self.additive:
            state = project_to_simplex(self.state + step)
        else:
            state = (self.state.log() + step).softmax(dim=0)
        self.state.copy_(state.clamp(min=self.floor))
        self.weights.copy_(self._stationary() if self.swap else self.state[:, 0])

    def _stationary(self) -> torch.Tensor:
        """128 power iterations from the uniform vector, by repeated squaring."""
        power: torch.Tensor = self.state
        for _ in range(7):
            power = power @ power
        return power.sum(dim=1) / power.sum()


class NetworkMultipliers(Multipliers):
    """Multipliers |f(features)| of a one-layer network f, so similar constraints share what they learn."""

    def __init__(self, features: torch.Tensor, hidden_units: int, rate: float, seed: int) -> None:
        super().__init__(len(features))
        self.rate = rate
        generator = torch.Generator().manual_seed(seed)
        features = torch.nn.functional.pad(features.double(), (0, 1), value=1.0)
        self.features = torch.nn.Buffer(torch.nn.functional.normalize(features))
        shape = (features.shape[1], hidden_units)
        self.inner = torch.nn.Buffer(torch.randn(shape, generator=generator, dtype=torch.float64))
        self.outer = torch.nn.Buffer(torch.full((hidden_units,), 1e-6, dtype=torch.float64))

    def _ascend(self, violations: torch.Tensor) -> None:
        hidden = (self.features @ self.inner).tanh()
        output = hidden @ self.outer
        # A slack constraint pulls its multiplier to zero, and no further.
        signal = violations.maximum(-output.abs() / self.rate) * output.sign()
        slopes = self.outer * (1 - hidden.square())
        inner, outer = self.features.T @ (signal[:, None] * slopes), hidden.T @ signal
        # Constraints share weights, so a fixed step would grow with their number. This one brings the
        # outputs' change closest to the plain Lagrangian's.
        change = hidden @ outer + (self.features @ inner * slopes).sum(dim=1)
        step = self.rate * (signal @ change) / (change @ change + 1e-30)
        self.inner.add_(step * inner)
        self.outer.add_(step * outer)
        self.weights[1:] = ((self.features @ self.inner).tanh() @ self.outer).abs()
