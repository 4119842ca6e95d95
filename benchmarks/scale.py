"""RateConstrainedClassifier as rows, groups, classes and constraints grow, on sparse input, and on a GPU."""

from functools import partial

import numpy as np
import torch
from harness import measured, run_sections, show, timed
from joblib.externals.loky import ProcessPoolExecutor
from rates_data import gap
from scipy import sparse

from skfairopt import RateConstrainedClassifier
from skfairopt.rates import DemographicParity, EqualizedOdds, recall

HELD_OUT = 20_000


def table(n_rows, n_groups):
    """Groups shift a telling column, and leave a trace in twenty others."""
    rng, n_rows = np.random.default_rng(0), n_rows + HELD_OUT
    X, groups = rng.standard_normal((n_rows, 100), dtype=np.float32), rng.integers(n_groups, size=n_rows)
    X[:, 0] += np.linspace(-0.7, 0.7, n_groups, dtype=np.float32)[groups]
    X[:, 80:] += rng.normal(0, 0.5, (n_groups, 20)).astype(np.float32)[groups]
    y = X[:, :5].sum(axis=1) + X[:, 1] * X[:, 2] + rng.logistic(size=n_rows) > 0.5
    return X, y.astype(int), groups


def words(n_rows, n_groups):
    """Twenty of 50,000 words a row, with a long tail. The commonest word leans to one group."""
    rng, n_rows = np.random.default_rng(0), n_rows + HELD_OUT
    groups, chosen = rng.integers(n_groups, size=n_rows), (50_000 * rng.random(n_rows * 20) ** 4).astype(int)
    chosen[::20] = np.where(rng.random(n_rows) < 0.8, groups, chosen[::20])
    entries = np.ones(len(chosen), dtype=np.float32), (np.arange(n_rows).repeat(20), chosen)
    X = sparse.csr_array(entries, (n_rows, 50_000))
    return X, (X[:, :500] @ rng.normal(size=500) + rng.logistic(size=n_rows) > 0).astype(int), groups


def trial(make, n_rows, n_groups=2, bound=0.02, floors=0, device="cpu"):
    X, y, groups = make(n_rows, n_groups)
    extra = [recall(where={j % 100: (j // 100 * 0.2, None)}) >= 0.8 for j in range(floors)]
    model = RateConstrainedClassifier([EqualizedOdds(bound), *extra], device=device, random_state=0)
    RateConstrainedClassifier(device=device).fit(X[:500], y[:500])  # starts the device
    train, seen = X[:n_rows], slice(n_rows)
    _, seconds, memory = measured(partial(model.fit, train, y[seen], sensitive_features=groups[seen]))
    predicted, predict_seconds = timed(partial(model.predict, train))
    return {
        "fit s": seconds,
        "extra MB": memory,
        "predict s": predict_seconds,
        "train gap": gap("EqualizedOdds", y[seen], predicted, groups[seen]),
        "test error %": 100 - 100 * model.score(X[n_rows:], y[n_rows:]),
    }


def in_new_process(call):
    """Memory that an earlier fit has freed would hide the next one's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(call).result()


def growth(_):
    cases = {f"{n:,} × 100": partial(trial, table, n) for n in (10_000, 100_000, 1_000_000)}
    for n, bound in ((20, 0.1), (200, 0.2), (1000, 0.5)):
        cases[f"100,000 × 100, {n} groups, gap {bound}"] = partial(trial, table, 100_000, n, bound)
    cases |= {
        f"100,000 × 100, {n} recall floors": partial(trial, table, 100_000, floors=n) for n in (10, 100)
    }
    cases["100,000 × 50,000 sparse"] = partial(trial, words, 100_000)
    show("Equalized odds", [{"input": name, **in_new_process(call)} for name, call in cases.items()])


def many_classes(n_classes, n_rows=20_000):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    X, groups = (
        rng.normal(size=(n_classes, 20))[y] + rng.normal(size=(n_rows, 20)),
        rng.random(n_rows) < 0.3 + 0.4 * y / n_classes,
    )
    model = RateConstrainedClassifier(DemographicParity(0.5 / n_classes), random_state=0)
    _, seconds, memory = measured(partial(model.fit, X, y, sensitive_features=groups))
    return {"classes": n_classes, "fit s": seconds, "extra MB": memory}


def classes(_):
    show(
        "Parity for every class, 20,000 × 20",
        [in_new_process(partial(many_classes, n)) for n in (3, 10, 100)],
    )


def gpu(_):
    if not torch.cuda.is_available():
        print("\nNo CUDA device: the GPU section is skipped.")
        return
    rows = [
        {"rows": n_rows, "device": device, **trial(table, n_rows, device=device)}
        for n_rows in (30_000, 300_000, 1_000_000)
        for device in ("cpu", "cuda")
    ]
    show(f"{torch.cuda.get_device_name()} against {torch.get_num_threads()} CPU threads", rows)


if __name__ == "__main__":
    run_sections(__doc__, {"growth": growth, "classes": classes, "gpu": gpu})
