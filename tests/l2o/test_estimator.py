import pickle
import subprocess
import sys
import threading
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.decomposition import SparseCoder
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from skfairopt import L2OSolver, l2o
from skfairopt.l2o._solve import batched


@pytest.fixture(scope="module")
def solver(toy):
    training = l2o.MetaTraining(n_batches=1, max_epochs=1)
    return L2OSolver(toy.matrix, rule="learned_admm", finish=True, training=training, random_state=0).fit(
        toy.signals
    )


class WithDictionary(L2OSolver):
    """The checks vary the number of features, so this makes a dictionary to suit."""

    def _matrix(self, given, m):
        return np.random.default_rng(0).normal(size=(self.n_features_in_, self.n_features_in_ + 2))


def test_check_estimator():
    check_estimator(L2OSolver(), on_skip=None)


def test_check_estimator_with_a_dictionary_and_training():
    training = l2o.MetaTraining(n_steps=2, batch_size=2, n_batches=1, max_epochs=1)
    check_estimator(WithDictionary(rule="learned_admm", finish=True, training=training), on_skip=None)


def test_numba_is_imported_only_to_solve_and_pytorchs_compiler_never():
    code = (
        "import sys; from skfairopt import L2OSolver, l2o; d = l2o.make_lasso(40, (20, 40), random_state=0);"
        "L2OSolver(d.matrix).fit(d.signals); training = l2o.MetaTraining(n_batches=1, max_epochs=1);"
        "s = L2OSolver(d.matrix, rule='learned_admm', training=training).fit(d.signals);"
        "assert s.solve(d.signals).converged.all();"
        "assert not {'torch._dynamo', 'matplotlib', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_alpha_is_that_of_sparse_coder_and_m_times_that_of_lasso(toy, solver):
    codes = solver.transform(toy.signals)
    lasso = Lasso(0.1 / 20, fit_intercept=False, tol=1e-12, max_iter=10**5).fit(toy.matrix, toy.signals.T)
    coder = SparseCoder(toy.matrix.T, transform_algorithm="lasso_lars", transform_alpha=0.1)
    np.testing.assert_allclose(codes, lasso.coef_, atol=1e-7)
    np.testing.assert_allclose(codes, coder.transform(toy.signals), atol=1e-7)
    np.testing.assert_allclose(solver.inverse_transform(codes), lasso.predict(toy.matrix).T, atol=1e-7)


def test_without_a_matrix_it_soft_thresholds():
    np.testing.assert_allclose(L2OSolver(alpha=1).fit_transform([[3.0, -0.5, -2.0]]), [[2, 0, -1]], atol=1e-9)


def test_pipelines_and_searches(toy):
    pipeline = make_pipeline(L2OSolver(toy.matrix, rule="bb"), LinearRegression()).set_output(
        transform="pandas"
    )
    assert pipeline.fit(toy.signals, toy.codes[:, 0]).score(toy.signals, toy.codes[:, 0]) > 0.9
    assert pipeline[-1].feature_names_in_[-1] == "l2osolver39"
    rules = ["fista", l2o.BarzilaiBorwein(), "subgradient"]
    search = GridSearchCV(L2OSolver(toy.matrix, safeguard=False, max_iter=600), {"rule": rules}, cv=2)
    assert search.fit(toy.signals[:16]).cv_results_["rank_test_score"].tolist() == [2, 1, 3]


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "keep",
    [
        read_only,
        np.asfortranarray,
        np.ndarray.tolist,
        sparse.csr_array,
        pd.DataFrame,
        lambda values: values[::-1].copy()[::-1],
        lambda values: pd.DataFrame(values).astype("Float64").set_axis([0] * len(values)),
        lambda values: pd.DataFrame(values).astype(str),
        lambda values: pytest.importorskip("polars").DataFrame(values, orient="row"),
    ],
)
def test_data_as_people_keep_it(toy, solver, keep):
    B = keep(toy.signals[:8])
    codes = L2OSolver(keep(toy.matrix), rule="admm", finish=True).fit_transform(B)
    np.testing.assert_allclose(codes, solver.transform(toy.signals[:8]), atol=1e-9)


def test_frames_are_matched_by_name_and_inputs_left_alone(toy):
    frame, x0 = pd.DataFrame(toy.signals[:8]).add_prefix("b"), np.ones((8, 40))
    solver = L2OSolver(toy.matrix, rule="bb", finish=True).fit(frame)
    np.testing.assert_allclose(solver.solve(frame.iloc[:, ::-1], x0).x, solver.transform(frame), atol=1e-9)
    assert (x0 == 1).all() and np.array_equal(frame, toy.signals[:8])
    with pytest.raises(ValueError, match=r"lacks columns.*b3"):
        solver.solve(frame.drop(columns="b3"))


def test_a_changed_matrix_is_noticed(toy, judge):
    A = toy.matrix.copy()
    solver = L2OSolver(A, rule="admm", finish=True).fit(toy.signals[:8])
    A[:, :20] *= 2
    assert judge.lasso_gap(A, toy.signals, solver.transform(toy.signals), 0.1).max() <= 1e-6


def test_history_and_warm_starts(toy, solver, judge):
    solution, plain = solver.solve(toy.signals, history=True), solver.solve(toy.signals)
    assert plain.objective_history is None and np.array_equal(plain.x, solution.x)
    assert solution.objective_history.shape == (96, solution.n_iter.max() + 1)
    np.testing.assert_allclose(solution.objective_history[:, 0], (toy.signals**2).sum(axis=1) / 2)
    np.testing.assert_allclose(
        solution.gap_history[:, 0], judge.lasso_gap(toy.matrix, toy.signals, 0 * plain.x, 0.1)
    )
    assert np.array_equal(solution.objective_history[:, -1], solution.objective)
    assert not solver.solve(toy.signals, solution.x).n_iter.any()


def test_running_out_of_iterations_warns(toy):
    with pytest.warns(ConvergenceWarning, match="did not reach tol=1e-06 in 3 iterations"):
        solution = L2OSolver(toy.matrix, rule="fista", max_iter=3).fit(toy.signals).solve(toy.signals)
    assert solution.n_iter.max() == 3 and np.array_equal(solution.converged, solution.gap <= 1e-6)


@pytest.mark.parametrize("threads", [1, 2])
def test_large_batches_run_in_chunks_with_the_same_answers(toy, solver, monkeypatch, threads):
    B, expected, sizes = np.tile(toy.signals, (20, 1)), solver.transform(toy.signals), []
    solve = batched.solve
    monkeypatch.setattr(batched, "_CPU_CELLS", (200 * 40, 0))
    monkeypatch.setattr(batched, "_THREAD_CELLS", 200 * 40)
    callers = set()

    def recorded(update, batch, *rest):
        sizes.append(len(batch))
        callers.add(threading.current_thread())
        return solve(update, batch, *rest)

    monkeypatch.setattr(batched, "solve", recorded)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    tracemalloc.start()
    try:
        solution = solver.solve(B)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * solution.x.nbytes
        assert torch.get_num_threads() == threads
    finally:
        tracemalloc.stop()
        torch.set_num_threads(before)
    assert (callers == {threading.current_thread()}) == (threads == 1)
    assert max(sizes) <= 200 and sum(sizes) == len(B)
    np.testing.assert_allclose(solution.x, np.tile(expected, (20, 1)), atol=1e-9)


def test_a_saved_solver_is_small_and_holds_no_problem(toy, solver, brief, tmp_path):
    expected = solver.transform(toy.signals)
    joblib.dump(solver, tmp_path / "solver")
    assert np.array_equal(joblib.load(tmp_path / "solver").transform(toy.signals), expected)
    own = l2o.make_lasso(8, shape=(10, 20), shared=False, random_state=0)
    other = L2OSolver(rule="light", training=brief).fit(own.signals, matrix=own.matrix)
    for saved, secrets in ((pickle.dumps(solver), toy.signals), (pickle.dumps(other), own.matrix[0])):
        assert (
            len(saved) < 15_000
            and b"l2o._" not in saved
            and b"skfairopt._" not in saved
            and b"torch" not in saved
        )
        assert not any(value.tobytes() in saved for value in secrets.ravel())
        assert not any(row[:2].tobytes() in saved for row in secrets.astype(np.float32))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda s, B: s.solve(B[0]), "Expected 2D array"),
        (lambda s, B: s.solve(B[:0]), "0 sample"),
        (lambda s, B: s.solve(B[:, 1:]), "19 features, but L2OSolver is expecting 20"),
        (lambda s, B: s.solve(np.where(B > 1, np.nan, B)), "missing entries"),
        (lambda s, B: L2OSolver().fit(np.where(B > 1, np.inf, B)), "signal contains infinity"),
        (lambda s, B: s.solve(B * 1e200), "signal contains values beyond"),
        (lambda s, B: s.solve(B, np.zeros(39)), r"x0 must have shape \(96, 40\) or \(40,\)"),
        (lambda s, B: s.solve(B, np.full(40, np.inf)), "x0 contains NaN or infinity"),
        (lambda s, B: s.solve(B, alpha=np.ones(5)), "one for each of the 96 rows"),
        (lambda s, B: s.solve(B, alpha=np.arange(96.0)), "or be 0 with positive=True"),
        (lambda s, B: s.solve(B, alpha=np.full(96, np.nan)), "alpha must lie between"),
        (lambda s, B: s.path(B, []), r"alphas must have shape \(steps,\)"),
        (lambda s, B: s.path(B, [0.1, -1]), "alphas must lie between"),
        (lambda s, B: s.solve(B, shift=np.nan), "shift must be finite"),
        (lambda s, B: s.solve(B, matrix=s.matrix.T), "pass its transpose"),
        (lambda s, B: s.solve(B, matrix=np.ones((3, 20, 5))), "96 signals but 3 matrices"),
        (lambda s, B: s.solve(B, matrix=np.full((96, 20, 5), np.nan)), "matrix contains NaN or infinity"),
        (lambda s, B: s.solve(B, matrix=np.ones(20)), "matrix must have shape"),
        (lambda s, B: L2OSolver(rule="bb").fit(B, matrix=s.matrix).transform(B), "brought their matrices"),
    ],
)
def test_bad_input_is_named(toy, solver, call, message):
    with pytest.raises(ValueError, match=message):
        call(solver, toy.signals)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"alpha": 0}, "alpha"),
        ({"alpha": np.nan}, "alpha"),
        ({"alpha": 1e-200}, "alpha"),
        ({"tol": -1}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"finish": "yes"}, "finish"),
        ({"device": "abacus"}, "device"),
        ({"rule": "newton"}, "rule must be one of"),
        ({"problem": "ridge"}, "problem must be"),
        ({"problem": "logistic"}, r"labels .* must lie in \[0, 1\]"),
        ({"validation_fraction": 1.0}, "validation_fraction"),
        ({"training": l2o.MetaTraining(loss="best")}, "loss must be one of"),
        ({"rule": l2o.GoMathL2O(heads={"P": None})}, "name of a head"),
        ({"rule": "fista", "module": torch.nn.Identity}, "`module` replaces"),
        ({"module": torch.nn.Identity}, "12 outputs"),
        ({"l1_ratio": 1.5}, "l1_ratio"),
        ({"l1_ratio": np.nan}, "l1_ratio"),
        ({"groups": 7}, "must divide"),
        ({"groups": [[0, 1], [1, 2]]}, "exactly once"),
        ({"groups": [1.0] * 39 + [np.nan]}, "none missing"),
        ({"groups": 4, "rule": "active_set"}, "without groups"),
        ({"groups": 4, "penalty_weights": np.arange(40)}, "equal penalty_weights"),
        ({"penalty_weights": np.ones(39)}, "an entry for each"),
        ({"penalty_weights": -np.ones(40)}, "not be negative"),
        ({"penalty_weights": np.full(40, np.nan)}, "penalty_weights contains NaN"),
        ({"rule": l2o.GoMathL2O(width=8, pretrained=True)}, "default options"),
        ({"matrix": np.full((20, 2), np.inf)}, "matrix contains NaN or infinity"),
    ],
)
def test_bad_parameters_are_named(toy, options, message):
    with pytest.raises(ValueError, match=message):
        L2OSolver(**{"matrix": toy.matrix, **options}).fit(toy.signals)
