"""Learned updates in which one LSTM serves every coordinate, each with a state of its own."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, softplus

from .._problems.objectives import Problems
from .classical import adam_moments
from .update import State, Update, linear

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda u: u,
    "exp": torch.exp,
    "softplus": softplus,
    "sigmoid": torch.sigmoid,
    "tanh": lambda u: 2 * u.tanh(),
    "well": lambda u: 1 - (-u * u).exp(),
}
# The power of the safe step that scales Q.
Q_SCALINGS = {"one": 0.0, "sqrt_step": 0.5, "step": 1.0, "step_squared": 2.0}
GRADIENT_MAPS = ("default", "long_horizon", "standard")


class HeadSpec(NamedTuple):
    activation: str
    scale: float
    learn_scale: bool


class Shape(NamedTuple):
    width: int
    depth: int
    state_scale: float


def _apply(layer: nn.Module, inputs: Tensor) -> Tensor:
    """A linear layer along axis 1 of (problems, features, coordinates), which keeps each gate contiguous."""
    assert isinstance(layer, nn.Linear)
    return torch.baddbmm(layer.bias[:, None], layer.weight.expand(len(inputs), -1, -1), inputs)


def _stacked(*features: Tensor, norms: Tensor | float = 1.0) -> Tensor:
    return (torch.stack(features, 1) / norms).clamp(-1e6, 1e6).float()


class _Recurrent(Update):
    def __init__(self, n_inputs: int, shape: Shape, generator: torch.Generator) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        inputs = [n_inputs] + [width] * (shape.depth - 1)
        self.cells = nn.ModuleList(linear(size + width, 4 * width, generator) for size in inputs)
        self.coordinate_work = shape.depth * width * (8.0 * width + 300)

    def footprint(self, n: int) -> int:
        return self.shape.width

    def _blank(self, x: Tensor) -> State:
        """Every problem starts from the same draw, so that answers repeat and ignore their neighbours."""
        width, depth, scale = self.shape
        generator = torch.Generator().manual_seed(0)
        draws = torch.randn(2 * depth, width, x.shape[1], generator=generator, dtype=torch.float32)
        names = [f"{part}{level}" for level in range(depth) for part in "hc"]
        return {
            name: (scale * draw).to(x.device).expand(len(x), -1, -1)
            for name, draw in zip(names, draws, strict=True)
        }

    def _recur(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        memory, split = {}, 3 * self.shape.width
        for level, cell in enumerate(self.cells):
            gates = _apply(cell, torch.cat([inputs, state[f"h{level}"]], 1))
            gated, candidate = gates.split(split, 1)
            keep, write, read = gated.sigmoid().chunk(3, 1)
            memory[f"c{level}"] = torch.addcmul(keep * state[f"c{level}"], write, candidate.tanh())
            memory[f"h{level}"] = inputs = read * memory[f"c{level}"].tanh()
        return inputs, memory


class _Headed(_Recurrent):
    def __init__(self, n_inputs: int, shape: Shape, heads: dict[str, HeadSpec], generator: torch.Generator):
        super().__init__(n_inputs, shape, generator)
        self.heads = heads
        self.hidden = linear(shape.width, shape.width, generator)
        self.output = linear(shape.width, max(1, len(heads)), generator, gain=0.1)
        self.scales = nn.ParameterDict({name: torch.ones(()) for name in heads if heads[name].learn_scale})

    def _heads(self, inputs: Tensor, state: State) -> tuple[State, State]:
        outputs, memory = self._recur(inputs, state)
        raw = _apply(self.output, _apply(self.hidden, outputs).relu()).to(state["x"].dtype).unbind(1)
        values = {
            name: head.scale * self.scales.get(name, 1.0) * ACTIVATIONS[head.activation](u)
            for (name, head), u in zip(self.heads.items(), raw, strict=False)
        }
        return values, memory


class GoMathUpdate(_Headed):
    """x⁺ = prox_R(x − R·g − Q·v − b₁), then v⁺ = B·v + (1 − B)·G − b₂."""

    def __init__(
        self,
        gradient_map: str,
        q_scaling: str,
        shape: Shape,
        heads: dict[str, HeadSpec],
        generator: torch.Generator,
    ) -> None:
        super().__init__(3, shape, heads, generator)
        self.gradient_map, self.q_power = gradient_map, Q_SCALINGS[q_scaling]

    def start(self, problems: Problems, x: Tensor) -> State:
        norms = torch.stack([problems.gradient(x), *problems.penalty_slopes(x)], 1).norm(dim=2, keepdim=True)
        return {"x": x, "v": torch.zeros_like(x), "norms": norms.where(norms > 0, 1.0), **self._blank(x)}

    def step(self, problems: Problems, state: State, k: int) -> State:
        x, v, eta = state["x"], state["v"], problems.safe_step
        gradient = problems.gradient(x)
        inputs = _stacked(gradient, *problems.penalty_slopes(x), norms=state["norms"])
        heads, memory = self._heads(inputs, state)
        R, B, b1 = eta * heads.get("R", 1.0), heads.get("B", 1.0), heads.get("b1", 0.0)
        momentum = eta**self.q_power * heads.get("Q", 1.0) * v
        new_x = problems.prox(x - R * gradient - momentum - b1, R)
        G = x - new_x - b1
        if self.gradient_map != "default":
            G = (G - momentum if self.gradient_map == "standard" else G) / R
        return state | memory | {"x": new_x, "v": B * v + (1 - B) * G - heads.get("b2", 0.0)}


class MathUpdate(_Headed):
    """x⁺ = prox_ηP(B·(y − ηP∇f(y)) + (1 − B)·(x − ηP∇f(x)) + b₁), then y⁺ = x⁺ + M·(x⁺ − x) + b₂."""

    def __init__(self, shape: Shape, heads: dict[str, HeadSpec], generator: torch.Generator) -> None:
        super().__init__(2, shape, heads, generator)

    def start(self, problems: Problems, x: Tensor) -> State:
        return {"x": x, "y": x, **self._blank(x)}

    def step(self, problems: Problems, state: State, k: int) -> State:
        x, y = state["x"], state["y"]
        gradient = problems.gradient(y)
        heads, memory = self._heads(_stacked(gradient, y - problems.shift).detach(), state)
        size = problems.safe_step * heads.get("P", 1.0)
        u = y - size * gradient
        if "B" in heads:
            u = (x - size * problems.gradient(x)).lerp(u, heads["B"])
        new_x = problems.prox(u + heads.get("b1", 0.0), size)
        return memory | {"x": new_x, "y": new_x + heads.get("M", 0.0) * (new_x - x) + heads.get("b2", 0.0)}


class LstmUpdate(_Recurrent):
    """x⁺ = x + 0.1·ELU(o), where the LSTM reads a subgradient and x."""

    def __init__(self, shape: Shape, generator: torch.Generator) -> None:
        super().__init__(2, shape, generator)
        self.output = linear(shape.width, 1, generator)

    def start(self, problems: Problems, x: Tensor) -> State:
        return {"x": x, **self._blank(x)}

    def step(self, problems: Problems, state: State, k: int) -> State:
        x = state["x"].detach()
        outputs, memory = self._recur(_stacked(problems.subgradient(x), x - problems.shift), state)
        return memory | {"x": state["x"] + 0.1 * elu(_apply(self.output, outputs)[:, 0])}


class RnnPropUpdate(_Recurrent):
    """x⁺ = x − 0.1·tanh(o), where the LSTM reads a subgradient and its mean, scaled as Adam scales them."""

    def __init__(self, shape: Shape, generator: torch.Generator) -> None:
        super().__init__(shape.width, shape, generator)
        self.input = linear(2, shape.width, generator)
        self.output = linear(shape.width, 1, generator)

    def start(self, problems: Problems, x: Tensor) -> State:
        return {"x": x, "mean": torch.zeros_like(x), "square": torch.zeros_like(x), **self._blank(x)}

    def step(self, problems: Problems, state: State, k: int) -> State:
        h = problems.subgradient(state["x"].detach())
        moments, mean, root = adam_moments(state, h, (0.95, 0.95), k)
        outputs, memory = self._recur(elu(_apply(self.input, _stacked(h / root, mean / root))), state)
        return memory | moments | {"x": state["x"] - 0.1 * _apply(self.output, outputs)[:, 0].tanh()}
