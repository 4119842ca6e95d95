"""The base of all rules, and the hand-designed ones."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import torch
from sklearn.utils import check_scalar

from ..._core.description import Description
from ..._core.options import positive
from ..._core.storage import public
from . import classical
from .splitting import RELAXATION, RHO, AdmmUpdate
from .update import CompiledUpdate, Update

_PUBLIC = "skfairopt.l2o"


@public(_PUBLIC)
@dataclass(frozen=True)
class Context:
    """What `Rule.build` is told.

    Attributes
    ----------
    problem : {"lasso", "logistic", "custom"}
    m : int
        The length of the signals given to `fit`.
    generator : torch.Generator
        The source for initial weights, so that `random_state` fixes them.
    """

    problem: str
    m: int
    generator: torch.Generator


@public(_PUBLIC)
class Rule(Description):
    """The options of an update rule. Subclass it, and `Update`, to bring a rule of your own.

    A rule whose update has parameters is meta-trained by `L2OSolver.fit`.
    """

    lasso_only: ClassVar[bool] = False
    # Whether `build` gives weights that need no training.
    pretrained = False
    # The inputs and outputs of the network that `module=` may replace.
    network_shape: ClassVar[tuple[int, int] | None] = None
    # `coordinates` is the batch size times the number of unknowns, which is what a batch costs.
    training_defaults: ClassVar[dict[str, Any]] = {
        "loss": "log_gap",
        "n_steps": 48,
        "unroll": 12,
        "coordinates": 8192,
        "n_batches": 40,
        "max_epochs": 5,
        "lr": 5e-3,
    }

    def build(self, context: Context) -> Update:
        """A new update."""
        raise NotImplementedError


def _step(value: float | None) -> float | None:
    return None if value is None else positive(value, "step")


def _betas(betas: tuple[float, float]) -> tuple[float, float]:
    first, second = (
        check_scalar(b, "betas", Real, min_val=0, max_val=1, include_boundaries="left") for b in betas
    )
    return first, second


@public(_PUBLIC)
class ActiveSet(Rule):
    """Add the columns that most break optimality, and solve on them exactly, in compiled code on the CPU.

    It suits least squares without groups, on a dense or sparse matrix. Where coordinate descent is cheaper
    than a factorisation, it takes that instead. An iteration is one look at all the columns.
    """

    lasso_only = True

    def build(self, context: Context) -> Update:
        return CompiledUpdate()


@public(_PUBLIC)
class ISTA(Rule):
    """Proximal gradient descent.

    Parameters
    ----------
    step : float, optional
        By default 0.9999/L, where L is the gradient's Lipschitz constant.
    """

    def __init__(self, step: float | None = None) -> None:
        self.step = step

    def build(self, context: Context) -> Update:
        return classical.IstaUpdate(_step(self.step))


@public(_PUBLIC)
class FISTA(Rule):
    """Accelerated proximal gradient descent.

    Parameters
    ----------
    restart : bool, default=False
        Drop the momentum whenever it points uphill.
    step : float, optional
        By default 0.9999/L.
    """

    def __init__(self, restart: bool = False, step: float | None = None) -> None:
        self.restart = restart
        self.step = step

    def build(self, context: Context) -> Update:
        return classical.FistaUpdate(_step(self.step), self.restart)


@public(_PUBLIC)
class BarzilaiBorwein(Rule):
    """Proximal gradient descent with the long and the short secant step in turn."""

    def build(self, context: Context) -> Update:
        return classical.BarzilaiBorweinUpdate()


@public(_PUBLIC)
class ADMM(Rule):
    """The alternating direction method of multipliers, for the LASSO. It suits a shared matrix.

    Parameters
    ----------
    rho : float, default=4.5
        The penalty, on unit columns, is rho·r/√(r + 0.01), where r = alpha/‖Aᵀb‖∞.
    relaxation : float in (0, 2), default=1.8
    """

    lasso_only = True

    def __init__(self, rho: float = RHO, relaxation: float = RELAXATION) -> None:
        self.rho = rho
        self.relaxation = relaxation

    def build(self, context: Context) -> AdmmUpdate:
        return AdmmUpdate(positive(self.rho, "rho"), positive(self.relaxation, "relaxation", below=2))


@public(_PUBLIC)
class Subgradient(Rule):
    """Subgradient descent.

    Parameters
    ----------
    step : float, optional
        By default 0.9999/L.
    """

    def __init__(self, step: float | None = None) -> None:
        self.step = step

    def build(self, context: Context) -> Update:
        return classical.SubgradientUpdate(_step(self.step))


@public(_PUBLIC)
class Adam(Rule):
    """Adam on a subgradient.

    Parameters
    ----------
    lr : float, default=0.01
    betas : pair of floats, default=(0.1, 0.1)
        The moments' decays. The defaults are those that Go-Math-L2O is compared with.
    """

    def __init__(self, lr: float = 0.01, betas: tuple[float, float] = (0.1, 0.1)) -> None:
        self.lr = lr
        self.betas = betas

    def build(self, context: Context) -> Update:
        return classical.AdamUpdate(positive(self.lr, "lr"), _betas(self.betas))


@public(_PUBLIC)
class AdamHD(Rule):
    """Adam whose rate follows its hypergradient, separately for each problem.

    Parameters
    ----------
    lr : float, default=0.1
    betas : pair of floats, default=(0.001, 0.1)
    hyper_lr : float, default=1e-7
    """

    def __init__(self, lr: float = 0.1, betas: tuple[float, float] = (0.001, 0.1), hyper_lr: float = 1e-7):
        self.lr = lr
        self.betas = betas
        self.hyper_lr = hyper_lr

    def build(self, context: Context) -> Update:
        rates = positive(self.lr, "lr"), positive(self.hyper_lr, "hyper_lr")
        return classical.AdamUpdate(rates[0], _betas(self.betas), rates[1])


@public(_PUBLIC)
class Shampoo(Rule):
    """Shampoo on a subgradient. Each step factorises an n × n matrix, so it suits small problems only.

    Parameters
    ----------
    step : float, optional
        By default 0.9999/L.
    """

    def __init__(self, step: float | None = None) -> None:
        self.step = step

    def build(self, context: Context) -> Update:
        return classical.ShampooUpdate(_step(self.step))
