"""What only models saved in format 1 hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing

from .._core.storage import storable
from .._data.preprocessing import Preprocessing
from .._data.table import Table
from .._data.targets import obvious_positive
from .._training.features import Features, SparseFeatures, compact_table
from ._stacking import Base, base_inputs, logits_of_model


@storable("rates-stack")
@dataclass
class Copies(Base):
    """Several copies of a base estimator, whose scores are averaged.

    If they are `routed`, a hash of the row's features picks one copy instead.
    """

    models: list[Any]
    routed: bool

    def logits(
        self, preprocessing: Preprocessing, table: Table, features: Features, classes: np.ndarray
    ) -> np.ndarray:
        inputs = base_inputs(self.models[0], preprocessing, table, features)
        if not self.routed:
            return np.mean([logits_of_model(model, inputs, classes) for model in self.models], axis=0)
        folds = _hashed_folds(features, len(self.models))
        scores = np.empty((len(folds), 1 if len(classes) == 2 else len(classes)))
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            scores[rows] = logits_of_model(self.models[fold], _safe_indexing(inputs, rows), classes)
        return scores


def migrate(model: Any) -> None:
    """Give a fitted classifier from format 1 today's attributes. It has no unseen scores to report."""
    model._base_ = vars(model).pop("_stack_")
    model._report_, model._calibration_, model._groups_, model.baseline_ = None, None, {}, None
    if (
        model.pos_label is None
        and len(model.classes_) == 2
        and obvious_positive(model.classes_) != model.classes_[1]
    ):
        model.pos_label = model.classes_.tolist()[1]


def _hashed_folds(features: Features, n_folds: int) -> np.ndarray:
    """A fold for each row that depends on its features alone, bit for bit."""
    matrix = (
        features.matrix
        if isinstance(features, SparseFeatures)
        else sparse.csr_array(compact_table(features).reshape(len(features), -1))
    )
    bits = matrix.data.view(np.uint32).astype(np.uint64)
    mixed = pd.util.hash_array(bits | (matrix.indices.astype(np.uint64) << np.uint64(32))) * (
        matrix.data != 0
    )
    totals = np.append(np.uint64(0), mixed.cumsum())[matrix.indptr]
    return (np.diff(totals) % np.uint64(n_folds)).astype(np.intp)
