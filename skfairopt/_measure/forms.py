"""What an expression means: its exact value and interval, given the basic rates that it is made of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .counts import clopper_pearson, share


@dataclass
class Measured:
    """The basic rates of one classifier, or of several along a leading axis.

    `rows` counts each rate's rows, allowing for weights. `ranking` has the value of each ranking metric.
    """

    rates: np.ndarray
    rows: np.ndarray
    ranking: dict["Ranking", float] = field(default_factory=dict)


class Node:
    """A nonlinear part of a `Form`."""

    def value(self, measured: Measured) -> np.ndarray:
        raise NotImplementedError

    def interval(self, measured: Measured, tail: float) -> tuple[float, float]:
        """Limits for the population value, each of which fails with a chance of at most `tail`."""
        return np.nan, np.nan

    def atoms(self) -> Iterator[int]:
        return iter(())

    def children(self) -> list["Form"]:
        return []


@dataclass
class Form:
    """constant + Σ coefficient · basic rate + Σ coefficient · node. Basic rates go by their position."""

    linear: dict[int, float] = field(default_factory=dict)
    nodes: list[tuple[float, Node]] = field(default_factory=list)
    constant: float = 0.0

    def __add__(self, other: "Form") -> "Form":
        linear = dict(self.linear)
        for atom, coefficient in other.linear.items():
            linear[atom] = linear.get(atom, 0.0) + coefficient
        return Form(linear, self.nodes + other.nodes, self.constant + other.constant)

    def __sub__(self, other: "Form") -> "Form":
        return self + -1 * other

    def __rmul__(self, factor: float) -> "Form":
        linear = {atom: factor * coefficient for atom, coefficient in self.linear.items()}
        return Form(linear, [(factor * c, node) for c, node in self.nodes], factor * self.constant)

    def value(self, measured: Measured) -> np.ndarray:
        total = np.full(measured.rates.shape[:-1], self.constant)
        for atom, coefficient in self.linear.items():
            total += coefficient * measured.rates[..., atom]
        for coefficient, node in self.nodes:
            total += coefficient * node.value(measured)
        return total

    def interval(self, measured: Measured, tail: float) -> tuple[float, float]:
        """By the union bound: the parts share `tail` equally."""
        tail /= max(1, len(self.linear) + len(self.nodes))
        parts = [(c, node.interval(measured, tail)) for c, node in self.nodes]
        for atom, c in self.linear.items():
            low, high = clopper_pearson(measured.rates[atom], measured.rows[atom], tail)
            parts.append((c, (float(low), float(high))))
        ends = np.sort([[c * low, c * high] for c, (low, high) in parts] or [[0, 0]], axis=1).sum(axis=0)
        return self.constant + ends[0], self.constant + ends[1]

    def atoms(self) -> Iterator[int]:
        yield from self.linear
        for _, node in self.nodes:
            yield from node.atoms()

    def find(self, kind: type) -> list[Any]:
        """The nodes of some kind, at any depth."""
        found: list[Any] = [node for _, node in self.nodes if isinstance(node, kind)]
        return found + [
            deep for _, node in self.nodes for form in node.children() for deep in form.find(kind)
        ]


@dataclass(eq=False)
class Ratio(Node):
    """An F-score, from the proportions of true positives, false positives and false negatives."""

    hits: int
    false_alarms: int
    misses: int
    beta: float

    @property
    def numerator(self) -> Form:
        return Form({self.hits: 1 + self.beta**2})

    @property
    def denominator(self) -> Form:
        return self.numerator + Form({self.false_alarms: 1.0, self.misses: self.beta**2})

    def value(self, measured: Measured) -> np.ndarray:
        denominator = self.denominator.value(measured)
        return share(self.numerator.value(measured), np.where(denominator > 1e-12, denominator, 0))

    def interval(self, measured: Measured, tail: float) -> tuple[float, float]:
        """Precision and recall are binomial given their denominators, and the score rises with both."""
        hits = measured.rates[self.hits]
        totals = hits + measured.rates[[self.false_alarms, self.misses]]
        rows = np.nan_to_num(totals * measured.rows[self.hits])
        limits = np.array(clopper_pearson(share(hits, totals), rows, tail / 2 if self.beta else tail))
        precision, recall = limits.T
        square = self.beta**2
        scores = (
            share((1 + square) * precision * recall, square * precision + recall) if square else precision
        )
        low, high = np.nan_to_num(scores)
        return low, high

    def atoms(self) -> Iterator[int]:
        yield self.hits


@dataclass(eq=False)
class Envelope(Node):
    """The greatest (`sign=1`) or least (`sign=-1`) of several forms."""

    sign: int
    forms: list[Form]

    def value(self, measured: Measured) -> np.ndarray:
        return self.sign * np.max([self.sign * form.value(measured) for form in self.forms], axis=0)

    def interval(self, measured: Measured, tail: float) -> tuple[float, float]:
        limits = np.array([form.interval(measured, tail / len(self.forms)) for form in self.forms])
        low, high = self.sign * (self.sign * limits).max(axis=0)
        return low, high

    def atoms(self) -> Iterator[int]:
        return (atom for form in self.forms for atom in form.atoms())

    def children(self) -> list[Form]:
        return self.forms


@dataclass(frozen=True)
class Cut:
    """The basic rates at one threshold, and the target that the threshold aims at."""

    target: float
    recall: int
    false_positive_rate: int
    false_positives_per_positive: int

    @property
    def spare_precision(self) -> Form:
        """Above zero where precision exceeds the target."""
        return Form({self.recall: 1 - self.target, self.false_positives_per_positive: -self.target})


@dataclass(eq=False)
class Ranking(Node):
    """A metric of the scores' order. Training follows it at the `cuts`; sorting gives its exact value."""

    name: str
    cuts: list[Cut]

    def value(self, measured: Measured) -> np.ndarray:
        return np.full(measured.rates.shape[:-1], measured.ranking[self])

    def interval(self, measured: Measured, tail: float) -> tuple[float, float]:
        if self.name != "roc_auc":
            return np.nan, np.nan
        # Hoeffding's bound for a two-sample U-statistic.
        rows = max(1e-9, measured.rows[[self.cuts[0].recall, self.cuts[0].false_positive_rate]].min())
        width = np.sqrt(-np.log(tail) / (2 * rows))
        return max(0.0, measured.ranking[self] - width), min(1.0, measured.ranking[self] + width)

    def atoms(self) -> Iterator[int]:
        yield from (self.cuts[0].recall, self.cuts[0].false_positive_rate)

    def of_scores(self, scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
        order = np.argsort(-scores)
        last_of_tie = np.append(np.diff(scores[order]) != 0, True)[: len(order)]
        hits = np.cumsum((weights * positive)[order])[last_of_tie]
        alarms = np.cumsum((weights * ~positive)[order])[last_of_tie]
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
