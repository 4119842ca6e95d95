"""RateConstrainedClassifier beside its peers."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import rates_peers as peers
from harness import run_sections, show, timed
from rates_data import RATES, gap, load
from rates_peers import ODDS, PARITY
from sklearn.ensemble import HistGradientBoostingClassifier

from skfairopt import RateConstrainedClassifier, rates
from skfairopt.exceptions import InfeasibleError

# fairlearn's bounds that reach a gap of 0.02 between Adult's sexes.
ADULT_BOUNDS = {PARITY: 0.0134, ODDS: 0.0124}
MARGIN = RateConstrainedClassifier().margin


def ours(X, y, groups, kind, bound, seed=0, margin=0, **params):
    """The peers leave no margin, so by default this does not either."""
    rule = getattr(rates, kind)(max_gap=bound)
    model = RateConstrainedClassifier(rule, margin=margin, random_state=seed, **params)
    model.fit(X, y, sensitive_features=groups)
    return lambda X, groups: model.predict(X)


def on_boosting(X, y, groups, kind, seed, reads_groups=False):
    def inputs(X, groups):
        return X.assign(group=groups) if reads_groups else X

    trees = HistGradientBoostingClassifier(random_state=seed)
    predict = ours(inputs(X, groups), y, groups, kind, 0.02, seed, base_estimator=trees)
    return lambda X, groups: predict(inputs(X, groups), groups)


def raw(train, test):
    return train, test


def trial(fit, split, kind, prepare=raw):
    (X, y, groups), (new, truth, new_groups) = split
    X, new = prepare(X, new)
    predict, seconds = timed(lambda: fit(X, y, groups, kind))
    predicted = predict(new, new_groups)
    return {
        "train gap": gap(kind, y, predict(X, groups), groups),
        "test gap": gap(kind, truth, predicted, new_groups),
        "test error %": 100 * np.mean(predicted != truth),
        "fit s": seconds,
    }


def summary(trials):
    table = pd.DataFrame(trials)
    return {
        "worst train gap": table["train gap"].max(),
        **table[["test gap", "test error %"]].mean(),
        "fit s": table["fit s"].median(),
    }


def compare(title, folder, entrants, seeds):
    """`entrants(kind, seed)` maps names to fits; ours take the raw frame."""
    split, rows = load("adult sex", folder), []
    for kind in (PARITY, ODDS):
        for name in entrants(kind, 0):
            mine = name.startswith("skfairopt")
            prepare = raw if mine else peers.coded if "boosting" in name else peers.encoded
            fits = (entrants(kind, seed)[name] for seed in range(5 if mine else seeds))
            trials = [trial(fit, split, kind, prepare) for fit in fits]
            rows.append({"constraint": kind, "method": name, **summary(trials)})
    show(title, rows)


def adult(folder):
    def entrants(kind, seed):
        return {
            "skfairopt": partial(ours, bound=0.02, seed=seed),
            "skfairopt, default margin": partial(ours, bound=0.02, seed=seed, margin=MARGIN),
            "skfairopt without trees": partial(
                ours, bound=0.02, seed=seed, module=rates.Network(trees=False)
            ),
            "fairlearn reduction, logistic": partial(
                peers.reduction, bound=ADULT_BOUNDS[kind], learner=peers.logistic(), seed=seed
            ),
        }

    compare("Adult, gap at most 0.02", folder, entrants, seeds=3)


def boosted(folder):
    def entrants(kind, seed):
        return {
            "skfairopt on boosting": partial(on_boosting, seed=seed),
            "fairlearn reduction, boosting": partial(
                peers.reduction, bound=ADULT_BOUNDS[kind], learner=peers.boosting(seed), seed=seed
            ),
        }

    compare("Adult with HistGradientBoostingClassifier", folder, entrants, seeds=1)


def others(folder):
    def entrants(kind, seed):
        fits = {
            "skfairopt": partial(ours, bound=0.02, seed=seed),
            "skfairopt on boosting": partial(on_boosting, seed=seed),
            "skfairopt on boosting (needs groups)": partial(on_boosting, seed=seed, reads_groups=True),
            "Cooper": partial(peers.cooper, gap=0.02, seed=seed),
        }
        if kind == ODDS:
            fits["FairGBM"] = partial(peers.fairgbm, gap=0.02, seed=seed)
        for name, learner in (("logistic", peers.logistic), ("boosting", peers.boosting)):
            options = {"gap": 0.02, "learner": learner(seed), "seed": seed}
            fits[f"OxonFair, {name}, inferred groups"] = partial(peers.oxonfair, infer_groups=True, **options)
            fits[f"OxonFair, {name} (needs groups)"] = partial(peers.oxonfair, **options)
            fits[f"error-parity, {name} (needs groups, chance)"] = partial(peers.error_parity, **options)
            fits[f"fairlearn thresholds, {name} (needs groups, chance)"] = partial(
                peers.thresholds, **options
            )
        return fits

    compare("Adult, other peers", folder, entrants, seeds=3)


def communities(folder):
    splits = [load("communities racepctblack", folder, seed) for seed in range(10)]
    trials = [
        trial(partial(ours, bound=0.05, seed=s, margin=MARGIN), split, ODDS) for s, split in enumerate(splits)
    ]
    rows = [{"method": "skfairopt", **summary(trials)}]
    for C in (1, 0.03):
        fit = partial(peers.reduction, bound=0.033, learner=peers.logistic(C=C))
        rows.append(
            {"method": f"fairlearn, C={C}", **summary([trial(fit, s, ODDS, peers.encoded) for s in splits])}
        )
    show("Communities, equalized odds at 0.05, ten splits", rows)


def sweep(folder):
    """Each cell is our test gap / error %, then fairlearn's. Our fits are checked on the training rows."""
    rows = []
    for name in (
        "adult sex",
        "adult race",
        "compas sex",
        "compas race",
        "communities racepctblack",
        "german age",
    ):
        split = load(name, folder)
        largest = np.bincount(split[0][2]).max() / len(split[0][2])
        for kind in RATES:
            row = {"data": name, "constraint": kind}
            for bound in (0.01, 0.05, 0.1):
                try:
                    mine = trial(partial(ours, bound=bound, margin=MARGIN), split, kind)
                    assert mine["train gap"] <= bound + 1e-12
                    cell = f"{mine['test gap']:.3f} / {mine['test error %']:.1f}"
                except InfeasibleError:
                    cell = "refused"
                if kind != "PredictiveParity":  # fairlearn has no such constraint
                    scale = largest if split[0][2].max() == 1 else 0.5
                    fit = partial(peers.reduction, bound=scale * bound, learner=peers.logistic())
                    theirs = trial(fit, split, kind, peers.encoded)
                    missed = "*" * int(theirs["train gap"] > 1.25 * bound)
                    cell += f"; {theirs['test gap']:.3f} / {theirs['test error %']:.1f}{missed}"
                row[f"bound {bound}"] = cell
            rows.append(row)
    show("Held-out gap / error %: skfairopt; fairlearn (* over the bound by a quarter in training)", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sections = (adult, boosted, others, communities, sweep)
    run_sections(__doc__, {section.__name__: section for section in sections})
