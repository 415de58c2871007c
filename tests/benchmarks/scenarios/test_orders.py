import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colorfast.benchmarks.scenarios.orders import OrderSettings, arrange_stream
from colorfast.errors import UserError
from colorfast.seeding import generator

ORDERS = ["sorted", "shuffled", "blurry", "repeated"]
CLASSES = np.arange(2000) % 20  # of each row


def stream_of(order, experiences=5, seed=0, draw_class_order=True, classes=CLASSES, **settings):
    return arrange_stream(
        np.arange(len(classes)),
        classes,
        experiences=experiences,
        seed=seed,
        settings=OrderSettings(order=order, **settings),
        draw_class_order=draw_class_order,
    )


def counts_of(stream):
    """[experience, class]"""
    return np.array([np.bincount(CLASSES[rows], minlength=20) for rows in stream])


@pytest.mark.parametrize("order", ORDERS)
@given(sizes=st.lists(st.integers(1, 9), min_size=1, max_size=8), share=st.floats(0, 0.99), data=st.data())
def test_every_example_arrives_once_and_no_experience_is_empty(order, sizes, share, data):
    classes = np.repeat(3 * np.arange(len(sizes)), sizes)
    rows = 7 + 2 * np.arange(len(classes))
    experiences = data.draw(st.integers(1, len(sizes)))
    settings = OrderSettings(order=order, blurry_share=share, disjoint_share=data.draw(st.floats(0, 1)))
    stream = arrange_stream(rows, classes, experiences=experiences, seed=len(rows), settings=settings)
    assert len(stream) == experiences
    assert all(len(part) for part in stream)
    assert sorted(np.concatenate(stream)) == list(rows)


@pytest.mark.parametrize("order", ORDERS)
def test_the_seed_alone_decides_the_stream(order):
    first, again, other = (np.concatenate(stream_of(order, seed=seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("seed", range(3))
def test_one_experience_for_each_object_gives_the_gqa_streams_of_release_0_2(seed):
    objects = np.random.default_rng(seed).integers(12, size=300)
    random = generator(seed, "stream")
    by_object = [random.permutation(np.flatnonzero(objects == item)) for item in random.permutation(12)]
    assert [*map(list, stream_of("sorted", 12, seed, classes=objects))] == [*map(list, by_object)]

    shuffled = stream_of("shuffled", 12, seed, classes=objects)
    assert [*map(len, shuffled)] == [*map(len, by_object)]
    assert np.array_equal(np.concatenate(shuffled), generator(seed, "stationary stream").permutation(300))


def test_a_fixed_order_takes_the_classes_as_numbered_and_still_shuffles_the_examples():
    stream = stream_of("sorted", 3, draw_class_order=False)
    assert [set(CLASSES[rows]) for rows in stream] == [set(range(7)), set(range(7, 14)), set(range(14, 20))]
    assert list(stream[0]) != sorted(stream[0])


def test_blurry_keeps_the_disjoint_classes_whole_and_pools_a_share_of_the_others():
    moved, classes_in_first = [], set()
    for seed in range(40):
        counts = counts_of(stream_of("blurry", seed=seed, disjoint_share=0.25, blurry_share=0.3))
        assert ((counts > 0).sum(axis=0) == 1).sum() == 5
        moved.append(2000 - counts.max(axis=0).sum())
        classes_in_first.add((counts.argmax(axis=0) == 0).sum())
    assert max(moved) <= 450  # 0.3 of 15 classes of 100
    assert np.mean(moved) == pytest.approx(450 * 4 / 5, rel=0.08)  # a fifth of the pool is dealt back to its class
    assert len(classes_in_first) > 3


@pytest.mark.parametrize(("appearances", "parts"), [(2, [50, 50]), (4, [25] * 4), (9, [20] * 5)])
def test_repeated_shares_each_class_equally_among_experiences(appearances, parts):
    for counts in counts_of(stream_of("repeated", appearances=appearances)).T:
        assert list(counts[counts > 0]) == parts


def test_more_experiences_than_classes_are_refused():
    with pytest.raises(UserError, match="`experiences` to at most 20"):
        stream_of("sorted", 21)
