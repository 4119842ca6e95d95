"""Metrics, the audit, trade-off curves and parallel searches."""

from functools import partial

import fairlearn.metrics as fairlearn
import numpy as np
import pandas as pd
import torch
from harness import run_sections, show, timed
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, precision_score, recall_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from threadpoolctl import threadpool_limits

from skfairopt import RateConstrainedClassifier, datasets
from skfairopt.metrics import audit, equalized_odds_difference
from skfairopt.model_selection import tradeoff_curve, under_constraints
from skfairopt.rates import EqualizedOdds

RATES = {
    "selection rate": fairlearn.selection_rate,
    "recall": recall_score,
    "false positive rate": fairlearn.false_positive_rate,
    "precision": precision_score,
    "accuracy": accuracy_score,
}
BOUNDS = [0.01, 0.02, 0.04, 0.07, 0.1, 0.15]
FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)


def metric_frame(model, X, y, groups):
    frame = fairlearn.MetricFrame(metrics=RATES, y_true=y, y_pred=model.predict(X), sensitive_features=groups)
    return frame.difference().to_numpy()


def audit_gaps(model, X, y, groups):
    return audit(model, X, y, sensitive_features=groups).gaps["gap"].to_numpy()


def metrics(data):
    """fairlearn's table has no intervals here: its bootstrap would repeat the work for every resample."""
    rows = []
    for n_rows, n_groups in ((1000, 2), (100_000, 20), (1_000_000, 2)):
        rng = np.random.default_rng(0)
        X, groups = rng.normal(size=(n_rows, 2)), rng.integers(n_groups, size=n_rows)
        y = (X[:, 0] + groups / n_groups + rng.logistic(size=n_rows) > 0).astype(int)
        model = LogisticRegression().fit(X[:1000], y[:1000])
        gaps = equalized_odds_difference, fairlearn.equalized_odds_difference
        calls = {
            "equalized odds gap": [
                partial(gap, y, model.predict(X), sensitive_features=groups) for gap in gaps
            ],
            "audit / MetricFrame": [
                partial(table, model, X, y, groups) for table in (audit_gaps, metric_frame)
            ],
        }
        for name, pair in calls.items():
            (ours, fast), (theirs, slow) = (timed(call, 5 if n_rows < 10_000 else 1) for call in pair)
            np.testing.assert_allclose(ours, theirs)
            times = {"ours, ms": 1000 * fast, "fairlearn, ms": 1000 * slow, "times faster": slow / fast}
            rows.append({"call": name, "rows": n_rows, "groups": n_groups, **times})
    show("Metrics", rows)


def tradeoff(data):
    adult, compas = datasets.load_adult(data), datasets.load_compas(data)
    rows = []
    for name, task in (("Adult", adult), ("COMPAS", compas)):
        model = RateConstrainedClassifier(EqualizedOdds(0.1), sensitive_columns="sex", random_state=0)
        for method, warm in (("one path", True), ("separate fits", False)):
            call = partial(tradeoff_curve, model, task.data, task.target, BOUNDS, cv=FOLDS, warm_start=warm)
            curve, seconds = timed(call)
            figures = {f"{row[1]:g}": f"{row.error:.4f} ({row.value:.3f})" for row in curve.itertuples()}
            rows.append({"data": name, "method": method, "seconds": seconds, **figures})
    show("Trade-off curves: held-out error (and gap) at each bound", rows)


def torch_threads():
    return torch.get_num_threads()


def search(data):
    """The first parallel search also starts the workers, each of which imports PyTorch."""
    adult = datasets.load_adult(data)
    model = RateConstrainedClassifier(EqualizedOdds(0.02), sensitive_columns="sex", random_state=0)
    grid, rules = {"constraints__max_gap": BOUNDS}, under_constraints(EqualizedOdds(0.1))
    rows, results = [], []
    for name, n_jobs in (
        ("one job, one thread", 1),
        ("two jobs, new workers", 2),
        ("two jobs, running workers", 2),
    ):
        searcher = GridSearchCV(model, grid, cv=FOLDS, n_jobs=n_jobs, **rules)
        with threadpool_limits(1):
            seconds = timed(partial(searcher.fit, adult.data, adult.target))[1]
        results.append(pd.DataFrame(searcher.cv_results_).filter(like="test_"))
        speedup = rows[0]["seconds"] / seconds if rows else 1
        rows.append(
            {
                "search": name,
                "seconds": seconds,
                "speed-up": speedup,
                "same scores": results[0].equals(results[-1]),
            }
        )
    show("A grid search on Adult: 18 fits and the refit", rows)
    print("PyTorch threads in each worker:", Parallel(2)(delayed(torch_threads)() for _ in range(2)))


if __name__ == "__main__":
    run_sections(__doc__, {"metrics": metrics, "tradeoff": tradeoff, "search": search})
