"""RateConstrainedClassifier."""

import copy
import math
import numbers
import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from .._core.description import choose
from .._core.estimator import all_or_nothing
from .._core.storage import public
from .._data.groups import Sensitive
from .._data.preprocessing import read_for_fit
from .._data.targets import fit_labels, read_weights
from .._data.typical import typical_row
from .._measure.cells import Cells, compile_rules
from .._measure.sample import Sample, read_clusters
from .._training.runtime import draw_seed, threads_for
from ..exceptions import InfeasibleError, InfeasibleWarning
from ._contributions import MOST_COLUMNS
from ._decide.choosing import Chooser, expectation
from ._decide.confidence import split
from ._decide.deciding import Decider
from ._game.games import GAMES, Game
from ._game.options import Network
from ._game.training import Trainer
from ._inputs import InputOptions, Inputs
from ._predictor import RatePredictor

_CHOICES = {
    "on_infeasible": ("raise", "warn"),
    "selection": ("last", "best", "shrink"),
    "randomized": (False, True),
    "base_saw_rows": (None, False, True),
}
_SNAPSHOTS = 8
_THREADED = 2 * 10**7  # entries of the encoded table, above which several threads repay their overhead


@public("skfairopt")
class RateConstrainedClassifier(RatePredictor):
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
        The positive classes. It is needed if the result depends on it, unless the labels are 0/1, -1/1,
        yes/no or true/false.
    cluster_column : str or int, optional
        A column of X whose equal values mark rows that are not independent, such as one person's. Those
        rows share a fold, and intervals allow for them. It is never a model input.
    monotonic_cst : dict or array, optional
        1 for a column in which the positive class's score and risk may only rise, and -1 for one in which
        they may only fall. It needs two classes.
    margin : float, default=1.7
        The room to leave inside each bound, in standard errors, so that it holds on new rows. 0 spends the
        whole bound, and 2 keeps the 95% interval inside it. Less is left if that would cost much of
        the model's lead over a constant.
    randomized : bool, default=False
        Draw each decision from a mixture of snapshots. The constraints then hold in expectation.
    confidence : float, optional
        Make the constraints hold on the population with this confidence, by testing them on 30% of
        the rows, which training does not see.
    on_infeasible : {"raise", "warn"}, default="raise"
        Whether to raise `InfeasibleError`, or to warn and keep the closest model.
    base_estimator : classifier, optional
        Cross-fit this classifier, or use it as it is if frozen, and train the network to correct its scores.
    base_saw_rows : bool, optional
        Whether a frozen `base_estimator` was trained on rows given to `fit`. Unless it is False, copies of
        it are cross-fitted, and the bounds must hold on their scores too if they are less accurate.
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
        By default a third for your own `module`, and 0 for our network, whose members each leave out a fold.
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
    baseline_ : dict
        The typical row that `contributions` compares with: rounded medians, and the commonest categories.
    feasible_ : bool
        False only for a closest model, kept by `on_infeasible="warn"` or carried by the error.
    history_ : skorch.history.History
        By epoch: `train_loss`, `max_violation`, and for each constraint `violations` and `multipliers`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from skfairopt.rates import recall
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> model = RateConstrainedClassifier(recall() >= 0.95, pos_label=0, random_state=0).fit(X, y)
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
        cluster_column: Any = None,
        monotonic_cst: Any = None,
        margin: float = 1.7,
        randomized: bool = False,
        confidence: float | None = None,
        on_infeasible: str = "raise",
        base_estimator: Any = None,
        base_saw_rows: bool | None = None,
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
        self.cluster_column = cluster_column
        self.monotonic_cst = monotonic_cst
        self.margin = margin
        self.randomized = randomized
        self.confidence = confidence
        self.on_infeasible = on_infeasible
        self.base_estimator = base_estimator
        self.base_saw_rows = base_saw_rows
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
        """Compile the rules, train, decide on unseen scores, and verify the output of `predict`.

        `sample_weight` enters both the loss and the rates. `sensitive_features` gives the groups when
        they are not columns of X.

        Raises
        ------
        InfeasibleError
            If no model meets the constraints, or only a nearly constant one does, or one that memorises.
        """
        cells, inputs = self._prepare(X, y, sample_weight, sensitive_features)
        failure = self._fit_prepared(cells, inputs)
        if failure is not None:
            if self.on_infeasible == "raise":
                raise InfeasibleError(failure, copy.copy(self))
            warnings.warn(failure, InfeasibleWarning, stacklevel=3)
        return self

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any = None, sensitive_features: Any = None
    ) -> tuple[Cells, Inputs]:
        """The compiled rules, and the model's inputs, which fits under other bounds can share."""
        self._check_params()
        table = read_for_fit(X, self.preprocessor)
        weights = read_weights(sample_weight, len(table))
        self.classes_, labels = fit_labels(y, len(table), weights)
        sensitive = Sensitive(table, self.sensitive_columns, sensitive_features, y)
        clusters = read_clusters(table, self.cluster_column)
        sample = Sample(table, self.classes_, labels, weights, sensitive, strict=True, clusters=clusters)
        cells = compile_rules(self.objective, self.constraints, sample, self.pos_label)
        cells.refuse_empty_rates()
        options = {name: getattr(self, name) for name in InputOptions.__annotations__} | {
            "module": self._module()
        }
        inputs = InputOptions(**options).fit(cells, y, draw_seed(self.random_state))
        self._preprocessing_, self._base_ = inputs.preprocessing, inputs.base_model
        self._preprocessing_.describe_on(self)
        # A Pipeline or a frozen model may read a column that our encoder leaves out.
        used = inputs.preprocessing.used if self.base_estimator is None else inputs.preprocessing.inputs
        explainable = len(table.data.shape) == 2 and len(used) <= MOST_COLUMNS
        self.baseline_ = typical_row(table, used) if explainable else None
        return cells, inputs

    def _fit_prepared(self, cells: Cells, inputs: Inputs) -> str | None:
        """Train, decide and verify. Return the reason why the model breaks its promise, if it does."""
        choosing, testing = (
            split(cells, inputs.seed) if self.confidence and cells.rules.bounds else (cells, None)
        )
        trainer = Trainer(
            module=self._module(),
            game=choose("game", self.game, GAMES, Game),
            margin=self.margin,
            learning_rate=self.learning_rate,
            max_epochs=self.max_epochs,
            batch_size=self.batch_size,
            validation_fraction=self.validation_fraction or 0.0,
            constraint_fraction=self.constraint_fraction,
            callbacks=self.callbacks,
            seed=inputs.seed,
            verbose=self.verbose,
        )
        mixes, best_ranked = self.randomized or self.selection == "shrink", self.selection == "best"
        with threads_for(large=math.prod(inputs.learned.shape) > _THREADED):
            trained = trainer.run(inputs, choosing, _SNAPSHOTS if mixes or best_ranked else 0)
            decider = Decider(trained, inputs, choosing, best_ranked, inputs.seed)
            chooser = Chooser(
                decider, mixes, bool(self.randomized), not trainer.own or self.base_estimator is not None
            )
            if testing is None or self.confidence is None:
                choice = chooser.with_margin(self.margin)
            else:
                choice = chooser.with_confidence(self.confidence, testing, cells)
            self._calibration_, self._report_ = (
                choice.outcome.calibration,
                expectation(choice, decider, self.margin),
            )
        mixture = choice.outcome.mixture
        self.snapshots_, self.snapshot_weights_, self._randomized_ = (
            mixture.snapshots,
            mixture.weights,
            mixture.randomized,
        )
        self.history_, self.feasible_, self._groups_ = (
            trained.history,
            choice.failure is None,
            cells.rules.groups,
        )
        return choice.failure

    def _module(self) -> Any:
        if isinstance(self.module, str):
            return choose("module", self.module, {"linear": partial(Network, hidden_units=0)}, Network)
        return Network() if self.module is None else self.module

    def _check_params(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}; got {getattr(self, name)!r}.")
        if not 0 <= check_scalar(self.margin, "margin", numbers.Real) < np.inf:
            raise ValueError(f"margin must be a number of standard errors, zero or more; got {self.margin}.")
        for name in ("confidence", "constraint_fraction", "validation_fraction"):
            if getattr(self, name) is not None:
                edges = "neither" if name == "confidence" else "left"
                check_scalar(
                    getattr(self, name), name, numbers.Real, min_val=0, max_val=1, include_boundaries=edges
                )
