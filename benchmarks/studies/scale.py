"""Time and memory on inputs of the real size, with small images standing in.

python -m colorfast.benchmarks.studies.scale gqa [--share 0.1] | clevr [--share 0.1] | report RUN_FOLDER
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import click
import numpy as np
import psutil
from PIL import Image

from colorfast.benchmarks.data.clevr import world as clevr_world
from colorfast.benchmarks.data.gqa.reader import COLOURS
from colorfast.reports.record import load_run

TIMER = """
import os, statistics, time, numpy, psutil
from colorfast.benchmarks.harness.train.evaluation import Evaluator
from colorfast.benchmarks.harness.train.testing import logits_of
from colorfast.models import inference_copy
from colorfast.strategies import Strategy

class Timer(Strategy):
    steps: int = 300

    def before_training(self, trainer):
        self.times = []

    def after_update(self, trainer):
        if not self.times:
            self.first = time.time() - psutil.Process().create_time()
        self.times.append(time.time() - trainer.effects.seconds)  # without the check of this plugin's own effect
        if len(self.times) < self.steps:
            return
        step = statistics.median(numpy.diff(self.times))
        [evaluator] = [observer for observer in trainer.observers if isinstance(observer, Evaluator)]
        data = evaluator.data
        for count in (64, 256):  # the first warms up
            rows = data.test_sets["seen"][:count]
            started = time.time()
            model = inference_copy(trainer.model)
            logits_of(model, data.examples, rows, evaluator.settings.eval_batch_size, trainer.device)
        testing = (time.time() - started) / len(rows) * evaluator.planned_examples
        training = step * sum(-(-len(rows) // trainer.train_mb_size) for rows in data.experiences)
        print(
            f"first step after {self.first:.1f} s, then {1000 * step:.1f} ms each; at these rates, {evaluator.total:,} "
            f"examples and {evaluator.planned_examples:,} tests take {(training + testing) / 60:.0f} min, "
            f"{testing / (training + testing):.1%} of it testing",
            flush=True,
        )
        os._exit(0)
"""


def measure(label: str, folder: Path, *arguments: object) -> None:
    """Run a command, and print its time and the peak of its own memory, without mapped files."""
    command = [sys.executable, "-m", "colorfast.cli", *map(str, arguments)]
    started = time.perf_counter()
    peak = 0
    environment = os.environ | {"COLORFAST_HOME": str(folder / "home")}
    with (folder / "log").open("w") as log:
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.05)
    output = (folder / "log").read_text()
    if process.returncode:
        raise click.ClickException(f"{label} failed:\n{output}")
    notes = "".join(f"; {note}" for note in re.findall("first step.*", output))
    click.echo(f"{label}: {time.perf_counter() - started:.1f} s, {peak / 1e9:.2f} GB{notes}")


@click.group(help=__doc__)
@click.pass_context
def main(context: click.Context) -> None:
    context.obj = Path(context.with_resource(tempfile.TemporaryDirectory()))


@main.command()
@click.option("--share", default=1.0)
@click.pass_obj
def gqa(folder: Path, share: float) -> None:
    """Prepare scene graphs of GQA's size, and start runs on them."""
    random = np.random.default_rng(0)
    data = folder / "data"
    data.mkdir()
    jpeg = BytesIO()
    Image.fromarray(random.integers(256, size=(48, 64, 3), dtype=np.uint8)).save(jpeg, "JPEG")
    relations = [{"name": "to the left of", "object": "1234567"}] * 3
    with ZipFile(data / "images.zip", "w") as images:
        for part, count in (("train", 74_942), ("val", 10_696)):
            graphs = {}
            for number in range(int(share * count)):
                images.writestr(f"images/{part}{number}.jpg", jpeg.getvalue())
                names = random.zipf(1.25, 16) % 1703
                colours = random.integers(80, size=16).tolist()
                objects = {
                    f"{number}{index:03}": {
                        "name": f"thing {name}", "x": index, "y": 2, "w": 20, "h": 24,
                        "attributes": ["small", *COLOURS[colour : colour + 1]], "relations": relations,
                    }
                    for index, (name, colour) in enumerate(zip(names, colours, strict=True))
                }  # fmt: skip
                graphs[f"{part}{number}"] = {"width": 64, "height": 48, "objects": objects}
            (data / f"{part}_sceneGraphs.json").write_text(json.dumps(graphs))
    del graphs
    size = (data / "train_sceneGraphs.json").stat().st_size
    measure(f"Prepare {size / 1e6:.0f} MB of graphs", folder, "data", "prepare", "--data", data)
    (folder / "timer.py").write_text(TIMER)
    run = ["run", "--scenario", "gqa-nonstationary", "--data", data, "--strategy"]
    small = ["--model", "test_resnet", "--set", "weights=random", "--set", "image_size=32", "--set", "eval_points=1"]
    measure("er, with a small network", folder, *run, "er+timer.py", *small)
    for strategy in ("naive", "er"):
        measure(f"{strategy}, at the defaults", folder, *run, f"{strategy}+timer.py", "--set", "steps=7")


@main.command()
@click.option("--share", default=1.0)
@click.pass_obj
def clevr(folder: Path, share: float) -> None:
    """Read as many questions as CLEVR has."""
    clevr_world.write_world("clevr", folder / "world", {"train": 100, "val": 1}, progress=False)
    sample = json.loads(next(folder.rglob("CLEVR_train_questions.json")).read_bytes())["questions"]
    path = folder / "questions.json"
    with path.open("w") as file:
        for number in range(int(share * 700_000)):
            record = sample[number % len(sample)]
            # The built-in questions are short, so each is said twice, and has the steps of three.
            longer = {"question": f"{record['question']} " * 2, "program": record["program"] * 3}
            place = {"image_filename": f"{number // 10}.png", "question_index": number}
            file.write(("," if number else '{"questions": [') + json.dumps(record | longer | place))
        file.write("]}")
    measure(f"Read {path.stat().st_size / 1e6:.0f} MB of questions", folder, "data", "info", "--data", path)


@main.command()
@click.argument("run", type=click.Path(exists=True, path_type=Path))
@click.pass_obj
def report(folder: Path, run: Path) -> None:
    """500 copies of RUN, as 10 strategies by 5 settings by 10 seeds."""
    result = load_run(run).result
    for number in range(500):
        copy = shutil.copytree(run, folder / f"runs/{number}", ignore=shutil.ignore_patterns("*.pt", "weights.*"))
        memory = {"memory": 10 * 2 ** (number // 10 % 5)}
        identity = result["identity"] | {"digest": str(number), "settings": result["identity"]["settings"] | memory}
        changes = {"strategy": f"method{number // 50}", "seed": number % 10, "given": ["memory"]}
        changes |= {"settings": result["settings"] | memory, "identity": identity}
        (copy / "result.json").write_text(json.dumps(result | changes))
    measure("Report of 500 runs", folder, "report", "runs")
    click.echo(f"It has {(folder / 'report.html').stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
