import csv
import json
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import colorfast
from colorfast.benchmarks.harness.plan.plan import make_plan
from colorfast.errors import UserError
from colorfast.reports.collection import collect
from colorfast.reports.comparison import compare
from colorfast.reports.metrics import phase_metrics, run_metrics
from colorfast.reports.record import load_run, save_run
from support import tiny_mac_run

NAMES = ["=1+1", "-x", "@sum", "'quoted", "null", "NA", "007", 'a,"b"', "café"]


def test_names_stay_text_for_pandas_and_for_spreadsheets(tmp_path):
    table = pd.DataFrame({"group": NAMES, "total": range(len(NAMES))})
    save_run(tmp_path, {}, table, table, [])
    assert load_run(tmp_path).counts["group"].tolist() == NAMES
    with (tmp_path / "counts.csv").open(encoding="utf-8") as file:
        assert not any(row["group"][0] in "=+-@" for row in csv.DictReader(file))


@pytest.mark.parametrize(("content", "message"), [(None, "unfinished"), ("{", "damaged"), ('{"format": 2}', "Upgrade")])
def test_a_folder_that_cannot_be_read_says_why(tmp_path, content, message):
    if content:
        (tmp_path / "result.json").write_text(content)
    with pytest.raises(UserError, match=message):
        load_run(tmp_path)


def test_reports_data_info_and_preparing_gqa_do_not_import_torch(world, own_home):
    code = "import sys, colorfast.reports.text; colorfast.data_info; colorfast.prepare_data(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", f"{code}; sys.exit('torch' in sys.modules)", world]).returncode == 0


def test_stored_runs_of_format_1_open_whole(tmp_path):
    stored = Path(__file__).with_name("format-1")
    assert not colorfast.results(stored).attrs["problems"]
    for run in map(load_run, stored.iterdir()):
        compute = phase_metrics if run.result["first_phase"] else run_metrics
        assert compute(run.counts, run.result["test_sets"]) == pytest.approx(run.metrics)
        right = (run.predictions["label"] == run.predictions["predicted"]).groupby(run.predictions["test_set"]).mean()
        assert right.to_dict() == pytest.approx({name: run.metrics[name] for name in run.result["test_sets"]})
        assert load_file(run.folder / "weights.safetensors") and run.exhibits
        assert torch.load(run.folder / "strategy.pt", weights_only=True)["memory"]["rows"]
    page = colorfast.report(stored, tmp_path / "report.html").read_text()
    assert "Attention on the image at step 2" in page and "Forgetting, object by object" in page


def test_a_run_without_the_implied_settings_is_the_same_experiment_in_the_same_folder(solids, tmp_path):
    stored, other = (tiny_mac_run(solids, tmp_path, seed=seed) for seed in (0, 1))
    identity = make_plan("cogent", "finetune", "smac", solids, 0, stored.result["settings"]).identity()
    del stored.result["settings"]["bfloat16"], identity["settings"]["bfloat16"]
    (stored.folder / "result.json").write_text(json.dumps(stored.result))

    digest = sha256(json.dumps([identity, stored.result["data"]["fingerprint"]], sort_keys=True).encode())
    assert stored.folder.name.endswith(digest.hexdigest()[:10])
    [comparison], _ = compare(collect(tmp_path)[0])
    assert [[own.run.folder for own in entry.summaries] for entry in comparison.entries] == [
        [stored.folder, other.folder]
    ]
    assert colorfast.attention(stored.folder, stored.predictions["example"][0], progress=False)[0].words
