"""One generated table, and a quickly fitted model of each kind whose rules name its columns."""

import numpy as np
import pandas as pd
from ocbnn.quick import classifier, regressor

from skfairopt import Bands, CFairClassifier, L2OSolver, RateConstrainedClassifier
from skfairopt.l2o import GoMathL2O, MetaTraining
from skfairopt.ocbnn import Allow, Forbid
from skfairopt.rates import DemographicParity, recall

PREDICTIVE = ["rates", "cfair", "regressor", "classifier"]
KINDS = [*PREDICTIVE, "solver"]
MATRIX = np.cos(np.outer(np.arange(1, 7), np.arange(10)) * 0.7) / 2


def loans(n_rows=200, seed=0):
    rng = np.random.default_rng(seed)
    male, score = rng.random(n_rows) < 0.5, rng.normal(size=n_rows)
    X = pd.DataFrame(
        {
            "score": np.where(rng.random(n_rows) < 0.05, np.nan, score),
            "income": np.exp(10 + 0.5 * male + rng.normal(0, 0.4, n_rows)),
            "age": rng.integers(18, 70, n_rows),
            "owner": rng.random(n_rows) < 0.4,
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(999, size=n_rows), unit="D"),
            "job": rng.choice(["clerk", "smith", "cook", None], n_rows, p=[0.4, 0.3, 0.2, 0.1]),
            "sex": np.where(male, "male", "female"),
        }
    )
    return X, pd.Series(2 * score + male + rng.normal(0, 0.5, n_rows) - 0.5)


def rows_for(kind, n_rows=200, seed=0):
    if kind == "solver":
        return np.random.default_rng(seed).normal(size=(n_rows, len(MATRIX))), None
    X, amount = loans(n_rows, seed)
    return X, amount if kind == "regressor" else amount.gt(0).map({True: "yes", False: "no"})


def make(kind):
    region = {"age": (30, 50), "job": ["clerk"], "since": ("2020-06-01", None)}
    grouped = {"sensitive_columns": "sex", "max_epochs": 5, "learning_rate": 0.05, "random_state": 0}
    if kind == "rates":
        bounds = [DemographicParity(0.2, by=Bands("age", [40])), recall("female", {"owner": True}) >= 0.6]
        return RateConstrainedClassifier(bounds, **grouped)
    if kind == "cfair":
        return CFairClassifier(hidden_layer_sizes=(8,), **grouped)
    if kind == "regressor":
        return regressor(Allow(y=(0.5, None), where=region))
    if kind == "classifier":
        return classifier(Forbid(classes=["no"], where=region))
    brief = MetaTraining(n_steps=4, unroll=4, batch_size=4, n_batches=1, max_epochs=1)
    return L2OSolver(MATRIX, rule=GoMathL2O(), training=brief, finish=True, random_state=0)


def output(model, X):
    """The finest numbers that a model gives for each row."""
    if isinstance(model, L2OSolver):
        return model.transform(X)
    return model.predict_proba(X) if hasattr(model, "classes_") else np.c_[model.predict(X, return_std=True)]
