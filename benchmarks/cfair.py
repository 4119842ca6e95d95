"""CFairClassifier beside fairlearn's adversarial classifier: quality, speed and scaling."""

import pickle
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from fairlearn.adversarial import AdversarialFairnessClassifier
from fairlearn.metrics import MetricFrame, equalized_odds_difference
from harness import measured, run_sections, show, timed
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skfairopt import CFairClassifier, datasets
from skfairopt.metrics import group_leak

SEEDS = range(5)
# Larger batches or fewer epochs than these gave larger gaps.
FAIRLEARN = {
    "20 epochs of 512": {"epochs": 20, "batch_size": 512, "learning_rate": 0.003, "alpha": 0.3},
    "20 epochs of 1,024": {"epochs": 20, "batch_size": 1024, "learning_rate": 0.01, "alpha": 1.0},
    "10 epochs of 1,024": {"epochs": 10, "batch_size": 1024, "learning_rate": 0.01, "alpha": 0.3},
}


def quality(y, predicted, groups):
    by_group = MetricFrame(metrics=accuracy_score, y_true=y, y_pred=predicted, sensitive_features=groups)
    return {
        "balanced error": 1 - balanced_accuracy_score(y, predicted),
        "equalized odds gap": equalized_odds_difference(y, predicted, sensitive_features=groups),
        "error gap": by_group.difference(),
    }


def adult_split(folder):
    adult = datasets.load_adult(folder)
    X, y = adult.data, (adult.target == ">50K").astype(int)
    return X[adult.train], y[adult.train], X[~adult.train], y[~adult.train]


def fit_ours(X, y, seed, **options):
    return CFairClassifier(sensitive_columns="sex", random_state=seed, **options).fit(X, y)


def fit_fairlearn(X, y, seed, settings="20 epochs of 1,024", **options):
    encode = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            [name for name in X.select_dtypes(exclude="number") if name != "sex"],
        ),
    )
    adversarial = AdversarialFairnessClassifier(
        backend="torch",
        predictor_model=[50, "leaky_relu"],
        adversary_model=[3, "leaky_relu"],
        constraints="equalized_odds",
        shuffle=True,
        random_state=seed,
        **FAIRLEARN[settings] | options,
    )
    model = make_pipeline(encode, adversarial)
    return model.fit(X, y, adversarialfairnessclassifier__sensitive_features=X["sex"])


def adult(folder):
    X, y, X_test, y_test = adult_split(folder)
    fit_fairlearn(X[:600], y[:600], 0, epochs=1)  # its first optimiser pays for imports
    fits = {"CFairClassifier": fit_ours}
    fits |= {f"fairlearn, {name}": partial(fit_fairlearn, settings=name) for name in FAIRLEARN}
    rows = []
    for seed in SEEDS:
        for name, fit in fits.items():
            model, seconds = timed(partial(fit, X, y, seed))
            found = quality(y_test, model.predict(X_test), X_test["sex"])
            rows.append({"model": name, **found, "fit s": seconds})
    show("Adult, the mean of five seeds", pd.DataFrame(rows).groupby("model").mean().reset_index())


def leak(folder):
    X, y, X_test, y_test = adult_split(folder)

    def row(name, z):
        areas = group_leak(z, y_test, sensitive_features=X_test["sex"])
        return {"representation": name, "leak, <=50K": areas[0], "leak, >50K": areas[1]}

    rows = [row("raw inputs", X_test.drop(columns="sex"))]
    for name, options, seeds in (
        ("variant='mlp'", {"variant": "mlp"}, SEEDS[:2]),
        ("defaults", {}, SEEDS),
        ("n_components=2", {"n_components": 2}, SEEDS[:2]),
        ("n_components=8", {"n_components": 8}, SEEDS[:2]),
    ):
        rows += [row(name, fit_ours(X, y, seed, **options).transform(X_test)) for seed in seeds]
    show("Leak on Adult", pd.DataFrame(rows).groupby("representation", sort=False).mean().reset_index())


def other_sets(folder):
    compas, towns, german = (
        load(folder) for load in (datasets.load_compas, datasets.load_communities, datasets.load_german)
    )
    black_share = towns.data["racepctblack"]
    tasks = {
        "COMPAS by race": (compas, "race", compas.data["race"] == "African-American", compas.target),
        "COMPAS by sex": (compas, "sex", compas.data["sex"], compas.target),
        "Communities by race": (
            towns,
            "racepctblack",
            black_share > black_share.median(),
            towns.target > 0.28,
        ),
        "German by age": (german, "age", german.data["age"] > 25, german.target == "bad"),
    }
    rows = []
    for name, (data, column, groups, y) in tasks.items():
        X, y, groups = data.data.drop(columns=column), y.to_numpy().astype(int), groups.to_numpy()
        for variant, seed in product(("mlp", "cfair"), range(3)):
            folds = StratifiedKFold(3, shuffle=True, random_state=seed)
            model = CFairClassifier(variant, random_state=seed)
            predicted = cross_val_predict(model, X, y, cv=folds, params={"sensitive_features": groups})
            found = quality(y, predicted, groups)
            rows.append({"data": name, "variant": variant, **found, "gap's error": gap_noise(y, groups)})
    means = pd.DataFrame(rows).groupby(["data", "variant"], sort=False).mean().reset_index()
    show("Other data: held-out predictions of three folds, the mean of three shuffles", means)


def frontier(folder):
    """What a small gap costs any group-blind rule on COMPAS, by a method that shares nothing with ours.

    Boosted trees estimate each row's chance of every label and group. A rule thresholds the balanced score
    less a multiple of each label's contrast between groups. The multiples are picked on the scored rows,
    which flatters the rule.
    """
    compas = datasets.load_compas(folder)
    X, y = pd.get_dummies(compas.data.drop(columns="race")), compas.target.to_numpy().astype(int)
    groups = (compas.data["race"] == "African-American").to_numpy()
    cells, folds = 2 * y + groups, StratifiedKFold(3, shuffle=True, random_state=0)
    trees = HistGradientBoostingClassifier(max_depth=3, max_iter=60)
    chances = cross_val_predict(trees, X, cells, cv=list(folds.split(X, y)), method="predict_proba")
    score = chances[:, 2:].sum(axis=1) / y.mean() - chances[:, :2].sum(axis=1) / (1 - y.mean())
    lifts = chances * len(y) / np.bincount(cells)
    contrasts = lifts[:, 1::2] - lifts[:, ::2]
    rules = []
    for multiples in product(np.linspace(0, 1.5, 16), repeat=2):
        predicted = score > contrasts @ multiples
        gap = np.ptp((np.bincount(cells, predicted) / np.bincount(cells)).reshape(2, 2), axis=1).max()
        rules.append((gap, 1 - balanced_accuracy_score(y, predicted)))
    rows = [
        {"gap at most": bound, "balanced error": min(error for gap, error in rules if gap <= bound)}
        for bound in (0.05, 0.1, 0.15, 1)
    ]
    show("COMPAS by race: the best of 256 rules on boosted trees", rows)


def gap_noise(y, groups):
    """The standard error of a difference between two rates of one half, for the noisier label."""
    return np.sqrt((0.25 / pd.crosstab(y, groups)).sum(axis=1)).max()


def calls(folder):
    X, y, X_test, _ = adult_split(folder)
    models = {"CFairClassifier": fit_ours(X, y, 0), "fairlearn": fit_fairlearn(X, y, 0, epochs=1)}
    small, one = X[:1000], X_test[:1]
    rows = []
    for (name, model), fit in zip(models.items(), (fit_ours, fit_fairlearn), strict=True):
        saved = pickle.dumps(model) if name == "CFairClassifier" else None
        rows.append(
            {
                "model": name,
                "fit 1,000 rows ms": 1e3 * timed(lambda fit=fit: fit(small, y[:1000], 0), 3)[1],
                "predict 16,281 rows ms": 1e3 * timed(lambda m=model: m.predict(X_test), 9)[1],
                "predict one frame row ms": 1e3 * timed(lambda m=model: m.predict(one), 200)[1],
                "saved kB": len(saved) / 1e3 if saved else None,
            }
        )
    show("Other calls on Adult", rows)
    X, y, groups = synthetic(20_000, 20, 2)
    model = CFairClassifier(random_state=0).fit(X, y, sensitive_features=groups)
    methods = ("predict", "predict_proba", "transform")
    show(
        "One row of an array, ms",
        [{m: 1e3 * timed(lambda m=m: getattr(model, m)(X[:1]), 500)[1] for m in methods}],
    )


def synthetic(n_rows, n_features, n_groups):
    """The first column tells the label best, but is shifted in half of the groups."""
    rng = np.random.default_rng(0)
    groups, y = rng.integers(n_groups, size=n_rows), rng.integers(2, size=n_rows)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    X[:, 0] += 1.5 * (y + groups % 2)
    X[:, 1] += y
    X[:, 2] += 1.5 * (groups % 2)
    return X, y, groups


def fit_row(name, X, y, groups, **options):
    """Fit on nine tenths of the rows and judge on the rest, between the shifted groups and the others."""
    cut = len(y) * 9 // 10
    model, train = CFairClassifier(random_state=0, **options), X[:cut]
    _, seconds, memory = measured(lambda: model.fit(train, y[:cut], sensitive_features=groups[:cut]))
    predicted, predict_seconds = timed(lambda: model.predict(X[cut:]))
    found = quality(y[cut:], predicted, groups[cut:] % 2)
    del found["error gap"]
    return {"input": name, "fit s": seconds, "extra MB": memory, "predict s": predict_seconds, **found}


def scaling(_):
    shapes = [
        (11_112, 100, 2),
        (111_112, 100, 2),
        (1_111_112, 100, 2),
        (111_112, 100, 20),
        (111_112, 100, 200),
    ]
    rows = [
        fit_row(f"{n * 9 // 10:,} × {d}, {groups} groups", *synthetic(n, d, groups), device="cpu")
        for n, d, groups in shapes
    ]
    X, y, groups = synthetic(111_112, 3, 2)
    words = sparse.random_array((len(y), 49_997), density=4e-4, dtype=np.float32, rng=0)
    wide = sparse.hstack([sparse.csr_array(X), words], format="csr")
    rows.append(fit_row("100,000 × 50,000 sparse, 2 groups", wide, y, groups))
    show("Scaling", rows)


def gpu(_):
    if not torch.cuda.is_available():
        print("\nNo CUDA device: the GPU section is skipped.")
        return
    fit_row("warm-up", *synthetic(2000, 10, 2), device="cuda")
    rows = []
    for n, hidden in ((11_112, (32,)), (111_112, (32,)), (1_111_112, (32,)), (1_111_112, (512, 256))):
        data = synthetic(n, 100, 2)
        for device in ("cpu", "cuda"):
            name = f"{n * 9 // 10:,} × 100, layers {hidden}, {device}"
            rows.append(fit_row(name, *data, device=device, hidden_layer_sizes=hidden))
    show(f"{torch.cuda.get_device_name()} against {torch.get_num_threads()} CPU threads", rows)


if __name__ == "__main__":
    sections = (adult, leak, other_sets, frontier, calls, scaling, gpu)
    run_sections(__doc__, {section.__name__: section for section in sections})
