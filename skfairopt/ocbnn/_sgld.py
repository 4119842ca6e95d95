"""Stochastic gradient Langevin dynamics (Welling and Teh, 2011), preconditioned."""

import torch

from .._core.options import positive
from .._core.storage import public
from ._geometry import Geometry
from ._posterior import Evidence
from ._sampling import Sampler, SamplerNet

_LONGEST = 0.4  # longer steps would let the noise of minibatches rival the injected noise
_STEEPEST = 5.0


class SGLDNet(SamplerNet):
    sampler: "SGLD"

    def start(self, evidence: Evidence) -> None:
        self.geometry_ = Geometry(self.posterior.std, self.normal(self.position.shape), _LONGEST)
        self.geometry_.rescale(self.posterior, evidence, self.position, n_iterations=8)
        self.kick_ = self.normal(self.position.shape)
        self.step_ = self.replayed(self._step)

    def transition(self, evidence: Evidence) -> None:
        self.step_(evidence)
        if self.warming_up and self.steps_done_ % self.sampler.thin == 0:
            self.geometry_.absorb(self.sampler.thin, rate=max(0.2, 1 / len(self.history)))
            self.geometry_.rescale(self.posterior, evidence, self.position, n_iterations=2)

    def _step(self, evidence: Evidence) -> None:
        step, scale = self.sampler.step_size, self.geometry_.scale
        gradient = self.posterior.gradient(self.position, evidence).nan_to_num_()
        self.geometry_.squares.addcmul_(gradient, gradient)
        # The cap is idle at equilibrium; it keeps a rule's wall from throwing a chain to infinity.
        move = gradient.mul_(scale).clamp_(-_STEEPEST, _STEEPEST).mul_(step / 2)
        # Averaging successive kicks (Leimkuhler and Matthews, 2013) leaves a normal's variance exact.
        kick = self.normal(self.position.shape)
        move.add_(self.kick_.add_(kick), alpha=step**0.5 / 2)
        self.kick_.copy_(kick)
        torch.addcmul(self.position, move, scale, out=self.position)


@public("skfairopt.ocbnn")
class SGLD(Sampler):
    """Stochastic gradient Langevin dynamics on minibatches: the default for large data.

    Parameters
    ----------
    n_chains : int, default=4
    n_warmup : int, default=10
        Epochs of `thin` steps before the first kept draw. They tune a diagonal preconditioner.
    n_draws : int, default=20
        Draws kept of each chain, one an epoch.
    thin : int, default=50
    step_size : float, default=1.0
        Relative to the stiffest direction of the posterior, in which 4 would be unstable.
    batch_size : int or None, default=512
    warm_start : int, default=1500
        Adam steps before the first epoch.
    """

    net = SGLDNet
    learning_rate = 0.02

    def __init__(
        self,
        n_chains: int = 4,
        n_warmup: int = 10,
        n_draws: int = 20,
        thin: int = 50,
        step_size: float = 1.0,
        batch_size: int | None = 512,
        warm_start: int = 1500,
    ) -> None:
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.thin = thin
        self.step_size = step_size
        self.batch_size = batch_size
        self.warm_start = warm_start

    def validate(self) -> None:
        super().validate()
        positive(self.step_size, "step_size", below=4)
