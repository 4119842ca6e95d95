"""Likelihoods of outputs (chains, outputs, rows). `extra` is a chain's parameters beside its weights."""

import math
from dataclasses import dataclass, replace

import torch

LOG_NOISE_PRIOR = (-1.0, 1.5)  # mean and deviation, for a target of unit variance

RowWeight = torch.Tensor | None  # None spares unweighted fits a pass over the rows


def weighted(values: torch.Tensor, weight: RowWeight) -> torch.Tensor:
    return values if weight is None else values * weight


@dataclass
class Gaussian:
    """Normal noise. Its log deviation, one for each output, is `extra` unless it is `fixed`."""

    n_outputs: int
    fixed: torch.Tensor | None = None

    @property
    def n_extra(self) -> int:
        return self.n_outputs if self.fixed is None else 0

    @property
    def typical_noise(self) -> float:
        return 0.1 if self.fixed is None else float(self.fixed.exp().mean())

    def to(self, device: torch.device) -> "Gaussian":
        return self if self.fixed is None else replace(self, fixed=self.fixed.to(device))

    def log_noise(self, extra: torch.Tensor) -> torch.Tensor:
        return extra if self.fixed is None else self.fixed.expand(len(extra), -1)

    def targets(self, y: torch.Tensor) -> torch.Tensor:
        return y.T.contiguous()

    def log_prob(self, outputs: torch.Tensor, extra: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """For each chain and row."""
        log_noise = self.log_noise(extra)[:, :, None]
        z = (targets - outputs) / log_noise.exp()
        return -(0.5 * z * z + log_noise + 0.5 * math.log(2 * math.pi)).sum(1)

    def gradient(
        self, outputs: torch.Tensor, extra: torch.Tensor, targets: torch.Tensor, weight: RowWeight
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Of the weighted sum over rows, with respect to the outputs and to `extra`."""
        residual = targets - outputs
        pull = weighted(residual * self.log_noise(extra).mul(-2).exp_().unsqueeze(2), weight)
        if self.fixed is not None:
            return pull, extra
        return pull, residual.mul_(pull).sum(2).sub_(targets.shape[1] if weight is None else weight.sum())

    def mean(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs

    def misfit(self, outputs: torch.Tensor, targets: torch.Tensor, weight: RowWeight) -> torch.Tensor:
        """The log of the root mean squared error, for each chain and output."""
        return weighted((targets - outputs).square(), weight).mean(2).log() / 2


@dataclass
class Categorical:
    """Softmax over one logit for each class, or Bernoulli on a single logit for two classes."""

    n_classes: int
    n_extra = 0
    typical_noise = 0.0

    @property
    def n_outputs(self) -> int:
        return 1 if self.n_classes == 2 else self.n_classes

    def to(self, device: torch.device) -> "Categorical":
        return self

    def targets(self, y: torch.Tensor) -> torch.Tensor:
        return (y == torch.arange(self.n_classes, device=y.device)[:, None]).float()

    def log_prob(self, outputs: torch.Tensor, extra: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (class_logits(outputs).log_softmax(1) * targets).sum(1)

    def gradient(
        self, outputs: torch.Tensor, extra: torch.Tensor, targets: torch.Tensor, weight: RowWeight
    ) -> tuple[torch.Tensor, torch.Tensor]:
        pull = targets[1:] - outputs.sigmoid() if self.n_classes == 2 else targets - self.mean(outputs)
        return weighted(pull, weight), extra

    def mean(self, outputs: torch.Tensor) -> torch.Tensor:
        return class_logits(outputs).softmax(1)

    def misfit(self, outputs: torch.Tensor, targets: torch.Tensor, weight: RowWeight) -> torch.Tensor:
        """The same of the probabilities, (chains, 1). Log loss would punish one network's overconfidence."""
        errors = (targets - self.mean(outputs)).square().sum(1, keepdim=True)
        return weighted(errors, weight).mean(2).add(1e-3).log() / 2


Likelihood = Gaussian | Categorical


def class_logits(outputs: torch.Tensor) -> torch.Tensor:
    """One logit for each class; a single output is that of the second of two."""
    return torch.cat([torch.zeros_like(outputs), outputs], dim=1) if outputs.shape[1] == 1 else outputs
