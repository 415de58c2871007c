import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d

from colorfast.models.cpu_fast.small_maps import convolve_by_taps


@given(st.integers(1, 5), st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_values_and_gradients_are_the_convolutions(height, width, stride, has_bias):
    torch.manual_seed(0)
    shapes = [(2, 3, height, width), (4, 3, 3, 3), (4,)][: 2 + has_bias]
    x, weight, *bias = inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    bias = bias[0] if bias else None
    ours, plain = convolve_by_taps(x, weight, bias, stride), conv2d(x, weight, bias, stride, padding=1)
    torch.testing.assert_close(ours, plain)
    upstream = torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, upstream) for y in (ours, plain)))
