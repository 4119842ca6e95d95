"""How far the figures measured on some rows may lie from the population's.

Each share (a basic rate, a precision, an F-score) gets binomial limits for the number of independent rows
that it is worth (Korn and Graubard, 1998). The arms of a sum add in quadrature, allowing for correlation
(the MOVER method; for two groups it is Newcombe's interval).
"""

from typing import Any

import numpy as np
from scipy import sparse, special

from .cells import Cells
from .counts import ARM, TAIL, clopper_pearson, share
from .formulas import Envelope, Formula, Node, Ranking, Ratio, linear_matrix


class Estimates:
    """One classifier's figures with their uncertainty.

    Attributes
    ----------
    measured : Measured
    rows : ndarray
        For each share, the number of independent rows of equal weight that would be as informative.
    counts : ndarray
        For each share, the number of rows in its denominator.
    """

    def __init__(self, cells: Cells, decisions: np.ndarray, probabilities: np.ndarray | None = None) -> None:
        self.measured = cells.measure(decisions, probabilities)
        ratios, n_rates = cells.rules.ratios, len(cells.totals)
        self._positions: dict[Node, int] = {node: n_rates + at for at, node in enumerate(ratios)}
        self._arms: dict[float, np.ndarray] = {}

        # Numerators and denominators, as sums over the columns of `by_row`.
        hits = sparse.hstack([cells.hits, sparse.csr_array(cells.members.shape)], format="csr")
        members = sparse.hstack([sparse.csr_array(cells.hits.shape), cells.members], format="csr")
        above, below = (
            sparse.vstack(
                [own, linear_matrix([getattr(node, side) for node in ratios], n_rates) @ hits], "csr"
            )
            for own, side in ((hits, "numerator"), (members, "denominator"))
        )
        by_row = _by_row(cells, decisions)
        sums = by_row.sum(axis=0)
        totals = below @ sums
        self.values = share(above @ sums, totals)
        self.counts = np.rint((below != 0) @ _by_row(cells, decisions, counting=True).sum(axis=0))

        def kish(moments: sparse.csr_array) -> np.ndarray:
            return np.nan_to_num(share(totals**2, (below @ moments).multiply(below).sum(axis=1)))

        moments = by_row.T @ by_row
        rows = independent = kish(moments)
        if cells.clusters is not None:
            by_cluster = sparse.csr_array(
                (np.ones(len(decisions)), (cells.clusters, np.arange(len(decisions))))
            )
            by_cluster = by_cluster @ by_row
            moments = by_cluster.T @ by_cluster
            independent = kish(moments)
        residuals = above - sparse.diags_array(np.nan_to_num(self.values)) @ below
        influence = sparse.diags_array(np.nan_to_num(share(np.ones(1), totals))) @ residuals
        self.covariance = sparse.csr_array(influence @ moments @ influence.T)

        spread, variance = self.values * (1 - self.values), self.covariance.diagonal()
        worth = share(spread, np.where(spread > 1e-12, variance, 0))
        if cells.clusters is not None:  # a variance from few clusters is itself uncertain
            worth *= (ARM / special.stdtrit(np.maximum(independent - 1, 1), 1 - TAIL)) ** 2
        self.rows = np.minimum(rows, np.where(np.isnan(worth), independent, worth))

    def shares(self, formula: Formula) -> dict[int, float]:
        """The formula's coefficient on each share."""
        found = dict(formula.linear)
        for coefficient, node in formula.nodes:
            if isinstance(node, Ratio):
                found[self._positions[node]] = found.get(self._positions[node], 0.0) + coefficient
        return found

    def shares_within(self, formula: Formula) -> list[int]:
        """Every share that the formula rests on."""
        nested = [at for node in formula.find(Envelope) for part in node.formulas for at in self.shares(part)]
        return [
            *self.shares(formula),
            *nested,
            *(at for n in formula.find(Ranking) for at in n.basic_rates()),
        ]

    def arms(self, formula: Formula, tail: float) -> np.ndarray:
        """How far the population may lie (below, above) the value, each but for a chance of `tail`."""
        shares = self.shares(formula)
        signed = np.reshape([_oriented(c, self._share_arms(tail)[at]) for at, c in shares.items()], (-1, 2))
        if len(shares) > 1:
            correlation = self.correlation([{at: c} for at, c in shares.items()])
            signed = np.sqrt(np.einsum("ia,ij,ja->a", signed, correlation, signed).clip(min=0))[None]
        others = [
            _oriented(c, self._node_arms(n, tail)) for c, n in formula.nodes if not isinstance(n, Ratio)
        ]
        return signed.sum(axis=0) + sum(others)

    def interval(self, formula: Formula, tail: float) -> tuple[float, float]:
        low, high = formula.value(self.measured) + self.arms(formula, tail) * [-1, 1]
        return float(low), float(high)

    def correlation(self, sums: list[dict[int, float]]) -> np.ndarray:
        """Between weighted sums of shares."""
        matrix = linear_matrix([Formula(one) for one in sums], len(self.values))
        covariance = (matrix @ self.covariance @ matrix.T).toarray()
        deviations = np.sqrt(covariance.diagonal().clip(min=0))
        correlation = np.nan_to_num(share(covariance, np.outer(deviations, deviations))).clip(-1, 1)
        np.fill_diagonal(correlation, 1)
        return correlation

    def _share_arms(self, tail: float) -> np.ndarray:
        if tail not in self._arms:
            self._arms[tail] = _binomial_arms(self.values, self.rows, tail).T
        return self._arms[tail]

    def _node_arms(self, node: Node, tail: float) -> np.ndarray:
        value = node.value(self.measured)
        if isinstance(node, Envelope):
            # The greatest is under a limit if the one true greatest is, but any of them may exceed a limit.
            tails = [tail / len(node.formulas), tail][:: node.sign]
            ends = [[self.interval(one, tails[end])[end] for one in node.formulas] for end in (0, 1)]
            return (node.sign * np.max(node.sign * np.array(ends), axis=1) - value) * [-1, 1]
        if isinstance(node, Ranking) and node.name == "roc_auc":
            # Its variance is at most that of a share of the smaller class (Birnbaum and Klose, 1957).
            return _binomial_arms(value, self.rows[list(node.basic_rates())].min(), tail)
        return np.full(2, np.nan)


def _binomial_arms(values: Any, rows: Any, tail: float) -> np.ndarray:
    low, high = clopper_pearson(values, rows, tail)
    inside = np.clip(values, 0, 1)  # a proxy's estimate can stray outside
    return np.array([inside - low, high - inside])


def _oriented(coefficient: float, arms: np.ndarray) -> np.ndarray:
    return abs(coefficient) * (arms if coefficient > 0 else arms[::-1])


def _by_row(cells: Cells, decisions: np.ndarray, counting: bool = False) -> sparse.csr_array:
    """Each row's weight in every (slot, class), and then in every slot."""
    weights = cells.layer_weights().T[..., None]
    weights = (weights != 0) * 1.0 if counting else weights
    slots = cells.slots().T[..., None]
    if decisions.ndim == 1:
        classes, decided = decisions[:, None, None], weights
    else:
        classes, decided = np.arange(cells.n_classes), weights * decisions[:, None]
    n_places = cells.n_slots * cells.n_classes
    columns = np.concatenate([slots * cells.n_classes + classes, n_places + slots], axis=2)
    values = np.concatenate([decided, weights], axis=2)
    starts = np.arange(len(decisions) + 1) * columns[0].size
    return sparse.csr_array(
        (values.ravel(), columns.ravel(), starts), (len(decisions), n_places + cells.n_slots)
    )
