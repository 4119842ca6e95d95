"""The rules by their short names, and building a rule's update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..._core.modules import build_module
from ..._training.runtime import CPU, seeded_globals
from . import designed, learned
from .designed import Context, Rule
from .update import Update

RULES: dict[str, Callable[[], Rule]] = {
    "momentum": learned.LearnedMomentum,
    "learned_admm": learned.LearnedADMM,
    "light": learned.Light,
    "go_math": learned.GoMathL2O,
    "math": learned.MathL2O,
    "lstm": learned.CoordinateLSTM,
    "rnnprop": learned.RNNprop,
    "ada_lista": learned.AdaLISTA,
    "active_set": designed.ActiveSet,
    "admm": designed.ADMM,
    "bb": designed.BarzilaiBorwein,
    "ista": designed.ISTA,
    "fista": designed.FISTA,
    "fista_restart": partial(designed.FISTA, restart=True),
    "subgradient": designed.Subgradient,
    "adam": designed.Adam,
    "adam_hd": designed.AdamHD,
    "shampoo": designed.Shampoo,
}


def build_update(rule: Rule, problem: str, m: int, module: Any, seed: int) -> Update:
    if rule.lasso_only and problem != "lasso":
        raise ValueError(f"The rule {rule!r} solves only the LASSO; this problem is {problem}.")
    update = rule.build(Context(problem, m, torch.Generator().manual_seed(seed)))
    if module is not None:
        if rule.network_shape is None:
            raise ValueError(f"`module` replaces the network of 'light' or 'learned_admm', not of {rule!r}.")
        n_inputs, n_outputs = rule.network_shape
        sample = torch.zeros(2, n_inputs, dtype=torch.float32)
        with seeded_globals(seed, CPU):
            update.network = network = build_module(module, sample, n_outputs)
        if network(sample).shape != (2, n_outputs):
            raise ValueError(f"For {rule!r}, the module must give {n_outputs} outputs for each row.")
    return update
