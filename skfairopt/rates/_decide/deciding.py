"""The final step: from a trained network to a rule that meets the bounds on unseen and on training rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from ..._measure.bounds import Bound
from ..._measure.cells import Cells
from ..._measure.constancy import is_nearly_constant
from ..._measure.formulas import Custom, Formula, Measured, Ranking
from ..._measure.rules import Rules
from ..._training.features import as_tensor
from .._game.training import Trained
from .._inputs import Inputs
from .directions import find_directions
from .members import EnsembleMembers, members_of
from .outcome import Outcome, Scored
from .risk import Calibration
from .search import Demand, View, search
from .selectors import best_index

TOLERATED = 1.0  # standard errors by which unseen scores may miss a bound


class Decider:
    """Adjusts one of a run's snapshots, judging by the rows that have weight in `cells`.

    With no unseen rows, as when a user's module is given them all, the seen ones stand in.
    """

    def __init__(self, trained: Trained, inputs: Inputs, cells: Cells, best_ranked: bool, seed: int) -> None:
        self.trained, self.inputs, self.cells = trained, inputs, cells
        self.rng = np.random.default_rng([seed, 2])
        skips = ~trained.learns & (cells.weights > 0)[:, None]
        self.has_unseen = bool(skips.any())
        skips = skips if self.has_unseen else trained.learns
        self.unseen_cells = cells.reweighted(cells.weights * skips.any(axis=1))
        self._shares = as_tensor((skips / skips.sum(axis=1, keepdims=True).clip(min=1)).T)
        self.objective, self.bounds = _goal(cells.rules)

        self.members = members_of(trained.modules[self._best_ranked() if best_ranked else -1])
        self._single_score = self.members.outputs(inputs.learned[:2])[0].shape[1] == 1
        self.directions = find_directions(self.members, inputs.learned, trained.learns, cells, self.rng)
        self.unseen = View(
            self.unseen_cells, *self.members.mean_outputs(inputs.learned, self._shares, self.directions)
        )
        if (
            len(self.unseen.directions) == 1
            and inputs.base is not None
            and isinstance(self.members, EnsembleMembers)
        ):
            # If only labels tell the rows apart, the best rule is a threshold on the best estimate of risk.
            blend = Calibration.fit(inputs.base, self.unseen.scores, self.unseen_cells)
            self.members.blend(blend.on_base, blend.on_scores, blend.offset_by_output)
            self.unseen.scores = blend.logits(inputs.base, self.unseen.scores)
        # The game can shrink the scores, and a module can inflate them. The search counts in logits.
        self._to_logits = float(
            np.clip(Calibration.fit(None, self.unseen.scores, self.unseen_cells).on_scores, 0.05, 20)
        )
        self.unseen.scores *= self._to_logits
        self.start = np.zeros((cells.n_classes, len(self.unseen.directions)))

    @cached_property
    def seen(self) -> View:
        equal = torch.full_like(self._shares, 1 / len(self._shares))
        scores, directions = self.members.mean_outputs(self.inputs.deployed, equal, self.directions)
        return View(self.cells, scores * self._to_logits, directions)

    @cached_property
    def snapshots(self) -> list[Scored]:
        """The run's snapshots as they are."""
        each = [members_of(module) for module in self.trained.modules]
        return [
            Scored(one.snapshot(), one.mean_outputs(self.inputs.learned, self._shares)[0]) for one in each
        ]

    def _best_ranked(self) -> int:
        figures = [self.outcome([one]).unseen.measured for one in self.snapshots]
        objectives = np.nan_to_num([self.cells.rules.objective.value(one) for one in figures], nan=1e3)
        excesses = [[bound.excess(one) for bound in self.cells.rules.bounds] for one in figures]
        return best_index(objectives, np.nan_to_num(excesses, nan=1.0))

    def scored(self, amounts: np.ndarray) -> Scored:
        by_output = np.diff(amounts, axis=0) if self._single_score else amounts
        on_hidden, on_inputs, offset = (
            part @ as_tensor(by_output.T / self._to_logits) for part in self.directions
        )
        return Scored(
            self.members.snapshot((on_hidden, on_inputs, offset)),
            self.unseen.at(amounts) / self._to_logits,
            amounts,
        )

    def outcome(
        self, members: list[Scored], weights: np.ndarray | None = None, randomized: bool = False
    ) -> Outcome:
        weights = np.ones(1) if weights is None else weights
        return Outcome(members, weights, randomized, self.inputs, self.cells, self.unseen_cells)

    def decide(self, margin: float, on_seen: bool = True) -> Outcome:
        """Meet the bounds on the unseen scores, and if `on_seen` on those of `predict` too.

        The least that will do is to miss by no more than chance on the unseen scores. The margin shrinks
        towards that while it costs too much, leaves a constant or cannot be kept beside the seen rows.
        """
        if self.objective is self.cells.rules.error and not self.bounds:
            return self.outcome([self.scored(self.start)])
        least = self._search(self.start, -TOLERATED, on_seen)
        for tried in dict.fromkeys([margin, 0.75 * margin, 0.5 * margin, 0.0] if self.bounds else []):
            amounts = self._search(least, tried, on_seen)
            affordable = self.is_affordable(self.unseen.measure(amounts), self.unseen.measure(least))
            if affordable and (self._is_useful(amounts, on_seen) or not self._is_useful(least, on_seen)):
                return self._verified(amounts, tried, on_seen)
        return self._verified(least, -TOLERATED, on_seen)

    def demands(self, margin: float, on_seen: bool) -> list[Demand]:
        unseen = Demand(self.unseen, self.bounds, margin)
        if not on_seen or not self.bounds:
            return [unseen]
        return [Demand(self.seen, self.bounds, max(0, margin) * self.inputs.seen_may_be_honest), unseen]

    def _search(self, start: np.ndarray, margin: float, on_seen: bool) -> np.ndarray:
        return search(self.objective, self.demands(margin, on_seen), start, self.rng)

    def is_affordable(self, rule: Measured, cheaper: Measured) -> bool:
        """Whether a rule keeps enough of a cheaper one's lead over a constant, if possible an allowed one."""
        cells = self.unseen_cells
        each = cells.from_tallies(np.kron(cells.slot_weights, np.eye(cells.n_classes)))
        costs, least = self.objective.value(each), self.objective.value(cheaper)
        allowed = np.all([bound.excess(each) <= 0 for bound in self.bounds], axis=0) & ~np.isnan(costs)
        constant = costs.min(initial=np.inf, where=allowed if allowed.any() else costs > least)
        # Any comparison of groups gains room if the model is made worse, so there less may be spent.
        share = 1 / 3 if any(map(cells.rules.compares_groups, self.bounds)) else 2 / 3
        return bool(self.objective.value(rule) - least <= share * max(0, constant - least))

    def constants(self) -> list[np.ndarray]:
        """The amounts under which each class is always the decision."""
        return [1e4 * np.outer(row, np.eye(1, self.start.shape[1])) for row in np.eye(len(self.start))]

    def _is_useful(self, amounts: np.ndarray, on_seen: bool) -> bool:
        view = self.seen if on_seen else self.unseen
        measured = view.measure(amounts)
        met = all(bound.is_met(measured) for bound in self.cells.rules.bounds if bound.on_decisions)
        return met and not is_nearly_constant(view.at(amounts).argmax(axis=0), view.cells)

    def _verified(self, amounts: np.ndarray, margin: float, on_seen: bool) -> Outcome:
        """The search rounds differently from `predict`. If that matters, it goes on from the true scores."""
        outcome = replace(self.outcome([self.scored(amounts)]), margin=margin)
        if on_seen and outcome.missed() and self._is_useful(amounts, on_seen):
            self.seen.scores = self.seen.scores + (
                outcome.scores[0] * self._to_logits - self.seen.at(amounts)
            )
            outcome = replace(outcome, members=[self.scored(self._search(amounts, margin, on_seen))])
        return outcome

    def unconstrained(self, outcome: Outcome) -> np.ndarray:
        """The decisions that the outcome's estimate of risk would give without the bounds."""
        view = View(self.unseen_cells, outcome.unseen_risk, self.unseen.directions[:1])
        return view.at(search(self.objective, [Demand(view, [], 0.0)], self.start[:, :1], self.rng)).argmax(
            axis=0
        )


def _goal(rules: Rules) -> tuple[Formula, list[Bound]]:
    """What moving the boundary can serve. An objective that names one threshold puts `predict` there."""
    bounds, nodes = [bound for bound in rules.bounds if bound.on_decisions], rules.objective.find(Ranking)
    if len(nodes) != 1 or nodes[0].name.endswith("auc"):
        return rules.error if nodes or rules.objective.find(Custom) else rules.objective, bounds
    cut = nodes[0].cuts[0]
    objective, floor = Formula({cut.false_positives_per_positive: 1.0}), Formula({cut.recall: 1.0})
    if nodes[0].name == "recall_at_precision":
        objective, floor = -1 * floor, cut.spare_precision + Formula(constant=cut.target)
    return objective, [*bounds, Bound("", len(rules.constraints), [floor], ">=", cut.target)]
