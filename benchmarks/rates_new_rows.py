"""How often a bound holds on new rows, and at what error. Each fit has 5,000 rows; 30,000 others judge it."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import rates_peers as peers
import torch
from harness import run_sections, show, timed
from rates_tables import table, with_folder
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import precision_score, recall_score

from skfairopt import RateConstrainedClassifier
from skfairopt import rates as r
from skfairopt.exceptions import InfeasibleError

TASKS = [
    ("adult", "parity", 0.05),
    ("adult", "odds", 0.08),
    ("adult by age", "ratio", 0.8),
    ("wages", "parity", 0.05),
    ("wages", "precision", 0.8),
    ("insurance", "ratio", 0.8),
    ("insurance", "recall", 0.9),
    ("flights", "recall", 0.6),
]
GAPS = {"parity": peers.PARITY, "odds": peers.ODDS}
RULES = {
    "parity": r.DemographicParity,
    "odds": r.EqualizedOdds,
    "ratio": lambda bound: r.DemographicParity(min_ratio=bound),
    "recall": lambda bound: r.recall() >= bound,
    "precision": lambda bound: r.precision() >= bound,
}


def value(kind, y, predicted, groups):
    if kind in ("recall", "precision"):
        return (recall_score if kind == "recall" else precision_score)(y, predicted)
    rates = pd.crosstab(groups, y if kind == "odds" else 0 * y, predicted, aggfunc="mean")
    return (rates.min() / rates.max()).item() if kind == "ratio" else (rates.max() - rates.min()).max()


def two_layers(n_features):
    return torch.nn.Sequential(torch.nn.Linear(n_features, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))


def ours(X, y, groups, kind, bound, seed, **params):
    return (
        RateConstrainedClassifier(RULES[kind](bound), random_state=seed, **params)
        .fit(X, y, sensitive_features=groups)
        .predict
    )


def trees(X, seed):
    """Boosted trees on `codes`, with the small settings that suit 5,000 rows best."""
    categories = (X.dtypes == "category").to_numpy()
    return HistGradientBoostingClassifier(
        max_depth=4, max_iter=60, categorical_features=categories, random_state=seed
    )


def codes(X):
    return X.apply(lambda column: column.cat.codes if column.dtype == "category" else column).to_numpy(float)


def oxonfair(X, y, groups, kind, bound, seed):
    """Thresholds on held-out rows, with groups inferred so that predicting needs none."""
    from oxonfair import DataDict, FairPredictor
    from oxonfair import group_metrics as m

    rows, cut = codes(X), 2 * len(y) // 3
    model, guesser = (trees(X, seed).fit(rows[:cut], target[:cut]) for target in (y, groups))
    compared = kind not in ("recall", "precision")
    held = DataDict(y[cut:], rows[cut:], groups[cut:] * compared)
    fast = not compared or len(set(groups)) == 2  # its fast search fails if some group is seldom inferred
    fair = FairPredictor(model, held, inferred_groups=guesser if compared else False, use_fast=fast)
    metric = {"parity": m.demographic_parity, "odds": m.equalized_odds_max, "ratio": m.disparate_impact}.get(
        kind
    )
    fair.fit(m.accuracy, metric or getattr(m, kind), bound)
    return lambda X: fair.predict(DataDict(np.zeros(len(X)), codes(X), np.zeros(len(X), dtype=int)))


def fairlearn(X, y, groups, kind, bound, seed):
    """Its bound is on each group's distance from the overall rate, so it is scaled to match."""
    share = np.bincount(groups).max() / len(groups)
    predict = peers.reduction(codes(X), y, groups, GAPS[kind], share * bound, trees(X, seed), seed)
    return lambda X: predict(codes(X), None)


def trials(fit, data, kind, bound, seeds):
    """A row for each seed that was not refused."""
    (X, y), rows = data, []
    X, groups = X.drop(columns="group"), X["group"].cat.codes.to_numpy().astype(int)
    for seed in range(seeds):
        seen, new = np.split(np.random.default_rng(seed).permutation(len(y))[:35_000], [5000])
        try:
            predict, seconds = timed(partial(fit, X.iloc[seen], y[seen], groups[seen], kind, bound, seed))
        except InfeasibleError:
            continue
        predicted = predict(X.iloc[new])
        found = value(kind, y[new], predicted, groups[new])
        held = found <= bound if kind in GAPS else found >= bound
        rows.append(
            {"held": held, "value": found, "error": 100 * np.mean(predicted != y[new]), "seconds": seconds}
        )
    return pd.DataFrame(rows)


def holding(folder):
    fits = {
        "defaults": ours,
        "margin=0": partial(ours, margin=0),
        "module": partial(ours, module=two_layers),
        "base_estimator": partial(ours, base_estimator=HistGradientBoostingClassifier()),
        "OxonFair": oxonfair,
        "fairlearn": fairlearn,
    }
    rows, totals = [], {name: [] for name in fits}
    for name, kind, bound in TASKS:
        rows.append({"task": f"{name}, {kind} {bound}"})
        for method in fits if kind in GAPS else list(fits)[:-1]:
            found = trials(fits[method], table(name, folder), kind, bound, 10)
            totals[method].append([found.held.sum(), found.error.mean(), found.seconds.median()])
            rows[-1][method] = "{}, {:.1f}%".format(*totals[method][-1])
    summary = "{:.0f} of {}, {:.2f}%, {:.2f} s"
    rows.append(
        {m: summary.format(np.sum(t, 0)[0], 10 * len(t), *np.mean(t, 0)[1:]) for m, t in totals.items()}
    )
    show("Fits of ten that hold, and mean error", rows)


def equal_gaps(folder):
    """Each peer runs at several bounds, and its error is read off at our held-out gap."""
    rows = []
    for name, kind, bound in (task for task in TASKS if task[1] in GAPS):
        data = table(name, folder)
        mine = trials(ours, data, kind, bound, 5).mean()
        rows.append({"task": f"{name}, {kind}", "held-out gap": mine.value, "defaults": mine.error})
        for peer in (oxonfair, fairlearn):
            curve = pd.DataFrame(
                [trials(peer, data, kind, t * bound, 5).mean() for t in (0.2, 0.6, 1)]
            ).sort_values("value")
            nearest = (
                ""
                if curve.value.min() <= mine.value <= curve.value.max()
                else f" at {np.clip(mine.value, curve.value.min(), curve.value.max()):.3f}"
            )
            rows[-1][peer.__name__] = f"{np.interp(mine.value, curve.value, curve.error):.2f}{nearest}"
    show("Error % at an equal held-out gap", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_sections(__doc__, with_folder([holding, equal_gaps]))
