"""What surrounds a fit: predicting, reporting, saving, starting a process, and skorch's cost per step."""

import pickle
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import rates_peers as peers
import skorch
import torch
from fairlearn import reductions
from fairlearn.metrics import equalized_odds_difference
from harness import measured, run_sections, show, timed
from rates_data import load
from sklearn.datasets import make_classification

from skfairopt import CFairClassifier, L2OSolver, OCBNNClassifier, OCBNNRegressor, RateConstrainedClassifier
from skfairopt._training.batches import Rows
from skfairopt._training.net import Net
from skfairopt.ocbnn import Forbid
from skfairopt.rates import EqualizedOdds


def rates(folder):
    """The peer is fairlearn's reduction behind a scikit-learn encoder, so both read the raw frame."""
    (X, y, groups), (new, truth, new_groups) = load("adult sex", folder)
    ours = RateConstrainedClassifier(EqualizedOdds(0.02), random_state=0)

    def fit_theirs(n_rows):
        encoder = peers.encoder().fit(X[:n_rows])
        model = reductions.ExponentiatedGradient(
            peers.logistic(), reductions.EqualizedOdds(difference_bound=0.0124)
        )
        return encoder, model.fit(
            encoder.transform(X[:n_rows]), y[:n_rows], sensitive_features=groups[:n_rows]
        )

    def fit_ours(n_rows):
        return ours.fit(X[:n_rows], y[:n_rows], sensitive_features=groups[:n_rows])

    fits = []
    for n_rows in (1000, len(y)):
        for name, fit in (("skfairopt", fit_ours), ("fairlearn", fit_theirs)):
            model, seconds, memory = measured(partial(fit, n_rows))
            predicted = model.predict(new) if model is ours else model[1].predict(model[0].transform(new))
            error = 100 * np.mean(predicted != truth)
            fits.append(
                {"rows": n_rows, "model": name, "fit s": seconds, "extra MB": memory, "error %": error}
            )
    show("Adult, equalized odds: fit", fits)

    encoder, theirs = model
    saved, their_saved, one = pickle.dumps(ours), pickle.dumps(model), new[:1]

    def predict(rows):
        return theirs.predict(encoder.transform(rows))

    dense, row = encoder.transform(X), encoder.transform(one)
    on_arrays = RateConstrainedClassifier(EqualizedOdds(0.02), random_state=0)
    on_arrays.fit(dense, y, sensitive_features=groups)
    calls = {
        "predict, one row of an array": (partial(on_arrays.predict, row), partial(theirs.predict, row)),
        "predict, one row of a frame": (partial(ours.predict, one), partial(predict, one)),
        f"predict, {len(new):,} rows": (partial(ours.predict, new), partial(predict, new)),
        "predict_proba, the same": (partial(ours.predict_proba, new), None),
        "constraint_report, the same": (
            partial(ours.constraint_report, new, truth, sensitive_features=new_groups),
            lambda: equalized_odds_difference(truth, predict(new), sensitive_features=new_groups),
        ),
        f"save ({len(saved) / 1e3:,.0f} against {len(their_saved) / 1e3:,.0f} kB)": (
            partial(pickle.dumps, ours),
            partial(pickle.dumps, model),
        ),
        "load": (partial(pickle.loads, saved), partial(pickle.loads, their_saved)),
    }
    rows = []
    for name, pair in calls.items():
        mine, other = (call and 1e3 * timed(call, 200 if "one row" in name else 9)[1] for call in pair)
        rows.append({"call": name, "skfairopt ms": mine, "fairlearn ms": other})
    show("Adult, equalized odds: other calls", rows)


def every(_):
    """The same generated rows for all five, as an array of 20 columns."""
    X, y = make_classification(12_000, random_state=0)
    groups, seen, new = (X[:2000, 0] > 0).astype(int), X[:2000], X[2000:]
    parity = {"y": y[:2000], "sensitive_features": groups}
    models = [
        RateConstrainedClassifier(EqualizedOdds(0.05), random_state=0).fit(seen, **parity),
        CFairClassifier(random_state=0).fit(seen, **parity),
        OCBNNClassifier(Forbid(classes=[1], where={0: (2, None)}), random_state=0).fit(seen, y[:2000]),
        OCBNNRegressor(Forbid(y=(2, None), where={0: (2, None)}), random_state=0).fit(
            seen, seen[:, 1] + y[:2000]
        ),
        L2OSolver(seen[:40].T, random_state=0).fit(seen),
    ]
    rows = []
    for model in models:
        saved = pickle.dumps(model)
        row = {"model": type(model).__name__}
        for name in ("predict", "predict_proba", "transform"):
            if hasattr(model, name):
                call = getattr(model, name)
                row[f"{name}, one row"] = 1e3 * timed(partial(call, new[:1]), 200)[1]
                row[f"{name}, 10,000"] = 1e3 * timed(partial(call, new), 3)[1]
        row["save"] = 1e3 * timed(partial(pickle.dumps, model), 9)[1]
        rows.append({**row, "load": 1e3 * timed(partial(pickle.loads, saved), 9)[1], "kB": len(saved) / 1e3})
    show("Milliseconds for each call", rows)


FIRST_FIT = """
import time
start = time.perf_counter()
import numpy as np
{}
imported = time.perf_counter()
rng = np.random.default_rng(0)
X, groups = rng.normal(size=(1000, 10)), rng.integers(2, size=1000)
X[:, 0] += groups
target = X[:, :3].sum(axis=1) + rng.normal(size=1000)
y = (target > 0.5).astype(int)
{}
print(imported - start, time.perf_counter() - imported)
"""
FIRST_FITS = {
    "RateConstrainedClassifier": (
        "from skfairopt import RateConstrainedClassifier, rates",
        "RateConstrainedClassifier(rates.EqualizedOdds(0.05)).fit(X, y, sensitive_features=groups)",
    ),
    "fairlearn's reduction": (
        "from fairlearn import reductions as r; from sklearn.linear_model import LogisticRegression",
        "r.ExponentiatedGradient(LogisticRegression(), r.EqualizedOdds(difference_bound=0.025))"
        ".fit(X, y, sensitive_features=groups)",
    ),
    "CFairClassifier": (
        "from skfairopt import CFairClassifier",
        "CFairClassifier().fit(X, y, sensitive_features=groups)",
    ),
    "fairlearn's adversary": (
        "import torch; from fairlearn.adversarial import AdversarialFairnessClassifier as Model",
        "Model(backend='torch', predictor_model=[32, 'relu'], adversary_model=[], epochs=20, batch_size=1024)"
        ".fit(X, y, sensitive_features=groups)",
    ),
    "OCBNNRegressor": ("from skfairopt import OCBNNRegressor", "OCBNNRegressor().fit(X, target)"),
    "L2OSolver": ("from skfairopt import L2OSolver", "L2OSolver(X[:30].T).fit_transform(X)"),
    "SparseCoder": (
        "from sklearn.decomposition import SparseCoder",
        "SparseCoder(X[:30], transform_algorithm='lasso_cd', transform_alpha=0.1).transform(X)",
    ),
}


def start(_):
    rows = []
    for name, lines in FIRST_FITS.items():
        command = [sys.executable, "-W", "ignore", "-c", FIRST_FIT.format(*lines)]
        runs = [subprocess.check_output(command).split() for _ in range(3)]
        imports, fit = np.median(np.array(runs, dtype=float), axis=0)
        rows.append({"model": name, "import s": imports, "first fit s": fit, "total s": imports + fit})
    show("A new process, 1,000 × 10", rows)


def step(_):
    """The same network, loss, batches and fused Adam, in three loops."""
    torch.set_num_threads(1)
    X, y, epochs, loss = torch.randn(32_768, 100), torch.randint(2, (32_768,)), 3, torch.nn.CrossEntropyLoss

    def network():
        return torch.nn.Sequential(torch.nn.Linear(100, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))

    def bare(size):
        module, criterion = network(), loss()
        optimizer = torch.optim.Adam(module.parameters(), lr=0.01, fused=True)
        for _ in range(epochs):
            for rows in torch.randperm(len(y)).split(size):
                optimizer.zero_grad()
                criterion(module(X.index_select(0, rows)), y.index_select(0, rows)).backward()
                optimizer.step()

    def ours(size):
        Net(network(), criterion=loss, lr=0.01, max_epochs=epochs, batch_size=size, seed=0).run(Rows(X, y))

    def stock(size):
        options = {"optimizer": torch.optim.Adam, "optimizer__fused": True, "iterator_train__shuffle": True}
        skorch.NeuralNet(
            network(), loss, max_epochs=epochs, batch_size=size, train_split=None, verbose=0, **options
        ).fit(X, y)

    rows = []
    for size in (64, 512, 4096):
        loops = {"bare µs": bare, "ours µs": ours, "stock skorch µs": stock}
        row = {
            name: 1e6 * timed(partial(loop, size), 5)[1] * size / (epochs * len(y))
            for name, loop in loops.items()
        }
        rows.append({"batch": size, **row, "ours / bare": row["ours µs"] / row["bare µs"]})
    show("One training step", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_sections(__doc__, {section.__name__: section for section in (rates, every, start, step)})
