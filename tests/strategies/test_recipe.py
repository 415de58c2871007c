"""The optimisers, schedules and augmentation that every strategy shares, and a strategy's control of the steps."""

from copy import deepcopy
from dataclasses import replace
from itertools import product
from math import log

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler
from torchvision.transforms.v2 import functional

from colorfast import Examples, ScenarioData, UserError
from colorfast.seeding import generator
from colorfast.strategies import ER, Naive, Strategy, Trainer, TrainerSettings
from colorfast.strategies.core.augmentation import TRANSFORMS, augmented

CPU = torch.device("cpu")
SEED, BATCH, MEMORY, LR = 3, 4, 5, 0.05
OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
SCHEDULES = ["constant", "linear", "cosine", "step"]

# Two experiences, of 4 and 3 batches. Each ends with a short one.
STREAM = [np.arange(14), np.arange(14, 23)]
X = torch.from_numpy(np.random.default_rng(0).normal(size=(23, 6)))
Y = torch.arange(23) % 3


def train(model, *plugins, x=X, y=Y, stream=STREAM, seed=SEED, **settings):
    examples = replace(Examples.from_arrays(x, y), inputs=lambda rows, device: x[rows])
    settings = TrainerSettings(**{"lr": LR, "batch_size": BATCH} | settings)
    trainer = Trainer(model=model, examples=examples, settings=settings, plugins=plugins, seed=seed, device=CPU)
    trainer.train(ScenarioData(examples=examples, experiences=stream, test_sets={}).benchmark.train_stream)
    return trainer


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3)).double()


def torchs_scheduler(optimizer, schedule, steps, warmup):
    rising = int(warmup * steps)
    rest = steps - rising
    match schedule:
        case "constant":
            main = lr_scheduler.ConstantLR(optimizer, 1.0)
        case "linear":
            main = lr_scheduler.LinearLR(optimizer, 1.0, 0.0, rest)
        case "cosine":
            main = lr_scheduler.CosineAnnealingLR(optimizer, rest)
        case "step":
            main = lr_scheduler.MultiStepLR(optimizer, [-(-rest // 2), -(-3 * rest // 4)], 0.1)
    if not rising:
        return main
    first = lr_scheduler.LinearLR(optimizer, 1 / rising, 1.0, rising - 1)
    return lr_scheduler.SequentialLR(optimizer, [first, main], [rising])


def plain_loop(model, replays, *, optimizer, schedule, momentum=None, weight_decay=0, warmup=0, updates_per_batch=1):
    """It shares only the seeded generators with the product, so that both replay the same examples."""
    options = {}
    if momentum is not None:
        options = {"momentum": momentum} if optimizer == "sgd" else {"betas": (momentum, 0.999)}
    stepper = OPTIMIZERS[optimizer](model.parameters(), LR, weight_decay=weight_decay, **options)
    batches = [rows[start : start + BATCH].tolist() for rows in STREAM for start in range(0, len(rows), BATCH)]
    scheduler = torchs_scheduler(stepper, schedule, len(batches) * updates_per_batch, warmup)
    keeping, reading = generator(SEED, "reservoir"), generator(SEED, "replay")
    memory = []
    for batch in batches:
        for _ in range(updates_per_batch):
            slots = reading.choice(len(memory), min(BATCH, len(memory)), replace=False) if memory else []
            rows = batch + [memory[slot] for slot in slots]
            stepper.zero_grad()
            cross_entropy(model(X[rows]), Y[rows]).backward()
            stepper.step()
            scheduler.step()
        for row in batch if replays else ():
            if len(memory) < MEMORY:
                memory.append(row)
            elif (slot := keeping.integers(row + 1)) < MEMORY:
                memory[slot] = row


VARIANTS = {
    "defaults": {},
    "momentum": {"momentum": 0.5},
    "no momentum": {"momentum": 0.0},
    "weight_decay": {"weight_decay": 0.1},
    "warmup": {"warmup": 0.45},
    "updates_per_batch": {"updates_per_batch": 3},
    "all": {"momentum": 0.7, "weight_decay": 0.1, "warmup": 0.25, "updates_per_batch": 2},
}


@pytest.mark.parametrize("method", ["naive", "er"])
@pytest.mark.parametrize(("optimizer", "schedule"), list(product(OPTIMIZERS, SCHEDULES)))
def test_the_recipe_is_torchs_optimizer_and_scheduler(optimizer, schedule, method):
    for name, variant in VARIANTS.items():
        recipe = {"optimizer": optimizer, "schedule": schedule, **variant}
        ours, plain = network(), network()
        train(ours, ER(memory=MEMORY) if method == "er" else Naive(), **recipe)
        plain_loop(plain, method == "er", **recipe)
        assert (plain[0].weight - network()[0].weight).abs().max() > 1e-3
        torch.testing.assert_close(ours.state_dict(), plain.state_dict(), rtol=0, atol=1e-10, msg=name)


def noise(count, height=16, width=24):
    return torch.from_numpy(np.random.default_rng(0).random((count, 3, height, width)))


def transformed(images, name, seed=0):
    return augmented(images, name.split("+"), np.random.default_rng(seed))


class Chosen:
    """Stands for a generator, and gives these draws in turn."""

    def __init__(self, *draws):
        self.draws = iter(draws)

    def random(self, *arguments, **options):
        return np.array(next(self.draws))

    integers = uniform = random


@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_image_gets_a_draw_of_its_own(name):
    results = transformed(noise(1).expand(24, -1, -1, -1), name)
    different = len(results.unique(dim=0))
    assert different == 2 if name == "flip" else different > 10


@pytest.mark.parametrize("name", TRANSFORMS)
def test_draws_follow_the_seed_and_leave_the_rest_alone(name):
    images, state = noise(12), torch.get_rng_state()
    first = transformed(images, name, seed=1)
    assert torch.equal(torch.get_rng_state(), state) and torch.equal(images, noise(12))
    torch.rand(1)
    assert torch.equal(transformed(images, name, seed=1), first)
    assert not torch.equal(transformed(images, name, seed=2), first)


@pytest.mark.parametrize("name", ["flip", "crop", "resized_crop", "flip+crop+resized_crop"])
def test_moving_an_image_adds_no_colour(name):
    """Neither a border's, nor that of another image in the batch."""
    plain = (0.1 + 0.8 * noise(40, 1, 1)).expand(-1, -1, 16, 24)
    torch.testing.assert_close(transformed(plain, name), plain)


@pytest.mark.parametrize("name", ["flip", "crop"])
def test_a_flip_or_a_shift_only_moves_pixels(name):
    images = noise(12)
    for before, after in zip(images, transformed(images, name), strict=True):
        colours_before, colours_after = (set(map(tuple, image.flatten(1).T.tolist())) for image in (before, after))
        assert colours_after <= colours_before


def test_flip_is_torchvisions():
    images = noise(3)
    expected = [functional.horizontal_flip(images[0]), images[1], functional.horizontal_flip(images[2])]
    assert torch.equal(TRANSFORMS["flip"](images, Chosen([0.1, 0.5, 0.49])), torch.stack(expected))


def test_crop_is_torchvisions_at_every_shift_of_up_to_an_eighth():
    [image] = noise(1)
    padded = functional.pad(image, [2], padding_mode="reflect")
    tops, lefts = zip(*product(range(5), repeat=2), strict=True)
    expected = torch.stack([functional.crop(padded, *corner, 16, 24) for corner in zip(tops, lefts, strict=True)])
    assert torch.equal(TRANSFORMS["crop"](image.expand(25, -1, -1, -1), Chosen([tops, lefts])), expected)
    drawn = transformed(image.expand(300, -1, -1, -1), "crop")
    assert torch.equal(drawn.unique(dim=0), expected.unique(dim=0))


@pytest.mark.parametrize(("top", "left", "height", "width"), [(1, 5, 12, 18), (0, 2, 14, 16), (3, 0, 12, 22)])
def test_resized_crop_is_torchvisions_inside_its_edge(top, left, height, width):
    images = noise(1)
    down, across = height / 16, width / 24
    draws = Chosen([down * across], [log(across / down)], [[left / (24 - width), top / (16 - height)]])
    ours = TRANSFORMS["resized_crop"](images, draws)
    theirs = functional.resized_crop(images, top, left, height, width, [16, 24], antialias=False)
    # At the edge, torchvision repeats the box's last pixel, and ours blends in the image's next one.
    torch.testing.assert_close(ours[..., 1:-1, 1:-1], theirs[..., 1:-1, 1:-1], rtol=0, atol=1e-5)


class Inputs(Strategy):
    """Keeps each step's stream images and replayed images."""

    def before_training(self, trainer):
        self.stream, self.replayed = [], []

    def before_forward(self, trainer):
        self.stream.append(trainer.mb_x[: len(trainer.mb_rows)])
        self.replayed.append(trainer.mb_x[len(trainer.mb_rows) :])


def inputs_of(strategy, **settings):
    """Every example is the same image, so any difference is augmentation."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 24, 3)).double()
    train(model, strategy, inputs := Inputs(), x=noise(1).expand(23, -1, -1, -1), **settings)
    return torch.cat(inputs.stream), torch.cat(inputs.replayed)


def test_every_step_augments_its_stream_and_replayed_examples_afresh():
    stream, replayed = inputs_of(ER(memory=1), augment="resized_crop", updates_per_batch=2)
    assert (len(stream), len(replayed)) == (2 * 23, 2 * 6)
    assert len(torch.cat([stream, replayed, noise(1)]).unique(dim=0)) == 46 + 12 + 1
    assert len(torch.cat(inputs_of(ER(memory=1))).unique(dim=0)) == 1


def test_a_runs_augmentation_follows_its_seed_whatever_the_strategy():
    first, again, other = (inputs_of(ER(memory=3), augment="flip+crop", seed=seed) for seed in (1, 1, 2))
    assert all(map(torch.equal, first, again, strict=True))
    assert not any(map(torch.equal, first, other, strict=True))
    assert torch.equal(inputs_of(Naive(), augment="flip+crop", seed=1)[0], first[0])


class Counter(nn.Module):
    """With the loss `weight`, each step of SGD lowers `weight` by the learning rate."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros((), dtype=torch.float64))

    def forward(self, x):
        return x.new_zeros(len(x), 3)


class Steps(Strategy):
    def before_training(self, trainer):
        self.total = trainer.total_steps
        self.taken = []

    def before_backward(self, trainer):
        trainer.loss = trainer.loss + trainer.model.weight

    def after_update(self, trainer):
        self.taken.append(int(trainer.mb_rows[0]))


def counted(*plugins, **settings):
    """The trainer, the first row of each update, and the sum of their learning rates."""
    model, steps = Counter(), Steps()
    trainer = train(model, steps, *plugins, optimizer="sgd", lr=1.0, **settings)
    return trainer, steps.taken, -model.weight.item()


def at(hook, row, action):
    """A strategy that calls `action` in that hook, on the first step of the batch that begins with `row`."""

    def act(self, trainer):
        if trainer.mb_rows[0] == row and trainer.is_new_batch:
            action(trainer)

    return type("Acting", (Strategy,), {hook: act})()


@pytest.mark.parametrize(
    "hook",
    [
        "before_training_iteration",
        "before_forward",
        "after_forward",
        "before_backward",
        "after_backward",
        "before_update",
    ],
)
def test_a_skipped_step_changes_no_weight_and_its_examples_still_count(hook):
    trainer, taken, moved = counted(ER(memory=99), at(hook, 4, Trainer.skip_step))
    assert (taken, moved) == ([0, 8, 12, 14, 18, 22], 6)
    assert trainer.examples_trained == 23 and trainer.memory.rows == list(range(23))


def test_a_repeated_step_is_one_more_on_the_same_examples():
    trainer, taken, moved = counted(ER(memory=99), at("after_backward", 4, Trainer.repeat_step))
    assert (taken, moved) == ([0, 4, 4, 8, 12, 14, 18, 22], 8)
    assert trainer.examples_trained == 23 and trainer.memory.rows == list(range(23))


@pytest.mark.parametrize(("action", "sevenths"), [(Trainer.skip_step, 28 - 6), (Trainer.repeat_step, 28 + 6)])
def test_skips_and_repeats_do_not_shift_the_schedule(action, sevenths):
    """The seven rates are 7/7, 6/7 ... 1/7."""
    trainer, _, moved = counted(at("before_forward", 4, action), schedule="linear")
    assert moved == pytest.approx(sevenths / 7)
    assert trainer.optimizer.param_groups[0]["lr"] == 1


@pytest.mark.parametrize(
    ("settings", "total"),
    [({}, 7), ({"batch_size": 100}, 2), ({"epochs": 2}, 14), ({"epochs": 2, "updates_per_batch": 3}, 42)],
)
def test_total_steps_is_known_from_the_start(settings, total):
    trainer, taken, _ = counted(**settings)
    assert trainer.strategies[0].total == len(taken) == total


def test_stop_training_ends_only_the_current_experience():
    trainer, taken, moved = counted(at("after_backward", 4, Trainer.stop_training), epochs=2)
    assert taken[:5] == [0, 4, 14, 18, 22] and min(taken[5:]) >= 14
    assert (moved, trainer.examples_trained) == (2 + 2 * 3, 8 + 2 * 9)


def test_log_records_a_number_at_its_place_in_the_stream():
    before = at("before_backward", 8, lambda trainer: trainer.log("weight", trainer.model.weight))
    after = at("after_update", 14, lambda trainer: trainer.log("rows", len(trainer.mb_rows)))
    trainer, _, _ = counted(before, after)
    assert trainer.logged == [(8, "weight", -2.0), (18, "rows", 4.0)]
    with pytest.raises(UserError, match="'losses' is not one"):
        trainer.log("losses", torch.ones(2))


def test_features_are_the_input_of_the_last_layer():
    class Reader(Strategy):
        needs_features = True

        def before_backward(self, trainer):
            self.in_step = trainer.mb_features.tolist()
            self.asked = trainer.features(trainer.mb_x[:1]).tolist()
            trainer.loss = trainer.mb_features.sum()

    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(), nn.Linear(2, 2)).double()
    model[0].weight.data = torch.tensor([[1.0, 1.0], [1.0, -1.0]]).double()
    teacher, x = deepcopy(model), torch.tensor([[3.0, 1.0], [1.0, 2.0]]).double()
    trainer = train(model, reader := Reader(), x=x, y=torch.arange(2), stream=[np.arange(2)], optimizer="sgd", lr=0.25)
    assert (reader.in_step, reader.asked) == ([[4, 2], [3, 0]], [[4, 2]])
    # The gradient of their sum is [[4, 3], [3, 1]].
    assert model[0].weight.tolist() == [[0, 0.25], [0.25, -1.25]]
    assert trainer.features(x).tolist() == [[0.25, 0], [0.5, 0]]
    assert trainer.features(x, teacher).tolist() == [[4, 2], [3, 0]]
