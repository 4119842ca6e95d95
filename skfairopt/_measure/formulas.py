"""What an expression means: its exact value, given the basic rates that it is made of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from .counts import share


@dataclass
class Measured:
    """The basic rates of one classifier, or of several along a leading axis; and its ranking metrics."""

    rates: np.ndarray
    ranking: dict["Ranking", float] = field(default_factory=dict)


class Node:
    """A nonlinear part of a `Formula`."""

    def value(self, measured: Measured) -> np.ndarray:
        raise NotImplementedError

    def range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def basic_rates(self) -> Iterator[int]:
        return (rate for formula in self.children() for rate in formula.basic_rates())

    def children(self) -> list["Formula"]:
        return []


@dataclass
class Formula:
    """constant + Σ coefficient · basic rate + Σ coefficient · node. Basic rates go by their position."""

    linear: dict[int, float] = field(default_factory=dict)
    nodes: list[tuple[float, Node]] = field(default_factory=list)
    constant: float = 0.0

    def __add__(self, other: "Formula") -> "Formula":
        linear = dict(self.linear)
        for rate, coefficient in other.linear.items():
            linear[rate] = linear.get(rate, 0.0) + coefficient
        return Formula(linear, self.nodes + other.nodes, self.constant + other.constant)

    def __sub__(self, other: "Formula") -> "Formula":
        return self + -1 * other

    def __rmul__(self, factor: float) -> "Formula":
        linear = {rate: factor * coefficient for rate, coefficient in self.linear.items()}
        return Formula(linear, [(factor * c, node) for c, node in self.nodes], factor * self.constant)

    def value(self, measured: Measured) -> np.ndarray:
        total = np.full(measured.rates.shape[:-1], self.constant)
        for rate, coefficient in self.linear.items():
            total += coefficient * measured.rates[..., rate]
        for coefficient, node in self.nodes:
            total += coefficient * node.value(measured)
        return total

    def range(self) -> tuple[float, float]:
        """No classifier's value lies outside these ends."""
        parts = [(c, (0.0, 1.0)) for c in self.linear.values()] + [
            (c, node.range()) for c, node in self.nodes
        ]
        ends = [sorted([c * low, c * high]) for c, (low, high) in parts if c]
        return self.constant + sum(end[0] for end in ends), self.constant + sum(end[1] for end in ends)

    def basic_rates(self) -> Iterator[int]:
        yield from self.linear
        for _, node in self.nodes:
            yield from node.basic_rates()

    def find(self, kind: type) -> list[Any]:
        """The nodes of some kind, at any depth."""
        found: list[Any] = [node for _, node in self.nodes if isinstance(node, kind)]
        return found + [
            deep for _, node in self.nodes for part in node.children() for deep in part.find(kind)
        ]


def linear_matrix(formulas: list[Formula], width: int) -> sparse.csr_array:
    """The formulas' coefficients on the basic rates, one row each."""
    columns = np.array([rate for formula in formulas for rate in formula.linear], dtype=np.intp)
    values = np.array([c for formula in formulas for c in formula.linear.values()], dtype=float)
    starts = np.cumsum([0, *(len(formula.linear) for formula in formulas)])
    return sparse.csr_array((values, columns, starts), (len(formulas), width))


@dataclass(eq=False)
class Ratio(Node):
    """An F-score, from the proportions of true positives, false positives and false negatives."""

    hits: int
    false_alarms: int
    misses: int
    beta: float

    @property
    def numerator(self) -> Formula:
        return Formula({self.hits: 1 + self.beta**2})

    @property
    def denominator(self) -> Formula:
        return self.numerator + Formula({self.false_alarms: 1.0, self.misses: self.beta**2})

    def value(self, measured: Measured) -> np.ndarray:
        denominator = self.denominator.value(measured)
        return share(self.numerator.value(measured), np.where(denominator > 1e-12, denominator, 0))

    def children(self) -> list[Formula]:
        return [self.denominator]


@dataclass(eq=False)
class Envelope(Node):
    """The greatest (`sign=1`) or least (`sign=-1`) of several formulas."""

    sign: int
    formulas: list[Formula]

    def value(self, measured: Measured) -> np.ndarray:
        return self.sign * np.max([self.sign * formula.value(measured) for formula in self.formulas], axis=0)

    def range(self) -> tuple[float, float]:
        ends = np.array([formula.range() for formula in self.formulas])
        return ends.min(), ends.max()

    def children(self) -> list[Formula]:
        return self.formulas


@dataclass(frozen=True)
class Cut:
    """The basic rates at one threshold, and the target that the threshold aims at."""

    target: float
    recall: int
    false_positive_rate: int
    false_positives_per_positive: int

    @property
    def spare_precision(self) -> Formula:
        """Above zero where precision exceeds the target."""
        return Formula({self.recall: 1 - self.target, self.false_positives_per_positive: -self.target})


@dataclass(eq=False)
class Ranking(Node):
    """A metric of the scores' order. Training follows it at the `cuts`; sorting gives its exact value."""

    name: str
    cuts: list[Cut]

    def value(self, measured: Measured) -> np.ndarray:
        return np.full(measured.rates.shape[:-1], measured.ranking[self])

    def range(self) -> tuple[float, float]:
        return (1.0, np.inf) if self.name.startswith("inverse") else (0.0, 1.0)

    def basic_rates(self) -> Iterator[int]:
        yield from (self.cuts[0].recall, self.cuts[0].false_positive_rate)

    def of_scores(self, scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> float:
        """`positive` and `negative` are each row's weight under that label."""
        order = np.argsort(-scores)
        last_of_tie = np.append(np.diff(scores[order]) != 0, True)[: len(order)]
        hits, alarms = (np.cumsum(weights[order])[last_of_tie] for weights in (positive, negative))
        if not len(hits) or not hits[-1]:
            return np.nan
        recall, precision, target = hits / hits[-1], hits / (hits + alarms), self.cuts[0].target
        if self.name == "roc_auc":
            return float(np.trapezoid(np.append(0, recall), np.append(0, share(alarms, alarms[-1]))))
        if self.name == "pr_auc":
            return float(np.diff(recall, prepend=0) @ precision)
        if self.name == "recall_at_precision":
            return float(recall[precision >= target].max(initial=0))
        best = float(precision[recall >= target].max())
        return best if self.name == "precision_at_recall" else 1 / best


@dataclass(eq=False)
class Custom(Node):
    """A user's differentiable term. It steers training, and counts as zero when classifiers are compared."""

    function: Callable[..., Any]

    def value(self, measured: Measured) -> np.ndarray:
        return np.zeros(measured.rates.shape[:-1])
