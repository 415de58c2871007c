"""Small data sets in the formats of MNIST and CIFAR, written from those formats' descriptions."""

import gzip
import pickle
import struct
from hashlib import md5

import numpy as np
from torchvision.datasets import CIFAR10, CIFAR100


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write_mnist(folder, train=200, test=60, packed=True, seed=0):
    """Noise, with a bright row that shows the digit. Returns the images and labels, training ones first."""
    random = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(count) % 13 % 10 for count in (train, test)])
    images = random.integers(100, size=(train + test, 28, 28), dtype=np.uint8)
    images[np.arange(len(labels)), 4 + 2 * labels] = 255
    folder.mkdir(parents=True, exist_ok=True)
    for part, rows in (("train", slice(train)), ("t10k", slice(train, None))):
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            content = idx_bytes(array[rows])
            name = f"{part}-{kind}-ubyte.gz" if packed else f"{part}-{kind}-ubyte"
            (folder / name).write_bytes(gzip.compress(content) if packed else content)
    return images, labels


def write_cifar(folder, classes, monkeypatch):
    """Returns images [N, 32, 32, 3] and labels. torchvision is told to take these files' checksums as official."""
    reader = CIFAR10 if classes == 10 else CIFAR100
    names = [name for name, _ in reader.train_list + reader.test_list]
    labels = np.tile(np.arange(classes)[::-1], len(names))
    images = np.random.default_rng(0).integers(256, size=(len(labels), 32, 32, 3), dtype=np.uint8)
    folder = folder / reader.base_folder
    folder.mkdir(parents=True)

    def write(name, content):
        (folder / name).write_bytes(pickle.dumps(content, protocol=2))
        return [name, md5((folder / name).read_bytes()).hexdigest()]

    written = []
    for name, rows in zip(names, np.split(np.arange(len(labels)), len(names)), strict=True):
        # Each row is the red plane, then the green, then the blue.
        data = np.hstack([images[rows, :, :, colour].reshape(-1, 1024) for colour in range(3)])
        keys = {"labels": labels} if classes == 10 else {"fine_labels": labels, "coarse_labels": labels // 5}
        written.append(write(name, {"data": data} | {key: values[rows].tolist() for key, values in keys.items()}))
    _, checksum = write(reader.meta["filename"], {reader.meta["key"]: [f"thing {n}" for n in range(classes)]})
    monkeypatch.setattr(reader, "train_list", written[:-1])
    monkeypatch.setattr(reader, "test_list", written[-1:])
    monkeypatch.setattr(reader, "meta", reader.meta | {"md5": checksum})
    return images, labels
