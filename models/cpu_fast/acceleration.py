"""The one way in to the CPU's short cuts."""

from torch import nn

from colorfast.models.cpu_fast.strided import guard_strided_convolutions
from colorfast.models.cpu_fast.winograd import use_winograd


def accelerate(model: nn.Module) -> None:
    """Give a channels-last model faster convolutions on a CPU, in place. Only the rounding changes."""
    guard_strided_convolutions(model)
    use_winograd(model)
