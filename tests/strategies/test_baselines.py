"""Each baseline's defining equation, written out plainly and compared at every step."""

from collections import Counter
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from avalanche.training.plugins import LwFPlugin
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, multivariate_normal, norm
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy

from colorfast.models import Classifier
from colorfast.models.colour_histogram import colour_histogram
from colorfast.strategies import EMA, ER, EWC, GSS, MIR, SLDA, Balanced, DERpp, LwF, Naive, Palette, Strategy
from colorfast.strategies.core.memory import Reservoir
from support import small_network, train


def hooks(**functions):
    """A plugin made of functions of the trainer."""
    return type("Hooks", (Strategy,), {name: staticmethod(own) for name, own in functions.items()})()


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def gradient(trainer, rows):
    x, y, _ = trainer.fetch(rows)
    return flat(torch.autograd.grad(cross_entropy(trainer.model(x), y), list(trainer.model.parameters())))


@pytest.fixture
def draws(monkeypatch):
    made, sample = [], Reservoir.sample
    monkeypatch.setattr(Reservoir, "sample", lambda self, count: made.append(sample(self, count)) or made[-1])
    return made


def test_derpp_adds_the_error_of_logits_from_the_time_of_storing_and_a_replayed_loss(scenario, draws):
    first_logits, checked = {}, []

    def check(trainer):
        expected = cross_entropy(trainer.mb_output, trainer.mb_y)
        if len(trainer.memory):
            first, second = draws[-2:]
            old = torch.stack([first_logits[row] for row in first])
            x, y, _ = trainer.fetch(second)
            expected = expected + 3 * (trainer.model(trainer.fetch(first)[0]) - old).square().mean()
            expected = expected + 0.4 * cross_entropy(trainer.model(x), y)
            checked.append(first.tolist() != second.tolist())
        assert trainer.loss.item() == pytest.approx(expected.item(), rel=1e-6)
        first_logits.update(zip(trainer.mb_rows, trainer.mb_output.detach(), strict=True))

    strategy = DERpp(memory=7, der_alpha=3, der_beta=0.4)
    trainer = train(scenario, strategy, hooks(before_backward=check), lr=0.01)
    assert any(checked) and strategy.logits.keys() == set(trainer.memory.rows)


def test_mir_replays_the_candidates_that_a_real_step_would_hurt_most(scenario, draws):
    checked = []

    def check(trainer):
        if len(trainer.memory) > 2:
            model, optimizer = deepcopy((trainer.model, trainer.optimizer))
            (x, y, _), (new_x, new_y, _) = trainer.fetch(draws[-1]), trainer.fetch(trainer.mb_rows)
            before = cross_entropy(model(x), y, reduction="none")
            cross_entropy(model(new_x), new_y).backward()
            optimizer.step()
            worst = (cross_entropy(model(x), y, reduction="none") - before).argsort(descending=True)[:2]
            assert torch.equal(trainer.mb_x, torch.cat([new_x, x[worst]]))
            checked.append(len(y))

    train(scenario, MIR(memory=9, candidates=6, replay_size=2), hooks(before_forward=check))
    assert checked.count(6) > 10


def test_mir_with_no_choice_is_er(scenario):
    weights = [train(scenario, own).model.state_dict() for own in (MIR(memory=7, candidates=1), ER(memory=7))]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_gss_follows_the_greedy_rule(scenario):
    strategy, plain, events = GSS(memory=6, comparisons=2), SimpleNamespace(rows=[], scores=[]), Counter()

    def follow(trainer):
        def score(rows):
            return 1 + max((cosine_similarity(gradient(trainer, rows), r, dim=0, eps=0) for r in references), default=0)

        stored = plain.random.permutation(plain.rows)[:8]
        references = [gradient(trainer, part) for part in (stored[:4], stored[4:]) if len(part)]
        rows = trainer.mb_rows.tolist()
        while rows and len(plain.rows) < 6:
            plain.scores.append(float(score(rows[:1])))
            plain.rows.append(rows.pop(0))
        if rows and score(rows) >= 1:
            events["batch ignored"] += 1
            rows = []
        for row in rows:
            c, i = float(score([row])), plain.random.choice(6, p=np.array(plain.scores) / sum(plain.scores))
            swaps = plain.random.random() < plain.scores[i] / (plain.scores[i] + c)
            events["swapped" if swaps else "kept"] += 1
            if swaps:
                plain.rows[i], plain.scores[i] = row, c
        assert trainer.memory.rows == plain.rows and strategy.scores == pytest.approx(plain.scores)

    def start(trainer):
        plain.random = deepcopy(strategy.random)

    train(scenario, strategy, hooks(before_training=start, after_update=follow), lr=0.01)
    assert len(events) == 3


def balanced_memory(labels, capacity, seed=0):
    strategy = Balanced(memory=capacity)
    trainer = SimpleNamespace(memory=Reservoir(capacity, 0), examples=SimpleNamespace(labels=np.array(labels)))
    strategy.random = np.random.default_rng(seed)
    strategy.before_training(trainer)
    strategy.remember(trainer, np.arange(len(labels)))
    return trainer.memory.rows


@given(st.lists(st.integers(0, 5), min_size=1, max_size=80), st.integers(0, 12))
def test_balanced_shortens_only_the_largest_classes(labels, capacity):
    rows = balanced_memory(labels, capacity)
    stored = Counter(labels[row] for row in rows)
    assert len(set(rows)) == len(rows) == min(capacity, len(labels))
    for label, arrived in Counter(labels).items():
        assert stored[label] == arrived or stored[label] >= max(stored.values(), default=0) - 1


def test_balanced_is_uniform_within_a_class():
    labels = [0] * 12 + [1, 0, 1, 1, 0, 1, 1, 1]
    kept = Counter(row for seed in range(1500) for row in balanced_memory(labels, 6, seed))
    for label in (0, 1):
        assert chisquare([kept[row] for row in range(20) if labels[row] == label]).pvalue > 0.01


def test_ema_is_the_weighted_mean_of_all_steps_and_leaves_training_alone(scenario):
    history = []
    record = hooks(after_update=lambda trainer: history.append(deepcopy(trainer.model.state_dict())))
    trainer = train(scenario, EMA(ema_decay=0.5), ER(memory=7), record, frozen=False)
    decays = [min(0.5, n / (n + 9)) for n in range(len(history))]
    odds = [(1 - decay) * np.prod(decays[n + 1 :]) for n, decay in enumerate(decays)]
    assert decays[-5] == 0.5
    for name, tensor in trainer.tested_model().state_dict().items():
        mean = sum(own * step[name] for own, step in zip(odds, history, strict=True))
        torch.testing.assert_close(tensor, mean if tensor.is_floating_point() else history[-1][name])
    alone = train(scenario, ER(memory=7), frozen=False)
    torch.testing.assert_close(trainer.model.state_dict(), alone.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("stage", ["auto", "layer3", "last"])
def test_slda_is_the_gaussian_classifier_of_the_whole_stream(scenario, stage):
    strategy, whole = SLDA(stage=stage, shrinkage=0.2), Classifier(small_network(), frozen_statistics=True)
    strategy.request = strategy.request._replace(labels_are_colours=True)
    probe = strategy.adapt(Classifier(small_network().float(), frozen_statistics=True))
    trainer = train(scenario, strategy, model=probe)

    rows = np.concatenate(scenario.experiences)
    x, y, _ = trainer.fetch(rows)
    maps = whole.network.forward_intermediates((x.double() - whole.eval().mean) / whole.std, intermediates_only=True)
    z, y = maps[{"auto": 1, "layer3": 3, "last": 4}[stage]].mean((2, 3)).detach().numpy(), y.numpy()
    means = {label: z[y == label].mean(0) for label in sorted(set(y))}
    covariance = np.cov((z - [means[label] for label in y]).T, bias=True)
    covariance = 0.8 * covariance + 0.2 * np.diag(covariance).mean() * np.eye(len(covariance))
    joint = [multivariate_normal(m, covariance).logpdf(z) + np.log(np.mean(y == label)) for label, m in means.items()]
    posterior = trainer.tested_model()(x).softmax(1)[:, list(means)].double()
    torch.testing.assert_close(posterior, torch.tensor(np.array(joint).T).softmax(1), rtol=0, atol=1e-3)


def test_ewc_adds_the_gradient_of_its_penalty(scenario):
    strategy, ends, sizes = EWC(ewc_lambda=7), [], []

    def check(trainer):
        weights = flat(trainer.model.parameters()).requires_grad_()
        penalty = 7 / 2 * (flat(strategy.fisher.values()) * (weights - (ends[-1] if ends else 0)) ** 2).sum()
        [extra] = torch.autograd.grad(penalty, weights)
        total = flat(parameter.grad for parameter in trainer.model.parameters())
        torch.testing.assert_close(total, gradient(trainer, trainer.mb_rows) + extra, rtol=1e-5, atol=1e-7)
        sizes.append(extra.norm())

    note_end = lambda trainer: ends.append(flat(trainer.model.parameters()))  # noqa: E731
    train(scenario, strategy, hooks(after_backward=check, after_training_exp=note_end), lr=0.01)
    assert max(sizes) > 0.01


@pytest.mark.parametrize("batch_size", [1, 8])
def test_ewc_estimates_the_true_fisher_whatever_the_batch_size(batch_size):
    torch.manual_seed(0)
    model, x = nn.Linear(3, 4), torch.randn(8, 3)
    exact = 0
    for example in x:
        for log_p in model(example).log_softmax(0):
            exact += log_p.exp().detach() * flat(torch.autograd.grad(log_p, model.parameters(), retain_graph=True)) ** 2
    trainer = SimpleNamespace(
        model=model,
        trainable=lambda: dict(model.named_parameters()),
        experience_rows=np.arange(8),
        as_tested=torch.enable_grad,
        batches=lambda rows: ((None, (x[part], None, None)) for part in rows.reshape(-1, batch_size)),
    )
    strategy, repeats = EWC(), 250 * batch_size
    strategy.random = np.random.default_rng(0)
    strategy.before_training(trainer)
    for _ in range(repeats):
        strategy.after_training_exp(trainer)
    torch.testing.assert_close(flat(strategy.fisher.values()) / repeats, exact / 8, rtol=0.2, atol=0)

    before, strategy.ewc_decay, trainer.experience_rows = flat(strategy.fisher.values()), 0.5, np.arange(0)
    strategy.after_training_exp(trainer)
    torch.testing.assert_close(flat(strategy.fisher.values()), before / 2)


def test_lwf_equals_avalanches_on_a_model_with_no_training_mode(scenario):
    plugins = (LwF(lwf_alpha=3, temperature=1.5), LwFPlugin(alpha=3, temperature=1.5), Naive())
    ours, stock, naive = (flat(train(scenario, plugin).model.parameters()) for plugin in plugins)
    torch.testing.assert_close(ours, stock, rtol=0, atol=1e-6)
    assert (ours - naive).abs().max() > 1e-3


def test_palette_is_er_with_ema_plus_ridge_regression_on_the_whole_stream(scenario):
    trainer = train(scenario, Palette(memory=7, advice=5, ridge=0.3))
    x, y, _ = trainer.fetch(np.concatenate(scenario.experiences))
    new = trainer.fetch(scenario.test_sets["seen"])[0]
    z, targets = colour_histogram(x), nn.functional.one_hot(y, 25).double()
    centred = z - z.mean(0)
    penalty_rows = (0.3 * centred.square().sum(1).mean()).sqrt() * torch.eye(z.shape[1])
    padded = torch.cat([targets, torch.zeros(z.shape[1], 25)])
    weight = torch.linalg.lstsq(torch.cat([centred, penalty_rows]), padded).solution
    scores = (colour_histogram(new) - z.mean(0)) @ weight + targets.mean(0)
    network = train(scenario, ER(memory=7), EMA()).tested_model()
    torch.testing.assert_close(trainer.tested_model()(new), network(new) + 5 * scores, rtol=0, atol=1e-5)


def test_the_histogram_sums_to_one_and_weighs_the_centre_most():
    red, blue = (torch.tensor(paint).view(3, 1, 1).repeat(1, 64, 64) for paint in ([1.0, 0, 0], [0, 0, 1.0]))
    framed = blue.clone()
    framed[:, 16:48, 16:48] = red[:, 16:48, 16:48]
    of_red, of_blue, of_framed = colour_histogram(torch.stack([red, blue, framed]))[:, :343]
    inside = ((norm.cdf(0.25 / 0.22) - 0.5) / (norm.cdf(0.5 / 0.22) - 0.5)) ** 2
    assert of_red.sum().item() == pytest.approx(1) and of_red.argmax() == np.ravel_multi_index((2, 6, 6), (7, 7, 7))
    torch.testing.assert_close(of_framed, inside * of_red + (1 - inside) * of_blue, rtol=0, atol=1e-3)
