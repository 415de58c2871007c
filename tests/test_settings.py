from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from colorfast.errors import UserError
from colorfast.settings import Positive, Rate, Share, resolve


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
