"""Faster ways to compute the same convolutions on a CPU."""

from colorfast.models.cpu_fast.acceleration import accelerate
from colorfast.models.cpu_fast.strided import guard_strided_convolutions

__all__ = ["accelerate", "guard_strided_convolutions"]
