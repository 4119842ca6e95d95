import numpy as np
import pytest
import torch
from fairlearn.metrics import MetricFrame, demographic_parity_difference, equalized_odds_difference
from sklearn.metrics import balanced_accuracy_score, zero_one_loss
from torch.nn.functional import cross_entropy

from skfairopt._training.batches import Rows
from skfairopt.cfair._figures import count, figures
from skfairopt.cfair._layers import Adversaries, Encoder, Model, Players, draw_head, draw_layers
from skfairopt.cfair._mixture import choose_weights
from skfairopt.cfair._net import CFairNet
from skfairopt.cfair._objective import VARIANTS, Outcomes, weigh

MU, CLASSES, GROUPS = 3.0, 3, 4


def draw_outcomes(n_rows, n_classes, n_groups, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(n_classes, n_rows, p=rng.dirichlet(np.full(n_classes, 20)))
    groups = (rng.binomial(n_groups - 1, 0.45, n_rows) + labels) % n_groups
    return Outcomes(labels, groups, rng.uniform(0.5, 2, n_rows), n_classes, n_groups)


def make_game(variant):
    outcomes, generator = draw_outcomes(4000, CLASSES, GROUPS), torch.Generator().manual_seed(0)
    weights = weigh(outcomes, VARIANTS[variant])
    head = draw_head(2, torch.from_numpy(weights.classes), generator)
    players = Players(
        Model(Encoder(draw_layers([5, 7, 2], generator)), head),
        Adversaries(2, 6, torch.from_numpy(weights.groups), generator),
    )
    net = CFairNet(players, n_classes=CLASSES, mu=MU, warmup=0, n_snapshots=1, watched={}, seed=0)
    net.initialize().total_steps_ = 1
    net.on_train_begin(net)
    net.steps_done_ = 1
    net.before_step(None, None)
    extras = {name: torch.from_numpy(values) for name, values in weights.per_row.items()}
    rows = Rows(torch.randn(4000, 5, generator=generator), torch.from_numpy(outcomes.labels), **extras)
    return net, rows, torch.from_numpy(outcomes.weights).float()


def written_out_losses(players, x, y, a, w, variant):
    """The paper's losses: a masked mean for each class, and for each group within it."""

    def mean(losses, mask):
        return (w * losses)[mask].sum() / w[mask].sum()

    everyone = torch.ones_like(y, dtype=torch.bool)
    logits, _, z = players(x)
    errors, guesses = cross_entropy(logits, y, reduction="none"), players.adversaries.guess(z).T
    task = mean(errors, everyone)
    if variant == "cfair":
        task = sum(mean(errors, y == k) for k in range(CLASSES)) / CLASSES
    if variant == "fair":
        return task, mean(cross_entropy(guesses, a, reduction="none"), everyone)
    adversary = sum(
        mean(cross_entropy(own, a, reduction="none"), (y == k) & (a == group))
        for k, own in enumerate(guesses.split(GROUPS, dim=1))
        for group in range(GROUPS)
    )
    return task, adversary / (CLASSES * GROUPS)


@pytest.mark.parametrize("variant", ["fair", "cfair-eo", "cfair"])
def test_one_backward_pass_gives_the_gradients_of_the_formula(variant):
    net, rows, weights = make_game(variant)
    X, y = rows[:]
    net.train_step_single((X, y))
    task, adversary = written_out_losses(net.module_, X["X"], y, X["group"], weights, variant)
    for player, loss in ((net.module_.model, task - MU * adversary), (net.module_.adversaries, adversary)):
        parameters = list(player.parameters())
        expected = torch.autograd.grad(loss, parameters, retain_graph=True)
        torch.testing.assert_close([p.grad for p in parameters], list(expected), rtol=1e-3, atol=1e-6)


def test_batches_that_lack_classes_and_groups_add_up_to_the_whole_loss():
    net, rows, _ = make_game("cfair")

    def summed_losses(positions):
        X, y = rows[positions]
        return torch.stack(net.losses(net.infer(X), y, X)) * len(y)

    by_cell = torch.argsort(rows.targets * GROUPS + rows.tensors["group"])
    torch.testing.assert_close(sum(map(summed_losses, by_cell.split(100))), summed_losses(by_cell))


def test_mu_rises_through_the_warmup():
    net, rows, _ = make_game("cfair")
    net.warmup, net.total_steps_, strengths = 0.5, 6, []
    for step in range(1, 5):
        net.steps_done_ = step
        net.before_step(rows, None)
        strengths.append(float(net.strength_))
    assert strengths == pytest.approx([1, 2, 3, 3])


def test_a_tiny_group_does_not_get_the_weight_of_a_large_one():
    groups = np.repeat([0, 1, 2, 0, 1], [1000, 100, 5, 300, 300])
    labels = np.repeat([0, 1], [1105, 600])
    weights = weigh(Outcomes(labels, groups, np.ones(1705), 2, 3), VARIANTS["cfair"])
    np.testing.assert_allclose(weights.groups, [[50 / 105, 50 / 105, 5 / 105], [0.5, 0.5, 0]], rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_figures_agree_with_fairlearn(seed):
    rows = draw_outcomes(300, 2, 3, seed)
    predicted = np.random.default_rng(seed).binomial(1, 0.2 + 0.4 * rows.labels + 0.1 * rows.groups)
    both, weighted = (rows.labels, predicted), {"sample_weight": rows.weights}
    errors = MetricFrame(
        metrics=zero_one_loss,
        y_true=rows.labels,
        y_pred=predicted,
        sensitive_features=rows.groups,
        sample_params=weighted,
    )
    grouped = {"sensitive_features": rows.groups, **weighted}
    assert figures(count(rows, predicted)) == pytest.approx(
        {
            "error": errors.overall,
            "balanced_error": 1 - balanced_accuracy_score(*both, **weighted),
            "joint_error": errors.by_group.sum(),
            "error_gap": errors.difference(),
            "demographic_parity_gap": demographic_parity_difference(*both, **grouped),
            "equalized_odds_gap": equalized_odds_difference(*both, **grouped),
        }
    )


def test_the_mixture_cancels_opposite_swings_and_drops_a_bad_last_snapshot():
    rows = draw_outcomes(4000, 2, 2)
    score = 2 * rows.labels - 1 + np.random.default_rng(1).normal(size=4000)
    chances = [1 / (1 + np.exp(-score - swing * (2 * rows.groups - 1))) for swing in (0.6, -0.4, 3)]
    probabilities = [np.c_[1 - chance, chance] for chance in chances]
    weights = choose_weights(probabilities, rows, VARIANTS["cfair"], mu=20)

    def gap(mixed):
        return equalized_odds_difference(rows.labels, mixed.argmax(axis=1), sensitive_features=rows.groups)

    assert weights[2] == 0
    assert gap(np.tensordot(weights, probabilities, 1)) < 0.3 * min(map(gap, probabilities))


def test_an_adversary_whose_units_are_all_negative_still_reaches_the_encoder():
    net, rows, _ = make_game("cfair")
    net.module_.adversaries.guess.bias0.data.fill_(-5)
    X, y = rows[:]
    net.losses(net.infer(X), y, X)[1].backward()
    assert net.module_.model.encoder.weight0.grad.abs().sum() > 0
