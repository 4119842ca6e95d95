"""ADMM for the LASSO, with a penalty and relaxation that a small network may set for each problem."""

import torch
from torch import Tensor, nn

from .._problems.objectives import Problems
from .update import State, Update

ADMM_NETWORK = (6, 2)
RHO, RELAXATION = 4.5, 1.8
_BLOCK = 4


def _primal(problems: Problems, state: State) -> Tensor:
    """The part ρx of z."""
    terms, squares = problems.terms, problems.matrix.column_squares
    primal = terms.shrink(state["z"], problems.alpha * terms.l1 * squares.rsqrt())
    return primal / (1 + problems.alpha * terms.l2 / (state["rho"] * squares)) if terms.ridged else primal


class AdmmUpdate(Update):
    """Douglas-Rachford form, on unit columns: the state is z = ρx + u, with u a subgradient of the penalty.

    In the matrix's singular basis the least-squares step is diagonal, so it costs the same two products
    as a gradient whatever ρ is, and a badly conditioned dictionary hardly slows it.
    """

    coordinate_work = 50.0

    def __init__(self, rho: float = RHO, relaxation: float = RELAXATION) -> None:
        super().__init__()
        self.rho, self.relaxation = rho, relaxation
        self.network: nn.Module | None = None

    def start(self, problems: Problems, x: Tensor) -> State:
        lengths = problems.matrix.column_squares.sqrt()
        ratio = problems.alpha / problems.zero_gradient.abs().amax(1, keepdim=True)
        ratio = ratio.nan_to_num(1.0).clamp(1e-12, 1)
        rho, (low, high) = self._penalty(ratio), problems.penalty_slopes(x)
        return {
            "z": torch.addcmul((low + high) / (2 * lengths), rho, x * lengths),
            "rho": rho,
            "ratio": ratio,
            "rotated": problems.matrix.rotation.basis.adjoint(problems.signals),
        }

    def step(self, problems: Problems, state: State, k: int) -> State:
        rows = problems.matrix.rotation.rows
        if k == 0 or (self.network is not None and k % _BLOCK == 0):
            state = self._retune(problems, state, k)
        z = state["z"]
        primal = _primal(problems, state)
        reflected = rows.forward(z.lerp(primal, 2.0))
        residual = torch.addcmul(state["target"], state["damping"], reflected, value=-1)
        return {**state, "z": z.lerp(rows.adjoint(residual).add_(primal), state["relaxation"])}

    def point(self, problems: Problems, state: State) -> Tensor:
        return _primal(problems, state) / state["rho"] * problems.matrix.column_squares.rsqrt()

    def _penalty(self, ratio: Tensor) -> Tensor:
        """It grows as the root of alpha/‖Aᵀb‖∞, but in proportion near the limit of basis pursuit."""
        return self.rho * ratio / (ratio + 0.01).sqrt()

    def _retune(self, problems: Problems, state: State, k: int) -> State:
        z, rho = state["z"], state["rho"]
        relaxation = torch.full_like(rho, self.relaxation)
        if self.network is not None:
            primal = _primal(problems, state)
            u = z - primal
            outputs = self.network(self._features(problems, state, primal.detach(), k).float()).to(z.dtype)
            rho = self._penalty(state["ratio"]) * (4 * (outputs[:, :1] / 2).tanh()).exp()
            relaxation = relaxation + (2 - self.relaxation) * (2 * outputs[:, 1:]).tanh()
            z = torch.addcmul(u, rho / state["rho"], primal)
        damping = 1 / (problems.matrix.rotation.row_squares + rho)
        target = rho * damping * state["rotated"]
        return {**state, "z": z, "rho": rho, "relaxation": relaxation, "damping": damping, "target": target}

    @staticmethod
    def _features(problems: Problems, state: State, primal: Tensor, k: int) -> Tensor:
        """Unchanged when the matrix or the signal is rescaled together with alpha."""
        magnitudes, rho = primal.abs(), state["rho"].detach()
        support = magnitudes.sign().sum(1, keepdim=True) + 1
        bound = problems.alpha * problems.matrix.column_squares.rsqrt().mean(1, keepdim=True)
        typical = (magnitudes.sum(1, keepdim=True) / (support * rho * bound)).nan_to_num() + 1e-2
        logs = torch.cat([state["ratio"], support / problems.matrix.m, typical, rho], 1).log()
        clock = logs.new_tensor([1 / (1 + k / 8), k == 0]).expand(len(logs), 2)
        return torch.cat([logs.clamp(-12, 12) / 3, clock], 1)


class ConvergentAdmmUpdate(AdmmUpdate):
    """The safeguard's ADMM. With a fixed penalty it converges, so the safeguard is patient with it."""

    convergent = True
