"""A light learned update: a small network sets each problem's step and momenta, four iterations at a time."""

import torch
from torch import Tensor, nn

from .._problems.objectives import Problems, dot
from .update import State, Update

_BLOCK = 4
LIGHT_NETWORK = (14, 3 * _BLOCK)


class LightUpdate(Update):
    """x⁺ = prox_α(y − α∇f(y) + δ(x − x_previous)), then y⁺ = x⁺ + β(x⁺ − x)."""

    coordinate_work = 150.0

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def start(self, problems: Problems, x: Tensor) -> State:
        zeros = torch.zeros_like(x)
        return {"x": x, "y": x, "moved": zeros, "last_y": x, "last_gradient": zeros}

    def step(self, problems: Problems, state: State, k: int) -> State:
        y = state["y"]
        if k % _BLOCK:
            gradient = problems.gradient(y)
        else:
            _, error, gradient = problems.evaluate(y)
            state = state | self._plan(problems, state, gradient, error, k)
        size, beta, delta = state["plan"][:, :, k % _BLOCK, None].unbind(1)
        x = problems.prox(torch.addcmul(y, size, gradient, value=-1).addcmul_(delta, state["moved"]), size)
        moved = x - state["x"]
        memory = {"last_y": y, "last_gradient": gradient}
        return state | memory | {"x": x, "y": torch.addcmul(x, beta, moved), "moved": moved}

    def _plan(self, problems: Problems, state: State, gradient: Tensor, error: Tensor, k: int) -> State:
        with torch.no_grad():
            features = _features(problems, state, gradient, error, k)
            inputs = torch.cat([features, features - state.get("features", features)], 1)
        size, beta, delta = self.network(inputs).to(gradient.dtype).view(-1, 3, _BLOCK).unbind(1)
        size = (3 * (size / 2).tanh()).exp() / problems.lipschitz
        return {"plan": torch.stack([size, 1.5 * beta.sigmoid(), delta.tanh()], 1), "features": features}


def _features(problems: Problems, state: State, gradient: Tensor, error: Tensor, k: int) -> Tensor:
    """Two secant curvatures, the columns' scale, the gap, the support, its churn, and the clock."""
    x, lipschitz = state["x"], problems.lipschitz
    s, d = state["y"] - state["last_y"], (gradient - state["last_gradient"]) / lipschitz
    signs = x.sign()
    support = signs.abs()
    curvatures = torch.cat([dot(s, d) / dot(s, s), dot(d * support, d) / dot(s, d)], 1)
    columns = problems.curvature * problems.matrix.column_squares.mean(1, keepdim=True) / lipschitz
    ratios = torch.cat([curvatures.nan_to_num(1 / 6, 1 / 6, 1 / 6), columns.expand(len(x), 1)], 1)
    size = support.sum(1, keepdim=True)
    churn = (signs - (x - state["moved"]).sign()).abs().sum(1, keepdim=True) / (size + 1)
    features = [
        ratios.clamp(1e-5, 1).log() / 3 + 0.5,
        error[:, None].clamp(1e-8, 1).log() / 8 + 0.5,
        (size / problems.matrix.m).clamp(max=3),
        churn.clamp(max=2),
        torch.full_like(size, 1 / (1 + k / 8)),
    ]
    return torch.cat(features, 1).float()
