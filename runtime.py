"""The device, and the process-wide switches that a run sets."""

import ctypes
import platform
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
import psutil
import torch
from torch._dynamo.exc import BackendCompilerFailed

import colorfast
from colorfast.errors import UserError
from colorfast.seeding import torch_seed

_LIBRARIES = ("avalanche-lib", "numpy", "pandas", "pillow", "timm", "torch", "torchvision")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device(name: str) -> torch.device:
    available = ["cpu"]
    if torch.backends.mps.is_available():
        available.append("mps")
    if torch.cuda.is_available():
        available += [f"cuda:{index}" for index in range(torch.cuda.device_count())] + ["cuda"]
    if name == "auto":
        return torch.device(available[-1])
    if name not in available:
        raise UserError(f"The device {name!r} is not available here. Choose from: auto, {', '.join(available)}.")
    return torch.device(name)


@contextmanager
def fast_and_repeatable() -> Iterator[None]:
    """Enter this before torch starts its threads, which take the denormal mode from their parent."""
    _keep_freed_memory()
    was_flushing = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)  # arithmetic on numbers under 1e-38 is many times slower
    try:
        # TF32 keeps 10 bits of each factor, so with it a GPU would not do the mathematics of a CPU.
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_flush_denormal(was_flushing)


@contextmanager
def private_randomness(device: torch.device) -> Iterator[None]:
    """The global generators of torch, NumPy and Python are put back afterwards."""
    for_python, for_numpy = random.getstate(), np.random.get_state()
    accelerator: dict[str, Any] = {} if device.type == "cpu" else {"device_type": device.type}
    try:
        with torch.random.fork_rng(devices=[device] if accelerator else [], **accelerator):
            yield
    finally:
        random.setstate(for_python)
        np.random.set_state(for_numpy)


@contextmanager
def explaining_compiler() -> Iterator[None]:
    try:
        yield
    except BackendCompilerFailed as error:
        reason = str(error.inner_exception).strip().partition("\n")[0]
        raise UserError(
            f"torch.compile failed ({reason}). Install a C++ compiler (for a GPU, Triton), or leave torch_compile out."
        ) from None


def seed_globals(seed: int, purpose: str) -> None:
    """For dropout, and for plugins that have no generator of their own."""
    number = torch_seed(seed, purpose)
    torch.manual_seed(number)
    random.seed(number)
    np.random.seed(number % 2**32)


def wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def peak_ram_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def environment(device: torch.device) -> dict[str, Any]:
    versions = {"colorfast": colorfast.__version__, "python": platform.python_version()}
    return {
        "versions": versions | {name: version(name) for name in _LIBRARIES},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "threads": torch.get_num_threads(),
    }


def _keep_freed_memory() -> None:
    """glibc gives every large tensor back to the kernel, and the next step faults it in again page by page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
