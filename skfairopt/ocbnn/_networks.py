"""Networks as functions of a (chains, weights) tensor. Outputs are (chains, outputs, rows)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch

from .._core.storage import storable

Pullback = Callable[[torch.Tensor], torch.Tensor]
# Activations are written into memory that the caller keeps: fresh pages cost as much as the arithmetic.
Scratch = dict[tuple[int, ...], tuple[torch.Tensor, ...]]

_LOG2_E = math.log2(math.e)
_ZERO = torch.zeros(())


class Gains(NamedTuple):
    """Prior scales: of the first layer's weights and biases, and of the last layer's weights."""

    inputs: float
    biases: float
    outputs: float


@storable("ocbnn-perceptron")
@dataclass
class Perceptron:
    """Layers of `sizes`, each stored as an (inputs + 1, outputs) matrix whose last row is the bias.

    The backward pass is written out: autograd takes several times as long on networks this small.
    """

    sizes: list[int]
    activation: str

    @cached_property
    def _counts(self) -> list[int]:
        return [(inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes)]

    @property
    def n_weights(self) -> int:
        return sum(self._counts)

    @property
    def width(self) -> int:
        """How many activations one row needs at a time."""
        return max(self.sizes[1:])

    def prior_std(self, power: float, gains: Gains) -> torch.Tensor:
        """Weights get a gain over the root of their fan-in; the first layer's is the rows' `power`."""
        parts = []
        for depth, (inputs, outputs) in enumerate(pairwise(self.sizes)):
            weight, bias = (gains.inputs / power**0.5, gains.biases) if depth == 0 else (inputs**-0.5, 1.0)
            if depth == len(self.sizes) - 2:
                weight, bias = weight * gains.outputs, max(1.0, gains.outputs / 2)
            parts += [torch.full((inputs * outputs,), weight), torch.full((outputs,), float(bias))]
        return torch.cat(parts)

    def design(self, X: torch.Tensor) -> torch.Tensor:
        """Rows as columns, above a row of ones for the bias."""
        ones = torch.ones(1, len(X), dtype=X.dtype, device=X.device)
        return torch.cat([X.t(), ones.to_sparse()]).coalesce() if X.is_sparse else torch.cat([X.T, ones])

    def forward(self, weights: torch.Tensor, design: torch.Tensor) -> torch.Tensor:
        first, *rest = self._layers(weights)
        z = _first_layer(first, design)
        for layer in rest:
            z = _next_layer(layer, self._activate(z, out=z))
        return z

    def last_hidden(self, weights: torch.Tensor, design: torch.Tensor) -> torch.Tensor:
        """What the output layer reads, of shape (chains, units, rows). There must be a hidden layer."""
        body = Perceptron(self.sizes[:-1], self.activation)
        return self._activate(body.forward(weights[:, : body.n_weights], design), out=None)

    def linearize(
        self, weights: torch.Tensor, design: torch.Tensor, scratch: Scratch
    ) -> tuple[torch.Tensor, Pullback]:
        """The outputs, and a function for one use that turns their gradient into that of the weights."""
        first, *rest = self._layers(weights)
        shape = (len(weights), self.sizes[1], design.shape[1])
        if shape not in scratch:
            scratch[shape] = weights.new_empty(2, *shape).unbind()
        z = _first_layer(first, design, scratch[shape][0])
        hidden: list[tuple[torch.Tensor, ...]] = []
        for layer in rest:
            hidden.append((layer, z, self._activate(z, None if hidden else scratch[shape][1])))
            z = _next_layer(layer, hidden[-1][2])

        def pullback(delta: torch.Tensor) -> torch.Tensor:
            parts: list[torch.Tensor] = []
            for layer, z, h in reversed(hidden):
                parts[:0] = torch.bmm(delta, h.mT).mT.flatten(1), delta.sum(2)
                slope, factor = (z.mul_(h), -2.0) if self.activation == "rbf" else (h.sign_(), 1.0)
                outgoing = layer[:, :-1] * factor
                if len(hidden) == 1 and delta.shape[1] == 1 and len(design) < self.sizes[1]:
                    # With one output and few inputs, weighting the inputs saves two passes over the units.
                    inner = torch.bmm(design.to_dense() * delta, slope.mT).mul_(outgoing.mT)
                    return torch.cat([inner.flatten(1), *parts], dim=1)
                delta = slope.mul_(outgoing * delta if delta.shape[1] == 1 else torch.bmm(outgoing, delta))
            return torch.cat([_first_layer_gradient(delta, design).flatten(1), *parts], dim=1)

        return z, pullback

    def _layers(self, weights: torch.Tensor) -> list[torch.Tensor]:
        parts = weights.split_with_sizes(self._counts, dim=1)
        return [part.view(len(weights), -1, size) for part, size in zip(parts, self.sizes[1:], strict=True)]

    def _activate(self, z: torch.Tensor, out: torch.Tensor | None) -> torch.Tensor:
        if self.activation == "relu":
            return torch.clamp(z, min=0, out=out)
        # exp2 is twice as fast as exp, and four times where it underflows.
        zero = z.new_zeros(()) if z.is_cuda else _ZERO
        return torch.addcmul(zero, z, z, value=-_LOG2_E, out=out).exp2_()


def _first_layer(layer: torch.Tensor, design: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
    if design.is_sparse:
        rows = design.t().coalesce()
        return torch.stack([torch.mm(rows, matrix).T for matrix in layer], out=out)
    return torch.bmm(layer.mT, design.expand(len(layer), -1, -1), out=out)


def _first_layer_gradient(delta: torch.Tensor, design: torch.Tensor) -> torch.Tensor:
    if design.is_sparse:
        return torch.stack([torch.mm(design, matrix.T.contiguous()) for matrix in delta])
    return torch.mm(design, delta.flatten(0, 1).T).view(len(design), len(delta), -1).transpose(0, 1)


def _next_layer(layer: torch.Tensor, h: torch.Tensor) -> torch.Tensor:
    matrix, bias = layer.mT.split_with_sizes([h.shape[1], 1], dim=2)
    return torch.baddbmm(bias, matrix, h)


@storable("ocbnn-module")
@dataclass
class UserNetwork:
    """The user's module in evaluation mode. Its trainable parameters are the weights, in their order."""

    module: torch.nn.Module
    width = 256

    @classmethod
    def checked(cls, module: torch.nn.Module, sample: torch.Tensor, n_outputs: int) -> "UserNetwork":
        """Refuse a module that does not give `n_outputs` for each row of `sample`."""
        if not any(p.requires_grad for p in module.parameters()):
            raise ValueError("The module has no trainable parameters to sample.")
        found = module(sample).numel() // len(sample)
        if found != n_outputs:
            raise ValueError(
                f"The module returns {found} value(s) for each row, but this y needs {n_outputs}. Give its "
                "constructor an `n_outputs` argument."
            )
        return cls(module)

    @cached_property
    def _shapes(self) -> dict[str, torch.Size]:
        return {name: p.shape for name, p in self.module.named_parameters() if p.requires_grad}

    @property
    def n_weights(self) -> int:
        return sum(shape.numel() for shape in self._shapes.values())

    def prior_std(self) -> torch.Tensor:
        """Deviation 1/√fan-in for matrices and kernels, and 1 for everything else."""
        return torch.cat([torch.full((s.numel(),), s[1:].numel() ** -0.5) for s in self._shapes.values()])

    def design(self, X: torch.Tensor) -> torch.Tensor:
        return X.to_dense()

    def forward(self, weights: torch.Tensor, design: torch.Tensor) -> torch.Tensor:
        fixed = {
            name: tensor.to(design if tensor.is_floating_point() else design.device)
            for name, tensor in [*self.module.named_parameters(), *self.module.named_buffers()]
            if name not in self._shapes
        }

        def one_chain(flat: torch.Tensor) -> torch.Tensor:
            parts = flat.split([shape.numel() for shape in self._shapes.values()])
            named = {
                name: p.view(shape) for (name, shape), p in zip(self._shapes.items(), parts, strict=True)
            }
            return torch.func.functional_call(self.module, named | fixed, design).reshape(len(design), -1).T

        return torch.vmap(one_chain)(weights)

    def linearize(
        self, weights: torch.Tensor, design: torch.Tensor, scratch: Scratch
    ) -> tuple[torch.Tensor, Pullback]:
        with torch.enable_grad():
            leaf = weights.detach().requires_grad_()
            outputs = self.forward(leaf, design)
        return outputs.detach(), lambda delta: torch.autograd.grad(outputs, leaf, delta)[0]


Network = Perceptron | UserNetwork
