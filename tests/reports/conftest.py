import json
import shutil

import pytest

from support import tiny_mac_run, tiny_run


@pytest.fixture(scope="package")
def real_runs(world, solids, tmp_path_factory):
    """Three seeds of four experiments on GQA, and two runs on CoGenT."""
    out = tmp_path_factory.mktemp("runs")
    for seed in range(3):
        for strategy, settings in (("naive", {}), ("er", {"memory": 2}), ("er", {"memory": 50}), ("offline", {})):
            tiny_run(world, out / "gqa", strategy, seed=seed, **settings)
    for strategy in ("finetune", "er"):
        tiny_mac_run(solids, out / "cogent", strategy, lr=0.01)
    return out


@pytest.fixture
def runs(real_runs, tmp_path):
    return shutil.copytree(real_runs / "gqa", tmp_path / "runs", ignore=shutil.ignore_patterns("*.pt", "weights.*"))


@pytest.fixture
def edit():
    def edit(folder, **changes):
        result = json.loads((folder / "result.json").read_bytes())
        for key, value in changes.items():
            result[key] = result[key] | value if isinstance(value, dict) else value
        (folder / "result.json").write_text(json.dumps(result))

    return edit
