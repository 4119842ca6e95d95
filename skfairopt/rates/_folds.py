"""Which rows must stay together, and dealing them out so that every part has its share of each cell."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import qmc

from .._measure.cells import Cells
from .._training.features import Features, SparseFeatures, compact_table

_TESTED = 0.3
_PRINTS = 32  # of a row, to judge how common its values are
_BY_CHANCE = 0.01  # a row that is expected less often than this does not repeat by chance


def deal(cells: Cells, rng: np.random.Generator) -> np.ndarray:
    """A lot from 0 to 1 for each row, shared within a cluster; NaN for a row without weight.

    Any range of lots holds close to its share of every cell.
    """
    used = cells.weights > 0
    units = np.arange(len(used)) if cells.clusters is None else cells.clusters
    cell = np.full(units.max() + 1, -1, dtype=np.min_scalar_type(-cells.size))
    cell[units[used]] = cells.of_row[used]
    shuffled = rng.permutation(np.flatnonzero(cell >= 0))
    lots = np.empty(len(cell))
    lots[shuffled[np.argsort(cell[shuffled], kind="stable")]] = qmc.Halton(1, scramble=False).random(
        len(shuffled)
    )[:, 0]
    return np.where(used, lots[units], np.nan)


def hold_out_test(cells: Cells, seed: int) -> np.ndarray:
    """Mark the rows that `confidence=` tests on. An exact test needs clusters drawn independently."""
    units = np.arange(len(cells.weights)) if cells.clusters is None else cells.clusters
    return (np.random.default_rng([seed, 4]).random(units.max() + 1) < _TESTED)[units]


def find_copies(features: Features, labels: np.ndarray) -> np.ndarray | None:
    """Clusters of rows that are copies of one another, as from oversampling; None if there are none.

    New rows will repeat a row too if its values are common, if it comes with several labels, or if the table
    has few distinct rows. Such repeats are not copies.
    """
    kinds = pd.factorize(_fingerprints(features, 1)[:, 0])[0]
    sizes = np.bincount(kinds)
    if len(sizes) == len(kinds) or len(sizes) ** 2 <= len(kinds):
        return None
    examples = np.empty(len(sizes), dtype=np.intp)
    examples[kinds] = np.arange(len(kinds))
    expected = np.full(len(sizes), float(len(kinds)))
    for column in _fingerprints(features, _PRINTS)[examples].T:
        values = pd.factorize(column)[0]
        expected *= np.bincount(values)[values] / len(sizes)
    copied = (
        (sizes > 1) & (expected < _BY_CHANCE) & (np.bincount(kinds, labels != labels[examples][kinds]) == 0)
    )
    return np.where(copied[kinds], examples[kinds], np.arange(len(kinds))) if copied.any() else None


def _fingerprints(features: Features, count: int) -> np.ndarray:
    """Whole numbers for each row, each of which stands for some of its columns."""
    if isinstance(features, SparseFeatures):
        bits = sparse.csr_array(
            (features.matrix.data.view(np.int32), features.matrix.indices, features.matrix.indptr)
        )
    else:
        bits = compact_table(features).reshape(len(features), -1).view(np.int32)
    columns = np.arange(bits.shape[1])
    mixer = sparse.csr_array(
        (np.random.default_rng(0).integers(2**62, size=len(columns)) | 1, (columns, columns % count))
    )
    parts = (bits[first : first + 4096] @ mixer for first in range(0, bits.shape[0], 4096))
    return np.vstack([part.toarray() if sparse.issparse(part) else part for part in parts])
