"""The Bayesian networks beside NumPyro and Gaussian processes: accuracy, calibration, leaks and speed."""

import os
import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import measured, run_sections, show, timed
from scipy import sparse, special, stats
from sklearn import datasets as toys
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfairopt import datasets
from skfairopt.ocbnn import Allow, Forbid, NegativeExponential, OCBNNClassifier, OCBNNRegressor

LOW_BUILDINGS = {"y": (5, 20), "where": {"overall_height": (3.5, 4)}}


def splits(data, count):
    for seed in range(count):
        yield seed, *train_test_split(data.data, data.target, test_size=0.2, random_state=seed)


def means(rows):
    return pd.DataFrame(rows).groupby(["data", "model"], sort=False).mean().reset_index()


def mixture_scores(y, centres, noise):
    """Scores of a mixture of normals with centres (draws, rows) and deviations (draws, 1) or (1, rows)."""
    y = np.asarray(y)
    level = stats.norm.cdf(y, centres, noise).mean(axis=0)
    log_density = special.logsumexp(stats.norm.logpdf(y, centres, noise), axis=0, b=1 / len(centres))
    rmse = root_mean_squared_error(y, centres.mean(axis=0))
    return {"RMSE": rmse, "NLPD": -log_density.mean(), "coverage": np.mean(abs(level - 0.5) <= 0.45)}


def our_scores(model, X, y):
    low, high = model.predict_interval(X).T
    return {
        "RMSE": root_mean_squared_error(y, model.predict(X)),
        "NLPD": -model.log_predictive_density(X, y).mean(),
        "coverage": np.mean((low <= y) & (y <= high)),
    }


def numpyro_fitter():
    """NUTS on the same network, compiled once: the data and the prior are arguments."""
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    import jax
    import numpyro
    from numpyro.distributions import Normal
    from numpyro.infer import MCMC, NUTS

    def network(w, X):
        first = w[: (X.shape[1] + 1) * 50].reshape(-1, 50)
        return jax.numpy.exp(-((X @ first[:-1] + first[-1]) ** 2)) @ w[-51:-1] + w[-1]

    def model(X, y, std):
        w = numpyro.sample("w", Normal(0, std).to_event(1))
        log_noise = numpyro.sample("log_noise", Normal(-1, 1.5))
        numpyro.sample("y", Normal(network(w, X), jax.numpy.exp(log_noise)), obs=y)

    def chain(key, *data):
        mcmc = MCMC(NUTS(model, max_tree_depth=8), num_warmup=100, num_samples=100, progress_bar=False)
        mcmc.run(key, *data)
        return mcmc.get_samples()

    def from_scratch(key, *data):
        jax.clear_caches()
        options = {"num_chains": 4, "chain_method": "parallel", "progress_bar": False}
        mcmc = MCMC(NUTS(model, max_tree_depth=8), num_warmup=100, num_samples=100, **options)
        mcmc.run(key, *data)
        return jax.block_until_ready(mcmc.get_samples())

    def compiled(key, *data):
        keys = jax.random.split(key, 4)
        run = jax.pmap(chain, in_axes=(0, None, None, None)).lower(keys, *data).compile()
        return timed(lambda: jax.block_until_ready(run(keys, *data)))[1]

    def fit_and_score(seed, X, X_test, y, y_test, std):
        scaler, key = StandardScaler().fit(X), jax.random.PRNGKey(seed)
        data = scaler.transform(X), ((y - y.mean()) / y.std()).to_numpy(), std
        draws, seconds = timed(lambda: from_scratch(key, *data))
        centres = np.asarray(jax.vmap(network, (0, None))(draws["w"], scaler.transform(X_test)))
        noise = np.exp(np.asarray(draws["log_noise"]))[:, None] * y.std()
        row = {**mixture_scores(y_test, centres * y.std() + y.mean(), noise), "fit s": seconds}
        return row | {"without compiling s": compiled(key, *data) if seed == 0 else np.nan}

    return fit_and_score


def energy(folder):
    rows, nuts = [], numpyro_fitter()
    for seed, X, X_test, y, y_test in splits(datasets.load_energy(folder), 6):
        model, seconds = timed(partial(OCBNNRegressor(random_state=seed).fit, X, y))
        rows.append(
            {"data": "energy", "model": "OCBNN", **our_scores(model, X_test, y_test), "fit s": seconds}
        )
        rows.append(
            {"data": "energy", "model": "NumPyro", **nuts(seed, X, X_test, y, y_test, model.prior_.std)}
        )
    show("Energy, six splits; NumPyro is given the prior that OCBNN chose", means(rows))


def leaks(folder):
    data, rows, rng = datasets.load_energy(folder), [], np.random.default_rng(0)
    fresh = pd.DataFrame({name: rng.uniform(c.min(), c.max(), 2000) for name, c in data.data.items()})
    fresh["overall_height"] = rng.uniform(3.5, 4, len(fresh))
    rules = {"none": None, "default": Allow(**LOW_BUILDINGS)}
    rules["negative exponential"] = Allow(**LOW_BUILDINGS, term=NegativeExponential())
    for name, rule in rules.items():
        for seed, X, X_test, y, y_test in splits(data, 6 if name == "default" else 2):
            model, seconds = timed(partial(OCBNNRegressor(rule, random_state=seed).fit, X, y))
            row = {"data": "energy", "model": name, **our_scores(model, X_test, y_test), "fit s": seconds}
            for label, enforce, noise in [
                ("raw", False, False),
                ("noisy", False, True),
                ("enforced", True, True),
            ]:
                draws = model.set_params(enforce=enforce).sample_y(fresh, 500, seed, noise=noise)
                row[f"{label} %"] = 100 * np.mean((draws < 5) | (draws > 20))
            rows.append(row)
    show("Draws that break the rule at 2,000 fresh points", means(rows))


def gaussian_process(kind, X):
    """With a tuned amplitude and length scale, and for regression a tuned noise."""
    kernel = ConstantKernel() * RBF(X.shape[1] ** 0.5)
    if kind == "regression":
        return make_pipeline(
            SimpleImputer(),
            StandardScaler(),
            GaussianProcessRegressor(kernel + WhiteKernel(), normalize_y=True),
        )
    return make_pipeline(StandardScaler(), GaussianProcessClassifier(kernel))


def regression(folder):
    rows = []
    sets = {"diabetes": (toys.load_diabetes(), 6), "communities": (datasets.load_communities(folder), 2)}
    for name, (data, count) in sets.items():
        for seed, X, X_test, y, y_test in splits(data, count):
            model, seconds = timed(partial(OCBNNRegressor(random_state=seed).fit, X, y))
            rows.append(
                {"data": name, "model": "OCBNN", **our_scores(model, X_test, y_test), "fit s": seconds}
            )
            model, seconds = timed(partial(gaussian_process("regression", X).fit, X, y))
            mean, std = model.predict(X_test, return_std=True)
            scores = mixture_scores(y_test, mean[None], std[None])
            rows.append({"data": name, "model": "Gaussian process", **scores, "fit s": seconds})
    show("Calibration of regression", means(rows))


def calibration_error(y, probability):
    """The mean gap between probability and frequency over ten equal bins."""
    bins = (probability * 10).astype(int).clip(max=9)
    return np.abs(np.bincount(bins, probability - y)).sum() / len(y)


def classification(folder):
    rows = []
    for name, data in {
        "breast cancer": toys.load_breast_cancer(),
        "ionosphere": datasets.load_ionosphere(folder),
    }.items():
        for seed, X, X_test, y, y_test in splits(data, 5):
            models = {
                "OCBNN": OCBNNClassifier(random_state=seed),
                "Gaussian process": gaussian_process("classes", X),
            }
            for label, model in models.items():
                _, seconds = timed(partial(model.fit, X, y))
                probability, positive = (
                    model.predict_proba(X_test)[:, 1],
                    np.asarray(y_test) == model.classes_[1],
                )
                scores = {
                    "accuracy": accuracy_score(y_test, model.predict(X_test)),
                    "log loss": log_loss(positive, probability),
                    "calibration error": calibration_error(positive, probability),
                }
                rows.append({"data": name, "model": label, **scores, "fit s": seconds})
    show("Calibration of classification", means(rows))


def calls(folder):
    data = datasets.load_energy(folder)
    model = OCBNNRegressor(Allow(**LOW_BUILDINGS), random_state=0).fit(data.data, data.target)
    low, tall = (data.data[data.data["overall_height"] == height].head(1) for height in (3.5, 7))
    many, saved = data.data.sample(10_000, replace=True, random_state=0), pickle.dumps(model)
    timings = {
        "predict, one row of an array, no rule applies": (partial(model.predict, tall.to_numpy()), 200),
        "predict, one row of an array, in the rule's region": (partial(model.predict, low.to_numpy()), 200),
        "predict, one row of a frame, in the rule's region": (partial(model.predict, low), 200),
        "predict, 10,000 rows": (partial(model.predict, many), 1),
        "predict_interval, 10,000 rows": (partial(model.predict_interval, many), 1),
        "sample_y, 10,000 rows, 100 samples": (partial(model.sample_y, many, 100), 1),
        "constraint_report, 768 rows": (partial(model.constraint_report, data.data), 3),
        f"pickle.loads, {len(saved) / 1e3:.0f} kB": (partial(pickle.loads, saved), 10),
    }
    show("Calls on energy", [{"call": name, "ms": 1e3 * timed(*job)[1]} for name, job in timings.items()])


def scale(folder):
    rows = []

    def record(name, X, y, rules=None):
        held = X.shape[0] // 10
        model, seconds, memory = measured(
            partial(OCBNNRegressor(rules, random_state=0).fit, X[held:], y[held:])
        )
        scores = our_scores(model, X[: min(held, 2000)], y[: min(held, 2000)])
        rows.append(
            {
                "input": name,
                "sampler": type(model.sampler_).__name__,
                "fit s": seconds,
                "MB": memory,
                **scores,
            }
        )

    for n_rows in (1_000, 10_000, 100_000, 1_000_000):
        record(f"{n_rows:,} rows", *toys.make_friedman1(n_rows, noise=1, random_state=0))
    X, y = toys.make_friedman1(1000, noise=1, random_state=0)
    for count in (1, 10):
        rules = [Forbid(y=(30 + k, None), where={k: (0.5, None)}) for k in range(count)]
        record(f"1,000 rows, {count} rule(s)", X, y, rules)
    show("Friedman's first problem: ten columns, noise of deviation 1", rows)


def wide(folder):
    rng, n_rows, n_columns = np.random.default_rng(0), 100_000, 50_000
    words = (n_columns * rng.random(n_rows * 20) ** 4).astype(int)
    X = sparse.csr_array((np.ones(len(words)), (np.arange(n_rows).repeat(20), words)), (n_rows, n_columns))
    X.data[:] = 1
    y = X[:, :500] @ rng.normal(size=500) + rng.logistic(size=n_rows) > 0
    model, seconds, memory = measured(partial(OCBNNClassifier(random_state=0).fit, X[2000:], y[2000:]))
    scores = {
        "accuracy": model.score(X[:2000], y[:2000]),
        "log loss": log_loss(y[:2000], model.predict_proba(X[:2000])),
    }
    show("Sparse input, 100,000 × 50,000", [{"fit s": seconds, "MB": memory, **scores}])


def gpu(folder):
    import torch

    if not torch.cuda.is_available():
        print("\nNo CUDA device: the GPU figures are unmeasured.")
        return
    rows = []
    for sampler, n_rows in [("hmc", 600), ("hmc", 20_000), ("svgd", 20_000), ("sgld", 200_000)]:
        X, y = toys.make_friedman1(n_rows + 2000, n_features=30, noise=1, random_state=0)
        for device in ("cpu", "cuda"):
            model = OCBNNRegressor(sampler=sampler, device=device, random_state=0)
            if device == "cuda" and len(rows) == 1:
                model.fit(X[:50], y[:50])  # starts CUDA
            _, seconds = timed(partial(model.fit, X[2000:], y[2000:]))
            scores = our_scores(model, X[:2000], y[:2000])
            rows.append({"sampler": sampler, "rows": n_rows, "device": device, "fit s": seconds, **scores})
    show(f"{torch.cuda.get_device_name()} against {torch.get_num_threads()} CPU threads", rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn.gaussian_process")
    sections = [energy, leaks, regression, classification, calls, scale, wide, gpu]
    run_sections(__doc__, {section.__name__: section for section in sections})
