"""ADMM for the LASSO, with a penalty and relaxation that a small network may set for each problem."""

import torch
from torch import Tensor, nn

from ._objectives import Lasso, Problems
from ._update import State, Update

ADMM_NETWORK = (6, 2)
_BLOCK = 4


class AdmmUpdate(Update):
    """Douglas-Rachford form, on unit columns: the state is z = ρx + u, with u a subgradient of the penalty.

    In the matrix's singular basis the least-squares step is diagonal, so it costs the same two products
    as a gradient whatever ρ is, and a badly conditioned dictionary hardly slows it.
    """

    coordinate_work = 50.0

    def __init__(self, rho: float, relaxation: float, network: nn.Module | None = None) -> None:
        super().__init__()
        self.rho, self.relaxation, self.network = rho, relaxation, network

    def start(self, problems: Problems, x: Tensor) -> State:
        assert isinstance(problems, Lasso)
        lengths = problems.matrix.column_squares.sqrt()
        ratio = (problems.alpha / problems.correlation.abs().amax(1, keepdim=True)).clamp(1e-12, 1)
        rho = self.rho * ratio.sqrt()
        return {
            "z": torch.addcmul(x.sign() * (problems.alpha / lengths), rho, x * lengths),
            "rho": rho,
            "ratio": ratio,
            "rotated": problems.matrix.rotation.basis.adjoint(problems.signals),
        }

    def step(self, problems: Problems, state: State, k: int) -> State:
        rows = problems.matrix.rotation.rows
        if k == 0 or (self.network is not None and k % _BLOCK == 0):
            state = self._retune(problems, state, k)
        z = state["z"]
        u = self._dual(problems, z)
        residual = torch.addcmul(state["target"], state["damping"], rows.forward(z.sub(u, alpha=2)), value=-1)
        return {**state, "z": torch.addcmul(z, state["relaxation"], rows.adjoint(residual).sub_(u))}

    def point(self, problems: Problems, state: State) -> Tensor:
        z = state["z"]
        return (z - self._dual(problems, z)) / state["rho"] * problems.matrix.column_squares.rsqrt()

    @staticmethod
    def _dual(problems: Problems, z: Tensor) -> Tensor:
        bound = problems.alpha * problems.matrix.column_squares.rsqrt()
        return z.clamp(-bound, bound)

    def _retune(self, problems: Problems, state: State, k: int) -> State:
        z, rho = state["z"], state["rho"]
        relaxation = torch.full_like(rho, self.relaxation)
        if self.network is not None:
            u = self._dual(problems, z)
            primal = z - u
            outputs = self.network(self._features(problems, state, primal.detach(), k).float()).to(z.dtype)
            rho = self.rho * state["ratio"].sqrt() * (4 * (outputs[:, :1] / 2).tanh()).exp()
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
        typical = magnitudes.sum(1, keepdim=True) / (support * rho * bound) + 1e-2
        logs = torch.cat([state["ratio"], support / problems.matrix.m, typical, rho], 1).log()
        clock = logs.new_tensor([1 / (1 + k / 8), k == 0]).expand(len(logs), 2)
        return torch.cat([logs.clamp(-12, 12) / 3, clock], 1)
