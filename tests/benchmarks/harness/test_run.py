import json
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

import colorfast
from colorfast.benchmarks.scenarios.calibration import area_under
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.metrics import stream_metrics
from colorfast.errors import UserError
from colorfast.models import ClassifierSettings, build_classifier
from reference import plain_training
from support import (
    TINY,
    TINY_MODEL,
    assert_answers_as_recorded,
    box,
    interrupted_and_resumed,
    same_files,
    tiny_run,
    tiny_scenario,
    write_gqa,
)


def weights(run):
    return load_file(run.folder / "weights.safetensors")


def untrained_model():
    return build_classifier(
        TINY_MODEL, classes=25, settings=ClassifierSettings(weights="random", batch_norm="update"), fast=True
    )


@pytest.fixture(scope="module")
def er_run(world, tmp_path_factory):
    return tiny_run(world, tmp_path_factory.mktemp("runs"), "er", memory=7)


def test_the_record(er_run, world):
    scenario, result = tiny_scenario(world), er_run.result
    train = sum(map(len, scenario.experiences))
    files = {"result.json", "counts.csv", "predictions.csv", "weights.safetensors", "strategy.pt", "examples.json"}
    assert {path.name for path in er_run.folder.iterdir()} == files | {
        "logits.npy",
        "calibrated.csv",
        "model.pt",
        "config.toml",
        "progress.csv",
    }
    assert (result["format"], result["data"]["name"], result["privileges"]) == (2, "builtin", ["stored examples"])
    assert result["settings"].items() >= (TINY | {"memory": 7, "image_size": 32, "batch_norm": "update"}).items()
    assert result["sizes"] == {"train": train, "experiences": 6} | {k: len(v) for k, v in scenario.test_sets.items()}
    assert (result["cost"]["train_examples"], result["cost"]["memory_bytes"]) == (train, 7 * (3 * 32 * 32 + 1))
    from_counts = stream_metrics(pd.read_csv(er_run.folder / "counts.csv"), result["test_sets"])
    assert result["metrics"] == from_counts | {"calibrated_area": pytest.approx(area_under(er_run.calibrated_curve))}
    assert [name for name, value in result["metrics"].items() if value is None] == ["stability_gap"]
    late = er_run.curves.index - np.arange(4) * train / 3
    assert ((late >= 0) & (late < TINY["batch_size"])).all()


def test_the_reported_accuracy_is_that_of_the_saved_weights(er_run, world):
    scenario, model = tiny_scenario(world), untrained_model().eval()
    model.load_state_dict(weights(er_run))
    for name, rows in scenario.test_sets.items():
        right = [model(x[None]).argmax().item() == y for x, y in map(scenario.examples.__getitem__, rows)]
        assert er_run.metrics[name] == pytest.approx(np.mean(right))
        saved = er_run.predictions.query("test_set == @name")
        assert (saved["label"] == saved["predicted"]).tolist() == right


def test_a_run_equals_a_plain_loop_that_is_tested_after_every_object(world, tmp_path):
    run = tiny_run(world, tmp_path, "agem", memory=7, batch_norm="frozen", eval_points=1)
    scenario, model = tiny_scenario(world), untrained_model()
    examples, seen = scenario.examples, scenario.test_sets["seen"]
    stream = [[examples[row] for row in rows] for rows in scenario.experiences]
    options = {"lr": 1e-3, "batch_size": 4, "memory_size": 7, "seed": 0, "mean": model.mean, "std": model.std}

    matrix = []  # [objects learned, object]
    for learned in range(7):
        copy = deepcopy(model)
        plain_training.train(copy.network, stream[:learned], "agem", frozen=True, **options)
        right = np.array([copy.eval()(x[None]).argmax().item() == y for x, y in map(examples.__getitem__, seen)])
        matrix.append([right[examples.groups[seen] == group].mean() for [group] in scenario.new_groups])

    torch.testing.assert_close(weights(run), dict(copy.state_dict()), rtol=0, atol=1e-4)
    changes = [matrix[6][j] - matrix[j + 1][j] for j in range(5)]
    assert any(changes)
    assert run.metrics["bwt"] == pytest.approx(np.mean(changes))
    assert run.metrics["forgetting"] == pytest.approx(-np.mean(np.minimum(changes, 0)))
    assert run.metrics["fwt"] == pytest.approx(np.mean([matrix[j][j] - matrix[0][j] for j in range(1, 6)]))


def test_an_object_counts_as_arrived_from_its_first_step(er_run, world):
    scenario = tiny_scenario(world)
    stream = scenario.examples.groups[np.concatenate(scenario.experiences)]
    for row in er_run.counts.itertuples():
        assert row.arrived == (scenario.examples.group_names.index(row.group) in stream[: row.position])


def test_blind_baselines_on_a_hand_worked_case(tmp_path):
    train = {"1": [box("car", "red")] * 3 + [box("car", "blue")] + [box("sky", "blue")] * 3 + [box("hat", "red")]}
    val = {"2": [box("car", "red")] * 2 + [box("car", "blue"), box("sky", "blue"), box("sky", "blue")]}
    val["3"] = [box("sky", "red"), box("hat", "blue"), box("hat", "red"), box("hat", "red"), box("hat", "red")]
    result = tiny_run(write_gqa(tmp_path / "gqa", train, val), tmp_path, objects=2, image_size=16).result
    scores = {name: [own[s] for s in result["test_sets"]] for name, own in result["baselines"].items()}
    assert scores == {"commonest colour": [3 / 5, 0, 1 / 4], "commonest colour per object": [4 / 5, 0, 1 / 4]}


@pytest.mark.parametrize("strategy", ["naive", "er", "agem"])
def test_evaluation_does_not_change_the_result(world, tmp_path, strategy):
    rare, often = (tiny_run(world, tmp_path, strategy, eval_points=points) for points in (1, 1000))
    torch.testing.assert_close(weights(rare), weights(often), rtol=0, atol=0)
    assert len(rare.curves) == 2 < len(often.curves)
    # Anytime accuracy and the best and worst accuracies are taken over the evaluation points, by definition.
    for name in rare.metrics.keys() - {"anytime", "forgetting", "worst_case"}:
        assert rare.metrics[name] == often.metrics[name]


@pytest.mark.parametrize("strategy", ["naive", "finetune", "er", "agem", "offline"])
def test_every_strategy_trains_on_the_stream_and_nothing_else(world, tmp_path, strategy, monkeypatch):
    fetched, batch = set(), Examples.batch  # only training asks for labelled batches
    monkeypatch.setattr(Examples, "batch", lambda self, rows, device: fetched.update(rows) or batch(self, rows, device))
    result = (run := tiny_run(world, tmp_path, strategy)).result
    assert_answers_as_recorded(run, world)
    assert fetched == set(np.concatenate(tiny_scenario(world).experiences))
    passes = {"finetune": 3, "offline": 5}.get(strategy, 1)
    assert result["cost"]["train_examples"] == passes * len(fetched)
    assert ("several passes" in result["privileges"]) == (passes > 1)
    assert (result["metrics"]["forgetting"] is None) == (strategy == "offline")


@pytest.mark.parametrize(
    ("strategy", "stops"), [("er", [1, 6]), ("agem", [9]), ("finetune", [7, 22]), ("offline", [30])]
)
def test_a_resumed_run_equals_an_uninterrupted_one(world, tmp_path, monkeypatch, strategy, stops):
    whole = tiny_run(world, tmp_path / "whole", strategy)
    resumed = interrupted_and_resumed(monkeypatch, lambda: tiny_run(world, tmp_path / "stopped", strategy), stops)
    assert same_files(resumed, whole) and not (resumed.folder / "checkpoint.pt").exists()


def test_a_finished_run_is_returned_and_any_change_makes_a_new_one(er_run, world):
    out, stamp = er_run.folder.parent, (er_run.folder / "result.json").stat().st_mtime_ns
    assert tiny_run(world, out, "er", memory="7", lr=".001") == er_run
    assert (er_run.folder / "result.json").stat().st_mtime_ns == stamp
    others = [tiny_run(world, out, "er", memory=8), tiny_run(world, out, "er", memory=7, seed=1)]
    assert len({run.folder for run in [er_run, *others]}) == 3


def test_a_second_process_is_turned_away(er_run, world, tmp_path):
    (tmp_path / er_run.folder.name).mkdir()
    with FileLock(tmp_path / er_run.folder.name / "lock"), pytest.raises(UserError, match="Another process"):
        tiny_run(world, tmp_path, "er", memory=7)


def test_validation_runs_test_on_train_file_images_only(world, tmp_path):
    run = tiny_run(world, tmp_path, evaluate_on="validation", validation=0.3)
    assert run.result["evaluated_on"] == "validation"
    images = set(run.predictions["example"].str.partition("/")[0])
    assert images <= json.loads((world / "train_sceneGraphs.json").read_text()).keys()


def test_an_empty_test_set_scores_null(world, tmp_path):
    result = tiny_run(world, tmp_path, novel_objects=0).result
    assert (result["metrics"]["novel_object"], result["sizes"]["novel_object"]) == (None, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenario": "gqa"}, "Unknown scenario 'gqa'"),
        ({"strategy": "a-gem"}, "Did you mean 'agem'"),
        ({"model": "resnet-34"}, "Did you mean 'resnet34'"),
        ({"model": "resnet34.nope"}, "Unknown model"),
        ({"model": "vit_tiny_patch16_224", "settings": {"weights": "random", "image_size": 8}}, "cannot take images"),
        ({"device": "cuda:99"}, "not available"),
        ({"seed": -1}, "seed cannot be"),
        ({"settings": {"memory": 5}}, "Unknown setting 'memory'"),
        ({"settings": {"batchsize": 5}}, "Did you mean 'batch_size'"),
        ({"settings": {"min_box_size": 999}}, "Lower min_box_size"),
        ({"settings": {"evaluate_on": "validation", "validation": 0}}, "sets are empty"),
        ({"strategy": "finetune", "settings": {"epochs": 2}}, "finetune_epochs"),
        ({"strategy": "finetune", "settings": {"frozen": "layer9"}}, "Unknown layer 'layer9'"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_run(world, tmp_path, options, message):
    defaults = {"scenario": "gqa-nonstationary", "strategy": "naive", "model": TINY_MODEL, "progress": False}
    options = defaults | options | {"settings": TINY | options.get("settings", {})}
    with pytest.raises(UserError, match=message):
        colorfast.run(**options, data=world, out=tmp_path)
    assert not list(tmp_path.iterdir())
