"""A real Ray cluster of two nodes, on loopback."""

import os
import subprocess
import sys

import pytest

from support import ROOT, TINY, TINY_MODEL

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

SETTINGS = TINY | {"image_size": 16}
DRIVER = f"""
import os, sys, threading, time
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
    options = dict(model={TINY_MODEL!r}, data=sys.argv[1], settings={SETTINGS!r}, seeds=3, threads=1, device="cpu")
    local = colorfast.sweep("gqa-nonstationary", ["mine/own.py"], workers=1, out="local", **options)
    remote = colorfast.sweep("gqa-nonstationary", ["mine/own.py"], ray=cluster.address, out="remote", **options)
finally:
    cluster.shutdown()
assert stalled.exists() and not remote.failures, remote.failures
assert [run.metrics for run in remote.runs] == [run.metrics for run in local.runs]
assert len(local.runs) == 3 and all(map(same_files, local.runs, remote.runs))
"""


def test_a_cluster_gives_a_local_sweeps_results_though_a_node_is_killed(world, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/own.py").write_text(STRATEGY)
    # Without this file, Ray asks cloud metadata servers where it is, even with its usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    only_loopback = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # or it reports that its statistics are off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to 127.0.0.1
        "PYTHONPATH": str(ROOT / "tests"),
    }
    command = [sys.executable, "-c", DRIVER, world]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | only_loopback, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
