import json

import numpy as np
import pytest
import torch
from avalanche.benchmarks import CLScenario
from avalanche.evaluation.metrics import accuracy_metrics
from torch import nn

import colorfast
from colorfast.benchmarks.data.gqa.reader import COLOURS
from colorfast.benchmarks.studies.baselines.stock_pipeline import naive
from support import tiny_scenario


def stream(scenario):
    return np.concatenate(scenario.experiences).tolist()


def test_the_sorted_stream_has_one_object_to_an_experience_in_the_seeds_order(world):
    first, again, other = (tiny_scenario(world, seed=seed) for seed in (0, 0, 1))
    order, other_order = ([group for [group] in scenario.new_groups] for scenario in (first, other))
    assert [set(first.examples.groups[rows]) for rows in first.experiences] == [{group} for group in order]
    assert sorted(order) == list(range(6)) and order != other_order
    assert stream(first) == stream(again) and sorted(stream(first)) == sorted(stream(other))
    assert all(np.array_equal(first.test_sets[name], other.test_sets[name]) for name in first.test_sets)


def test_the_stationary_stream_is_the_same_examples_mixed(world):
    by_object, mixed = tiny_scenario(world), tiny_scenario(world, "gqa-stationary")
    assert sorted(stream(mixed)) == sorted(stream(by_object))
    assert list(map(len, mixed.experiences)) == list(map(len, by_object.experiences))
    assert all(len(set(mixed.examples.groups[rows])) > 1 for rows in mixed.experiences)


@pytest.mark.parametrize("source", ["world", "real_sample"])
def test_the_streams_agree_with_the_raw_scene_graphs(source, request):
    folder = request.getfixturevalue(source)
    graphs = {part: json.loads((folder / f"{part}_sceneGraphs.json").read_text()) for part in ("train", "val")}
    scenario = tiny_scenario(folder, objects=100, novel_objects=100)

    def raw_pairs(rows, part):
        found = set()
        for row in rows:
            image, item = scenario.examples.ids([row])[0].split("/")
            entry = graphs[part][image]["objects"][item]
            assert set(entry["attributes"]) & set(COLOURS) == {COLOURS[scenario.examples.labels[row]]}
            found.add((entry["name"], scenario.examples.labels[row]))
        return found

    trained = raw_pairs(stream(scenario), "train")
    tested = {name: raw_pairs(rows, "val") for name, rows in scenario.test_sets.items()}
    assert all(tested.values())
    assert not tested["novel_combination"] & trained
    spellings = {name + ending for name, _ in trained for ending in ("", "s")}
    assert not {name for name, _ in tested["novel_object"]} & spellings


def test_data_info_accounts_for_every_box(world):
    info = colorfast.data_info(world, progress=False)["gqa"]
    assert sum(sum(info[part].values()) for part in ("sizes", "dropped", "unused")) == 4 * 250


def test_stock_avalanche_learns_on_the_benchmark(world):
    benchmark = tiny_scenario(world, "gqa-stationary", objects=100, image_size=8).benchmark
    assert isinstance(benchmark, CLScenario)
    assert set(benchmark.streams) == {"train", "seen", "novel_combination", "novel_object"}
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 25))
    strategy = naive(model, lr=5e-3, batch_size=8, device="cpu", metrics=accuracy_metrics(stream=True))
    for _ in range(3):
        strategy.train(benchmark.train_stream)
    [accuracy] = strategy.eval(benchmark.seen_stream).values()
    labels = list(benchmark.seen_stream[0].dataset.targets)
    assert accuracy > np.bincount(labels).max() / len(labels) + 0.15
