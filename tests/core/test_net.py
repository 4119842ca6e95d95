import subprocess
import sys

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, EpochScoring, LRScheduler

from skfairopt._training.batches import Batches, Rows
from skfairopt._training.net import ClassifierNet
from skfairopt._training.optim import Adam


class Logistic(ClassifierNet):
    def get_loss(self, y_pred, y_true, X=None, training=False):
        return torch.nn.functional.cross_entropy(y_pred, y_true)


def train(callbacks=None, device="cpu", **options):
    X = torch.randn(300, 3, generator=torch.Generator().manual_seed(0)).to(device)
    y = (X[:, 0] > 0).long()
    module = torch.nn.Linear(3, 2)
    torch.nn.init.zeros_(module.weight), torch.nn.init.zeros_(module.bias)
    options = {"lr": 0.1, "max_epochs": 8, "batch_size": 64, "device": device, **options}
    rows = torch.arange(300, device=device)
    net = Logistic(module, n_classes=2, seed=0, callbacks=callbacks, **options)
    return net.run(Rows(X, y, rows[:200]), Rows(X, y, rows[200:]))


def test_adam_takes_the_same_steps_as_pytorch():
    ours, theirs = (torch.tensor([1.0, -2.0], requires_grad=True) for _ in range(2))
    for parameter, kind in ((ours, Adam), (theirs, torch.optim.Adam)):
        optimizer = kind([parameter], lr=0.1, weight_decay=0.1)
        for _ in range(5):
            optimizer.zero_grad()
            parameter.pow(4).sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_adam_does_not_import_the_compiler():
    code = (
        "import sys, torch; from skfairopt._training.optim import Adam;"
        "p = torch.ones(1, requires_grad=True);"
        "o = Adam([p]); o.zero_grad(); p.sum().backward(); o.step(); sys.exit('torch._dynamo' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_epoch_visits_every_row_in_equal_batches():
    batches = Batches(Rows(torch.zeros(103, 1), torch.arange(103)), 25, torch.Generator().manual_seed(0))
    seen = [y for _, y in batches]
    assert len({len(y) for y in seen}) == 1
    assert set(torch.cat(seen).tolist()) == set(range(103))


def test_callbacks_do_not_change_the_training():
    quiet, watched = train(), train([Callback()])
    assert quiet.history[:, "train_loss"] == watched.history[:, "train_loss"]
    assert len(watched.history[-1, "batches"]) == 5


@pytest.mark.parametrize("caching", [True, False])
def test_stock_callbacks_work_on_copies(tmp_path, caching):
    scoring = EpochScoring("roc_auc", lower_is_better=False, use_caching=caching)
    schedule = LRScheduler("StepLR", step_size=1, gamma=0.5)
    net = train([scoring, schedule, Checkpoint(dirname=tmp_path, load_best=True)])
    assert net.history[-1, "roc_auc"] > 0.95
    np.testing.assert_allclose(net.history[:3, "event_lr"], [0.1, 0.05, 0.025])
    assert (tmp_path / "params.pt").exists()
    assert not hasattr(scoring, "best_score_")


def test_early_stopping_is_quiet_but_ctrl_c_is_not():
    class Interrupt(Callback):
        def on_epoch_end(self, net, **kwargs):
            raise KeyboardInterrupt

    assert len(train([EarlyStopping(patience=1, threshold=0.9)]).history) == 2
    with pytest.raises(KeyboardInterrupt):
        train([Interrupt()])


@pytest.mark.gpu
def test_a_graphed_step_trains_like_the_cpu():
    graphed = train(device="cuda", graphed=True)
    np.testing.assert_allclose(graphed.history[:, "valid_loss"], train().history[:, "valid_loss"], rtol=1e-3)
