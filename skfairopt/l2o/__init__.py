"""Learned optimisers for sparse problems, with a certificate for every answer."""

from ._estimator import L2OSolver
from ._generators import cosine_dictionary, make_lasso, make_logistic, make_patches
from ._learned_rules import AdaLISTA, CoordinateLSTM, GoMathL2O, Head, LearnedADMM, Light, MathL2O, RNNprop
from ._problem import Problem
from ._rules import ADMM, FISTA, ISTA, Adam, AdamHD, BarzilaiBorwein, Rule, Shampoo, Subgradient
from ._solution import Solution
from ._training import MetaTraining
from ._update import Update

__all__ = [
    "ADMM",
    "FISTA",
    "ISTA",
    "AdaLISTA",
    "Adam",
    "AdamHD",
    "BarzilaiBorwein",
    "CoordinateLSTM",
    "GoMathL2O",
    "Head",
    "L2OSolver",
    "LearnedADMM",
    "Light",
    "MathL2O",
    "MetaTraining",
    "Problem",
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
