"""Rows with everything that a rate can ask of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from .._data.groups import Sensitive
from .._data.table import Table
from .._data.targets import encode_labels, read_weights


@dataclass
class Sample:
    """`labels` are positions in `classes`. A `strict` sample refuses what would be undefined in a report."""

    table: Table
    classes: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    sensitive: Sensitive
    strict: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    def predictions_of(self, reference: Any) -> np.ndarray:
        """An earlier model's classes, from the model or from a column."""
        if not hasattr(reference, "predict"):
            earlier = self.table.column(reference)
        else:
            try:
                earlier = reference.predict(inputs_of(reference, self.table))
            except NotFittedError as error:
                raise ValueError(
                    "The model given to churn() is not fitted. Searches clone it unfitted: fit it, then "
                    "wrap it in sklearn.frozen.FrozenEstimator."
                ) from error
        return encode_labels(earlier, self.classes, len(self), "The reference of churn()")


def inputs_of(fitted: Any, table: Table) -> Any:
    """The user's X, narrowed to the columns that a fitted estimator knows."""
    names = list(getattr(fitted, "feature_names_in_", []))
    if table.named and names and all(name in table.positions for name in names):
        return table.select(names)
    return table.for_user()


def read_sample(
    table: Table,
    y: Any,
    classes: np.ndarray,
    *,
    sensitive_columns: Any = None,
    sensitive_features: Any = None,
    sample_weight: Any = None,
) -> Sample:
    """Rows to be judged against known classes."""
    labels = encode_labels(y, classes, len(table))
    sensitive = Sensitive(table, sensitive_columns, sensitive_features, y)
    return Sample(table, classes, labels, read_weights(sample_weight, len(table)), sensitive)
