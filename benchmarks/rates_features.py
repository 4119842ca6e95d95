"""Each feature of RateConstrainedClassifier on Adult, and `confidence=` against a known population."""

import warnings

import numpy as np
from harness import run_sections, show, timed
from rates_data import gap, load
from scipy.stats import norm
from sklearn import metrics
from sklearn.frozen import FrozenEstimator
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
    (X, y, _), (new, truth, _) = load("adult", folder)
    plain = RateConstrainedClassifier(random_state=0).fit(X, y)
    precisions, recalls, cuts = metrics.precision_recall_curve(y, plain.predict_proba(X)[:, 1])
    scores = plain.predict_proba(new)[:, 1]
    cases = [
        (1 - r.recall(), r.precision() >= 0.7, metrics.recall_score, recalls * (precisions >= 0.7)),
        (-r.recall_at_precision(0.9), None, metrics.recall_score, recalls * (precisions >= 0.9)),
        (-r.precision_at_recall(0.9), None, metrics.precision_score, precisions * (recalls >= 0.9)),
        (r.inverse_precision_at_recall(0.9), None, metrics.precision_score, precisions * (recalls >= 0.9)),
        (-r.f_score(), None, metrics.f1_score, precisions * recalls / (precisions + recalls + 1e-12)),
        (-r.roc_auc(), None, metrics.roc_auc_score, None),
        (-r.pr_auc(), None, metrics.average_precision_score, None),
    ]
    rows = []
    for objective, constraint, metric, by_cut in cases:
        model = RateConstrainedClassifier(constraint, objective=objective, random_state=0)
        _, seconds = timed(lambda model=model: model.fit(X, y))
        mine = model.predict_proba(new)[:, 1] if by_cut is None else model.predict(new)
        rival = scores if by_cut is None else scores >= cuts[by_cut.argmax()]
        name = repr(objective) + ("" if constraint is None else f", {constraint!r}")
        figures = {"trained for it": metric(truth, mine), "tuned threshold": metric(truth, rival)}
        rows.append({"objective": name, "test metric": metric.__name__, **figures, "fit s": seconds})
    show("Adult: threshold metrics", rows)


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
    for level, n_fits in ((None, 50), (0.95, 200)):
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
    run_sections(
        __doc__, {section.__name__: section for section in (features, thresholds, confidence, simulation)}
    )
