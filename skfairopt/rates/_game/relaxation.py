"""The inequalities as tensors: the differentiable proxies and the exact values of its rows, for a batch."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from ..._measure.cells import Cells
from ..._measure.counts import share
from ..._measure.formulas import Custom, Formula, Ratio, linear_matrix
from ..._measure.inequalities import Inequalities, Variable
from .losses import Matrix, Surrogate

_LABEL_FITTING = ("error_rate", "accuracy_rate")


def _constant(values: Any, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    return torch.nn.Buffer(torch.tensor(np.array(values), dtype=dtype), persistent=False)


class Costs(torch.nn.Module):
    """The linear formulas of a relaxation on one set of rows. `totals` are the basic rates' denominators."""

    def __init__(self, formulas: list[Formula], cells: Cells, totals: np.ndarray) -> None:
        super().__init__()
        basic = cells.rules.basic_rates
        shape = (1 + sum(size for size, _ in cells.rules.views), cells.n_slots, cells.n_classes)
        hits = cells.hits.tocoo()
        columns = hits.col + np.array([rate.view for rate in basic])[hits.row] * hits.shape[1]
        rates = sparse.csr_array((1 / totals[hits.row], (hits.row, columns)), (len(basic), np.prod(shape)))
        terms = linear_matrix(formulas, len(basic)).tocoo()

        def surrogate(losses: list[Any]) -> Surrogate:
            costs = {}
            for loss in dict.fromkeys(losses or ["zero_one"]):
                chosen = np.array([one == loss for one in losses], dtype=bool)
                entries = (terms.data[chosen], (terms.row[chosen], terms.col[chosen]))
                costs[loss] = sparse.csr_array(entries, terms.shape) @ rates
            return Surrogate(costs, shape)

        used = [(row, basic[column]) for row, column in zip(terms.row, terms.col, strict=True)]
        self.proxy = surrogate([proxy_of(rate.name, rate.proxy, row == 0) for row, rate in used])
        self.exact = surrogate([rate.loss for _, rate in used])


def proxy_of(name: str, chosen: Any, in_objective: bool) -> Any:
    return chosen or ("cross_entropy" if in_objective and name in _LABEL_FITTING else "softmax")


class Relaxation(torch.nn.Module):
    """Holds a system's trainable variables and thresholds.

    A ratio without a variable follows its tangent at the running means of its numerator and denominator,
    which needs no extra constraint and settles in far fewer steps.
    """

    def __init__(self, system: Inequalities, cells: Cells) -> None:
        super().__init__()
        self.n_rows = len(system.rows)
        self.views = cells.rules.views
        self.thresholds = torch.nn.Parameter(torch.zeros(sum(size for size, _ in self.views)))
        self.variables = torch.nn.Parameter(torch.tensor(system.starts, dtype=torch.float32))
        self.lows, self.highs = (
            _constant(system.lows, torch.float32),
            _constant(system.highs, torch.float32),
        )
        self.constants = _constant(system.constants)
        self.by_variable = Matrix(system.variable_matrix())
        self.anchors = Matrix(_anchors(system, cells)) if system.levels else None
        self.terms: list[tuple[float, Any]] = [(c, node) for _, c, node in system.nodes(Custom)]

        curves: Any = [(row, c, node) for row, c, node in system.nodes(Variable) if node.target]  # type: ignore[attr-defined]
        self.curve_variables = _constant([node.index for _, _, node in curves], torch.long)
        self.curve_targets = _constant([node.target for _, _, node in curves])
        self.by_curve = self._matrix([(row, at, c) for at, (row, c, _) in enumerate(curves)], len(curves))

        uses: Any = [(row, abs(c), (node, 1 if c > 0 else -1)) for row, c, node in system.nodes(Ratio)]
        ratios = {key: at for at, key in enumerate(dict.fromkeys(key for _, _, key in uses))}
        self.by_ratio = self._matrix([(row, ratios[key], c) for row, c, key in uses], len(ratios))
        self.signs = _constant([sign for _, sign in ratios])
        self.ratio_variables = _constant(
            [system.denominators[key] for key in ratios if system.denominators], torch.long
        )
        perfect = cells.from_tallies(cells.tally(cells.labels[cells.of_row]))
        positives = [node.numerator.value(perfect) for node, _ in ratios]
        self.smallest = _constant([max(1e-4, 0.1 * share) for share in positives])
        self.running = torch.nn.Buffer(torch.tensor(np.outer([0.5, 1.0], positives)))
        # Each side of a ratio is signed so that its loss bounds the row from above.
        self.formulas = [
            *system.rows,
            *(sign * node.numerator for node, sign in ratios),
            *(-sign * node.denominator for node, sign in ratios),
        ]

    def _matrix(self, entries: list[tuple[int, int, float]], width: int) -> Matrix:
        rows, columns, values = np.reshape(entries, (-1, 3)).T
        return Matrix(
            sparse.csr_array((values, (rows.astype(int), columns.astype(int))), (self.n_rows, width))
        )

    def project(self) -> None:
        """Keep the variables in range; call it after each step."""
        if len(self.lows):
            self.variables.data.clamp_(self.lows, self.highs)

    def proxies(
        self, costs: Costs, scores: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """Every row's proxy. `scores` is (members, outputs, rows), and `weights` (members, layers, rows)."""
        return self._rows(costs.proxy(self._by_view(scores), slots, weights))

    @torch.no_grad()
    def exact(
        self, costs: Costs, scores: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        sums = costs.exact(self._by_view(scores), slots, weights)
        if len(self.signs) and self.training:
            self.running.lerp_(sums[self.n_rows :].view(2, -1).abs(), 0.1)
        return self._rows(sums)

    def _by_view(self, scores: torch.Tensor) -> torch.Tensor:
        """Scores by class, less each view's threshold. Only their differences matter."""
        if scores.shape[1] == 1:
            scores = torch.nn.functional.pad(scores, (0, 0, 1, 0))
        if not self.views:
            return scores[None]
        blocks = zip(self.thresholds.split([size for size, _ in self.views]), self.views, strict=True)
        shifts = torch.cat([block if free else block - block.mean() for block, (_, free) in blocks])
        return scores - torch.nn.functional.pad(shifts[:, None], (1, 0, 1, 0))[:, None, :, None]

    def _rows(self, sums: torch.Tensor) -> torch.Tensor:
        rows = (sums[: self.n_rows] if len(self.signs) else sums) + self.constants
        variables = self.variables.double() if len(self.lows) else self.variables
        if len(self.signs):
            rows = rows + self.by_ratio(self._ratios(sums[self.n_rows :], variables))
        if len(self.curve_targets):
            rows = rows + self.by_curve(
                self.curve_targets / (self.curve_targets + variables[self.curve_variables])
            )
        if self.anchors is not None:
            variables = variables + self.anchors(rows)
        return rows + self.by_variable(variables) if len(self.lows) else rows

    def _ratios(self, sides: torch.Tensor, variables: torch.Tensor) -> torch.Tensor:
        numerators, denominators = sides.view(2, -1)
        if len(self.ratio_variables):
            return numerators / variables[self.ratio_variables]
        usual = self.running[1].maximum(self.smallest)
        ratio = self.running[0] / usual
        return self.signs * ratio + (numerators + ratio * denominators) / usual


def _anchors(system: Inequalities, cells: Cells) -> sparse.csr_array:
    """From the rows without their levels, each level's origin: the groups' mean, weighted by size.

    A level that had to find the groups by descent would drag every rate along, and oscillate.
    """
    uses = system.variable_matrix().T.tocsr()
    sizes = [min((cells.counts[rate] for rate in row.basic_rates()), default=1) for row in system.rows]
    weighted = uses.multiply(np.array(sizes)).tocsr()
    is_level = np.isin(np.arange(uses.shape[0]), system.levels)
    return weighted.multiply(-share(is_level, weighted.multiply(uses).sum(axis=1))[:, None]).tocsr()
