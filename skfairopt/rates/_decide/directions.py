"""A few functions of a row that, added to the scores, move the groups' rates at little cost.

Each is a ridge regression, near the boundary, of what a rate asks of a row beyond its label. Every member
fits its own on the rows that it learned, so the other rows stay unseen.
"""

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from ..._measure.cells import Cells
from ..._training.features import Features, as_tensor, take
from .members import Change, Members
from .snapshots import by_class

_SAMPLE_ROWS, _ROWS_PER_RATE, _MOST_ROWS = 4000, 80, 20_000
_WIDEST = 600  # inputs to regress on directly
_MOST_DIRECTIONS, _MOST_NUMBERS = 64, 256
_RIDGE = 10.0


def find_directions(
    members: Members, features: Features, learns: np.ndarray, cells: Cells, rng: np.random.Generator
) -> Change:
    """The constant 1, then uncorrelated directions whose deviation near the boundary is about 1."""
    for_rare_rates = cells.greatest(_ROWS_PER_RATE / np.maximum(cells.counts, 1))[cells.of_row]
    chances = for_rare_rates.clip(_SAMPLE_ROWS / learns.any(axis=1).sum(), 1) * learns.any(axis=1)
    chances *= min(1, _MOST_ROWS / chances.sum())
    rows = np.flatnonzero(rng.random(len(chances)) < chances)
    scores, hidden, inputs = (part.cpu() for part in members.outputs(take(features, torch.as_tensor(rows))))
    targets = _Targets(cells, rows, rng)
    if not targets.count:
        return (
            hidden.new_zeros(*hidden.shape[:2], 1),
            hidden.new_zeros(len(hidden), inputs.shape[1], 1),
            torch.ones(len(hidden), 1),
        )

    # The loss's curvature, floored so that a confident model still has rows to move.
    curvature = (1 - by_class(scores.mean(dim=0).T).softmax(dim=1).square().sum(dim=1)) / 2 + 0.005
    weights = as_tensor(cells.weights[rows] / chances[rows]) * curvature
    fits = [
        _Regression(units.T, inputs, weights * as_tensor(learned), targets, _RIDGE / float(curvature.sum()))
        for units, learned in zip(hidden, learns[rows].T, strict=True)
    ]
    roots = torch.cat([fit.root for fit in fits]).numpy() / np.sqrt(len(fits))
    scales = 1 / np.linalg.norm(roots, axis=0).clip(min=1e-12)
    most = int(np.clip(_MOST_NUMBERS // cells.n_classes, 1, _MOST_DIRECTIONS))
    _, sizes, mixes = randomized_svd(roots * scales, most, random_state=0)
    mix = as_tensor(scales[:, None] * mixes[sizes > 0.03].T / sizes[sizes > 0.03])
    on_hidden, on_inputs, offset = (
        torch.stack(parts) @ mix for parts in zip(*(fit.weights for fit in fits), strict=True)
    )
    pad = torch.nn.functional.pad
    return pad(on_hidden, (1, 0)), pad(on_inputs, (1, 0)), pad(offset, (1, 0), value=1.0)


class _Targets:
    """For some rows, how each rate weighs their decisions, less the mean for their label."""

    def __init__(self, cells: Cells, rows: np.ndarray, rng: np.random.Generator) -> None:
        contrast = (
            rng.permutation(cells.n_classes) - (cells.n_classes - 1) / 2 + 0.25 * (cells.n_classes % 2)
        )  # none is 0
        by_slot = cells.hits @ sparse.kron(sparse.eye_array(cells.n_slots), contrast[:, None], format="csr")
        scales = cells.layer_weights(rows) / cells.weights[rows]
        entries = cells.slots()[:, rows].ravel(), np.tile(np.arange(len(rows)), len(scales))
        by_row = by_slot @ sparse.csr_array((scales.ravel(), entries), (cells.n_slots, len(rows)))
        labels = cells.labels[cells.of_row[rows]], np.arange(len(rows))
        self.by_label = sparse.csr_array((np.ones(len(rows)), labels))
        sizes = self.by_label.sum(axis=1).clip(min=1)
        means, squares = (by_row @ self.by_label.T).toarray() / sizes, by_row.multiply(by_row).sum(axis=1)
        varies = squares - means**2 @ sizes > 1e-9 * squares
        self.by_row, self.means, self.count = by_row[varies], means[varies], int(varies.sum())

    def against(self, columns: np.ndarray) -> torch.Tensor:
        """The products with some columns, as (columns, targets)."""
        return as_tensor((self.by_row @ columns - self.means @ (self.by_label @ columns)).T)

    def mixed(self, most: int) -> torch.Tensor:
        """Random sums of the targets, as (rows, sums)."""
        mix = np.random.default_rng(0).normal(size=(self.count, min(most, self.count)))
        return as_tensor(self.by_row.T @ mix - self.by_label.T @ (self.means.T @ mix))


class _Regression:
    """`weights` are on the hidden units, the inputs and 1. `root.T @ root` is the fits' covariance."""

    def __init__(
        self,
        hidden: torch.Tensor,
        inputs: torch.Tensor,
        weights: torch.Tensor,
        targets: _Targets,
        ridge: float,
    ) -> None:
        weights, narrowing = weights / weights.sum().clamp(min=1e-12), None
        if inputs.shape[1] > _WIDEST:
            narrowing = inputs.T @ (weights[:, None] * targets.mixed(_MOST_DIRECTIONS))
            narrowing /= (inputs @ narrowing).std(dim=0).clamp(min=1e-12)
            inputs = inputs @ narrowing
        spread = (weights @ (hidden - weights @ hidden).square()).sqrt()
        scales = torch.where(spread > 1e-3, 0.3 / spread, 0.0)  # hidden units have no natural scale
        basis = torch.cat([hidden * scales, inputs.to_dense()], dim=1)
        mean = weights @ basis
        basis = (basis - mean) * weights.sqrt()[:, None]
        gram = (basis.T @ basis).double()
        factor = torch.linalg.cholesky(gram + (ridge + 1e-6 * gram.trace()) * torch.eye(len(gram)))
        fitted = torch.cholesky_solve(
            targets.against((basis * weights.sqrt()[:, None]).numpy()).double(), factor
        )
        self.root, fitted = factor.T @ fitted, fitted.float()
        on_hidden, on_inputs = fitted[: len(scales)] * scales[:, None], fitted[len(scales) :]
        self.weights = on_hidden, on_inputs if narrowing is None else narrowing @ on_inputs, -mean @ fitted
