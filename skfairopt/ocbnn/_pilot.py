"""Choose the default prior's scales by a short race: one chain for each candidate, judged on held-out rows.

No single prior suits all data: a smooth one calls a fast wave noise, and a sharp one overfits a noisy trend.
In regression the race must clearly beat the marginal likelihood's choice, which is finer and holds out no
rows, but cannot see what a network gains by learning its features. It is also blind to rules, which a smooth
prior may be too stiff to follow, so with rules its choice has to hold its own in the race.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from .._training.batches import Rows
from ._likelihoods import Categorical, Gaussian, Likelihood
from ._marginal import likeliest_gains
from ._networks import Gains, Perceptron
from ._posterior import Posterior
from ._sampling import AscentNet, Chains, climbing, some_rows
from ._terms import Term

# From smooth to sharp. The second of each is the choice when there is nothing to judge by.
_REGRESSION = [Gains(0.5, 1, 1), Gains(1, 1, 2), Gains(2, 1, 0.7), Gains(4, 3, 1.5)]
_CLASSIFICATION = [Gains(0.6, 1, 6), Gains(1.2, 1, 7), Gains(3, 2, 8)]
_WAVY, _FEW_COLUMNS = Gains(10, 10, 2), 3  # only a table of very few columns can show so much detail
# In standard errors, roughly: on each step towards sharp, and on the race against the marginal likelihood.
_HANDICAP, _CLASS_HANDICAP, _CLEAR_LEAD = 0.3, 0.45, 2.0
_NOISELESS, _HEAD_START = 0.1, 0.15
# The held-out error as a share of guessing's, and the factor on the logits' gain at each.
_ERROR_SHARES, _BOLDNESS = (0.5, 0.85), (4.0, 1.0)
_FEWEST_ROWS, _MOST_ROWS, _KERNEL_ROWS, _BATCH = 40, 4096, 256, 512
_STEPS = 240
_NOISE_FLOOR = 0.6  # of the held-out error


class Choice(NamedTuple):
    """The prior's gains, and a log noise below which a warm start would only be memorising."""

    gains: Gains
    log_noise_floor: torch.Tensor | None = None


class _Race(AscentNet):
    best_: torch.Tensor
    weakened_: bool

    def on_epoch_end(self, net: Any, dataset_valid: Any = None, **kwargs: Any) -> None:
        inputs, y = dataset_valid[:]
        likelihood = self.posterior.likelihood
        outputs = self.posterior.outputs(self.position, inputs["X"])
        misfit = likelihood.misfit(outputs, likelihood.targets(y), inputs.get("weight"))
        # An epoch counts only once the rules have their full strength.
        fresh = len(self.history) == 1 or (self.posterior.terms and self.weakened_)
        self.best_ = misfit if fresh else torch.fmin(self.best_, misfit)
        self.weakened_ = self.constraint_strength() < 1


class Pilot:
    """`power` is the mean squared length of a row. `options` go to the net."""

    def __init__(
        self, network: Perceptron, power: float, train: Rows, terms: list[Term], **options: Any
    ) -> None:
        self.terms = terms
        self.network, self.power, self.train, self.options = network, power, train, options
        self.generator = torch.Generator().manual_seed(options["seed"] + 3)
        self.rows = train.index[torch.randperm(len(train), generator=self.generator)[:_MOST_ROWS]]
        self.n_held = len(self.rows) // 4
        self.wavy = network.sizes[0] <= _FEW_COLUMNS

    def choose(self, likelihood: Likelihood) -> Choice:
        if isinstance(likelihood, Categorical):
            return Choice(self._for_classes(likelihood))
        gains, misfit = self._for_regression(likelihood)
        floored = misfit is not None and likelihood.n_extra and len(self.train) <= _MOST_ROWS
        return Choice(gains, misfit + math.log(_NOISE_FLOOR) if floored else None)

    def _for_classes(self, likelihood: Categorical) -> Gains:
        if len(self.train) < _FEWEST_ROWS:
            return usual_gains(likelihood)
        candidates = self._with_wavy(_CLASSIFICATION)
        # Not in logarithms, where one lucky row would decide between candidates that hardly ever err.
        errors = self._race(likelihood, candidates)[:, 0].exp().cpu()
        gains = candidates[self._winner(errors, _CLASS_HANDICAP)]
        if len(self.train) > _MOST_ROWS:
            return gains
        # Where classes hardly overlap, the data cannot push logits far, and a timid prior stays unsure.
        guessing = float(likelihood.targets(self.train.y).var(1).sum().sqrt())
        boldness = float(np.interp(float(errors.min()) / guessing, _ERROR_SHARES, _BOLDNESS))
        return gains._replace(outputs=gains.outputs * boldness)

    def _for_regression(self, likelihood: Gaussian) -> tuple[Gains, Any]:
        """The gains, and the log of each output's held-out error if that is known."""
        verdict = None
        if len(self.train) <= _MOST_ROWS and len(self.network.sizes) > 2:
            sample = some_rows(self.train, self.rows[:_KERNEL_ROWS])
            verdict = likeliest_gains(self.network, likelihood, self.power, sample, self.wavy, self.generator)
        if len(self.train) < _FEWEST_ROWS:
            usual = usual_gains(likelihood)
            if verdict is None or (self.terms and verdict.gains.inputs < usual.inputs):
                return usual, None
            return verdict.gains, verdict.misfit
        candidates = self._with_wavy(_REGRESSION)
        guests = [verdict.gains] if verdict and self.terms else []
        misfits = self._race(likelihood, candidates + guests)
        errors, guest_errors = misfits.mean(1).cpu().tensor_split([len(candidates)])
        if errors.min().exp() < _NOISELESS:  # chains then mix better under a sharp prior
            winner = self._winner(errors - _HEAD_START * (torch.arange(len(errors)) >= 2), 0)
        else:
            winner = self._winner(errors, _HANDICAP)
        bar = float(errors[winner]) + _CLEAR_LEAD / self.n_held**0.5
        if verdict and (guest_errors < bar).all():
            both_smooth = winner == 0 and verdict.gains.inputs <= candidates[0].inputs and not guests
            if both_smooth or verdict.misfit.mean() < bar:
                return verdict.gains, verdict.misfit
        return candidates[winner], misfits[winner]

    def _with_wavy(self, candidates: list[Gains]) -> list[Gains]:
        return [*candidates, _WAVY] if self.wavy else candidates

    def _race(self, likelihood: Likelihood, candidates: list[Gains]) -> torch.Tensor:
        """The log of each candidate's least held-out error for each output, with the rules in force."""
        stds = torch.stack([self.network.prior_std(self.power, gains) for gains in candidates])
        stds = stds.to(self.options["device"])
        held, fitted = (some_rows(self.train, part) for part in self.rows.tensor_split([self.n_held]))
        n_rows = len(self.train) - self.n_held
        posterior = Posterior(self.network, likelihood, torch.zeros_like(stds[0]), stds, n_rows, self.terms)
        chains = Chains(posterior, posterior.starting_points(len(stds), self.generator))
        race = _Race(chains, sampler=climbing(_STEPS, 0.03), batch_size=_BATCH, **self.options)
        return race.run(fitted, held).best_.nan_to_num(torch.inf)

    def _winner(self, errors: torch.Tensor, handicap: float) -> int:
        """Close races go to the smoother prior."""
        return int((errors + torch.arange(len(errors)) * handicap / self.n_held**0.5).argmin())


def usual_gains(likelihood: Likelihood) -> Gains:
    return (_CLASSIFICATION if isinstance(likelihood, Categorical) else _REGRESSION)[1]
