"""A real Ray cluster of two nodes, on loopback."""

import os
import subprocess
import sys

import pytest

from support import ROOT

pytest.importorskip("ray", reason="Ray is not installed")

# On the worker node it stalls after a checkpoint, until that node is killed.
STRATEGY = """
import os, time
from pathlib import Path
from colorfast.benchmarks.harness.train import checkpoint
from colorfast.strategies import ER

class Stalling(ER):
    def before_update(self, trainer):
        checkpoint.SECONDS_BETWEEN_SAVES = 0 if trainer.examples_trained < 12 else 120
        if os.environ.get("DOOMED") and trainer.examples_trained >= 12:
            Path(os.environ["DOOMED"]).touch()
            time.sleep(600)
"""

SCENARIO = """
import numpy as np
from colorfast import Examples, ScenarioData

def blobs(seed):
    random, labels = np.random.default_rng(0), np.arange(160) % 4
    examples = Examples.from_arrays(np.eye(4)[labels] + random.normal(0, 0.5, (160, 4)), labels)
    stream = [np.flatnonzero(labels[:120] == label) for label in np.random.default_rng(seed).permutation(4)]
    return ScenarioData(examples=examples, experiences=stream, test_sets={"test": np.arange(120, 160)})
"""

MODEL = """
from torch import nn

def net(classes):
    return nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, classes))
"""

DRIVER = """
import os, threading, time
from pathlib import Path
from ray.cluster_utils import Cluster
import colorfast
from support import same_files

node = dict(num_cpus=1, num_gpus=0, node_ip_address="127.0.0.1", object_store_memory=80 * 2**20)
cluster = Cluster(initialize_head=True, head_node_args=node | dict(include_dashboard=False))
try:
    stalled = Path("stalled").resolve()
    worker = cluster.add_node(**node, env_vars=dict(DOOMED=str(stalled)))

    def kill_worker():
        while not stalled.exists():
            time.sleep(0.1)
        cluster.remove_node(worker, allow_graceful=False)

    threading.Thread(target=kill_worker, daemon=True).start()
    options = dict(model="mine/net.py:net", settings=dict(batch_size=4, lr=0.01), seeds=3, threads=1, device="cpu")
    local = colorfast.sweep("mine/blobs.py:blobs", ["mine/own.py"], workers=1, out="local", **options)
    remote = colorfast.sweep("mine/blobs.py:blobs", ["mine/own.py"], ray=cluster.address, out="remote", **options)
    options |= dict(budget_mb=0.001, trials=2, seeds=1, settings=dict(batch_size=4))
    studies = [
        colorfast.study("mine/blobs.py:blobs", "er", out=f"study{len(where)}", **options, **where)
        for where in ({}, dict(ray=cluster.address))
    ]
finally:
    cluster.shutdown()
assert stalled.exists() and not remote.failures, remote.failures
assert [run.metrics for run in remote.runs] == [run.metrics for run in local.runs]
assert len(local.runs) == 3 and all(map(same_files, local.runs, remote.runs))
assert same_files(*(study.seeds.runs[0] for study in studies))
"""


def test_a_cluster_gives_a_local_sweeps_results_though_a_node_is_killed(tmp_path):
    (tmp_path / "mine").mkdir()
    for name, text in {"own": STRATEGY, "blobs": SCENARIO, "net": MODEL}.items():
        (tmp_path / f"mine/{name}.py").write_text(text)
    # Without this file, Ray asks cloud metadata servers where it is, even with its usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    only_loopback = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # or it reports that its statistics are off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to 127.0.0.1
        "PYTHONPATH": str(ROOT / "tests"),
    }
    command = [sys.executable, "-c", DRIVER]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | only_loopback, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
