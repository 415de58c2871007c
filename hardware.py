"""What this process may use: a device, cores and memory. A container or a Slurm job has less than its host."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import loky
import psutil
import torch

from colorfast.errors import UserError

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def find_device(name: str) -> torch.device:
    """It does not start CUDA, so the process may still fork."""
    gpus = torch.cuda.device_count()
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    available = ["cpu"]
    if torch.backends.mps.is_available():
        available.append("mps")
    if gpus:
        available += ["cuda", *(f"cuda:{index}" for index in range(gpus))]
    if name not in available:
        choices = f"Choose from: auto, {', '.join(available)}."
        raise UserError(" ".join(filter(None, [f"The device {name!r} is not available here.", unused_gpu(), choices])))
    return torch.device(name)


def choose_device(name: str) -> torch.device:
    """The same, after making sure that the device computes. Torch also counts the GPUs that it cannot use."""
    device = find_device(name)
    if device.type == "cuda":
        try:
            torch.ones(1, device=device).sum().item()
        except RuntimeError as error:
            reason = str(error).strip().partition("\n")[0]
            raise UserError(
                f"PyTorch {torch.__version__} cannot use this machine's GPU ({reason}). Install the build that fits "
                "the GPU and its driver, from https://pytorch.org/get-started, or pass --device cpu."
            ) from None
    return device


def unused_gpu() -> str | None:
    """Why `auto` passes over a GPU that the machine seems to have."""
    if torch.backends.mps.is_available():
        return "Apple's GPU is used only with --device mps, because colorfast is not tested on it."
    if torch.cuda.device_count() or not shutil.which("nvidia-smi"):
        return None
    if not torch.backends.cuda.is_built():
        return "NVIDIA's driver is installed, but this build of PyTorch has no CUDA, so no GPU is used."
    return "NVIDIA's driver is installed, but this process is shown no GPU. See nvidia-smi and CUDA_VISIBLE_DEVICES."


def cores() -> int:
    """Within any affinity mask and any container's quota."""
    return loky.cpu_count()


def memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits()])


def _cgroup_limits() -> list[int]:
    """Those of the process's group and of each group above it, in either version of cgroups."""
    limits = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                file = Path(controllers, level, "memory.limit_in_bytes" if controllers else "memory.max")
                limits.append(int((_CGROUPS / file).read_text()))
    return limits


def _slurm_limits() -> list[int]:
    """Some clusters enforce them without cgroups. Slurm gives mebibytes, and 0 for no limit."""
    for_node, for_core, job_cores = (
        int(os.environ.get(f"SLURM_{name}") or 0) for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return [limit * 2**20 for limit in (for_node, for_core * job_cores) if limit]
