"""Small inputs that several test files share."""

import json
import os
import signal
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from textwrap import dedent, indent

import numpy as np
import pytest
import torch
from PIL import Image
from timm.models.resnet import BasicBlock, ResNet
from torch import nn

import colorfast
from colorfast.models import Classifier
from colorfast.strategies import Trainer, TrainerSettings

ROOT = Path(__file__).resolve().parent.parent
REAL_SAMPLES = Path(os.environ.get("COLORFAST_SAMPLES", ROOT.parent / "shared/data"))

DEVICE = os.environ.get("COLORFAST_TEST_DEVICE", "cpu")  # of the whole runs that tests make

TINY_SPLIT = {"objects": 6, "novel_objects": 6}
TINY = TINY_SPLIT | {"weights": "random", "batch_size": 4, "lr": 1e-3, "eval_points": 3}
TINY_MODEL = "test_resnet"


def tiny_run(data, out, strategy="naive", scenario="gqa-nonstationary", seed=0, **settings):
    options = {"model": TINY_MODEL, "data": data, "seed": seed, "device": DEVICE, "out": out, "progress": False}
    return colorfast.run(scenario, strategy, report=False, settings=TINY | settings, **options)


def tiny_scenario(data, name="gqa-nonstationary", seed=0, **settings):
    return colorfast.build_scenario(name, data=data, seed=seed, settings=TINY_SPLIT | settings, progress=False)


def small_network():
    torch.manual_seed(0)
    return ResNet(BasicBlock, (1, 1, 1, 1), channels=(8, 8, 16, 16), num_classes=25, zero_init_last=False).double()


def train(scenario, *plugins, network=None, model=None, frozen=True, device="cpu", **settings):
    """In float64, where Adam does not magnify rounding into visible differences."""
    examples, given = scenario.examples, model is not None
    trainer = Trainer(
        model=model if given else Classifier(network or small_network(), frozen_statistics=frozen),
        examples=examples if given else replace(examples, inputs=lambda *where: examples.inputs(*where).double()),
        settings=TrainerSettings(**{"lr": 1e-3, "batch_size": 4} | settings),
        plugins=plugins,
        seed=3,
        device=torch.device(device),
    )
    trainer.train(scenario.benchmark.train_stream)
    return trainer


def box(name, *attributes, x=2, y=3, w=10, h=8):
    return {"name": name, "x": x, "y": y, "w": w, "h": h, "attributes": list(attributes), "relations": []}


def write_gqa(folder, train, val=None, size=(40, 30)):
    """A GQA folder from {image id: [box, ...]}, with pictures of noise."""
    (folder / "images").mkdir(parents=True)
    random = np.random.default_rng(0)
    for part, images in (("train", train), ("val", val or {})):
        graphs = {}
        for image_id, boxes in images.items():
            pixels = random.integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / "images" / f"{image_id}.jpg")
            objects = {str(number): item for number, item in enumerate(boxes)}
            graphs[image_id] = {"width": size[0], "height": size[1], "objects": objects}
        (folder / f"{part}_sceneGraphs.json").write_text(json.dumps(graphs))
    return folder


def with_trained_norms(model):
    """A new network's BatchNorm layers are the identity, or zero, which would hide mistakes."""
    torch.manual_seed(0)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, 0.3, 1)
            nn.init.uniform_(norm.bias, -0.3, 0.3)
            norm.running_mean.uniform_(-0.3, 0.3)
            norm.running_var.uniform_(0.5, 2)
    return model


def relative_error(result, expected):
    return ((result - expected).norm() / expected.norm()).item()


TINY_FEATURES = {"backbone": TINY_MODEL, "weights": "random", "image_size": 32}
TINY_MAC = {"dim": 8, "steps": 2, "word_dim": 4, "epochs": 2, "batch_size": 32, "eval_points": 2}


def tiny_mac_run(data, out, strategy="finetune", scenario="cogent", model="smac", seed=0, **settings):
    second_phase = {} if scenario == "clevr" else {"finetune_epochs": 2}
    options = {"model": model, "data": data, "seed": seed, "device": DEVICE, "out": out, "progress": False}
    return colorfast.run(
        scenario, strategy, report=False, settings=TINY_FEATURES | TINY_MAC | second_phase | settings, **options
    )


def tiny_mac_scenario(data, name="cogent", seed=0, **settings):
    options = {"data": data, "seed": seed, "device": DEVICE, "progress": False}
    return colorfast.build_scenario(name, settings=TINY_FEATURES | settings, **options)


def same_files(first, second, names=("weights.safetensors", "counts.csv", "predictions.csv")):
    return all((first.folder / name).read_bytes() == (second.folder / name).read_bytes() for name in names)


@contextmanager
def stopping_at(monkeypatch, stops):
    """Send SIGTERM as the optimiser takes each of the steps `stops`. Yields the places of all steps taken."""
    step, places = Trainer.optimizer_step, []

    def watched(trainer):
        if trainer.folder.name.startswith("tmp"):  # the trial that sizes a memory
            return step(trainer)
        place = (trainer.folder.name.removesuffix(".partial"), trainer.position, trainer.update)
        is_new = place not in places
        places.append(place)
        if is_new and len(set(places)) in stops:
            signal.raise_signal(signal.SIGTERM)
        return step(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "optimizer_step", watched)
        yield places


def interrupted_and_resumed(monkeypatch, run, stops):
    """Call `run` until it finishes, stopping it at each of the steps `stops`. It must resume each time."""
    with stopping_at(monkeypatch, stops) as places:
        for _ in stops:
            with pytest.raises(KeyboardInterrupt):
                run()
        finished = run()
    assert not finished.result["notes"]
    assert len(places) <= len(set(places)) + 2 * len(stops), "only the witnessed steps are taken twice"
    return finished


def records(folder, split, kind="questions"):
    [path] = folder.rglob(f"CLEVR_{split}_{kind}.json")
    return json.loads(path.read_bytes())[kind]


def rewrite(folder, split, change, kind="questions"):
    """Replace a CLEVR file's records by what `change` makes of them."""
    [path] = folder.rglob(f"CLEVR_{split}_{kind}.json")
    path.write_text(json.dumps({kind: change(records(folder, split, kind))}))


# Six steps on a tiny network: enough to tell two runs apart, in a fraction of a second.
QUICK = TINY | {"objects": 3, "novel_objects": 0, "image_size": 16, "batch_size": 12, "eval_points": 1}
USER_IMPORTS = "import numpy as np, torch\nfrom torch import nn\nfrom colorfast.strategies import *\n"


def quick_run(data, strategy, out="runs", seed=0, **settings):
    return tiny_run(data, out, strategy, seed=seed, **QUICK | settings)


def quick_sweep(data, strategies, out="runs", function="sweep", settings=(), **options):
    options = {"model": TINY_MODEL, "data": data, "workers": 1, "device": DEVICE, "progress": False} | options
    settings = QUICK | dict(settings)
    return getattr(colorfast, function)("gqa-nonstationary", strategies, settings=settings, out=out, **options)


def strategy_source(body, top="", base="Strategy"):
    """A file with the class Own. `top` goes above the class."""
    return f"{USER_IMPORTS}{dedent(top)}\nclass Own({base}):\n{indent(dedent(body), '    ')}\n"


def write_strategy(body, name="own.py", **parts):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(strategy_source(body, **parts))
    return f"{name}:Own"


def in_notebook(source, name="Own"):
    """What a cell defines: it has no file."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace[name]


def weights_of(run):
    return (run.folder / "weights.safetensors").read_bytes()


def assert_answers_as_recorded(run, data):
    """`evaluate` repeats the run's last test, and `predict` gives the same answers from the original files."""
    evaluation = colorfast.evaluate(run, data=data, progress=False)
    assert evaluation.metrics.items() <= run.metrics.items() and run.description.headline in evaluation.metrics
    assert evaluation.predictions.values.tolist() == run.predictions.values.tolist()

    row = len(run.predictions) - 1
    example, test_set, group = run.predictions.loc[row, ["example", "test_set", "group"]]
    image, number = example.split("/")
    if run.result["first_phase"]:
        [question] = [r["question"] for r in records(data, "valB") if r["question_index"] == int(number)]
        path, options, condition = next((data / "cogent").rglob(image)), {"question": question}, test_set
    else:
        box = json.loads((data / "val_sceneGraphs.json").read_bytes())[image]["objects"][number]
        corners = (box["x"], box["y"], box["x"] + box["w"], box["y"] + box["h"])
        path, options, condition = data / "images" / f"{image}.jpg", {"box": corners}, group
    if any(privilege.endswith(" identity") for privilege in run.result["privileges"]):
        options["condition"] = condition
    answers = colorfast.predict(run.folder, path, top=3, **options)
    assert answers["predicted"][0] == run.predictions["predicted"][row]
    expected = torch.from_numpy(run.logits[row]).softmax(0).topk(3).values
    np.testing.assert_allclose(answers["confidence"], expected, atol=1e-3)
