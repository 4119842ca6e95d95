"""OCBNNClassifier."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin

from .._core.estimator import all_or_nothing
from .._core.storage import public
from .._data.preprocessing import read_for_fit
from .._data.table import Table
from .._data.targets import encode_labels, fit_labels, read_weights
from ._base import OCBNN
from ._constraints import OutputConstraint
from ._likelihoods import Categorical, class_logits
from ._mixtures import pick
from ._rules import Rule, class_rule, forbidden_classes

_PROBABILITY_TOLERANCE = 0.1
_PROBABILITY_SPREAD = 0.2  # what the error of a probability is judged against


@public("skfairopt")
class OCBNNClassifier(ClassifierMixin, OCBNN):
    """A Bayesian neural network for classification whose outputs obey rules.

    The rules shape the prior, as in Yang et al. (2020). Then a class that `Allow` or `Forbid` rules out gets
    probability 0, at any input, and the others are renormalised.

    Parameters
    ----------
    constraints : Allow, Forbid, TargetProbability or a list of them, optional
        From `skfairopt.ocbnn`, in the column names and units of X and the labels of y.
    enforce, sampler, prior, hidden_layer_sizes, activation, preprocessor
        As for `OCBNNRegressor`.
    module : torch.nn.Module class or instance, optional
        A network of your own. It returns a logit for each class, or a single one if there are two.
    validation_fraction, callbacks, device, random_state, verbose
        As for `OCBNNRegressor`.

    Attributes
    ----------
    classes_ : ndarray
    diagnostics_, sampler_, prior_, history_, n_features_in_, feature_names_in_
        As for `OCBNNRegressor`. "monte_carlo_error" is in units of 0.2 of probability.

    Examples
    --------
    >>> import pandas as pd
    >>> from skfairopt.ocbnn import Forbid
    >>> X = pd.DataFrame({"systolic": range(100, 180, 2)})
    >>> rule = Forbid(classes=["give drug"], where={"systolic": (None, 90)})
    >>> bnn = OCBNNClassifier(rule, random_state=0).fit(X, ["give drug"] * 20 + ["wait"] * 20)
    >>> bnn.predict_proba(pd.DataFrame({"systolic": [85]}))
    array([[0., 1.]])
    """

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Sample the posterior. `sample_weight` is as for `OCBNNRegressor`."""
        table = read_for_fit(X, self.preprocessor)
        weights = read_weights(sample_weight, len(table))
        self.classes_, codes = fit_labels(y, len(table), weights)
        self._fit(table, codes, Categorical(len(self.classes_)), torch.from_numpy(codes), weights)
        return self

    @all_or_nothing
    def fit_prior(self, X: Any, classes: Any) -> Self:
        """Sample the prior with its constraints, so that every method gives the prior predictive.

        X only sets the columns and their ranges.
        """
        self.classes_, _ = fit_labels(classes, len(classes))
        self._fit(read_for_fit(X, self.preprocessor), None, Categorical(len(self.classes_)))
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`; minus infinity for a forbidden class."""
        return self._log_proba(self._read(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The mean of the draws' probabilities, renormalised over the allowed classes."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable allowed class."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def log_predictive_density(self, X: Any, y: Any) -> np.ndarray:
        """For each row, the log probability of its label."""
        log_proba = self.predict_log_proba(X)
        return log_proba[np.arange(len(log_proba)), self._read_y(y, len(log_proba))]

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Labels drawn from `predict_proba`, independently, with shape (n_rows, n_samples)."""
        upto = self.predict_proba(X).cumsum(axis=1)[:, None]
        picks = self._generator(n_samples, random_state).random((len(upto), n_samples))
        return self.classes_[pick(upto, picks)]

    def _log_proba(self, table: Table) -> np.ndarray:
        mixed = torch.cat([_log_softmax(logits).logsumexp(2) for _, logits in self._outputs(table)])
        rules, covered = self._enforced(table)
        if rules:
            mixed.masked_fill_(torch.from_numpy(self._permitted(rules, covered, table)), -torch.inf)
        return mixed.log_softmax(1).numpy()

    def _read_y(self, y: Any, n_rows: int) -> np.ndarray:
        return encode_labels(y, self.classes_, n_rows)

    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(1), np.ones(1)

    def _rule(self, constraint: OutputConstraint, table: Table) -> Rule:
        return class_rule(constraint, table, self.classes_)

    def _permitted(self, rules: Sequence[Rule], covered: Sequence[np.ndarray], table: Table) -> np.ndarray:
        return forbidden_classes(rules, covered, table, len(self.classes_))

    def _spread(self, predictions: torch.Tensor) -> torch.Tensor:
        return torch.tensor(_PROBABILITY_SPREAD)

    def _violations(self, rule: Rule, table: Table, y: Any) -> dict[str, float]:
        def breaks(rows: slice, log_proba: np.ndarray) -> np.ndarray:
            if rule.forbidden is not None:
                return rule.forbidden[log_proba.argmax(axis=1)]
            return np.abs(np.exp(log_proba[:, rule.output]) - wanted[rows]) > _PROBABILITY_TOLERANCE

        wanted = rule.values(table, np.arange(len(table)))
        raw = sum(
            breaks(rows, _log_softmax(f).numpy()).mean(axis=1).sum() for rows, f in self._outputs(table)
        )
        figures = {"raw_violation": raw / len(table)}
        figures["violation"] = breaks(slice(None), self._log_proba(table)[..., None]).mean()
        if y is not None and rule.forbidden is not None:
            figures["data_violation"] = rule.forbidden[y].mean()
        return figures


def _log_softmax(logits: np.ndarray) -> torch.Tensor:
    return class_logits(torch.from_numpy(logits)).log_softmax(1)
