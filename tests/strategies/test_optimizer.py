import pytest
import torch

from colorfast.strategies.core.optimizer import Adam

LAYOUTS = [torch.contiguous_format, torch.channels_last]


@pytest.mark.parametrize("of_gradient", LAYOUTS)
@pytest.mark.parametrize("of_weight", LAYOUTS)
def test_it_is_plain_adam_in_any_layout(of_weight, of_gradient):
    torch.manual_seed(0)
    plain = torch.randn(4, 5, 3, 3, requires_grad=True)
    ours = plain.detach().clone(memory_format=of_weight).requires_grad_()
    optimizers = torch.optim.Adam([plain], 0.1), Adam([ours], 0.1, fused=True)
    for gradient in torch.randn(3, *plain.shape):
        plain.grad, ours.grad = gradient, gradient.clone(memory_format=of_gradient)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, plain)
