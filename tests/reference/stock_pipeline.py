"""The colour stream as a careful user of stock Avalanche and torchvision would write it: the speed baseline."""

import json
from pathlib import Path

import torch
import torchvision
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import DataAttribute, TaskAwareSupervisedClassificationDataset
from avalanche.benchmarks.utils.data_attribute import TaskLabels
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.logging import BaseLogger
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin
from PIL import Image
from torch import nn
from torchvision import transforms


class Crops(torch.utils.data.Dataset):
    """Boxes named "image id/object id", cut from the JPEGs of a GQA folder."""

    def __init__(self, folder, ids, labels, size):
        self.folder, self.labels = Path(folder), [int(label) for label in labels]
        graphs = {}
        for part in ("train", "val"):
            graphs |= json.loads((self.folder / f"{part}_sceneGraphs.json").read_text())
        self.boxes = [(image, graphs[image]["objects"][item]) for image, item in (name.split("/") for name in ids)]
        self.transform = transforms.Compose(
            [
                transforms.Resize((size, size)),
                transforms.ToTensor(),
                transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __len__(self):
        return len(self.boxes)

    def __getitem__(self, index):
        image_id, box = self.boxes[index]
        image = Image.open(self.folder / "images" / f"{image_id}.jpg").convert("RGB")
        right, bottom = min(box["x"] + box["w"], image.width), min(box["y"] + box["h"], image.height)
        return self.transform(image.crop((max(box["x"], 0), max(box["y"], 0), right, bottom))), self.labels[index]


class ResNet34(torchvision.models.ResNet):
    def __init__(self, classes, frozen_statistics):
        super().__init__(torchvision.models.resnet.BasicBlock, [3, 4, 6, 3], num_classes=classes)
        self.frozen_statistics = frozen_statistics

    def train(self, mode=True):
        super().train(mode)
        for module in self.modules():
            if self.frozen_statistics and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self


def as_experience(crops):
    attributes = [DataAttribute(crops.labels, "targets"), TaskLabels([0] * len(crops))]
    dataset = TaskAwareSupervisedClassificationDataset([crops], data_attributes=attributes)
    return benchmark_from_datasets(train=[dataset]).train_stream[0]


def naive(model, *, lr, batch_size, device):
    return Naive(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), lr),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=batch_size,
        eval_mb_size=batch_size,
        device=device,
        evaluator=EvaluationPlugin(accuracy_metrics(stream=True), loggers=BaseLogger()),
    )
