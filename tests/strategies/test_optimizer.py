import pytest
import torch

from colorfast.strategies.core.optimizer import SGD, Adam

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


@pytest.mark.parametrize("options", [{}, {"momentum": 0.9}, {"weight_decay": 0.1}])
def test_sgd_takes_torchs_steps_and_calls_each_hook_once(options):
    weights, calls = [], []
    for kind in (torch.optim.SGD, SGD):
        weight, unused = torch.ones(3, requires_grad=True), torch.ones(1, requires_grad=True)
        optimizer = kind([weight, unused], 0.1, **options)
        hook = optimizer.register_step_post_hook(lambda optimizer, *_: calls.append(type(optimizer)))
        for step in range(5):
            if step == 3:
                hook.remove()
            optimizer.zero_grad()
            (weight * torch.arange(3)).square().sum().backward()
            optimizer.step()
        weights.append(torch.cat([weight, unused]))
    assert torch.equal(*weights) and calls.count(SGD) == 3
