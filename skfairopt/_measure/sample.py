"""Rows with everything that a rate can ask of them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from .._data.columns import as_categories
from .._data.groups import Sensitive
from .._data.table import Table
from .._data.targets import encode_labels, read_weights


@dataclass
class Sample:
    """`labels` are positions in `classes`. A `strict` sample refuses what would be undefined in a report.

    Rows with the same number in `clusters` are not independent. A group in `expected_groups`, which is like
    `Rules.groups`, is measured even if it has no rows.
    """

    table: Table
    classes: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    sensitive: Sensitive
    strict: bool = False
    clusters: np.ndarray | None = None
    expected_groups: dict[str, list[Any]] = field(default_factory=dict)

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
    cluster_column: Any = None,
) -> Sample:
    """Rows to be judged against known classes."""
    labels = encode_labels(y, classes, len(table))
    sensitive = Sensitive(table, sensitive_columns, sensitive_features, y)
    weights = read_weights(sample_weight, len(table))
    return Sample(table, classes, labels, weights, sensitive, clusters=read_clusters(table, cluster_column))


def read_clusters(table: Table, column: Any) -> np.ndarray | None:
    if column is None:
        return None
    codes = as_categories(table.column(column), column).codes
    if (codes < 0).any():
        raise ValueError(
            f"The cluster column {column!r} has {(codes < 0).sum()} missing values. Give each such row a "
            "value of its own, or drop it."
        )
    return codes
