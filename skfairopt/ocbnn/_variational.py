"""Samplers that optimise: Stein variational gradient descent and Bayes by Backprop."""

import math
from numbers import Integral
from typing import Self

import torch
from sklearn.utils import check_scalar

from .._core.options import count
from .._core.storage import public
from ._posterior import Evidence
from ._sampling import AscentNet, Sampler

_FIRST_SPREAD = 0.05  # of the prior's deviation


def stein_direction(particles: torch.Tensor, gradients: torch.Tensor) -> torch.Tensor:
    """Algorithm 1 of Liu and Wang (2016), with their median bandwidth."""
    centred = particles - particles.mean(0)
    lengths = centred.square().sum(1)
    distances = torch.addmm(lengths[:, None] + lengths, centred, centred.T, alpha=-2).clamp_(min=0)
    median = distances.flatten().sort().values[(distances.numel() + len(particles)) // 2]
    bandwidth = median / math.log(len(particles)) + 1e-12
    kernel = (-distances / bandwidth).exp()
    repulsion = 2 / bandwidth * (kernel.sum(1, keepdim=True) * centred - kernel @ centred)
    return (kernel @ gradients + repulsion) / len(particles)


class SVGDNet(AscentNet):
    def ascent(self, evidence: Evidence) -> None:
        gradients = self.posterior.gradient(self.position, evidence)
        self.module_.position.grad = stein_direction(self.position, gradients).neg_()


class BBBNet(AscentNet):
    """The one chain's position is the mean of a factorised normal."""

    sampler: "BBB"

    def initialize_module(self) -> Self:
        super().initialize_module()
        self.module_.log_std = torch.nn.Parameter((_FIRST_SPREAD * self.posterior.std).log())
        return self

    def ascent(self, evidence: Evidence) -> None:
        offsets = self._offsets(self.sampler.n_particles)
        gradients = self.posterior.gradient(self.position + offsets, evidence)
        self.module_.position.grad = -gradients.mean(0, keepdim=True)
        self.module_.log_std.grad = -(gradients * offsets).mean(0) - 1  # the 1 is the entropy's

    def draws(self) -> torch.Tensor:
        return (self.position + self._offsets(self.sampler.n_samples))[None]

    def _offsets(self, n_draws: int) -> torch.Tensor:
        return self.normal((n_draws, self.position.shape[1])) * self.module_.log_std.data.exp()


class _Optimiser(Sampler):
    """`n_steps` Adam steps, of which only the last state counts."""

    n_steps: int
    n_draws = 1
    thin = 25

    @property
    def n_warmup(self) -> int:  # type: ignore[override]
        return math.ceil(self.n_steps / self.thin) - 1

    def validate(self) -> None:
        count(self.n_steps, "n_steps")
        super().validate()


@public("skfairopt.ocbnn")
class SVGD(_Optimiser):
    """Stein variational gradient descent. Its particles start from the prior, so they find several modes.

    Parameters
    ----------
    n_particles : int, default=50
    n_steps : int, default=1000
        Adam steps, rounded up to epochs of 25.
    learning_rate : float, default=0.05
    batch_size : int or None, default=256
    """

    net = SVGDNet
    warm_start = 0

    def __init__(
        self,
        n_particles: int = 50,
        n_steps: int = 1000,
        learning_rate: float = 0.05,
        batch_size: int | None = 256,
    ) -> None:
        self.n_particles = n_particles
        self.n_steps = n_steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size

    @property
    def n_chains(self) -> int:  # type: ignore[override]
        return self.n_particles

    def validate(self) -> None:
        check_scalar(self.n_particles, "n_particles", Integral, min_val=2)
        super().validate()


@public("skfairopt.ocbnn")
class BBB(_Optimiser):
    """Bayes by Backprop (Blundell et al., 2015): the closest factorised normal, which covers one mode.

    Parameters
    ----------
    n_samples : int, default=200
        Draws kept from the fitted distribution.
    n_particles : int, default=5
        Reparameterised draws in each step.
    n_steps : int, default=2000
        Adam steps, rounded up to epochs of 25.
    learning_rate : float, default=0.01
    batch_size : int or None, default=512
    """

    net = BBBNet
    n_chains = 1

    def __init__(
        self,
        n_samples: int = 200,
        n_particles: int = 5,
        n_steps: int = 2000,
        learning_rate: float = 0.01,
        batch_size: int | None = 512,
    ) -> None:
        self.n_samples = n_samples
        self.n_particles = n_particles
        self.n_steps = n_steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size

    def validate(self) -> None:
        count(self.n_samples, "n_samples")
        count(self.n_particles, "n_particles")
        super().validate()
