"""How well chains mixed, judged on predictions (draws, chains, quantities), and what the fit missed."""

import math
import warnings

import torch


def mixing(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Split R-hat and effective sample size of each quantity (Gelman et al., 2013, chapter 11)."""
    length = len(values) // 2
    halves = torch.cat([values[:length], values[-length:]], dim=1)
    spectrum = torch.fft.rfft(halves - halves.mean(0), n=2 * length, dim=0)
    covariance = torch.fft.irfft(spectrum.abs().square(), dim=0)[:length].mean(1) / length
    within = covariance[0] * length / (length - 1)
    total = covariance[0] + halves.mean(0).var(0)
    correlation = 1 - (within - covariance) / total
    correlation[0] = 1
    # Geyer's rule: sum pairs of lags while they are positive, never letting them rise.
    pairs = correlation[: length // 2 * 2].unflatten(0, (-1, 2)).sum(1).clamp(min=0).cummin(0).values
    count = halves.shape[0] * halves.shape[1]
    return (total / within).sqrt(), count / (2 * pairs.sum(0) - 1).clamp(min=1 / math.log10(count))


def diagnose(values: torch.Tensor, spread: torch.Tensor) -> dict[str, float]:
    """Medians over the quantities; NaN for what the draws are too few to tell.

    "monte_carlo_error" is the standard error of the prediction, from the chains' disagreement, as a share of
    `spread`. It says whether poor mixing matters.
    """
    found = dict.fromkeys(["r_hat", "r_hat_max", "ess", "monte_carlo_error"], math.nan)
    if len(values) >= 4:
        r_hat, ess = mixing(values)
        found.update(r_hat=float(r_hat.nanmedian()), r_hat_max=float(r_hat.nan_to_num(1.0).max()))
        found.update(ess=float(ess.nanmedian()))
    if len(values) > 1 and values.shape[1] > 1:
        error = values.mean(0).std(0) / math.sqrt(values.shape[1])
        found.update(monte_carlo_error=float((error / spread).median()))
    return found


def squared_distances(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Between each row of `a` and each of `b`, dense or sparse."""
    a, b = (rows if rows.ndim == 2 else rows.flatten(1) for rows in (a, b))
    a_lengths, b_lengths = (rows.square().sum(1).to_dense() for rows in (a, b))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        products = (a @ b.t()).to_dense()
    return products.mul_(-2).add_(b_lengths).add_(a_lengths[:, None])


def missed_structure(X: torch.Tensor, targets: torch.Tensor, fitted: torch.Tensor) -> float:
    """The share of the targets' variance that neighbouring rows' residuals have in common beyond chance.

    `targets` and `fitted` have shape (outputs, rows). Noise gives 0, and a curve taken for noise nearly 1.
    """
    distances = squared_distances(X, X)
    # A row's copies share its noise, so they are no more its neighbours than it is itself.
    distances[distances <= 1e-5 * distances.mean()] = torch.inf
    residuals = targets - fitted
    residuals = residuals - residuals.mean(1, keepdim=True)
    shared = (residuals * residuals[:, distances.argmin(1)]).sum(0)
    beyond_chance = shared.mean() - 4 * shared.std(correction=0) / len(shared) ** 0.5
    return float((beyond_chance / targets.var(1, correction=0).sum()).nan_to_num(0, 0, 0).clamp(0, 1))


def mixing_problem(diagnostics: dict[str, float], n_draws: int) -> str | None:
    """What is wrong, if it is enough to matter. R-hat alone is high in most networks that predict well."""
    if diagnostics["monte_carlo_error"] > 0.35:
        return f"the chains disagree by {diagnostics['monte_carlo_error']:.2f} predictive deviations"
    if diagnostics["acceptance"] < 0.2:
        return f"only {diagnostics['acceptance']:.0%} of the trajectories were accepted"
    if diagnostics["divergences"] > n_draws / 4:
        return f"{diagnostics['divergences']} trajectories diverged"
    return None
