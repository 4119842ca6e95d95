"""How much a representation still says about the groups."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.utils import check_scalar

from .._core.storage import public
from .._data.encoding import NO_RAMPS
from .._data.groups import Sensitive
from .._data.preprocessing import fit_preprocessing
from .._data.table import Table
from .._data.targets import fit_labels
from .._training.features import SparseFeatures
from .._training.runtime import draw_seed

_FEWEST_ROWS = 10
_LARGEST_LEAF = 20


@public("skfairopt.metrics")
def group_leak(
    representation: Any,
    y: Any = None,
    *,
    sensitive_features: Any,
    probe: Any = None,
    cv: int = 3,
    random_state: Any = 0,
) -> pd.Series:
    """How well a fresh model guesses the group from a representation, within each label.

    An encoder can fool the adversary that it trained with and still leak, so this trains a new probe and
    scores it by cross-validation. Use rows that the encoder has not seen.

    Parameters
    ----------
    representation : data frame or array of shape (n_samples, n_components) or (n_samples,)
        The output of `transform`, a score, or raw inputs to compare with. Every column is shown to the probe.
    y : array-like of shape (n_samples,), optional
        The labels. Without them one probe sees all rows, which is the test for demographic parity.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_attributes)
        The groups. Several columns are crossed.
    probe : classifier with `predict_proba`, optional
        The default is scikit-learn's `HistGradientBoostingClassifier`.
    cv : int, default=3
        The number of folds.
    random_state : int, default=0
        Fixes the folds and the default probe.

    Returns
    -------
    pandas.Series
        For each label, the area under the ROC curve: 0.5 is a blind guess and 1 tells every row's group.
        With several groups it is the mean over them, each against the rest. A group with under ten rows
        of a label is left out there; if that leaves one group, the area is NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from skfairopt.metrics import group_leak
    >>> y, group = np.arange(400) % 2, np.arange(400) // 200
    >>> group_leak(np.c_[y * group], y, sensitive_features=group).tolist()
    [0.5, 1.0]
    """
    check_scalar(cv, "cv", Integral, min_val=2)
    if isinstance(representation, pd.Series):
        representation = representation.to_frame()
    elif isinstance(representation, np.ndarray) and representation.ndim == 1:
        representation = representation[:, None]
    table = Table(representation)
    groups = Sensitive(table, features=sensitive_features, y=y).groups()
    if len(groups) < 2:
        raise ValueError("sensitive_features has only one group, so there is nothing to guess.")
    classes, labels = (["all"], np.zeros(len(table))) if y is None else fit_labels(y, len(table))
    features = fit_preprocessing("auto", table, None, ramps=NO_RAMPS)[1]
    if isinstance(features, SparseFeatures) and probe is None:
        raise ValueError("The default probe cannot read a wide sparse matrix. Pass one that can as `probe=`.")
    inputs = features.matrix if isinstance(features, SparseFeatures) else features[:].numpy()
    seed = draw_seed(random_state)
    folds = StratifiedKFold(cv, shuffle=True, random_state=seed)
    areas = [
        _held_out_area(probe, inputs[labels == label], groups.codes[labels == label], folds)
        for label in range(len(classes))
    ]
    return pd.Series(areas, index=pd.Index(classes, name="label"), name="leak")


def _held_out_area(probe: Any, inputs: Any, groups: np.ndarray, folds: StratifiedKFold) -> float:
    enough = np.bincount(groups) >= max(_FEWEST_ROWS, folds.n_splits)
    if enough.sum() < 2:
        return np.nan
    inputs, groups = inputs[enough[groups]], groups[enough[groups]]
    if probe is None:
        # Stock leaves of 20 rows could not set a small group apart, and would report no leak.
        leaf = min(_LARGEST_LEAF, np.bincount(groups)[groups].min() // 3)
        probe = HistGradientBoostingClassifier(min_samples_leaf=leaf, random_state=folds.random_state)
    scoring = "roc_auc" if enough.sum() == 2 else "roc_auc_ovr"
    return float(
        cross_val_score(probe, inputs, groups, cv=folds, scoring=scoring, error_score="raise").mean()
    )
