import numpy as np
import pytest
import torch
from scipy import integrate, stats

from skfairopt.ocbnn import _terms
from skfairopt.ocbnn._diagnostics import mixing
from skfairopt.ocbnn._intervals import complement, contains
from skfairopt.ocbnn._likelihoods import Categorical, Gaussian
from skfairopt.ocbnn._mixtures import NormalMixture, TruncatedMixture
from skfairopt.ocbnn._networks import Perceptron
from skfairopt.ocbnn._posterior import Posterior
from skfairopt.ocbnn._priors import outputs_and_jacobian

INF = float("inf")


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def layer_by_layer(network, weights, X):
    """One network in the textbook's way."""
    for depth, (inputs, outputs) in enumerate(zip(network.sizes, network.sizes[1:], strict=False)):
        layer, weights = (
            weights[: (inputs + 1) * outputs].view(-1, outputs),
            weights[(inputs + 1) * outputs :],
        )
        X = X if depth == 0 else torch.exp(-(X**2)) if network.activation == "rbf" else X.relu()
        X = X @ layer[:-1] + layer[-1]
    return X.T


@pytest.mark.parametrize("activation", ["rbf", "relu"])
@pytest.mark.parametrize("sizes", [[3, 1], [3, 8, 1], [9, 4, 1], [3, 8, 2], [3, 5, 4, 1], [3, 5, 4, 3]])
@pytest.mark.parametrize("layout", [torch.clone, torch.Tensor.to_sparse])
def test_the_written_backward_pass_matches_autograd(sizes, activation, layout):
    network = Perceptron(sizes, activation)
    weights, X, delta = normal(2, network.n_weights), normal(7, sizes[0]), normal(2, sizes[-1], 7)
    leaf = weights.clone().requires_grad_()
    expected = torch.stack([layer_by_layer(network, chain, X) for chain in leaf])
    design = network.design(layout(X))
    outputs, pullback = network.linearize(weights, design, {})
    torch.testing.assert_close(outputs, expected)
    torch.testing.assert_close(network.forward(weights, design), expected)
    torch.testing.assert_close(
        pullback(delta), torch.autograd.grad(expected, leaf, delta)[0], atol=1e-4, rtol=1e-4
    )


def test_the_jacobian_of_each_point_matches_autograd():
    network, X = Perceptron([2, 4, 3], "rbf"), normal(40, 2)
    weights = normal(network.n_weights)
    expected = torch.autograd.functional.jacobian(lambda w: layer_by_layer(network, w, X), weights)
    torch.testing.assert_close(outputs_and_jacobian(network, weights, X)[1], expected)


GAPS = torch.tensor([[-INF, 0.2, -INF], [-1.0, 1.5, -INF]])[..., None].expand(2, 3, 6)
MASK = torch.tensor([0.0, -INF, 0.0])[:, None].expand(3, 6)
POOL = normal(6, 2)


@pytest.mark.parametrize(
    ("likelihood", "term"),
    [
        (Gaussian(1), _terms.BarrierTerm(POOL, GAPS, 6, 0, 5.0)),
        (Gaussian(3), _terms.BarrierTerm(POOL, GAPS, 6, 1, 5.0)),
        (Gaussian(1, torch.zeros(1)), _terms.NegativeExponentialTerm(POOL, GAPS, 6, 0, 5.0, (15, 2))),
        (Gaussian(2), _terms.GaussianTerm(POOL, normal(2, 6), 6, 1, 0.7, torch.tensor([-1.2, -0.36]))),
        (Categorical(3), _terms.ClassTerm(POOL, MASK, 6, 0, 5.0)),
        (Categorical(2), _terms.ClassTerm(POOL, MASK[:2], 6, 0, 5.0)),
        (Categorical(3), _terms.DirichletTerm(POOL, MASK, 6, 0, 10.0, 0.85)),
        (Categorical(2), _terms.DirichletTerm(POOL, MASK[:2], 6, 0, 10.0, 0.85)),
    ],
)
@pytest.mark.parametrize("weight", [None, torch.linspace(0.1, 3, 9)], ids=["plain", "weighted"])
def test_the_gradient_is_that_of_the_log_density(likelihood, term, weight):
    class Plain(Perceptron):
        def forward(self, weights, design):
            return torch.stack([layer_by_layer(self, chain, design[:-1].T) for chain in weights])

    network = Plain([2, 5, likelihood.n_outputs], "rbf")
    mean, std = normal(network.n_weights), torch.full((network.n_weights,), 0.8)
    posterior = Posterior(network, likelihood, mean, std, n_rows=30, terms=[term])
    y = normal(9, likelihood.n_outputs) if isinstance(likelihood, Gaussian) else torch.arange(9) % 2
    evidence, position = posterior.evidence(normal(9, 2), y, weight), normal(3, len(posterior.mean))
    expected = _terms.autograd(lambda at: posterior.log_density(at, evidence), position)
    torch.testing.assert_close(posterior.gradient(position, evidence), expected, rtol=1e-3, atol=1e-3)


def test_the_papers_terms_match_scipy():
    logits = normal(2, 3, 6)
    dirichlet = stats.dirichlet([10, 8.5, 10])
    expected = [dirichlet.logpdf(chain.double().softmax(0).numpy()).sum() for chain in logits]
    found = _terms.DirichletTerm(POOL, MASK, 6, 0, 10.0, 0.85).log_prob(logits)
    assert float(found[0] - found[1]) == pytest.approx(expected[0] - expected[1], rel=1e-4)

    curves, shares = normal(2, 6), np.array([0.3, 0.7])
    expected = [np.log(shares @ stats.norm.pdf(chain[0], curves, 1.5)).sum() for chain in logits]
    found = _terms.GaussianTerm(POOL, curves, 6, 0, 1.5, torch.tensor(shares).log()).log_prob(logits)
    assert float(found[0] - found[1]) == pytest.approx(expected[0] - expected[1], rel=1e-4)


def test_the_search_takes_the_violating_point():
    rule = torch.tensor([0.0, INF])[:, None, None].expand(2, 1, 50)
    term = _terms.BarrierTerm(torch.arange(50.0)[:, None], rule, 8, 0, 1.0)
    outputs = -torch.ones(2, 1, 50)
    outputs[1, 0, 37] = 0.5
    term.take_worst(outputs)
    assert 37 in term.points
    assert len(term.points.unique()) == 8


def test_a_complement_holds_exactly_the_other_floats():
    rng = np.random.default_rng(0)
    intervals = rng.choice([-INF, -2, -1, 0, 1, 2, INF], size=(500, 3, 2))
    grid = np.arange(-3.0, 4)
    values = np.tile(np.r_[grid, np.nextafter(grid, 9), np.nextafter(grid, -9)], (500, 1))
    inside = [[any(low <= x <= high for low, high in row) for x in values[0]] for row in intervals]
    np.testing.assert_array_equal(contains(complement(intervals), values), ~np.array(inside))


CENTRES, NOISE = np.array([-1.0, 0.3, 2.0]), np.array([0.4, 1.0, 0.7])


@pytest.mark.parametrize(
    "allowed",
    [
        None,
        [(-INF, 0)],
        [(1, INF)],
        [(-0.5, 0.2), (1.5, 2)],
        [(-INF, -1), (3, INF)],
        [(7, 8)],
        [(1, 1.00001)],
    ],
)
def test_the_predictive_distribution_matches_quadrature(allowed):
    if allowed is None:
        mixture, allowed = NormalMixture(CENTRES[None, None], NOISE[None]), [(-INF, INF)]
    else:
        mixture = TruncatedMixture(CENTRES[None, None], NOISE[None], np.array([[allowed]], dtype=float))

    def raw(y):
        return np.mean(np.exp(-0.5 * ((y - CENTRES) / NOISE) ** 2) / NOISE) / np.sqrt(2 * np.pi)

    def integral(function, upto=15.0):
        pieces = [(max(low, -15), min(high, upto)) for low, high in allowed if low < upto]
        return sum(integrate.quad(lambda y: function(y) * raw(y), *piece, epsabs=0)[0] for piece in pieces)

    total = integral(lambda y: 1)
    mean = integral(lambda y: y) / total
    prediction, std = mixture.moments()[0, 0]
    assert std == pytest.approx((integral(lambda y: (y - mean) ** 2) / total) ** 0.5, rel=1e-4)
    assert prediction == pytest.approx(
        min((np.clip(mean, *piece) for piece in allowed), key=lambda y: abs(y - mean))
    )
    draws = mixture.sample(np.random.default_rng(0).random(20_000), np.random.default_rng(1))
    for level in (0.05, 0.5, 0.9):
        quantile = mixture.quantile(level)
        assert integral(lambda y: 1, quantile.item()) / total == pytest.approx(level, abs=1e-4)
        assert np.mean(draws <= quantile) == pytest.approx(level, abs=0.012)
        assert mixture.log_density(quantile).item() == pytest.approx(
            np.log(raw(quantile.item()) / total), abs=1e-3
        )


@pytest.mark.parametrize("distance", [30, 99, 101, 1e4, 1e12])
def test_far_in_a_tail_the_distribution_is_exponential(distance):
    mixture = TruncatedMixture(np.full((1, 1, 1), distance), np.ones((1, 1)), np.array([[[[-INF, 0]]]]))
    np.testing.assert_allclose(mixture.moments()[0, 0] * distance, [-1, 1], rtol=0.01)
    assert mixture.quantile(0.5).item() * distance == pytest.approx(-np.log(2), rel=0.01)


def test_a_rule_on_one_output_reweights_the_other():
    centres = np.array([[[-5.0, 5.0], [10.0, 20.0]]])
    mixture = TruncatedMixture(centres, np.ones((2, 2)), np.array([[[[0, INF]], [[-INF, INF]]]]))
    np.testing.assert_allclose(mixture.moments()[0], [[5, 1], [20, 1]], atol=1e-3)


def test_r_hat_and_effective_size_of_an_autoregression():
    values = normal(2000, 4, 8).double()
    for step in range(1, len(values)):
        values[step] += 0.6 * values[step - 1]
    r_hat, ess = mixing(values)
    assert r_hat.max() < 1.01
    assert float(ess.mean()) == pytest.approx(8000 * 0.4 / 1.6, rel=0.1)
    assert mixing(values + torch.arange(4.0)[:, None])[0].min() > 1.3
