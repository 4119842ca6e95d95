"""`monotonic_cst=`: the direction of each column, carried to the features and checked on a base estimator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.svm import LinearSVC

from .._data.encoding import TableEncoder
from .._data.preprocessing import Preprocessing
from .._data.table import Table
from .._data.targets import class_position, obvious_positive

# scikit-learn's name for the parameter, and that of LightGBM and XGBoost.
_PARAMETERS = ("monotonic_cst", "monotone_constraints")
_LINEAR = (LogisticRegression, RidgeClassifier, SGDClassifier, LinearSVC)


def _by_name(directions: Any, table: Table) -> dict[Any, int]:
    if not isinstance(directions, Mapping):
        if np.shape(directions) != (len(table.names),):
            raise ValueError(
                f"monotonic_cst must be a dict, or have one entry for each of the {len(table.names)} columns."
            )
        directions = dict(zip(table.names, directions, strict=True))
    if any(sign not in (-1, 0, 1) for sign in directions.values()):
        raise ValueError(f"monotonic_cst must hold 1, -1 or 0 for each column; got {directions}.")
    return {table.resolve(column): int(sign) for column, sign in directions.items() if sign}


def read_directions(directions: Any, table: Table, classes: np.ndarray, pos_label: Any) -> dict[Any, int]:
    """Each column's direction for the second class."""
    named = {} if directions is None else _by_name(directions, table)
    if not named:
        return {}
    positive = obvious_positive(classes) if pos_label is None else np.ravel(pos_label)[0]
    if len(classes) != 2 or positive is None:
        raise ValueError(
            f"monotonic_cst needs two classes and a positive one, but y has {classes.tolist()[:20]}. With "
            "two, name the positive class with `pos_label=`."
        )
    return {
        name: sign * (2 * class_position(positive, classes, "pos_label") - 1) for name, sign in named.items()
    }


def column_signs(directions: dict[Any, int], preprocessing: Preprocessing, width: int) -> np.ndarray:
    """The directions in the first `width` encoded columns, which begin with one for each numeric column."""
    encoder, signs = preprocessing.encoder, np.zeros(width, dtype=np.int64)
    if directions and not (
        isinstance(encoder, TableEncoder) or (encoder is None and len(preprocessing.row_shape) == 1)
    ):
        raise ValueError("monotonic_cst needs a dense table, and preprocessor='auto' or 'passthrough'.")
    for name, sign in directions.items():
        if name in getattr(encoder, "categorical", ()):
            raise ValueError(f"monotonic_cst names {name!r}, which holds categories. Convert it to numbers.")
        numeric = preprocessing.inputs if encoder is None else encoder.numeric
        if name in numeric:  # a column that is not read changes nothing
            signs[numeric.index(name)] = sign
    return signs


def feature_signs(directions: dict[Any, int], preprocessing: Preprocessing, width: int) -> np.ndarray:
    """The directions in the network's features. A ramp rises with its column."""
    signs = column_signs(directions, preprocessing, width)
    if isinstance(preprocessing.encoder, TableEncoder):
        signs[: len(preprocessing.encoder.source)] = signs[preprocessing.encoder.source]
    return signs


def for_encoded_columns(estimator: Any, preprocessing: Preprocessing, table: Table, width: int) -> Any:
    """A copy whose own directions, given for the columns of X, refer to the encoded columns instead."""
    changed = {
        name: column_signs(_by_name(directions, table), preprocessing, width).tolist()
        for name, directions in estimator.get_params(deep=False).items()
        if name in _PARAMETERS and directions is not None and preprocessing.encoder is not None
    }
    return clone(estimator).set_params(**changed)


def check_base(model: Any, signs: dict[Any, int], names: list[Any]) -> None:
    """Refuse a fitted base estimator unless it is monotone by construction. It reads the columns `names`."""
    model = model.estimator if isinstance(model, FrozenEstimator) else model
    declared: Any = next(
        (found for name in _PARAMETERS if (found := getattr(model, name, None)) is not None), {}
    )
    declared = np.sign(np.ravel(model.coef_)) if isinstance(model, _LINEAR) else declared
    declared = declared if isinstance(declared, Mapping) else dict(zip(names, declared, strict=False))
    for name, sign in signs.items():
        if name in names and declared.get(name) != sign:
            raise ValueError(
                f"monotonic_cst cannot hold on this base_estimator: {type(model).__name__} is not known to "
                f"be monotone in {name!r}. Give it the same directions in its own monotonic_cst, outside a "
                "Pipeline."
            )
