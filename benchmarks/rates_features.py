"""Each feature of RateConstrainedClassifier on Adult, and `confidence=` against a known population."""

import warnings

import numpy as np
import pandas as pd
from harness import run_sections, show, timed
from rates_data import gap, load
from rates_tables import table, with_folder
from scipy.stats import norm
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

from skfairopt import RateConstrainedClassifier
from skfairopt import rates as r
from skfairopt.exceptions import InfeasibleError

PARITY = r.DemographicParity(max_gap=0.02)


def features(folder):
    (X, y, groups), (new, truth, new_groups) = load("adult sex", folder)
    old = DecisionTreeClassifier(max_depth=2).fit(X[["education_num", "age"]], y)
    settings = {
        "no constraint": {"constraints": None},
        "parity at 0.02": {},
        "randomized=True": {"randomized": True},
        "selection='best'": {"selection": "best"},
        "selection='shrink'": {"selection": "shrink"},
        "module='linear'": {"module": "linear"},
        "constraint_fraction=0.3": {"constraint_fraction": 0.3},
        "Lagrangian(radius=1)": {"game": r.Lagrangian(radius=1)},
        **{
            f"{regret} regret, {update}": {"game": r.ProxyLagrangian(regret, update)}
            for regret in ("swap", "external")
            for update in ("multiplicative", "additive")
        },
        "game='network'": {"game": "network"},
        **{
            f"proxy='{loss}'": {"constraints": r.Parity(r.positive_prediction_rate(proxy=loss), max_gap=0.02)}
            for loss in ("hinge", "cross_entropy")
        },
        "own batches": {"constraints": r.Parity(r.positive_prediction_rate(batch_size=256), max_gap=0.02)},
        "Term": {"objective": r.error_rate() + 1e-3 * r.Term(lambda module, z: z.square().mean())},
        "four-fifths rule": {"constraints": r.DemographicParity(min_ratio=0.8)},
        "PredictiveParity(0.02)": {"constraints": r.PredictiveParity(max_gap=0.02)},
        "churn <= 0.05 from a stump": {"constraints": r.churn(FrozenEstimator(old)) <= 0.05},
        "worst group's error": {"constraints": None, "objective": r.upper_bound(r.error_rate(), by=True)},
    }
    rows = []
    for name, params in settings.items():
        model = RateConstrainedClassifier(**{"constraints": PARITY, "random_state": 0, **params})
        _, seconds = timed(lambda model=model: model.fit(X, y, sensitive_features=groups))
        predicted = model.predict(new, random_state=0)
        parity = gap("DemographicParity", truth, predicted, new_groups)
        rows.append(
            {"setting": name, "fit s": seconds, "error %": 100 * np.mean(predicted != truth), "gap": parity}
        )
    three = np.where(y == 1, 2, X.hours_per_week > 40), np.where(truth == 1, 2, new.hours_per_week > 40)
    model = RateConstrainedClassifier(r.DemographicParity(max_gap=0.05), random_state=0)
    _, seconds = timed(lambda: model.fit(X, three[0], sensitive_features=groups))
    rows.append(
        {
            "setting": "three classes, parity at 0.05",
            "fit s": seconds,
            "error %": 100 - 100 * model.score(new, three[1]),
        }
    )
    show("Adult: test error and parity gap by setting", rows)


def thresholds(folder):
    """Beside each other model's best threshold at the precision that we reach on new rows."""
    rows = []
    for positive, floor in ((0, 0.6), (0, 0.7), (1, 0.9)):
        X, y = table("loans", folder)
        for seed in range(10):
            seen, new, labels, truth = train_test_split(X, y == positive, test_size=0.4, random_state=seed)
            model = RateConstrainedClassifier(
                r.precision() >= floor, objective=1 - r.recall(), random_state=seed
            )
            predicted = model.fit(seen, labels).predict(new)
            precision, recall, *_ = metrics.precision_recall_fscore_support(
                truth, predicted, average="binary"
            )
            rows.append(
                {"class": ["bad", "good"][positive], "floor": floor, "precision": precision, "recall": recall}
            )
            for other in (RateConstrainedClassifier(random_state=seed), HistGradientBoostingClassifier()):
                scores = other.fit(seen, labels).predict_proba(new)[:, 1]
                precisions, recalls, _ = metrics.precision_recall_curve(truth, scores)
                rows[-1][type(other).__name__] = recalls[precisions >= precision].max()
    show(
        "Loans: recall under a floor on precision",
        pd.DataFrame(rows).groupby(["class", "floor"], as_index=False).mean(),
    )


def confidence(folder):
    (X, y, groups), (new, truth, new_groups) = load("adult sex", folder)
    rows = []
    for level in (None, 0.95):
        results = []
        for seed in range(10):
            model = RateConstrainedClassifier(r.DemographicParity(0.05), confidence=level, random_state=seed)
            try:
                _, seconds = timed(lambda model=model: model.fit(X, y, sensitive_features=groups))
            except InfeasibleError:
                continue
            predicted = model.predict(new)
            results.append(
                (
                    100 * np.mean(predicted != truth),
                    gap("DemographicParity", truth, predicted, new_groups),
                    seconds,
                )
            )
        means = dict(zip(("error %", "test gap", "fit s"), np.mean(results, axis=0), strict=True))
        rows.append({"confidence": str(level), "returned of 10": len(results), **means})
    show("Adult, parity at 0.05", rows)


def population(n_rows, rng):
    groups = (rng.random(n_rows) < 0.4).astype(int)
    X = rng.normal(size=(n_rows, 4)) + np.outer(groups, [0.6, 1.2, 0, 0])
    return X, (rng.random(n_rows) < norm.cdf(X @ [1.0, 0.2, 0.7, 0] - 0.5)).astype(int), groups


def simulation(_):
    """The population is 400,000 draws, which measure a gap to within 0.002."""
    everyone, truth, all_groups = population(400_000, np.random.default_rng(10**6))
    rows = []
    for level, n_fits in ((None, 50), (0.95, 100)):
        refused = broken = 0
        for seed in range(n_fits):
            X, y, groups = population(3000, np.random.default_rng(seed))
            model = RateConstrainedClassifier(r.DemographicParity(0.12), confidence=level, random_state=seed)
            try:
                predicted = model.fit(X, y, sensitive_features=groups).predict(everyone)
                broken += gap("DemographicParity", truth, predicted, all_groups) > 0.12
            except InfeasibleError:
                refused += 1
        rows.append(
            {"confidence": str(level), "fits": n_fits, "refused": refused, "returned but broken": broken}
        )
    show("3,000 rows of a known population, parity at 0.12", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sections = {section.__name__: section for section in (features, confidence, simulation)}
    run_sections(__doc__, sections | with_folder([thresholds]))
