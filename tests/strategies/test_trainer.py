from copy import deepcopy

import numpy as np
import pytest
import torch
from avalanche.training.plugins import ReplayPlugin

from colorfast.strategies import AGEM, ER, Finetune, Naive, Offline, Strategy
from reference import plain_training
from support import small_network, train


class Watcher(Strategy):
    def before_training(self, trainer, **kwargs):
        self.rows, self.memories, self.sizes, self.adam_steps = [], [], [], []

    def before_forward(self, trainer, **kwargs):
        self.rows.append(trainer.mb_rows.tolist())
        self.memories.append(list(trainer.reservoir.rows))
        self.sizes.append(len(trainer.mb_x))

    def after_update(self, trainer, **kwargs):
        self.adam_steps.append(int(trainer.optimizer.state[trainer.model.network.fc.weight]["step"]))


@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "update"])
@pytest.mark.parametrize("method", ["naive", "er", "agem"])
def test_weights_match_a_plain_loop(scenario, method, frozen):
    plain = small_network()
    strategy = {"naive": Naive(), "er": ER(memory=7), "agem": AGEM(memory=7)}[method]
    fast = train(scenario, strategy, network=deepcopy(plain), frozen=frozen).model.network

    stream = [[(x.double(), y) for x, y in map(scenario.examples.__getitem__, rows)] for rows in scenario.experiences]
    assert any(len(experience) % 4 == 1 for experience in stream), "a batch of one should be covered"
    projections = plain_training.train(
        plain, stream, method, lr=1e-3, batch_size=4, memory_size=7, seed=3, frozen=frozen
    )

    assert (projections > 0) == (method == "agem")
    assert (plain.fc.weight - small_network().fc.weight).abs().max() > 1e-3
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("kind", [ER, AGEM])
def test_the_memory_holds_only_what_has_arrived(scenario, kind):
    watcher = Watcher()
    train(scenario, kind(memory=7), watcher)
    arrived = []
    for rows, memory in zip(watcher.rows, watcher.memories, strict=True):
        assert set(memory) <= set(arrived)
        assert len(memory) == min(7, len(arrived))
        arrived += rows
    assert arrived == np.concatenate(scenario.experiences).tolist()


def test_er_and_agem_keep_the_same_examples_and_share_one_memory(scenario):
    alone = [train(scenario, kind(memory=7)).memory for kind in (ER, AGEM)]
    together = train(scenario, ER(memory=7), AGEM(memory=7)).memory
    assert alone[0].rows == alone[1].rows == together.rows


def test_er_replays_a_fixed_count(scenario):
    watcher = Watcher()
    train(scenario, ER(memory=7, replay_size=3), watcher)
    replayed = [size - len(rows) for size, rows in zip(watcher.sizes, watcher.rows, strict=True)]
    assert replayed == [0] + [3] * (len(replayed) - 1)


@pytest.mark.parametrize("kind", [ER, AGEM])
def test_no_memory_is_naive(scenario, kind):
    weights = [train(scenario, strategy).model.state_dict() for strategy in (kind(memory=0), Naive())]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_later_passes_are_reshuffled_and_do_not_refill_the_memory(scenario):
    watcher = Watcher()
    trainer = train(scenario, ER(memory=1000), watcher, epochs=2, batch_size=1000)
    first, second = watcher.rows[0::2], watcher.rows[1::2]
    assert first != second and list(map(sorted, first)) == list(map(sorted, second))
    assert trainer.memory.rows == np.concatenate(scenario.experiences).tolist()


def test_finetune_restarts_adam_at_each_experience_and_naive_does_not(scenario):
    finetuned, naive = Watcher(), Watcher()
    trainer = train(scenario, Finetune(finetune_epochs=2, finetune_lr=0.01), finetuned, batch_size=1000)
    train(scenario, Naive(), naive, batch_size=1000)
    assert finetuned.adam_steps == [1, 2] * 6
    assert naive.adam_steps == [1, 2, 3, 4, 5, 6]
    assert trainer.optimizer.param_groups[0]["lr"] == 0.01


def test_finetune_moves_all_but_the_frozen_layers(scenario):
    before = dict(small_network().named_parameters())
    after = train(scenario, Finetune(finetune_epochs=1, frozen="conv1+layer2")).model.network
    unmoved = {name for name, parameter in after.named_parameters() if torch.equal(parameter, before[name])}
    assert unmoved == {name for name in before if name.startswith(("conv1.", "layer2."))}


def test_offline_shuffles_everything_the_same_way_whatever_the_order(scenario):
    streams = [
        Offline().arrange(s, np.empty(0, int), np.random.default_rng(0).permutation)
        for s in (scenario.experiences, scenario.experiences[::-1])
    ]
    [forward], [backward] = streams
    assert forward.tolist() == backward.tolist() != sorted(forward)
    assert sorted(forward) == sorted(np.concatenate(scenario.experiences))


def test_a_plugin_that_replaces_the_loader_is_trained_on_its_batches(scenario):
    class Groups(Strategy):
        def before_training(self, trainer, **kwargs):
            self.seen = [set() for _ in trainer.stream_rows]

        def before_forward(self, trainer, **kwargs):
            self.seen[trainer.position.experience].update(group_of[image.numpy().tobytes()] for image in trainer.mb_x)

    examples = scenario.examples
    group_of = {
        examples[row][0].numpy().tobytes(): examples.groups[row] for row in np.concatenate(scenario.experiences)
    }
    with pytest.warns(DeprecationWarning):
        trainer = train(scenario, ReplayPlugin(12), groups := Groups(), model=small_network().float())
    order = [group for [group] in scenario.new_groups]
    assert groups.seen == [set(order[: count + 1]) for count in range(6)]
    assert trainer.examples_trained == sum(map(len, scenario.experiences))
