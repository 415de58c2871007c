import pytest
import torch
from avalanche.models import SlimResNet18
from torch import nn

from colorfast.errors import UserError
from colorfast.models.base import ModelRequest
from colorfast.models.builtin import Mlp, SlimResNet
from colorfast.settings import resolve


def built(kind, shape, **given):
    torch.manual_seed(0)
    return kind(**resolve([kind], given)).build(ModelRequest(10, 0, torch.zeros(2, *shape), {}))


@pytest.mark.parametrize(("given", "widths"), [({}, [100, 100]), ({"widths": "[40,9]"}, [40, 9]), ({"widths": 7}, [7])])
def test_the_perceptron_has_its_widths_with_relu_between(given, widths):
    network = built(Mlp, (1, 28, 28), **given)
    assert [type(layer) for layer in network] == [nn.Flatten, *[nn.Linear, nn.ReLU] * len(widths), nn.Linear]
    assert [layer.in_features for layer in network[1::2]] == [784, *widths] and network[-1].out_features == 10


def test_the_perceptron_starts_from_xavier_uniform_weights_and_zero_biases():
    for layer in built(Mlp, (1, 28, 28))[1::2]:
        bound = (6 / (layer.in_features + layer.out_features)) ** 0.5
        assert 0.98 * bound < layer.weight.abs().max() <= bound and not layer.bias.any()


def test_the_slim_resnet_is_the_function_that_avalanche_has():
    ours, theirs = built(SlimResNet, (3, 32, 32)), SlimResNet18(10)
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    images = torch.rand(4, 3, 32, 32)
    torch.testing.assert_close(ours(images), theirs(images))


def test_the_slim_resnet_takes_one_grey_image_and_refuses_what_is_no_image():
    assert built(SlimResNet, (1, 28, 28))(torch.rand(1, 1, 28, 28)).shape == (1, 10)
    with pytest.raises(UserError, match="--model mlp"):
        built(SlimResNet, (784,))
