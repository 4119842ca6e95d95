"""`preprocessor="auto"`: impute, scale and encode raw columns, keeping only plain arrays."""

import re
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from .._core.storage import storable
from .._training.features import ExpandedFeatures, SparseFeatures
from .columns import Categories, as_categories, level_key, read_column, spelling_key
from .table import Table

MAX_LEVELS = 250
_MISSING = ""  # no level has this key: blank text is read as a gap
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uid|key|row)$|^id[\W_]|^(row[\W_])?index$|^unnamed: \d+$)|[a-z]I[dD]$"
)
_SAMPLE_ROWS = 50_000
_CHUNK_CELLS = 2**18
_FAR = 1e6  # standard deviations; keeps absurd inputs finite in float32


@dataclass(frozen=True)
class Ramps:
    """How numeric columns are encoded beside their standardised value.

    Up to `bins` ramps each rise by `gain` between two quantiles, so that even a linear layer can learn
    any curve. The standardised value itself is clipped to `clip`.
    """

    bins: int = 16
    gain: float = 1.0
    clip: float = 6.0
    max_width: int = 512


NO_RAMPS = Ramps(bins=0, clip=_FAR)


@storable("table-encoder")
@dataclass
class TableEncoder:
    """Encodes in two stages, so that the wide second stage can run by batch.

    The *compact* table has the `numeric` columns standardised (a gap becomes 0, the mean), then a flag
    for each of those in `flagged`, then each `categorical` column's one-hot position. The *wide* table
    has `clip((compact[:, source] - start) * slope, low, high)`, beginning with one feature for each
    numeric column, then the one-hot block. Rare and unseen categories encode as zeros, unless they differ
    from one known category only in case or spacing.
    """

    numeric: list[Any]
    mean: np.ndarray
    scale: np.ndarray
    flagged: np.ndarray
    categorical: list[Any]
    levels: list[list[str]]
    source: np.ndarray
    start: np.ndarray
    slope: np.ndarray
    low: np.ndarray
    high: np.ndarray
    _on_device: dict[torch.device, list[torch.Tensor]] = field(default_factory=dict, init=False, repr=False)

    @property
    def columns(self) -> list[Any]:
        return [*self.numeric, *self.categorical]

    @cached_property
    def width(self) -> int:
        # A table with no usable column still gets one feature, always zero.
        return max(1, len(self.source) + sum(map(len, self.levels)))

    @property
    def ramp_columns(self) -> slice:
        return slice(len(self.numeric) + len(self.flagged), len(self.source))

    @cached_property
    def _slots(self) -> list[dict[str, int]]:
        starts = np.cumsum([len(self.source), *map(len, self.levels)])
        return [{key: int(at) + i for i, key in enumerate(keys)} for at, keys in zip(starts, self.levels)]  # noqa: B905

    @cached_property
    def _slots_by_spelling(self) -> list[dict[str, int]]:
        spelled: list[dict[str, int]] = [{} for _ in self._slots]
        for slots, loose in zip(self._slots, spelled, strict=True):
            for key, slot in slots.items():
                loose[spelling_key(key)] = self.width if spelling_key(key) in loose else slot
        return spelled

    def transform(self, table: Table, read: dict[Any, Categories] | None = None) -> ExpandedFeatures:
        n_numeric, n_real = len(self.numeric), len(self.numeric) + len(self.flagged)
        compact = np.empty((len(table), n_real + len(self.categorical)), dtype=np.float32)
        step = max(1, _CHUNK_CELLS // max(1, n_numeric))
        for first in range(0, len(table) if n_numeric else 0, step):
            rows = slice(first, first + step)
            numbers = (table if len(table) <= step else table.take(rows)).numbers(self.numeric)
            standard = (numbers - self.mean) / self.scale
            gaps = np.isnan(standard)
            if not np.isfinite(numbers).all():
                _refuse_infinity(numbers, self.numeric)
                standard[gaps] = 0
            compact[rows, :n_numeric] = standard.clip(-_FAR, _FAR, out=standard)
            compact[rows, n_numeric:n_real] = gaps[:, self.flagged]
        for position, (name, slots) in enumerate(zip(self.categorical, self._slots, strict=True)):
            column = read[name] if read else as_categories(table.column(name), name)
            loose = self._slots_by_spelling[position]
            found = [
                slots[key] if key in slots else loose.get(spelling_key(key), self.width)
                for key in map(level_key, column.levels)
            ]
            compact[:, n_real + position] = column.map(found, slots.get(_MISSING, self.width))
        return ExpandedFeatures(torch.from_numpy(compact), self.expand, self.width)

    def expand(self, compact: torch.Tensor) -> torch.Tensor:
        """The wide features of compact rows, on their device. Each row is rounded alike in any batch."""
        if compact.device not in self._on_device:
            arrays = (self.source, self.start, self.slope, self.low, self.high)
            self._on_device[compact.device] = [torch.tensor(a, device=compact.device) for a in arrays]
        source, start, slope, low, high = self._on_device[compact.device]
        real = compact.gather(1, source.expand(len(compact), -1)).sub_(start).mul_(slope).clamp_(low, high)
        if len(source) == self.width:
            return real
        wide = compact.new_zeros(len(compact), self.width + 1)  # the last column takes unknown categories
        wide[:, : len(source)] = real
        slots = compact[:, compact.shape[1] - len(self.categorical) :].long()
        return wide.scatter_(1, slots, 1.0)[:, :-1]


@storable("sparse-encoder")
@dataclass
class SparseEncoder:
    """Scales a wide sparse matrix without making it dense. A gap counts as zero."""

    kept: np.ndarray | None
    scale: np.ndarray

    @property
    def width(self) -> int:
        return len(self.scale)

    def transform(self, table: Table) -> SparseFeatures:
        matrix = _sparse_numbers(table, self.kept)
        matrix.data /= self.scale[matrix.indices]
        return SparseFeatures(matrix)


def _sparse_numbers(table: Table, kept: np.ndarray | None) -> sparse.csr_array:
    matrix = sparse.csr_array(table.data, dtype=np.float32, copy=True)
    matrix = matrix if kept is None else matrix[:, kept]
    if np.isinf(matrix.data).any():
        raise ValueError("X contains infinity. Replace infinite values by a number, or by NaN if unknown.")
    np.nan_to_num(matrix.data, copy=False)
    return matrix


def fit_sparse_encoder(table: Table, names: list[Any]) -> SparseEncoder:
    kept = None if names == table.names else np.array(names)
    return SparseEncoder(kept, MaxAbsScaler().fit(_sparse_numbers(table, kept)).scale_)


def fit_table_encoder(table: Table, names: list[Any], ramps: Ramps) -> tuple[TableEncoder, ExpandedFeatures]:
    """Learn the encoding of some columns, dropping the constant, the empty and identifiers."""
    read = {name: read_column(table.column(name), name) for name in names if not table.is_plain(name)}
    text = {name: column for name, column in read.items() if isinstance(column, Categories)}
    levels = {name: keys for name, column in text.items() if (keys := _common_levels(column))}
    numeric = [name for name in names if name not in text and not _is_identifier(table, name)]

    mean, scale, varies, gaps = _moments(table, numeric)
    kept = np.flatnonzero(varies | gaps)
    numeric, mean, scale = [numeric[j] for j in kept], mean[kept], scale[kept]
    flagged = np.flatnonzero(gaps[kept])

    sample = table
    if len(table) > _SAMPLE_ROWS:
        sample = table.take(np.random.default_rng(0).integers(len(table), size=_SAMPLE_ROWS))
    pieces = [(j, 0.0, 1.0, -ramps.clip, ramps.clip) for j in range(len(numeric))]
    pieces += [(len(numeric) + j, 0.0, 1.0, 0.0, 1.0) for j in range(len(flagged))]
    bins = min(ramps.bins, ramps.max_width // max(1, len(numeric)))
    if bins > 1:
        for j, values in enumerate(sample.numbers(numeric).T):
            pieces += [(j, *ramp) for ramp in _ramps((values - mean[j]) / scale[j], bins, ramps.gain)]
    source, *shape = np.array(pieces, dtype=np.float32).reshape(-1, 5).T.copy()
    encoder = TableEncoder(
        numeric, mean, scale, flagged, list(levels), list(levels.values()), source.astype(np.int64), *shape
    )
    return encoder, encoder.transform(table, text)


def _refuse_infinity(numbers: np.ndarray, names: list[Any]) -> None:
    infinite = np.isinf(numbers).any(axis=0)
    if infinite.any():
        raise ValueError(
            f"Column {names[infinite.argmax()]!r} contains infinity. Replace infinite values by a number, "
            "or by NaN if unknown."
        )


def _moments(table: Table, names: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each column's mean and deviation, whether it varies, and whether some but not all of it is missing."""
    if not names:
        return np.empty(0), np.empty(0), np.empty(0, dtype=bool), np.empty(0, dtype=bool)
    scaler = StandardScaler()
    low, high = np.full(len(names), np.nan), np.full(len(names), np.nan)
    step = max(1, 8 * _CHUNK_CELLS // len(names))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # an empty column has no mean
        for first in range(0, len(table), step):
            numbers = np.asfortranarray(table.take(slice(first, first + step)).numbers(names), np.float64)
            _refuse_infinity(numbers, names)
            scaler.partial_fit(numbers)
            low, high = np.fmin(low, np.fmin.reduce(numbers)), np.fmax(high, np.fmax.reduce(numbers))
    seen = np.broadcast_to(scaler.n_samples_seen_, len(names))
    scale = np.where(scaler.scale_ > 0, scaler.scale_, 1.0)
    return np.nan_to_num(scaler.mean_), scale, high > low, (seen > 0) & (seen < len(table))


def _is_identifier(table: Table, name: Any) -> bool:
    if not isinstance(name, str) or not _IDENTIFIER.search(name):
        return False
    values = table.numbers([name])[:, 0]
    values = values[~np.isnan(values)]
    return bool((values == np.round(values)).all()) and len(np.unique(values)) > max(20, 0.9 * len(values))


def _common_levels(column: Categories) -> list[str]:
    """The categories worth a feature. Rare ones teach nothing, and may name a person."""
    n_rows = len(column.codes)
    counts: dict[str, int] = {}
    for level, count in zip([_MISSING, *column.levels], np.bincount(column.codes + 1).tolist(), strict=False):
        key = level_key(level)
        counts[key] = counts.get(key, 0) + count
    fewest = 10 if n_rows >= 500 else 5
    common = sorted((-count, key) for key, count in counts.items() if fewest <= count < n_rows)
    return sorted(key for _, key in common[:MAX_LEVELS])


def _ramps(values: np.ndarray, bins: int, gain: float) -> list[tuple[float, float, float, float]]:
    """Centred ramps between quantiles, as (start, slope, low, high)."""
    points, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(points) < 3:
        return []
    # Capping ties spends the bins on the rest of a column that is mostly one value.
    mass = np.minimum(counts, max(1, (counts.sum() - counts.max()) // bins))
    shares = (np.cumsum(mass) - mass / 2) / mass.sum()
    at = np.linspace(0.1 / bins, 1 - 0.1 / bins, bins + 1)
    knots = points[np.searchsorted(shares, at).clip(max=len(points) - 1)]
    knots = np.unique(np.append(knots, points[counts > counts.sum() / bins]).astype(np.float32))
    starts, widths = knots[:-1], np.diff(knots)
    below = np.concatenate([[0], np.cumsum(counts)]), np.concatenate([[0], np.cumsum(counts * points)])
    rows, total = (cumulative[np.searchsorted(points, knots)] for cumulative in below)
    centres = ((np.diff(total) - starts * np.diff(rows)) / widths + counts.sum() - rows[1:]) / counts.sum()
    return list(
        zip(starts + centres * widths, gain / widths, -gain * centres, gain * (1 - centres), strict=True)
    )
