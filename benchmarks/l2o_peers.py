"""The solver's peers, and the gaps by which everybody's answers are judged."""

from functools import partial

import numpy as np
import spams
from joblib import Parallel, delayed
from scipy.special import entr, expit
from sklearn.linear_model import Lasso, LogisticRegression, enet_path

TOL = 1e-6


def lasso_gaps(A, B, X, alpha, positive=False):
    """A is one matrix or operator, or a stack."""
    stacked = len(A.shape) == 3
    residuals = B - ((A @ X[:, :, None])[:, :, 0] if stacked else np.array([A @ x for x in X]))
    pulls = (residuals[:, None] @ A)[:, 0] if stacked else np.array([A.T @ r for r in residuals])
    scale = alpha / (pulls if positive else np.abs(pulls)).max(axis=1).clip(min=alpha)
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


def with_spams(A, B, alpha, cores, positive=False):
    """Its codes stay sparse, as it returns them."""
    options = {"lambda1": alpha, "mode": 2, "pos": positive, "numThreads": cores}
    return spams.lasso(np.asfortranarray(B.T), D=np.asfortranarray(A), **options).T


def on_cores(route, cores, *arrays, prefer="processes"):
    """Each warm worker takes an equal part of the rows."""
    if cores == 1:
        return route(*arrays)
    parts = zip(*(np.array_split(array, cores) for array in arrays), strict=True)
    return np.concatenate(Parallel(cores, prefer=prefer)(delayed(route)(*part) for part in parts))


def loosest_tolerances(B, objectives):
    """What scikit-learn and celer need for a relative gap of 1e-6. It takes the solution to know them."""
    return TOL * objectives / (B**2).sum(axis=1)


def gram_descent(A, alpha, positive, B, tols):
    """scikit-learn's descent with its input checks off, and each signal's own tolerance."""
    A, options = np.asfortranarray(A), {"positive": positive, "check_input": False, "max_iter": 20_000}
    path = partial(enet_path, A, l1_ratio=1.0, alphas=[alpha / len(A)], precompute=A.T @ A, **options)
    return np.array([path(b, Xy=c, tol=tol)[1][:, 0] for b, c, tol in zip(B, B @ A, tols, strict=True)])


def many_targets(A, alpha, positive, B, tols):
    options = {"fit_intercept": False, "positive": positive, "max_iter": 20_000}
    return Lasso(alpha / len(A), precompute=A.T @ A, tol=tols.min(), **options).fit(A, B.T).coef_


def plain_descent(alpha, A, B, tols):
    options = {"l1_ratio": 1.0, "alphas": [alpha / B.shape[1]], "precompute": False, "check_input": False}
    rows = zip(A, B, tols, strict=True)
    return np.array([enet_path(np.asfortranarray(a), b, tol=tol, **options)[1][:, 0] for a, b, tol in rows])


def one_regression(estimator, A, B, alpha, tol):
    options = {"copy_X": False} if estimator is Lasso else {}
    return (
        estimator(alpha / A.shape[0], fit_intercept=False, tol=tol, max_iter=10_000, **options)
        .fit(A, B[0])
        .coef_[None]
    )


def liblinear(alpha, tol, A, B):
    options = {"l1_ratio": 1, "solver": "liblinear", "fit_intercept": False, "max_iter": 1000}
    model = LogisticRegression(C=1 / (alpha * B.shape[1]), tol=tol, random_state=0, **options)
    return np.array([model.fit(a, b).coef_[0] for a, b in zip(A, B, strict=True)])


def fft_fista(response, job):
    """Restarted FISTA. It knows the norm, and applies AᵀA with a single pair of transforms."""
    squares, correlation = response**2, job.matrix.T @ job.signals[0]
    step, t = 1 / squares.max(), 1.0
    x = y = np.zeros(len(correlation))
    for k in range(1, 100_000):
        u = y - step * (np.fft.irfft(np.fft.rfft(y) * squares) - correlation)
        new = u - u.clip(-step * job.alpha, step * job.alpha)
        moved, x = new - x, new
        t = 1.0 if (y - new) @ moved > 0 else t
        next_t = 0.5 + (0.25 + t * t) ** 0.5
        y, t = new + (t - 1) / next_t * moved, next_t
        if k % 20 == 0 and lasso_gaps(job.matrix, job.signals, x[None], job.alpha) <= TOL:
            return x[None], k
    raise RuntimeError("FISTA did not converge.")
