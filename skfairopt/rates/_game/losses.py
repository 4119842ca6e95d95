"""Losses that stand in for a cost u·h on the decision h.

Each is linear in a few features of a row's scores, so one tally and one matrix product give every
constraint under any mix of losses.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse

_DENSE_ENTRIES, _MANY_SLOTS = 2**16, 2048


class Matrix(torch.nn.Module):
    """A constant matrix that multiplies vectors, sparsely if it is large."""

    def __init__(self, matrix: sparse.sparray) -> None:
        super().__init__()
        self.height = matrix.shape[0]
        self.dense: torch.Tensor | None
        small = np.prod(matrix.shape) <= _DENSE_ENTRIES
        self.register_buffer("dense", torch.tensor(matrix.toarray()) if small else None, persistent=False)
        if not small:
            entries = sparse.coo_array(matrix)
            self.rows = torch.nn.Buffer(torch.tensor(entries.row).long(), persistent=False)
            self.columns = torch.nn.Buffer(torch.tensor(entries.col).long(), persistent=False)
            self.values = torch.nn.Buffer(torch.tensor(entries.data), persistent=False)

    def forward(self, vector: torch.Tensor) -> torch.Tensor:
        if self.dense is not None:
            return self.dense.mv(vector)
        products = self.values * vector.gather(0, self.columns)
        return vector.new_zeros(self.height).scatter_add(0, self.rows, products)


class Surrogate(torch.nn.Module):
    """Weighted sums of losses.

    Parameters
    ----------
    costs : dict
        For each loss, a sparse matrix with a row for each output and a column for each (view, slot, class).
    shape : (views, slots, classes)
    """

    def __init__(self, costs: dict[Any, sparse.csr_array], shape: tuple[int, int, int]) -> None:
        super().__init__()
        n_views, self.n_slots, n_classes = shape
        n_outputs = next(iter(costs.values())).shape[0]
        # The features of a decision sum to one, so they can carry the other losses' constants.
        carrier = "zero_one" if "zero_one" in costs else "softmax"
        blocks: dict[Any, list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = {carrier: []}
        cheap_sets = np.zeros((0, n_classes), dtype=bool)
        for loss, matrix in costs.items():
            outputs, places, u = _cost_vectors(matrix, n_classes)
            constant, weights = np.zeros(len(u)), u
            if loss == "cross_entropy":
                weights = u - u.max(axis=1, keepdims=True)
                constant = u.max(axis=1) + weights.sum(axis=1)
            elif loss == "hinge":
                constant, (cheap_sets, weights) = u.min(axis=1), _hinge_steps(u)
            elif callable(loss):
                constant, weights = u.min(axis=1), u - u.min(axis=1, keepdims=True)
            blocks.setdefault(loss, []).append((outputs, places, weights))
            blocks[carrier].append((outputs, places, constant[:, None].repeat(n_classes, axis=1)))

        self.losses = list(blocks)
        self.cheap_sets = torch.nn.Buffer(torch.tensor(cheap_sets), persistent=False)
        starts = np.cumsum([0, *(len(cheap_sets) if loss == "hinge" else n_classes for loss in blocks)])
        entries = []
        for start, parts in zip(starts, blocks.values(), strict=False):
            for outputs, places, weights in parts:
                at, feature = np.nonzero(weights)
                view, slot = np.divmod(places[at], self.n_slots)
                columns = (view * starts[-1] + start + feature) * self.n_slots + slot
                entries.append((weights[at, feature], outputs[at], columns))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        size = (n_outputs, n_views * starts[-1] * self.n_slots)
        matrix = sparse.coo_array((values, (rows, columns)), size)
        # Overlapping selections can give each row its own cell, and a batch then touches few of them.
        self.looks_up = self.n_slots > _MANY_SLOTS and len(values) > 0.02 * np.prod(size)
        if self.looks_up:
            by_slot = matrix.astype(np.float32).toarray().reshape(n_outputs, -1, self.n_slots).T
            self.by_slot = torch.nn.Buffer(torch.from_numpy(by_slot).contiguous(), persistent=False)
        else:
            self.matrix = Matrix(matrix.tocsr())

    def forward(self, scores: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """Scores (views, members, classes, rows); slots (layers, rows); weights (members, layers, rows)."""
        features = [self._features(loss, scores) for loss in self.losses]
        joined = torch.cat(features, dim=2) if len(features) > 1 else features[0]
        # In float64 the order of a GPU's atomic additions does not show.
        weighted, slots = (
            (joined.unsqueeze(3) * weights.unsqueeze(1)).sum(dim=1).flatten(2).double(),
            slots.flatten(),
        )
        if self.looks_up:
            return weighted.flatten(0, 1).T.flatten() @ self.by_slot[slots].flatten(0, 1).double()
        tallies = weighted.new_zeros(*weighted.shape[:2], self.n_slots)
        return self.matrix(tallies.scatter_add(2, slots.expand_as(weighted), weighted).view(-1))

    def _features(self, loss: Any, scores: torch.Tensor) -> torch.Tensor:
        if callable(loss):
            by_row = scores.transpose(2, 3)
            return loss(by_row.flatten(0, 2)).view(by_row.shape).transpose(2, 3)
        if loss != "hinge":
            return _FEATURES[loss](scores)
        cheap, each = self.cheap_sets[:, :, None], scores.unsqueeze(2)
        best_dear = each.masked_fill(cheap, -torch.inf).amax(dim=3)
        return (1 + best_dear - (each * cheap).sum(dim=3) / cheap.sum(dim=1)).relu()


def _decision(scores: torch.Tensor) -> torch.Tensor:
    """One-hot at the highest score; tied maxima share equally."""
    top = (scores == scores.amax(dim=2, keepdim=True)).to(scores.dtype)
    return top / top.sum(dim=2, keepdim=True)


_FEATURES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "zero_one": _decision,
    "softmax": lambda scores: scores.softmax(dim=2),
    "cross_entropy": lambda scores: scores.log_softmax(dim=2),
}


def _cost_vectors(matrix: sparse.csr_array, n_classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The output, the (view, slot) position and the costs by class, wherever an output has any cost."""
    entries = matrix.tocoo()
    n_places = matrix.shape[1] // n_classes
    keys, at = np.unique(
        entries.row.astype(np.int64) * n_places + entries.col // n_classes, return_inverse=True
    )
    u = np.zeros((len(keys), n_classes))
    u[at, entries.col % n_classes] = entries.data
    return keys // n_places, keys % n_places, u


def _hinge_steps(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sets of classes that lie below a step in cost, and each cost vector's step above each set."""
    ordered = np.sort(u, axis=1)
    steps = np.diff(ordered, axis=1)
    at, rank = np.nonzero(steps > 1e-12 * np.abs(u).max(initial=0))
    cheap_sets, which = np.unique(u[at] <= ordered[at, rank, None], axis=0, return_inverse=True)
    weights = np.zeros((len(u), len(cheap_sets)))
    weights[at, which.ravel()] = steps[at, rank]
    return cheap_sets, weights
