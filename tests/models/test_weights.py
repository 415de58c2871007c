from argparse import Namespace
from collections import OrderedDict
from fractions import Fraction

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from colorfast.errors import UserError
from colorfast.models.backbone import weights_digest
from colorfast.models.weights import load_weights, weights_choice, weights_file


def network(seed, classes=3):
    torch.manual_seed(seed)
    return nn.Sequential(OrderedDict(body=nn.Linear(4, 5), norm=nn.BatchNorm1d(5), fc=nn.Linear(5, classes)))


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def loaded(setting, classes=3):
    model = network(0, classes)
    load_weights(model, weights_file(str(setting)), ("fc.",), choice=weights_choice(str(setting)))
    return model.state_dict()


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(
    "layout",
    [
        lambda state: state,
        lambda state: {"model_state_dict": state, "optimizer": {"state": {0: {"step": torch.ones(1)}}}},
        lambda state: {"teacher": prefixed("backbone.", state) | {"head.mlp.weight": torch.ones(1)}},
        lambda state: {"module": state, "best": np.float64(0.5), "curve": np.ones(3, "f4"), "args": Namespace(lr=1)},
        lambda state: {"state_dict": prefixed("module.encoder_q.", state) | {"module.queue": torch.ones(2)}},
        lambda state: {"state_dict": prefixed("model._orig_mod.", state), "epoch": 3},
        lambda state: {"state_dict": state, "state_dict_ema": state},
        lambda state: prefixed("network.network.", state) | {"weight": torch.ones(2), "bias": torch.ones(2)},
    ],
)
def test_the_usual_layouts_load(tmp_path, layout):
    torch.save(layout(network(1).state_dict()), tmp_path / "weights.pth")
    assert_same(loaded(tmp_path / "weights.pth"), network(1).state_dict())


def test_a_runs_folder_loads_and_a_head_of_another_shape_is_left_alone(tmp_path):
    stored = network(1).state_dict()
    save_file(prefixed("network.", stored), tmp_path / "weights.safetensors")
    assert_same(loaded(tmp_path), stored)
    assert_same(loaded(tmp_path, classes=7), dict(stored) | prefixed("fc.", network(0, 7).fc.state_dict()))


@pytest.mark.parametrize(
    ("layout", "choices"),
    [
        (lambda a, b: {"state_dict": a, "state_dict_ema": b}, ["state_dict", "state_dict_ema"]),
        (lambda a, b: {"student": prefixed("module.", a), "teacher": b}, ["student", "teacher"]),
        (lambda a, b: prefixed("m.encoder_q.", a) | prefixed("m.encoder_k.", b), ["encoder_q", "encoder_k"]),
        (lambda a, b: dict(a) | prefixed("ema.", b), ["top", "ema"]),
    ],
)
def test_two_networks_in_one_file_need_a_choice(tmp_path, layout, choices):
    path, states = tmp_path / "both.pth", [network(seed).state_dict() for seed in (1, 2)]
    torch.save(layout(*states), path)
    with pytest.raises(UserError, match=f"2 sets of weights .*{choices[0]}.*{choices[1]}"):
        loaded(path)
    for choice, state in zip(choices, states, strict=True):
        assert_same(loaded(f"{path}:{choice}"), state)
    with pytest.raises(UserError, match="under 'other'"):
        loaded(f"{path}:other")


def test_the_digest_covers_the_content_and_the_choice_but_not_the_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.pt").write_text("one")
    (tmp_path / "a:b.pt").write_text("two")
    assert weights_digest("w.pt:ema") == weights_digest(f"{tmp_path}/./w.pt:ema")
    assert len({weights_digest(setting) for setting in ("w.pt", "w.pt:ema", "w.pt:model", "a:b.pt")}) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("norm.running_var"), r"norm\.running_var is missing"),
        (lambda state: state.update({"body.bias": torch.ones(6)}), r"body\.bias has the shape \[6\], not \[5\]"),
        (lambda state: state.update({"deeper.weight": torch.ones(6)}), r"the model has no deeper\.weight"),
        (lambda state: state.update(score=Fraction(1, 2)), r"holds a fractions\.Fraction"),
        (lambda state: state.clear(), r"no tensor such as body\.weight"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, change, message):
    state = network(1).state_dict()
    change(state)
    torch.save(state, tmp_path / "weights.pth")
    with pytest.raises(UserError, match=message):
        loaded(tmp_path / "weights.pth")


def test_a_git_lfs_pointer_and_an_unfinished_run_are_named(tmp_path):
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(UserError, match="Git LFS pointer"):
        loaded(tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="finished run"):
        loaded(tmp_path)
