"""Choose how much of each direction to add to each class's score.

Newton steps on the rates' smoothed slopes propose a line, and exact counts along it choose the point.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse

from ..._measure.bounds import Bound
from ..._measure.cells import Cells
from ..._measure.formulas import Formula, Measured
from ..._measure.inequalities import Inequalities
from ..._measure.intervals import Estimates

_ROUNDS, _PATIENCE = 60, 3
_DISTANCES = np.linspace(0, 2, 41, dtype=np.float32)  # along a line, in Newton steps
_MET = 1e-16  # a shortfall this small is only the room left for rounding
_STIFFNESS = 3.0  # a miss of one standard error costs as much as moving every logit this far
_NOISY_ROWS = 100  # with so few near the boundary, half of the objective's slope is taken for noise


@dataclass
class View:
    """Scores (classes, rows) and directions (directions, rows), on the rows that have weight in `cells`."""

    cells: Cells
    scores: np.ndarray
    directions: np.ndarray

    def at(self, amounts: np.ndarray) -> np.ndarray:
        return self.scores + amounts.astype(np.float32) @ self.directions

    def measure(self, amounts: np.ndarray) -> Measured:
        return self.cells.from_tallies(self.cells.tally(first_best(self.at(amounts))))


@dataclass
class Demand:
    """Bounds to meet on a view, with `margin` standard errors of room."""

    view: View
    bounds: list[Bound]
    margin: float

    def tightened(self, decisions: np.ndarray, measured: Measured) -> list[Bound]:
        estimates = (
            Estimates(self.view.cells, decisions, np.zeros((len(decisions), 2))) if self.margin else None
        )
        return [part for bound in self.bounds for part in bound.tightened(measured, estimates, self.margin)]


def shortfall(bounds: list[Bound], measured: Measured) -> np.ndarray:
    each = (np.nan_to_num(bound.shortfall(measured), nan=1.0) for bound in bounds)
    return sum(each, np.zeros(measured.rates.shape[:-1]))


class _Point:
    """A demand at some amounts."""

    def __init__(self, demand: Demand, amounts: np.ndarray) -> None:
        self.view, self.cells, self.scores = demand.view, demand.view.cells, demand.view.at(amounts)
        self.decisions = first_best(self.scores)
        self.tally = self.cells.tally(self.decisions)
        self.measured = self.cells.from_tallies(self.tally)
        self.bounds = demand.tightened(self.decisions, self.measured)
        self.miss = float(shortfall(self.bounds, self.measured))

    def misses_along(self, step: np.ndarray) -> np.ndarray:
        move = step.astype(np.float32) @ self.view.directions
        # A row that has the same class at both ends of the line has it all the way.
        rows = np.flatnonzero(first_best(self.scores + _DISTANCES[-1] * move) != self.decisions)
        scores, move = self.scores[:, rows], move[:, rows]
        tallies = np.array([self.cells.tally(first_best(scores + t * move), rows) for t in _DISTANCES])
        return shortfall(self.bounds, self.cells.from_tallies(self.tally + tallies - tallies[0]))

    def linearised(self, objective: Formula | None, width: float) -> "_Linear":
        """Slopes from the rows within a few `width`s of a tie."""
        cells, everyone = self.cells, np.arange(len(self.decisions))
        leads = self.scores[self.decisions, everyone] - self.scores
        leads[self.decisions, everyone] = np.inf
        nearest = leads.min(axis=0)
        rows = np.flatnonzero((nearest < 6 * width) & (cells.weights > 0))
        closeness, now, second = (
            np.cosh(nearest[rows] / (2 * width)) ** -2,
            self.decisions[rows],
            first_best(-leads[:, rows]),
        )
        density = (cells.layer_weights(rows) * closeness / (4 * width)).ravel()
        places, each = (
            cells.slots(rows) * cells.n_classes,
            np.tile(np.arange(len(rows)), 2 * len(cells.scales) + 2),
        )
        entries = np.append(density, -density), (np.append(places + second, places + now), each)
        by_row = cells.hits @ sparse.csr_array(entries, (len(self.tally), len(rows)))
        by_row = sparse.diags_array(1 / cells.totals.clip(min=1e-300)) @ by_row
        classes = np.arange(cells.n_classes)[:, None]
        gains, directions = (second == classes) * 1.0 - (now == classes), self.view.directions[:, rows].T
        slopes = np.hstack(
            [
                by_row[:, moved] @ (gain[moved, None] * directions[moved])
                for gain in gains
                for moved in [np.flatnonzero(gain)]
            ]
        )

        system = Inequalities(objective, self.bounds)
        measured = Measured(np.nan_to_num(self.measured.rates))
        matrix, constants = system.tangent(measured, cells)
        sizes, counts = abs(matrix), cells.counts.clip(min=1e-12)
        return _Linear(
            values=matrix @ measured.rates + constants,
            slopes=np.hstack([matrix @ slopes, system.variable_matrix().toarray()]),
            grain=sizes @ (1 / counts),
            errors=sizes @ (0.5 / np.sqrt(counts)),
            curvature=(sizes @ abs(by_row).sum(axis=1))[np.array(system.owners) < 0].max(),
            n_near=closeness.sum(),
            overlaps=directions.T * closeness @ directions / max(closeness.sum(), 1),
        )


@dataclass
class _Linear:
    """The objective and the inequalities near a point: by the amounts, and then by the system's variables.

    `grain` is what one row can change, and `errors` are rough standard errors. `overlaps` are the
    directions' mean products over the `n_near` rows near the boundary.
    """

    values: np.ndarray
    slopes: np.ndarray
    grain: np.ndarray
    errors: np.ndarray
    curvature: float
    n_near: float
    overlaps: np.ndarray


def search(
    objective: Formula, demands: list[Demand], amounts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Amounts (classes, directions) that meet the demands, the first before the second, or come closest.

    The objective is measured on the last demand's view.
    """
    cells = demands[-1].view.cells
    width = 0.6 * (cells.counts[0] * _minority(cells)) ** -0.2
    points = [_Point(demand, amounts) for demand in demands]
    stale, pace, last = 0, 1.0, 0 * amounts
    for _ in range(_ROUNDS):
        misses = [point.miss for point in points]
        # When stuck, look further from the boundary, aim further inside the bounds, and shake the step.
        scale = 2.0 ** (stale % 4) if any(misses) else 1.0
        step = _newton_step(objective, points, amounts, width * scale, pace, scale)
        step *= 1 if any(misses) else 0.7**stale  # the last step spent too much of the slack
        if stale > _PATIENCE:
            step += rng.normal(size=step.shape) * np.sqrt(np.mean(step**2) + (width / 10) ** 2) * rng.random()
        pace /= 1 + (np.vdot(step, last) < 0)
        along = [point.misses_along(step)[1:] for point in points]
        last = step * _DISTANCES[1:][np.lexsort([abs(_DISTANCES[1:] - 1), *along[::-1]])[0]]
        reached = [_Point(demand, amounts + last) for demand in demands]
        found = [point.miss for point in reached]
        stale = 0 if [2 * miss for miss in found] < misses else stale + 1
        if found <= misses:
            amounts, points = amounts + last, reached
        if not any(found):
            if np.linalg.norm(last) < width / 10:
                break
            stale = 0
        elif stale >= _PATIENCE and (len(points) == 1 or points[0].miss < _MET):
            break
    return amounts


def _minority(cells: Cells) -> float:
    sizes = np.bincount(cells.labels, cells.slot_weights[: cells.size])
    return max(1 - sizes.max() / sizes.sum(), 1 / cells.counts[0])


def _newton_step(
    objective: Formula, points: list[_Point], amounts: np.ndarray, width: float, pace: float, caution: float
) -> np.ndarray:
    """Minimise the objective's quadratic model plus stiff penalties on the linearised inequalities."""
    parts = [point.linearised(objective if point is points[-1] else None, width) for point in points]
    size, main = amounts.size, parts[-1]
    stiffness = _STIFFNESS * 10.0 ** np.arange(len(parts))[::-1]
    weights = np.concatenate(
        [s / part.errors[1:].clip(min=1e-12) for s, part in zip(stiffness, parts, strict=True)]
    )
    values = weights * np.concatenate([(part.values + caution * part.grain / 2)[1:] for part in parts])
    own = linalg.block_diag(*(part.slopes[1:, size:] for part in parts))
    slopes = weights[:, None] * np.hstack([np.vstack([part.slopes[1:, :size] for part in parts]), own])

    gradient = main.slopes[0] / max(main.curvature, 1e-12)
    # Training has already traded the error against the bounds, on more rows than lie near the boundary.
    trust = np.full(amounts.shape, main.n_near / (main.n_near + _NOISY_ROWS))
    trust[:, 0] = trust[:, 0] if objective is points[-1].cells.rules.error else 1.0
    overlaps = main.overlaps + 0.05 * np.eye(len(main.overlaps))
    pull = pace * (trust * gradient[:size].reshape(amounts.shape) + (1 - trust) * amounts @ overlaps).ravel()
    pull = np.concatenate([pull, np.zeros(slopes.shape[1] - len(gradient)), pace * gradient[size:]])
    springs = linalg.block_diag(*[overlaps] * len(amounts), 1e-6 * np.eye(len(pull) - size))
    step = _least_penalised(springs, pull, slopes, values)[:size]
    return step.reshape(amounts.shape) / max(1, np.linalg.norm(step) / (4 * width))


def _least_penalised(
    springs: np.ndarray, pull: np.ndarray, slopes: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Minimise pull·x + ½ x·springs·x + ½ Σ max(0, values + slopes @ x)², by Newton's method."""

    def gradient(x: np.ndarray) -> np.ndarray:
        return pull + springs @ x + slopes.T @ np.maximum(0, values + slopes @ x)

    def slope(t: float, x: np.ndarray, step: np.ndarray) -> float:
        return gradient(x + t * step) @ step

    x = np.zeros(len(pull))
    for _ in range(30):
        active = slopes[values + slopes @ x > 0]
        step = -np.linalg.solve(springs + active.T @ active, gradient(x))
        if slope(0, x, step) > -1e-9:
            break
        x = x + step * (1 if slope(1, x, step) <= 0 else optimize.brentq(slope, 0, 1, (x, step)))
    return x


def first_best(scores: np.ndarray) -> np.ndarray:
    """`argmax(axis=0)`, which NumPy is slow at for two rows."""
    return (scores[1] > scores[0]).astype(np.intp) if len(scores) == 2 else scores.argmax(axis=0)
