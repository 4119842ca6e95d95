"""Each form that a matrix may take, with its labels and its masks."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.linalg import circulant
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn.base import clone
from sklearn.linear_model import Lasso

from skfairopt.l2o import L2OSolver

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def blurred():
    rng, kernel = np.random.default_rng(0), np.exp(-np.arange(256) / 4) * np.cos(np.arange(256) / 3)
    codes = rng.normal(size=(2, 256)) * (rng.random((2, 256)) < 0.05)
    return kernel, codes @ circulant(kernel).T + 0.01 * rng.normal(size=(2, 256))


def scipy_operator(kernel):
    """Its products suit vectors only, as most that people write do."""
    response = np.fft.rfft(kernel)
    products = (lambda v, r=r: np.fft.irfft(np.fft.rfft(v) * r) for r in (response, response.conj()))
    return LinearOperator((len(kernel),) * 2, *products, dtype=float)


def torch_pair(kernel):
    response = torch.fft.rfft(torch.from_numpy(kernel))
    return tuple(lambda v, r=r: torch.fft.irfft(torch.fft.rfft(v) * r) for r in (response, response.conj()))


def banded(kernel):
    return sparse.csr_array(circulant(np.where(np.arange(256) < 60, kernel, 0)))


@pytest.mark.parametrize("form", [scipy_operator, torch_pair, banded])
@pytest.mark.parametrize("rule", ["auto", "fista_restart", "light"])
def test_a_convolution_in_any_form(blurred, judge, brief, form, rule):
    kernel, B = blurred
    dense = banded(kernel).toarray() if form is banded else circulant(kernel)
    solver = clone(L2OSolver(form(kernel), rule=rule, training=brief if rule == "light" else None)).fit(B)
    solution = solver.solve(B)
    assert solution.converged.all() and solver.get_feature_names_out().shape == (256,)
    np.testing.assert_allclose(solution.gap, judge.lasso_gap(dense, B, solution.x, 0.1), atol=1e-11)
    np.testing.assert_allclose(solver.inverse_transform(solution.x), solution.x @ dense.T, atol=1e-10)


def test_training_differentiates_through_a_scipy_operator(toy, brief):
    solvers = (L2OSolver(aslinearoperator(toy.matrix), rule="go_math", training=brief, random_state=0),)
    A = torch.from_numpy(toy.matrix)
    solvers += (clone(solvers[0]).set_params(matrix=(lambda x: x @ A.T, lambda r: r @ A)),)
    torch.testing.assert_close(*(solver.fit(toy.signals).weights_ for solver in solvers), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "spoil, error, message",
    [
        (lambda f, g: (f, f), ValueError, "not each other's transpose"),
        (lambda f, g: (lambda x: f(x).float(), g), ValueError, "one float64 row"),
        (lambda f, g: (lambda x: f(x)[:, 1:], g), ValueError, "forward product gives 255"),
        (lambda f, g: (lambda x: f(x) * torch.nan, g), ValueError, "matrix contains NaN"),
        (lambda f, g: f, TypeError, r"pair \(forward, adjoint\)"),
    ],
)
def test_a_faulty_operator_is_refused(blurred, spoil, error, message):
    kernel, B = blurred
    with pytest.raises(error, match=message):
        L2OSolver(spoil(*torch_pair(kernel))).fit(B)
    with pytest.raises(error, match=message):
        L2OSolver().fit(B).solve(B, matrix=spoil(*torch_pair(kernel)))


@pytest.mark.parametrize("form", ["csc", "csr", "coo"])
def test_a_large_sparse_matrix_stays_sparse(form):
    rng = np.random.default_rng(0)
    cells = (
        rng.integers(20_000, size=100_000, dtype=np.int32),
        rng.integers(50_000, size=100_000, dtype=np.int32),
    )
    A, B = sparse.coo_array((rng.normal(size=100_000), cells)), rng.normal(size=(1, 20_000))
    L2OSolver().fit_transform(B)
    solution, peak = peak_bytes(lambda: L2OSolver(A.asformat(form), 5.0).fit(B).solve(B))
    x = Lasso(5 / 20_000, fit_intercept=False, tol=1e-10).fit(A.tocsc(), B[0]).coef_
    assert peak < 20e6 and np.count_nonzero(x) > 100
    assert solution.objective[0] == pytest.approx(
        np.sum((A @ x - B) ** 2) / 2 + 5 * np.abs(x).sum(), rel=1e-6
    )


@pytest.mark.parametrize("options", [{}, {"groups": 1}, {"rule": "fista"}])
def test_the_identity_is_never_formed(options):
    B = np.random.default_rng(0).normal(size=(2, 20_000))
    L2OSolver().fit_transform(B)
    codes, peak = peak_bytes(lambda: L2OSolver(alpha=0.5, tol=1e-10, **options).fit_transform(B))
    assert peak < 20e6
    np.testing.assert_allclose(codes, B - B.clip(-0.5, 0.5), atol=1e-5)


def test_entries_that_a_sparse_matrix_repeats_are_added_up(blurred):
    kernel, B = blurred
    half = (banded(kernel) / 2).tocsc()
    twice = sparse.csc_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr))[:, :]
    twice = sparse.vstack([twice, sparse.csc_array((512, 256))], format="csc")
    B, entries = np.pad(B, [(0, 0), (0, 512)]), twice.nnz
    found, expected = (L2OSolver(A, tol=1e-10).fit_transform(B) for A in (twice, twice.toarray()))
    np.testing.assert_allclose(found, expected, atol=1e-7)
    assert twice.nnz == entries


@pytest.fixture
def labelled(toy):
    B = pd.DataFrame(toy.signals[:4], index=list("wxyz")).add_prefix("b")
    return pd.DataFrame(toy.matrix, index=B.columns).add_prefix("atom"), B


def test_a_matrix_and_signals_that_are_reordered_alike_give_the_same_codes(labelled):
    A, B = labelled
    solver = L2OSolver(A).fit(B)
    reordered = solver.solve(B.sort_index(axis=1), matrix=A.sort_index())
    np.testing.assert_allclose(reordered.x, solver.transform(B), atol=1e-10)


@pytest.mark.parametrize(
    "call",
    [
        lambda A, B: L2OSolver(A).fit(B.iloc[:, ::-1]),
        lambda A, B: L2OSolver(A.rename({"b0": "other"})[::-1]).fit(B),
        lambda A, B: L2OSolver(A.reset_index(drop=True)[::-1]).fit(pd.DataFrame(B.to_numpy())),
        lambda A, B: L2OSolver(A).fit(B).solve(B, matrix=A.sort_index()),
        lambda A, B: L2OSolver(A).fit(B).solve(B.to_numpy(), matrix=A.sort_index()),
        lambda A, B: L2OSolver(A).fit(B.to_numpy()).solve(B.iloc[:, ::-1]),
        lambda A, B: L2OSolver(A).fit(B).solve(B.iloc[:, 1:], matrix=A[:0:-1]),
        lambda A, B: L2OSolver(A).fit(B).solve(B, alpha=pd.Series([1.0, 2, 3, 4], list("zyxw"))),
        lambda A, B: L2OSolver(A).fit(B).solve(B, A.iloc[0, ::-1]),
        lambda A, B: L2OSolver(A).fit(B).solve(B, (B @ A)[::-1]),
        lambda A, B: L2OSolver(A).fit(B).inverse_transform((B @ A).iloc[:, ::-1]),
        lambda A, B: L2OSolver(A, penalty_weights=A.std()[::-1]).fit(B),
        lambda A, B: L2OSolver(A, groups=A.idxmax()[::-1]).fit(B),
    ],
)
def test_labels_in_another_order_are_refused(labelled, call):
    with pytest.raises(ValueError, match="in another order"):
        call(*labelled)


MISSING = {
    "masked": lambda values: np.ma.masked_where(values > 0.4, values),
    "masked rows": lambda values: list(np.ma.masked_where(values > 0.4, values)),
    "nullable": lambda values: pd.DataFrame(values).astype("Float64").mask(values > 0.4),
    "None": lambda values: np.where(values > 0.4, None, values).tolist(),
}


@pytest.mark.parametrize("hide", MISSING.values(), ids=MISSING)
def test_any_form_of_a_missing_value_is_left_out_of_a_signal_and_refused_elsewhere(toy, hide):
    B, solver = toy.signals[:4], L2OSolver(toy.matrix).fit(hide(toy.signals))
    np.testing.assert_allclose(solver.transform(hide(B)), solver.transform(np.where(B > 0.4, np.nan, B)))
    with pytest.raises(ValueError, match="matrix contains NaN or infinity, or a missing value"):
        L2OSolver(hide(toy.matrix)).fit(B)
    with pytest.raises(ValueError, match="matrix contains NaN"):
        solver.solve(B, matrix=hide(toy.matrix))
    with pytest.raises(ValueError, match="x0 contains NaN"):
        solver.solve(B, hide(toy.codes[:4]))
