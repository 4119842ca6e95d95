"""The players: an encoder with a linear classifier on top, and adversaries behind a gradient reversal.

Behind the encoder's input, each sample is a column. With so few units and classes, products and softmaxes
are faster along the long axis.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

# Training is short, so the head starts steep enough to be confident on a z within (-1, 1).
_HEAD_GAIN = 4.0


class ReverseGradient(torch.autograd.Function):
    """The identity going forwards; going backwards, the gradient times `-strength`."""

    @staticmethod
    def forward(ctx: Any, z: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
        ctx.factor = -strength
        return z.view_as(z)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient * ctx.factor, None


class Perceptron(nn.Module):
    """Linear layers with ReLU between them. Weights are (outputs, inputs), and biases (outputs, 1)."""

    def __init__(self, layers: Sequence[Sequence[torch.Tensor]]) -> None:
        super().__init__()
        # A ParameterList would double the time of a one-row prediction.
        self.names = [(f"weight{depth}", f"bias{depth}") for depth in range(len(layers))]
        for names, tensors in zip(self.names, layers, strict=True):
            for name, tensor in zip(names, tensors, strict=True):
                self.register_parameter(name, nn.Parameter(tensor))

    @property
    def layers(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [(getattr(self, weight), getattr(self, bias)) for weight, bias in self.names]

    def activate(self, x: torch.Tensor) -> torch.Tensor:
        return x.relu_()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for depth, (weight, bias) in enumerate(self.layers):
            if x.is_sparse:
                x = (x.T @ weight.T).T + bias
            else:
                x = torch.addmm(bias, weight, self.activate(x) if depth else x)
        return x


class Encoder(Perceptron):
    """Ends in tanh: were z unbounded, the encoder could beat the adversaries by scaling it up."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.T).tanh()


class Guesser(Perceptron):
    """While z is fair the best guess is a constant, which kills ReLU units for good. |x| cannot die."""

    def activate(self, x: torch.Tensor) -> torch.Tensor:
        return x.abs()


def encode(encoder: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """z, with a column for each row of x, from our encoder or the user's."""
    return encoder(x) if isinstance(encoder, Encoder) else encoder(x).T


def draw_layers(sizes: Sequence[int], generator: torch.Generator) -> list[list[torch.Tensor]]:
    """Weights and biases with the distribution of `torch.nn.Linear`'s."""
    return [
        [
            torch.empty(shape, dtype=torch.float32).uniform_(-1, 1, generator=generator) / n_in**0.5
            for shape in ((n_out, n_in), (n_out, 1))
        ]
        for n_in, n_out in pairwise(sizes)
    ]


def _logits(shares: torch.Tensor) -> torch.Tensor:
    return shares.clamp(min=1e-12).log().reshape(-1, 1)


def draw_head(width: int, class_shares: torch.Tensor, generator: torch.Generator) -> Perceptron:
    """A linear classifier that starts with the classes equally far apart in z.

    On a narrow z, random weights can start two classes so close that the adversaries erase the difference.
    """
    draw = torch.randn(len(class_shares), width, generator=generator, dtype=torch.float32)
    left, _, right = torch.linalg.svd(draw - draw.mean(dim=0), full_matrices=False)
    return Perceptron([(_HEAD_GAIN * left @ right, _logits(class_shares))])


class Adversaries(nn.Module):
    """One hidden layer shared by all the adversaries, then an output for each adversary and group.

    Row k of `shares` is the k-th adversary's first guess. A single row makes one adversary for all labels.
    """

    def __init__(self, width: int, hidden: int, shares: torch.Tensor, generator: torch.Generator) -> None:
        super().__init__()
        self.n_adversaries, self.n_groups = shares.shape
        body, (weight, _) = draw_layers([width, hidden, shares.numel()], generator)
        self.guess = Guesser([body, (weight, _logits(shares))])

    def forward(self, z: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Each sample's logits over the groups, from the adversary of its label."""
        logits = self.guess(z)
        if self.n_adversaries == 1:
            return logits
        own = labels.expand(1, self.n_groups, -1)
        return logits.view(self.n_adversaries, self.n_groups, -1).gather(0, own).squeeze(0)


class Model(nn.Module):
    """Returns the classes' logits and the representation z."""

    def __init__(self, encoder: nn.Module, head: Perceptron) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        z = encode(self.encoder, x)
        return self.head(z), z


class Players(nn.Module):
    """Everything that is trained, as the one module that skorch checkpoints."""

    def __init__(self, model: Model, adversaries: Adversaries | None) -> None:
        super().__init__()
        self.model, self.adversaries = model, adversaries

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The logits by row, as skorch's callbacks read them; then the logits and z by column."""
        logits, z = self.model(x)
        return logits.T, logits, z


def weighted_cross_entropy(logits: torch.Tensor, target: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """The mean of weight times loss."""
    chosen = logits.log_softmax(0).gather(0, target.unsqueeze(0)).squeeze(0)
    return chosen.dot(weights / -len(weights))
