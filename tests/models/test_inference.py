from copy import deepcopy

import pytest
import torch
from torch import nn

from colorfast.models import ClassifierSettings, build_classifier, inference_copy


def trained_looking(name):
    model = build_classifier(name, classes=25, settings=ClassifierSettings(weights="random", batch_norm="update"))
    torch.manual_seed(0)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, 0.3, 1)
            nn.init.uniform_(norm.bias, -0.3, 0.3)
            norm.running_mean.uniform_(-0.3, 0.3)
            norm.running_var.uniform_(0.5, 2)
    return model


def relative_error(result, expected):
    return float((result - expected).norm() / expected.norm())


@pytest.mark.parametrize("name", ["resnet18", "test_resnet", "test_efficientnet"])
def test_the_copy_is_the_same_function_and_leaves_the_model_alone(name):
    model, images = trained_looking(name), torch.rand(3, 3, 40, 40)
    before = deepcopy(model)
    with torch.no_grad():
        logits = inference_copy(model)(images)
        assert relative_error(logits, deepcopy(model).double().eval()(images.double())) < 1e-5
    assert [module.training for module in model.modules()] == [module.training for module in before.modules()]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_a_resnet_keeps_no_batch_norm():
    assert not any(isinstance(m, nn.BatchNorm2d) for m in inference_copy(trained_looking("resnet18")).modules())
