"""Synthetic run folders, written through `record` with no training."""

from io import BytesIO
from itertools import count
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from colorfast.benchmarks.scenarios.description import describe_stream
from colorfast.benchmarks.scenarios.metrics import baseline_metrics, stream_metrics
from colorfast.reports import record
from colorfast.reports.collection import collect
from colorfast.reports.comparison import compare
from colorfast.reports.sections import make_sections

EXPERIENCES = 5
PER_LABEL = 10  # test examples


def counts_and_predictions(test_set, score, labels, wrong, blind, shift, photographs):
    size = len(labels) * PER_LABEL
    truth = np.tile(np.arange(len(labels)), PER_LABEL)
    is_right = np.arange(size) < round(score * size)
    final = np.bincount(truth[is_right], minlength=len(labels))
    rows = []
    for index, label in enumerate(labels):
        experience = (shift - 1 - index * EXPERIENCES // len(labels)) % EXPERIENCES
        for done in range(EXPERIENCES + 1):
            correct = final[index] if done == EXPERIENCES else 9 * (done > experience)
            occasions = ["curve"]
            if done == experience + 1:
                occasions.append("after")
            if done == experience > 0:
                occasions.append("before")
            rows += [("model", name, 100 * done, label, label, done > experience, correct) for name in occasions]
        if blind is not None:
            rows.append(("one guess", "curve", 100 * EXPERIENCES, label, label, True, blind))
    counts = pd.DataFrame(rows, columns=["predictor", "occasion", "position", "group", "label", "arrived", "correct"])
    names = np.array(labels)
    mistakes = names[(truth + 1) % len(labels)] if wrong is None else wrong
    answers = {"example": np.arange(size), "photograph": np.arange(size) % photographs, "label": names[truth]}
    predictions = pd.DataFrame(answers | {"predicted": np.where(is_right, names[truth], mistakes)})
    return counts.assign(test_set=test_set, total=PER_LABEL), predictions.assign(test_set=test_set)


class Records:
    """Runs of a user's scenario, whose labels arrive in five experiences, the last labels first."""

    def __init__(self, folder):
        self.folder = folder
        self._numbers = count()

    def header(self, strategy, seed, *, labels=10, settings=None, code=None, inputs=None, compared=None, **changes):
        test_sets = changes.get("test_sets", ["test"])
        description = describe_stream(
            task="Read a handwritten digit.",
            test_sets=dict.fromkeys(test_sets, "Digits by other writers."),
            label_names=[str(label) for label in range(labels)],
            example_noun="scan",
            label_noun="digit",
            group_noun="class",
        )
        settings = settings or {}
        identity = {"digest": "0" * 64, "settings": {"lr": 0.1} | settings | (compared or {}), "inputs": inputs or {}}
        identity["code"] = {"colorfast/models/classifier.py": "c" * 64, "torch": "2.16.0"} | (code or {})
        identity["settings"].pop("eval_batch_size", None)
        return {
            "scenario": "digits",
            "strategy": strategy,
            "model": "mlp",
            "seed": seed,
            "settings": {"lr": 0.1} | settings,
            "given": list(settings),
            "command": f"colorfast run --strategy {strategy} --seed {seed}",
            "data": {"name": "digits", "fingerprint": "d", "origin": "a folder", "paths": [], "is_full": False},
            "split_fingerprint": "s",
            "task_fingerprint": None,
            "evaluated_on": "test",
            "test_sets": test_sets,
            "description": msgspec.to_builtins(description),
            "identity": identity,
            "versions": {"colorfast": "0.3.0"},
        } | changes

    def fail(self, strategy, seed, reason="The loss became NaN.", *, inputs=None, **options):
        folder = self._new_folder()
        record.save_start(folder, self.header(strategy, seed, **options))
        record.save_failure(folder, reason, inputs)
        return folder

    def finish(
        self,
        strategy,
        seed,
        score=0.5,
        *,
        wrong=None,
        picture=False,
        blind=None,
        logged=None,
        shift=0,
        photographs=1,
        cost=(),
        **options,
    ):
        """Each label scores 0 until it is learned, 0.9 from then on, and its share of `score` at the end.

        `score` may hold one for each test set. `shift` changes the order of the experiences. With one
        photograph, intervals count only the seeds.
        """
        header = self.header(strategy, seed, **options)
        test_sets, labels = header["test_sets"], header["description"]["label_names"]
        size = len(labels) * PER_LABEL
        scores = np.broadcast_to(score, len(test_sets))
        tested = [
            counts_and_predictions(*each, labels, wrong, blind, shift, photographs)
            for each in zip(test_sets, scores, strict=True)
        ]
        counts, predictions = (pd.concat(tables, ignore_index=True) for tables in zip(*tested, strict=True))

        Image.new("L", (8, 8), 99).save(jpeg := BytesIO(), "JPEG")
        exhibits = [
            record.Exhibit("scan 1", test_sets[0], label, label, answer, jpeg.getvalue() if picture else None)
            for label, answer in predictions.query("label != predicted")[["label", "predicted"]].to_numpy()[:3]
        ]
        work = {"train_examples": 500, "train_seconds": 2.0, "eval_examples": size, "eval_seconds": 1.0}
        result = {
            "metrics": stream_metrics(counts, test_sets),
            "baselines": baseline_metrics(counts, test_sets),
            "sizes": {"train": 500, "experiences": EXPERIENCES} | dict.fromkeys(test_sets, size),
            "cost": work | {"memory_bytes": 0, "peak_ram_bytes": 10**9} | dict(cost),
            "privileges": [],
            "unranked": None,
            "ineffective": [],
            "notes": [],
            "first_phase": None,
            "precision": "float32",
            "device": "cpu",
            "threads": 1,
            "finished": "2027-01-01T00:00:00+00:00",
        } | header
        folder = self._new_folder()
        record.save_start(folder, header)
        record.save_run(folder, result, counts, predictions, exhibits, logged)
        return folder

    def row(self, strategy, scores, first_seed=0, **options):
        """A run for each score. None fails."""
        return [
            self.fail(strategy, seed, **options) if score is None else self.finish(strategy, seed, score, **options)
            for seed, score in enumerate(scores, start=first_seed)
        ]

    def _new_folder(self):
        return self.folder / f"run-{next(self._numbers):03}"


@pytest.fixture
def records(tmp_path):
    return Records(tmp_path / "runs")


@pytest.fixture(scope="module")
def shared_records(tmp_path_factory):
    return Records(tmp_path_factory.mktemp("shared") / "runs")


@pytest.fixture
def section_of():
    """What the report holds about the only comparison in a folder."""

    def section(folder):
        attempts, problems = collect(folder)
        assert not problems
        [only] = make_sections(compare(attempts)[0])
        return only

    return section


@pytest.fixture(scope="session")
def format_1():
    return Path(__file__).with_name("format-1")
