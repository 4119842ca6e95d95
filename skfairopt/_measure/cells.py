"""Rows that no rate tells apart form a cell. Every basic rate is then linear in the cells' counts."""

import copy
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from .atoms import DEFINITIONS, Atom
from .counts import effective_rows, share, tally
from .forms import Measured, Ranking
from .plan import Plan
from .sample import Sample


class Cells:
    """A plan's basic rates on some rows: those that it was made for, or those of another `sample`.

    Attributes
    ----------
    of_row : ndarray
        Each row's cell.
    hits : sparse (atoms, cells × classes)
        Which decisions in which cells count towards each rate.
    members : sparse (atoms, cells)
        Which cells make up each rate's denominator.
    """

    def __init__(self, plan: Plan, sample: Sample | None = None) -> None:
        readings = plan.readings if sample is None else [factor.read(sample) for factor in plan.factors]
        sample = plan.sample if sample is None else sample
        self.plan, self.n_classes = plan, len(sample.classes)
        self.of_row = sample.labels
        for codes in [np.zeros(1, dtype=int), *(codes for codes, _ in readings)]:
            self.of_row = pd.factorize(self.of_row * (np.max(codes) + 1) + codes, sort=True)[0]
        self.size = int(self.of_row.max()) + 1
        example = np.empty(self.size, dtype=np.intp)
        example[self.of_row] = np.arange(len(sample))
        self.labels = sample.labels[example]
        self._factors = [(codes[example], by_key) for codes, by_key in readings]

        hits, members = zip(*map(self._columns, plan.atoms), strict=True)
        self.hits = _indicator(hits, self.size * self.n_classes)
        self.members = _indicator(members, self.size)
        self._weigh(sample.weights)

    def _weigh(self, weights: np.ndarray) -> None:
        self.weights = weights
        self.cell_weights = np.bincount(self.of_row, weights, self.size)
        self.totals = self.members @ self.cell_weights
        self.counts = self.members @ np.bincount(self.of_row, weights > 0, self.size)
        self.rows = effective_rows(
            self.totals, self.members @ np.bincount(self.of_row, weights**2, self.size)
        )

    def reweighted(self, weights: np.ndarray) -> Self:
        """The same cells under other weights. A weight of zero leaves a row out."""
        other = copy.copy(self)
        other._weigh(weights)
        return other

    def _selected(self, atom: Atom) -> np.ndarray:
        chosen = np.ones(self.size, dtype=bool)
        for position, keys in atom.conditions:
            codes, by_key = self._factors[position]
            chosen &= codes if keys is None else np.isin(codes, [by_key.get(key, -1) for key in keys])
        return np.flatnonzero(chosen)

    def _columns(self, atom: Atom) -> tuple[np.ndarray, np.ndarray]:
        decision, numerator, denominator = DEFINITIONS[atom.name]
        positive = np.zeros(self.n_classes, dtype=bool)
        positive[list(atom.positive)] = True
        classes = {"positive": positive, "negative": ~positive, "any": np.ones_like(positive)}
        cells = self._selected(atom)
        counted = cells[classes[numerator][self.labels[cells]]]
        if decision in classes:
            counts = np.broadcast_to(classes[decision], (len(counted), self.n_classes))
        else:
            truth = self.labels if atom.reference is None else self._factors[atom.reference][0]
            counts = (truth[counted, None] == np.arange(self.n_classes)) == (decision == "right")
        at, decided = np.nonzero(counts)
        return counted[at] * self.n_classes + decided, cells[classes[denominator][self.labels[cells]]]

    def greatest(self, by_rate: np.ndarray) -> np.ndarray:
        """For each cell, the greatest value among the rates that it is part of."""
        found = np.zeros(self.size)
        np.maximum.at(found, self.members.indices, by_rate.repeat(np.diff(self.members.indptr)))
        return found

    def tally(self, decisions: np.ndarray) -> np.ndarray:
        return tally(self.of_row, decisions, self.weights, self.size, self.n_classes).ravel()

    def from_tallies(self, tallies: np.ndarray) -> Measured:
        """The rates of one flat tally, or of several along a leading axis."""
        return Measured(share((self.hits @ tallies.T).T, self.totals), self.rows)

    def measure(self, decisions: np.ndarray, probabilities: np.ndarray | None = None) -> Measured:
        """The rates of decisions (classes, or their chances), and the ranking metrics of `probabilities`."""
        measured = self.from_tallies(self.tally(decisions))
        for node in self.plan.rankings:
            if probabilities is None:
                raise ValueError(f"{node.name} ranks rows, so it needs scores and not just predictions.")
            measured.ranking[node] = self._rank(node, probabilities)
        return measured

    def _rank(self, node: Ranking, probabilities: np.ndarray) -> float:
        atom = self.plan.atoms[node.cuts[0].recall]
        rows = np.isin(self.of_row, self._selected(atom)) & (self.weights > 0)
        positive = np.isin(self.labels, atom.positive)[self.of_row[rows]]
        return node.of_scores(probabilities[rows, atom.positive[0]], positive, self.weights[rows])

    def refuse_empty_rates(self) -> None:
        for atom in np.flatnonzero(self.totals <= 0).tolist():
            labels = DEFINITIONS[self.plan.atoms[atom].name][2].replace("any", "selected")
            raise ValueError(
                f"{self.plan.describe(atom)} is undefined: it has no rows, as there are no {labels} rows "
                "there. Widen the selection, merge the group with skfairopt.Pool, or drop the constraint."
            )


def _indicator(columns: tuple[np.ndarray, ...], width: int) -> sparse.csr_array:
    starts = np.cumsum([0, *map(len, columns)])
    return sparse.csr_array((np.ones(starts[-1]), np.concatenate(columns), starts), (len(columns), width))
