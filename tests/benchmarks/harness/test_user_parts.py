"""Scenarios and models as users bring them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import colorfast
from colorfast.errors import UserError
from support import QUICK, in_notebook, interrupted_and_resumed, same_files, weights_of

PARTS = '''
import numpy as np, torch
from avalanche.benchmarks import nc_benchmark, ni_benchmark
from avalanche.benchmarks.utils import as_classification_dataset
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.transforms import v2
import colorfast

def stripes(count, seed):
    """The label is the row that is bright."""
    labels = torch.arange(count) % 4
    images = torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(seed)) / 2
    images[torch.arange(count), 0, 2 * labels] += 0.5
    dataset = TensorDataset(images, labels)
    dataset.targets = labels.tolist()
    return dataset

def by_class(seed, experiences: int = 2, task_labels: bool = False):
    """Stripes, two classes at a time."""
    return nc_benchmark(stripes(64, 0), stripes(32, 1), experiences, task_labels=task_labels, seed=seed,
                        class_ids_from_zero_in_each_exp=task_labels)

def by_instance():
    return ni_benchmark(stripes(64, 0), stripes(32, 1), 2, train_transform=v2.RandomHorizontalFlip())

class Stripes(colorfast.Scenario):
    """Which row is bright?"""
    leak: bool = False
    def load(self, request):
        images, labels = stripes(96, 0).tensors
        examples = colorfast.Examples.from_arrays(images, labels, label_names=["top", "<upper>", "lower", "bottom"])
        train = np.arange(65 if self.leak else 64)
        experiences = [train[labels[train] < 2], train[labels[train] >= 2]]
        return colorfast.ScenarioData(examples=examples, experiences=experiences, test_sets={"test": np.arange(64, 96)})

class Net(nn.Module):
    def __init__(self, classes, input_shape, width: int = 16):
        super().__init__()
        self.hidden, self.head = nn.Linear(int(np.prod(input_shape)), width), nn.Linear(width, classes)
    def forward(self, x):
        assert 0 <= x.min() and x.max() <= 1
        return self.head(self.hidden(x.view(len(x), -1)).relu())

def growing():
    from avalanche.models import IncrementalClassifier
    return nn.Sequential(nn.Flatten(), IncrementalClassifier(64))

def one_head_per_task():
    from avalanche.models import MTSimpleMLP
    return MTSimpleMLP(64, 16)

def online():
    from avalanche.benchmarks import CLScenario, split_online_stream
    benchmark = by_class(0)
    return CLScenario([split_online_stream(benchmark.train_stream, 5), benchmark.test_stream])

def in_double_precision():
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import AvalancheDataset
    train, test = (TensorDataset(x.double(), y) for x, y in (stripes(64, 0).tensors, stripes(32, 1).tensors))
    return benchmark_from_datasets(train=[AvalancheDataset([train])], test=[AvalancheDataset([test])])

def normalised(classes):
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, classes))

def too_wide():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
'''
SGD = {"optimizer": "sgd", "lr": 0.3, "batch_size": 4, "eval_points": 2}


@pytest.fixture(autouse=True)
def parts(project):
    Path("parts.py").write_text(PARTS)


def run(scenario, strategy="naive", model="parts.py:Net", out="runs", seed=0, **settings):
    options = {"model": model, "out": out, "seed": seed, "device": "cpu", "progress": False, "report": False}
    return colorfast.run(scenario, strategy, settings=SGD | settings, **options)


def test_a_users_scenario_and_model_train_as_in_a_plain_loop():
    finished = run("parts.py:Stripes", width=8)
    first = load_file(run("parts.py:Stripes", width=8, lr=1e-30).folder / "weights.safetensors")
    model = in_notebook(PARTS, "Net")(4, (1, 8, 8), 8)
    model.load_state_dict(first)
    images, labels = in_notebook(PARTS, "stripes")(96, 0).tensors
    optimizer = torch.optim.SGD(model.parameters(), 0.3)
    for batch in labels[:64].ge(2).argsort(stable=True).split(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    torch.testing.assert_close(load_file(finished.folder / "weights.safetensors"), dict(model.state_dict()))
    assert finished.metrics["test"] == (model(images[64:]).argmax(1) == labels[64:]).float().mean()
    page = colorfast.report([finished.folder], "report.html").read_text()
    assert "Which row is bright?" in page and "<upper>" not in page


@pytest.mark.parametrize("scenario", ["by_class", "by_instance", "Stripes"])
def test_any_scenario_resumes_with_replay_and_augmentation(monkeypatch, scenario):
    def attempt(out):
        return run(f"parts.py:{scenario}", "er", out=out, augment="crop", schedule="cosine", momentum=0.5)

    whole = attempt("whole")
    assert same_files(whole, interrupted_and_resumed(monkeypatch, lambda: attempt("parts"), [2, 9]))
    assert len(whole.curves) == 3


def test_a_benchmark_shows_forgetting_and_its_seeds_share_a_row():
    options = {"model": "parts.py:Net", "seeds": 2, "workers": 1, "progress": False}
    done = colorfast.sweep("parts.py:by_class", ["naive", "er"], settings=SGD | {"epochs": 4}, **options)
    table = colorfast.results("runs")
    assert not done.failures and table["comparison"].nunique() == 1 and table["label"].nunique() == 2
    forgetting = table.query("metric == 'forgetting'").groupby("strategy")["value"].mean()
    assert forgetting["naive"] > 0.8 and forgetting["er"] < 0.3


def test_every_way_of_giving_the_parts_trains_the_same_weights(project, monkeypatch):
    Path("lab-1.dist-info").mkdir()
    Path("lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    points = "[colorfast.scenarios]\nstripes = parts:by_class\n[colorfast.models]\nnet = parts:Net\n"
    Path("lab-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(project)
    make, net = (in_notebook(PARTS, name) for name in ("by_class", "Net"))
    ways = [("parts.py:by_class", "parts.py:Net"), ("parts:by_class", "parts:Net"), ("stripes", "net"), (make, net)]
    runs = [run(scenario, model=model) for scenario, model in ways]
    assert len(set(map(weights_of, runs))) == 1 and runs[0].folder == runs[1].folder


def test_objects_are_copied_and_count_by_their_content():
    benchmark, model = in_notebook(PARTS, "by_class")(0), in_notebook(PARTS, "Net")(4, (1, 8, 8))
    first = run(benchmark, model=model)
    assert run(benchmark, model=model).folder == first.folder
    model.head.bias.data += torch.arange(4)
    assert weights_of(run(benchmark, model=model)) != weights_of(first)
    assert run(in_notebook(PARTS, "by_class")(0, experiences=4), model=model).result["sizes"]["experiences"] == 4


@pytest.mark.parametrize(("old", "new"), [("+= 0.5", "+= 0.4"), (".relu()", ".tanh()")])
def test_an_edit_to_the_scenario_or_the_model_makes_a_new_run(old, new):
    first = run("parts.py:by_class")
    Path("parts.py").write_text(PARTS.replace(old, new))
    assert weights_of(run("parts.py:by_class")) != weights_of(first)


def test_a_users_model_starts_from_a_runs_own_weights():
    first = run("parts.py:Stripes")
    assert weights_of(run("parts.py:Stripes", seed=1, lr=1e-30, weights=first.folder)) == weights_of(first)


def test_avalanches_growing_and_multi_head_models_work():
    assert run("parts.py:by_class", "er", "parts.py:growing", epochs=3).metrics["test"] > 0.9
    by_task = run("parts.py:by_class", "naive", "parts.py:one_head_per_task", task_labels=True, epochs=9)
    assert by_task.metrics["test"] > 0.9 and "task identity" in by_task.result["privileges"]


def test_a_users_model_and_a_vit_run_on_a_built_in_scenario(world):
    options = {"data": world, "device": "cpu", "progress": False, "report": False}
    for model, size in (("parts.py:Net", 16), ("test_vit", 32)):
        done = colorfast.run("gqa-nonstationary", "agem", model=model, settings=QUICK | {"image_size": size}, **options)
        assert np.isfinite(done.logits).all() and done.logits.shape[1] == 25


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("Stripes", {"leak": True}, "also trained on, such as row 64"),
        ("Stripes", {"model": "parts.py:too_wide"}, r"must return logits \[4, 4\]"),
        ("Stripes", {"model": "parts.py:Stripes"}, "is not a model"),
        ("Stripes", {"model": "torchvision.models:resnet18"}, r"inputs, which are \[4, 1, 8, 8\]"),
        ("Stripes", {"model": "smac"}, "takes questions"),
        ("Net", {}, "is not a scenario"),
        ("too_wide", {}, "Return a ScenarioData or an Avalanche benchmark"),
        ("by_class", {"experiences": "many"}, "experiences cannot be"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_run(scenario, options, message):
    with pytest.raises(UserError, match=message):
        run(f"parts.py:{scenario}", **options)
    assert not list(Path().glob("runs/*"))


def test_a_copy_of_a_layer_is_not_taken_for_stored_images(world):
    options = {"model": "parts.py:Net", "data": world, "settings": QUICK, "progress": False, "report": False}
    assert colorfast.run("gqa-nonstationary", "ema", **options).result["privileges"] == []


@pytest.mark.parametrize(("scenario", "experiences"), [("online", 14), ("in_double_precision", 1)])
def test_other_kinds_of_benchmark(scenario, experiences):
    done = run(f"parts.py:{scenario}", "er", updates_per_batch=3)
    assert done.result["sizes"] == {"train": 64, "experiences": experiences, "test": 32} and done.headline > 0.9


def test_batch_norm_skips_the_statistics_of_a_lone_example():
    done = run("parts.py:Stripes", model="parts.py:normalised", batch_size=31)  # batches of 31, 1, 31 and 1
    assert load_file(done.folder / "weights.safetensors")["1.num_batches_tracked"] == 2
