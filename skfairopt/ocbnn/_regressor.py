"""OCBNNRegressor."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array, check_scalar

from .._core.estimator import all_or_nothing
from .._core.options import positive
from .._core.storage import public
from .._data.preprocessing import read_for_fit
from .._data.table import Table
from .._data.targets import check_length, read_weights
from ._base import OCBNN
from ._binding import target_std
from ._constraints import Avoid, OutputConstraint, Target
from ._intervals import complement, contains, is_filled
from ._likelihoods import Gaussian
from ._mixtures import NormalMixture, TruncatedMixture
from ._rules import Rule, allowed_intervals, numeric_columns, regression_rule

_NEGLIGIBLE = 0.05  # of y's deviation: on noise-free data, chains may differ by this much without harm


@public("skfairopt")
class OCBNNRegressor(RegressorMixin, OCBNN):
    """A Bayesian neural network for regression whose outputs obey rules.

    The rules shape the prior, as in Yang et al. (2020). Then the predictive distribution is truncated to
    what `Allow` and `Forbid` permit, so that every mean, interval and draw obeys them at any input.

    Parameters
    ----------
    constraints : Allow, Forbid, Target, Avoid or a list of them, optional
        From `skfairopt.ocbnn`, in the column names and units of X and y.
    enforce : bool, default=True
        False leaves only the prior, which makes violations rare. It can be changed after `fit`.
    sampler : {"auto", "hmc", "svgd", "sgld", "bbb"} or Sampler, default="auto"
        "auto" is HMC, or SGLD on large data.
    prior : NormalPrior, AmortizedPrior, torch distribution or function, optional
        A function takes weights of shape (chains, n_weights) and returns each chain's log density.
    hidden_layer_sizes : "auto", int or sequence of int, default="auto"
        "auto" is one layer of 50 units, or fewer beyond 8,000 inputs.
    activation : {"rbf", "relu"}, default="rbf"
        "rbf" is exp(-z²).
    module : torch.nn.Module class or instance, optional
        A network of your own, in place of those layers. It runs in evaluation mode under `torch.vmap`.
    noise : float or one for each output, optional
        The deviation of the observation noise, in the units of y. By default it is learned.
    normalize_y : bool, default=True
        Whether the network and its prior work on standardised y.
    preprocessor : "auto", "passthrough" or transformer, default="auto"
    validation_fraction : float, default=0
        The share of rows held out to record `valid_loss`.
    callbacks : list of skorch callbacks, optional
    device : str, default="auto"
        "auto" takes a GPU for large work only.
    random_state : int, RandomState or None
    verbose : int, default=0
        Show progress bars.

    Attributes
    ----------
    diagnostics_ : dict
        "acceptance" and "divergences" of HMC's kept trajectories. Over predictions at training rows, the
        median "r_hat" and "ess", "r_hat_max", and "monte_carlo_error" as a share of the predictive deviation.
        "missed_structure" is the share of y's variance that neighbouring rows' residuals have in common.
    noise_ : ndarray of shape (n_draws, n_outputs)
        Each draw's noise deviation, in the units of y.
    sampler_ : Sampler
    prior_ : NormalPrior, or the user's prior
    history_ : skorch History
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> import numpy as np
    >>> from skfairopt.ocbnn import Allow
    >>> X = np.linspace(0, 1, 30)[:, None]
    >>> bnn = OCBNNRegressor(Allow(y=(0, None)), random_state=0).fit(X, 1 - X[:, 0])
    >>> bool(bnn.predict_interval([[50.0]]).min() >= 0)
    True
    """

    def __init__(
        self,
        constraints: Any = None,
        *,
        enforce: bool = True,
        sampler: Any = "auto",
        prior: Any = None,
        hidden_layer_sizes: Any = "auto",
        activation: str = "rbf",
        module: Any = None,
        noise: Any = None,
        normalize_y: bool = True,
        preprocessor: Any = "auto",
        validation_fraction: float = 0.0,
        callbacks: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            constraints,
            enforce=enforce,
            sampler=sampler,
            prior=prior,
            hidden_layer_sizes=hidden_layer_sizes,
            activation=activation,
            module=module,
            preprocessor=preprocessor,
            validation_fraction=validation_fraction,
            callbacks=callbacks,
            device=device,
            random_state=random_state,
            verbose=verbose,
        )
        self.noise = noise
        self.normalize_y = normalize_y

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Sample the posterior. y has shape (n_rows,) or (n_rows, n_outputs).

        `sample_weight` multiplies each row's log likelihood. Rows of weight zero are left out and the
        other weights are scaled to average 1, so large weights do not narrow the intervals.
        """
        table = read_for_fit(X, self.preprocessor)
        weights = read_weights(sample_weight, len(table))
        self._fit(table, y, *self._fit_y(y, weights), weights)
        return self

    @all_or_nothing
    def fit_prior(self, X: Any, y: Any = None) -> Self:
        """Sample the prior with its constraints, so that every method gives the prior predictive.

        X only sets the columns and their ranges, and y, if given, the outputs and their units.
        """
        table = read_for_fit(X, self.preprocessor)
        likelihood, _ = self._fit_y(np.zeros(len(table)) if y is None else y, np.ones(len(table)))
        self._fit(table, y, likelihood)
        return self

    def _fit_y(self, y: Any, weights: np.ndarray) -> tuple[Gaussian, torch.Tensor]:
        values = _numbers(y, len(weights))
        self._flat_ = values.ndim == 1
        values = values.reshape(len(weights), -1)
        self._output_names_ = list(getattr(y, "columns", [getattr(y, "name", 0)] if self._flat_ else []))
        self._output_names_ = self._output_names_ or list(range(values.shape[1]))
        check_scalar(self.normalize_y, "normalize_y", (bool, np.bool_))
        scaler = StandardScaler().fit(values if self.normalize_y else 0 * values, sample_weight=weights)
        fixed = None
        if self.noise is not None:
            noise = np.ravel(self.noise)
            if (
                noise.dtype.kind not in "iuf"
                or len(noise) not in (1, values.shape[1])
                or not (np.isfinite(noise) & (noise > 0)).all()
            ):
                raise ValueError(
                    f"noise must be None, a positive number or one for each output; got {self.noise!r}."
                )
            fixed = torch.tensor(np.log(noise / scaler.scale_), dtype=torch.float32)
        self._offset_, self._scale_ = scaler.mean_, scaler.scale_
        return Gaussian(values.shape[1], fixed), torch.tensor(scaler.transform(values), dtype=torch.float32)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, and if asked its standard deviation, observation noise included.

        A mean that falls in a forbidden gap moves to the nearest allowed value.
        """
        moments = self._shaped(self._collect(self._read(X), lambda mixture, _: mixture.moments()))
        return (moments[..., 0], moments[..., 1]) if return_std else moments[..., 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The central quantiles that hold `coverage` of the predictive distribution, noise included.

        The shape is (n_rows, 2), or (n_rows, n_outputs, 2). Both ends are allowed values, though a
        forbidden gap may lie between them.
        """
        positive(coverage, "coverage", below=1)
        levels = (1 - coverage) / 2, (1 + coverage) / 2
        ends = self._collect(
            self._read(X), lambda mixture, _: np.stack([*map(mixture.quantile, levels)], axis=2)
        )
        return self._shaped(ends)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = None, *, noise: bool = True
    ) -> np.ndarray:
        """Draw from the predictive distribution: shape (n_rows, n_samples) or (n_rows, n_outputs, n_samples).

        With `noise=False`, each sample is one network's curve through all the rows, moved to the nearest
        allowed value where it breaks a rule.
        """
        rng = self._generator(n_samples, random_state)
        picks = rng.random(n_samples)
        draws = self._collect(
            self._read(X), lambda m, _: m.sample(picks, rng) if noise else m.functions(picks)
        )
        return self._shaped(draws)

    def log_predictive_density(self, X: Any, y: Any) -> np.ndarray:
        """For each row, the log density of its y; minus infinity if an enforced rule forbids it."""
        table = self._read(X)
        observed = self._read_y(y, len(table))
        return self._collect(table, lambda mixture, rows: mixture.log_density(observed[rows]))

    def forbidden_intervals(self, X: Any) -> np.ndarray:
        """What `Allow` and `Forbid` rule out at each row, whether or not it is enforced.

        The shape is (n_rows, n_intervals, 2) or (n_rows, n_outputs, n_intervals, 2); unused slots are NaN.
        """
        table = self._read(X)
        rules = [rule for rule in self._rules_ if rule.is_hard]
        allowed = self._permitted(rules, [rule.covers(table) for rule in rules], table)
        gaps = complement(allowed.reshape(-1, *allowed.shape[2:]))
        gaps[~is_filled(gaps)] = np.nan
        return self._shaped(gaps.reshape(*allowed.shape[:2], -1, 2))

    def _collect(self, table: Table, ask: Callable[[NormalMixture, np.ndarray], np.ndarray]) -> np.ndarray:
        """Put a question to the predictive distribution of every row."""
        rows, answers = zip(
            *((rows, ask(mixture, rows)) for rows, mixture in self._mixtures(table)), strict=True
        )
        return np.concatenate(answers)[np.concatenate(rows).argsort(kind="stable")]

    def _mixtures(self, table: Table) -> Iterator[tuple[np.ndarray, NormalMixture]]:
        rules, covered = self._enforced(table)
        ruled = np.any([np.zeros(len(table), dtype=bool), *covered], axis=0)
        allowed = self._permitted(rules, covered, table) if ruled.any() else np.empty(0)
        for block, centre in self._outputs(table):
            free, bound = np.flatnonzero(~ruled[block]), np.flatnonzero(ruled[block])
            if len(free):
                yield block.start + free, NormalMixture(centre[free], self.noise_.T)
            if len(bound):
                yield (
                    block.start + bound,
                    TruncatedMixture(centre[bound], self.noise_.T, allowed[block][bound]),
                )

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0] if self._flat_ else values

    def _read_y(self, y: Any, n_rows: int) -> np.ndarray:
        names = self._output_names_
        values = _numbers(y[names] if set(getattr(y, "columns", ())) == set(names) else y, n_rows)
        if values.size != n_rows * len(names):
            raise ValueError(f"y has shape {values.shape}, but the model has {len(names)} output(s).")
        return values.reshape(n_rows, -1)

    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        return self._offset_, self._scale_

    def _rule(self, constraint: OutputConstraint, table: Table) -> Rule:
        return regression_rule(constraint, table, self._output_names_)

    def _permitted(self, rules: Sequence[Rule], covered: Sequence[np.ndarray], table: Table) -> np.ndarray:
        return allowed_intervals(rules, covered, table, len(self._output_names_))

    def _keep_extra(self, likelihood: Gaussian, extra: torch.Tensor) -> None:
        self.noise_ = likelihood.log_noise(extra).exp().cpu().numpy() * self._scale_

    def _spread(self, predictions: torch.Tensor) -> torch.Tensor:
        noise = torch.from_numpy(((self.noise_ / self._scale_) ** 2).mean(axis=0))
        return (predictions.var((0, 1), correction=0) + noise[:, None] + _NEGLIGIBLE**2).sqrt()

    def _violations(self, rule: Rule, table: Table, y: Any) -> dict[str, float]:
        breaks = partial(self._breaks, rule)
        raw = sum(
            breaks(table.take(rows), f[:, rule.output]).mean(axis=1).sum() for rows, f in self._outputs(table)
        )
        predicted = self._collect(table, lambda mixture, _: mixture.moments())[:, rule.output, :1]
        figures = {"raw_violation": raw / len(table), "violation": breaks(table, predicted).mean()}
        if y is not None:
            figures["data_violation"] = breaks(table, y[:, [rule.output]]).mean()
        return figures

    def _breaks(self, rule: Rule, table: Table, values: np.ndarray) -> np.ndarray:
        """Which of the `values` (rows, any) break the rule."""
        rows = np.arange(len(table))
        if isinstance(rule.constraint, Avoid):
            return (rule.sides(*numeric_columns(table), torch.tensor(values.T)) < 0).all(0).T.numpy()
        if isinstance(rule.constraint, Target):
            distance = np.abs(values[..., None] - rule.values(table, rows)[:, None]).min(axis=2)
            return distance > 2 * target_std(rule.constraint, self._scale_[rule.output])
        return contains(rule.gaps(table, rows), values)


def _numbers(y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    check_length(values, n_rows, "y")
    return values
