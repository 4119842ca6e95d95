"""The relaxed problem: minimise row 0 subject to the other rows being at most zero.

Nonlinear parts become variables and extra rows, as in TensorFlow Constrained Optimization.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..._measure.checks import Check, Spread
from ..._measure.forms import Cut, Envelope, Form, Measured, Node, Ranking, Ratio


@dataclass(eq=False)
class Variable(Node):
    """Variable number `index`; with a `target` t, the precision t / (t + variable) that it implies."""

    index: int
    target: float | None = None


class Program:
    """Rows that are linear in the basic rates, in the ratios and in the variables.

    Attributes
    ----------
    rows : list of Form
        The objective, then each check's rows followed by the extra ones that they need.
    owners : list of int
        The user's constraint behind each row; -1 is the objective.
    lows, highs, starts : list of float
        Each variable's range and initial value.
    levels : list of int
        The variables that stand for the middle of a parity's window.
    denominators : dict
        With `ratio_variables`, the variable that stands for the denominator of each (ratio, sign).
    """

    def __init__(self, objective: Form, checks: list[Check], ratio_variables: bool = False) -> None:
        self.rows: list[Form] = []
        self.owners: list[int] = []
        self.lows: list[float] = []
        self.highs: list[float] = []
        self.starts: list[float] = []
        self.levels: list[int] = []
        self.denominators: dict[tuple[Ratio, int], int] = {}
        self._ratio_variables = ratio_variables
        self._relaxed: dict[tuple[Node, int], Form] = {}
        self._add([objective], -1)
        for check in checks:
            margin = Form(constant=check.margin)
            self._add([row + margin for row in self._rows_of(check)], check.owner)

    def _rows_of(self, check: Check) -> list[Form]:
        if not isinstance(check, Spread):
            return [check.sign * (check.forms[0] - Form(constant=check.bound))]
        allowance = Form(constant=check.allowance)
        if len(check.forms) == 2:
            return [check.slope * a - b - allowance for a, b in (check.forms, check.forms[::-1])]
        # One shared level replaces the pairs. Each group's two rows add up to a pair's, margins included.
        self.levels.append(len(self.starts))
        reach = max(0.005, (check.allowance + 1 - check.slope) / 2)  # from the groups' mean
        level, half = reach * self._variable(-1, 1), 0.5 * (allowance + Form(constant=check.margin))
        return [row - half for form in check.forms for row in (check.slope * form - level, level - form)]

    def _add(self, rows: list[Form], owner: int) -> None:
        while rows:
            extra: list[Form] = []
            self.rows += [self._relax(row, extra) for row in rows]
            self.owners += [owner] * len(rows)
            rows = extra

    def _variable(self, low: float = -np.inf, high: float = np.inf, start: float = 0.0) -> Form:
        self.lows.append(low)
        self.highs.append(high)
        self.starts.append(start)
        return Form(nodes=[(1.0, Variable(len(self.starts) - 1))])

    def _relax(self, row: Form, extra: list[Form]) -> Form:
        relaxed = Form(row.linear, [], row.constant)
        for coefficient, node in row.nodes:
            key = (node, 1 if coefficient > 0 else -1)
            if coefficient and key not in self._relaxed:
                self._relaxed[key] = self._stand_in(*key, extra)
            if coefficient:
                relaxed += coefficient * self._relaxed[key]
        return relaxed

    def _stand_in(self, node: Node, sign: int, extra: list[Form]) -> Form:
        """What replaces a node that is pushed down (`sign=1`) or up (`sign=-1`)."""
        if isinstance(node, Envelope):
            if node.sign != sign:
                raise ValueError(
                    "upper_bound may only be minimised or bounded above, and lower_bound only maximised "
                    "or bounded below. The objective is minimised: write 1 - lower_bound(...)."
                )
            level = self._variable()
            extra += [sign * (form - level) for form in node.forms]
            return level
        if isinstance(node, Ranking):
            at_cuts = [self._at_cut(node.name, cut, sign, extra) for cut in node.cuts]
            return 1 / len(at_cuts) * sum(at_cuts, Form())
        if isinstance(node, Ratio) and self._ratio_variables:
            self.denominators[node, sign] = len(self.starts)
            extra.append(sign * (self._variable(0.001, 1 + node.beta**2, 1.0) - node.denominator))
        return Form(nodes=[(1.0, node)])

    def _at_cut(self, name: str, cut: Cut, sign: int, extra: list[Form]) -> Form:
        recall, target = Form({cut.recall: 1.0}), Form(constant=cut.target)
        alarms = Form({cut.false_positives_per_positive: 1.0})
        if name == "roc_auc":
            extra.append(sign * (target - Form({cut.false_positive_rate: 1.0})))
            return recall
        if name == "recall_at_precision":
            extra.append(sign * cut.spare_precision)
            return recall
        if name == "inverse_precision_at_recall":
            extra.append(sign * (target - recall))
            return Form(constant=1.0) + 1 / cut.target * alarms
        extra += [sign * (recall - target), sign * (self._variable(low=0.0) - alarms)]
        return Form(nodes=[(1.0, Variable(len(self.starts) - 1, cut.target))])

    @property
    def constants(self) -> np.ndarray:
        return np.array([row.constant for row in self.rows])

    def nodes(self, kind: type) -> list[tuple[int, float, Node]]:
        """(row, coefficient, node) for the nodes of one kind."""
        return [(at, c, n) for at, row in enumerate(self.rows) for c, n in row.nodes if isinstance(n, kind)]

    def variable_matrix(self) -> sparse.csr_array:
        plain = [
            Form({n.index: c for c, n in row.nodes if isinstance(n, Variable) and n.target is None})
            for row in self.rows
        ]
        return linear_matrix(plain, len(self.starts))

    def tangent(self, at: Measured) -> tuple[sparse.csr_array, np.ndarray]:
        """(matrix, constants) with rows ≈ matrix @ rates + constants + variables, exactly so at `at`."""
        rows = [
            sum((c * _tangent(node, at) for c, node in row.nodes if isinstance(node, Ratio)), row)
            for row in self.rows
        ]
        return linear_matrix(rows, len(at.rates)), np.array([row.constant for row in rows])


def _tangent(node: Ratio, at: Measured) -> Form:
    # With no positive predictions the ratio counts as 0, and its tangent asks for true positives.
    denominator = max(float(node.denominator.value(at)), 1 / at.rows[node.hits])
    ratio = float(node.numerator.value(at)) / denominator
    return Form(constant=ratio) + 1 / denominator * (node.numerator - ratio * node.denominator)


def linear_matrix(forms: list[Form], width: int) -> sparse.csr_array:
    """The forms' coefficients on the basic rates, one row each."""
    columns = np.array([atom for form in forms for atom in form.linear], dtype=np.intp)
    values = np.array([c for form in forms for c in form.linear.values()], dtype=float)
    starts = np.cumsum([0, *(len(form.linear) for form in forms)])
    return sparse.csr_array((values, columns, starts), (len(forms), width))
