"""Hamiltonian Monte Carlo with a diagonal mass, and a step size for each chain."""

import math

import torch

from .._core.options import count, positive
from .._core.storage import public
from ._geometry import Geometry
from ._posterior import Evidence
from ._sampling import Sampler, SamplerNet

_DIVERGENT = 1000.0  # nats of energy error


class HMCNet(SamplerNet):
    """One trajectory and its Metropolis test in each epoch."""

    sampler: "HMC"

    def start(self, evidence: Evidence) -> None:
        position = self.position
        # The noise has its own exact update. In a trajectory it can be flung far out after an overfit start.
        moving_std = self.posterior.std.clone()
        moving_std[self.posterior.network.n_weights :] = 0
        self.geometry_ = Geometry(moving_std, self.normal(position.shape))
        self.log_step_ = position.new_zeros(len(position), 1)
        self.proposal_, self.momentum_, self.stride_, self.force_ = position.new_zeros(4, *position.shape)
        self.leap_ = self.replayed(self._leap)
        self.geometry_.rescale(self.posterior, evidence, position, n_iterations=8)

    def transition(self, evidence: Evidence) -> None:
        n_steps = self._n_steps()
        energy_error = self._trajectory(evidence, n_steps).nan_to_num_(math.inf, math.inf, math.inf)
        chance = energy_error.neg().exp().clamp(max=1).float()
        accepted = self.uniform(chance.shape) < chance
        self.position.copy_(torch.where(accepted[:, None], self.proposal_, self.position))
        self.posterior.redraw_noise(self.position, evidence, self.noise_)
        self._adapt(evidence, chance, n_steps)
        summary = torch.stack([chance.mean(), (energy_error > _DIVERGENT).sum(), self.log_step_.exp().mean()])
        acceptance, divergences, step_size = summary.tolist()
        self.history.record("acceptance", acceptance)
        self.history.record("divergences", int(divergences))
        self.history.record("step_size", step_size)
        self.history.record("n_steps", n_steps)

    def statistics(self) -> dict[str, float]:
        kept = [epoch for epoch in self.history if not epoch["warmup"]] or self.history
        return {
            "acceptance": sum(epoch["acceptance"] for epoch in kept) / len(kept),
            "divergences": sum(epoch["divergences"] for epoch in kept),
        }

    def _n_steps(self) -> int:
        """Enough steps to cross the prior, where the data allow; varied, so as not to end where it began."""
        if self.warming_up:
            stride = self.geometry_.scale * self.log_step_.exp() / self.posterior.std
            self.length_ = min(self.sampler.n_steps, 1.5 / float(stride.median()))
        elif len(self.history) == 1:
            self.length_ = self.sampler.n_steps
        return math.ceil(self.length_ * (0.5 + float(torch.rand((), generator=self.generator_))))

    def _trajectory(self, evidence: Evidence, n_steps: int) -> torch.Tensor:
        """Leave the end of a leapfrog trajectory in `proposal_`, and return the error in its energy."""
        self.proposal_.copy_(self.position)
        self.momentum_.copy_(self.normal(self.position.shape))
        torch.mul(self.geometry_.scale, self.log_step_.exp(), out=self.stride_)
        before = self._energy(evidence)
        self.momentum_.addcmul_(self.stride_, self.posterior.gradient(self.proposal_, evidence), value=0.5)
        for _ in range(n_steps):
            self.leap_(evidence)
        self.momentum_.addcmul_(self.stride_, self.force_, value=-0.5)
        return self._energy(evidence) - before

    def _leap(self, evidence: Evidence) -> None:
        self.proposal_.addcmul_(self.stride_, self.momentum_)
        self.force_.copy_(self.posterior.gradient(self.proposal_, evidence))
        self.momentum_.addcmul_(self.stride_, self.force_)
        self.geometry_.squares.addcmul_(self.force_, self.force_)

    def _energy(self, evidence: Evidence) -> torch.Tensor:
        return 0.5 * self.momentum_.double().square().sum(1) - self.posterior.log_density(
            self.proposal_, evidence
        )

    def _adapt(self, evidence: Evidence, chance: torch.Tensor, n_steps: int) -> None:
        """The step keeps adapting, ever more slowly, because chains still reach stiffer places later on."""
        epoch = len(self.history)
        gain = (epoch + 1) ** -0.5 if self.warming_up else 10 / (epoch + 10)
        self.log_step_ += gain * (chance[:, None] - self.sampler.target_acceptance)
        if self.warming_up:
            self.geometry_.absorb(n_steps, rate=max(0.2, 1 / epoch), trusted=chance[:, None] > 1e-3)
            self.geometry_.rescale(self.posterior, evidence, self.position, n_iterations=2)


@public("skfairopt.ocbnn")
class HMC(Sampler):
    """Hamiltonian Monte Carlo on all rows. It adapts its mass and step size, and is the most exact sampler.

    Parameters
    ----------
    n_chains : int, default=4
    n_warmup : int, default=15
        Trajectories before the first kept draw.
    n_draws : int, default=40
        Draws kept of each chain, one for each trajectory.
    n_steps : int, default=45
        The mean number of leapfrog steps in a trajectory. Fewer are taken if they cross the posterior.
    target_acceptance : float, default=0.75
    warm_start : int, default=300
        Adam steps before the first trajectory.
    """

    net = HMCNet

    def __init__(
        self,
        n_chains: int = 4,
        n_warmup: int = 15,
        n_draws: int = 40,
        n_steps: int = 45,
        target_acceptance: float = 0.75,
        warm_start: int = 300,
    ) -> None:
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.n_steps = n_steps
        self.target_acceptance = target_acceptance
        self.warm_start = warm_start

    def validate(self) -> None:
        super().validate()
        count(self.n_steps, "n_steps")
        positive(self.target_acceptance, "target_acceptance", below=1)
