"""What a fitted RateConstrainedClassifier can be asked."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from .._core.estimator import Estimator
from .._data.preprocessing import Preprocessing
from .._data.table import Table
from .._data.targets import class_position, obvious_positive
from .._measure.cells import compile_rules
from .._measure.intervals import Estimates
from .._measure.report import ConstraintReport
from .._measure.sample import read_sample
from .._measure.verdicts import build_report
from .._training.runtime import draw_seed, inference_device
from ._contributions import MOST_COLUMNS, contributions
from ._decide.risk import Calibration
from ._decide.snapshots import Mixture, Snapshot, draw, probabilities_of, snapshot_scores
from ._format_1 import migrate
from ._inputs import ON_GPU, by_class
from ._stacking import Base, joined


class RatePredictor(ClassifierMixin, Estimator):
    """Reads the parameters and the fitted attributes below, which `fit` sets."""

    constraints: Any
    sensitive_columns: Any
    cluster_column: Any
    pos_label: Any
    device: Any

    classes_: np.ndarray
    snapshots_: list[Snapshot]
    snapshot_weights_: np.ndarray
    baseline_: dict[Any, Any] | None
    _preprocessing_: Preprocessing
    _base_: Base | None
    _randomized_: bool
    _calibration_: Calibration | None
    _report_: ConstraintReport | None
    _groups_: dict[str, list[Any]]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "_stack_"):
            migrate(self)

    def _read(self, X: Any) -> Table:
        check_is_fitted(self)
        return self._preprocessing_.read(X, type(self).__name__)

    def _scores(self, table: Table) -> tuple[np.ndarray, np.ndarray | None]:
        """The scores (snapshots, classes, rows), and the base model's (classes, rows)."""
        features, base = self._preprocessing_.transform(table), None
        if self._base_ is not None:
            base = self._base_.logits(self._preprocessing_, table, features, self.classes_)
            features, base = joined(features, base), by_class(base)
        device = inference_device(self.device, large=math.prod(features.shape) > ON_GPU)
        return snapshot_scores(self.snapshots_, features, device), base

    @property
    def _mixture(self) -> Mixture:
        return Mixture(self.snapshots_, self.snapshot_weights_, self._randomized_)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The weighted mean of the snapshots' probabilities or, if randomised, each decision's exact chance.

        A constrained model's probabilities are not calibrated risks: `predict_risk` gives those.
        """
        scores, _ = self._scores(self._read(X))
        return self._mixture.combine(scores)

    def predict_risk(self, X: Any) -> np.ndarray:
        """Calibrated class probabilities, shaped like `predict_proba`. No constraint covers them."""
        scores, base = self._scores(self._read(X))
        if self._calibration_ is None:
            raise ValueError("This model was saved by a release that did not calibrate risks. Fit it again.")
        return np.ascontiguousarray(
            probabilities_of(self._calibration_.logits(base, self._mixture.mean_scores(scores)))
        )

    def predict(self, X: Any, random_state: Any = None) -> np.ndarray:
        """The likeliest class. A randomised model draws anew at each call, unless given `random_state`."""
        probabilities = self.predict_proba(X)
        if self._randomized_:
            return self.classes_[draw(probabilities, np.random.default_rng(draw_seed(random_state)))]
        return self.classes_[probabilities.argmax(axis=1)]

    def contributions(
        self, X: Any, *, label: Any = None, baseline: Mapping[Any, Any] | None = None
    ) -> pd.DataFrame:
        """Each column's additive part in a row's score, as a frame with the columns of X.

        The score is the log-odds of `predict_proba` or, if randomised, of the snapshots' mean logits. A row's
        parts sum to its score less the baseline row's, which is the frame's `attrs["baseline_score"]`.

        Parameters
        ----------
        label : label, optional
            The class to explain. Of two, the default is the positive one; of more, each row's likeliest.
        baseline : dict, optional
            Values that replace those of `baseline_`.
        """
        table = self._read(X)
        if self.baseline_ is None:
            raise ValueError(
                f"contributions needs a model of this release, fitted on a table of at most {MOST_COLUMNS} "
                "columns."
            )
        given = {
            table.resolve(name): value for name, value in dict({} if baseline is None else baseline).items()
        }
        row = {
            name: given.get(name, value) for name, value in self.baseline_.items() if name in table.positions
        }
        if label is None and len(self.classes_) == 2:
            named = obvious_positive(self.classes_) if self.pos_label is None else np.ravel(self.pos_label)[0]
            label = self.classes_[1] if named is None else named
        chosen = (
            self._log_odds(X).argmax(axis=0)
            if label is None
            else class_position(label, self.classes_, "label")
        )
        return contributions(
            self._log_odds, table, row or {table.names[0]: None}, np.broadcast_to(chosen, len(table))
        )

    def _log_odds(self, X: Any) -> np.ndarray:
        return self._mixture.log_odds(self._scores(self._read(X))[0])

    def snapshot_proba(self, X: Any) -> np.ndarray:
        """Each snapshot's probabilities, with shape (snapshots, rows, classes)."""
        return probabilities_of(self._scores(self._read(X))[0])

    def constraint_report(
        self, X: Any = None, y: Any = None, *, sample_weight: Any = None, sensitive_features: Any = None
    ) -> ConstraintReport:
        """Each constraint's bound, value, 95% interval, rows and verdict.

        With no data, these are what to expect on new rows, from the out-of-fold scores of `fit`. A randomised
        model is measured in expectation. `to_frame(details=True)` has each group's rate.
        """
        check_is_fitted(self)
        if X is None and y is None:
            if self._report_ is None:
                raise ValueError(
                    "This model has no scores of unseen rows: it was fitted with constraint_fraction=0, "
                    "or saved by an earlier release. Give constraint_report some rows that it has not seen."
                )
            return copy.deepcopy(self._report_)
        table = self._read(X)
        sample = read_sample(
            table,
            y,
            self.classes_,
            sensitive_columns=self.sensitive_columns,
            sensitive_features=sensitive_features,
            sample_weight=sample_weight,
            cluster_column=self.cluster_column,
        )
        sample.expected_groups = self._groups_
        cells = compile_rules(None, self.constraints, sample, self.pos_label)
        probabilities = self._mixture.combine(self._scores(table)[0])
        estimates = Estimates(cells, self._mixture.decisions(probabilities), probabilities)
        return build_report(
            cells.rules, estimates, "The intervals assume that the model never saw these rows."
        )
