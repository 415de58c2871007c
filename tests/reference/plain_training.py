"""Naive, ER and A-GEM as their papers write them: one loop, default Adam, flat gradient vectors.

It shares only the seeded generators with the product, so that both draw the same examples.
"""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from colorfast.seeding import generator

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def project(gradient, reference):
    """Equation 3 of the GQA paper."""
    if gradient @ reference >= 0:
        return gradient
    return gradient - (gradient @ reference) / (reference @ reference) * reference


def train(network, experiences, method, *, lr, batch_size, memory_size, seed, frozen, mean=MEAN, std=STD):
    """Train on lists of (image, label) in place. Returns how many gradients were projected."""
    keeping, reading = generator(seed, "reservoir"), generator(seed, "replay")
    optimizer = torch.optim.Adam(network.parameters(), lr)
    memory, arrived, projections = [], 0, 0

    def flat_gradient(examples):
        network.train()
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d) and (frozen or len(examples) == 1):
                module.eval()
        images = torch.stack([image for image, _ in examples]).contiguous()
        network.zero_grad()
        cross_entropy(network((images - mean) / std), torch.tensor([label for _, label in examples])).backward()
        return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])

    for experience in experiences:
        for start in range(0, len(experience), batch_size):
            batch = experience[start : start + batch_size]
            replayed = []
            if method != "naive" and memory:
                replayed = [memory[i] for i in reading.choice(len(memory), min(batch_size, len(memory)), replace=False)]

            gradient = flat_gradient(batch + replayed if method == "er" else batch)
            if method == "agem" and replayed:
                statistics = [buffer.clone() for buffer in network.buffers()]
                projected = project(gradient, flat_gradient(replayed))
                for buffer, kept in zip(network.buffers(), statistics, strict=True):
                    buffer.copy_(kept)
                projections += projected is not gradient
                gradient = projected

            pieces = gradient.split([parameter.numel() for parameter in network.parameters()])
            for parameter, piece in zip(network.parameters(), pieces, strict=True):
                parameter.grad = piece.view(parameter.shape)
            optimizer.step()

            for example in batch:
                arrived += 1
                if arrived <= memory_size:
                    memory.append(example)
                elif (slot := keeping.integers(arrived)) < memory_size:
                    memory[slot] = example
    return projections
