"""The hypernetwork and equation 4 of the GQA paper, an object and an example at a time."""

from copy import deepcopy

import torch
from torch.nn.functional import cross_entropy

from colorfast.benchmarks.studies.baselines.plain_hypernet import generate, penalty


def classify(weights, shapes, features):
    for depth, (outputs, inputs) in enumerate(shapes):
        matrix, bias, weights = weights.split([outputs * inputs, outputs, len(weights) - outputs * (inputs + 1)])
        features = matrix.view(outputs, inputs) @ (features.relu() if depth else features) + bias
    return features


def train(theta, embeddings, shapes, experiences, *, beta, lr, batch_size):
    """`experiences` holds, for each object, its index and a list of (features, label). It trains in place."""
    optimizer, earlier = torch.optim.Adam(theta, lr), []
    for item, examples in experiences:
        own_optimizer, old_theta = torch.optim.Adam([embeddings[item]], lr), [part.detach().clone() for part in theta]
        for start in range(0, len(examples), batch_size):
            batch = examples[start : start + batch_size]
            optimizer.zero_grad()
            logits = [classify(generate(theta, embeddings[item]), shapes, features) for features, _ in batch]
            own_optimizer.zero_grad()
            cross_entropy(torch.stack(logits), torch.tensor([label for _, label in batch])).backward()
            if earlier:
                trial = deepcopy(optimizer)
                stepped = trial.param_groups[0]["params"]
                for copy, part in zip(stepped, theta, strict=True):
                    copy.grad = part.grad.clone()
                trial.step()
                ahead = [part + (copy - part).detach() for part, copy in zip(theta, stepped, strict=True)]
                (beta * penalty(ahead, earlier, [generate(old_theta, e) for e in earlier])).backward()
            optimizer.step()
            own_optimizer.step()
        earlier.append(embeddings[item].detach())
