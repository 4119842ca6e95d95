"""The rates as tensors, for people who write their own PyTorch loop."""

from typing import Any, NamedTuple

import numpy as np
import torch

from ..._core.storage import public
from ..._data.groups import Sensitive
from ..._data.table import Table
from ..._data.targets import fit_labels, read_weights
from ..._measure.cells import Cells, compile_rules
from ..._measure.inequalities import Inequalities
from ..._measure.sample import Sample, read_sample
from .relaxation import Costs, Relaxation

_LEAST_DENOMINATOR = 0.001


class Values(NamedTuple):
    """The objective, a scalar, and the constraints, a vector that is positive where violated."""

    objective: torch.Tensor
    constraints: torch.Tensor


@public("skfairopt.rates")
class RateData(torch.nn.Module):
    """Rows on which a `RateProblem` is evaluated. `RateProblem.on` makes these."""

    def __init__(self, cells: Cells, costs: Costs) -> None:
        super().__init__()
        self.costs, self.n_classes = costs, cells.n_classes
        self.slots = torch.nn.Buffer(torch.as_tensor(cells.slots()), persistent=False)
        self.weights = torch.nn.Buffer(torch.as_tensor(cells.layer_weights()), persistent=False)

    def forward(
        self, scores: torch.Tensor, rows: Any
    ) -> tuple[Costs, torch.Tensor, torch.Tensor, torch.Tensor]:
        rows = slice(None) if rows is None else rows
        slots, scores = self.slots[:, rows], torch.as_tensor(scores)
        size = slots.shape[1]
        shapes = [(size, self.n_classes)] + [(size,), (size, 1)] * (self.n_classes == 2)
        if scores.shape not in shapes:
            raise ValueError(f"scores must have one of the shapes {shapes}; got {tuple(scores.shape)}.")
        scaled = self.weights[:, rows] * (self.slots.shape[1] / size)
        return self.costs, scores.reshape(size, -1).T[None], slots, scaled[None]


@public("skfairopt.rates")
class RateProblem(torch.nn.Module):
    """An objective and constraints, compiled for some rows.

    Nonlinear expressions add variables and thresholds, which are this module's parameters: optimise them
    with the model's. They also add constraints, each just after the one that needs it.

    Parameters
    ----------
    objective : Expression or None
        None is the error rate.
    constraints : constraint, list of them or None
    X : data frame or array, optional
        Needed only for the columns that the expressions name.
    y : labels
    sample_weight, sensitive_columns, sensitive_features, pos_label : optional
        As for `RateConstrainedClassifier`.
    ratios : {"variable", "tangent"}, default="variable"
        Give each ratio's denominator a variable and a constraint, or follow the ratio's running tangent
        as the estimator does.

    Attributes
    ----------
    n_constraints : int
    classes : ndarray
        The order of the scores' columns. A single score is the logit of the second of two classes.
    """

    def __init__(
        self,
        objective: Any,
        constraints: Any = None,
        *,
        y: Any,
        X: Any = None,
        sample_weight: Any = None,
        sensitive_columns: Any = None,
        sensitive_features: Any = None,
        pos_label: Any = None,
        ratios: str = "variable",
    ) -> None:
        super().__init__()
        if ratios not in ("variable", "tangent"):
            raise ValueError(f"ratios must be 'variable' or 'tangent'; got {ratios!r}.")
        table, self._sensitive_columns = _table(X, y), sensitive_columns
        self.classes, labels = fit_labels(y, len(table))
        sensitive = Sensitive(table, sensitive_columns, sensitive_features, y)
        sample = Sample(table, self.classes, labels, read_weights(sample_weight, len(table)), sensitive, True)
        cells = compile_rules(objective, constraints, sample, pos_label)
        self._rules = cells.rules
        cells.refuse_empty_rates()
        self.relaxation = Relaxation(
            Inequalities(self._rules.objective, self._rules.bounds, ratios == "variable"), cells
        )
        self.data = RateData(cells, Costs(self.relaxation.formulas, cells, cells.totals))
        self.n_constraints = self.relaxation.n_rows - 1
        self._seen_weight, self._seen_rows = np.zeros(len(cells.totals)), 0

    def on(
        self,
        *,
        y: Any,
        X: Any = None,
        sample_weight: Any = None,
        sensitive_features: Any = None,
        running: bool = False,
    ) -> RateData:
        """Other rows for the same problem: a second data set, or with `running` the next batch of a stream.

        A stream's denominators are the means over all its batches so far, floored at 0.001.
        """
        table = _table(X, y)
        columns = self._sensitive_columns
        sample = read_sample(
            table,
            y,
            self.classes,
            sensitive_columns=columns,
            sensitive_features=sensitive_features,
            sample_weight=sample_weight,
        )
        if running and sample_weight is not None:
            sample.weights = np.asarray(sample_weight, dtype=float)  # batches must share one scale
        cells = Cells(self._rules, sample)
        if running:
            self._seen_weight, self._seen_rows = (
                self._seen_weight + cells.totals,
                self._seen_rows + len(table),
            )
            totals = np.maximum(self._seen_weight / self._seen_rows, _LEAST_DENOMINATOR) * len(table)
        else:
            cells.refuse_empty_rates()
            totals = cells.totals
        return RateData(cells, Costs(self.relaxation.formulas, cells, totals)).to(self.data.slots.device)

    def proxies(
        self, scores: torch.Tensor, rows: Any = None, *, data: RateData | None = None, module: Any = None
    ) -> Values:
        """The differentiable stand-ins, for the model to descend.

        `scores` are the logits of `rows`, a uniformly drawn batch of positions (by default all the rows) in
        `data` (by default the problem's own). `module` is passed on to any `Term`.
        """
        self.relaxation.project()
        values = self.relaxation.proxies(*(data or self.data)(scores, rows)).to(scores.dtype)
        terms = sum(
            c * term.function(module, scores.reshape(len(scores), -1)) for c, term in self.relaxation.terms
        )
        return Values(values[0] + terms, values[1:])

    def exact(self, scores: torch.Tensor, rows: Any = None, *, data: RateData | None = None) -> Values:
        """The exact values, for the multipliers to ascend and the selectors. Tied scores share equally."""
        self.relaxation.project()
        values = self.relaxation.exact(*(data or self.data)(scores, rows))
        return Values(values[0], values[1:])


def _table(X: Any, y: Any) -> Table:
    return Table(np.zeros((len(y), 1)) if X is None else X, allow_nd=True)
