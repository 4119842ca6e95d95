"""What every update rule implements."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ..._core.storage import public
from .._problems.objectives import Problems

State = dict[str, Tensor]


@public("skfairopt.l2o")
class Update(nn.Module):
    """One iteration of a rule, on a batch of problems.

    A subclass defines `step`, and `start` if it remembers more than `x`. Every tensor in the state has
    one row for each problem, and no row may depend on another.
    """

    # Proved to converge, so the safeguard leaves it alone for longer.
    convergent = False
    # Multiply-adds in a step beyond its two matrix products, for each coordinate.
    coordinate_work = 100.0

    def start(self, problems: Problems, x: Tensor) -> State:
        """The state before the first step."""
        return {"x": x}

    def step(self, problems: Problems, state: State, k: int) -> State:
        """The state after iteration `k`, counted from 0. It must not write into the old tensors."""
        raise NotImplementedError

    def point(self, problems: Problems, state: State) -> Tensor:
        """The answer that a state stands for."""
        return state["x"]

    def footprint(self, n: int) -> int:
        """How much larger the state is than that of a plain gradient method."""
        return 1


class CompiledUpdate(Update):
    """Stands for the active-set method, which takes its steps in compiled code."""


class _BlankLinear(nn.Linear):
    def reset_parameters(self) -> None:
        """The stock version draws from the global generator."""


def linear(n_inputs: int, n_outputs: int, generator: torch.Generator, gain: float = 1.0) -> nn.Linear:
    """A Xavier-uniform layer with zero biases, in float32 whatever PyTorch's default type is."""
    layer = _BlankLinear(n_inputs, n_outputs, dtype=torch.float32)
    nn.init.xavier_uniform_(layer.weight, gain, generator)
    nn.init.zeros_(layer.bias)
    return layer


def controller(sizes: list[int], generator: torch.Generator) -> nn.Module:
    """A tanh network whose outputs start at zero."""
    layers: list[nn.Module] = []
    for n_inputs, n_outputs in pairwise(sizes[:-1]):
        layers += [linear(n_inputs, n_outputs, generator), nn.Tanh()]
    return nn.Sequential(*layers, linear(sizes[-2], sizes[-1], generator, gain=0.0))
