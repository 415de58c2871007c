import io
from collections import Counter, OrderedDict, deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from colorfast.benchmarks.harness.train.plugin_state import Codec

KEYS = st.none() | st.booleans() | st.integers(-(2**130), 2**130) | st.text(max_size=3) | st.floats(allow_nan=False)
VALUES = st.recursive(
    KEYS | st.sets(KEYS) | st.frozensets(KEYS) | st.lists(KEYS).map(Counter),
    lambda inner: (
        st.lists(inner).flatmap(lambda items: st.sampled_from([items, tuple(items), deque(items)]))
        | st.dictionaries(KEYS | st.tuples(KEYS), inner).flatmap(lambda d: st.sampled_from([d, OrderedDict(d)]))
    ),
    max_leaves=8,
)


def through_a_file(value, **live):
    codec, file = Codec(live | {"trainer": SimpleNamespace(device="cpu")}, {}), io.BytesIO()
    torch.save(codec.encode(value, "state"), file)
    return codec.decode(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


@given(VALUES)
def test_containers_come_back_equal_and_of_their_type(value):
    back = through_a_file(value)
    assert back == value and type(back) is type(value)


def test_sharing_and_links_to_the_model_are_kept():
    weight, own, loop = torch.nn.Parameter(torch.ones(2, 2)), torch.zeros(4), []
    loop.append(loop)
    link, view, first, part, again, loop = through_a_file([weight, weight.data[1], own, own[2:], own, loop], w=weight)
    view += 1
    part += 1
    assert link is weight and weight.tolist() == [[1, 1], [2, 2]]
    assert again is first and first.tolist() == [0, 0, 1, 1] and not own.any()
    assert loop[0] is loop


def test_numpy_values_and_generators_keep_their_types_and_places():
    generators = [np.random.default_rng(1), np.random.RandomState(1)]
    number, array, *back = through_a_file([np.float32(0.1), np.arange(6, dtype=np.int16)[::-2], *generators])
    assert (type(number), number, array.dtype, array.tolist()) == (np.float32, np.float32(0.1), np.int16, [5, 3, 1])
    assert [own.random() for own in back] == [own.random() for own in generators]


@pytest.mark.parametrize("name", ["os:getcwd", "colorfast.storage:os.getcwd", "colorfast.storage:Path"])
def test_a_file_cannot_name_code_outside_the_trusted_modules(name):
    with pytest.raises(LookupError):
        Codec({}, {}).decode(("name", name))
