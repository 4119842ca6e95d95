"""Set up one run of the game: the network, the schedule and the rows' roles."""

import contextlib
import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from skorch.history import History

from ..._core.modules import build_module
from ..._measure.bounds import Bound, Spread
from ..._measure.cells import Cells
from ..._measure.formulas import Custom, Formula, Ranking, linear_matrix
from ..._measure.inequalities import Inequalities
from ..._measure.intervals import Estimates
from ..._training.features import SparseFeatures, as_tensor, take
from ..._training.runtime import seeded_globals
from .._inputs import Inputs
from .ensemble import MEMBERS, Ensemble, Penalty, logits_of
from .games import Game, NetworkLagrangian
from .net import RateNet, Referee
from .options import Network, auto_or
from .relaxation import Costs, Relaxation, proxy_of
from .sampling import CellBatches, assign_roles

_STEPS = 250
_HELD_OUT = 1 / 3
_VARIABLE_GROUPS = [
    ("relaxation.variables", {"lr": 0.02, "weight_decay": 0.0}),
    ("relaxation.thresholds", {"lr": 0.05, "weight_decay": 0.0}),
]


@dataclass
class Trained:
    """The modules of a run, ending with the last; and which rows each of their members learned."""

    modules: list[torch.nn.Module]
    learns: np.ndarray
    history: History


@dataclass
class Trainer:
    """The estimator's training parameters."""

    module: Any
    game: Game
    margin: float
    learning_rate: Any
    max_epochs: Any
    batch_size: Any
    validation_fraction: float
    constraint_fraction: float | None
    callbacks: Any
    seed: int
    verbose: int

    def run(self, inputs: Inputs, cells: Cells, n_snapshots: int) -> Trained:
        """Train on the rows that have weight in `cells`."""
        system = Inequalities(_training_objective(cells), _aims(cells, self.margin))
        referee = self._referee(system, cells, inputs)
        has_variables = bool(system.starts or cells.rules.rankings)
        n_rows = int(np.count_nonzero(cells.weights))
        batch_size = auto_or(self.batch_size, "batch_size", numbers.Integral, 1, self._usual_batch(n_rows))
        usual_rate = (
            0.01
            if not self.own
            else 0.025
            if inputs.base is None or cells.n_slots <= cells.n_classes
            else 0.015
        )
        rate = auto_or(self.learning_rate, "learning_rate", numbers.Real, 0, usual_rate)
        steps = _STEPS * (1 if self.own else 2) * (2 if has_variables else 1)
        judged = self.constraint_fraction
        if judged is None:  # our own network has an unseen score for every row
            judged = 0.0 if self.own or cells.rules.asks_nothing else _HELD_OUT

        with contextlib.nullcontext() if self.own else seeded_globals(self.seed, inputs.device):
            module, penalty = (
                self._own_module(inputs, cells) if self.own else (self._users_module(inputs, cells), None)
            )
            members = MEMBERS if self.own else 1
            roles = assign_roles(cells, members, batch_size, self.validation_fraction, judged, self.seed)
            train, valid = roles.datasets(inputs.learned, inputs.device)
            epochs = max(2, round(steps / math.ceil(len(train) / batch_size)))
            net = RateNet(
                module,
                penalty=penalty,
                owners=system.owners[1:],
                threshold_only=self.own and inputs.base is not None and _needs_only_a_threshold(cells),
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
                and not isinstance(inputs.learned, SparseFeatures),
                callbacks=self.callbacks,
                device=inputs.device,
                seed=self.seed,
                verbose=self.verbose,
            )
            net.run(train, valid)
        return Trained([*net.snapshots, net.module_], roles.learns, net.history)

    @property
    def own(self) -> bool:
        return isinstance(self.module, Network)

    def _usual_batch(self, n_rows: int) -> int:
        if not self.own:
            return int(np.clip(n_rows // 50, 128, 512))
        return int(np.clip(n_rows // 200, 512, 4096))

    def _referee(self, system: Inequalities, cells: Cells, inputs: Inputs) -> Referee:
        relaxation = Relaxation(system, cells)
        features = (
            self._constraint_features(system, cells, inputs)
            if isinstance(self.game, NetworkLagrangian)
            else None
        )
        multipliers = self.game.start(len(system.rows) - 1, features)
        # On a base model's scores the network has little else to learn, so it follows faster multipliers.
        paces = _paces(system, cells) * (1 if inputs.base is None else 3)
        return Referee(relaxation, Costs(relaxation.formulas, cells, cells.totals), multipliers, paces)

    def _own_module(self, inputs: Inputs, cells: Cells) -> tuple[Ensemble, Penalty]:
        width, n_classes = inputs.learned.shape[1], cells.n_classes
        if len(inputs.learned.shape) != 2:
            raise ValueError("Rows of several dimensions, such as images, need your own `module=`.")
        usual = int(np.clip(2048 // width, 16, 48)) if n_classes == 2 else 48
        units = auto_or(self.module.hidden_units, "hidden_units", numbers.Integral, 0, usual)
        prior = as_tensor(np.log(np.bincount(cells.labels, cells.slot_weights[: cells.size], n_classes) + 1))
        prior = prior.diff() if n_classes == 2 else prior - prior.mean()
        generator, residual = torch.Generator().manual_seed(self.seed), inputs.base is not None
        module = Ensemble(width, units, prior, generator, residual, torch.as_tensor(inputs.signs))
        n_rows = cells.weights.sum() ** 2 / (cells.weights**2).sum()
        fixed = auto_or(self.module.alpha, "alpha", numbers.Real, 0, None)
        return module, Penalty(module.to(inputs.device), inputs.ramps, n_rows, fixed)

    def _users_module(self, inputs: Inputs, cells: Cells) -> torch.nn.Module:
        sample = inputs.learned[:2].to_dense().cpu()
        module = build_module(self.module, sample, cells.n_classes)
        width = logits_of(module, sample).shape[1]
        if width != cells.n_classes and (width, cells.n_classes) != (1, 2):
            raise ValueError(
                f"The module gives {width} scores a row, but y has {cells.n_classes} classes. It must return "
                "one logit for each class, or a single one for two classes."
            )
        return module

    def _constraint_features(self, system: Inequalities, cells: Cells, inputs: Inputs) -> torch.Tensor:
        """Each constraint's costs by class, correlated with a random projection of the inputs."""
        rng = np.random.default_rng(self.seed)
        rows = rng.permutation(len(cells.of_row))[:20_000]
        x = take(inputs.learned, torch.as_tensor(rows, device=inputs.device)).cpu()
        x = x if x.is_sparse else x.flatten(1)
        projected = (x @ as_tensor(rng.normal(size=(x.shape[1], 16)) / math.sqrt(x.shape[1]))).numpy()
        sums = np.zeros((cells.n_slots, 17))
        np.add.at(sums, cells.slots()[:, rows], np.column_stack([projected, np.ones(len(rows))]))
        costs = _costs(system, cells)[1:]
        by_class = [costs[:, k :: cells.n_classes] @ sums for k in range(cells.n_classes)]
        features = np.hstack([part - np.mean(by_class, axis=0) for part in by_class])
        return 2 * torch.nn.functional.normalize(torch.tensor(features))


def _needs_only_a_threshold(cells: Cells) -> bool:
    """If only labels tell rows apart, the best rule cuts the risk, and bending the model only adds noise."""
    rules = cells.rules
    return cells.n_slots <= cells.n_classes and not (rules.asks_nothing or rules.objective.find(Custom))


def _aims(cells: Cells, margin: float) -> list[Bound]:
    """Chasing the noise of small groups would end in a constant. A margin costs least if trained for."""
    bounds = cells.rules.bounds
    if not any(isinstance(bound, Spread) for bound in bounds):
        return bounds
    guesses = np.random.default_rng(0).permutation(cells.labels[cells.of_row])
    estimates = Estimates(cells, guesses, np.zeros((len(guesses), 2)))
    return [bound.for_training(estimates, margin) if isinstance(bound, Spread) else bound for bound in bounds]


def _training_objective(cells: Cells) -> Formula:
    """The objective, anchored by cross-entropy unless it has a convex loss: softmax alone saturates."""
    rules = cells.rules
    proxies = {
        proxy_of(rules.basic_rates[at].name, rules.basic_rates[at].proxy, True)
        for at in rules.objective.linear
    }
    return (
        rules.objective
        if proxies & {"hinge", "cross_entropy"}
        else rules.error + _emphasis(cells) * rules.objective
    )


def _emphasis(cells: Cells) -> float:
    """The objective's weight beside its anchor. An area spreads that weight over its thresholds."""
    return 10.0 if any(len(node.cuts) > 1 for node in cells.rules.objective.find(Ranking)) else 4.0


def _costs(system: Inequalities, cells: Cells) -> Any:
    """Each row's cost for each (slot, class), leaving ratios out."""
    return (
        linear_matrix(system.rows, len(cells.totals)) @ cells.hits.multiply(1 / cells.totals[:, None]).tocsr()
    )


def _tightness(row: Formula) -> float:
    """A cap near 0 or a floor near 1 needs a large multiplier, and is only ever missed by a little."""
    if row.nodes or len(row.linear) != 1:
        return 1.0
    (coefficient,) = row.linear.values()
    room = -(row.constant + min(0, coefficient)) / (abs(coefficient) or 1)
    return max(1, 0.15 / max(room, 0.003))


def _paces(system: Inequalities, cells: Cells) -> np.ndarray:
    """A constraint on few rows has large costs and noisy values, so its multiplier must move slowly."""
    costs = _costs(system, cells)[1:]
    squares = np.bincount(cells.slots().ravel(), cells.layer_weights().ravel() ** 2, cells.n_slots)
    shares = np.repeat(squares, cells.n_classes) * np.count_nonzero(cells.weights)
    leverage = costs.multiply(costs) @ shares
    paces = np.sqrt(np.where(leverage > 0, 8 / np.maximum(leverage, 1), 1.0))
    paces *= [_tightness(row) for row in system.rows[1:]]
    # The multipliers of the rows that define the objective must grow to match its weight.
    defining = np.array(system.owners[1:]) < 0
    return np.where(defining, paces * _emphasis(cells) / math.sqrt(max(1, defining.sum())), paces)
