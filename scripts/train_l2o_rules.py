"""Train the rules whose weights come with the package, on one thread and on generated problems only.

A rule is trained in stages, each with a lower rate than the last. A finished stage is kept in `--folder` and
not run again, so the script can be stopped and resumed. The last stage is copied into the package.
"""

import argparse
import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.signal import lfilter
from skorch.callbacks import Callback

from skfairopt import l2o
from skfairopt.l2o._problems.implicit import ImplicitMatrix, Operator
from skfairopt.l2o._problems.objectives import Lasso
from skfairopt.l2o._problems.penalty import Penalty
from skfairopt.l2o._training.options import meta_train, schedule_for

ROOT = Path(__file__).parents[1]
SHIPPED = ROOT / "skfairopt" / "l2o" / "_rules" / "weights"


class Resume(Callback):
    def __init__(self, path):
        self.path = path

    def on_train_begin(self, net, **kwargs):
        net.module_.load_state_dict({name: torch.from_numpy(w) for name, w in np.load(self.path).items()})


def paper_stage(rule, problem, loss, lr, n_batches, seed, callbacks):
    """The Go-Math-L2O paper's protocol, on smaller problems and in batches of 16."""
    make = (
        partial(l2o.make_lasso, shape=(50, 100))
        if problem == "lasso"
        else partial(l2o.make_logistic, shape=(1000, 50))
    )
    sizes = {"batch_size": 16, "n_batches": n_batches // 2, "max_epochs": 2}
    training = l2o.MetaTraining.paper(loss=loss, lr=lr, lr_decay=1.0, problems=make, **sizes)
    solver = l2o.L2OSolver(
        problem=problem, rule=rule, training=training, callbacks=callbacks, device="cpu", random_state=seed
    )
    example = make(1, random_state=0)
    solver.fit(example.signals, matrix=example.matrix)
    return solver.weights_, solver.history_[:, "train_loss"]


def paper_stages(rule, problem):
    """Each paper's own loss on the objective, and then the logarithm of the gap, which rewards precision."""
    loss = {"go_math": "weighted_sum", "math": "mean"}[rule]
    rates, n_batches = ([1e-2, 3e-3, 1e-3], 400) if problem == "lasso" else ([3e-3, 3e-4], 200)
    stages = [partial(paper_stage, rule, problem, loss, lr, n_batches) for lr in rates]
    return [*stages, partial(paper_stage, rule, problem, "log_gap", 3e-3, 400)]


def random_matrix(rng, m, n):
    """A convolution, a sampled transform or correlated columns, with a spectral norm of 1."""
    kind, lags = rng.integers(5), np.abs(np.linspace(0, n, m, endpoint=False)[:, None] - np.arange(n))
    if kind == 0:
        matrix = np.exp(-0.5 * (lags / rng.uniform(0.7, 3)) ** 2)
    elif kind == 1:
        matrix = np.exp(-lags / rng.uniform(1, 10)) * np.cos(rng.uniform(0, 1.5) * lags)
    elif kind == 2:
        rows = np.linalg.qr(rng.normal(size=(n, m)))[0].T * (np.arange(m) < rng.uniform(0.3, 1) * m)[:, None]
        matrix = rows * np.linspace(1, rng.uniform(0, 1), n) ** rng.uniform(0, 2)
    elif kind == 3:
        matrix = rng.normal(size=(m, n)) * np.arange(1, m + 1)[:, None] ** -rng.uniform(0, 1)
    else:
        matrix = lfilter([1], [1, -rng.uniform(0, 0.95)], rng.normal(size=(m, n)))
    return matrix / np.linalg.norm(matrix, 2)


def varied_problems(matrices, numbers):
    """A few signals for each of some matrices, under one penalty, with alpha over two and a half decades."""
    rng, count, (_, m, n) = np.random.default_rng(numbers.tolist()), len(numbers), matrices.shape
    stack = matrices[rng.integers(len(matrices), size=count // 3)]
    forward = lambda x: (x.view(len(stack), -1, n) @ stack.mT).view(count, m)  # noqa: E731
    adjoint = lambda r: (r.view(len(stack), -1, m) @ stack).view(count, n)  # noqa: E731
    matrix = ImplicitMatrix(Operator(forward, adjoint, (m, n)), torch.device("cpu"))
    matrix.norm_squared = torch.from_numpy(rng.uniform(1, 1.1, (count, 1)))
    matrix.column_squares = torch.ones(1, n, dtype=torch.float64)
    size, positive = rng.choice([1, 1, 1, 4]), rng.random() < 0.2
    present = rng.random((count, n // size, 1)) < 10 ** rng.uniform(-1.7, -0.2, (count, 1, 1))
    heights = rng.normal(size=(count, n // size, size)) * np.exp(
        rng.uniform(0, 1.5, (count, 1, 1)) * rng.normal(size=present.shape)
    )
    codes = torch.from_numpy((heights * present).reshape(count, n))
    signals = forward(codes.abs() if positive else codes)
    noise = rng.normal(size=(count, m)) * 10 ** rng.uniform(-3, -1, (count, 1))
    signals = signals + torch.from_numpy(noise) * (signals.std(1, keepdim=True) + 1e-3)
    alpha = adjoint(signals).abs().amax(1, keepdim=True) * torch.from_numpy(
        10 ** rng.uniform(-3.3, -0.8, (count, 1))
    )
    return Lasso(
        matrix,
        signals,
        alpha,
        Penalty(positive=positive, groups=torch.arange(n) // size if size > 1 else None),
    )


def momentum_stage(n_steps, n_batches, lr, seed, callbacks):
    """Batches mix matrices, penalties and alphas, which `MetaTraining(problems=...)` cannot express."""
    rng, rule = np.random.default_rng(seed), l2o.LearnedMomentum(pretrained=False)
    matrices = torch.from_numpy(np.stack([random_matrix(rng, 144, 192) for _ in range(400)]))
    update = rule.build(l2o.Context("lasso", 144, torch.Generator().manual_seed(seed)))
    training = l2o.MetaTraining("log_gap", n_steps, n_steps, 24, n_batches // 2, 2, lr)
    options = {"seed": seed, "callbacks": callbacks, "device": "cpu"}
    history = meta_train(
        rule, update, partial(varied_problems, matrices), schedule_for(training, rule, 192), None, **options
    )
    return update.state_dict(), history[:, "train_loss"]


STAGES = {
    "momentum": [
        partial(momentum_stage, 96, 1400, 8e-3),
        partial(momentum_stage, 320, 700, 3e-3),
        partial(momentum_stage, 400, 800, 1.5e-3),
    ],
    **{
        f"{rule}_{problem}": paper_stages(rule, problem)
        for rule in ("go_math", "math")
        for problem in ("lasso", "logistic")
    },
}


def train(name, folder, most_stages):
    callbacks = []
    for number, stage in enumerate(STAGES[name]):
        path = folder / f"{name}_{number}.npz"
        if not path.exists():
            if not most_stages:
                return
            most_stages, start = most_stages - 1, time.process_time()
            weights, losses = stage(number, callbacks)
            np.savez(path, **{key: values.numpy() for key, values in weights.items()})
            print(
                f"{path.stem}: {time.process_time() - start:.0f} s, losses {np.round(losses, 3)}", flush=True
            )
        callbacks = [Resume(path)]
    shutil.copy(path, SHIPPED / f"{name}.npz")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(STAGES)}")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "l2o_stages")
    parser.add_argument("--stages", type=int, default=-1, help="stop a rule after so many new stages")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for name in arguments.names or STAGES:
        train(name, arguments.folder, arguments.stages)
