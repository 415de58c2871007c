import csv
import errno
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import colorfast
from colorfast.benchmarks.scenarios.clevr.description import describe_clevr
from colorfast.benchmarks.scenarios.clevr.metrics import phase_metrics
from colorfast.benchmarks.scenarios.description import describe_stream
from colorfast.benchmarks.scenarios.gqa.description import describe_gqa
from colorfast.benchmarks.scenarios.metrics import stream_metrics
from colorfast.errors import UserError
from colorfast.reports import record
from colorfast.reports.record import load_run, save_run
from colorfast.reports.text import run_table

NAMES = ["=1+1", "-x", "@sum", "'quoted", "null", "NA", "007", 'a,"b"', "café", ""]


@pytest.mark.parametrize("names", [NAMES, ["007", "1", "1.50"], ["True", "False"]])
def test_names_stay_text_for_pandas_and_for_spreadsheets(tmp_path, names):
    table = pd.DataFrame({"group": names, "total": range(len(names))})
    save_run(tmp_path, {}, table, table, [])
    assert load_run(tmp_path).counts["group"].tolist() == names
    with (tmp_path / "counts.csv").open(encoding="utf-8") as file:
        assert not any(row["group"].startswith(tuple("=+-@")) for row in csv.DictReader(file))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "unfinished"),
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1}', "damaged"),
        ('{"format": 3}', "Upgrade"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(tmp_path, content, message):
    if content:
        (tmp_path / "result.json").write_text(content)
    with pytest.raises(UserError, match=message):
        load_run(tmp_path)
    assert record.load_header(tmp_path) is None


def test_logged_values_and_logits_come_back_exactly(records):
    logged = pd.DataFrame(
        {"position": [0, 4, 8], "name": ["NA", "=loss", "007"], "value": [0.1 + 0.2, np.nan, -np.inf]}
    )
    run = load_run(records.finish("a", 0, logged=logged))
    pd.testing.assert_frame_equal(run.logged, logged)
    with pytest.raises(UserError, match="has no logits"):
        run.logits  # noqa: B018
    np.save(run.folder / record.LOGITS, np.eye(3, dtype=np.float32))
    assert run.logits.tolist() == np.eye(3).tolist()

    silent = load_run(records.finish("a", 1, logged=logged[:0]))
    assert not (silent.folder / "logged.csv").exists()
    assert silent.logged.empty and list(silent.logged) == ["position", "name", "value"]


def test_a_run_starts_fails_starts_again_and_finishes(records, tmp_path):
    folder, header = tmp_path / "run", records.header("a", 3, inputs={"the file a": "1"})
    record.save_start(folder, header)
    record.save_failure(folder, "Out of memory.", {"the file b": "2"})
    failure = record.load_header(folder)
    assert (failure["reason"], failure["seed"], failure["format"]) == ("Out of memory.", 3, 2)
    assert failure["identity"]["inputs"] == {"the file a": "1", "the file b": "2"}
    with pytest.raises(UserError, match="failed: Out of memory"):
        load_run(folder)

    record.save_start(folder, header)
    assert "reason" not in record.load_header(folder)
    record.save_failure(folder, "Killed.")
    save_run(folder, header, pd.DataFrame({"total": [1]}), pd.DataFrame({"total": [1]}), [])
    record.save_failure(folder, "Killed after it finished.")
    assert {path.name for path in folder.glob("*.json")} == {"result.json", "examples.json"}


def test_an_io_error_is_not_read_as_unfinished(records, monkeypatch):
    folder = records.finish("a", 0)

    def failing(method):
        def call(path, **options):
            if path.name == "result.json":
                raise OSError(errno.EIO, "Input/output error")
            return method(path, **options)

        return call

    for name in ("stat", "read_bytes"):
        monkeypatch.setattr(Path, name, failing(getattr(Path, name)))
    for function in (record.is_finished, load_run, record.load_header):
        with pytest.raises(OSError, match="Input/output"):
            function(folder)
    [problem] = colorfast.results(folder).attrs["problems"]
    assert "Input/output error" in problem.reason


def test_reports_data_info_and_preparing_gqa_do_not_import_torch(world, own_home):
    code = "import sys, colorfast.reports.text; colorfast.data_info; colorfast.prepare_data(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", f"{code}; sys.exit('torch' in sys.modules)", world]).returncode == 0


def test_only_the_adapter_names_a_scenario_and_nothing_imports_one():
    folder = Path(record.__file__).parent
    texts = {path.name: path.read_text() for path in [*folder.glob("*.py"), *folder.glob("templates/*")]}
    assert {name for name, text in texts.items() if re.search("(?i)gqa|cogent|clevr|offline|seen", text)} == {
        "format1.py"
    }
    assert not re.search(r"colorfast\.(benchmarks|strategies|models)|import torch", "".join(texts.values()))


def test_stored_runs_of_format_1_open_whole(format_1, records, tmp_path):
    assert not colorfast.results(format_1).attrs["problems"]
    keys_of_format_2 = load_run(records.finish("a", 0)).result.keys()
    for run in map(load_run, format_1.iterdir()):
        stored = json.loads((run.folder / "result.json").read_bytes())
        assert stored.pop("metrics").items() <= run.metrics.items() and stored.items() <= run.result.items()
        assert keys_of_format_2 <= run.result.keys()
        sets = run.result["test_sets"]
        computed = phase_metrics(run.counts, sets, sets) if stored["first_phase"] else stream_metrics(run.counts, sets)
        assert {name: computed[name] for name in run.metrics} == pytest.approx(run.metrics)
        assert ("harmonic_mean" in run.metrics) == (not stored["first_phase"])
        right = (run.predictions["label"] == run.predictions["predicted"]).groupby(run.predictions["test_set"]).mean()
        assert right.to_dict() == pytest.approx({name: run.metrics[name] for name in sets})
        assert run.headline == pytest.approx(right.mean() if stored["first_phase"] else right["seen"])
        assert set(run.predictions["label"]) <= set(run.description.label_names)
        assert load_file(run.folder / "weights.safetensors") and run.exhibits
        assert torch.load(run.folder / "strategy.pt", weights_only=True)["memory"]["rows"]
    page = colorfast.report(format_1, tmp_path / "report.html").read_text()
    assert "Attention on the image at step 2" in page and "Forgetting, object by object" in page


@pytest.mark.parametrize("pattern", ["gqa*", "cogent*"])
def test_format_1_pools_within_a_release_and_ranks_beside_format_2(format_1, tmp_path, pattern):
    run = load_run(next(format_1.glob(pattern)))
    stored = json.loads((run.folder / "result.json").read_bytes())
    sets, labels = stored["test_sets"], run.description.label_names
    description = describe_clevr(sets, sets, True, labels) if stored["first_phase"] else describe_gqa(sets, labels)
    results = [
        stored,
        stored | {"seed": 1, "settings": stored["settings"] | {"bfloat16": False}},
        stored | {"seed": 2, "versions": {"colorfast": "0.2.0"}},
        run.result | {"format": 2, "description": msgspec.to_builtins(description), "versions": {"colorfast": "0.3.0"}},
    ]
    results[3]["identity"] = {"code": {"colorfast/a.py": "1"}, "settings": {"momentum": 0}, "inputs": {}}
    for number, result in enumerate(results):
        folder = shutil.copytree(run.folder, tmp_path / str(number))
        (folder / "result.json").write_text(json.dumps(result))
    run.predictions.assign(photograph=0).to_csv(folder / "predictions.csv", index=False)
    table = colorfast.results(tmp_path)
    assert set(table["comparison"]) == {1}
    assert table.groupby("label")["seed"].agg(set).to_dict() == {
        "er (colorfast 0.1.0)": {0, 1},
        "er (colorfast 0.2.0)": {2},
        "er (colorfast 0.3.0)": {0},
    }
    newer = run_table(load_run(tmp_path / "3")).replace(f"{tmp_path}/3", str(run.folder))
    assert [line for line in newer.splitlines() if "harmonic mean" not in line] == run_table(run).splitlines()


def test_the_terminal_table_holds_the_runs_numbers_and_its_warnings(records, format_1):
    options = {"ineffective": ["si"], "notes": ["It stopped early."], "unranked": "changed the stream"}
    text = " ".join(run_table(load_run(records.finish("er+si", 0, 0.37, blind=1, **options))).split())
    assert text.startswith("er+si (si had no effect) on digits")
    for words in (
        "all scans 37.0",
        "blind: one guess 10.0",
        "test examples 100",
        "It stopped early.",
        "changed the stream",
    ):
        assert words in text
    text = " ".join(run_table(load_run(next(format_1.glob("cogent*")))).split())
    assert "A before A after B before B after all questions 7.5 7.5 12.5 12.5" in text
    assert "novel pairs n/a n/a 11.3 11.3" in text and "zero-shot gap -5.0" in text


@pytest.mark.parametrize("name", ["forgetting", "train", "a_balanced", "memory_bytes"])
def test_a_test_set_cannot_take_the_name_of_another_number(name):
    with pytest.raises(UserError, match=name):
        describe_stream(task="", test_sets={"a": "", name: ""}, label_names=["x"])
    with pytest.raises(UserError, match=name):
        describe_clevr(["a", "b", name], ["a", "b"], True, ["x"])
