"""The predictive distribution of regression: a mixture of normals, truncated where rules apply.

Centres have shape (rows, outputs, draws). These use NumPy because SciPy has the tail functions.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from ._intervals import is_filled, nearest

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
# Beyond this many deviations, or on so short an interval, a normal's formulas lose their digits.
_STEEP, _NARROW = 100.0, 1e-4
_HUGE = 1e100


def _log_normal(z: np.ndarray) -> np.ndarray:
    return -0.5 * z * z - _LOG_ROOT_TWO_PI


def _normalised(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights that sum to 1 along the last axis, and the log of their former sum."""
    top = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(log_weights - top)
    total = weights.sum(axis=-1, keepdims=True)
    return weights / total, (top + np.log(total))[..., 0]


def _solve(
    excess: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], guesses: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Bracketed Newton: the root among `guesses` of a rising function, which also gives its slope."""
    low, high = guesses.min(axis=-1), guesses.max(axis=-1)
    x = (weights * guesses).sum(axis=-1).clip(low, high)
    for _ in range(100):
        value, slope = excess(x)
        low, high = np.where(value < 0, x, low), np.where(value < 0, high, x)
        pending = (np.abs(value) > 1e-11) & (high - low > 1e-14 * np.abs(x))
        if not pending.any():
            break
        with np.errstate(all="ignore"):
            newton = x - value / slope
        x = np.where(pending, np.where((low < newton) & (newton < high), newton, (low + high) / 2), x)
    return x


class NormalMixture:
    """Equal parts of Normal(centre, noise²), with `noise` of shape (outputs, draws)."""

    def __init__(self, centre: np.ndarray, noise: np.ndarray) -> None:
        self.centre, self.noise = centre, noise

    def moments(self) -> np.ndarray:
        """The prediction and the standard deviation, along a last axis."""
        variance = self.centre.var(axis=2) + (self.noise**2).mean(axis=1)
        return np.stack([self.centre.mean(axis=2), np.sqrt(variance)], axis=2)

    def quantile(self, level: float) -> np.ndarray:
        def excess(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            z = (x[..., None] - self.centre) / self.noise
            return ndtr(z).mean(axis=2) - level, (np.exp(_log_normal(z)) / self.noise).mean(axis=2)

        return _solve(excess, self.centre + ndtri(level) * self.noise, np.array(1 / self.noise.shape[1]))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        each = (_log_normal((y[..., None] - self.centre) / self.noise) - np.log(self.noise)).sum(axis=1)
        return _normalised(each)[1] - np.log(each.shape[1])

    def functions(self, picks: np.ndarray) -> np.ndarray:
        """The networks that uniform `picks` choose, without noise."""
        return self.centre[:, :, self._chosen(picks)]

    def sample(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        functions = self.functions(picks)
        return functions + self.noise[:, self._chosen(picks)] * rng.standard_normal(functions.shape)

    def _chosen(self, picks: np.ndarray) -> np.ndarray:
        return (picks * self.centre.shape[2]).astype(int)


class _Pieces:
    """Normals, each cut to one interval, elementwise.

    They are mirrored so that the interval leans right: it runs from `near` to `far` deviations. Where it is
    `steep`, the density is taken as an exponential that falls away from the near `edge`.
    """

    def __init__(self, centre: np.ndarray, noise: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        self.centre, self.noise, self.low, self.high = centre, noise, low, high
        a, b = (((end.clip(-_HUGE, _HUGE) - centre) / noise).clip(-_HUGE, _HUGE) for end in (low, high))
        mirrored = a + b < 0
        self.unit = np.where(mirrored, -noise, noise)
        self.edge = np.where(mirrored, high, low).clip(-_HUGE, _HUGE)
        self.near, self.far = np.where(mirrored, -b, a), np.where(mirrored, -a, b)
        self.width = ((high.clip(-_HUGE, _HUGE) - low.clip(-_HUGE, _HUGE)) / noise).clip(1 / _HUGE, _HUGE)
        self.steep = (self.near > _STEEP) | (self.width < _NARROW)
        self.rate = np.maximum(self.near, 1e-6)
        self.log_tail = log_ndtr(-self.near)
        # The share of the tail beyond `near` that the interval holds.
        self.share = -np.expm1(
            np.where(self.steep, -self.rate * self.width, log_ndtr(-self.far) - self.log_tail)
        )
        steep_tail = _log_normal(self.near) - np.log(self.rate)
        self.log_mass = np.where(self.steep, steep_tail, self.log_tail) + np.log(self.share)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances."""
        with np.errstate(all="ignore"):  # each formula overflows only where the other is used
            at_near, at_far = (np.exp(_log_normal(z) - self.log_mass) for z in (self.near, self.far))
            shift = at_near - at_far
            variance = 1 + self.near * at_near - self.far * at_far - shift**2
            fall = self.rate * self.width
            cut = self.width * np.exp(-fall / 2) / self.share
            offset = np.where(fall < 1e-3, self.width / 2, 1 / self.rate - cut * np.exp(-fall / 2))
            steep_variance = np.where(fall < 1e-3, self.width**2 / 12, self.rate**-2 - cut**2)
            mean = np.where(self.steep, self.edge + self.unit * offset, self.centre + self.unit * shift)
        variance = np.where(self.steep, steep_variance, variance).clip(0, self.width**2 / 4)
        return mean.clip(self.low, self.high), variance * self.noise**2

    def quantile(self, level: np.ndarray) -> np.ndarray:
        from_near = np.where(self.unit < 0, 1 - level, level).clip(1e-16, 1 - 1e-16)
        log_left = np.log1p(-from_near * self.share)
        exponential = self.edge - self.unit * log_left / self.rate
        normal = self.centre - self.unit * ndtri_exp(self.log_tail + log_left)
        return np.where(self.steep, exponential, normal).clip(self.low, self.high)

    def cdf_and_density(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, offset = (x - self.centre) / self.unit, (x - self.edge) / self.unit
        log_left = np.where(self.steep, -self.rate * offset, log_ndtr(-z) - self.log_tail)
        from_near = -np.expm1(log_left) / self.share
        log_density = np.where(
            self.steep, log_left + np.log(self.rate / self.share), _log_normal(z) - self.log_mass
        )
        return np.where(self.unit < 0, 1 - from_near, from_near), np.exp(log_density) / self.noise


class TruncatedMixture(NormalMixture):
    """The mixture cut to `allowed` (rows, outputs, intervals, 2) and renormalised.

    A draw's weight is its mass in the allowed set, so a rule on one output also informs the others.
    """

    def __init__(self, centre: np.ndarray, noise: np.ndarray, allowed: np.ndarray) -> None:
        super().__init__(centre, noise)
        self.allowed = allowed
        filled = is_filled(allowed)
        self.ends = np.where(filled[..., None], allowed, 0.0)
        low, high = self.ends[:, :, None, :, 0], self.ends[:, :, None, :, 1]
        self.pieces = _Pieces(centre[..., None], noise[..., None], low, high)
        self.piece_shares, log_masses = _normalised(
            np.where(filled[:, :, None], self.pieces.log_mass, -np.inf)
        )
        self.draw_weights, log_total = _normalised(log_masses.sum(axis=1))
        self.log_allowed = log_total - np.log(centre.shape[2])
        self.weights = self.draw_weights[:, None, :, None] * self.piece_shares

    def moments(self) -> np.ndarray:
        """A mean in a forbidden gap moves to the nearest allowed value, the best under squared error."""
        means, variances = self.pieces.moments()
        mean = (self.weights * means).sum(axis=(2, 3))
        variance = (self.weights * (variances + (means - mean[..., None, None]) ** 2)).sum(axis=(2, 3))
        return np.stack([self._project(mean[..., None])[..., 0], np.sqrt(variance)], axis=2)

    def quantile(self, level: float) -> np.ndarray:
        shares = self.weights.sum(axis=2)
        piece = pick(shares.cumsum(axis=2), np.array(level))[..., None]
        share, upto = (np.take_along_axis(a, piece, axis=2) for a in (shares, shares.cumsum(axis=2)))
        within = (1 - (upto - level) / share).clip(0, 1)
        weights = np.take_along_axis(self.weights, piece[..., None], axis=3)[..., 0] / share
        pieces = self._cut(self.centre, self.noise, piece)

        def excess(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            cdf, density = pieces.cdf_and_density(x[..., None])
            return (weights * cdf).sum(axis=2) - within[..., 0], (weights * density).sum(axis=2)

        return _solve(excess, pieces.quantile(within), weights)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        inside = (self._project(y[..., None])[..., 0] == y).all(axis=1)
        return np.where(inside, super().log_density(y) - self.log_allowed, -np.inf)

    def functions(self, picks: np.ndarray) -> np.ndarray:
        return self._project(super().functions(picks))

    def sample(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        upto = self.draw_weights.cumsum(axis=1)
        draw = np.stack([row.searchsorted(picks * row[-1], side="right") for row in upto])[:, None]
        centre, noise = (np.take_along_axis(a, draw, axis=2) for a in (self.centre, self.noise[None]))
        piece = pick(
            np.take_along_axis(self.piece_shares.cumsum(axis=3), draw[..., None], axis=2),
            rng.random(centre.shape),
        )
        return self._cut(centre, noise, piece).quantile(rng.random(centre.shape))

    def _cut(self, centre: np.ndarray, noise: np.ndarray, piece: np.ndarray) -> _Pieces:
        ends = np.take_along_axis(self.ends, piece[..., None], axis=2)
        return _Pieces(centre, noise, ends[..., 0], ends[..., 1])

    def _project(self, values: np.ndarray) -> np.ndarray:
        flat = nearest(self.allowed.reshape(-1, *self.allowed.shape[2:]), values.reshape(-1, values.shape[2]))
        return flat.reshape(values.shape)


def pick(upto: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The position along the last axis at which a running sum passes each level, a share of its total."""
    return (upto <= levels[..., None] * upto[..., -1:]).sum(axis=-1)
