from collections import Counter
from itertools import combinations, groupby

import numpy as np
import pytest
import torch
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin
from hypothesis import given
from hypothesis import strategies as st

from colorfast.benchmarks.harness.train.testing import answers_of, logits_of
from colorfast.benchmarks.scenarios.clevr.inputs import shuffle_in_groups
from colorfast.models import SmacSettings, build_mac
from support import records, rewrite, tiny_mac_scenario


def parts(scenario):
    first = scenario.first_phase
    return {
        "first": first.rows,
        "held": first.validation,
        **dict(enumerate(scenario.experiences)),
        **scenario.test_sets,
    }


def images(scenario, rows):
    return {name.partition("/")[0] for name in scenario.examples.ids(rows)}


def small_model(scenario):
    return build_mac(SmacSettings(dim=8, steps=2), classes=28, **scenario.input_sizes)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "cogent",
            {"first": ("trainA", 27), "held": ("trainA", 3), 0: ("valB", 5), "a": ("valA", 8), "b": ("valB", 20)},
        ),
        (
            "clevr",
            {"first": ("train", 18), "held": ("train", 2), "a": ("valA", 8), "b": ("valB", 25), "clevr": ("val", 6)},
        ),
        (
            "clevr-to-cogent",
            {"first": ("train", 18), "held": ("train", 2), 0: ("valB", 5)}
            | {"a": ("valA", 8), "b": ("valB", 20), "clevr": ("val", 6)},
        ),
    ],
)
def test_the_parts_are_the_protocols_and_share_no_image(solids, name, expected):
    scenario = tiny_mac_scenario(solids, name)
    found = {part: images(scenario, rows) for part, rows in parts(scenario).items()}
    assert {part: (*{image.split("_")[1] for image in names}, len(names)) for part, names in found.items()} == expected
    assert all(len(rows) == 10 * len(found[part]) for part, rows in parts(scenario).items())
    assert not any(first & second for first, second in combinations(found.values(), 2))


def test_clevr_alone_is_tested_on_clevr_alone(solids):
    assert list(tiny_mac_scenario(solids / "clevr", "clevr").test_sets) == ["clevr"]


def test_the_authors_split_shares_images_but_not_questions(solids):
    scenario = tiny_mac_scenario(solids, split_by="question")
    [tuned], tested = scenario.experiences, scenario.test_sets["b"]
    assert (len(tuned), len(set(tuned) | set(tested))) == (50, 250)
    assert len(images(scenario, tuned) & images(scenario, tested)) > 15


@pytest.mark.parametrize("name", ["cogent", "clevr", "clevr-to-cogent"])
def test_validation_touches_no_test_question_and_no_trained_one(solids, name):
    tested = np.concatenate(list(tiny_mac_scenario(solids, name).test_sets.values()))
    scenario = tiny_mac_scenario(solids, name, evaluate_on="validation")
    validated = np.concatenate(list(scenario.test_sets.values()))
    trained = np.concatenate([scenario.first_phase.rows, *scenario.experiences])
    assert len(validated) and not set(validated) & set(trained) and not set(tested) & {*validated, *trained}


def test_the_seed_moves_the_order_and_not_the_split(solids):
    first, second = (parts(tiny_mac_scenario(solids, seed=seed)) for seed in (0, 1))
    assert all(sorted(first[part]) == sorted(second[part]) for part in first)
    assert first["first"].tolist() != second["first"].tolist() and first[0].tolist() != second[0].tolist()


@given(st.lists(st.integers(0, 5), min_size=1, max_size=60), st.integers(1, 12), st.integers(0, 99))
def test_grouping_is_a_permutation_with_each_image_in_few_runs(image_of, size, seed):
    order = shuffle_in_groups(np.array(image_of), size, np.random.default_rng(seed))
    assert sorted(order) == list(range(len(image_of)))
    runs = Counter(image for image, _ in groupby(np.array(image_of)[order]))
    assert all(runs[image] <= -(-count // size) for image, count in Counter(image_of).items())


def test_groups_of_one_are_a_uniform_shuffle():
    random = np.random.default_rng(0)
    orders = Counter(tuple(shuffle_in_groups(np.array([0, 0, 1]), 1, random)) for _ in range(3000))
    assert len(orders) == 6 and all(420 < count < 580 for count in orders.values())


def test_only_the_first_phase_is_grouped(solids):
    scenario = tiny_mac_scenario(solids, image_group=10)
    runs = [
        len(list(groupby(scenario.examples.images[rows])))
        for rows in (scenario.first_phase.rows, *scenario.experiences)
    ]
    assert runs[0] == 27 and runs[1] > 30


def test_evaluation_computes_each_image_once(solids, monkeypatch):
    scenario, stems = tiny_mac_scenario(solids), []
    model = small_model(scenario)
    model.input.stem.register_forward_pre_hook(lambda module, inputs: stems.append(len(inputs[0])))
    rows = scenario.test_sets["b"]
    predicted = answers_of(logits_of(model.eval(), scenario.examples, rows, 32, torch.device("cpu")))
    assert sum(stems) == 20 and max(stems) <= 4
    assert predicted.tolist() == [model.eval()(scenario.examples[row][0]).argmax().item() for row in rows]


def test_novel_pairs_agree_with_the_objects_that_the_official_generator_selected(real_samples, tmp_path):
    [generated] = (real_samples / "clevr-extra").glob("*generator*")
    folder = real_samples / "CLEVR_CoGenT_v1.0"
    scenario = tiny_mac_scenario(folder)
    scenes = {
        s["image_filename"]: s["objects"] for split in ("trainA", "valB") for s in records(folder, split, "scenes")
    }
    seen = {(o["shape"], o["color"]) for image in images(scenario, scenario.first_phase.rows) for o in scenes[image]}
    codes, names = scenario.examples.facets["pairs"]
    rows = np.arange(len(scenario.examples))
    ours = dict(zip(scenario.examples.ids(rows), np.array(names)[codes], strict=True))

    (tmp_path / "CLEVR_valB_questions.json").write_bytes(generated.read_bytes())
    expected = {}
    for record in records(tmp_path, "valB"):
        program, objects = record["program"], scenes[record["image_filename"]]
        picked = [program[s["inputs"][0]]["_output"] for s in program if s["type"] in ("unique", "count", "exist")]
        pairs = {(objects[i]["shape"], objects[i]["color"]) for indices in picked for i in indices}
        expected[f"{record['image_filename']}/{record['question_index']}"] = "seen" if pairs <= seen else "novel"
    assert set(expected.values()) == {"seen", "novel"} and expected.items() <= ours.items()


def test_pairs_are_novel_only_in_b_and_unknown_without_scenes(solids, cogent_copy):
    def novelty(data, part):
        scenario = tiny_mac_scenario(data)
        codes, names = scenario.examples.facets["pairs"]
        return {names[code] for code in codes[parts(scenario)[part]]}

    assert (novelty(solids, "first"), novelty(solids, "b")) == ({"seen"}, {"seen", "novel"})
    rewrite(cogent_copy, "trainA", lambda scenes: scenes[:20], "scenes")
    assert novelty(cogent_copy, "b") == {"seen", "unknown"}
    (cogent_copy / "scenes/CLEVR_valB_scenes.json").unlink()
    assert novelty(cogent_copy, "b") == {"unknown"}


def test_the_question_only_baseline_learns_from_words_of_the_first_phase(cogent_copy):
    def answer_by_last_word(answers):
        return lambda found: [r | {"answer": answers[r["question"].endswith("there?")]} for r in found]

    rewrite(cogent_copy, "trainA", answer_by_last_word(["red", "3"]))
    rewrite(cogent_copy, "valA", answer_by_last_word(["red", "3"]))
    rewrite(cogent_copy, "valB", answer_by_last_word(["blue", "4"]))
    scenario = tiny_mac_scenario(cogent_copy)
    answer, labels = scenario.blind_baselines["question only"], scenario.examples.labels
    assert [(answer(rows) == labels[rows]).mean() for rows in scenario.test_sets.values()] == [1, 0]


def test_standardising_uses_the_first_phase_alone(solids):
    scenario = tiny_mac_scenario(solids, standardise=True)
    features = scenario.examples.inputs(scenario.first_phase.rows, torch.device("cpu")).features
    assert features.mean(dim=(0, 2, 3)).abs().max() < 1e-3 and 0.9 < features.std(dim=(0, 2, 3)).max() < 1.01


def test_a_stock_avalanche_strategy_trains_and_tests(solids):
    scenario = tiny_mac_scenario(solids)
    model, benchmark = small_model(scenario), scenario.benchmark
    before = model.read.mix.weight.clone()
    with pytest.warns(UserWarning, match="No loggers"):
        stock = Naive(
            model=model,
            optimizer=torch.optim.Adam(model.parameters()),
            train_mb_size=32,
            eval_mb_size=7,
            evaluator=EvaluationPlugin(accuracy_metrics(stream=True)),
        )
    stock.train(benchmark.train_stream)
    [accuracy] = stock.eval(benchmark.a_stream).values()
    rows = scenario.test_sets["a"]
    assert [len(experience.dataset) for experience in benchmark.train_stream] == [270, 50]
    assert not torch.equal(before, model.read.mix.weight)
    right = (
        answers_of(logits_of(model.eval(), scenario.examples, rows, 64, torch.device("cpu")))
        == scenario.examples.labels[rows]
    )
    assert accuracy == pytest.approx(right.mean())
