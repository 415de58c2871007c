"""The two small networks that the continual-learning literature trains from scratch."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

from colorfast.models.cpu_fast import guard_strided_convolutions


def perceptron(widths: Sequence[int]) -> nn.Sequential:
    """`widths` go from the input to the logits. Xavier-uniform weights and zero biases (Buzzega et al., 2020)."""
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        nn.init.xavier_uniform_(linear.weight)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def slim_resnet18(channels: int, width: int, classes: int) -> nn.Sequential:
    """ResNet-18 with a 3x3 stem and no early pooling (Lopez-Paz and Ranzato, 2017), as torch initialises its layers."""
    layers = [nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    layers += [BasicBlock(width, width), BasicBlock(width, width)]
    for inputs, outputs in pairwise([width, 2 * width, 4 * width, 8 * width]):
        shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride=2, bias=False), nn.BatchNorm2d(outputs))
        layers += [BasicBlock(inputs, outputs, stride=2, downsample=shortcut), BasicBlock(outputs, outputs)]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, classes))
    guard_strided_convolutions(network)
    return network.to(memory_format=torch.channels_last)  # the first filter passes its layout on to every map
