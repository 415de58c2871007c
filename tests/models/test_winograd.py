import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import conv2d

from colorfast.models import ClassifierSettings, build_classifier, inference_copy, winograd
from support import relative_error, with_trained_norms


@given(
    st.integers(1, 3), st.integers(1, 20), st.integers(1, 20), st.integers(1, 9), st.sampled_from([7, 14, 21, 28]),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
    st.sampled_from([(torch.float64, 1e-10), (torch.float32, 1e-4)]),
)  # fmt: skip
def test_outputs_and_gradients_equal_the_direct_form(images, inputs, outputs, height, width, layout, precision):
    dtype, tolerance = precision
    torch.manual_seed(0)
    shapes = [(images, inputs, height, width), (outputs, inputs, 3, 3), (outputs,)]
    exact = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    x, weight = (tensor.to(dtype, memory_format=layout) for tensor in exact[:2])

    expected = conv2d(*exact, padding=1)
    result = winograd.convolve(x, winograd.transform_filters(weight), exact[2].to(dtype))
    assert relative_error(result, expected) < tolerance
    direction = torch.randn_like(expected)
    gradients = (torch.autograd.grad((y * direction).sum(), exact) for y in (result, expected))
    assert max(map(relative_error, *gradients)) < tolerance


@pytest.mark.parametrize(("images", "size", "short_cuts"), [(24, 224, 3 * 3), (3, 32, 0), (1, 32, 0)])
def test_a_float32_resnet_matches_float64_with_direct_convolutions(monkeypatch, images, size, short_cuts):
    def build(**settings):
        settings = ClassifierSettings(weights="random", **settings)
        return with_trained_norms(build_classifier("resnet18", classes=25, settings=settings))

    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *arguments: calls.append(1) or convolve(*arguments))
    fast, exact, x = build(), build(winograd=False).double(), torch.rand(images, 3, size, size)

    # With frozen statistics images do not interact, so the slow oracle need only see the last.
    logits, expected = fast(x)[-1], exact(x[-1:].double())[0]
    assert len(calls) == short_cuts
    assert relative_error(logits, expected) < 1e-4
    assert relative_error(inference_copy(fast)(x)[-1], expected) < 1e-4
    gradients = torch.autograd.grad(logits[0], fast.parameters()), torch.autograd.grad(expected[0], exact.parameters())
    assert max(map(relative_error, *gradients)) < 0.03  # an input that rounds across a ReLU's kink counts in full


def test_evaluation_never_leaves_stale_filters():
    model, x = nn.Sequential(nn.Conv2d(128, 128, 3, padding=1)), torch.rand(4, 128, 2, 28)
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
