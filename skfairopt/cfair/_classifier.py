"""The estimator: parameters, input checks and fitted attributes."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from .._core.estimator import Estimator, all_or_nothing
from .._core.options import count, one_of, positive
from .._core.storage import public
from .._data.encoding import Ramps
from .._data.groups import Sensitive, hidden_columns
from .._data.preprocessing import fit_preprocessing, read_for_fit
from .._data.targets import fit_labels, read_weights
from .._training.runtime import inference_device, threads_for
from ._mixture import blend
from ._objective import VARIANTS, Outcomes
from ._training import suits_gpu, train

MAX_CELLS = 10_000
_ROWS_PER_RAMP = 100
_RAMPS_PER_COLUMN = 32
_MOST_RAMPS = 256
_THREADED_ROWS = 10_000


@public("skfairopt")
class CFairClassifier(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Estimator):
    """A classifier on top of a learned representation that hides the groups.

    An encoder learns to predict the label while adversaries, one for each label, try to read the group from
    its output. That draws the groups' error rates together, with no bound promised: `history_` has the gaps
    reached. For a bound, use `RateConstrainedClassifier`.

    Parameters
    ----------
    variant : {"cfair", "cfair-eo", "fair", "mlp"}, default="cfair"
        "cfair" minimises the balanced error and aims at equalized odds and equal error. "cfair-eo" minimises
        the plain error and aims at equalized odds. "fair" has one adversary and aims at demographic parity.
        "mlp" has none, and needs no groups.
    mu : float, default=20
        The weight of the adversaries' loss. More closes the gaps further, at a cost in error.
    sensitive_columns : column name or position, Bands, Pool, or a list of them, optional
        The columns of X that make the groups; several are crossed. Or pass `sensitive_features` to `fit`.
    use_sensitive : bool or list of columns, default=False
        Whether the sensitive columns are also inputs.
    n_components : int or "auto", default="auto"
        The width of the representation. "auto" is one less than the number of classes, and at most 32.
        A wider one keeps more of X, and leaks more: check it with `skfairopt.metrics.group_leak`.
    hidden_layer_sizes : tuple of int, default=(32,)
        The encoder's ReLU layers, which a tanh layer of `n_components` units follows.
    module : torch.nn.Module class or instance, optional
        Your own encoder, whose output is the representation. It is copied, and its arguments can be
        searched as `module__name`. A constructor may ask for `n_features` and `n_outputs`.
    adversary_size : int, default=16
        The units in the hidden layer that the adversaries share.
    preprocessor : "auto", "passthrough" or transformer, default="auto"
        "auto" imputes, scales and encodes raw columns.
    alpha : float, default=2
        Scales the encoder's L2 penalty, which also grows as the rows get wider or fewer.
    optimizer : torch.optim class, optional
        It runs at a constant `learning_rate`. The default is Adam, with a rate that falls to zero through
        the second half of training, except for the adversaries.
    learning_rate : float, default=0.01
    batch_size : int or "auto", default="auto"
        "auto" is a 40th of the rows, from 512 to 2,048.
    max_epochs : int or "auto", default="auto"
        "auto" makes about 320 steps, in 4 to 50 epochs.
    warmup : float, default=0.25
        The share of the steps over which `mu` rises from zero.
    n_snapshots : int, default=10
        The most snapshots, from the second half of training, that compete for the mixture. It takes at
        most five. 1 keeps the last epoch.
    validation_fraction : float, default=0
        The share of rows held out to record `valid_loss` and the other `valid_` figures.
    callbacks : list of skorch callbacks, optional
    device : str or torch.device, default="auto"
        "auto" takes a GPU for large dense input.
    random_state : int, RandomState or None, default=None
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    snapshots_ : list
        The models in the mixture. Each has its `epoch`.
    snapshot_weights_ : ndarray of shape (len(snapshots_),)
    history_ : skorch.history.History
        For each epoch, on the training rows: `error`, `balanced_error`, `task_loss`, `adversary_loss` and,
        given groups, `equalized_odds_gap`, `error_gap`, `demographic_parity_gap` and `joint_error`. The last
        epoch also has the figures of `predict`, as `mixture_equalized_odds_gap` and so on.
    n_components_ : int
        The width of the output of `transform`.
    n_iter_ : int
        The epochs run.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)

    References
    ----------
    Zhao, Coston, Adel and Gordon, "Conditional Learning of Fair Representations", ICLR 2020.

    Examples
    --------
    >>> import numpy as np
    >>> from skfairopt import CFairClassifier
    >>> rng = np.random.default_rng(0)
    >>> group, y = rng.integers(2, size=(2, 2000))
    >>> X = rng.normal(size=(2000, 2)) + np.c_[2 * y + 2 * group, y]
    >>> fair = CFairClassifier(random_state=0).fit(X, y, sensitive_features=group)
    >>> fair.transform(X).shape
    (2000, 1)
    >>> fair.history_[-1, "mixture_equalized_odds_gap"] < 0.05
    True
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    def __init__(
        self,
        variant: str = "cfair",
        mu: float = 20.0,
        *,
        sensitive_columns: Any = None,
        use_sensitive: Any = False,
        n_components: int | str = "auto",
        hidden_layer_sizes: Any = (32,),
        module: Any = None,
        adversary_size: int = 16,
        preprocessor: Any = "auto",
        alpha: float = 2.0,
        optimizer: Any = None,
        learning_rate: float = 0.01,
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        warmup: float = 0.25,
        n_snapshots: int = 10,
        validation_fraction: float | None = 0.0,
        callbacks: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.variant = variant
        self.mu = mu
        self.sensitive_columns = sensitive_columns
        self.use_sensitive = use_sensitive
        self.n_components = n_components
        self.hidden_layer_sizes = hidden_layer_sizes
        self.module = module
        self.adversary_size = adversary_size
        self.preprocessor = preprocessor
        self.alpha = alpha
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.warmup = warmup
        self.n_snapshots = n_snapshots
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None) -> Self:
        """Learn the representation and the classifier.

        Parameters
        ----------
        X : data frame, array or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Weighs the rows in every loss and rate. Rows of weight zero are left out.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_attributes), optional
            The groups, if they are not columns of X.

        Returns
        -------
        self
        """
        self._check_params()
        table = read_for_fit(X, self.preprocessor)
        weights = read_weights(sample_weight, len(table))
        self.classes_, labels = fit_labels(y, len(table), weights)
        sensitive = Sensitive(table, self.sensitive_columns, sensitive_features, y)
        outcomes = self._outcomes(sensitive, labels, weights)
        hidden = hidden_columns(table, sensitive.columns_in_table(), self.use_sensitive)
        if not weights.all():
            kept = np.flatnonzero(weights)
            table, outcomes = table.take(kept), outcomes.take(kept)
        self.preprocessing_, features = fit_preprocessing(
            self.preprocessor, table, self.classes_[outcomes.labels], ramps=_ramps(len(table)), hidden=hidden
        )
        self.preprocessing_.describe_on(self)
        self.snapshots_, self.snapshot_weights_, self.history_ = train(self, features, outcomes)
        self.n_components_ = self.snapshots_[0].head[0][0].shape[1]
        self.n_iter_ = len(self.history_)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The fair representation: the snapshots' encodings, averaged with `snapshot_weights_`.

        Parameters
        ----------
        X : data frame, array or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
        """
        return self._blend(X, classify=False)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The snapshots' probabilities, averaged with `snapshot_weights_`.

        Under `variant="cfair"` they treat the classes as equally common, so they are not calibrated risks.

        Parameters
        ----------
        X : data frame, array or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return self._blend(X, classify=True)

    def predict(self, X: Any) -> np.ndarray:
        """The class with the largest `predict_proba`. It needs no groups.

        Parameters
        ----------
        X : data frame, array or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        decisions = self.predict_proba(X).argmax(axis=1)
        return self.classes_[decisions]

    def _blend(self, X: Any, *, classify: bool) -> np.ndarray:
        check_is_fitted(self, "snapshots_")
        features = self.preprocessing_.transform(self.preprocessing_.read(X, type(self).__name__))
        device = inference_device(self.device, large=suits_gpu(features))
        with threads_for(large=len(features) >= _THREADED_ROWS):
            return blend(self.snapshots_, self.snapshot_weights_, features, device, classify=classify)

    def _outcomes(self, sensitive: Sensitive, labels: np.ndarray, weights: np.ndarray) -> Outcomes:
        n_classes, adversarial = len(self.classes_), VARIANTS[self.variant].adversarial
        if not sensitive.specs:
            if adversarial:
                raise ValueError(
                    f"variant={self.variant!r} needs groups. Set `sensitive_columns=` to columns of X, or "
                    "pass `sensitive_features=` to fit. Only variant='mlp' trains without them."
                )
            return Outcomes(labels, np.zeros_like(labels), weights, n_classes, 1)
        groups = sensitive.groups().recorded("CFairClassifier")
        if n_classes * len(groups) > MAX_CELLS:
            raise ValueError(
                f"{n_classes} classes and {len(groups)} groups make {n_classes * len(groups)} combinations; "
                f"the limit is {MAX_CELLS}. Merge groups with Pool or Bands."
            )
        outcomes = Outcomes(labels, groups.codes, weights, n_classes, len(groups))
        present = outcomes.totals(weights) > 0
        if adversarial and present.any(axis=0).sum() < 2:
            raise ValueError(
                f"The rows have only one group of {groups.columns}, so there is nothing to hide. Give "
                "weighted rows of two or more groups, or use variant='mlp'."
            )
        if VARIANTS[self.variant].conditional and present.sum(axis=1).max() < 2:
            raise ValueError(
                f"No class has rows from two groups of {groups.columns}, so their odds cannot be compared. "
                "Check that the sensitive column is not the label."
            )
        return outcomes

    def _check_params(self) -> None:
        one_of(self.variant, "variant", VARIANTS)
        for name in ("mu", "alpha", "learning_rate", "warmup"):
            if not np.isfinite(check_scalar(getattr(self, name), name, Real, min_val=0)):
                raise ValueError(f"{name} must be finite; got {getattr(self, name)!r}.")
        check_scalar(self.warmup, "warmup", Real, max_val=1)
        positive(self.learning_rate, "learning_rate")
        explicit = [
            name for name in ("n_components", "batch_size", "max_epochs") if getattr(self, name) != "auto"
        ]
        for name in (*explicit, "adversary_size", "n_snapshots"):
            count(getattr(self, name), name)
        for size in np.atleast_1d(self.hidden_layer_sizes).tolist():
            count(size, "hidden_layer_sizes")
        if not (self.optimizer is None or callable(self.optimizer)):
            raise TypeError(f"optimizer must be None or a torch.optim class; got {self.optimizer!r}.")

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = tags.input_tags.string = self.preprocessor == "auto"
        return tags


def _ramps(n_rows: int) -> Ramps:
    """Few rows get few ramps: an encoder that memorises is fair on its training rows only."""
    return Ramps(bins=_RAMPS_PER_COLUMN, max_width=min(_MOST_RAMPS, n_rows // _ROWS_PER_RAMP))
