"""A diagonal preconditioner for each chain, learned from gradients during the warm-up."""

import torch

from ._posterior import Evidence, Posterior


class Geometry:
    """Step lengths under which the stiffest direction of the density has unit frequency.

    At equilibrium the mean squared gradient is the mean diagonal of the Hessian, which gives the shape.
    Power iteration on differences of gradients gives the size.

    Attributes
    ----------
    squares : Tensor of shape (chains, size)
        Samplers add squared gradients here.
    scale : Tensor of shape (chains, size)
        The step lengths, zero where `prior_std` is. Both tensors change in place.
    """

    def __init__(self, prior_std: torch.Tensor, direction: torch.Tensor, longest: float = 1.0) -> None:
        self.longest = longest
        self.floor = prior_std**-2
        self.direction = torch.nn.functional.normalize(direction)
        self.squares = torch.zeros_like(direction)
        self.mass = torch.zeros_like(direction)
        self.scale = torch.zeros_like(direction)
        self.length = torch.full_like(direction[:, :1], 1e-2)

    def absorb(self, n_gradients: int, rate: float, trusted: torch.Tensor | bool = True) -> None:
        """Move the `trusted` chains' mass towards the mean of `squares`, which start again."""
        seen = self.squares / n_gradients
        self.mass = torch.where(seen.isfinite() & trusted, self.mass.lerp(seen, rate), self.mass)
        self.squares.zero_()

    def rescale(
        self, posterior: Posterior, evidence: Evidence, position: torch.Tensor, n_iterations: int
    ) -> None:
        shape = (self.mass + self.floor).rsqrt()
        length = self.length
        here = posterior.gradient(position, evidence)
        for _ in range(n_iterations):
            there = posterior.gradient(position + length * shape * self.direction, evidence)
            response = (here - there) * shape / length
            stiffness = response.norm(dim=1, keepdim=True)
            usable = stiffness.isfinite() & (stiffness > 0)
            self.direction = torch.where(usable, response / stiffness, self.direction)
            length = torch.where(usable, stiffness.rsqrt().clamp(max=self.longest), length / 2)
        self.length = length
        self.scale.copy_(shape * length)
