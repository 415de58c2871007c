from collections import Counter
from math import log

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, one_hot

from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.models.pooled_features import PooledFeatures
from colorfast.strategies import EMA, ER, LoRe, Strategy
from colorfast.strategies._adviser import Adviser
from support import train


def test_the_loss_is_offset_by_the_labels_that_each_example_arrived_with(scenario):
    stream, labels = np.concatenate(scenario.experiences).tolist(), scenario.examples.labels
    strategy = LoRe(memory=9, lore_tau=0.7, lore_window=6, lore_smoothing=2.0)
    batch_end, met, masked = {}, set(), []

    class Check(Strategy):
        def before_backward(self, trainer, **kwargs):
            now, new = trainer.examples_trained + len(trainer.mb_rows), trainer.mb_rows.tolist()
            batch_end.update(dict.fromkeys(new, now))
            met.update((labels[first], labels[second]) for first in new for second in new)
            so_far, offsets = Counter(labels[stream[:now]]), []
            for row in [*new, *strategy.replayed.tolist()]:
                near = Counter(labels[other] for other in stream[: batch_end[row]][-6:] if other != row)
                overall = [(so_far[c] + 1) / (now + 25) for c in range(25)]
                ratio = [0.7 * log((near[c] + 2 * p) / (near.total() + 2) / p) for c, p in enumerate(overall)]
                is_kept = [row in new or (labels[row], c) in met for c in range(25)]
                offsets.append([ratio[c if is_kept[c] else labels[row]] for c in range(25)])
                masked.append(not all(is_kept))
            expected = cross_entropy(trainer.mb_output + torch.tensor(offsets), trainer.mb_y)
            assert trainer.loss.item() == pytest.approx(expected.item(), rel=1e-5)

    train(scenario, strategy, Check())
    assert any(masked)


def test_without_its_two_parts_it_is_er_with_ema(scenario):
    ours, plain = train(scenario, LoRe(lore_tau=0, adviser=False)), train(scenario, ER(), EMA())
    torch.testing.assert_close(ours.tested_model().state_dict(), plain.tested_model().state_dict())


def test_it_recombines_where_replay_learns_the_objects_usual_labels():
    """An input shows its object clearly, and its label with noise. Object n never has label n in training."""
    random, count = np.random.default_rng(0), 6000
    objects, labels = np.sort(random.integers(4, size=count)), random.integers(4, size=count)
    x = np.hstack([np.eye(4)[objects], np.eye(4)[labels] + random.normal(0, 0.6, (count, 4))]).astype(np.float32)
    experiences = [np.flatnonzero((objects == n) & (labels != n)) for n in range(4)]
    data = ScenarioData(examples=Examples.from_arrays(x, labels), experiences=experiences, test_sets={})
    novel = objects == labels

    def accuracy(*plugins):
        torch.manual_seed(0)
        model = train(data, *plugins, model=nn.Linear(8, 4), optimizer="sgd", lr=1.0, batch_size=32).tested_model()
        return (model(torch.from_numpy(x[novel])).argmax(1).numpy() == labels[novel]).mean()

    assert accuracy(LoRe(memory=2000)) > accuracy(ER(memory=2000), EMA()) + 0.1


def test_pooled_features_approach_a_gaussian_kernel_of_whitened_values():
    torch.manual_seed(0)
    sample = torch.randn(50, 1, 16, 16, dtype=torch.float64) * 3
    values = torch.tensor([0.0, 1.0, 4.0], dtype=torch.float64)
    images = values.view(3, 1, 1, 1).expand(3, 1, 20, 20)
    features = torch.cat([PooledFeatures(sample, np.random.default_rng(seed))(images) for seed in range(40)], dim=1)
    expected = (-0.5 * (1.3 * (values - values[:, None]) / 3) ** 2).exp()
    torch.testing.assert_close(2 * features @ features.T / features.shape[1], expected, atol=0.03, rtol=0)


@pytest.mark.parametrize("is_informative", [True, False])
def test_the_adviser_gets_a_say_only_if_it_predicts_what_the_network_does_not(is_informative):
    torch.manual_seed(0)
    labels = torch.randint(2, (40, 16))
    images = 0.2 * torch.rand(40, 16, 1, 4, 4) + 0.5 * (labels if is_informative else 0 * labels)[..., None, None, None]
    logits = torch.randn(40, 16, 2) + (0 if is_informative else 2 * one_hot(labels))
    adviser = Adviser(images[0], 2, np.random.default_rng(0))
    for batch in zip(images, logits, 0 * logits, labels, strict=True):
        adviser.learn(*batch)
    blend = adviser.blended_with(nn.Identity())
    assert (blend.share, round(float(blend.bias.sum()))) == ((0.2, 9) if is_informative else (1, 0))


def test_under_a_small_budget_only_the_smallest_tensors_are_averaged():
    strategy, state = LoRe(), {name: torch.zeros(size) for name, size in (("c", 200), ("a", 10), ("b", 50))}
    for budget, averaged in ((None, "abc"), (2100e-6, "abc"), (1000e-6, "ab"), (200e-6, "a")):
        strategy.request = strategy.request._replace(settings={"budget_mb": budget})
        assert "".join(strategy.averaged(state)) == averaged


@pytest.mark.parametrize(("budget_mb", "is_advised"), [(1, False), (4, True)])
def test_the_adviser_does_not_crowd_the_examples_out_of_a_small_budget(scenario, budget_mb, is_advised):
    strategy = LoRe()
    strategy.request = strategy.request._replace(settings={"budget_mb": budget_mb})
    train(scenario, strategy)
    assert (strategy.advice is not None) == is_advised
