import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, chisquare

from colorfast.strategies.core.memory import Reservoir


def test_every_row_is_equally_likely_at_every_prefix():
    capacity, length, trials = 5, 30, 3000
    held = np.zeros((length, length))  # [prefix, row]
    for seed in range(trials):
        reservoir = Reservoir(capacity, seed)
        for row in range(length):
            reservoir.add([row])
            held[row, reservoir.rows] += 1
    for last in range(length):
        low, high = binom.interval(1 - 1e-5, trials, min(1, capacity / (last + 1)))
        assert low <= held[last, : last + 1].min() and held[last, : last + 1].max() <= high
        assert not held[last, last + 1 :].any()


def test_every_subset_is_equally_likely():
    subsets = []
    for seed in range(3000):
        reservoir = Reservoir(2, seed)
        reservoir.add(range(5))
        subsets.append(sum(2**row for row in reservoir.rows))
    _, counts = np.unique(subsets, return_counts=True)
    assert len(counts) == 10
    assert chisquare(counts).pvalue > 1e-3


@given(st.integers(0, 12), st.lists(st.integers(0, 9), max_size=10), st.integers(0, 99))
def test_it_is_bounded_and_blind_to_batching_and_reading(capacity, batch_sizes, seed):
    batched, single, arrived = Reservoir(capacity, seed), Reservoir(capacity, seed), 0
    for size in batch_sizes:
        batched.add(range(arrived, arrived + size))
        arrived += size
        drawn = batched.sample(4).tolist()
        assert len(set(batched.rows)) == len(batched) == min(capacity, arrived)
        assert len(set(drawn)) == len(drawn) == min(4, len(batched))
        assert set(drawn) <= set(batched.rows) <= set(range(arrived))
    for row in range(arrived):
        single.add([row])
    assert single.rows == batched.rows


def test_replay_draws_uniformly():
    reservoir = Reservoir(20, seed=0)
    reservoir.add(range(20))
    drawn = np.concatenate([reservoir.sample(3) for _ in range(2000)])
    assert chisquare(np.bincount(drawn, minlength=20)).pvalue > 1e-3
