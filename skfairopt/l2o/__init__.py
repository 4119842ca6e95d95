"""Learned optimisers for sparse problems, with a certificate for every answer."""

from ._estimator import L2OSolver
from ._generators import cosine_dictionary, make_lasso, make_logistic, make_patches
from ._problems.custom import Problem
from ._problems.objectives import Problems
from ._rules.designed import (
    ADMM,
    FISTA,
    ISTA,
    ActiveSet,
    Adam,
    AdamHD,
    BarzilaiBorwein,
    Context,
    Rule,
    Shampoo,
    Subgradient,
)
from ._rules.learned import (
    AdaLISTA,
    CoordinateLSTM,
    GoMathL2O,
    Head,
    LearnedADMM,
    LearnedMomentum,
    Light,
    MathL2O,
    RNNprop,
)
from ._rules.update import Update
from ._solve.solution import Solution
from ._training.options import MetaTraining

__all__ = [
    "ADMM",
    "FISTA",
    "ISTA",
    "ActiveSet",
    "AdaLISTA",
    "Adam",
    "AdamHD",
    "BarzilaiBorwein",
    "Context",
    "CoordinateLSTM",
    "GoMathL2O",
    "Head",
    "L2OSolver",
    "LearnedADMM",
    "LearnedMomentum",
    "Light",
    "MathL2O",
    "MetaTraining",
    "Problem",
    "Problems",
    "RNNprop",
    "Rule",
    "Shampoo",
    "Solution",
    "Subgradient",
    "Update",
    "cosine_dictionary",
    "make_lasso",
    "make_logistic",
    "make_patches",
]
