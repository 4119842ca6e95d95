"""A finished rule, with its figures on the training rows and on unseen scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._measure.bounds import Bound
from ..._measure.cells import Cells
from ..._measure.intervals import Estimates
from .._inputs import Inputs
from .risk import Calibration
from .snapshots import Mixture, Snapshot, snapshot_scores


@dataclass
class Scored:
    """A snapshot, its unseen scores (classes, rows), and the amounts of the directions in it."""

    snapshot: Snapshot
    unseen: np.ndarray
    amounts: np.ndarray | None = None


@dataclass
class Outcome:
    """A mixture. Its `scores`, and so its `seen` figures, come from the code that `predict` runs."""

    members: list[Scored]
    weights: np.ndarray
    randomized: bool
    inputs: Inputs
    cells: Cells
    unseen_cells: Cells
    margin: float = 0.0

    @property
    def mixture(self) -> Mixture:
        return Mixture([member.snapshot for member in self.members], self.weights, self.randomized)

    @cached_property
    def scores(self) -> np.ndarray:
        return snapshot_scores(self.mixture.snapshots, self.inputs.deployed, self.inputs.device)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.mixture.combine(self.scores)

    @cached_property
    def decisions(self) -> np.ndarray:
        return self.mixture.decisions(self.probabilities)

    @cached_property
    def seen(self) -> Estimates:
        return Estimates(self.cells, self.decisions, self.probabilities)

    @cached_property
    def unseen(self) -> Estimates:
        probabilities = self.mixture.combine(np.array([member.unseen for member in self.members]))
        return Estimates(self.unseen_cells, self.mixture.decisions(probabilities), probabilities)

    def missed(self) -> list[Bound]:
        """The bounds that `predict` misses on the training rows."""
        return [bound for bound in self.cells.rules.bounds if not bound.is_met(self.seen.measured)]

    @cached_property
    def _mean_unseen(self) -> np.ndarray:
        return self.mixture.mean_scores(np.array([member.unseen for member in self.members]))

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.fit(self.inputs.base, self._mean_unseen, self.unseen_cells)

    @property
    def unseen_risk(self) -> np.ndarray:
        return self.calibration.logits(self.inputs.base, self._mean_unseen)
