"""The process-wide switches and generators that a run sets."""

import ctypes
import platform
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple, Self

import numpy as np
import psutil
import torch
from torch._dynamo.exc import ShortenTraceback
from torch.nn.attention import SDPBackend, sdpa_kernel

import colorfast
from colorfast.errors import UserError
from colorfast.hardware import cores
from colorfast.seeding import torch_seed

CPU = torch.device("cpu")
_MKLDNN: Any = torch.backends.mkldnn
_LIBRARIES = ("avalanche-lib", "numpy", "pandas", "pillow", "timm", "torch", "torchvision")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@contextmanager
def fast_and_repeatable(device: torch.device = CPU) -> Iterator[None]:
    """The same arithmetic whatever the caller has set. Enter this before torch starts its threads, which take the
    denormal mode from their parent."""
    _keep_freed_memory()
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    switches: list[tuple[Any, str, object]] = [(cudnn, "benchmark", False), (cudnn, "deterministic", True)]
    # PyTorch's own defaults. "ieee" is full float32, and TF32 keeps 10 bits of each factor.
    for operation in (backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn):
        switches.append((operation, "fp32_precision", "ieee"))
    switches += [(operation, "fp32_precision", "tf32") for operation in (cudnn.conv, cudnn.rnn)]
    with ExitStack() as undo:
        if device.type == "cuda":
            undo.enter_context(torch.cuda.device(device))
            undo.enter_context(sdpa_kernel(SDPBackend.MATH))  # the fused kernels sum gradients in no fixed order
        if (threads := torch.get_num_threads()) > cores():
            undo.callback(torch.set_num_threads, threads)
            torch.set_num_threads(cores())
        for owner, name, value in switches:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        undo.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)
        torch.set_flush_denormal(True)  # arithmetic on numbers under 1e-38 is many times slower
        if _is_exact_with_onednn():
            mkldnn.matmul.fp32_precision = "bf16"
        undo.enter_context(torch.inference_mode(False))  # which also turns gradients on
        for device_type in ("cpu", "cuda"):
            undo.callback(torch.set_autocast_enabled, device_type, torch.is_autocast_enabled(device_type))
            torch.set_autocast_enabled(device_type, False)
        yield


@contextmanager
def for_small_products() -> Iterator[None]:
    """oneDNN takes longer to set up a small matrix product than MKL takes to compute it."""
    matmul = _MKLDNN.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def _is_exact_with_onednn() -> bool:
    """Whether matrix products can go to oneDNN and stay in full float32. On AMD's Zen 4 and 5 it has twice MKL's speed.

    Torch sends them there only with a permission to round to bfloat16, which oneDNN uses only on newer instructions
    than these processors have. A product that bfloat16 would get wrong confirms that.
    """
    has = torch.cpu.get_capabilities()
    if not has.get("avx512_bf16") or has.get("amx_tile") or has.get("avx10_2"):
        return False
    matmul = _MKLDNN.matmul
    matmul.fp32_precision = "bf16"
    factor = torch.full((256, 256), 1 + 2**-20, dtype=torch.float32, device=CPU)
    is_exact = torch.equal(factor @ torch.eye(256).to(factor), factor)
    matmul.fp32_precision = "ieee"
    return is_exact


class RandomState(NamedTuple):
    """The global generators of Python, NumPy and torch."""

    python: Any
    numpy: Any
    cpu: torch.Tensor
    accelerator: torch.Tensor | None

    @classmethod
    def now(cls, device: torch.device) -> Self:
        accelerator = None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)
        return cls(random.getstate(), np.random.get_state(), torch.get_rng_state(), accelerator)

    def comparable(self) -> tuple[Any, ...]:
        """The CPU's generators, as values that `==` can compare."""
        return self.python, self.numpy[1].tobytes(), self.numpy[2], self.cpu.numpy().tobytes()

    def restore(self, device: torch.device) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.set_rng_state(self.cpu)
        if self.accelerator is not None:
            torch.get_device_module(device).set_rng_state(self.accelerator, device)


@contextmanager
def private_randomness(device: torch.device = CPU) -> Iterator[None]:
    """The global generators are put back afterwards."""
    state = RandomState.now(device)
    try:
        yield
    finally:
        state.restore(device)


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except ShortenTraceback as error:  # the base of the compiler's failures, such as a missing Triton
        reason = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
        raise UserError(
            f"torch.compile failed ({reason}). Install a C++ compiler (for a GPU, Triton), or leave torch_compile out."
        ) from None
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch has no exception of its own for this.
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "DefaultCPUAllocator" not in str(error):
            raise
        reason = str(error).partition("\n")[0] or "MemoryError"
        raise UserError(
            f"The run is out of memory ({reason}). Lower batch_size, eval_batch_size or image_size."
        ) from None


def seed_globals(seed: int, purpose: str, device: torch.device = CPU) -> None:
    """For dropout, and for code that has no generator of its own."""
    number = torch_seed(seed, purpose)
    torch.default_generator.manual_seed(number)
    if device.type != "cpu":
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


@cache
def versions() -> dict[str, str]:
    ours = {"colorfast": colorfast.__version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in _LIBRARIES}


def environment(device: torch.device) -> dict[str, Any]:
    has_tf32 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return {
        "versions": versions(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "precision": "tf32" if has_tf32 else "ieee",
        "threads": torch.get_num_threads(),
    }


def _keep_freed_memory() -> None:
    """glibc gives every large tensor back to the kernel, and the next step faults it in again page by page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
