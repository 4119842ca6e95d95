from functools import partial

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, EpochScoring, LRScheduler

from skfairopt.l2o import AdaLISTA, L2OSolver, MetaTraining, make_lasso

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def same_weights(first, second):
    return all(torch.equal(first.weights_[name], second.weights_[name]) for name in first.weights_)


@pytest.mark.parametrize("rule", ["light", "go_math"])
def test_training_beats_fista_and_the_untrained_rule_on_larger_problems(toy, rule):
    larger = make_lasso(16, shape=(40, 80), n_nonzero=10, random_state=1)

    def iterations(rule, **training):
        training = MetaTraining(n_steps=32, unroll=16, batch_size=16, max_epochs=1, **training)
        solver = L2OSolver(
            toy.matrix, rule=rule, training=training, safeguard=False, max_iter=300, random_state=0
        )
        return np.median(solver.fit(toy.signals).solve(larger.signals, matrix=larger.matrix).n_iter)

    trained = iterations(rule, n_batches=20)
    assert trained < 0.9 * iterations(rule, n_batches=1, lr=1e-12)
    assert trained < 0.6 * iterations("fista")


def test_ada_lista_adds_layers_in_turn_and_beats_ista(toy):
    training = MetaTraining(n_batches=3, max_epochs=2, lr=0.02)
    options = {"training": training, "safeguard": False, "max_iter": 3, "random_state": 0}
    lista, ista = (L2OSolver(toy.matrix, rule=r, **options).fit(toy.signals) for r in (AdaLISTA(3), "ista"))
    assert lista.history_[:, "layers"] == [1] * 6 + [2] * 6 + [3] * 6
    assert lista.history_[-1, "valid_loss"] < lista.history_[0, "valid_loss"]
    exact = L2OSolver(toy.matrix, rule="bb").fit_transform(toy.signals)
    assert np.linalg.norm(lista.transform(toy.signals) - exact) < np.linalg.norm(
        ista.transform(toy.signals) - exact
    )
    with pytest.raises(ValueError, match="signals of one length"):
        lista.solve(np.ones((1, 5)), matrix=np.eye(5))


@pytest.mark.parametrize(
    "loss, weights", [("mean", np.full(4, 1 / 4)), ("weighted_sum", np.arange(1, 5) / 10)]
)
def test_the_losses_weigh_each_segment_as_published(toy, loss, weights):
    training = MetaTraining(loss, n_steps=8, unroll=4, batch_size=1, n_batches=1, max_epochs=1, lr=1e-30)
    solver = L2OSolver(toy.matrix, rule="light", training=training, safeguard=False, max_iter=8)
    objectives = solver.fit(toy.signals[:1]).solve(toy.signals[:1], history=True).objective_history[0, 1:]
    assert solver.history_[0, "train_loss"] == pytest.approx((objectives.reshape(2, 4) @ weights).mean())


@pytest.mark.parametrize("problems", [None, partial(make_lasso, shape=(6, 12))])
def test_a_seed_fixes_the_fit_and_global_state_is_untouched(toy, brief, problems):
    brief.set_params(problems=problems, start="normal")
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    first, again, other = (
        L2OSolver(toy.matrix, rule="go_math", training=brief, random_state=seed).fit(toy.signals)
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first.transform(toy.signals[:2]), again.transform(toy.signals[:2]))
    assert same_weights(first, again) and not same_weights(first, other)
    assert torch.equal(before[0], torch.get_rng_state()) and before[2] == torch.get_num_threads()
    assert np.array_equal(before[1], np.random.get_state()[1])


@pytest.mark.parametrize("rule", ["light", "learned_admm", "rnnprop"])
def test_float64_as_the_default_type_changes_nothing(toy, brief, rule):
    def fitted():
        return L2OSolver(toy.matrix, rule=rule, training=brief, random_state=0).fit(toy.signals[:8])

    expected = fitted()
    torch.set_default_dtype(torch.float64)
    try:
        solver = fitted()
        assert solver.solve(toy.signals[:2]).converged.all()
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(solver.weights_, expected.weights_)


def test_auto_does_not_train_unless_asked(toy):
    for options in ({}, {"groups": 4}, {"problem": "logistic"}):
        solver = L2OSolver(toy.matrix, **options).fit(toy.signals > 0)
        assert not solver.history_ and not solver.trials_


def test_a_scheduler_takes_effect_on_ada_lista(toy):
    def weights(n_layers, lr, scale):
        training = MetaTraining(n_batches=2, max_epochs=1, lr=lr)
        callbacks = [LRScheduler("LambdaLR", lr_lambda=lambda epoch: scale)]
        options = {"training": training, "callbacks": callbacks, "random_state": 0}
        return L2OSolver(toy.matrix, rule=AdaLISTA(n_layers), **options).fit(toy.signals).weights_

    torch.testing.assert_close(weights(2, 0.02, 0.25), weights(2, 0.005, 1.0))
    assert (weights(2, 0.02, 0.25)["w1"] - weights(2, 0.02, 1.0)["w1"]).abs().max() > 0.005


def test_auto_keeps_the_least_counted_work(toy, brief):
    solver = L2OSolver(toy.matrix, training=brief, random_state=0).fit(toy.signals)
    assert len(solver.trials_) == 4 and repr(solver.rule_) == min(solver.trials_, key=solver.trials_.get)
    assert solver.solve(toy.signals).work.mean() == pytest.approx(
        solver.trials_[repr(solver.rule_)], rel=0.02
    )


def test_skorch_callbacks_work(toy, brief, tmp_path):
    callbacks = [
        EpochScoring(lambda net, X, y: float(net.predict(X).shape[1]), name="unknowns"),
        LRScheduler("StepLR", step_size=1, gamma=0.5),
        Checkpoint(dirname=tmp_path),
        EarlyStopping(patience=2, threshold=100.0, threshold_mode="abs"),
    ]
    solver = L2OSolver(
        toy.matrix, training=brief.set_params(max_epochs=9), callbacks=callbacks, random_state=0
    )
    history = solver.fit(toy.signals).history_
    assert history[:, "unknowns"] == [40.0] * 3 and history[1, "event_lr"] == history[0, "event_lr"] / 2
    assert (tmp_path / "params.pt").exists() and callbacks[-1].misses_ == 0
    assert solver.solve(toy.signals).converged.all()


def test_ctrl_c_propagates_and_leaves_the_solver_unfitted(toy, brief):
    class Interrupt(Callback):
        def on_batch_end(self, net, **kwargs):
            raise KeyboardInterrupt

    solver = L2OSolver(toy.matrix, rule="light", training=brief, callbacks=[Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        solver.fit(toy.signals)
    assert not hasattr(solver, "n_features_in_")


class Controller(torch.nn.Sequential):
    def __init__(self, n_features, n_outputs, hidden=4):
        super().__init__(
            torch.nn.Linear(n_features, hidden), torch.nn.Dropout(), torch.nn.Linear(hidden, n_outputs)
        )


@pytest.mark.parametrize("rule", ["auto", "learned_admm"])
def test_a_module_of_ones_own_is_searchable_and_seeded(toy, brief, rule):
    options = {"rule": rule, "module": Controller, "training": brief, "random_state": 0}
    first, again = (
        L2OSolver(toy.matrix, **options).set_params(module__hidden=7).fit(toy.signals[:8]) for _ in "ab"
    )
    assert len(first.weights_["network.0.bias"]) == 7 and same_weights(first, again)
    assert first.solve(toy.signals).converged.all()
