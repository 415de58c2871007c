"""Time the hypernetwork's penalty and its gradient beside a loop over 99 earlier objects, at the default sizes.

python tests/speed_hypernet.py
"""

import statistics
from timeit import timeit

import torch

from colorfast.benchmarks.harness.frozen import HeadSettings
from colorfast.strategies.hypernet import Hypernet, penalty
from reference import plain_hypernet

embeddings, _ = HeadSettings().embeddings([""] * 99, seed=0)
generator = Hypernet().adapt(HeadSettings().head(embeddings, features=512, classes=25, seed=0)).generator
theta, earlier = dict(generator.named_parameters()), embeddings.vectors.detach()
snapshot, weights = torch.randn_like(generator(earlier)), list(theta.values())
sides = [
    lambda: torch.autograd.grad(plain_hypernet.penalty(weights, earlier, snapshot), weights),
    lambda: torch.autograd.grad(penalty(generator, theta, earlier, snapshot), weights),
]
ratios = [timeit(sides[0], number=1) / timeit(sides[1], number=1) for _ in range(10)][1:]
print(f"median ratio {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})")
