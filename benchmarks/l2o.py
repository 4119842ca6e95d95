"""L2OSolver beside SPAMS, scikit-learn, celer and liblinear, every solver to a relative gap of 1e-6.

Our times include `fit` and the certificate.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from functools import partial

import celer
import l2o_peers as peers
import l2o_problems as problems
import numpy as np
import spams
import torch
from harness import measured, run_sections, show, timed
from scipy import sparse
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso
from threadpoolctl import threadpool_limits

from skfairopt import l2o
from skfairopt.l2o import L2OSolver

warnings.simplefilter("ignore", ConvergenceWarning)


@contextmanager
def limited(cores):
    threads = torch.get_num_threads()
    torch.set_num_threads(cores)
    with threadpool_limits(cores):
        yield
    torch.set_num_threads(threads)


def milliseconds(call, cores=1):
    """The result, and the median of as many warm runs as take about half a second."""
    with limited(cores):
        call()
        result, seconds = timed(call)
        return result, 1e3 * (timed(call, min(25, int(0.5 / seconds)))[1] if seconds < 0.25 else seconds)


def solved(job):
    stacked = {"matrix": job.matrix} if len(job.matrix.shape) == 3 else {}
    solver = L2OSolver(None if stacked else job.matrix, job.alpha, **job.options)
    return solver.fit(job.signals, **stacked).solve(job.signals, **stacked)


def race(name, ours, rivals, gaps=None, counts=(1, 2)):
    """Each rival takes a number of cores. `gaps` judges codes."""
    rows = []
    for cores in counts:
        x, time = milliseconds(ours, cores)
        row = {"job": name, "cores": cores, "ours, ms": time}
        found = {rival: milliseconds(partial(call, cores), cores) for rival, call in rivals.items()}
        row |= {f"{rival}, ms": ms for rival, (_, ms) in found.items()}
        codes, least = min(found.values(), key=lambda result: result[1])
        row["speed-up"] = least / time
        if gaps is not None:
            codes = codes.toarray() if sparse.issparse(codes) else codes
            row |= {"our gap": gaps(x.x).max(), "their gap": gaps(codes).max()}
        rows.append(row)
    return rows


def dictionary_race(name, job):
    """scikit-learn is timed on all the signals only if a few show that it may be the faster peer."""
    A, B, alpha, positive = *job[:3], job.options.get("positive", False)
    tols = peers.loosest_tolerances(B, solved(job).objective)
    rivals, estimates = {"SPAMS": partial(peers.with_spams, A, B, alpha, positive=positive)}, {}
    for route in (peers.gram_descent, peers.many_targets):
        descent = partial(route, A, alpha, positive)
        few, more = (milliseconds(partial(descent, B[:size], tols[:size]))[1] for size in (2, 66))
        estimates[descent] = few + (more - few) * len(B) / 64
    descent, estimate = min(estimates.items(), key=lambda item: item[1])
    if estimate < 2.5 * milliseconds(partial(rivals["SPAMS"], 1))[1]:
        rivals["scikit-learn"] = lambda cores: peers.on_cores(descent, cores, B, tols)
    rows = race(name, partial(solved, job), rivals, lambda x: peers.lasso_gaps(A, B, x, alpha, positive))
    rows[0] |= {"signals": len(B), "non-zeros": np.count_nonzero(solved(job).x) / len(B)}
    rows[0].setdefault("scikit-learn, ms", estimate)
    return rows


def dictionary_jobs():
    return {
        "Noisy patches, cosine 64 × 256, alpha 0.15": problems.noisy_patches(0.15),
        "The same, alpha 0.4": problems.noisy_patches(0.4),
        "Patches, learned 64 × 128, alpha 0.1": problems.patches(0.1),
        "The same, alpha 0.5": problems.patches(0.5),
        "Patches, cosine 64 × 256": problems.cosine(),
        "Gaussian 250 × 500": problems.gaussian(),
        "Digits 64 × 256": problems.digits(),
        "Tall 2000 × 100": problems.tall(),
        "Unmixing 200 × 60, positive": problems.unmixing(0.01),
    }


def dictionaries(_):
    show("A shared dictionary", [row for case in dictionary_jobs().items() for row in dictionary_race(*case)])


def learn_dictionary(code, job, rounds=10):
    """The dictionary of each round, so that everybody's coding is timed on the same ones."""
    matrices = [job.matrix]
    for _ in range(rounds - 1):
        atoms = np.linalg.lstsq(code(matrices[-1]), job.signals)[0].T
        lengths = np.linalg.norm(atoms, axis=0)
        matrices.append(np.where(lengths > 1e-9, atoms / lengths.clip(min=1e-9), job.matrix))
    return matrices


def workflows(_):
    job, alphas = problems.cosine(), np.geomspace(1, 0.05, 20)
    A, B = job[:2]
    rows = race(
        "A path of 20 alphas",
        lambda: L2OSolver(A).fit(B).path(B, alphas),
        {"SPAMS": lambda cores: [peers.with_spams(A, B, alpha, cores) for alpha in alphas]},
    )
    learning = problems.patches(0.2, 2048)
    matrices = learn_dictionary(lambda matrix: solved(learning._replace(matrix=matrix)).x, learning)
    rows += race(
        "10 rounds of dictionary learning",
        lambda: [solved(learning._replace(matrix=matrix)) for matrix in matrices],
        {"SPAMS": lambda cores: [peers.with_spams(M, learning.signals, 0.2, cores) for M in matrices]},
    )
    plain = problems.unmixing(0)
    rows += race(
        "Non-negative least squares",
        partial(solved, plain),
        {
            "SPAMS": partial(peers.with_spams, *plain[:3], positive=True),
            "SciPy": lambda cores: peers.on_cores(
                lambda B: np.array([nnls(plain.matrix, b)[0] for b in B]), cores, plain.signals
            ),
        },
    )
    known = np.random.default_rng(0).random(B.shape) < 0.5
    # SPAMS multiplies its lambda by the share of entries that are known.
    masked = [np.asfortranarray(values) for values in ((B * known).T, A, known.T)]
    rows += race(
        "Half of the entries missing",
        lambda: L2OSolver(A).fit(B).solve(np.where(known, B, np.nan), alpha=0.2 * known.mean(axis=1)),
        {"SPAMS": lambda cores: spams.lassoMask(*masked, lambda1=0.2, mode=2, numThreads=cores)},
    )
    show("Other work on a dictionary", rows)


def own_matrices(_):
    rows = []
    for shape in ((250, 500), (100, 200), (1000, 100)):
        data = l2o.make_lasso(128, shape, noise=0.01, shared=False, random_state=1)
        A, B, alpha, _ = job = problems.Job(data.matrix, data.signals, 0.1)
        arrays = (A, B, peers.loosest_tolerances(B, solved(job).objective))
        descent = partial(peers.on_cores, partial(peers.plain_descent, alpha), prefer="threads")
        rivals = {"peer": lambda cores, descent=descent, arrays=arrays: descent(cores, *arrays)}
        rows += race(
            f"LASSO {shape}", partial(solved, job), rivals, partial(peers.lasso_gaps, A, B, alpha=alpha)
        )
    data = l2o.make_logistic(128, random_state=1)
    A, B, alpha, _ = job = problems.Job(data.matrix, data.signals, 0.1, {"problem": "logistic"})
    gaps = partial(peers.logistic_gaps, A, B, alpha=alpha)
    tol = next(
        t for t in 10 ** -np.arange(4, 10, 0.5) if gaps(peers.liblinear(alpha, t, A, B)).max() <= peers.TOL
    )
    rivals = {
        "peer": lambda cores: peers.on_cores(
            partial(peers.liblinear, alpha, tol), cores, A, B, prefer="threads"
        )
    }
    rows += race("Logistic (1000, 50)", partial(solved, job), rivals, gaps)
    show("128 problems with a matrix each, beside scikit-learn's descent or liblinear", rows)


def one_problem(_):
    dense = np.asfortranarray(l2o.make_lasso(1, (5000, 500), random_state=1).matrix)
    jobs = {
        f"Sparse 20,000 × 50,000, {ratio}": problems.sparse_regression(ratio) for ratio in (0.1, 0.01, 0.002)
    }
    jobs["Sparse, by rows, 0.1"] = (job := problems.sparse_regression(0.1))._replace(
        matrix=job.matrix.tocsr()
    )
    jobs["Dense 5000 × 500, 0.01"] = problems.planted(dense, 200, 0.02, 0.01)
    rows = []
    for name, job in jobs.items():
        A, B, alpha, _ = job
        tol = peers.loosest_tolerances(B, solved(job).objective)[0]
        estimators = {"scikit-learn": Lasso, "celer": celer.Lasso}
        fits = {
            peer: partial(peers.one_regression, kind, A, B, alpha, tol) for peer, kind in estimators.items()
        }
        rivals = {peer: lambda cores, fit=fit: fit() for peer, fit in fits.items()}
        rows += race(name, partial(solved, job), rivals, partial(peers.lasso_gaps, A, B, alpha=alpha), [1])
        rows[-1]["non-zeros"] = np.count_nonzero(solved(job).x)
    show("One large problem; the figure is alpha's share of the largest that leaves anything", rows)


def deconvolution(_):
    rows = []
    for width, n_spikes in ((2, 40), (3, 80), (4, 40), (4, 150), (6, 80)):
        job, response = problems.deconvolution(width, n_spikes), problems.blur_response(width)
        rivals = {"FISTA": lambda cores, job=job, response=response: peers.fft_fista(response, job)[0]}
        gaps = partial(peers.lasso_gaps, *job[:2], alpha=job.alpha)
        rows += race(f"Blur of {width}, {n_spikes} spikes", partial(solved, job), rivals, gaps, [1])
        rows[-1]["FISTA's iterations"] = peers.fft_fista(response, job)[1]
    show("Deconvolving 4,096 samples", rows)


def one_signal(_):
    rows = []
    for name, job in dictionary_jobs().items():
        solver, A = (
            L2OSolver(job.matrix, job.alpha, **job.options).fit(job.signals),
            np.asfortranarray(job.matrix),
        )
        signals = job.signals[:: len(job.signals) // 50][:50, None]
        calls = {
            "fitted, µs": solver.solve,
            "with fit, µs": lambda b, job=job: solved(job._replace(signals=b)),
            "SPAMS, µs": lambda b, job=job, A=A: spams.lasso(
                b.T, D=A, lambda1=job.alpha, mode=2, pos=bool(job.options), numThreads=1
            ),
        }
        times = {
            key: 20 * milliseconds(lambda call=call, signals=signals: list(map(call, signals)))[1]
            for key, call in calls.items()
        }
        rows.append({"job": name, **times})
    show("One signal at a time, on one core", rows)


FIRST_CALL = """
import time, numpy as np
from skfairopt import L2OSolver
rng = np.random.default_rng(0)
A, B = rng.normal(size=(64, 256)), rng.normal(size=({rows}, 64))
start = time.perf_counter()
L2OSolver(A, 5.0).fit(B).solve(B)
print(time.perf_counter() - start)
"""


def first_call(_):
    rows = []
    for count in (100, 1):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_CALL.format(rows=count)]
            run = partial(subprocess.check_output, command, env=os.environ | {"NUMBA_CACHE_DIR": cache})
            rows.append({"signals": count, "compiling, s": float(run()), "from the cache, s": float(run())})
    show("The first solve in a new process", rows)


def scaling(_):
    job = problems.patches(0.5, 200_000)
    solver = L2OSolver(job.matrix, job.alpha).fit(job.signals)
    solver.solve(job.signals[:2000])
    rows = []
    for size in (2_000, 20_000, 200_000):
        solution, seconds, megabytes = measured(partial(solver.solve, job.signals[:size]))
        rows.append(
            {"signals": size, "s": seconds, "peak MB": megabytes, "of which x": solution.x.nbytes / 1e6}
        )
    show("Scaling on patches, alpha 0.5", rows)
    saved = pickle.dumps(solver)
    calls = {
        "save": lambda: pickle.dumps(solver),
        "load and first row": lambda: pickle.loads(saved).transform(job.signals[:1]),
    }
    show("Small calls", [{"call": name, "ms": 1e3 * timed(call, 30)[1]} for name, call in calls.items()])


def gpu(_):
    if not torch.cuda.is_available():
        print("\nNo CUDA device: the GPU figures are not measured.")
        return
    rows = []
    for name, job in {
        "Gaussian": problems.gaussian(65_536),
        "Patches": problems.patches(0.1, 262_144),
    }.items():
        for size in (256, 1024, 8192, len(job.signals)):
            row = {"case": name, "signals": size}
            for device in ("cpu", "cuda"):
                call = partial(solved, job._replace(signals=job.signals[:size], options={"device": device}))
                solution, time = milliseconds(call, torch.get_num_threads())
                row |= {f"ms, {device}": time, f"solved, {device}": solution.converged.mean()}
            rows.append(row)
    show(f"{torch.cuda.get_device_name()} against {torch.get_num_threads()} CPU threads", rows)


if __name__ == "__main__":
    sections = (
        dictionaries,
        workflows,
        own_matrices,
        one_problem,
        deconvolution,
        one_signal,
        first_call,
        scaling,
        gpu,
    )
    run_sections(__doc__, {section.__name__: section for section in sections})
