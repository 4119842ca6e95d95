"""What "auto" means: the rule and the device that suit a call, told from its shape alone."""

import torch

from .._inputs.inputs import Inputs
from .._rules.designed import ADMM, ActiveSet, BarzilaiBorwein, Rule
from .._rules.learned import LearnedADMM, LearnedMomentum

# Problems times matrix entries from which a GPU should repay its start-up, launches and transfers.
_GPU_WORK = 10**9


def repays_gpu(inputs: Inputs) -> bool:
    return inputs.dense and inputs.shared and inputs.alphas.size * inputs.m * inputs.n >= _GPU_WORK


def _compiles(inputs: Inputs) -> bool:
    return inputs.kind == "lasso" and inputs.penalty.groups is None and not inputs.matrix_free


def check_fits(rule: Rule, inputs: Inputs) -> None:
    """Refuse problems that a named rule cannot take at all."""
    if isinstance(rule, ActiveSet) and not _compiles(inputs):
        reason = "solves only the LASSO without groups, on a dense or sparse matrix"
    elif isinstance(rule, ADMM | LearnedADMM) and (inputs.matrix_free or inputs.incomplete):
        reason = (
            "factorises the matrix, so it takes neither an operator nor signals with missing entries (NaN)"
        )
    else:
        return
    raise ValueError(f"The rule {rule!r} {reason}. Choose another, or 'auto'.")


def applies(rule: Rule, inputs: Inputs, device: torch.device) -> bool:
    """Whether the rule can take these problems without a cost that would outweigh the solve."""
    if isinstance(rule, ActiveSet):
        return _compiles(inputs) and not (device.type == "cuda" and inputs.dense)
    if isinstance(rule, ADMM | LearnedADMM):
        return inputs.kind == "lasso" and inputs.dense and inputs.shared and not inputs.incomplete
    return True


def default_rule(inputs: Inputs, device: torch.device) -> Rule:
    if applies(ActiveSet(), inputs, device):
        return ActiveSet()
    if applies(ADMM(), inputs, device) and inputs.penalty.groups is None:
        return ADMM()
    # It was trained on least squares, and needs the matrix's norm, which only a shared one repays.
    if inputs.kind == "lasso" and inputs.shared and (inputs.dense or inputs.matrix_free):
        return LearnedMomentum()
    return BarzilaiBorwein()
