"""Accuracy, risk, monotone scores, profit, proxies and reasons, beside scikit-learn's boosted trees."""

import itertools
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import run_sections, show, timed
from rates_tables import NAMES, table, with_folder
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingClassifier as Trees
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import cross_val_predict, train_test_split

from skfairopt import Bands, Proxy, RateConstrainedClassifier
from skfairopt import rates as r

FOUR_FIFTHS = r.DemographicParity(min_ratio=0.8)
DIRECTIONS = {
    "loans": {"Income": 1, "Seniority": 1, "Assets": 1, "Amount": -1, "Debt": -1},
    "adult": {"age": 1, "education_num": 1, "capital_gain": 1, "hours_per_week": 1},
}


def split(X, y, seed=0):
    return train_test_split(X, y, test_size=0.3, random_state=seed)


def ratio(predicted, groups):
    rates = pd.Series(predicted).groupby(np.asarray(groups)).mean()
    return rates.min() / rates.max()


def side_by_side(X, new, y, truth):
    row = {}
    for name, model in (
        ("ours", RateConstrainedClassifier(random_state=0)),
        ("trees", Trees(random_state=0)),
    ):
        start = time.process_time()
        model.fit(X, y)
        row[f"{name} CPU s"], row[f"{name} error %"] = (
            time.process_time() - start,
            100 - 100 * model.score(new, truth),
        )
        row[f"{name} Brier"] = brier_score_loss(
            truth, getattr(model, "predict_risk", model.predict_proba)(new)
        )
    return row


def accuracy(folder):
    side_by_side(*split(*table("loans", folder)))  # loads the compiled code
    rows = pd.DataFrame({name: side_by_side(*split(*table(name, folder))) for name in NAMES}).T
    rows.loc["mean"] = rows.mean()
    X = np.random.default_rng(0).normal(size=(4000, 5000)).astype(np.float32)
    y = X[:, 0] + X[:, 1] + np.random.default_rng(1).logistic(0, 0.3, 4000) > 0
    rows.loc["2,000 × 5,000, two informative"] = pd.Series(
        side_by_side(X[:2000], X[2000:], y[:2000], y[2000:])
    )
    show("No constraints", rows.reset_index(names="table"))


def monotone(folder):
    rows = []
    for name, directions in DIRECTIONS.items():
        splits = [split(*table(name, folder), seed) for seed in range(10 if name == "loans" else 3)]
        rows.append({"table": name})
        for kind, cst in itertools.product((RateConstrainedClassifier, Trees), (None, directions)):
            scores = [
                kind(monotonic_cst=cst, random_state=0).fit(X, y).score(new, truth)
                for X, new, y, truth in splits
            ]
            rows[-1][f"{kind.__name__}{', monotone' * bool(cst)}"] = 100 - 100 * np.mean(scores)
    show("Test error %", rows)


def gains(X, chance_of_good):
    """A good loan earns a tenth of its amount, and a bad one loses six tenths."""
    return X["Amount"].to_numpy() * (0.7 * chance_of_good - 0.6)


def adjusted_trees(X, y, bands):
    """Lend where the expected profit, plus a bonus for each band's inferred chance, is positive."""
    models = Trees(learning_rate=0.05, max_depth=4), Trees(max_iter=40, max_depth=3)
    X = X.drop(columns="Age")
    risk, chances = (
        cross_val_predict(m, X, t, method="predict_proba") for m, t in zip(models, (y, bands), strict=True)
    )
    grid = itertools.product(np.linspace(-10, 40, 26), np.linspace(-40, 40, 21))
    bonuses = [np.array([a, b, -a - b]) * len(y) / np.bincount(bands) for a, b in grid]
    loans = [gains(X, risk[:, 1]) + chances @ bonus > 0 for bonus in bonuses]
    best = max(range(len(loans)), key=lambda at: (ratio(loans[at], bands) >= 0.8, gains(X, y) @ loans[at]))
    good, band = models[0].fit(X, y), models[1].fit(X, bands)
    return lambda new: (
        gains(new, good.predict_proba(new[X.columns])[:, 1])
        + band.predict_proba(new[X.columns]) @ bonuses[best]
        > 0
    )


def profit(folder):
    loss = 0.6 * r.false_positive_proportion(weight="Amount") - 0.1 * r.true_positive_proportion(
        weight="Amount"
    )
    model = partial(
        RateConstrainedClassifier, FOUR_FIFTHS, objective=loss, sensitive_columns=Bands("Age", [25, 40])
    )
    rows = []
    for seed in range(10):
        X, new, y, truth = split(*table("loans", folder), seed)
        lenders = {
            "defaults": model(random_state=seed).fit(X, y).predict,
            "margin=0": model(random_state=seed, margin=0).fit(X, y).predict,
            "adjusted trees": adjusted_trees(X, y, np.digitize(X["Age"], [25, 40])),
        }
        for name, predict in lenders.items():
            lent = predict(new)
            earned = 100 * gains(new, truth) @ lent / new["Amount"].sum()
            rows.append(
                {
                    "method": name,
                    "profit % of amount asked": earned,
                    "ratio": ratio(lent, np.digitize(new["Age"], [25, 40])),
                }
            )
    show(
        "Loans, four-fifths by age band, ten splits",
        pd.DataFrame(rows).groupby("method", as_index=False).mean(),
    )


def proxy(folder):
    """The proxy is the chance of being Black, given a normal reading that is shifted by `apart`."""
    X, y = table("adult", folder)
    rows, kept = [], X["race"].isin(["Black", "White"]).to_numpy()
    X, y = X[kept].drop(columns="race").assign(black=X["race"][kept] == "Black"), y[kept]
    for seed, apart, margin in itertools.product(range(8), (None, 3, 2), (0, 1.7)):
        groups, Z = "black", X
        if apart:
            reading = np.random.default_rng(seed).normal(apart * X["black"])
            groups, Z = (
                Proxy({"Black": "p", "White": "q"}),
                X.assign(p=expit(apart * reading - apart**2 / 2 + logit(X["black"].mean()))),
            )
            Z = Z.assign(q=1 - Z["p"]).drop(columns="black")
        seen, new, labels, truth = split(Z, y, seed)
        model = RateConstrainedClassifier(
            FOUR_FIFTHS, sensitive_columns=groups, margin=margin, random_state=seed
        )
        predicted = model.fit(seen, labels).predict(new)
        figures = {
            "true ratio": ratio(predicted, X["black"][new.index]),
            "error %": 100 * np.mean(predicted != truth),
        }
        rows.append({"groups": f"proxy, {apart} apart" if apart else "recorded", "margin": margin, **figures})
    show(
        "Adult, four-fifths by race, eight splits",
        pd.DataFrame(rows).groupby(["margin", "groups"], as_index=False).mean(),
    )


def calls(folder):
    rows = []
    for name in ("loans", "adult"):
        X, new, y, _ = split(*table(name, folder))
        groups = Bands("Age", [25, 40]) if name == "loans" else "group"
        model = RateConstrainedClassifier(
            FOUR_FIFTHS, sensitive_columns=groups, monotonic_cst=DIRECTIONS[name], random_state=0
        )
        trees = Trees(monotonic_cst=DIRECTIONS[name])
        fits = {
            "fit s": timed(partial(model.fit, X, y), 3)[1],
            "trees' fit s": timed(partial(trees.fit, X, y), 3)[1],
        }
        methods = {
            "predict_risk": model.predict_risk,
            "contributions": model.contributions,
            "trees' predict_proba": trees.predict_proba,
        }
        for size in (1, 1000):
            times = {
                f"{call} ms": 1e3 * timed(partial(method, new[:size]), 7)[1]
                for call, method in methods.items()
            }
            rows.append(
                {
                    "table": name,
                    **fits,
                    "rows": size,
                    **times,
                    "report ms": 1e3 * timed(model.constraint_report, 7)[1],
                }
            )
    show("A monotone model under the four-fifths rule", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_sections(__doc__, with_folder([accuracy, monotone, profit, proxy, calls]))
