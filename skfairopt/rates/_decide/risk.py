"""Calibrated probabilities, from the base model's scores and the decision's."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from ..._core.storage import storable
from ..._measure.cells import Cells

_MOST_ENTRIES = 100_000  # of the scores, which are plenty for so few numbers


@storable("rates-calibration")
@dataclass
class Calibration:
    """Logits by class. Neither weight is negative, so what is monotone stays so."""

    on_base: float
    on_scores: float
    offset: np.ndarray

    @classmethod
    def fit(cls, base: np.ndarray | None, scores: np.ndarray, cells: Cells) -> Self:
        """Least log loss on unseen scores (classes, rows), with a unit normal prior around the base model."""
        rows = np.flatnonzero(cells.weights)
        if len(rows) * len(scores) > _MOST_ENTRIES:
            rows = np.sort(np.random.default_rng(0).choice(rows, max(5000, _MOST_ENTRIES // len(scores))))
        parts = np.array(
            [0 * scores[:, rows] if base is None else base[:, rows], scores[:, rows]], dtype=float
        )
        weights, truth = (
            cells.weights[rows],
            cells.labels[cells.of_row[rows]] == np.arange(len(scores))[:, None],
        )
        start = np.append([0, 1] if base is None else [1, 0], np.zeros(len(scores)))

        def loss(numbers: np.ndarray) -> tuple[float, np.ndarray]:
            logs = special.log_softmax(np.tensordot(numbers[:2], parts, 1) + numbers[2:, None], axis=0)
            residuals, away = (np.exp(logs) - truth) * weights, numbers - start
            gradient = np.append(np.tensordot(parts, residuals), residuals.sum(axis=1))
            return (away @ away / 2 - np.vdot(logs, truth * weights)) / len(rows), (gradient + away) / len(
                rows
            )

        limits = [(0, None)] * 2 + [(None, None)] * len(scores)
        found = optimize.minimize(loss, start, jac=True, bounds=limits, tol=1e-6).x
        return cls(float(found[0]), float(found[1]), found[2:])

    @property
    def offset_by_output(self) -> np.ndarray:
        return np.diff(self.offset) if len(self.offset) == 2 else self.offset

    def logits(self, base: np.ndarray | None, scores: np.ndarray) -> np.ndarray:
        own = self.on_scores * scores + self.offset[:, None].astype(scores.dtype)
        return own if base is None else own + self.on_base * base
