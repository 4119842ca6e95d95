"""L2OSolver beside scikit-learn, celer, skglm and liblinear, every solver to a relative gap of 1e-6."""

import pickle
import warnings
from functools import partial

import numpy as np
import torch
from harness import measured, run_sections, show, timed
from joblib import Parallel, delayed
from scipy.special import entr, expit
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, enet_path, lars_path_gram
from threadpoolctl import threadpool_limits

from skfairopt import datasets, l2o
from skfairopt.l2o import L2OSolver

TOL, N_SOLVED, N_FITTED = 1e-6, 1024, 512
# The slower peers solve this many signals, and their time is scaled up.
N_SLOW = 64
warnings.simplefilter("ignore", ConvergenceWarning)


def lasso_gaps(A, B, X, alpha):
    residuals = B - (A @ X[:, :, None])[:, :, 0]
    scale = np.minimum(1, alpha / np.abs(residuals[:, None] @ A).max(axis=(1, 2)))
    squares = (residuals**2).sum(axis=1)
    primal = squares / 2 + alpha * np.abs(X).sum(axis=1)
    return 1 - (scale * (residuals * B).sum(axis=1) - scale**2 * squares / 2) / primal


def logistic_gaps(A, B, X, alpha):
    z = (A @ X[:, :, None])[:, :, 0]
    errors = expit(z) - B
    scale = np.minimum(1, alpha * B.shape[1] / np.abs(errors[:, None] @ A).max(axis=(1, 2)))
    p = B + scale[:, None] * errors
    primal = (np.logaddexp(0, z) - B * z).mean(axis=1) + alpha * np.abs(X).sum(axis=1)
    return 1 - (entr(p) + entr(1 - p)).mean(axis=1) / primal


def on_one_core(call, repeats=3):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        result = timed(call, repeats)
    torch.set_num_threads(threads)
    return result


def on_two_cores(route, *arrays, prefer="processes"):
    """A peer's time on two warm workers, each with half of the rows."""
    halves = list(zip(*(np.array_split(array, 2) for array in arrays), strict=True))
    with Parallel(2, prefer=prefer) as parallel:
        parallel(delayed(route)(*half) for half in halves)
        return timed(lambda: parallel(delayed(route)(*half) for half in halves), 3)[1]


def lasso_peers(A, alpha):
    """Each takes signals, and for each the loosest tolerance that certifies it, known from its solution."""
    import celer
    import skglm

    A, gram, scaled = np.asfortranarray(A), A.T @ A, alpha / len(A)
    plain = {"alpha": scaled, "fit_intercept": False}

    def descent(B, tols):
        path = partial(enet_path, A, l1_ratio=1.0, alphas=[scaled], precompute=gram, check_input=False)
        rows = zip(B, B @ A, tols, strict=True)
        return np.array([path(b, Xy=c, tol=tol, max_iter=10**6)[1][:, 0] for b, c, tol in rows])

    def many_targets(B, tols):
        return Lasso(**plain, precompute=gram, tol=tols.min(), max_iter=10**6).fit(A, B.T).coef_

    def lars(B, tols):
        path = partial(lars_path_gram, n_samples=len(A), alpha_min=scaled, method="lasso", return_path=False)
        return np.array([path(c, gram)[2] for c in B @ A])

    def with_celer(B, tols):
        return np.array(
            [celer.Lasso(**plain, tol=tol).fit(A, b).coef_ for b, tol in zip(B, tols, strict=True)]
        )

    def with_skglm(B, tols):
        return np.array([skglm.Lasso(**plain, tol=TOL * scaled).fit(A, b).coef_ for b in B])

    return {
        "scikit-learn enet_path, Gram": descent,
        "scikit-learn Lasso, Gram": many_targets,
        "scikit-learn LARS": lars,
        "celer": with_celer,
        "skglm": with_skglm,
    }


def peer_rows(A, B, alpha, objectives):
    tols = TOL * objectives / (B**2).sum(axis=1)
    peers, rows = lasso_peers(A, alpha), {}

    def measure(name, size):
        X, seconds = on_one_core(lambda: peers[name](B[:size], tols[:size]), 1)
        gap = lasso_gaps(A, B[:size], X, alpha).max()
        rows[name] = {"solver": name, "ms, 1 core": 1e3 * seconds * len(B) / size, "largest gap": gap}

    for name, route in peers.items():
        route(B[:2], tols[:2])
        measure(name, N_SLOW)
    for name in sorted(rows, key=lambda name: rows[name]["ms, 1 core"])[:2]:
        measure(name, len(B))
    best = min(rows.values(), key=lambda row: row["ms, 1 core"])
    best["ms, 2 cores"] = 1e3 * on_two_cores(peers[best["solver"]], B, tols)
    return list(rows.values()), best


def shared_case(title, A, signals, alpha):
    B, sample = signals[:N_SOLVED], signals[N_SOLVED:]
    auto, fit_seconds = timed(lambda: L2OSolver(A, alpha, random_state=0).fit(sample))
    solvers = {f"auto: {auto.rule_}": auto}
    for rule in ("admm", "bb", "fista_restart"):
        solvers[f"{rule}, same finish"] = L2OSolver(A, alpha, rule=rule, finish=True, random_state=0).fit(
            sample
        )
    objectives, rows = auto.solve(B).objective, []
    for name, solver in solvers.items():
        X, seconds = on_one_core(partial(solver.transform, B))
        rows.append(
            {"solver": name, "ms, 1 core": 1e3 * seconds, "largest gap": lasso_gaps(A, B, X, alpha).max()}
        )
    rows[0]["ms, 2 cores"] = 1e3 * timed(partial(auto.solve, B), 5)[1]
    peers, best = peer_rows(A, B, alpha, objectives)
    show(title, rows + peers)
    saved = (best["ms, 1 core"] - rows[0]["ms, 1 core"]) / 1e3 / len(B)
    repaid = f"repaid by {fit_seconds / saved:,.0f} signals" if saved > 0 else "never repaid"
    print(f"\nfit: {fit_seconds:.1f} s, {repaid}. Counted work:")
    print({name: f"{work:.3g}" for name, work in auto.trials_.items()})


def gaussian_problems():
    return l2o.make_lasso(N_SOLVED + N_FITTED, random_state=1)


def patch_problems():
    return l2o.make_patches(N_SOLVED + N_FITTED, random_state=1)


def gaussian(_):
    data = gaussian_problems()
    shared_case("Gaussian 250 × 500", data.matrix, data.signals, 0.1)


def patches(_):
    data = patch_problems()
    for alpha in (0.5, 0.1):
        shared_case(f"Patches 64 × 128, alpha {alpha}", data.matrix, data.signals, alpha)


def cosine(_):
    shared_case("Cosine dictionary 64 × 256", l2o.cosine_dictionary(), patch_problems().signals, 0.1)


def digits(_):
    images = np.random.default_rng(1).permutation(load_digits().data / 16)
    atoms = images[-256:] / np.linalg.norm(images[-256:], axis=1, keepdims=True)
    shared_case("Digits coded in 256 other digits", atoms.T, images[: N_SOLVED + N_FITTED], 0.1)


def tall(_):
    data = l2o.make_lasso(N_SOLVED + N_FITTED, shape=(2000, 100), n_nonzero=20, noise=0.01, random_state=1)
    shared_case("Tall Gaussian 2000 × 100", data.matrix, data.signals, 0.1)


def own_matrices_case(title, problem, data, gaps, peer):
    A, B = data.matrix[16:], data.signals[16:]
    solver = L2OSolver(problem=problem, random_state=0).fit(data.signals[:16], matrix=data.matrix[:16])
    solution, ours = on_one_core(lambda: solver.solve(B, matrix=A))
    ours_two = timed(lambda: solver.solve(B, matrix=A), 3)[1]
    for tol in 10.0 ** -np.arange(4, 10, 0.5):
        X, theirs = on_one_core(partial(peer, A, B, tol=tol), 1)
        if gaps(A, B, X, 0.1).max() <= TOL:
            break
    theirs = on_one_core(partial(peer, A, B, tol=tol))[1]
    theirs_two = on_two_cores(partial(peer, tol=tol), A, B, prefer="threads")
    results = {f"auto: {solver.rule_}": (ours, ours_two, solution.x), "scikit-learn": (theirs, theirs_two, X)}
    show(
        title,
        [
            {
                "solver": name,
                "ms, 1 core": 1e3 * one,
                "ms, 2 cores": 1e3 * two,
                "largest gap": gaps(A, B, x, 0.1).max(),
            }
            for name, (one, two, x) in results.items()
        ],
    )


def own_matrices(_):
    def liblinear(A, B, tol):
        options = {"l1_ratio": 1, "solver": "liblinear", "fit_intercept": False, "max_iter": 1000}
        model = LogisticRegression(C=1 / (0.1 * B.shape[1]), tol=tol, random_state=0, **options)
        return np.array([model.fit(a, b).coef_[0] for a, b in zip(A, B, strict=True)])

    def descent(A, B, tol):
        options = {"l1_ratio": 1.0, "alphas": [0.1 / B.shape[1]], "precompute": False, "check_input": False}
        rows = zip(A, B, strict=True)
        return np.array([enet_path(np.asfortranarray(a), b, tol=tol, **options)[1][:, 0] for a, b in rows])

    data = l2o.make_logistic(144, random_state=1)
    own_matrices_case("128 logistic problems, 1000 × 50", "logistic", data, logistic_gaps, liblinear)
    data = l2o.make_lasso(144, shared=False, random_state=1)
    own_matrices_case(
        "128 LASSO problems, each with its 250 × 500 matrix", "lasso", data, lasso_gaps, descent
    )


def iteration_counts(rules, n_solved, _):
    data, rows = gaussian_problems(), []
    for rule in rules:
        solver = L2OSolver(data.matrix, rule=rule, safeguard=False, random_state=0)
        _, seconds = timed(partial(solver.fit, data.signals[N_SOLVED:]))
        solution = solver.solve(data.signals[:n_solved])
        counts = {"median iterations": np.median(solution.n_iter), "solved": solution.converged.mean()}
        rows.append({"rule": rule, **counts, "fit, s": seconds})
    show(f"{n_solved} problems of 250 × 500, without finish or safeguard", rows)


def robustness(folder):
    data, rows = gaussian_problems(), []
    solver = L2OSolver(data.matrix, random_state=0).fit(data.signals[N_SOLVED:])
    B, shifts = data.signals[:64], (-100, -50, -20, -10, 10, 20, 50, 100)
    cases = {
        "start shifts": [solver.solve(B, np.full(500, shift)) for shift in shifts],
        "objective shifts": [solver.solve(B, shift=shift) for shift in shifts],
    }
    real = patch_problems()
    cases["patches"] = [solver.set_params(alpha=0.5).solve(real.signals[:1000], matrix=real.matrix)]
    planted = l2o.make_logistic(32, random_state=1)
    solver = L2OSolver(problem="logistic", random_state=0).fit(planted.signals, matrix=planted.matrix)
    for name, load in (("Ionosphere", datasets.load_ionosphere), ("Spambase", datasets.load_spambase)):
        table = load(folder)
        raw, labels = table.data.to_numpy(float), (table.target == table.target.iloc[0]).to_numpy(float)[None]
        scaled = (raw - raw.mean(axis=0)) / np.where(raw.std(axis=0) > 0, raw.std(axis=0), 1)
        cases[name] = [
            solver.set_params(alpha=alpha).solve(labels, matrix=A)
            for A in (scaled, raw)
            for alpha in (0.1, 0.01, 0.001)
        ]
    for name, solutions in cases.items():
        gap, n_iter = (np.concatenate([getattr(s, field) for s in solutions]) for field in ("gap", "n_iter"))
        rows.append(
            {
                "case": name,
                "problems": len(gap),
                "certified": (gap <= TOL).sum(),
                "most iterations": n_iter.max(),
            }
        )
    show("Away from the training problems", rows)


def scaling(_):
    data = l2o.make_patches(200_000, random_state=1)
    solver = L2OSolver(data.matrix, 0.5, random_state=0).fit(data.signals[:N_FITTED])
    rows = []
    for size in (2_000, 20_000, 200_000):
        solution, seconds, megabytes = measured(partial(solver.solve, data.signals[:size]))
        rows.append(
            {"signals": size, "s": seconds, "peak MB": megabytes, "of which x": solution.x.nbytes / 1e6}
        )
    show("Scaling on patches, alpha 0.5", rows)
    saved = pickle.dumps(solver)
    calls = {
        "transform, one row": lambda: solver.transform(data.signals[:1]),
        "save": lambda: pickle.dumps(solver),
        "load and first row": lambda: pickle.loads(saved).transform(data.signals[:1]),
    }
    show("Small calls", [{"call": name, "ms": 1e3 * timed(call, 30)[1]} for name, call in calls.items()])


def gpu(_):
    if not torch.cuda.is_available():
        print("\nNo CUDA device: the GPU figures are not measured.")
        return
    cases = {
        "Gaussian 250 × 500": l2o.make_lasso(65_536, random_state=1),
        "Patches 64 × 128": l2o.make_patches(262_144, random_state=1),
    }
    rows = []
    for name, data in cases.items():
        solver = L2OSolver(data.matrix, rule="admm", finish=True, random_state=0).fit(data.signals[:N_FITTED])
        for size in (256, 1024, 8192, len(data.signals)):
            row = {"case": name, "signals": size}
            for device in ("cpu", "cuda"):
                solver.set_params(device=device).solve(data.signals[: min(size, 8192)])
                solution, seconds = timed(
                    partial(solver.solve, data.signals[:size]), 3 if device == "cuda" else 1
                )
                row |= {f"ms, {device}": 1e3 * seconds, f"solved, {device}": solution.converged.mean()}
            rows.append(row)
    show(f"{torch.cuda.get_device_name()} against {torch.get_num_threads()} CPU threads", rows)


if __name__ == "__main__":
    sections = {
        "gaussian": gaussian,
        "patches": patches,
        "cosine": cosine,
        "digits": digits,
        "tall": tall,
        "own_matrices": own_matrices,
        "iterations": partial(
            iteration_counts, ["fista", "fista_restart", "bb", "admm", "learned_admm", "light"], 256
        ),
        "go_math": partial(iteration_counts, ["fista", "go_math"], 128),
        "robustness": robustness,
        "scaling": scaling,
        "gpu": gpu,
    }
    run_sections(__doc__, sections)
