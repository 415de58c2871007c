from copy import deepcopy

import pytest
import torch
from torch import nn

from colorfast.models import ClassifierSettings, build_classifier, inference_copy
from support import relative_error, with_trained_norms


def trained_looking(name):
    settings = ClassifierSettings(weights="random", batch_norm="update")
    return with_trained_norms(build_classifier(name, classes=25, settings=settings, fast=True))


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
