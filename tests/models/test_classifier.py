from functools import partial

import pytest
import timm
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.training import AGEM, GSS_greedy
from safetensors.torch import save_file
from torch.utils.data import TensorDataset

from colorfast.benchmarks.studies.baselines.stock_pipeline import ResNet34
from colorfast.errors import UserError
from colorfast.models import ClassifierSettings, build_classifier
from reference.plain_training import MEAN, STD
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
    state = timm.create_model(TINY_MODEL).state_dict()
    del state["layer1.0.conv1.weight"]
    save_file(state, tmp_path / "partial.safetensors")
    (tmp_path / "page.pth").write_text("<html>")
    for name, message in [("partial.safetensors", "does not fit"), ("page.pth", "Cannot load"), ("no", "existing")]:
        with pytest.raises(UserError, match=message):
            build(weights=tmp_path / name)


def sized(name, size, weights="random", **options):
    settings = ClassifierSettings(weights=str(weights), batch_norm="update")
    return build_classifier(name, classes=7, settings=settings, image_size=size, **options)


@pytest.mark.parametrize("name", ["test_vit", "deit_tiny_distilled_patch16_224", "levit_128s", "mobileone_s0"])
def test_other_architectures_train_at_other_sizes(name):
    model = sized(name, 64, fast=True)
    logits = model(torch.rand(2, 3, 64, 64))
    logits.sin().sum().backward()
    assert logits.shape == (2, 7) and all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_size_that_a_model_cannot_take_is_refused():
    with pytest.raises(UserError, match=r"cannot take images of 8 px.*image_size=160"):
        sized("test_vit", 8)


def test_a_files_position_embedding_is_resampled(tmp_path):
    stored = timm.create_model("test_vit")
    save_file(stored.state_dict(), tmp_path / "vit.safetensors")
    stored.set_input_size((64, 64))
    assert torch.equal(sized("test_vit", 64, tmp_path / "vit.safetensors").network.pos_embed, stored.pos_embed)


def test_an_encoder_without_a_classifier_gets_one_that_a_run_can_reload(tmp_path, monkeypatch):
    monkeypatch.setattr(timm, "create_model", partial(timm.create_model, depth=1))
    model, images = sized("qwen3_vit_88m_enc", 64, seed=1).eval(), torch.rand(2, 3, 64, 64)
    save_file(model.state_dict(), tmp_path / "weights.safetensors")
    assert model(images).shape == (2, 7)
    assert torch.equal(sized("qwen3_vit_88m_enc", 64, tmp_path, seed=2).eval()(images), model(images))


def test_a_distillation_heads_logits_are_left_out():
    model = sized("deit_tiny_distilled_patch16_224", 32)
    model.network.set_distilled_training()
    assert model(torch.rand(2, 3, 32, 32)).shape == (2, 7)


def test_the_error_for_a_failed_download_gives_the_tagged_address(monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(UserError, match=r"huggingface\.co/timm/efficientnet_b0\.ra_in1k "):
        build("efficientnet_b0", weights="pretrained")


@pytest.mark.filterwarnings("ignore")  # Avalanche's, about its own deprecated calls
@pytest.mark.parametrize(
    "strategy",
    [
        partial(AGEM, patterns_per_exp=8, sample_size=4),
        partial(GSS_greedy, mem_size=200, input_size=[3, 16, 16]),
    ],
)
def test_stock_strategies_that_view_gradients_train_it(strategy):
    torch.manual_seed(0)
    # Stock GSS fails on a batch that is larger than its memory so far, so the first experience cannot be short.
    data = TensorDataset(torch.rand(128, 3, 16, 16), torch.arange(128) % 4)
    data.targets = data.tensors[1].tolist()
    model = build()
    before = model.network.fc.weight.clone()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    trainer = strategy(model=model, optimizer=optimizer, criterion=torch.nn.CrossEntropyLoss(), train_mb_size=4)
    trainer.train(nc_benchmark(data, data, 2, task_labels=False, seed=0).train_stream)
    assert not torch.equal(model.network.fc.weight, before)


@pytest.mark.parametrize("name", ["levit_128s", "repvit_m0_9"])
def test_an_imagenet_head_is_dropped_whole(tmp_path, name):
    stored = timm.create_model(name).state_dict()
    save_file({key: tensor + 1 for key, tensor in stored.items()}, tmp_path / "imagenet.safetensors")
    loaded, fresh = (sized(name, None, weights).network for weights in (tmp_path / "imagenet.safetensors", "random"))
    torch.testing.assert_close(loaded.head.state_dict(), fresh.head.state_dict(), rtol=0, atol=0)
