"""Moving a batch to the device without waiting for it, and computing there in half precision."""

import numpy as np
import torch
from torch import Tensor, nn

from colorfast.errors import UserError

_CPU = torch.device("cpu")


def to_device(array: np.ndarray | Tensor, device: torch.device | str) -> Tensor:
    """From pinned memory the copy is only queued, so the host gathers the next batch while a GPU trains on this one."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    if device == _CPU:
        return tensor.cpu()
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def call_in_precision(network: nn.Module, x: Tensor, bfloat16: bool) -> Tensor:
    """Only the network is ever in bfloat16: losses, gradients and whatever a strategy computes stay in float32."""
    if not bfloat16:
        return network(x)
    if x.is_cuda and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise UserError("This GPU has no bfloat16. Leave that setting out.")
    with torch.autocast(x.device.type, torch.bfloat16):
        return network(x).float()
