import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import conv2d

from colorfast.models import ClassifierSettings, build_classifier, inference_copy
from colorfast.models.cpu_fast import winograd
from support import relative_error, with_trained_norms


def direct(x, weight, bias):
    return conv2d(x.double(), weight.double(), bias.double(), padding=1)


def drawn(images, inputs, outputs, height, width):
    torch.manual_seed(0)
    shapes = [(images, inputs, height, width), (outputs, inputs, 3, 3), (outputs,)]
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


@given(
    st.integers(1, 3), st.integers(1, 20), st.integers(2, 20), st.integers(1, 15), st.integers(2, 15),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
)  # fmt: skip
@example(7, 3, 2, 56, 56, torch.channels_last)  # in three parts, the last of them short
def test_outputs_and_gradients_equal_the_direct_form(images, inputs, outputs, height, width, layout):
    leaves = drawn(images, inputs, outputs, height, width)
    x, weight = (tensor.contiguous(memory_format=layout) for tensor in leaves[:2])

    result, expected = winograd.convolve(x, weight, leaves[2]), direct(*leaves)
    assert relative_error(result, expected) < 2e-5
    direction = torch.randn_like(expected)
    gradients = (torch.autograd.grad((y * direction).sum(), leaves) for y in (result, expected))
    assert max(map(relative_error, *gradients, strict=True)) < 2e-5


def second_order(convolve, leaves):
    first = torch.autograd.grad(convolve(*leaves).square().sum(), leaves, create_graph=True)
    return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), leaves)


def per_example(convolve, leaves):
    gradient = torch.func.grad(lambda x, *others: convolve(x[None], *others).square().sum(), (0, 1, 2))
    return torch.vmap(gradient, (0, None, None))(*leaves)


def forward_mode(convolve, leaves):
    return torch.func.jvp(convolve, tuple(leaves), tuple(leaf.cos() for leaf in leaves))


@pytest.mark.filterwarnings("ignore")  # torch's, about its own slow paths
@pytest.mark.parametrize("derivative", [second_order, per_example, forward_mode])
def test_strategies_can_take_other_derivatives(derivative):
    leaves = drawn(4, 3, 5, 56, 56)
    assert (
        max(map(relative_error, derivative(winograd.convolve, leaves), derivative(direct, leaves), strict=True)) < 1e-4
    )


@pytest.mark.parametrize(("images", "size", "short_cuts"), [(6, 224, 4 + 3 * 3), (4, 32, 4), (1, 32, 0)])
def test_a_float32_resnet_matches_float64_with_direct_convolutions(monkeypatch, images, size, short_cuts):
    def build(**settings):
        settings = ClassifierSettings(weights="random", **settings)
        return with_trained_norms(build_classifier("resnet18", classes=25, settings=settings, fast=True))

    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *arguments: calls.append(1) or convolve(*arguments))
    fast, exact, x = build(), build(winograd=False).double(), torch.rand(images, 3, size, size)

    # With frozen statistics images do not interact, so the slow oracle need only see the last.
    logits, expected = fast(x)[-1], exact(x[-1:].double())[0]
    assert len(calls) == short_cuts
    assert relative_error(logits, expected) < 1e-4
    assert relative_error(inference_copy(fast)(x)[-1], expected) < 1e-4
    gradients = torch.autograd.grad(logits[0], fast.parameters()), torch.autograd.grad(expected[0], exact.parameters())
    assert (
        max(map(relative_error, *gradients, strict=True)) < 0.03
    )  # an input that rounds across a ReLU's kink counts in full


def test_evaluation_never_leaves_stale_filters():
    model, x = nn.Sequential(nn.Conv2d(128, 128, 3, padding=1)), torch.rand(4, 128, 4, 28)
    winograd.use_winograd(model)
    with torch.no_grad():
        for _ in range(2):
            expected = conv2d(x, model[0].weight, model[0].bias, padding=1)
            assert relative_error(inference_copy(model)(x), expected) < 1e-4
            assert relative_error(model(x), expected) < 1e-4
            model[0].weight.neg_()


@pytest.mark.parametrize("change", [{"stride": 2}, {"padding": 0}, {"groups": 2}, {"padding_mode": "reflect"}])
def test_other_convolutions_are_left_alone(change):
    conv = nn.Conv2d(128, 128, 3, **{"padding": 1} | change)
    winograd.use_winograd(conv)
    assert not isinstance(conv, winograd.WinogradConv2d)
