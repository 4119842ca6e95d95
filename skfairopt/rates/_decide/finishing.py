"""From a run's snapshots to the mixture that `predict` uses."""

import copy
from dataclasses import dataclass

import numpy as np
import torch

from ..._measure.cells import Cells
from ..._measure.checks import Check
from ..._measure.forms import Custom, Form, Measured, Ranking
from ..._training.features import Features
from .._game.program import Program
from .directions import find_directions
from .search import Search
from .selectors import best_index, best_mixture
from .snapshots import Mixture, Snapshot

_WELL_MEASURED = 1000  # rows in the rarest rate


@dataclass
class Candidate:
    """A mixture with its outputs on the training rows, from the same code as `predict`."""

    mixture: Mixture
    probabilities: np.ndarray
    decisions: np.ndarray
    measured: Measured

    def excesses(self, checks: list[Check]) -> np.ndarray:
        return np.nan_to_num([check.excess(self.measured) for check in checks], nan=1.0)

    def meets(self, checks: list[Check]) -> bool:
        return all(check.is_met(self.measured) for check in checks)


class Finisher:
    """Chooses and repairs snapshots, on the rows that have weight in `cells`."""

    def __init__(self, features: Features, device: torch.device, cells: Cells, randomized: bool, seed: int):
        self.features, self.device, self.cells, self.randomized = features, device, cells, randomized
        self.rng = np.random.default_rng(seed)
        plan = cells.plan
        # Only an objective of the decisions can be improved by moving the boundary.
        exact = not plan.objective.find(Ranking) and not plan.objective.find(Custom)
        self.objective = plan.objective if exact else plan.error
        self.polish = self.objective is not plan.error

    def judge(self, snapshots: list[Snapshot], weights: np.ndarray | None = None) -> Candidate:
        mixture = Mixture(snapshots, np.ones(1) if weights is None else weights, self.randomized)
        probabilities = mixture.probabilities(self.features, self.device)
        decisions = mixture.decisions(probabilities)
        return Candidate(mixture, probabilities, decisions, self.cells.measure(decisions, probabilities))

    def finish(self, snapshots: list[Snapshot], checks: list[Check], selection: str) -> Candidate:
        """`snapshots` end with the final model. The result may still miss the checks."""
        last = self._at_operating_point(snapshots[-1])
        if not checks and not self.polish and selection == "last":
            return self.judge([last])
        repaired, search = self.repair(self._best(snapshots, checks) if selection == "best" else last, checks)
        if self.randomized or selection == "shrink":
            mixed = self._shrink(snapshots, repaired, search, checks)
            if mixed.meets(checks) or (self.randomized and not repaired.meets(checks)):
                return mixed
        if not repaired.meets(checks) and selection != "best" and len(snapshots) > 1:
            second, _ = self.repair(self._best(snapshots[:-1], checks), checks)
            return min(repaired, second, key=lambda one: one.excesses(checks).max())
        return repaired

    def repaired_on(self, rows: np.ndarray, start: Snapshot, checks: list[Check]) -> Snapshot:
        """Meet the checks on some rows if possible: unseen ones, where memorising cannot help."""
        part = copy.copy(self)
        part.cells, part.polish = self.cells.reweighted(self.cells.weights * rows), False
        repaired, _ = part.repair(start, checks)
        return repaired.mixture.snapshots[0] if repaired.meets(checks) else start

    def thresholded(self, start: Snapshot, surprise: np.ndarray, checks: list[Check]) -> Snapshot:
        """Tune the intercepts on unseen scores, then move them no further than the seen ones demand."""
        levels = [check for check in checks if check.on_decisions and not check.compares]
        for unseen in (True, False):
            search = self._search_from(start, [], surprise if unseen else None)
            search.run(self.objective, levels, polish=unseen)
            start = search.directions.snapshot(search.position)
        return start

    def _search_from(self, start: Snapshot, forms: list[Form], surprise: np.ndarray | None = None) -> Search:
        atoms = sorted({atom for form in forms for atom in form.atoms()})
        directions = find_directions(start, self.features, self.device, self.cells, atoms, self.rng)
        if surprise is not None:
            directions.scores += surprise
        return Search(directions, self.cells, self.rng)

    def repair(
        self, start: Snapshot, checks: list[Check], spend_slack: bool = True
    ) -> tuple[Candidate, Search]:
        checks = [check for check in checks if check.on_decisions]
        forms = [form for check in checks for form in check.forms] + [self.objective] * self.polish
        # Slack is worth spending only where the rates are measured too well to be overfitted.
        polish = self.polish or (bool(checks) and self.cells.rows.min() >= _WELL_MEASURED)
        for _ in range(3):
            search = self._search_from(start, forms)
            found = search.run(self.objective, checks, polish=polish and spend_slack)
            start, polish = search.directions.snapshot(search.position), False
            repaired = self.judge([start])
            # The search counts in float32, and only each row's first change of class along a line.
            if not found or repaired.meets(checks):
                break
        return repaired, search

    def _best(self, snapshots: list[Snapshot], checks: list[Check]) -> Snapshot:
        each = [self.judge([snapshot]) for snapshot in snapshots]
        objectives = np.nan_to_num([self.cells.plan.objective.value(one.measured) for one in each], nan=1e3)
        return snapshots[best_index(objectives, [one.excesses(checks) for one in each])]

    def _shrink(
        self, snapshots: list[Snapshot], repaired: Candidate, search: Search, checks: list[Check]
    ) -> Candidate:
        pool: list[Snapshot | np.ndarray] = [*repaired.mixture.snapshots, *snapshots]
        rates = [repaired.measured.rates, *(self.judge([snapshot]).measured.rates for snapshot in snapshots)]
        if self.randomized:
            # Constant rules close any parity gap that is left, in proportion to their weight.
            outputs, size = search.directions.moves.shape[1], len(search.position)
            for label in range(self.cells.n_classes):
                pool.append(
                    1e4 * (np.eye(1, size, label)[0] if outputs > 1 else (2 * label - 1) * np.eye(1, size)[0])
                )
                rates.append(
                    self.cells.from_tallies(self.cells.tally(np.full(len(self.cells.of_row), label))).rates
                )
            pool += [position for position, _ in search.visited]
            rates += [visited for _, visited in search.visited]

        checks = [check for check in checks if check.on_decisions]
        program, by_snapshot, at = Program(self.objective, checks), np.array(rates).T, repaired.measured
        for _ in range(6):  # ratios need their tangents retaken at the mixture
            matrix, constants = program.tangent(at)
            values = matrix @ by_snapshot + constants[:, None]
            values[1:] += 1e-6  # beyond the solver's tolerance
            weights = best_mixture(values, program.variable_matrix())
            at = Measured(by_snapshot @ weights, at.rows)
            if all(check.is_met(at) for check in checks):
                break
        chosen = [pool[at] for at in np.flatnonzero(weights)]
        members = [search.directions.snapshot(one) if isinstance(one, np.ndarray) else one for one in chosen]
        return self.judge(members, weights[weights > 0])

    def _at_operating_point(self, snapshot: Snapshot) -> Snapshot:
        """If the objective names one threshold, as `precision_at_recall(0.8)` does, make `predict` use it."""
        nodes = self.cells.plan.objective.find(Ranking)
        if len(nodes) != 1 or nodes[0].name.endswith("auc"):
            return snapshot
        cut = nodes[0].cuts[0]
        objective, floor = Form({cut.false_positives_per_positive: 1.0}), Form({cut.recall: 1.0})
        if nodes[0].name == "recall_at_precision":
            objective, floor = -1 * floor, cut.spare_precision + Form(constant=cut.target)
        search = self._search_from(snapshot, [])
        search.run(objective, [Check("", 0, [floor], ">=", cut.target)], polish=True)
        return search.directions.snapshot(search.position)
