"""RateConstrainedClassifier."""

import copy
import math
import numbers
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._core.description import choose
from .._core.estimator import Estimator, all_or_nothing
from .._core.storage import public
from .._data.encoding import Ramps, TableEncoder
from .._data.groups import Sensitive, hidden_columns
from .._data.preprocessing import fit_preprocessing, read_for_fit
from .._data.table import Table
from .._data.targets import fit_labels, read_weights
from .._measure.cells import Cells
from .._measure.plan import Plan
from .._measure.report import ConstraintReport
from .._measure.reporting import build_report
from .._measure.sample import Sample, read_sample
from .._training.features import Features, resident
from .._training.runtime import draw_seed, inference_device, resolve_device, threads_for
from ..exceptions import InfeasibleError, InfeasibleWarning
from ._decide.confidence import split
from ._decide.snapshots import Mixture, draw, snapshot_probabilities
from ._fitting import THREADED, Fitting
from ._game.games import GAMES, Game
from ._game.training import Network, Trainer
from ._stacking import fit_stack, joined

_RAMPS = Ramps(bins=32, gain=1.5, max_width=256)
_CHOICES = {
    "on_infeasible": ("raise", "warn"),
    "selection": ("last", "best", "shrink"),
    "randomized": (False, True),
}
_ON_GPU = 5 * 10**7  # entries of the encoded table, above which a GPU repays its start-up


@public("skfairopt")
class RateConstrainedClassifier(ClassifierMixin, Estimator):
    """A classifier whose `predict` meets bounds on its rates: fairness, recall, precision or churn.

    Parameters
    ----------
    constraints : constraint or list of them, optional
        From `skfairopt.rates`, such as `EqualizedOdds(max_gap=0.02)` or `recall() >= 0.7`.
    objective : Expression, optional
        What to minimise, if not the error rate.
    sensitive_columns : column, Bands, Pool or list of them, optional
        Columns of X, by name or position, whose crossed values make the groups.
    use_sensitive : bool or list of columns, default=False
        Which sensitive columns the model may read. `predict` does not need the others.
    pos_label : label or list of labels, optional
        The positive classes. For two classes the default is `classes_[1]`.
    randomized : bool, default=False
        Draw each decision from a mixture of snapshots. The constraints then hold in expectation.
    confidence : float, optional
        Make the constraints hold on the population with this confidence, by testing them on 30% of
        the rows, which training does not see.
    on_infeasible : {"raise", "warn"}, default="raise"
        Whether to raise `InfeasibleError`, or to warn and keep the closest model.
    base_estimator : classifier, optional
        Cross-fit this classifier, or use it as it is if frozen, and train the network to correct its scores.
    module : Network, "linear", or a torch.nn.Module class or instance, optional
        A module returns one logit for each class, or a single one for two classes. A constructor that asks
        for `n_features` and `n_outputs` gets them.
    game : str or Game, default="lagrangian"
        "lagrangian", "proxy-lagrangian", "external-regret" or "network", or an object with options.
    selection : {"last", "best", "shrink"}, default="last"
        Start from the final model, or from the best-ranked snapshot, and adjust its last layer until it is
        feasible; or keep the shrinking LP's mixture if that is feasible. `randomized` always shrinks.
    constraint_fraction : float, optional
        Two-dataset training: this share of the rows moves the multipliers, and the rest train the model.
        By default 0.25 for a `module` large enough to memorise the rows, and otherwise 0.
    preprocessor : "auto", "passthrough" or transformer, default="auto"
    learning_rate : float or "auto", default="auto"
    max_epochs, batch_size : int or "auto", default="auto"
        By default a few hundred steps, and at least two epochs.
    validation_fraction : float, optional
        Keep this share of the rows from training and record `valid_loss`. The constraints still cover them.
    callbacks : list of skorch callbacks, optional
    device : "auto", "cpu" or "cuda", default="auto"
    random_state : int, optional
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray
    snapshots_ : list
        The classifiers in the mixture; `snapshot_proba` gives their probabilities.
    snapshot_weights_ : ndarray
    feasible_ : bool
        False only for a closest model, kept by `on_infeasible="warn"` or carried by the error.
    history_ : skorch.history.History
        By epoch: `train_loss`, `max_violation`, and for each constraint `violations` and `multipliers`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from skfairopt.rates import recall
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> model = RateConstrainedClassifier(recall() >= 0.99, pos_label=0, random_state=0).fit(X, y)
    >>> model.constraint_report(X, y).met
    True
    """

    __metadata_request__fit = {"sensitive_features": True}  # noqa: RUF012

    def __init__(
        self,
        constraints: Any = None,
        *,
        objective: Any = None,
        sensitive_columns: Any = None,
        use_sensitive: Any = False,
        pos_label: Any = None,
        randomized: bool = False,
        confidence: float | None = None,
        on_infeasible: str = "raise",
        base_estimator: Any = None,
        module: Any = None,
        game: str | Game = "lagrangian",
        selection: str = "last",
        constraint_fraction: float | None = None,
        preprocessor: Any = "auto",
        learning_rate: float | str = "auto",
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        validation_fraction: float | None = None,
        callbacks: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.constraints = constraints
        self.objective = objective
        self.sensitive_columns = sensitive_columns
        self.use_sensitive = use_sensitive
        self.pos_label = pos_label
        self.randomized = randomized
        self.confidence = confidence
        self.on_infeasible = on_infeasible
        self.base_estimator = base_estimator
        self.module = module
        self.game = game
        self.selection = selection
        self.constraint_fraction = constraint_fraction
        self.preprocessor = preprocessor
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.preprocessor != "passthrough"
        tags.non_deterministic = self.randomized is True
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, sensitive_features: Any = None) -> Self:
        """Train, then verify the constraints on the output of `predict`.

        `sample_weight` enters both the loss and the rates. `sensitive_features` gives the groups when
        they are not columns of X.

        Raises
        ------
        InfeasibleError
            If no model meets the constraints, or only a nearly constant one does.
        """
        failure = next(self._fit_each([self.constraints], X, y, sample_weight, sensitive_features))
        if failure is not None:
            if self.on_infeasible == "raise":
                raise InfeasibleError(failure, copy.copy(self))
            warnings.warn(failure, InfeasibleWarning, stacklevel=3)
        return self

    def _fit_each(
        self,
        constraint_sets: list[Any],
        X: Any,
        y: Any,
        sample_weight: Any = None,
        sensitive_features: Any = None,
    ) -> Iterator[str | None]:
        """Fit under each set of constraints in turn, yielding None or the reason for failure.

        The sets must differ only in their bounds: they share the features, and each continues the last run.
        """
        self._check_params()
        table = read_for_fit(X, self.preprocessor)
        weights = read_weights(sample_weight, len(table))
        self.classes_, labels = fit_labels(y, len(table), weights)
        sensitive = Sensitive(table, self.sensitive_columns, sensitive_features, y)
        sample = Sample(table, self.classes_, labels, weights, sensitive, strict=True)
        seed, fitting = draw_seed(self.random_state), None
        for constraints in constraint_sets:
            cells = Cells(Plan(self.objective, constraints, sample, self.pos_label))
            cells.refuse_empty_rates()
            choosing, testing = split(cells, self.confidence, seed)
            fitting = fitting or self._prepare(sample, y, choosing, seed)
            candidate, self.history_, failure = fitting.run(cells, choosing, testing)
            self.snapshots_, self.snapshot_weights_ = candidate.mixture.snapshots, candidate.mixture.weights
            self._randomized_, self.feasible_ = fitting.randomized, failure is None
            yield failure

    def _check_params(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}; got {getattr(self, name)!r}.")
        for name in ("confidence", "constraint_fraction", "validation_fraction"):
            if getattr(self, name) is not None:
                edges = "neither" if name == "confidence" else "left"
                check_scalar(
                    getattr(self, name), name, numbers.Real, min_val=0, max_val=1, include_boundaries=edges
                )

    def _fit_features(self, sample: Sample, y: Any, cells: Cells, seed: int) -> tuple[Features, Features]:
        """The features that training sees, and those that `predict` will."""
        table, factors = sample.table, cells.plan.factors
        by = [spec for factor in factors if factor.kind == "groups" for spec in factor.source]
        hidden = hidden_columns(table, sample.sensitive.columns_in_table(by), self.use_sensitive)
        hidden += [
            table.resolve(f.source)
            for f in factors
            if f.kind == "reference" and not hasattr(f.source, "predict")
        ]
        rows = np.flatnonzero(cells.weights)
        fit = partial(fit_preprocessing, self.preprocessor, ramps=_RAMPS, hidden=hidden)
        if len(rows) == len(table):
            self._preprocessing_, features = fit(table, y)
        else:
            self._preprocessing_, _ = fit(table.take(rows), self.classes_[sample.labels[rows]])
        # A target encoder, for one, treats the rows that it was fitted on specially.
        special = len(rows) < len(table) or hasattr(self.preprocessor, "fit_transform")
        deployed = self._preprocessing_.transform(table) if special else features
        features = features if len(rows) == len(table) else deployed
        self._preprocessing_.describe_on(self)
        self._stack_ = None
        if self.base_estimator is None:
            return features, deployed
        self._stack_, unseen, seen = fit_stack(
            self.base_estimator, self._preprocessing_, deployed, sample, cells, seed
        )
        return joined(features, unseen), joined(deployed, seen)

    def _prepare(self, sample: Sample, y: Any, cells: Cells, seed: int) -> Fitting:
        module = Network() if self.module is None else self.module
        if isinstance(module, str):
            module = choose("module", module, {"linear": partial(Network, hidden_units=0)}, Network)
        game = choose("game", self.game, GAMES, Game)
        learned, deployed = self._fit_features(sample, y, cells, seed)
        size = math.prod(learned.shape)
        device = resolve_device(self.device, large=size > _ON_GPU)
        with threads_for(large=size > THREADED):
            features = resident(learned, device)
            deployed = features if deployed is learned else resident(deployed, device)
        encoder = self._preprocessing_.encoder
        trainer = Trainer(
            features=features,
            ramps=encoder.ramp_columns if isinstance(encoder, TableEncoder) else slice(0, 0),
            residual=self._stack_ is not None,
            module=module,
            game=game,
            learning_rate=self.learning_rate,
            max_epochs=self.max_epochs,
            batch_size=self.batch_size,
            validation_fraction=self.validation_fraction or 0.0,
            constraint_fraction=self.constraint_fraction,
            callbacks=self.callbacks,
            device=device,
            seed=seed,
            verbose=self.verbose,
        )
        return Fitting(trainer, deployed, bool(self.randomized), self.selection, self.confidence)

    def _read(self, X: Any) -> Table:
        check_is_fitted(self)
        return self._preprocessing_.read(X, type(self).__name__)

    def _apply(self, function: Any, table: Table) -> np.ndarray:
        """Call `function(features, device)` on the table's model inputs."""
        features = self._preprocessing_.transform(table)
        if self._stack_ is not None:
            features = self._stack_.features(self._preprocessing_, table, features, self.classes_)
        size = math.prod(features.shape)
        return function(features, inference_device(self.device, large=size > _ON_GPU))

    @property
    def _mixture(self) -> Mixture:
        return Mixture(self.snapshots_, self.snapshot_weights_, self._randomized_)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The weighted mean of the snapshots' probabilities or, if randomised, each decision's exact chance.

        A constrained model's probabilities are not calibrated risks.
        """
        table = self._read(X)
        return self._apply(self._mixture.probabilities, table)

    def predict(self, X: Any, random_state: Any = None) -> np.ndarray:
        """The likeliest class. A randomised model draws anew at each call, unless given `random_state`."""
        probabilities = self.predict_proba(X)
        if self._randomized_:
            return self.classes_[draw(probabilities, np.random.default_rng(draw_seed(random_state)))]
        return self.classes_[probabilities.argmax(axis=1)]

    def snapshot_proba(self, X: Any) -> np.ndarray:
        """Each snapshot's probabilities, with shape (snapshots, rows, classes)."""
        table = self._read(X)
        return self._apply(partial(snapshot_probabilities, self.snapshots_), table)

    def constraint_report(
        self, X: Any, y: Any, *, sample_weight: Any = None, sensitive_features: Any = None
    ) -> ConstraintReport:
        """Measure each constraint on these rows: its bound, value, 95% interval, rows and verdict.

        A randomised model is measured in expectation. `to_frame(details=True)` has each group's rate.
        """
        table = self._read(X)
        sample = read_sample(
            table,
            y,
            self.classes_,
            sensitive_columns=self.sensitive_columns,
            sensitive_features=sensitive_features,
            sample_weight=sample_weight,
        )
        cells = Cells(Plan(None, self.constraints, sample, self.pos_label))
        probabilities = self._apply(self._mixture.probabilities, table)
        decisions = self._mixture.decisions(probabilities)
        return build_report(cells, cells.measure(decisions, probabilities), decisions)
