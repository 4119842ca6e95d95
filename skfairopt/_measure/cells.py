"""Rows that no rate tells apart form a cell. Every basic rate is then linear in the cells' counts."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from .basic_rates import DEFINITIONS, BasicRate, Condition
from .counts import share, tally
from .formulas import Measured, Ranking
from .rules import Rules
from .sample import Sample

# The amounts that multiply a row's weight, and the split and side of a soft label that does too.
Layer = tuple[tuple[Condition, ...], tuple[int, bool] | None]


class Cells:
    """The rules' basic rates on some rows: those that they were compiled for, or those of another `sample`.

    A rate may scale the rows' weights: by money, by partial membership or by a soft label. Each such scaling
    is a *layer*, with its own counts. A *slot* is a cell in a layer; the first layer scales nothing.

    Attributes
    ----------
    of_row : ndarray
        Each row's cell.
    scales : ndarray (layers after the first, rows)
    hits : sparse (basic rates, slots × classes)
        Which decisions in which slots count towards each rate.
    members : sparse (basic rates, slots)
        Which slots make up each rate's denominator.
    """

    def __init__(self, rules: Rules, sample: Sample | None = None) -> None:
        self._readings = rules.readings if sample is None else [split.read(sample) for split in rules.splits]
        sample = rules.sample if sample is None else sample
        self.rules, self.n_classes, self.clusters = rules, len(sample.classes), sample.clusters
        self.of_row = pd.factorize(sample.labels, sort=True)[0]
        for codes in (reading.values + 1 for reading in self._readings if not reading.is_amount):
            self.of_row = pd.factorize(self.of_row * (codes.max() + 1) + codes, sort=True)[0]
        self.size = int(self.of_row.max()) + 1
        self._examples = np.empty(self.size, dtype=np.intp)
        self._examples[self.of_row] = np.arange(len(sample))
        self.labels = sample.labels[self._examples]

        self._layers: dict[Layer, int] = {((), None): 0}
        hits, members = zip(*map(self._columns, rules.basic_rates), strict=True)
        self.scales = np.reshape([self._scale(layer) for layer in self._layers][1:], (-1, len(sample)))
        self.n_slots = len(self._layers) * self.size
        self.hits = _indicator(hits, self.n_slots * self.n_classes)
        self.members = _indicator(members, self.n_slots)
        self._weigh(sample.weights)

    def _weigh(self, weights: np.ndarray) -> None:
        self.weights = weights
        by_layer = self.layer_weights()
        self.slot_weights = np.concatenate([np.bincount(self.of_row, w, self.size) for w in by_layer])
        self.totals = self.members @ self.slot_weights
        self.counts = self.members @ np.concatenate(
            [np.bincount(self.of_row, w != 0, self.size) for w in by_layer]
        )

    def slots(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Shape (layers, rows)."""
        return self.of_row[rows] + np.arange(0, self.n_slots, self.size)[:, None]

    def layer_weights(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Shape (layers, rows)."""
        weights = self.weights[rows][None]
        return np.vstack([weights, weights * self.scales[:, rows]]) if len(self.scales) else weights

    def reweighted(self, weights: np.ndarray) -> Self:
        """The same cells under other weights. A weight of zero leaves a row out."""
        other = copy.copy(self)
        other._weigh(weights)
        return other

    def _scale(self, layer: Layer) -> np.ndarray:
        amounts, soft = layer
        scale = np.ones(len(self.of_row))
        for position, keys in amounts:
            scale *= self._readings[position].select(keys)
        if soft is not None:
            chances = self._readings[soft[0]].values
            scale *= chances if soft[1] else 1 - chances
        return scale

    def _selected(self, rate: BasicRate) -> tuple[np.ndarray, tuple[Condition, ...]]:
        """The rate's cells, and the amounts that scale their rows."""
        chosen, amounts = np.ones(self.size, dtype=bool), []
        for position, keys in [*rate.conditions, *([] if rate.weight is None else [(rate.weight, None)])]:
            if self._readings[position].is_amount:
                amounts.append((position, keys))
            else:
                chosen &= self._readings[position].select(keys, self._examples)
        return np.flatnonzero(chosen), tuple(amounts)

    def _columns(self, rate: BasicRate) -> tuple[np.ndarray, np.ndarray]:
        decision, numerator, denominator = DEFINITIONS[rate.name]
        positive = np.isin(np.arange(self.n_classes), rate.positive)
        classes = {"positive": positive, "negative": ~positive, "any": np.ones_like(positive)}
        cells, amounts = self._selected(rate)
        truth = (
            self.labels if rate.reference is None else self._readings[rate.reference].values[self._examples]
        )
        parts: list[tuple[Layer, np.ndarray]] = [((amounts, None), truth[cells])]
        if rate.labels is not None:  # each row counts under both labels, in proportion to their chances
            parts = [((amounts, (rate.labels, bool(positive[k]))), np.full(len(cells), k)) for k in (0, 1)]
        hits, members = [], []
        for layer, labels in parts:
            slots = self._layers.setdefault(layer, len(self._layers)) * self.size + cells
            counted = classes[numerator][labels]
            if decision in classes:
                hits.append(
                    (slots[counted, None] * self.n_classes + np.flatnonzero(classes[decision])).ravel()
                )
            else:
                at, decided = np.nonzero(
                    (labels[:, None] == np.arange(self.n_classes)) == (decision == "right")
                )
                hits.append(slots[at] * self.n_classes + decided)
            members.append(slots[classes[denominator][labels]])
        return np.concatenate(hits), np.concatenate(members)

    def greatest(self, by_rate: np.ndarray) -> np.ndarray:
        """For each cell, the greatest value among the rates that it is part of."""
        found = np.zeros(self.size)
        np.maximum.at(found, self.members.indices % self.size, by_rate.repeat(np.diff(self.members.indptr)))
        return found

    def tally(self, decisions: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The weight of each (slot, class), from the `rows`' classes or chances."""
        of_row = self.of_row[rows]
        return np.ravel(
            [tally(of_row, decisions, w, self.size, self.n_classes) for w in self.layer_weights(rows)]
        )

    def from_tallies(self, tallies: np.ndarray) -> Measured:
        """The rates of one tally, or of several along a leading axis."""
        return Measured(share((self.hits @ tallies.T).T, self.totals))

    def measure(self, decisions: np.ndarray, probabilities: np.ndarray | None = None) -> Measured:
        """The rates of decisions (classes, or their chances), and the ranking metrics of `probabilities`."""
        measured = self.from_tallies(self.tally(decisions))
        for node in self.rules.rankings:
            if probabilities is None:
                raise ValueError(f"{node.name} ranks rows, so it needs scores and not just predictions.")
            measured.ranking[node] = self._rank(node, probabilities)
        return measured

    def _rank(self, node: Ranking, probabilities: np.ndarray) -> float:
        cut, by_layer = node.cuts[0], self.layer_weights()
        positive, negative = (
            (self.members[[rate]].toarray().reshape(-1, self.size)[:, self.of_row] * by_layer).sum(axis=0)
            for rate in (cut.recall, cut.false_positive_rate)
        )
        rows = (positive != 0) | (negative != 0)
        scores = probabilities[rows, self.rules.basic_rates[cut.recall].positive[0]]
        return node.of_scores(scores, positive[rows], negative[rows])

    def refuse_empty_rates(self, among: str = "") -> None:
        for rate in np.flatnonzero(self.totals <= 0).tolist():
            labels = DEFINITIONS[self.rules.basic_rates[rate].name][2].replace("any", "selected")
            raise ValueError(
                f"{self.rules.describe(rate)} is undefined: it has no rows{among}, as there are no {labels} "
                "rows there. Widen the selection, merge the group with skfairopt.Pool, or drop the "
                "constraint."
            )


def compile_rules(objective: Any, constraints: Any, sample: Sample, pos_label: Any = None) -> Cells:
    """The rules on these rows; or an error if they depend on a positive class that nobody has named."""
    cells = Cells(Rules(objective, constraints, sample, pos_label))
    if cells.rules.guessed:
        mirrored = copy.copy(cells.rules)
        mirrored.basic_rates = [
            replace(rate, positive=(0,)) if at in mirrored.guessed else rate
            for at, rate in enumerate(mirrored.basic_rates)
        ]
        one_sided = any(
            n.name != "roc_auc" and n.cuts[0].recall in mirrored.guessed for n in mirrored.rankings
        )
        if one_sided or not np.allclose(_figures(cells), _figures(Cells(mirrored)), equal_nan=True):
            raise ValueError(
                f"The result depends on which of the labels {sample.classes.tolist()} is the positive class. "
                "Name it with `pos_label=`."
            )
    return cells


def _figures(cells: Cells) -> np.ndarray:
    """The objective and the sorted excesses of an arbitrary classifier."""
    chances = np.random.default_rng(0).dirichlet([1, 1], cells.size)
    measured = cells.from_tallies((cells.slot_weights.reshape(-1, cells.size, 1) * chances).ravel())
    measured.ranking = dict.fromkeys(cells.rules.rankings, 0.5)
    excesses = np.sort([bound.excess(measured) for bound in cells.rules.bounds])
    return np.append(excesses, cells.rules.objective.value(measured))


def _indicator(columns: tuple[np.ndarray, ...], width: int) -> sparse.csr_array:
    starts = np.cumsum([0, *map(len, columns)])
    return sparse.csr_array((np.ones(starts[-1]), np.concatenate(columns), starts), (len(columns), width))
