"""A run as a careful user of stock Avalanche and torchvision would write it: the speed baseline.

    python stock_pipeline.py JOB.json

Stock replay fills its memory only between experiences. So that both sides take the same steps, the memory here is a
reservoir that follows every step; the template, the loaders, A-GEM's projection and SLDA are Avalanche's.
"""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
import torchvision
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import DataAttribute, TaskAwareSupervisedClassificationDataset
from avalanche.benchmarks.utils.data_attribute import TaskLabels
from avalanche.core import SupervisedPlugin
from avalanche.logging import BaseLogger
from avalanche.models import SlimResNet18
from avalanche.training import Naive, StreamingLDA
from avalanche.training.plugins import AGEMPlugin, EvaluationPlugin
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset, default_collate
from torchvision import transforms

from colorfast.seeding import generator


class Crops(torch.utils.data.Dataset):
    """Boxes named "image id/object id", cut from the JPEGs of a GQA folder."""

    def __init__(self, folder: str | Path, ids: Sequence[str], labels: Sequence[int], size: int) -> None:
        self.folder = Path(folder)
        self.labels = labels
        graphs: dict[str, Any] = {}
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

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image_id, box = self.boxes[index]
        image = Image.open(self.folder / "images" / f"{image_id}.jpg").convert("RGB")
        right, bottom = min(box["x"] + box["w"], image.width), min(box["y"] + box["h"], image.height)
        return self.transform(image.crop((max(box["x"], 0), max(box["y"], 0), right, bottom))), self.labels[index]


class Arrays(torch.utils.data.Dataset):
    """Images in memory, read as torchvision's MNIST and CIFAR read theirs."""

    def __init__(self, pixels: np.ndarray, labels: Sequence[int], augment: bool) -> None:
        self.pixels, self.labels = pixels, labels
        shifts = [transforms.RandomCrop(32, 4, padding_mode="reflect"), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose([*(shifts if augment else ()), transforms.ToTensor()])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


type Images = Crops | Arrays


class ResNet34(torchvision.models.ResNet):
    """With BatchNorm's statistics frozen."""

    def __init__(self) -> None:
        super().__init__(torchvision.models.resnet.BasicBlock, [3, 4, 6, 3], num_classes=25)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class Stream(SupervisedPlugin):
    """Follows the stream: fills the reservoir, and tests along the way."""

    def __init__(self, job: SimpleNamespace, trained_on: Images, tested_on: Images) -> None:
        super().__init__()
        self.job = job
        self.trained_on, self.tested_on = trained_on, tested_on
        self.classifier: Callable[[Tensor], Tensor] = nn.Identity()  # after the model
        self.rows = [row for rows in job.experiences for row in rows]
        self.memory: list[int] = []
        self.trained = 0
        self.tested = 0
        self.keeping = generator(job.seed, "reservoir")
        self.reading = generator(job.seed, "replay")

    def sample(self) -> list[Tensor]:
        slots = self.reading.choice(len(self.memory), min(self.job.batch_size, len(self.memory)), replace=False)
        return default_collate([(*self.trained_on[self.memory[slot]], 0) for slot in slots])

    @torch.no_grad()
    def test(self, strategy: Naive, rows: list[int]) -> list[int]:
        self.tested += len(rows)
        loader = DataLoader(Subset(self.tested_on, rows), self.job.eval_batch_size, **self.job.loader)
        was_training = strategy.model.training
        strategy.model.eval()
        logits = [self.classifier(strategy.model(x.to(strategy.device))) for x, _ in loader]
        strategy.model.train(was_training)
        return [label for part in logits for label in part.argmax(1).tolist()]

    def before_training(self, strategy: Naive, **kwargs: Any) -> None:
        self.test(strategy, self.job.test)

    def before_training_iteration(self, strategy: Naive, **kwargs: Any) -> None:
        self.arriving = len(strategy.mb_y)

    def after_training_iteration(self, strategy: Naive, **kwargs: Any) -> None:
        point = self.trained * self.job.eval_points // len(self.rows)
        for row in self.rows[self.trained : self.trained + self.arriving]:
            self.trained += 1
            if self.trained <= self.job.memory:
                self.memory.append(row)
            elif (slot := self.keeping.integers(self.trained)) < self.job.memory:
                self.memory[slot] = row
        if self.trained * self.job.eval_points // len(self.rows) > point:
            self.predicted = self.test(strategy, self.job.test)

    def after_training_exp(self, strategy: Naive, **kwargs: Any) -> None:
        if self.job.eval_groups:
            self.test(strategy, self.job.around[strategy.experience.current_experience])


class Replay(SupervisedPlugin):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self.stream = stream

    def before_training_iteration(self, strategy: Naive, **kwargs: Any) -> None:
        if self.stream.memory:
            pairs = zip(strategy.mbatch, self.stream.sample(), strict=True)
            strategy.mbatch = [torch.cat([new, stored.to(new.device)]) for new, stored in pairs]


class Agem(AGEMPlugin):
    def __init__(self, stream: Stream) -> None:
        super().__init__(0, 0)
        self.buffers = stream.memory
        self.sample_from_memory = stream.sample

    def after_training_exp(self, strategy: Naive, **kwargs: Any) -> None:
        pass


def naive(
    model: nn.Module,
    *,
    lr: float,
    batch_size: int,
    device: str,
    plugins: Sequence[SupervisedPlugin] = (),
    metrics: Sequence[Any] = (),
    optimizer: str = "adam",
) -> Naive:
    return Naive(
        model=model,
        optimizer=(torch.optim.Adam if optimizer == "adam" else torch.optim.SGD)(model.parameters(), lr),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=batch_size,
        eval_mb_size=batch_size,
        device=device,
        plugins=list(plugins),
        evaluator=EvaluationPlugin(*metrics, loggers=BaseLogger()),
    )


def streaming_lda(model: nn.Module, job: SimpleNamespace, stream: Stream) -> StreamingLDA:
    model.fc = nn.Identity()
    strategy = StreamingLDA(
        slda_model=model.requires_grad_(False),
        criterion=nn.CrossEntropyLoss(),
        input_size=512,
        num_classes=25,
        train_mb_size=job.batch_size,
        device=job.device,
        plugins=[stream],
        evaluator=EvaluationPlugin(loggers=BaseLogger()),
    )
    stream.classifier = strategy.predict
    return strategy


def make_model(job: SimpleNamespace) -> nn.Module:
    if job.model == "mlp":
        return nn.Sequential(
            nn.Flatten(), nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 10)
        )
    if job.model == "slim-resnet18":
        return SlimResNet18(10)
    model = ResNet34().eval()
    model.load_state_dict(load_file(job.weights))
    return model


def read_images(job: SimpleNamespace) -> tuple[Images, Images]:
    """As they are trained on, and as they are tested."""
    if job.model == "resnet34":
        crops = Crops(job.folder, job.ids, job.labels, job.image_size)
        return crops, crops
    pixels = np.load(job.pixels)
    return Arrays(pixels, job.labels, job.augment != "none"), Arrays(pixels, job.labels, False)


def run(job: SimpleNamespace) -> dict[str, Any]:
    images, plain_images = read_images(job)
    model = make_model(job).to(job.device)
    attributes = [DataAttribute(images.labels, "targets"), TaskLabels([0] * len(images))]
    dataset = TaskAwareSupervisedClassificationDataset([images], data_attributes=attributes)
    stream = Stream(job, images, plain_images)
    if job.strategy == "slda":
        strategy = streaming_lda(model, job, stream)
    else:
        methods: dict[str, list[SupervisedPlugin]] = {"naive": [], "er": [Replay(stream)], "agem": [Agem(stream)]}
        options = {name: getattr(job, name) for name in ("lr", "batch_size", "device", "optimizer")}
        strategy = naive(model, plugins=[stream, *methods[job.strategy]], **options)
    benchmark = benchmark_from_datasets(train=[dataset.subset(rows) for rows in job.experiences])
    strategy.train(benchmark.train_stream, shuffle=False, **job.loader)
    torch.save(model.state_dict(), job.saved)
    return {"trained": stream.trained, "tested": stream.tested, "predicted": stream.predicted}


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    started = perf_counter()
    outcome = run(SimpleNamespace(**json.loads(Path(sys.argv[1]).read_text())))
    print(json.dumps(outcome | {"seconds": perf_counter() - started}))
