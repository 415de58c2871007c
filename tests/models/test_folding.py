from collections import OrderedDict
from copy import deepcopy

import pytest
import torch
from torch import nn

from colorfast.models import Classifier
from support import small_network, with_trained_norms


def pair(change):
    """A classifier that folds and one that does not, in float64."""
    network = with_trained_norms(small_network())
    change(network)
    return [Classifier(deepcopy(network), frozen_statistics=True, folds=folds).double() for folds in (True, False)]


def share_a_norm(network):
    network.layer1[0].bn2 = network.layer1[0].bn1


def hook_a_convolution(network):
    network.conv1.register_forward_hook(lambda layer, inputs, output: output.tanh())


def read_weights_in_a_hook(network):
    network.layer1[0].register_forward_hook(lambda block, inputs, output: output + block.conv1.weight.sum())


def add_a_bias(network):
    network.conv1.bias = nn.Parameter(torch.randn(len(network.conv1.weight)))


@pytest.mark.parametrize(
    ("change", "folds"),
    [
        (id, True),
        (add_a_bias, True),
        (share_a_norm, True),
        (hook_a_convolution, False),
        (read_weights_in_a_hook, False),
    ],
)
def test_folding_in_training_changes_no_output_or_gradient(change, folds):
    x, outcomes, kept = torch.rand(4, 3, 64, 64, dtype=torch.float64), [], []
    for model in pair(change):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda saved, to=sizes: to.append(saved.numel()) or saved, lambda saved: saved
        ):
            logits = model(x)
        outcomes.append((logits, torch.autograd.grad(logits.sin().sum(), list(model.parameters())), model.state_dict()))
        kept.append(sum(sizes))
        assert isinstance(model.network.conv1.weight, nn.Parameter)
    torch.testing.assert_close(*outcomes, rtol=1e-9, atol=1e-12)
    assert (kept[0] < 0.9 * kept[1]) == folds


def test_a_global_hook_sees_each_convolutions_own_output(monkeypatch):
    outputs = []
    hooks = OrderedDict({0: lambda layer, inputs, output: outputs.append(output.clone())})
    monkeypatch.setattr(torch.nn.modules.module, "_global_forward_hooks", hooks)
    x, first_outputs = torch.rand(4, 3, 64, 64, dtype=torch.float64), []
    for model in pair(id):
        outputs.clear()
        model(x)
        first_outputs.append(outputs[0])
    assert torch.equal(*first_outputs)
