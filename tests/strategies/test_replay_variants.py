"""ER-ACE, the logit-adjusted softmax, repeated augmented rehearsal and GDumb, against plain versions."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy
from torchvision.transforms.v2 import functional

from colorfast.errors import UserError
from colorfast.seeding import generator
from colorfast.strategies import ERACE, LAS, RAR, GDumb, Request, Strategy, Trainer, TrainerSettings
from colorfast.strategies._rand_augment import CHANGING_COLOURS, KEEPING_COLOURS, rand_augment
from colorfast.strategies.core.augmentation import crop
from colorfast.strategies.core.memory import Reservoir
from colorfast.strategies.gdumb import _cutmix_loss
from support import train


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 8), nn.ReLU(), nn.Linear(8, 25))


class SameLoss(Strategy):
    """Compares each step's loss and gradient with `plain(logits, labels, arrived)`."""

    def __init__(self, plain):
        self.plain = plain
        self.sizes = []

    def after_backward(self, trainer, **kwargs):
        logits, parameters = trainer.model(trainer.mb_x), list(trainer.model.parameters())
        assert torch.equal(logits, trainer.mb_output), "partners read the logits"
        expected = self.plain(logits, trainer.mb_y.tolist(), len(trainer.mb_rows))
        torch.testing.assert_close(trainer.loss.squeeze(), expected)
        gradient = [parameter.grad for parameter in parameters]
        torch.testing.assert_close(gradient, list(torch.autograd.grad(expected, parameters)))
        self.sizes.append(len(logits))


@pytest.mark.parametrize("has_first_phase", [False, True])
def test_erace_hides_only_the_old_labels_that_the_batch_lacks(scenario, has_first_phase):
    first_phase = scenario.experiences[0] if has_first_phase else None
    seen = set(scenario.examples.labels[first_phase].tolist() if has_first_phase else ())

    def plain(logits, labels, arrived):
        seen.update(labels[:arrived])
        kept = [label for label in range(25) if label in labels[:arrived] or label not in seen]
        losses = [row[kept].logsumexp(0) - row[label] for row, label in zip(logits, labels, strict=True)][:arrived]
        replayed = [row.logsumexp(0) - row[label] for row, label in zip(logits, labels, strict=True)][arrived:]
        return sum(losses) / arrived + sum(replayed) / max(len(replayed), 1)

    Trainer(
        model=network(),
        examples=scenario.examples,
        settings=TrainerSettings(lr=1e-3, batch_size=4),
        plugins=[ERACE(memory=9, replay_size=3), check := SameLoss(plain)],
        seed=0,
        device=torch.device("cpu"),
        first_phase_rows=first_phase,
    ).train(scenario.benchmark.train_stream)
    assert check.sizes.count(7) > 5


@pytest.mark.parametrize("window", [1, 3])
def test_las_weighs_the_softmax_by_the_recent_counts(scenario, window):
    batches = []

    def plain(logits, labels, arrived):
        batches.append(labels)
        counts = Counter(label for batch in batches[-window:] for label in batch)
        weighted = logits.exp() * torch.tensor([counts[label] ** 0.7 for label in range(25)])
        return -(weighted[range(len(labels)), labels] / weighted.sum(1)).log().mean()

    train(scenario, LAS(memory=9, las_tau=0.7, las_window=window), check := SameLoss(plain), model=network())
    assert check.sizes.count(8) > 5


@pytest.mark.parametrize("labels_are_colours", [True, False])
def test_rar_draws_and_augments_both_halves_afresh_in_each_repeat(scenario, monkeypatch, labels_are_colours):
    strategy = RAR(memory=20)
    strategy.request = Request("", "", {}, [], labels_are_colours=labels_are_colours)
    known = KEEPING_COLOURS | CHANGING_COLOURS
    draws, sample, steps = [], Reservoir.sample, []
    monkeypatch.setattr(Reservoir, "sample", lambda self, count: draws.append(sample(self, count)) or draws[-1])

    class Check(Strategy):
        def after_forward(self, trainer, **kwargs):
            rows = [*trainer.mb_rows, *(draws[-1] if len(trainer.memory) else ())]
            x, y, _ = trainer.fetch(rows)
            assert torch.equal(trainer.mb_y, y)
            outcomes = [own(x, sign * 14 / 30) for own in known.values() for sign in (-1, 1)]
            distances = (torch.stack(outcomes) - trainer.mb_x).flatten(2).abs().amax(2)  # [outcomes, examples]
            assert distances.amin(0).max() < 1e-5
            steps.append((trainer.update, rows, distances.argmin(0).tolist()))

    short = replace(scenario, experiences=[np.concatenate(scenario.experiences)[:24]])
    train(short, strategy, Check(), model=network(), updates_per_batch=3)
    updates, rows, operations = zip(*steps, strict=True)
    assert updates == (0, 1, 2) * 6
    assert (max(map(max, operations)) < 2 * len(KEEPING_COLOURS)) == labels_are_colours
    assert rows[-1][:4] == rows[-2][:4] and rows[-1][4:] != rows[-2][4:]
    for half in (slice(4), slice(4, 8)):
        assert operations[-1][half] != operations[-2][half]
        assert len({operation for step in operations for operation in step[half]}) > 8


def test_rar_refuses_normalised_images(scenario):
    examples = replace(scenario.examples, inputs=lambda *where: scenario.examples.inputs(*where) - 0.5)
    with pytest.raises(UserError, match=r"in \[0, 1\]"):
        train(replace(scenario, examples=examples), RAR(), model=network())


@pytest.mark.parametrize(
    ("name", "stock"),
    [
        ("rotate", lambda x: functional.rotate(x, 15)),
        ("translate x", lambda x: functional.affine(x, 0, [-150 / 331 * 15, 0], 1, [0, 0])),
        ("translate y", lambda x: functional.affine(x, 0, [0, -150 / 331 * 15], 1, [0, 0])),
        ("shear x", lambda x: functional.affine(x, 0, [0, 0], 1, [np.degrees(np.arctan(0.15)), 0])),
        ("shear y", lambda x: functional.affine(x, 0, [0, 0], 1, [0, np.degrees(np.arctan(0.15))])),
        ("sharpness", lambda x: functional.adjust_sharpness(x, 1.45)),
    ],
)
def test_an_operation_is_torchvisions_away_from_the_border(name, stock):
    images = torch.rand(2, 3, 30, 30, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(KEEPING_COLOURS[name](images, 0.5)[..., 8:22, 8:22], stock(images)[..., 8:22, 8:22])


def test_only_the_colour_operations_change_a_plain_colour():
    images, random = torch.tensor([0.8, 0.3, 0.1]).view(3, 1, 1).repeat(100, 1, 8, 8), np.random.default_rng(0)
    torch.testing.assert_close(rand_augment(images, KEEPING_COLOURS, 30, random), images)
    assert len(rand_augment(images, CHANGING_COLOURS, 14, random).unique(dim=0)) > 7


@given(st.lists(st.integers(0, 5), min_size=1, max_size=80), st.integers(1, 12))
def test_gdumbs_sampler_is_greedy_and_takes_from_the_largest_label(labels, capacity):
    strategy = GDumb(memory=capacity)
    trainer = SimpleNamespace(memory=Reservoir(capacity, 0), examples=SimpleNamespace(labels=np.array(labels)))
    strategy.random = np.random.default_rng(0)
    strategy.before_training(trainer)
    for row, label in enumerate(labels):
        before = set(trainer.memory.rows)
        counts = Counter(labels[stored] for stored in before)
        strategy.remember(trainer, np.array([row]))
        has_room = len(before) < capacity or counts[label] < capacity / len(set(labels[: row + 1]))
        assert (row in trainer.memory.rows) == has_room
        assert len(set(trainer.memory.rows)) == min(row + 1, capacity)
        assert all(counts[labels[gone]] == max(counts.values()) for gone in before - set(trainer.memory.rows))


@pytest.mark.parametrize("augment", ["none", "crop"])
def test_gdumb_is_the_initial_network_trained_on_the_memory_by_the_authors_schedule(scenario, augment):
    class Tests(Strategy):
        def after_training_exp(self, trainer, **kwargs):
            trainer.tested_model()

    strategy = GDumb(memory=12, gdumb_passes=8, curve_passes=1, gdumb_batch_size=4, cutmix=0)
    trainer = train(scenario, strategy, Tests(), model=network(), optimizer="sgd", lr=0.5, augment=augment)

    model, random, norms = network(), generator(3, "GDumb's training"), []
    torch.testing.assert_close(trainer.model.state_dict(), model.state_dict(), rtol=0, atol=0)
    optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 1, T_mult=2, eta_min=0.005)
    for number in range(8):
        if number < 2:
            optimizer.param_groups[0]["lr"] = [0.05, 0.5][number]
        else:
            schedule.step()
        for rows in random.permutation(trainer.memory.rows).reshape(3, 4):
            x, y, _ = trainer.fetch(rows, augment=False)
            x = crop(x, random)
            random.random()  # whether to use CutMix
            optimizer.zero_grad()
            cross_entropy(model(x), y).backward()
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), 10))
            optimizer.step()
    assert max(norms) > 10
    torch.testing.assert_close(trainer.tested_model().state_dict(), model.state_dict())


def test_cutmix_weighs_each_label_by_its_share_of_the_pixels():
    images, labels = torch.arange(6.0).view(6, 1, 1, 1).repeat(1, 3, 10, 14), torch.arange(6)
    logits, random, shown = torch.randn(6, 6), np.random.default_rng(0), []
    for _ in range(10):
        loss = _cutmix_loss(lambda mixed: shown.append(mixed) or logits, images, labels, random)
        shares = (shown[-1].flatten(1)[:, :, None] == labels).float().mean(1)
        torch.testing.assert_close(loss, cross_entropy(logits, shares))
    assert sum(not torch.equal(mixed, images) for mixed in shown) > 5
