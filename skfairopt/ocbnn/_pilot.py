"""Choose the default prior's scales by a short race: one chain for each candidate, judged on held-out rows.

No single prior suits all data: a smooth one calls a fast wave noise, and a sharp one overfits a noisy trend.
"""

from typing import Any, NamedTuple

import torch

from .._core.batches import Rows
from ._likelihoods import Categorical, Likelihood
from ._networks import Gains, Perceptron
from ._posterior import Posterior
from ._sampling import AscentNet, Chains, climbing

# From smooth to sharp. The second of each is the choice when there are too few rows to race.
_REGRESSION = [Gains(0.5, 1, 1), Gains(1, 1, 2), Gains(2, 1, 0.7), Gains(4, 3, 1.5)]
_CLASSIFICATION = [Gains(0.6, 1, 6), Gains(1.2, 1, 7), Gains(3, 2, 8)]
_WAVY = Gains(10, 10, 2)  # only a table of very few columns can show so much detail
_HANDICAP = 0.3  # on each step towards sharp, times the standard error of a log error
_NOISELESS, _HEAD_START = 0.1, 0.15
_FEWEST_ROWS, _MOST_ROWS, _BATCH = 40, 4096, 512
_STEPS = 240
_NOISE_FLOOR = 0.6  # of the held-out error


class Choice(NamedTuple):
    """The prior's deviations, and a log noise below which a warm start would only be memorising."""

    std: torch.Tensor
    log_noise_floor: torch.Tensor | None


class _Race(AscentNet):
    best_: torch.Tensor

    def on_epoch_end(self, net: Any, dataset_valid: Any = None, **kwargs: Any) -> None:
        inputs, y = dataset_valid[:]
        likelihood = self.posterior.likelihood
        misfit = likelihood.misfit(self.posterior.outputs(self.position, inputs["X"]), likelihood.targets(y))
        self.best_ = misfit if len(self.history) == 1 else torch.fmin(self.best_, misfit)


def _winner(log_errors: torch.Tensor, n_held: int, classes: bool) -> int:
    """Close races go to the smoother prior. With hardly any noise, chains mix better under a sharp one."""
    rank = torch.arange(len(log_errors))
    if not classes and log_errors.min().exp() < _NOISELESS:
        return int((log_errors - _HEAD_START * (rank >= 2)).argmin())
    return int((log_errors + rank * _HANDICAP / n_held**0.5).argmin())


def choose_prior(
    network: Perceptron, likelihood: Likelihood, power: float, train: Rows | None, **options: Any
) -> Choice:
    """`power` is the mean squared length of a row. `options` go to the net."""
    candidates = _CLASSIFICATION if isinstance(likelihood, Categorical) else _REGRESSION
    if network.sizes[0] <= 3:
        candidates = [*candidates, _WAVY]
    stds = torch.stack([network.prior_std(power, gains) for gains in candidates]).to(options["device"])
    if train is None or len(train) < _FEWEST_ROWS:
        return Choice(stds[1], None)
    generator = torch.Generator().manual_seed(options["seed"] + 3)
    rows = train.index[torch.randperm(len(train), generator=generator)[:_MOST_ROWS]]
    held, fitted = (
        Rows(train.tensors["X"], train.targets, part) for part in rows.tensor_split([len(rows) // 4])
    )
    posterior = Posterior(network, likelihood, torch.zeros_like(stds[0]), stds, len(train) - len(held))
    chains = Chains(posterior, posterior.starting_points(len(stds), generator))
    misfit = (
        _Race(chains, sampler=climbing(_STEPS, 0.03), batch_size=_BATCH, **options).run(fitted, held).best_
    )
    winner = _winner(
        misfit.mean(1).cpu().nan_to_num(torch.inf), len(held), isinstance(likelihood, Categorical)
    )
    floor = (
        (_NOISE_FLOOR * misfit[winner].exp()).log()
        if likelihood.n_extra and len(train) <= _MOST_ROWS
        else None
    )
    return Choice(stds[winner], floor)
