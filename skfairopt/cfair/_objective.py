"""The four variants, and the row weights that turn a batch's plain mean into each of their losses."""

from dataclasses import dataclass

import numpy as np

from .._measure.counts import share

# A group with fewer rows of a label counts in proportion: its few rows would otherwise steer the encoder.
_FULL_VOICE_ROWS = 50


@dataclass(frozen=True)
class Variant:
    """What a variant trains on, and the figures by which its snapshots are judged."""

    balanced: bool
    conditional: bool
    gaps: tuple[str, ...]

    @property
    def adversarial(self) -> bool:
        return bool(self.gaps)


VARIANTS = {
    "mlp": Variant(balanced=False, conditional=False, gaps=()),
    "fair": Variant(balanced=False, conditional=False, gaps=("demographic_parity_gap",)),
    "cfair-eo": Variant(balanced=False, conditional=True, gaps=("equalized_odds_gap",)),
    "cfair": Variant(balanced=True, conditional=True, gaps=("equalized_odds_gap", "error_gap")),
}


@dataclass
class Outcomes:
    """The label, group and weight of each row."""

    labels: np.ndarray
    groups: np.ndarray
    weights: np.ndarray
    n_classes: int
    n_groups: int

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(
            self.labels[rows], self.groups[rows], self.weights[rows], self.n_classes, self.n_groups
        )

    @property
    def cells(self) -> np.ndarray:
        return self.labels * self.n_groups + self.groups

    def totals(self, values: np.ndarray | None) -> np.ndarray:
        """Sums of `values`, or counts of rows, by label and group."""
        return np.bincount(self.cells, values, self.n_classes * self.n_groups).reshape(self.n_classes, -1)


@dataclass
class Weights:
    """What the losses need. Shares come from all the rows, so a batch may lack any class or group.

    `per_row["weights"]` has three columns: the weights in the task's and the adversaries' losses, which
    average 1, and the weighted loss of a blind guess at the row's group. `classes` and each row of `groups`
    are the best blind guesses of the classifier and of one adversary.
    """

    per_row: dict[str, np.ndarray]
    classes: np.ndarray
    groups: np.ndarray | None


def weigh(rows: Outcomes, variant: Variant) -> Weights:
    """The weights of a variant. Balanced task weights are proportional to 1 / P(y)."""
    task = rows.weights
    if variant.balanced:
        task = task / np.bincount(rows.labels, task)[rows.labels]
    columns = np.zeros((len(rows), 3), dtype=np.float32)
    columns[:, 0] = task / task.mean()
    classes = (np.bincount(rows.labels, task, rows.n_classes) / task.sum()).astype(np.float32)
    if not variant.adversarial:
        return Weights({"weights": columns}, classes, None)
    weights, shares = _balance_groups(rows) if variant.conditional else _pool_groups(rows)
    columns[:, 1] = weights / weights.mean()
    columns[:, 2] = -columns[:, 1] * np.log(shares[rows.labels if variant.conditional else 0, rows.groups])
    return Weights({"weights": columns, "group": rows.groups}, classes, shares.astype(np.float32))


def _pool_groups(rows: Outcomes) -> tuple[np.ndarray, np.ndarray]:
    mass = rows.totals(rows.weights).sum(axis=0, keepdims=True)
    return rows.weights, mass / mass.sum()


def _balance_groups(rows: Outcomes) -> tuple[np.ndarray, np.ndarray]:
    """A row weighs 1 / (P(y) P(a | y)): the adversaries count equally, and so do the groups within each."""
    voice = np.minimum(rows.totals(None), _FULL_VOICE_ROWS)
    shares = np.nan_to_num(share(voice, voice.sum(axis=1, keepdims=True)))
    return rows.weights * share(shares, rows.totals(rows.weights)).ravel()[rows.cells], shares
