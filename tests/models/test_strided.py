from copy import deepcopy

import pytest
import torch
from timm.layers import Conv2dSame, StdConv2d
from torch import nn
from torch.overrides import TorchFunctionMode

from colorfast.models.cpu_fast import guard_strided_convolutions


class Strides(TorchFunctionMode):
    """Records the strides that reach the kernel."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.conv2d:
            self.seen.append(args[3])
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("conv_class", [nn.Conv2d, Conv2dSame, StdConv2d])
@pytest.mark.parametrize(("channels", "groups", "stride"), [(3, 1, 2), (15, 1, (3, 2)), (24, 4, 2)])
def test_a_guarded_convolution_is_the_same_function_without_the_stride(conv_class, channels, groups, stride):
    torch.manual_seed(0)
    conv = conv_class(channels, 48, 1, stride, padding=0, groups=groups)
    exact = deepcopy(conv).double()
    guard_strided_convolutions(conv.to(memory_format=torch.channels_last))
    x = torch.rand(4, channels, 31, 32).contiguous(memory_format=torch.channels_last).requires_grad_()
    with Strides() as strides:
        output = conv(x)
    assert strides.seen == [(1, 1)] and conv.stride == exact.stride
    expected = exact(x.double())
    torch.testing.assert_close(output, expected.float(), rtol=1e-4, atol=1e-4)
    gradients = torch.autograd.grad(output.sin().mean(), [x, conv.weight])
    exact_gradients = torch.autograd.grad(expected.sin().mean(), [x, exact.weight])
    torch.testing.assert_close(gradients, exact_gradients, rtol=1e-3, atol=1e-6, check_dtype=False)


def test_other_convolutions_are_left_alone():
    model = nn.Sequential(nn.Conv2d(16, 8, 1, 2), nn.Conv2d(3, 8, 3, 2), nn.Conv2d(3, 8, 1))
    guard_strided_convolutions(model)
    assert {type(conv) for conv in model} == {nn.Conv2d}


def test_a_guarded_transposed_convolution_is_the_same_function_in_the_plain_layout():
    conv = nn.ConvTranspose2d(48, 3, 1, 2, output_padding=1)
    exact = deepcopy(conv).double()
    guard_strided_convolutions(conv.to(memory_format=torch.channels_last))
    x = torch.rand(4, 48, 9, 9).contiguous(memory_format=torch.channels_last)
    assert conv(x).is_contiguous()
    torch.testing.assert_close(conv(x), exact(x.double()).float())
