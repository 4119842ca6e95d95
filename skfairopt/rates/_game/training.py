"""Set up one run of the game: the network, the schedule and the rows' roles."""

import contextlib
import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_scalar

from ..._core.description import Description
from ..._core.modules import build_module
from ..._core.storage import public
from ..._measure.cells import Cells
from ..._measure.checks import Check
from ..._measure.forms import Form, Ranking
from ..._training.features import Features, SparseFeatures, as_tensor, take
from ..._training.runtime import seeded_globals
from .ensemble import MEMBERS, Ensemble, Penalty, logits_of
from .games import Game, NetworkLagrangian
from .net import RateNet, Referee
from .program import Program, linear_matrix
from .relaxation import Costs, Relaxation, proxy_of
from .sampling import CellBatches, assign_roles

_STEPS = 250
_VARIABLE_GROUPS = [
    ("relaxation.variables", {"lr": 0.02, "weight_decay": 0.0}),
    ("relaxation.thresholds", {"lr": 0.05, "weight_decay": 0.0}),
]


@public("skfairopt.rates")
class Network(Description):
    """Options of the default network: the mean of four members, each a linear model plus one ReLU layer.

    Parameters
    ----------
    hidden_units : int or "auto", default="auto"
        For each member. 0 gives a model that is linear in the preprocessed features.
    alpha : float or "auto", default="auto"
        The penalty alpha/2·‖weights‖² beside the mean loss. "auto" adapts it during training.
    """

    def __init__(self, hidden_units: int | str = "auto", alpha: float | str = "auto") -> None:
        self.hidden_units = hidden_units
        self.alpha = alpha


def auto_or(value: Any, name: str, kind: type, least: float, default: Any) -> Any:
    return (
        default
        if isinstance(value, str) and value == "auto"
        else check_scalar(value, name, kind, min_val=least)
    )


@dataclass
class Trainer:
    """The estimator's training parameters, and the features. `ramps` are the features that encode curves."""

    features: Features
    ramps: slice
    residual: bool
    module: Any
    game: Game
    learning_rate: Any
    max_epochs: Any
    batch_size: Any
    validation_fraction: float
    constraint_fraction: float | None
    callbacks: Any
    device: torch.device
    seed: int
    verbose: int

    def run(
        self, cells: Cells, checks: list[Check], n_snapshots: int, earlier: RateNet | None = None
    ) -> RateNet:
        """Train on the rows that have weight in `cells`, continuing an `earlier` run with other bounds."""
        program = Program(_training_objective(cells), checks)
        referee = self._referee(program, cells)
        has_variables = bool(program.starts or cells.plan.rankings)
        n_rows = int(np.count_nonzero(cells.weights))
        batch_size = auto_or(self.batch_size, "batch_size", numbers.Integral, 1, self._usual_batch(n_rows))
        rate = auto_or(self.learning_rate, "learning_rate", numbers.Real, 0, 0.025 if self.own else 0.01)
        steps, fewest_epochs = _STEPS * (1 if self.own else 2) * (2 if has_variables else 1), 2

        with contextlib.nullcontext() if self.own else seeded_globals(self.seed, self.device):
            if earlier is not None:
                module, penalty = earlier.module_, earlier.penalty
                referee.load_state_dict(earlier.criterion_.state_dict())
                steps, fewest_epochs, rate = steps // 3, 1, rate / 2
                referee.full_paces.mul_(3)  # the multipliers have a third of the steps to follow the bounds
            elif self.own:
                module, penalty = self._own_module(cells, bool(checks))
            else:
                module, penalty = self._users_module(cells), None
            fractions = self.validation_fraction, self._judged_fraction(module, n_rows) if checks else 0.0
            roles = assign_roles(cells, MEMBERS if self.own else 1, batch_size, *fractions, self.seed)
            train, valid = roles.datasets(self.features, self.device)
            epochs = max(fewest_epochs, round(steps / math.ceil(len(train) / batch_size)))
            net = RateNet(
                module,
                penalty=penalty,
                owners=program.owners[1:],
                roles=roles,
                uneven=cells.plan.sets_levels(checks) and not cells.plan.rankings,
                n_snapshots=n_snapshots,
                n_classes=cells.n_classes,
                criterion=referee,
                lr=rate,
                # With more momentum the model lags its multipliers, and the game oscillates.
                optimizer__betas=(0.5, 0.99),
                optimizer__weight_decay=0.0 if self.own else 10 / n_rows,
                optimizer__param_groups=_VARIABLE_GROUPS if has_variables else [],
                max_epochs=auto_or(self.max_epochs, "max_epochs", numbers.Integral, 1, epochs),
                batch_size=batch_size,
                iterator_train=CellBatches,
                iterator_train__quota=roles.quota,
                graphed=self.own
                and not referee.relaxation.terms
                and not isinstance(self.features, SparseFeatures),
                callbacks=self.callbacks,
                device=self.device,
                seed=self.seed,
                verbose=self.verbose,
            )
            return net.run(train, valid)

    @property
    def own(self) -> bool:
        return isinstance(self.module, Network)

    def _usual_batch(self, n_rows: int) -> int:
        if not self.own:
            return int(np.clip(n_rows // 50, 128, 512))
        # Small corrections to a base model would drown in the noise of small batches.
        return int(np.clip(n_rows // 200, 1024 if self.residual else 512, 4096))

    def _judged_fraction(self, module: torch.nn.Module, n_rows: int) -> float:
        """Our network has unseen scores for every row. A module that could memorise must spare some rows."""
        if self.constraint_fraction is not None:
            return self.constraint_fraction
        return 0.25 if not self.own and sum(p.numel() for p in module.parameters()) > n_rows / 4 else 0.0

    def _referee(self, program: Program, cells: Cells) -> Referee:
        relaxation = Relaxation(program, cells)
        features = (
            self._constraint_features(program, cells) if isinstance(self.game, NetworkLagrangian) else None
        )
        multipliers = self.game.start(len(program.rows) - 1, features)
        return Referee(
            relaxation, Costs(relaxation.forms, cells, cells.totals), multipliers, _paces(program, cells)
        )

    def _own_module(self, cells: Cells, constrained: bool) -> tuple[Ensemble, Penalty]:
        width, n_classes = self.features.shape[1], cells.n_classes
        if len(self.features.shape) != 2:
            raise ValueError("Rows of several dimensions, such as images, need your own `module=`.")
        usual = int(np.clip(2048 // width, 16, 48)) if n_classes == 2 else 48
        units = auto_or(self.module.hidden_units, "hidden_units", numbers.Integral, 0, usual)
        prior = as_tensor(np.log(np.bincount(cells.labels, cells.cell_weights, n_classes) + 1))
        prior = prior.diff() if n_classes == 2 else prior - prior.mean()
        module = Ensemble(width, units, prior, torch.Generator().manual_seed(self.seed), self.residual)
        n_rows = cells.weights.sum() ** 2 / (cells.weights**2).sum()
        fixed = auto_or(self.module.alpha, "alpha", numbers.Real, 0, None)
        # A rate on few rows is memorised sooner than the loss on all of them.
        caution = 1 + 1 / (1 + cells.rows.min() / 500) if constrained else 1.0
        return module, Penalty(module.to(self.device), self.ramps, n_rows, fixed, caution)

    def _users_module(self, cells: Cells) -> torch.nn.Module:
        sample = self.features[:2].to_dense().cpu()
        module = build_module(self.module, sample, cells.n_classes)
        width = logits_of(module, sample).shape[1]
        if width != cells.n_classes and (width, cells.n_classes) != (1, 2):
            raise ValueError(
                f"The module gives {width} scores a row, but y has {cells.n_classes} classes. It must return "
                "one logit for each class, or a single one for two classes."
            )
        return module

    def _constraint_features(self, program: Program, cells: Cells) -> torch.Tensor:
        """Each constraint's costs by class, correlated with a random projection of the inputs."""
        rng = np.random.default_rng(self.seed)
        rows = rng.permutation(len(cells.of_row))[:20_000]
        x = take(self.features, torch.as_tensor(rows, device=self.device)).cpu()
        x = x if x.is_sparse else x.flatten(1)
        projected = (x @ as_tensor(rng.normal(size=(x.shape[1], 16)) / math.sqrt(x.shape[1]))).numpy()
        sums = np.zeros((cells.size, 17))
        np.add.at(sums, cells.of_row[rows], np.column_stack([projected, np.ones(len(rows))]))
        costs = _costs(program, cells)[1:]
        by_class = [costs[:, k :: cells.n_classes] @ sums for k in range(cells.n_classes)]
        features = np.hstack([part - np.mean(by_class, axis=0) for part in by_class])
        return 2 * torch.nn.functional.normalize(torch.tensor(features))


def _training_objective(cells: Cells) -> Form:
    """The objective, anchored by cross-entropy unless it has a convex loss: softmax alone saturates."""
    plan = cells.plan
    proxies = {proxy_of(plan.atoms[at].name, plan.atoms[at].proxy, True) for at in plan.objective.linear}
    return (
        plan.objective
        if proxies & {"hinge", "cross_entropy"}
        else plan.error + _emphasis(cells) * plan.objective
    )


def _emphasis(cells: Cells) -> float:
    """The objective's weight beside its anchor. An area spreads that weight over its thresholds."""
    return 10.0 if any(len(node.cuts) > 1 for node in cells.plan.objective.find(Ranking)) else 4.0


def _costs(program: Program, cells: Cells) -> Any:
    """Each row's cost for each (cell, class), leaving ratios out."""
    return (
        linear_matrix(program.rows, len(cells.totals))
        @ cells.hits.multiply(1 / cells.totals[:, None]).tocsr()
    )


def _tightness(row: Form) -> float:
    """A cap near 0 or a floor near 1 needs a large multiplier, and is only ever missed by a little."""
    if row.nodes or len(row.linear) != 1:
        return 1.0
    (coefficient,) = row.linear.values()
    room = -(row.constant + min(0, coefficient)) / (abs(coefficient) or 1)
    return max(1, 0.15 / max(room, 0.003))


def _paces(program: Program, cells: Cells) -> np.ndarray:
    """A constraint on few rows has large costs and noisy values, so its multiplier must move slowly."""
    costs = _costs(program, cells)[1:]
    shares = np.repeat(cells.cell_weights, cells.n_classes) * cells.weights.sum()
    leverage = costs.multiply(costs) @ shares
    paces = np.sqrt(np.where(leverage > 0, 8 / np.maximum(leverage, 1), 1.0))
    paces *= [_tightness(row) for row in program.rows[1:]]
    # The multipliers of the rows that define the objective must grow to match its weight.
    defining = np.array(program.owners[1:]) < 0
    return np.where(defining, paces * _emphasis(cells) / math.sqrt(max(1, defining.sum())), paces)
