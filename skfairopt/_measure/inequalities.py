"""The rules as a system: minimise row 0 subject to the other rows being at most zero.

Nonlinear parts become variables and extra rows, as in TensorFlow Constrained Optimization.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .bounds import Bound, Spread
from .cells import Cells
from .formulas import Cut, Envelope, Formula, Measured, Node, Ranking, Ratio, linear_matrix


@dataclass(eq=False)
class Variable(Node):
    """Variable number `index`; with a `target` t, the precision t / (t + variable) that it implies."""

    index: int
    target: float | None = None


class Inequalities:
    """Rows that are linear in the basic rates, in the ratios and in the variables.

    Attributes
    ----------
    rows : list of Formula
        The objective, then each bound's rows followed by the extra ones that they need.
    owners : list of int
        The user's constraint behind each row; -1 is the objective.
    lows, highs, starts : list of float
        Each variable's range and initial value.
    levels : list of int
        The variables that stand for the middle of a parity's window.
    denominators : dict
        With `ratio_variables`, the variable that stands for the denominator of each (ratio, sign).
    """

    def __init__(self, objective: Formula | None, bounds: list[Bound], ratio_variables: bool = False) -> None:
        self.rows: list[Formula] = []
        self.owners: list[int] = []
        self.lows: list[float] = []
        self.highs: list[float] = []
        self.starts: list[float] = []
        self.levels: list[int] = []
        self.denominators: dict[tuple[Ratio, int], int] = {}
        self._ratio_variables = ratio_variables
        self._relaxed: dict[tuple[Node, int], Formula] = {}
        self._add([objective or Formula()], -1)
        for bound in bounds:
            self._add(self._rows_of(bound), bound.owner)

    def _rows_of(self, bound: Bound) -> list[Formula]:
        if not isinstance(bound, Spread):
            return [bound.sign * (bound.formulas[0] - Formula(constant=bound.limit))]
        halves = np.broadcast_to(bound.allowance / 2 + bound.leeway, len(bound.formulas))
        if len(halves) == 2:
            allowance = Formula(constant=halves.sum())
            return [bound.slope * a - b - allowance for a, b in (bound.formulas, bound.formulas[::-1])]
        # One shared level replaces the pairs. Each group's two rows add up to a pair's.
        self.levels.append(len(self.starts))
        reach = max(0.005, (bound.allowance + 1 - bound.slope) / 2)  # from the groups' mean
        level = reach * self._variable(-1, 1)
        return [
            row - Formula(constant=half)
            for one, half in zip(bound.formulas, halves, strict=True)
            for row in (bound.slope * one - level, level - one)
        ]

    def _add(self, rows: list[Formula], owner: int) -> None:
        while rows:
            extra: list[Formula] = []
            self.rows += [self._relax(row, extra) for row in rows]
            self.owners += [owner] * len(rows)
            rows = extra

    def _variable(self, low: float = -np.inf, high: float = np.inf, start: float = 0.0) -> Formula:
        self.lows.append(low)
        self.highs.append(high)
        self.starts.append(start)
        return Formula(nodes=[(1.0, Variable(len(self.starts) - 1))])

    def _relax(self, row: Formula, extra: list[Formula]) -> Formula:
        relaxed = Formula(row.linear, [], row.constant)
        for coefficient, node in row.nodes:
            key = (node, 1 if coefficient > 0 else -1)
            if coefficient and key not in self._relaxed:
                self._relaxed[key] = self._stand_in(*key, extra)
            if coefficient:
                relaxed += coefficient * self._relaxed[key]
        return relaxed

    def _stand_in(self, node: Node, sign: int, extra: list[Formula]) -> Formula:
        """What replaces a node that is pushed down (`sign=1`) or up (`sign=-1`)."""
        if isinstance(node, Envelope):
            if node.sign != sign:
                raise ValueError(
                    "upper_bound may only be minimised or bounded above, and lower_bound only maximised "
                    "or bounded below. The objective is minimised: write 1 - lower_bound(...)."
                )
            level = self._variable()
            extra += [sign * (formula - level) for formula in node.formulas]
            return level
        if isinstance(node, Ranking):
            at_cuts = [self._at_cut(node.name, cut, sign, extra) for cut in node.cuts]
            return 1 / len(at_cuts) * sum(at_cuts, Formula())
        if isinstance(node, Ratio) and self._ratio_variables:
            self.denominators[node, sign] = len(self.starts)
            extra.append(sign * (self._variable(0.001, 1 + node.beta**2, 1.0) - node.denominator))
        return Formula(nodes=[(1.0, node)])

    def _at_cut(self, name: str, cut: Cut, sign: int, extra: list[Formula]) -> Formula:
        recall, target = Formula({cut.recall: 1.0}), Formula(constant=cut.target)
        alarms = Formula({cut.false_positives_per_positive: 1.0})
        if name == "roc_auc":
            extra.append(sign * (target - Formula({cut.false_positive_rate: 1.0})))
            return recall
        if name == "recall_at_precision":
            extra.append(sign * cut.spare_precision)
            return recall
        if name == "inverse_precision_at_recall":
            extra.append(sign * (target - recall))
            return Formula(constant=1.0) + 1 / cut.target * alarms
        extra += [sign * (recall - target), sign * (self._variable(low=0.0) - alarms)]
        return Formula(nodes=[(1.0, Variable(len(self.starts) - 1, cut.target))])

    @property
    def constants(self) -> np.ndarray:
        return np.array([row.constant for row in self.rows])

    def nodes(self, kind: type) -> list[tuple[int, float, Node]]:
        """(row, coefficient, node) for the nodes of one kind."""
        return [(at, c, n) for at, row in enumerate(self.rows) for c, n in row.nodes if isinstance(n, kind)]

    def variable_matrix(self) -> sparse.csr_array:
        plain = [
            Formula({n.index: c for c, n in row.nodes if isinstance(n, Variable) and n.target is None})
            for row in self.rows
        ]
        return linear_matrix(plain, len(self.starts))

    def tangent(self, at: Measured, cells: Cells) -> tuple[sparse.csr_array, np.ndarray]:
        """(matrix, constants) with rows ≈ matrix @ rates + constants + variables, exactly so at `at`."""
        rows = [
            sum((c * _tangent(node, at, cells) for c, node in row.nodes if isinstance(node, Ratio)), row)
            for row in self.rows
        ]
        return linear_matrix(rows, len(at.rates)), np.array([row.constant for row in rows])


def _tangent(node: Ratio, at: Measured, cells: Cells) -> Formula:
    # With no positive predictions the ratio counts as 0, and its tangent asks for true positives.
    denominator = max(float(node.denominator.value(at)), 1 / cells.counts[node.hits])
    ratio = float(node.numerator.value(at)) / denominator
    return Formula(constant=ratio) + 1 / denominator * (node.numerator - ratio * node.denominator)
