import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, EpochScoring, LRScheduler
from torch import nn

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Custom(nn.Module):
    def __init__(self, n_features, width=3):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(n_features, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, width), nn.Tanh()
        )

    def forward(self, x):
        return self.layers(x.float())


@pytest.mark.parametrize("device", DEVICES)
def test_a_custom_encoder_is_seeded_copied_and_saved(people, quick, device):
    X, y = people(600)
    module, state = nn.Sequential(nn.LazyLinear(4), nn.Dropout(0.1), nn.Tanh()), torch.get_rng_state()
    first, second = (quick(module=module, mu=1, device=device).fit(X, y) for _ in range(2))
    assert module[0].has_uninitialized_params() and torch.equal(state, torch.get_rng_state())
    assert first.transform(X).shape == (600, 4)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(first)).transform(X), second.transform(X), atol=1e-6)


def test_a_search_reaches_the_encoder(people, quick):
    X, y = people(600)
    search = GridSearchCV(quick(module=Custom, mu=1), {"module__width": [2, 5]}, cv=2).fit(X, y)
    assert search.best_estimator_.n_components_ == search.best_params_["module__width"]
    assert search.best_score_ > 0.7


def test_images_need_a_custom_encoder(quick):
    X = np.random.default_rng(0).normal(size=(300, 3, 3))
    y, groups = X[:, 0, 0] > 0, {"sensitive_features": X[:, 1, 1] > 0}
    model = quick(sensitive_columns=None, preprocessor="passthrough", mu=1, learning_rate=0.05)
    with pytest.raises(ValueError, match="your own `module=`"):
        model.fit(X, y, **groups)
    with pytest.raises(ValueError, match="rows, components"):
        model.set_params(module=nn.Identity()).fit(X, y, **groups)
    assert (
        model.set_params(module=nn.Sequential(nn.Flatten(), nn.LazyLinear(2))).fit(X, y, **groups).score(X, y)
        > 0.85
    )


@pytest.mark.parametrize("device", DEVICES)
def test_scoring_and_scheduling_callbacks(people, quick, device):
    scoring = EpochScoring("balanced_accuracy", lower_is_better=False)
    callbacks = [scoring, LRScheduler("StepLR", step_size=1, gamma=0.5)]
    history = quick(callbacks=callbacks, validation_fraction=0.25, device=device).fit(*people(600)).history_
    np.testing.assert_allclose(
        history[:, "balanced_accuracy"], 1 - np.array(history[:, "valid_balanced_error"])
    )
    assert history[1, "event_lr"] == history[0, "event_lr"] / 2
    assert not hasattr(scoring, "best_score_")


def test_an_early_stop_leaves_a_working_mixture(people, quick):
    X, y = people(600)
    stop = EarlyStopping(patience=2, threshold=0.9)
    model = quick(max_epochs=100, callbacks=[stop], validation_fraction=0.2).fit(X, y)
    assert model.n_iter_ == 3 and model.score(X, y) > 0.7


def test_valid_loss_counts_what_the_adversaries_can_read(people, quick):
    history = quick(mu=2, warmup=1, max_epochs=10, validation_fraction=0.25).fit(*people(2000)).history_
    lead = np.maximum(np.log(2) - np.array(history[:, "valid_adversary_loss"]), 0)
    assert lead.max() > 0.02
    np.testing.assert_allclose(history[:, "valid_loss"], history[:, "valid_task_loss"] + 2 * lead, atol=5e-3)


def test_load_best_replaces_the_mixture(people, quick, tmp_path):
    X, y = people(600)
    second = Checkpoint(monitor=lambda net: len(net.history) == 2, dirname=tmp_path, load_best=True)
    model = quick(callbacks=[second]).fit(X, y)
    assert [snapshot.epoch for snapshot in model.snapshots_] == [2]
    assert 1 - model.score(X, y) == pytest.approx(model.history_[1, "error"])


def test_ctrl_c_propagates(people, quick):
    class Interrupt(Callback):
        def on_batch_end(self, net, **kwargs):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick(callbacks=[Interrupt()]).fit(*people(100))


def test_the_papers_settings_train(people, quick):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "cfair" / "variants.py"))
    X, y = people(2000)
    model = quick(mu=1, **example["PAPER"]["COMPAS"]).fit(X, y)
    assert model.n_components_ == 10 and [snapshot.epoch for snapshot in model.snapshots_] == [50]
    assert model.score(X, y) > 0.75
