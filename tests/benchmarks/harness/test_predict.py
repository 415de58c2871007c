"""Using a finished run's model: `predict`, `evaluate` and `load_model`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import colorfast
from colorfast.cli import main
from colorfast.errors import UserError
from support import (
    assert_answers_as_recorded,
    in_notebook,
    quick_run,
    records,
    rewrite,
    strategy_source,
    tiny_mac_run,
    write_strategy,
)

pytestmark = pytest.mark.usefixtures("project")

SHIFTED = """
def before_training(self, trainer):
    self.shift = torch.randn(25)
    trainer.last_layer.register_forward_hook(lambda layer, inputs, output: output + self.shift)
def tested_model(self, model):
    return nn.Sequential(model, Scale())
"""
SCALE = "class Scale(nn.Module):\n    def forward(self, logits): return FACTOR * logits\nFACTOR = -2"
COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200), "grey": (99, 99, 99)}


def write_classes(folder, names, seed):
    random = np.random.default_rng(seed)
    for name in names:
        Path(folder, name).mkdir(parents=True)
        for number in range(10):
            pixels = random.integers(50, size=(12, 9, 3)) + COLOURS[name.lower()]
            Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{name}/{number}.png")


@pytest.fixture
def classes_run():
    write_classes("train", ["red", "green", "blue"], 0)
    settings = {"lr": 0.01, "epochs": 3, "order": "shuffled", "eval_points": 1}
    return colorfast.run("classes", "er", model="mlp", data="train", settings=settings, progress=False, report=False)


def test_a_users_model_answers_as_tested_after_their_file_is_gone(world):
    run = quick_run(world, write_strategy(SHIFTED, "lab/own.py", top=SCALE))
    shutil.rmtree("lab")
    assert_answers_as_recorded(run, world)
    assert (run.folder / "source/own.py").is_file()


def test_a_notebooks_model_answers_as_tested(world):
    assert_answers_as_recorded(quick_run(world, in_notebook(strategy_source(SHIFTED, SCALE))), world)


def test_a_model_that_depends_on_a_changed_global_is_refused(world):
    body = f"{SHIFTED}def after_update(self, trainer):\n    global FACTOR\n    FACTOR = 3"
    with pytest.raises(UserError, match="does not answer as it did"):
        colorfast.load_model(quick_run(world, write_strategy(body, top=SCALE)))


def test_someone_elses_code_runs_only_on_trust(world, monkeypatch):
    run = quick_run(world, write_strategy("pass", top="open('was_run', 'w').close()"))
    Path("was_run").unlink()
    monkeypatch.setenv("COLORFAST_HOME", "other home")
    colorfast.list_runs("runs"), colorfast.results("runs")
    with pytest.raises(UserError, match="--trust"):
        colorfast.load_model(run.folder)
    assert not Path("was_run").exists()
    assert colorfast.load_model(run.folder, trust=True)(torch.rand(2, 3, 16, 16)).shape == (2, 25)


def test_other_data_is_tested_whole_by_the_labels_names_and_without_the_training_images(classes_run):
    write_classes("new", ["Red", "grey"], 1)
    shutil.copytree("train/blue", "new/blue")
    evaluation = colorfast.evaluate(classes_run, data="new", progress=False)
    untrained_blue = 10 - classes_run.result["sizes"]["train"] // 3
    assert evaluation.sizes == {"test": 20 + untrained_blue}
    assert evaluation.metrics["test"] == pytest.approx((10 + untrained_blue) / (20 + untrained_blue))
    assert [note.split()[0] for note in evaluation.notes] == [str(10 - untrained_blue), "10"]


def test_the_commands(classes_run):
    write_classes("new", ["green"], 1)
    folder = str(classes_run.folder)
    done = CliRunner().invoke(main, ["predict", folder, "new", "train/red/0.png", "--top=2", "--out=answers.csv"])
    assert done.exit_code == 0 and "new/green/9.png" in done.output
    assert pd.read_csv("answers.csv")["predicted"][::2].tolist() == [*["green"] * 10, "red"]
    done = CliRunner().invoke(main, ["evaluate", folder])
    assert ["test", "100.0", "6"] in map(str.split, done.output.splitlines())

    Path("text.png").write_text("no image")
    for arguments, message in [
        (["predict", folder, "text.png"], "not an image"),
        (["predict", folder, "none.png"], "does not exist"),
        (["predict", folder, "new", "--question=Why?"], "Leave out --question"),
        (["predict", folder, "new", "--box=1,2"], "box cannot be"),
        (["predict", "new", "new"], "has no result.json"),
        (["evaluate", folder, "--set=lr=1"], "Unknown setting"),
    ]:
        done = CliRunner().invoke(main, arguments)
        assert isinstance(done.exception, SystemExit) and message in done.stderr
    shutil.copy("new/green/0.png", "train/red/new.png")
    with pytest.raises(UserError, match="has changed since the run"):
        colorfast.evaluate(classes_run, progress=False)


def test_on_other_gqa_data_seen_and_novel_mean_what_they_did_in_training(world, tmp_path):
    run = quick_run(world, "naive", novel_objects=3)
    other = shutil.copytree(world, tmp_path / "other")
    graphs = json.loads((other / "train_sceneGraphs.json").read_bytes())
    (other / "train_sceneGraphs.json").write_text(json.dumps(dict(list(graphs.items())[:3])))
    found = colorfast.evaluate(run, data=other, progress=False).predictions.set_index("example")
    recorded = run.predictions.set_index("example")
    assert (
        found.loc[recorded.index, ["test_set", "predicted"]].values.tolist()
        == recorded[["test_set", "predicted"]].values.tolist()
    )


def test_on_other_questions_the_words_and_the_scaling_are_those_of_training(solids, cogent_copy):
    run = tiny_mac_run(solids, "runs", "naive", standardise=True)
    rewrite(cogent_copy, "trainA", lambda found: [r | {"question": "aardvark " + r["question"]} for r in found[:50]])
    evaluation = colorfast.evaluate(run, data=cogent_copy, progress=False)
    np.testing.assert_allclose(evaluation.logits, run.logits, atol=1e-5)
    assert len(records(cogent_copy, "trainA")) == 50
