"""The shrinking LP: the best distribution over a run's snapshots and some neighbours of the decided rule."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ..._measure.formulas import Measured
from ..._measure.inequalities import Inequalities
from .deciding import Decider
from .outcome import Outcome, Scored
from .search import Demand, first_best, shortfall
from .selectors import best_mixture

_NEIGHBOURS = 40


def shrunk(decider: Decider, decided: Outcome, randomized: bool) -> Outcome:
    """A mixture that keeps the decided rule's margin and meets the bounds, or else the closest rule."""
    start = decided.members[0].amounts
    assert start is not None
    distances = np.geomspace(0.01, 0.5, _NEIGHBOURS * randomized)
    near = [
        start,
        *(start + t * decider.rng.normal(size=start.shape) / np.sqrt(start.size) for t in distances),
    ]
    demands = decider.demands(decided.margin, on_seen=True)
    mixed = _mixture(decider, demands, near, decider.snapshots, randomized)
    figures = mixed.unseen.measured
    kept = [
        part
        for bound in decider.bounds
        for part in bound.tightened(figures, mixed.unseen, 0.9 * decided.margin)
    ]
    if not mixed.missed() and not shortfall(kept, figures):
        return replace(mixed, margin=decided.margin)
    if randomized and decided.missed():
        # Constant rules close any parity gap that is left, in proportion to their weight.
        return _mixture(decider, demands[:1], near + decider.constants(), [], randomized)
    return replace(decided, randomized=randomized)


def _mixture(
    decider: Decider, demands: list[Demand], points: list[np.ndarray], others: list[Scored], randomized: bool
) -> Outcome:
    """`points` are amounts of the directions, beginning with the decided ones."""
    outcomes, systems, rates = [decider.outcome([one]) for one in others], [], []
    for demand in demands:
        view, objective = demand.view, decider.objective if demand is demands[-1] else None
        bounds = demand.tightened(first_best(view.at(points[0])), view.measure(points[0]))
        systems.append(Inequalities(objective, bounds))
        figures = [(one.unseen if view is decider.unseen else one.seen).measured for one in outcomes]
        rates.append(np.nan_to_num([one.rates for one in [*map(view.measure, points), *figures]]).T)

    weights = np.eye(len(points) + len(others))[0]
    objectives = np.cumsum([0, *(len(system.rows) for system in systems)])[:-1]
    rows = np.append(objectives[-1], np.delete(np.arange(sum(len(s.rows) for s in systems)), objectives))
    variables = sparse.block_diag([system.variable_matrix() for system in systems], format="csr")[rows]
    for _ in range(
        6 if decider.cells.rules.ratios else 1
    ):  # ratios need their tangents retaken at the mixture
        parts = []
        for system, each, demand in zip(systems, rates, demands, strict=True):
            matrix, constants = system.tangent(Measured(each @ weights), demand.view.cells)
            parts.append(matrix @ each + constants[:, None] + 1e-6)  # beyond the solver's tolerance
        weights = best_mixture(np.vstack(parts)[rows], variables)
    chosen = np.flatnonzero(weights)
    members = [decider.scored(points[at]) if at < len(points) else others[at - len(points)] for at in chosen]
    return decider.outcome(members, weights[chosen], randomized)
