"""A sum of trees over binned columns."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .._core.storage import storable
from .._training.runtime import in_parallel

DEPTH = 8
MOST_BINS = 256
_FEWEST_IN_A_BIN, _ALL_BINS = 5, 20_000


@storable("tree-bins")
@dataclass
class Bins:
    """A value's code is the number of its column's `edges` that lie below it."""

    edges: list[np.ndarray]

    @classmethod
    def of(cls, sample: np.ndarray, unordered: np.ndarray) -> Self:
        n_bins = int(np.clip(min(len(sample) // 15, _ALL_BINS // len(unordered)), 32, MOST_BINS - 1))
        return cls(
            [
                _edges(values, None if is_code else n_bins)
                for values, is_code in zip(sample.T, unordered, strict=True)
            ]
        )

    @cached_property
    def _padded(self) -> np.ndarray:
        padded = np.full((len(self.edges), MOST_BINS - 1), np.inf, dtype=np.float32)
        for row, edges in zip(padded, self.edges, strict=True):
            row[: len(edges)] = edges
        return padded

    def codes(self, table: np.ndarray) -> np.ndarray:
        from .kernels import to_bins

        codes = np.empty(table.shape, dtype=np.uint8)
        to_bins(np.require(table, np.float32, ["C", "W"]), self._padded, codes)
        return codes


def _edges(values: np.ndarray, n_bins: int | None) -> np.ndarray:
    """Round numbers between bins of about equal size, which give no row's value away; or around each code."""
    points, counts = np.unique(values.astype(float), return_counts=True)
    if n_bins is None:
        return np.union1d(points - 0.5, points + 0.5)[: MOST_BINS - 1].astype(np.float32)
    # Capping ties spends the bins on the rest of a column that is mostly one value.
    size = max(_FEWEST_IN_A_BIN, math.ceil((len(values) - counts.max()) / n_bins))
    mass = np.minimum(counts, size)
    firsts = np.flatnonzero(np.diff((np.cumsum(mass) - mass) // size)) + 1
    firsts = firsts[np.cumsum(counts[::-1])[::-1][firsts] >= _FEWEST_IN_A_BIN][: MOST_BINS - 1]
    below, above = points[firsts - 1], points[firsts]
    unit = 2 ** np.floor(np.log2((above - below) / 2))
    return (np.round((below + above) / 2 / unit) * unit).astype(np.float32)


@storable("trees")
@dataclass(repr=False)
class Forest:
    """Logits: `prior` plus a leaf of each tree. A tree's `nodes` and `values` begin at its root."""

    bins: Bins
    prior: np.ndarray
    roots: np.ndarray
    nodes: np.ndarray
    values: np.ndarray

    @classmethod
    def sum(cls, forests: list[Self], scale: float = 1.0) -> Self:
        starts = np.cumsum([0, *(len(one.nodes) for one in forests)])
        return cls(
            forests[0].bins,
            scale * np.sum([one.prior for one in forests], axis=0),
            np.concatenate([one.roots + start for one, start in zip(forests, starts, strict=False)]),
            np.concatenate([one.nodes for one in forests]),
            np.concatenate([one.values for one in forests]) * np.float32(scale),
        )

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        """Numba would compile anew for arrays that were loaded read-only."""
        return [
            np.require(array, requirements=["C", "W", "E"]) for array in (self.roots, self.nodes, self.values)
        ]

    def of_codes(self, codes: np.ndarray) -> np.ndarray:
        from .kernels import add_trees

        logits = np.tile(self.prior.astype(np.float32), (len(codes), 1))
        roots, nodes, values = self._arrays
        add_trees(codes, roots, nodes, values, DEPTH, logits)
        return logits

    def logits(self, table: np.ndarray) -> np.ndarray:
        """One for each class, or a single one for two."""
        return np.vstack(in_parallel(lambda part: self.of_codes(self.bins.codes(part)), row_blocks(table)))

    def __repr__(self) -> str:
        return f"<{len(self.roots)} trees>"


def row_blocks(table: np.ndarray, size: int = 4096) -> list[np.ndarray]:
    return [table[first : first + size] for first in range(0, len(table), size)]
