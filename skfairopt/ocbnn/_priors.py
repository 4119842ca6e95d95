"""Priors on the weights: a normal one, and the amortized one that is learned from the constraints."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .._core.description import Description
from .._core.options import count, positive
from .._core.storage import public
from .._training.batches import Rows
from .._training.net import Net
from ._networks import Network
from ._terms import ProbabilityTerm, Term

_POINTS_AT_ONCE = 32


@public("skfairopt.ocbnn")
class NormalPrior(Description):
    """Independent normal weights.

    Parameters
    ----------
    mean : float or array of shape (n_weights,), default=0
    std : float or array of shape (n_weights,), optional
        The default shrinks with the root of a layer's fan-in, at a scale chosen on held-out rows.
        The papers use 1.
    """

    def __init__(self, mean: Any = 0.0, std: Any = None) -> None:
        self.mean = mean
        self.std = std


@public("skfairopt.ocbnn")
class AmortizedPrior(Description):
    """Learn a normal prior from the constraints alone (Yang et al., 2020), and use it in their place.

    Sampling then costs no more than without constraints. The result is the estimator's `prior_`, which
    another estimator with the same network and preprocessing can take as its `prior`.

    Parameters
    ----------
    shrinkage : float, default=1
        Divides the learned deviations. The larger it is, the harder the prior resists the data.
    n_epochs : int, default=125
    learning_rate : float, default=0.03
        Adam's. It moves about as far as the paper's Adagrad at 0.1; more collapses the prior onto one curve.
    """

    def __init__(self, shrinkage: float = 1.0, n_epochs: int = 125, learning_rate: float = 0.03) -> None:
        self.shrinkage = shrinkage
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate

    def learn(
        self, network: Network, terms: Sequence[Term], std: torch.Tensor, noise: float, seed: int
    ) -> NormalPrior:
        """Fit to the terms, starting from a draw of Normal(0, std²). `noise` widens regression outputs."""
        for name in ("shrinkage", "learning_rate"):
            positive(getattr(self, name), name)
        count(self.n_epochs, "n_epochs")
        if not terms:
            raise ValueError(
                "AmortizedPrior is learned from constraints, but there are none that it can use."
            )
        start = torch.randn(len(std), generator=torch.Generator().manual_seed(seed)).to(std.device)
        module = _LinearizedPrior(network, terms, std, start, noise, self.shrinkage)
        options: dict[str, Any] = {
            "max_epochs": self.n_epochs,
            "lr": self.learning_rate,
            "device": std.device,
        }
        # The points belong to the terms, so an epoch is one step over a placeholder row.
        _AmortizedNet(module, seed=seed, **options).run(Rows(std[:1, None], std[:1]))
        mean, spread = (part.detach().cpu().numpy() for part in module.moments())
        return NormalPrior(mean, spread / self.shrinkage)


def read_prior(
    prior: Any, default_std: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, Callable[[torch.Tensor], torch.Tensor] | None]:
    """The mean and deviation of each weight, and each chain's log density if the prior is the user's own."""
    if not isinstance(prior, NormalPrior):
        log_prob = getattr(prior, "log_prob", prior)
        if not callable(log_prob):
            raise ValueError(
                "prior must be a NormalPrior, an AmortizedPrior, a torch distribution or a function of the "
                f"weights; got {prior!r}."
            )
        # A divergent trajectory passes NaN, which torch's distributions refuse.
        return (
            0 * default_std,
            default_std,
            lambda weights: log_prob(weights.nan_to_num()).reshape(len(weights), -1).sum(1),
        )
    mean = torch.tensor(np.asarray(prior.mean)).to(default_std)
    std = default_std if prior.std is None else torch.tensor(np.asarray(prior.std)).to(default_std)
    if {mean.shape, std.shape} - {(), default_std.shape} or not (std > 0).all():
        raise ValueError(
            f"NormalPrior needs a mean and a positive std, each one number or {len(default_std)}: one for "
            "each weight of this network."
        )
    return mean.expand_as(default_std), std.expand_as(default_std), None


def outputs_and_jacobian(
    network: Network, weights: torch.Tensor, points: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Shapes (outputs, points) and (outputs, points, weights). Each point borrows a chain of the batch."""
    outputs, slopes = [], []
    for start in range(0, len(points), _POINTS_AT_ONCE):
        design = network.design(points.narrow_copy(0, start, min(_POINTS_AT_ONCE, len(points) - start)))
        outputs.append(network.forward(weights[None], design)[0])
        n_values = outputs[-1].numel()
        _, pullback = network.linearize(weights.expand(n_values, -1), design, {})
        each = torch.eye(n_values, device=weights.device).view(n_values, *outputs[-1].shape)
        slopes.append(pullback(each).view(*outputs[-1].shape, -1))
    return torch.cat(outputs, dim=1), torch.cat(slopes, dim=1)


class _LinearizedPrior(torch.nn.Module):
    def __init__(
        self,
        network: Network,
        terms: Sequence[Term],
        unit: torch.Tensor,
        start: torch.Tensor,
        noise: float,
        shrinkage: float,
    ) -> None:
        super().__init__()
        self.network, self.terms, self.unit, self.noise = network, terms, unit, noise
        self.shrinkage = shrinkage
        self.mu = torch.nn.Parameter(start)
        self.rho = torch.nn.Parameter(torch.zeros_like(start))

    def moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.unit * self.mu, self.unit * torch.nn.functional.softplus(self.rho)

    def forward(self, _: torch.Tensor) -> torch.Tensor:
        """Each term's loss, with the network linearised around the mean."""
        mean, std = self.moments()
        losses = []
        for term in self.terms:
            with torch.no_grad():
                outputs, jacobian = outputs_and_jacobian(self.network, mean.detach(), term.points)
            centre = outputs + jacobian @ (mean - mean.detach())
            variance = jacobian.square() @ std.square() + self.noise**2
            if isinstance(term, ProbabilityTerm):
                # The spread moderates probabilities, so they must be matched at the spread that will remain.
                variance = variance / self.shrinkage**2
            losses.append(term.expected_loss(centre[None], variance[None]))
        return torch.stack(losses)


class _AmortizedNet(Net):
    def get_loss(self, y_pred: torch.Tensor, y_true: Any, X: Any = None, training: bool = False) -> Any:
        return y_pred.mean()
