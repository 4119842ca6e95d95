"""Make the deterministic rule feasible by a small change to the last layer.

Each round, a linear program on the rates' smoothed slopes proposes a direction. Along it, rows change
class at known points, so sorting them gives the exact rates on every stretch of the line.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from ..._measure.cells import Cells
from ..._measure.checks import TOLERANCE, Check
from ..._measure.forms import Form, Measured
from .._game.program import Program
from .directions import Directions

_ROUNDS, _PATIENCE = 80, 4
_REACH = 3.0  # how far past the proposed step to look
_CLEARANCE = 2e-5  # no score may stop nearer than this to a tie, or rounding could flip it
_MOST_POINTS = 400


class Search:
    """`position` holds the amount of each direction. `visited` has (position, rates) of points passed."""

    def __init__(self, directions: Directions, cells: Cells, rng: np.random.Generator) -> None:
        self.directions, self.cells, self.rng = directions, cells, rng
        self.visited: list[tuple[np.ndarray, np.ndarray]] = []
        self._rows = np.arange(len(cells.of_row))
        self._go(np.zeros(len(directions.moves)))

    def _go(self, position: np.ndarray) -> None:
        self.position = position
        scores = self.directions.scores + self.directions.move(position)
        self.decisions = _first_best(scores)
        self.leads = scores[self.decisions, self._rows] - scores
        self.leads[self.decisions, self._rows] = np.inf
        self.tally = self.cells.tally(self.decisions)
        self.measured = self.cells.from_tallies(self.tally)

    def run(self, objective: Form, checks: list[Check], *, polish: bool) -> bool:
        """Move to a point that meets the checks, or the closest one seen; say which.

        With `polish`, go on while the objective improves by more than chance would explain.
        """
        goal = _Goal(objective, checks, self.cells, self.decisions, self.tally)
        program = Program(objective, checks)
        best, best_rank = self.position, goal.rank(self.measured, 0.0)
        price, boldness, stale = 1.0, 1.0, 0
        for turn in range(_ROUNDS):
            if best_rank[0] == 0 and (not polish or stale >= _PATIENCE):
                break
            # Some rounds aim only at the checks, well inside them: with many, one always slips otherwise.
            caution = (1.0, 3.0, 9.0)[turn % 3] if best_rank[0] > 0 and turn > 2 else 1.0
            step = self._propose(program, price, boldness, caution, jitter=stale > 2 and turn % 2 == 1)
            distances, tallies, changed = self._line(step, goal.first_decisions)
            measured = self.cells.from_tallies(tallies)
            costs, misses = goal.cost(measured, changed), goal.miss(measured, tallies)
            points = self.position + distances[:, None] * step
            self.visited += [(points[at], measured.rates[at]) for at in self.rng.choice(len(points), 6)]

            leader = np.lexsort((costs, misses))[0]
            stale += 1
            if (misses[leader], costs[leader]) < best_rank:
                best, best_rank, stale = points[leader], (misses[leader], costs[leader]), 0
            chosen = (costs + price * misses).argmin()
            if chosen == 0 and misses[0] > 0 and stale % 8 == 7:
                chosen = self.rng.integers(len(points)) // 2  # stuck: step out of the hollow
            boldness = boldness * 2 % 15 if distances[chosen] > 2 or chosen == 0 else max(0.25, boldness / 2)
            price = min(1e3, price * 1.5) if misses[chosen] > 0 else price
            self._go(points[chosen])
        self._go(best)
        return best_rank[0] == 0

    def _slopes(self) -> tuple[np.ndarray, float]:
        """Each rate's slope along each direction, from the rows near a tie; and how near that is."""
        cells, moves = self.cells, self.directions.moves
        nearest = self.leads.min(axis=0)
        some = nearest[:: max(1, len(nearest) // 20_000)]
        width = max(1e-3, float(np.quantile(some, np.clip(100 / len(some), 0.03, 0.15))))
        closest = np.full(cells.size, np.inf, dtype=nearest.dtype)
        np.minimum.at(closest, cells.of_row, nearest)
        closest = np.minimum.reduceat(closest[cells.members.indices], cells.members.indptr[:-1])
        widths = cells.greatest(closest).clip(min=width)[cells.of_row]  # a rare rate may have no row nearby
        rows = np.flatnonzero(nearest <= 3 * widths)
        density = cells.weights[rows] * np.exp(-nearest[rows] / widths[rows]) / (2 * widths[rows])
        now, rival = self.decisions[rows], self.leads[:, rows].argmin(axis=0)
        if moves.shape[1] == 1:
            gains = moves[:, 0, rows] * (rival - now)
        else:
            gains = moves[:, rival, rows] - moves[:, now, rows]
        places = cells.of_row[rows] * cells.n_classes
        entries = (np.append(places + rival, places + now), np.tile(np.arange(len(rows)), 2))
        flows = sparse.csr_array((np.append(density, -density), entries), (len(self.tally), len(rows)))
        return (cells.hits @ flows) @ gains.T / cells.totals[:, None], width

    def _propose(
        self, program: Program, price: float, boldness: float, caution: float, jitter: bool
    ) -> np.ndarray:
        """Minimise the objective, plus the price of the violations, plus a little for the step's size."""
        slopes, width = self._slopes()
        if jitter:
            slopes = slopes * self.rng.normal(1, 0.4, slopes.shape)
        matrix, constants = program.tangent(self.measured)
        values, slopes = matrix @ self.measured.rates + constants, matrix @ slopes
        by_variable, n_rows = program.variable_matrix(), len(values) - 1
        toll = 0.002 * np.ones(slopes.shape[1])
        gain = slopes[0] / caution**2
        cost = [toll + gain, toll - gain, by_variable[[0]].toarray()[0], np.full(n_rows, price)]
        cost[3] = np.where(np.array(program.owners[1:]) < 0, 1e3, cost[3])  # these rows define the objective
        rows = sparse.hstack([sparse.csr_array(np.hstack([slopes, -slopes])), by_variable], format="csr")[1:]
        bounds = [(0, boldness * width)] * 2 * len(toll) + [(None, None)] * by_variable.shape[1]
        # Aim a little inside, since the slopes are estimates.
        result = linprog(
            np.concatenate(cost),
            sparse.hstack([rows, -sparse.eye_array(n_rows)]),
            -values[1:] - 0.3 * caution * abs(matrix[1:]) @ (1 / self.cells.rows),
            bounds=bounds + [(0, None)] * n_rows,
        )
        step = np.subtract(*result.x[: 2 * len(toll)].reshape(2, -1)) if result.success else 0 * toll
        if jitter or not step.any():
            step += self.rng.normal(size=len(step)) * 0.3 * (np.sqrt(np.mean(step**2)) or width)
        return step

    def _line(
        self, step: np.ndarray, first_decisions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Distances along `step`, from zero; the tally at each, and how many rows differ from the first."""
        cells, move = self.cells, self.directions.move(step)
        closing = move - move[self.decisions, self._rows]
        rows = np.flatnonzero((self.leads < _REACH * closing).any(axis=0))
        with np.errstate(divide="ignore", invalid="ignore"):
            ties = np.where(
                closing[:, rows] > 0, self.leads[:, rows] / closing[:, rows].astype(float), np.inf
            )
        order = ties.min(axis=0).argsort()
        rows, rival, ties = rows[order], ties.argmin(axis=0)[order], ties.min(axis=0)[order]
        # Stretch i lies after row i's tie. Equal rows tie together and leave no stretch between them.
        blur = _CLEARANCE / closing[rival, rows]
        lows, highs = ties + blur, np.append((ties - blur)[1:], _REACH)[: len(ties)]
        stretches = np.flatnonzero(lows < highs)
        most = int(np.clip(10**6 // len(self.tally), 30, _MOST_POINTS))
        if len(stretches) > most:
            stretches = stretches[
                np.unique((np.linspace(0, 1, most) ** 1.5 * (len(stretches) - 1)).astype(int))
            ]

        point = 1 + np.searchsorted(stretches, np.arange(len(rows)))
        size = (len(stretches) + 2, len(self.tally))
        places, weights = point * size[1] + cells.of_row[rows] * cells.n_classes, cells.weights[rows]
        now, first = self.decisions[rows], first_decisions[rows]
        flows = np.bincount(
            np.append(places + rival, places + now), np.append(weights, -weights), np.prod(size)
        )
        tallies = self.tally + flows.reshape(size)[:-1].cumsum(axis=0)
        changes = np.bincount(point, (rival != first) * 1.0 - (now != first), size[0])[:-1].cumsum()
        distances = np.append(0, (lows + highs)[stretches] / 2)
        return distances, tallies, changes + np.count_nonzero(self.decisions != first_decisions)


class _Goal:
    """How good a point is: first by how much it misses the checks, then by its cost."""

    def __init__(
        self, objective: Form, checks: list[Check], cells: Cells, decisions: np.ndarray, tally: np.ndarray
    ) -> None:
        self.objective, self.checks, self.cells = objective, checks, cells
        self.first_decisions, self.first_tally = decisions, tally
        # Constants meet every parity, so the search must not drift towards one.
        self.least_minority = 0.25 * self._minority(tally) if all(check.compares for check in checks) else 0.0

    def _minority(self, tallies: np.ndarray) -> np.ndarray:
        by_class = tallies.reshape(*tallies.shape[:-1], -1, self.cells.n_classes).sum(axis=-2)
        return 1 - by_class.max(axis=-1) / by_class.sum(axis=-1)

    def miss(self, measured: Measured, tallies: np.ndarray) -> np.ndarray:
        total = np.maximum(0, self.least_minority - self._minority(tallies)) * 10
        for check in self.checks:
            excess = np.nan_to_num(check.shortfall(measured), nan=1.0)
            total += np.where(excess > TOLERANCE, excess, 0)
        return total

    def cost(self, measured: Measured, changed: np.ndarray | float) -> np.ndarray:
        # Changing k rows gains about √k errors by luck alone.
        cost = np.nan_to_num(self.objective.value(measured), nan=1e3) + np.sqrt(changed) / len(
            self.first_decisions
        )
        # Exactly on a bound, another program's rounding could find it broken.
        return cost + 0.01 * sum(np.abs(check.excess(measured)) <= TOLERANCE for check in self.checks)

    def rank(self, measured: Measured, changed: float) -> tuple[float, float]:
        return float(self.miss(measured, self.first_tally)), float(self.cost(measured, changed))


def _first_best(scores: np.ndarray) -> np.ndarray:
    """`argmax(axis=0)`, which NumPy is slow at for two rows."""
    return (scores[1] > scores[0]).astype(np.intp) if len(scores) == 2 else scores.argmax(axis=0)
