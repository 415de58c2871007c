"""Containers, Slurm jobs and GPUs that cannot be used, as this machine can imitate them."""

import os
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
from torch._inductor.exc import TritonMissing

from colorfast import hardware, runtime
from colorfast.benchmarks.harness.sweep import execution
from colorfast.errors import UserError
from colorfast.strategies import Strategy
from support import TINY, TINY_MODEL, tiny_run

GB = 2**30


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(hardware, "_CGROUPS", tmp_path)
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    "files",
    [
        {"own": "0::/", "memory.max": GB},
        {"own": "0::/job/step", "job/memory.max": GB, "job/step/memory.max": "max"},
        {"own": "5:cpu:/other\n4:memory:/slurm/job", "memory/slurm/job/memory.limit_in_bytes": GB},
        {"own": "4:memory:/docker/host-name", "memory/memory.limit_in_bytes": GB},
    ],
)
def test_a_cgroups_limit_is_found(cgroups, files):
    assert hardware.memory_bytes() == psutil.virtual_memory().total
    cgroups(files)
    assert hardware.memory_bytes() == GB


@pytest.mark.parametrize("job", [{"MEM_PER_NODE": 1024}, {"MEM_PER_CPU": 256, "CPUS_ON_NODE": 4, "MEM_PER_NODE": 0}])
def test_slurms_limit_leaves_one_worker(cgroups, monkeypatch, job):
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert hardware.memory_bytes() == GB
    assert execution._share_out(execution.Resources(device="cpu"), runs=8)[0] == ["cpu"]


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(execution, "cores", lambda: 8)
    monkeypatch.setattr(execution, "memory_bytes", lambda: 64 * GB)
    assert execution._share_out(execution.Resources(), runs=8)[0] == ["cuda:0", "cuda:1"]
    assert execution._share_out(execution.Resources(workers=3), runs=8)[0] == ["cuda:0", "cuda:1", "cuda:0"]


@pytest.mark.parametrize("reason", ["CUDA error: no kernel image is available", "The NVIDIA driver is too old"])
def test_a_gpu_that_cannot_compute_is_not_replaced_by_the_cpu(monkeypatch, reason):
    def fail(*shape, device):
        raise RuntimeError(f"{reason}\nMore advice.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(UserError, match=rf"cannot use this machine's GPU \({reason}\).* --device cpu"):
        hardware.choose_device("auto")


def test_a_gpu_that_auto_passes_over_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(hardware.shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(UserError, match="this build of PyTorch has no CUDA"):
        hardware.find_device("cuda")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert hardware.find_device("auto").type == "cpu" and "--device mps" in hardware.unused_gpu()


def test_a_missing_triton_is_explained():
    with pytest.raises(UserError, match="leave torch_compile out"), runtime.explaining_failures():
        raise TritonMissing(None)


@pytest.mark.parametrize("shape", [(1, 20, 784, 100), (1, 700, 512, 512), (36, 64, 128, 128)])
def test_a_runs_matrix_products_have_full_precision(shape):
    batch, rows, inner, columns = shape
    left, right = torch.randn(batch, rows, inner).squeeze(0), torch.randn(batch, inner, columns).squeeze(0)
    with runtime.fast_and_repeatable():
        product = left @ right
    exact = left.double() @ right.double()
    assert (product - exact).norm() / exact.norm() < 1e-6


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_memory_is_explained(world, tmp_path, allocate):
    class Greedy(Strategy):
        def before_forward(self, trainer):
            allocate(2**55)

    with pytest.raises(UserError, match=r"out of memory.*Lower batch_size"):
        tiny_run(world, tmp_path, Greedy)


def test_a_command_works_with_stderr_closed(world, tmp_path):
    words = ["sweep", "--scenario=gqa-nonstationary", "--strategy=er", f"--model={TINY_MODEL}", "--seeds=1"]
    words += [f"--data={world}", f"--out={tmp_path}", *(f"--set={name}={value}" for name, value in TINY.items())]
    done = subprocess.run([sys.executable, "-m", "colorfast.cli", *words], preexec_fn=lambda: os.close(2))
    assert done.returncode == 0 and len(list(tmp_path.glob("*/result.json"))) == 1


def test_enormous_sizes_work_or_are_refused(world, tmp_path):
    run = tiny_run(world, tmp_path, "er", memory=10**20, eval_batch_size=10**20)
    assert run.result["cost"]["stored_examples"] == run.result["sizes"]["train"]
    with pytest.raises(UserError, match="batch_size cannot be"):
        tiny_run(world, tmp_path, batch_size=10**20)
