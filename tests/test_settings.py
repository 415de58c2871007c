import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Literal

import numpy as np
import pytest

from colorfast.benchmarks.harness.plan.feature_settings import FeatureChoice
from colorfast.errors import UserError
from colorfast.settings import Positive, Rate, Share, as_argument, declared, declared_arguments, resolve
from colorfast.strategies import TrainerSettings


@dataclass
class Owner:
    count: Positive = 1
    rate: Rate | None = None
    share: Share = 0.5
    flag: bool = True
    text: str = ""
    mode: Literal["a", "b"] = "a"


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("count", "1_000", 1000), ("count", np.int64(3), 3), ("count", "1e3", 1000), ("rate", ".5", 0.5),
        ("rate", "2", 2.0), ("rate", "None", None), ("flag", "false", False), ("flag", "False", False),
        ("text", "007", "007"), ("text", Path("a b"), "a b"), ("mode", "b", "b"),
    ],
)  # fmt: skip
def test_values_take_their_fields_type(name, given, expected):
    value = resolve([Owner], {name: given})[name]
    assert value == expected and type(value) is type(expected)


@pytest.mark.parametrize(
    "pair",
    ["count=0", "count=2.5", "count=True", "count=1,2", "count=", "rate=0", "rate=nan", "rate=inf", "rate=1e999",
     "rate=fast", "rate=0,5", "share=1", "flag=maybe", "mode=c", "count={[]}"],
)  # fmt: skip
def test_nonsense_is_refused_by_name(pair):
    name, value = pair.split("=")
    with pytest.raises(UserError, match=f"^{name} cannot be"):
        resolve([Owner], {name: value})


def test_the_users_value_beats_a_default_which_beats_the_field():
    values = resolve([Owner], {"count": 3}, defaults={"count": 2, "share": 0.1, "elsewhere": 1})
    assert (values["count"], values["share"], values["flag"]) == (3, 0.1, True)


type Text = str
type Count = Positive
type Mode = Literal["fast", "slow"]
type Limit = Rate | None
type Place = Path


@dataclass
class Aliased:
    text: Text = ""
    count: Count = 1
    mode: Mode = "fast"
    limit: Limit = 1.0
    place: Place = Path("here")


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [("text", 12, "12"), ("count", "12", 12), ("mode", "Slow", "slow"), ("limit", "none", None), ("limit", "2", 2.0),
     ("place", 12, "12")],
)  # fmt: skip
def test_an_alias_acts_as_the_type_that_it_names(name, given, expected):
    value = resolve([Aliased], {name: given})[name]
    assert value == expected and type(value) is type(expected)


@pytest.mark.parametrize(("name", "given"), [("count", 0), ("mode", "medium"), ("limit", -1)])
def test_an_alias_keeps_its_range(name, given):
    with pytest.raises(UserError, match=f"^{name} cannot be"):
        resolve([Aliased], {name: given})


FOR_TYPE_CHECKERS = """
from typing import TYPE_CHECKING, ClassVar
from colorfast.settings import Positive
from colorfast.strategies import Strategy

if TYPE_CHECKING:
    import torch
    from collections.abc import Mapping
    from torch import Tensor
    from elsewhere import Weight

class InClassVariable(Strategy):
    defaults: ClassVar[Mapping[str, object]] = {"lr": 0.1}
    count: Positive = 1

class InPrivateField(Strategy):
    _mean: Tensor | None = None
    _layers: list[torch.nn.Module] | None = None
    count: Positive = 1

class InSetting(Strategy):
    weight: Weight = 0.5
    other: Weight | None = 0.5
    count: Positive = 1

class InArgument(Strategy):
    def __init__(self, model: torch.nn.Module, weight: Weight = 0.5, count: Positive = 1):
        pass
"""


@pytest.fixture(params=["", "from __future__ import annotations"], ids=["deferred", "strings"])
def checked_only(request, monkeypatch):
    module = ModuleType("checked_only")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(request.param + FOR_TYPE_CHECKERS, vars(module))
    return module


@pytest.mark.parametrize(
    ("name", "weights"),
    [("InClassVariable", []), ("InPrivateField", []), ("InSetting", ["weight", "other"]), ("InArgument", ["weight"])],
)
def test_a_name_imported_only_for_type_checkers_spoils_no_setting(checked_only, name, weights):
    kind = getattr(checked_only, name)
    settings = declared_arguments(kind, ["model"]) if name == "InArgument" else declared(kind)
    values = resolve([settings], dict.fromkeys(settings, "2"))
    assert values == dict.fromkeys([*weights, "count"], 2)
    assert all(type(values[weight]) is float for weight in weights), "the default's type stands in"
    for refused in ({"count": 0}, *({weight: "heavy"} for weight in weights)):
        with pytest.raises(UserError, match="cannot be"):
            resolve([settings], refused)


def test_a_path_is_recorded_as_text_and_passed_as_a_path():
    def reader(typed: Path, optional: Path | None = None, untyped=Path("table.csv"), aliased: Place = Path("a")):
        pass

    settings = declared_arguments(reader)
    values = resolve([settings], {"typed": "~/007", "aliased": Path("1e3")})
    assert values == {"typed": "~/007", "optional": None, "untyped": "table.csv", "aliased": "1e3"}
    arguments = [as_argument(values[name], declaration.hint) for name, declaration in settings.items()]
    assert arguments == [Path.home() / "007", None, Path("table.csv"), Path("1e3")]
    assert resolve([settings], {"typed": "a", "optional": 12})["optional"] == "12"


@pytest.mark.parametrize("given", ["none", "None", None])
def test_none_turns_a_setting_off_however_it_is_spelled(given):
    defaults = {"clip": 10, "features": "imagenet"}
    values = resolve([TrainerSettings, FeatureChoice], {"clip": given, "features": given}, defaults)
    assert (values["clip"], values["features"]) == (None, "none")
