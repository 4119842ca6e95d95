"""Boost a forest for each fold, side by side, until the loss on the rows left out stops falling."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from .._training.runtime import in_parallel
from .forest import DEPTH, Bins, Forest, row_blocks

_RATE, _RIDGE, _LEAST_CURVATURE = 0.2, 3.0, 0.5
_COLUMN_SHARES = 0.2, 0.8  # each tree sees a share between these
_TREES_A_ROUND, _MOST_ROUNDS, _LEAST_GAIN = 10, 30, 0.001
_SAMPLE_ROWS = 50_000  # a round learns from, and is judged on, at most so many


@dataclass
class Booster:
    """Rows to boost on.

    Attributes
    ----------
    unordered : ndarray of bool
        Marks the columns that hold categories.
    signs : ndarray
        1 or -1 for a column in which the logit may only rise or fall, and otherwise 0.
    toll : float
        The least gain of a split, which is about chi-squared if the split is useless.
    """

    table: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    n_classes: int
    unordered: np.ndarray
    signs: np.ndarray
    toll: float = 0.0

    def cross_fit(self, folds: np.ndarray, seed: int) -> tuple[Forest, np.ndarray]:
        """The mean of the folds' forests, and each row's logits from the one that left it out.

        Rows in fold -1 are left out of all, and get logits of zero.
        """
        rng = np.random.default_rng(seed)
        bins = Bins.of(self.table[_some(folds >= 0, rng)], self.unordered)
        codes = np.vstack(in_parallel(bins.codes, row_blocks(self.table)))
        runs = [
            _Run(self, bins, codes, folds, k, child) for k, child in enumerate(rng.spawn(folds.max() + 1))
        ]
        best = np.inf
        for _ in range(_MOST_ROUNDS):
            loss = sum(in_parallel(_Run.advance, runs))
            if loss > best * (1 - _LEAST_GAIN):
                break
            best = loss
        unseen = np.zeros((len(folds), len(runs[0].rounds[0].prior)), dtype=np.float32)
        in_parallel(lambda run: run.score_unseen(unseen), runs)
        return Forest.sum([one for run in runs for one in run.rounds], 1 / len(runs)), unseen


def _some(rows: np.ndarray, rng: np.random.Generator, most: int = _SAMPLE_ROWS) -> np.ndarray:
    found = np.flatnonzero(rows)
    return found if len(found) <= most else np.sort(rng.choice(found, most, replace=False))


class _Run:
    """The forest that leaves one fold out, as a list of rounds."""

    def __init__(
        self,
        data: Booster,
        bins: Bins,
        codes: np.ndarray,
        folds: np.ndarray,
        fold: int,
        rng: np.random.Generator,
    ) -> None:
        self.data, self.bins, self.codes, self.rng = data, bins, codes, rng
        self.learns, self.unseen = (folds >= 0) & (folds != fold), folds == fold
        self.sizes = np.array([len(edges) + 1 for edges in bins.edges])
        self.rounds: list[Forest] = []
        counts = np.log(np.bincount(data.labels, data.weights * self.learns, data.n_classes) + 0.5)
        self.prior = np.diff(counts) if data.n_classes == 2 else counts - counts.mean()
        self.rows, self.judged = _some(self.learns, rng), _some(self.unseen, rng, _SAMPLE_ROWS // 2)
        self.logits, self.judged_logits = (
            np.tile(self.prior.astype(np.float32), (len(rows), 1)) for rows in (self.rows, self.judged)
        )

    def advance(self) -> float:
        """Add a round of trees, and return the loss on the fold."""
        if self.rounds and len(self.rows) == _SAMPLE_ROWS:
            self.rows = _some(self.learns, self.rng)
            self.logits = Forest.sum(self.rounds).of_codes(self.codes[self.rows])
        codes, weights = self.codes[self.rows], self.data.weights[self.rows, None].astype(np.float32)
        targets = self._targets(self.rows)
        added = Forest.sum([self._tree(codes, targets, weights) for _ in range(_TREES_A_ROUND)])
        self.judged_logits += added.of_codes(self.codes[self.judged])
        added.prior += 0 if self.rounds else self.prior
        self.rounds.append(added)
        chances, targets = _chances(self.judged_logits), self._targets(self.judged)
        right = 1 - abs(targets - chances)[:, 0] if chances.shape[1] == 1 else (targets * chances).sum(axis=1)
        return -float(self.data.weights[self.judged] @ np.log(right + 1e-6))

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        return (self.data.labels[rows, None] == np.arange(self.data.n_classes)[-len(self.prior) :]).astype(
            np.float32
        )

    def _tree(self, codes: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Forest:
        from .kernels import grow

        chances = _chances(self.logits)
        curvatures = weights * chances * (1 - chances)
        pulls = np.column_stack([weights * (targets - chances), curvatures.sum(axis=1)])
        columns = self.rng.permutation(len(self.sizes))[
            : 1 + int(self.rng.uniform(*_COLUMN_SHARES) * len(self.sizes))
        ]
        starts = np.append(0, self.sizes[columns].cumsum()).astype(np.uint64)
        nodes = np.empty((2 ** (DEPTH + 1), 4), dtype=np.uint32)
        values, leaves = np.empty((len(nodes), len(self.prior)), np.float32), np.empty(len(codes), np.intp)
        shape = codes.take(columns, axis=1), starts, self.data.unordered[columns], self.data.signs[columns]
        count = grow(
            *shape, pulls, curvatures, DEPTH, _RIDGE, _LEAST_CURVATURE, self.data.toll, nodes, values, leaves
        )
        nodes, values = nodes[:count], np.float32(_RATE) * values[:count]
        nodes[:, 0] = columns[nodes[:, 0]]
        self.logits += values.take(leaves, axis=0)
        return Forest(self.bins, np.zeros_like(self.prior), np.zeros(1, dtype=np.intp), nodes, values)

    def score_unseen(self, out: np.ndarray) -> None:
        whole = len(self.judged) == self.unseen.sum()
        out[self.unseen] = (
            self.judged_logits if whole else Forest.sum(self.rounds).of_codes(self.codes[self.unseen])
        )


def _chances(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2 if logits.shape[1] == 1 else special.softmax(logits, axis=1)
