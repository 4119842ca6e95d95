"""The density that samplers see: likelihood, prior and constraint terms, for a batch of chains."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad

from ._likelihoods import LOG_NOISE_PRIOR, Likelihood, RowWeight, weighted
from ._networks import Network, Scratch
from ._terms import Term, autograd


class Evidence(NamedTuple):
    """Some rows and then the constraint points, laid out for the network; those rows' targets and weight."""

    design: torch.Tensor
    targets: torch.Tensor
    weight: RowWeight = None


class Posterior:
    """The unnormalised log posterior over `position`, of shape (chains, size): weights, then log noise.

    Attributes
    ----------
    mean, std : Tensor of shape (size,)
        The normal prior. Beside a prior of the user's own they only give starting points and a scale.
    n_rows : int
        The likelihood of a batch is scaled up to this many rows. With 0, only the prior remains.
    strength : Tensor
        The factor on the constraint terms, raised to 1 early in the warm-up.
    log_noise_floor : Tensor or None
        Optimisers keep the log noise above this. They would otherwise memorise a small table.
    """

    def __init__(
        self,
        network: Network,
        likelihood: Likelihood,
        mean: torch.Tensor,
        std: torch.Tensor,
        n_rows: int,
        terms: Sequence[Term] = (),
        log_prior: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> None:
        self.network, self.likelihood, self.n_rows = network, likelihood, n_rows
        self.terms, self.log_prior = list(terms), log_prior
        self.sizes = [network.n_weights, likelihood.n_extra]
        self.mean = pad(mean, (0, likelihood.n_extra), value=LOG_NOISE_PRIOR[0])
        self.std = pad(std, (0, likelihood.n_extra), value=LOG_NOISE_PRIOR[1])
        self.precision = self.std**-2
        if log_prior is not None:
            self.precision[: network.n_weights] = 0
        self.strength = mean.new_ones(())
        self.log_noise_floor: torch.Tensor | None = None
        self.scratch: Scratch = {}

    def starting_points(self, n_chains: int, generator: torch.Generator) -> torch.Tensor:
        """Weights from the prior. The noise starts at its centre: a tiny one would stall the first steps."""
        noise = pad(torch.randn(n_chains, self.sizes[0], generator=generator), (0, self.sizes[1]))
        return self.mean + self.std * noise.to(self.mean.device)

    def split(self, position: torch.Tensor) -> Sequence[torch.Tensor]:
        """The weights, and the likelihood's own parameters."""
        return position.split_with_sizes(self.sizes, dim=1)

    def evidence(self, X: torch.Tensor, y: torch.Tensor, weight: RowWeight = None) -> Evidence:
        """Prepare a batch of rows for `log_density` and `gradient`."""
        if not self.n_rows:
            X, y = X.narrow_copy(0, 0, 1), y[:1]
        rows = torch.cat([X, *(term.points for term in self.terms)]) if self.terms else X
        return Evidence(self.network.design(rows), self.likelihood.targets(y), weight)

    def outputs(self, position: torch.Tensor, X: torch.Tensor) -> torch.Tensor:
        return self.network.forward(self.split(position)[0], self.network.design(X))

    def log_density(self, position: torch.Tensor, evidence: Evidence) -> torch.Tensor:
        """One float64 for each chain: Metropolis tests need the difference of two large sums."""
        weights, extra = self.split(position)
        fitted, *probed = self._parts(self.network.forward(weights, evidence.design), evidence)
        rows = self.likelihood.log_prob(fitted, extra, evidence.targets)
        total = weighted(rows, evidence.weight).double().mean(1) * self.n_rows
        total -= 0.5 * ((position - self.mean).square() * self.precision).double().sum(1)
        for term, outputs in zip(self.terms, probed, strict=True):
            total += self.strength * term.log_prob(outputs)
        return total if self.log_prior is None else total + self.log_prior(weights)

    def gradient(self, position: torch.Tensor, evidence: Evidence) -> torch.Tensor:
        """Of `log_density`."""
        weights, extra = self.split(position)
        outputs, pullback = self.network.linearize(weights, evidence.design, self.scratch)
        fitted, *probed = self._parts(outputs, evidence)
        pull, extra_gradient = self.likelihood.gradient(fitted, extra, evidence.targets, evidence.weight)
        if (scale := self.n_rows / fitted.shape[2]) != 1:
            pull, extra_gradient = pull * scale, extra_gradient * scale
        if probed:
            pulls = (
                term.gradient(at).mul_(self.strength) for term, at in zip(self.terms, probed, strict=True)
            )
            pull = torch.cat([pull, *pulls], dim=2)
        gradient = pullback(pull)
        if self.log_prior is not None:
            gradient += autograd(self.log_prior, weights)
        return torch.cat([gradient, extra_gradient], dim=1).addcmul_(self.mean - position, self.precision)

    def redraw_noise(self, position: torch.Tensor, evidence: Evidence, generator: torch.Generator) -> None:
        """Draw the log noise given the weights, in place, from all rows, whose weights average 1.

        The proposal is the exact conditional under a flat prior, so only the prior enters the test.
        """
        weights, current = self.split(position)
        if not current.numel():
            return
        options: dict[str, Any] = {"generator": generator, "device": position.device}
        centre, spread = LOG_NOISE_PRIOR
        if not self.n_rows:
            current.copy_(centre + spread * torch.randn(current.shape, **options))
            return
        residual = evidence.targets - self._parts(self.network.forward(weights, evidence.design), evidence)[0]
        squares = weighted(residual.square(), evidence.weight).sum(2)
        proposal = (squares.sqrt() / torch.randn(residual.shape, **options).norm(dim=2)).log()
        log_chance = ((current - centre).square() - (proposal - centre).square()) / (2 * spread**2)
        current.copy_(torch.where(torch.rand(current.shape, **options).log() < log_chance, proposal, current))

    def search(self, position: torch.Tensor) -> None:
        """Move constraint points to where these chains come closest to breaking their rules."""
        for term in self.terms:
            if term.searches:
                term.take_worst(self.outputs(position, term.pool))

    def _parts(self, outputs: torch.Tensor, evidence: Evidence) -> Sequence[torch.Tensor]:
        if not self.terms:
            return [outputs]
        return outputs.split_with_sizes([evidence.targets.shape[1], *(t.n_points for t in self.terms)], dim=2)
