"""Ada-LISTA: unrolled soft thresholding with learned weights on the signal's side of the matrix."""

import torch
from torch import Tensor, nn

from .._problems.objectives import Problems
from .update import State, Update

# The published start of 0.2 suits L = 5 and alpha = 0.1, so steps and thresholds are held in those units.
_LIPSCHITZ, _ALPHA, _START = 5.0, 0.1, 0.2


class AdaListaUpdate(Update):
    """x⁺ = soft(x − γₖ(W₁A)ᵀW₁Ax + γₖAᵀW₂b, θₖ). The last layer repeats."""

    def __init__(self, m: int, n_layers: int) -> None:
        super().__init__()
        self.w1, self.w2 = nn.Parameter(torch.eye(m)), nn.Parameter(torch.eye(m))
        self.layers = nn.ParameterList(torch.full((2,), _START) for _ in range(n_layers))
        self.coordinate_work = 100.0 + m

    def start(self, problems: Problems, x: Tensor) -> State:
        if problems.matrix.m != len(self.w1):
            raise ValueError(
                f"Ada-LISTA learns weights for signals of one length, here {len(self.w1)}; these have "
                f"{problems.matrix.m} entries. Fit it again, or choose another rule."
            )
        return {"x": x, "target": problems.signals @ self.w2.to(x.dtype).mT}

    def step(self, problems: Problems, state: State, k: int) -> State:
        x = state["x"]
        w1, unit = self.w1.to(x.dtype), _LIPSCHITZ / problems.lipschitz
        gamma, theta = self.layers[min(k, len(self.layers) - 1)]
        known = 1.0 if problems.observed is None else problems.observed
        residual = (known * problems.matrix.forward(x)) @ w1.mT @ w1 - state["target"]
        direction = problems.matrix.adjoint(known * residual)
        return state | {"x": problems.prox(x - gamma * unit * direction, theta.abs() * unit / _ALPHA)}
