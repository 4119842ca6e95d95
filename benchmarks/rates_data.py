"""The classification sets as the benchmarks use them, and an independent measure of each gap."""

import numpy as np
import pandas as pd
from fairlearn import metrics
from sklearn.metrics import accuracy_score, precision_score
from sklearn.model_selection import train_test_split

from skfairopt import datasets

RATES = {
    "DemographicParity": [metrics.selection_rate],
    "EqualOpportunity": [metrics.true_positive_rate],
    "PredictiveEquality": [metrics.false_positive_rate],
    "EqualizedOdds": [metrics.true_positive_rate, metrics.false_positive_rate],
    "AccuracyParity": [accuracy_score],
    "PredictiveParity": [lambda truth, predicted: precision_score(truth, predicted, zero_division=np.nan)],
}


def gap(kind, y, predicted, groups):
    parts = [(y[groups == group], np.asarray(predicted)[groups == group]) for group in np.unique(groups)]
    return max(np.ptp([rate(*part) for part in parts]) for rate in RATES[kind])


def load(name, folder, seed=0):
    """(X, y, groups) to train and to test: labels 0 and 1, groups as codes, X without the group's column.

    `name` may end in the column, as in "compas race". Adult keeps its own split; the others are cut 70/30.
    """
    name, _, column = name.partition(" ")
    bunch = getattr(datasets, f"load_{name}")(folder)
    X, y = bunch.data, bunch.target
    y = (y > 0.28 if name == "communities" else y.astype(str).isin([">50K", "good", "1"])).to_numpy(dtype=int)
    groups = np.zeros(len(y), dtype=int)
    if column:
        edge = {"racepctblack": 0.23, "age": 25}.get(column)
        X, groups = X.drop(columns=column), pd.factorize(X[column] if edge is None else X[column] > edge)[0]
    if name == "adult":
        parts = np.flatnonzero(bunch.train), np.flatnonzero(~bunch.train)
    else:
        parts = train_test_split(np.arange(len(y)), test_size=0.3, random_state=seed)
    return [(X.iloc[rows], y[rows], groups[rows]) for rows in parts]
