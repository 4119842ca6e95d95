"""Output-constrained Bayesian neural networks: the estimators, their constraints, priors and samplers."""

from ._classifier import OCBNNClassifier
from ._constraints import (
    Allow,
    Avoid,
    Barrier,
    Dirichlet,
    Forbid,
    LogProbability,
    NegativeExponential,
    Target,
    TargetProbability,
)
from ._hmc import HMC
from ._priors import AmortizedPrior, NormalPrior
from ._regressor import OCBNNRegressor
from ._sampling import Sampler, SamplerNet
from ._sgld import SGLD
from ._variational import BBB, SVGD

__all__ = [
    "BBB",
    "HMC",
    "SGLD",
    "SVGD",
    "Allow",
    "AmortizedPrior",
    "Avoid",
    "Barrier",
    "Dirichlet",
    "Forbid",
    "LogProbability",
    "NegativeExponential",
    "NormalPrior",
    "OCBNNClassifier",
    "OCBNNRegressor",
    "Sampler",
    "SamplerNet",
    "Target",
    "TargetProbability",
]
