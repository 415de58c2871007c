import pytest
import timm
import torch
from safetensors.torch import save_file

from colorfast.errors import UserError
from colorfast.models import ClassifierSettings, build_classifier
from reference.plain_training import MEAN, STD
from reference.stock_pipeline import ResNet34
from support import TINY_MODEL


def build(name=TINY_MODEL, seed=0, weights="random", **settings):
    return build_classifier(name, classes=25, seed=seed, settings=ClassifierSettings(weights=str(weights), **settings))


def test_it_is_torchvisions_resnet34_with_imagenet_normalisation():
    model, stock = build("resnet34").eval(), ResNet34().eval()
    stock.fc.load_state_dict(model.network.fc.state_dict())
    model.network.load_state_dict(stock.state_dict())
    images = torch.rand(2, 3, 48, 48)
    torch.testing.assert_close(model(images), stock((images - MEAN) / STD), rtol=1e-3, atol=1e-3)


def test_the_seed_alone_sets_the_initial_weights():
    first = build(seed=1).state_dict()
    torch.rand(5)
    state = torch.get_rng_state()
    torch.testing.assert_close(build(seed=1).state_dict(), first, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(build(seed=2).network.fc.weight, first["network.fc.weight"])


@pytest.mark.parametrize(("policy", "images", "updates"), [("frozen", 4, 0), ("update", 4, 1), ("update", 1, 0)])
def test_batch_norm_follows_the_policy_even_after_train(policy, images, updates):
    model = build(batch_norm=policy).eval().train()
    model(torch.rand(images, 3, 16, 16))
    assert model.network.bn1.num_batches_tracked == updates
    assert model.network.bn1.training == (policy == "update")


@pytest.mark.parametrize(("suffix", "save"), [("safetensors", save_file), ("pth", torch.save)])
def test_a_weights_file_fills_the_backbone(tmp_path, suffix, save):
    stored = timm.create_model(TINY_MODEL).state_dict()
    save(stored, tmp_path / f"weights.{suffix}")
    loaded = build(weights=tmp_path / f"weights.{suffix}").network.state_dict()
    assert all(torch.equal(loaded[name], stored[name]) for name in stored if not name.startswith("fc."))
    assert loaded["fc.weight"].shape[0] == 25


def test_weights_that_do_not_fit_are_refused(tmp_path):
    partial = timm.create_model(TINY_MODEL).state_dict()
    del partial["layer1.0.conv1.weight"]
    save_file(partial, tmp_path / "partial.safetensors")
    (tmp_path / "page.pth").write_text("<html>")
    for name, message in [("partial.safetensors", "does not fit"), ("page.pth", "Cannot load"), ("no", "existing")]:
        with pytest.raises(UserError, match=message):
            build(weights=tmp_path / name)
