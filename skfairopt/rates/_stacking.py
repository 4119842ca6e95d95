"""A base model, whose scores the network corrects: our trees, or the user's `base_estimator`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn import get_config
from sklearn.base import clone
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
from .._measure.sample import inputs_of
from .._training.features import (
    ExpandedFeatures,
    Features,
    JoinedFeatures,
    SparseFeatures,
    as_tensor,
    by_chunks,
    compact_table,
)
from .._trees.forest import Forest
from ._folds import deal

_FOLDS = 3


class Base:
    """Gives one logit for each class, or a single one for two."""

    def logits(
        self, preprocessing: Preprocessing, table: Table, features: Features, classes: np.ndarray
    ) -> np.ndarray:
        raise NotImplementedError


@storable("rates-trees")
@dataclass
class TreesBase(Base):
    forest: Forest

    def logits(
        self, preprocessing: Preprocessing, table: Table, features: Features, classes: np.ndarray
    ) -> np.ndarray:
        return self.forest.logits(compact_table(features))


@storable("rates-estimator")
@dataclass
class EstimatorBase(Base):
    model: Any

    def logits(
        self, preprocessing: Preprocessing, table: Table, features: Features, classes: np.ndarray
    ) -> np.ndarray:
        return logits_of_model(self.model, base_inputs(self.model, preprocessing, table, features), classes)


def cross_fitted_logits(estimator: Any, inputs: Any, cells: Cells, seed: int) -> np.ndarray:
    """Each weighted row's logits from a copy of the estimator that did not learn it."""
    classes, folds = (
        cells.rules.sample.classes,
        np.floor(_FOLDS * deal(cells, np.random.default_rng([seed, 3]))),
    )
    logits = np.zeros((len(folds), 1 if len(classes) == 2 else len(classes)))
    for fold in np.unique(folds[folds >= 0]):
        model, rows = fit_copy(estimator, inputs, cells, folds != fold, seed), np.flatnonzero(folds == fold)
        logits[rows] = logits_of_model(model, _safe_indexing(inputs, rows), classes)
    return logits


def is_better(logits: np.ndarray, others: np.ndarray, cells: Cells) -> bool:
    """Whether the first logits' log loss is lower by more than a standard error."""
    labels = cells.labels[cells.of_row]
    first, second = (
        special.log_softmax(np.pad(one, ((0, 0), (cells.n_classes - one.shape[1], 0))), axis=1)[
            np.arange(len(one)), labels
        ]
        for one in (logits, others)
    )
    gains = cells.weights * (first - second)
    return bool(gains.sum() > np.linalg.norm(gains))


def base_inputs(base: Any, preprocessing: Preprocessing, table: Table, features: Features) -> Any:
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


def fit_copy(base: Any, inputs: Any, cells: Cells, chosen: Any, seed: int) -> Any:
    """A copy of the estimator, fitted on the `chosen` rows that have weight."""
    weights, y = cells.weights, cells.rules.sample.classes[cells.labels[cells.of_row]]
    rows = np.flatnonzero(chosen & (weights > 0))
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


def logits_of_model(model: Any, inputs: Any, classes: np.ndarray) -> np.ndarray:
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


def joined(features: Features, scores: np.ndarray) -> Features:
    """The features followed by the scores. Sparse or many-dimensional features are left out."""
    dense = len(features.shape) == 2 and not isinstance(features, SparseFeatures)
    return JoinedFeatures(features, as_tensor(scores)) if dense else as_tensor(scores)
