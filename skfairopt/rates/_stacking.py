"""`base_estimator=`: another classifier's scores, as inputs for the constrained head."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from .._core.storage import storable
from .._data.encoding import TableEncoder
from .._data.preprocessing import Preprocessing
from .._data.table import Table
from .._data.targets import class_position
from .._measure.cells import Cells
from .._measure.sample import Sample, inputs_of
from .._training.features import ExpandedFeatures, Features, SparseFeatures, as_tensor, by_chunks
from ._game.sampling import folds

_FOLDS, _ROUTED_FOLDS = 3, 5
# The most that the error on the training rows may flatter the base model before its scores are routed.
_FLATTERY = 0.02


@storable("rates-stack")
@dataclass
class Stack:
    """Fitted copies of the base estimator, each of which left one fold out.

    Their scores are averaged. If they memorise, they are `routed` instead: a hash of the row's features
    picks the fold and the copy, so that `predict` never shows a copy a row that it learned.
    """

    models: list[Any]
    routed: bool

    def scores(self, inputs: Any, features: Features, classes: np.ndarray) -> np.ndarray:
        if self.routed:
            return _by_fold(self.models, inputs, _hashed_folds(features), classes)
        return np.mean([_logits(model, inputs, classes) for model in self.models], axis=0)

    def features(
        self, preprocessing: Preprocessing, table: Table, features: Features, classes: np.ndarray
    ) -> Features:
        inputs = _base_inputs(self.models[0], preprocessing, table, features)
        return joined(features, self.scores(inputs, features, classes))


def fit_stack(
    base: Any, preprocessing: Preprocessing, features: Features, sample: Sample, cells: Cells, seed: int
) -> tuple[Stack, np.ndarray, np.ndarray]:
    """The stack, each row's score from a model that did not learn it, and its score as `predict` sees it."""
    if not is_classifier(base):
        raise TypeError(f"base_estimator must be a scikit-learn classifier; got {base!r}.")
    inputs, classes = _base_inputs(base, preprocessing, sample.table, features), sample.classes
    learned, rng = cells.weights > 0, np.random.default_rng(seed)

    def error(scores: np.ndarray, rows: np.ndarray) -> float:
        decisions = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
        return float(np.average(decisions != sample.labels, weights=cells.weights * rows))

    def fit(model: Any, rows: np.ndarray) -> Any:
        return _fit_copy(
            model, inputs, classes[sample.labels], cells.weights, np.flatnonzero(rows & learned), seed
        )

    fold = folds(cells, learned, _FOLDS, rng)
    if isinstance(base, FrozenEstimator):
        scores = _logits(base, inputs, classes)
        _refuse_memorised(
            error(scores, learned),
            learned.sum(),
            lambda: error(_logits(fit(base.estimator, fold != 0), inputs, classes), fold == 0),
        )
        return Stack([base], False), scores, scores

    models = [fit(base, fold != k) for k in range(_FOLDS)]
    each = np.array([_logits(model, inputs, classes) for model in models])
    unseen, seen = each[fold, np.arange(len(fold))], each.mean(axis=0)
    if error(unseen, learned) - error(seen, learned) <= _FLATTERY:
        return Stack(models, False), unseen, seen
    fold = _hashed_folds(features)
    models = [fit(base, fold != k) for k in range(_ROUTED_FOLDS)]
    scores = _by_fold(models, inputs, fold, classes)
    return Stack(models, True), scores, scores


def _refuse_memorised(seen: float, n_rows: int, retrained_error: Any) -> None:
    """A frozen model that is nearly perfect here, and would not be on new rows, has learned these rows."""
    if seen < 0.05 and (unseen := retrained_error()) > 4 * seen + 0.02 + 10 / n_rows:
        raise ValueError(
            f"The frozen base_estimator seems to have memorised these rows: its error is {seen:.1%}, but "
            f"{unseen:.1%} on rows held out from a refit. A bound met here would not hold on new rows. Pass "
            "it unfrozen, so that it is cross-fitted, or fit on rows that it has not seen."
        )


def _base_inputs(base: Any, preprocessing: Preprocessing, table: Table, features: Features) -> Any:
    """A frozen model or a Pipeline reads the raw columns; any other reads the encoded ones, without ramps."""
    if isinstance(base, FrozenEstimator):
        return inputs_of(base, table)
    if isinstance(base, Pipeline):
        return preprocessing.raw_inputs(table)
    if isinstance(features, SparseFeatures):
        return features.matrix
    if isinstance(base, HistGradientBoostingClassifier) and isinstance(features, ExpandedFeatures):
        # It splits on categories itself, three times faster than on their one-hot columns.
        frame = pd.DataFrame(features.compact.numpy())
        n_real = frame.shape[1] - len(preprocessing.encoder.categorical)
        return frame.astype(dict.fromkeys(frame.columns[n_real:], "category")).rename(columns=str)
    plain = np.arange(features.shape[1])
    if isinstance(preprocessing.encoder, TableEncoder):
        plain = np.delete(plain, preprocessing.encoder.ramp_columns)
    return by_chunks(lambda x: x[:, plain], features).cpu().numpy()


def _fit_copy(base: Any, inputs: Any, y: np.ndarray, weights: np.ndarray, rows: np.ndarray, seed: int) -> Any:
    if len(np.unique(y[rows])) < 2:
        raise ValueError("There are too few distinct rows of each class to cross-fit base_estimator.")
    model = clone(base)
    unset = [
        key for key, value in model.get_params().items() if key.endswith("random_state") and value is None
    ]
    model.set_params(**dict.fromkeys(unset, seed))
    options = {}
    if np.ptp(weights[rows]) > 0:
        name, final = model.steps[-1] if isinstance(model, Pipeline) else ("", model)
        routed = get_config()["enable_metadata_routing"]
        if has_fit_parameter(final, "sample_weight"):
            options[f"{name}__sample_weight" if name and not routed else "sample_weight"] = weights[rows]
        else:
            rows = np.random.default_rng(seed).choice(rows, len(rows), p=weights[rows] / weights[rows].sum())
    return model.fit(_safe_indexing(inputs, rows), y[rows], **options)


def _logits(model: Any, inputs: Any, classes: np.ndarray) -> np.ndarray:
    """One score for each class, or a single one for two. A class that the model never saw scores low."""
    if hasattr(model, "predict_proba"):
        known = np.log(np.clip(model.predict_proba(inputs), 1e-3, 1))
    elif hasattr(model, "decision_function"):
        known = model.decision_function(inputs)
        known = np.column_stack([-known, known]) / 2 if known.ndim == 1 else known
    else:
        known = 2.0 * (np.asarray(model.predict(inputs))[:, None] == model.classes_)
    scores = known.min(axis=1, keepdims=True).repeat(len(classes), axis=1) - 7
    scores[:, [class_position(label, classes, "base_estimator") for label in model.classes_.tolist()]] = known
    return (np.diff(scores) if len(classes) == 2 else scores - scores.mean(axis=1, keepdims=True)).clip(
        -15, 15
    )


def _by_fold(models: list[Any], inputs: Any, fold: np.ndarray, classes: np.ndarray) -> np.ndarray:
    scores = np.empty((len(fold), 1 if len(classes) == 2 else len(classes)))
    for k in np.unique(fold):
        rows = np.flatnonzero(fold == k)
        scores[rows] = _logits(models[k], _safe_indexing(inputs, rows), classes)
    return scores


def _hashed_folds(features: Features) -> np.ndarray:
    """A fold for each row that depends on its features alone, bit for bit."""
    values = features.compact if isinstance(features, ExpandedFeatures) else features
    matrix = (
        values.matrix if isinstance(values, SparseFeatures) else sparse.csr_array(values.flatten(1).numpy())
    )
    bits = matrix.data.view(np.uint32).astype(np.uint64)
    mixed = pd.util.hash_array(bits | (matrix.indices.astype(np.uint64) << np.uint64(32))) * (
        matrix.data != 0
    )
    totals = np.append(np.uint64(0), mixed.cumsum())[matrix.indptr]
    return (np.diff(totals) % np.uint64(_ROUTED_FOLDS)).astype(np.intp)


def joined(features: Features, scores: np.ndarray) -> Features:
    """The features followed by the scores. Sparse or many-dimensional features are left out."""
    extra = as_tensor(scores)
    if isinstance(features, ExpandedFeatures):
        split = features.compact.shape[1]

        def expand(compact: torch.Tensor) -> torch.Tensor:
            return torch.cat([features.expand(compact[:, :split]), compact[:, split:]], dim=1)

        return ExpandedFeatures(
            torch.cat([features.compact, extra], dim=1), expand, features.shape[1] + extra.shape[1]
        )
    return (
        torch.cat([features, extra], dim=1)
        if isinstance(features, torch.Tensor) and features.ndim == 2
        else extra
    )
