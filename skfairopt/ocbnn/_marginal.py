"""Judge a regression prior's scales without training: a wide network is close to a Gaussian process.

Its marginal likelihood and leave-one-out error have closed forms (Rasmussen and Williams, 2006, chapter 5).
"""

import math
from typing import NamedTuple

import torch

from .._training.batches import Rows
from ._likelihoods import LOG_NOISE_PRIOR, Gaussian, weighted
from ._networks import Gains, Perceptron

_INPUT_GAINS, _WAVY_GAINS = (0.12, 0.25, 0.5, 1, 2, 4), (8, 16)
_OUTPUT_GAINS = (0.7, 1, 1.5, 2, 3, 4.5, 7, 10)
_USUAL = Gains(1, 1, 2)  # the centre of a log-normal belief about the gains, which decides for a few rows
_LOG_NOISES = (-4.0, 1.0, 26)
_NETWORKS = 8  # prior draws whose hidden units make up the kernel


class Verdict(NamedTuple):
    """`misfit` is the log of each output's leave-one-out error."""

    log_probability: float
    gains: Gains
    misfit: torch.Tensor


def likeliest_gains(
    network: Perceptron,
    likelihood: Gaussian,
    power: float,
    rows: Rows,
    wavy: bool,
    generator: torch.Generator,
) -> Verdict:
    """The most probable gains on a grid, with the noise at its best for each."""
    inputs, y = rows[:]
    root = inputs["weight"].sqrt()[:, None] if "weight" in inputs else None
    design, y = network.design(inputs["X"]), weighted(y, root).double()
    normal = torch.randn(_NETWORKS, network.n_weights, generator=generator)
    log_noise = torch.linspace(*_LOG_NOISES).to(y)[:, None].expand(-1, y.shape[1])
    if likelihood.fixed is not None:
        log_noise = likelihood.fixed[None]
    noise_belief = -0.5 * ((log_noise - LOG_NOISE_PRIOR[0]) / LOG_NOISE_PRIOR[1]) ** 2
    verdicts = []
    for input_gain in _INPUT_GAINS + (_WAVY_GAINS if wavy else ()):
        unit = Gains(input_gain, max(1, 0.85 * input_gain), 1)
        hidden = network.last_hidden((normal * network.prior_std(power, unit)).to(y.device), design)
        spectrum, directions = torch.linalg.eigh(_kernel(hidden.flatten(0, 1), root))
        rotated = directions.T @ y
        for output_gain in _OUTPUT_GAINS:
            variance = output_gain**2 * spectrum.clamp(min=0)[:, None] + (2 * log_noise[:, None]).exp()
            best, level = (noise_belief - 0.5 * (rotated.square() / variance + variance.log()).sum(1)).max(0)
            precision = 1 / variance.take_along_dim(level[None, None], dim=0)[0]
            left_out = directions @ (rotated * precision) / (directions.square() @ precision)
            surprise = math.log(input_gain / _USUAL.inputs) ** 2 + math.log(output_gain / _USUAL.outputs) ** 2
            misfit = left_out.square().mean(0).log().float() / 2
            gains = unit._replace(outputs=output_gain)
            verdicts.append(Verdict(float(best.sum()) - surprise / 2, gains, misfit))
    return max(verdicts, key=lambda verdict: verdict.log_probability)


def _kernel(hidden: torch.Tensor, root_weight: torch.Tensor | None) -> torch.Tensor:
    """The prior covariance of outputs at unit gain, from activations (units, rows) and the output's bias."""
    basis = torch.nn.functional.pad(hidden.T.double() / len(hidden) ** 0.5, (0, 1), value=0.5)
    basis = weighted(basis, root_weight)
    return basis @ basis.T
