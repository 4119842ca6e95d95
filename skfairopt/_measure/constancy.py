"""When a model is nearly constant. A constant meets every parity, and is of no use."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from .cells import Cells
from .inequalities import Inequalities

_FRACTION = 0.05


def variety(decisions: np.ndarray, weights: np.ndarray) -> float:
    """The share of decisions that depend on the row: if deterministic, all but the commonest class."""
    if decisions.ndim == 1:
        return float(1 - np.bincount(decisions, weights).max() / weights.sum())
    usual = np.median(decisions[weights > 0], axis=0)
    return float(np.average(np.abs(decisions - usual).sum(axis=1), weights=weights) / 2)


def is_nearly_constant(decisions: np.ndarray, cells: Cells, reference: float | None = None) -> bool:
    """Whether decisions vary under a twentieth as much as the labels (or a `reference` variety), and as
    the rules allow. A cap of 0.1% on the positive predictions allows little.
    """
    found = variety(decisions, cells.weights)
    reference = variety(cells.labels, cells.slot_weights[: cells.size]) if reference is None else reference
    return found < _FRACTION * reference and found < _FRACTION * _allowed(decisions, cells)


def _allowed(decisions: np.ndarray, cells: Cells) -> float:
    """The most that any classifier within the bounds could depart from these decisions' commonest class."""
    tally = cells.tally(decisions)
    system = Inequalities(None, [bound for bound in cells.rules.bounds if bound.on_decisions])
    matrix, constants = system.tangent(cells.from_tallies(tally), cells)
    # The unknowns are each slot's chances of each class, and the system's own variables.
    weights = cells.slot_weights.repeat(cells.n_classes)
    by_chance = sparse.diags_array(1 / cells.totals.clip(min=1e-300)) @ cells.hits.multiply(weights)
    rows = sparse.hstack([matrix @ by_chance, system.variable_matrix()], format="csr")[1:]
    usual = tally.reshape(-1, cells.n_classes)[: cells.size].sum(axis=0).argmax()
    cost = np.zeros(rows.shape[1])
    cost[usual : cells.size * cells.n_classes : cells.n_classes] = cells.slot_weights[: cells.size]
    totals = sparse.kron(sparse.eye_array(cells.n_slots), np.ones((1, cells.n_classes)), format="csr")
    totals.resize(cells.n_slots, rows.shape[1])
    limits = [(0, 1)] * len(weights) + [(None, None)] * len(system.starts)
    result = linprog(cost / cells.weights.sum(), rows, -constants[1:], totals, np.ones(cells.n_slots), limits)
    return 1 - result.fun if result.success else 1.0
