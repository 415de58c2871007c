"""Weights from a file, in whichever of the usual checkpoint layouts it has."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from pathlib import Path, PosixPath
from pickle import UnpicklingError
from re import search
from stat import S_ISDIR
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from colorfast.errors import UserError
from colorfast.storage import exists

type StateDict = dict[str, Tensor]

_RUN_WEIGHTS = "weights.safetensors"
_TOP_LEVEL = "top"  # the name of a candidate whose keys have no prefix
_CURE = "Give a .safetensors or .pth file that holds this model's state dict."


def weights_file(setting: str) -> Path | None:
    """The file that the setting `weights` names: `FILE`, `FILE:PART` or a run's folder. None if it names none."""
    return _parse(setting)[0]


def weights_choice(setting: str) -> str | None:
    """The PART of `FILE:PART`, which chooses among several networks in one file."""
    return _parse(setting)[1]


def load_weights(
    network: nn.Module,
    path: Path,
    head_prefixes: tuple[str, ...],
    *,
    choice: str | None = None,
    adapt: Callable[[StateDict], StateDict] | None = None,
) -> None:
    """Fill `network` from the one state dict in the file that fits it, under whatever keys and prefixes it lies.

    Every tensor outside the head must be there and fit, since a part left random would go unnoticed. The head, whose
    names start with `head_prefixes` such as "fc.", is loaded if all of it fits, and otherwise left as it is.
    `choice` is the `weights_choice`. `adapt` may resize a candidate's tensors before they are compared.
    """
    target = _Target(network, head_prefixes)
    candidates = _find_candidates(_read_tensors(path), target)
    if not candidates:
        raise UserError(f"{path} does not fit the model: it has no tensor such as {next(iter(target.body))}. {_CURE}")
    if choice is not None:
        candidates = _chosen(candidates, choice, path)
    if adapt:
        candidates = {name: adapt(state) for name, state in candidates.items()}

    faults = {name: target.faults(state) for name, state in candidates.items()}
    fitting = {name: target.loadable(state) for name, state in candidates.items() if not faults[name]}
    if not fitting:
        fewest = min(faults.values(), key=len)
        raise UserError(
            f"{path} does not fit the model: {fewest[0]} (tensors that differ: {len(fewest)}). "
            "Use the model and the image_size that it was saved from, or another file."
        )
    first, *others = fitting.values()
    if not all(_are_equal(first, other) for other in others):
        raise UserError(
            f"{path} holds {len(fitting)} sets of weights that fit the model: {', '.join(fitting)}. "
            f"Choose one, as in weights={path}:{next(iter(fitting))}."
        )
    network.load_state_dict(first, strict=False)


class _Target:
    """The tensors that a network needs."""

    def __init__(self, network: nn.Module, head_prefixes: tuple[str, ...]) -> None:
        state = network.state_dict(keep_vars=True)
        self.tensors = {name: tensor for name, tensor in state.items() if isinstance(tensor, Tensor)}
        self.head_prefixes = tuple(f"{prefix.removesuffix('.')}." for prefix in head_prefixes)
        # In a network that is nothing but its head, the head is what the file must hold.
        if all(map(self.is_head, self.tensors)):
            self.head_prefixes = ()
        self.head = [name for name in self.tensors if self.is_head(name)]
        self.body = [name for name in self.tensors if not self.is_head(name)]
        if not self.body:
            raise UserError("The model has no weights to load. Leave the setting `weights` out.")
        # Buffers that the network computes, which other implementations store.
        self.computed = {name for name, _ in network.named_buffers(remove_duplicate=False)} - self.tensors.keys()

    def is_head(self, name: str) -> bool:
        return f"{name}.".startswith(self.head_prefixes)

    def faults(self, state: StateDict) -> list[str]:
        faults = []
        # Tied weights may be stored under only one of their names.
        stored = {id(self.tensors[name]) for name in state if name in self.tensors}
        for name in self.body:
            if name in state and not self._fits(name, state):
                faults.append(f"{name} has the shape {list(state[name].shape)}, not {list(self.tensors[name].shape)}")
            elif id(self.tensors[name]) not in stored and not name.endswith("num_batches_tracked"):
                faults.append(f"{name} is missing")
        # Without this, a ResNet-34's file would pass for a ResNet-18's.
        unknown = [name for name in state if name not in self.tensors and name not in self.computed]
        return faults + [f"the model has no {name}" for name in unknown if not self.is_head(name)]

    def loadable(self, state: StateDict) -> StateDict:
        head_fits = all(name in state and self._fits(name, state) for name in self.head)
        names = self.body + self.head if head_fits else self.body
        return {name: state[name] for name in names if name in state}

    def _fits(self, name: str, state: StateDict) -> bool:
        tensor = self.tensors[name]
        return nn.parameter.is_lazy(tensor) or state[name].shape == tensor.shape


def _parse(setting: str) -> tuple[Path | None, str | None]:
    if setting in ("pretrained", "random"):
        return None, None
    text, choice = setting, None
    try:
        if ":" in setting and not exists(Path(setting).expanduser()):
            text, _, choice = setting.rpartition(":")
        path = Path(text).expanduser()
        if not text or not exists(path):
            raise UserError(f"weights is {setting!r}: not `pretrained`, `random` or an existing file.")
        if S_ISDIR(path.stat().st_mode):
            path /= _RUN_WEIGHTS
            if not exists(path):
                raise UserError(f"{path.parent} has no {_RUN_WEIGHTS}. Name a finished run's folder, or a file.")
    except OSError as error:
        raise UserError(f"Cannot read the weights {setting}: {error.strerror}. Check the path's permissions.") from None
    return path, choice or None


def _read_tensors(path: Path) -> StateDict:
    """Every tensor in the file, under the keys that lead to it, joined by dots."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
            file.seek(0)
            if start.startswith(b"version https://git-lfs"):
                raise UserError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`, or download them.")
            if start[8:9] == b"{":  # the length of a JSON header, then the header
                return safetensors.torch.load_file(path)
            with torch.serialization.safe_globals(_harmless_globals()):
                return dict(_flatten(torch.load(file, map_location="cpu", weights_only=True)))
    except UserError:
        raise
    except Exception as error:  # each file format fails in its own way
        if isinstance(error, OSError) and error.errno and error.filename:
            raise UserError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
        if isinstance(error, UnpicklingError) and (refused := search(r"GLOBAL (\S+)", str(error))):
            raise UserError(
                f"Cannot load {path}: it holds a {refused[1]}, and unpickling that could run code. "
                "Save the weights alone, with torch.save(model.state_dict(), PATH)."
            ) from None
        raise UserError(f"Cannot load {path}: it is cut off, damaged or not a file of weights. {_CURE}") from None


def _harmless_globals() -> list[Any]:
    """What training scripts save beside the weights: scores as NumPy numbers, and their arguments."""
    multiarray = import_module("numpy._core.multiarray")
    builders = [multiarray.scalar, multiarray._reconstruct]
    numpy_1_builders = [(builder, f"numpy.core.multiarray.{builder.__name__}") for builder in builders]
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefdU"}
    return [*builders, *numpy_1_builders, *dtypes, np.dtype, np.ndarray, Namespace, PosixPath]


def _flatten(value: object, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield ".".join(keys), value
    elif isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in items:
            yield from _flatten(item, (*keys, str(key)))


def _find_candidates(tensors: StateDict, target: _Target) -> dict[str, StateDict]:
    """The tensors under each prefix at which most of the network's names are found, by the prefix's name."""
    wanted = set(target.body)
    matches: dict[str, int] = {}
    for key in tensors:
        starts = [0, *(index + 1 for index, letter in enumerate(key) if letter == ".")]
        for start in starts:
            if key[start:] in wanted:
                matches[key[:start]] = matches.get(key[:start], 0) + 1
    prefixes = [prefix for prefix, count in matches.items() if 2 * count > max(matches.values())]

    candidates = {}
    for prefix in prefixes:
        # A whole second network may lie inside, such as a moving average. It is a candidate of its own.
        nested = tuple(
            other
            for other in prefixes
            if other != prefix and other.startswith(prefix) and matches[other] >= matches[prefix]
        )
        state = {}
        for key, tensor in tensors.items():
            name = key.removeprefix(prefix)
            if key.startswith(prefix) and (name in target.tensors or not key.startswith(nested)):
                state[name] = tensor
        candidates[prefix.removesuffix(".") or _TOP_LEVEL] = state
    return candidates


def _chosen(candidates: dict[str, StateDict], choice: str, path: Path) -> dict[str, StateDict]:
    """`teacher` or `encoder_q` is enough for `teacher.backbone` or `state_dict.module.encoder_q`."""
    if choice in candidates:
        return {choice: candidates[choice]}
    chosen = {name: state for name, state in candidates.items() if f".{choice.strip('.')}." in f".{name}."}
    if not chosen:
        raise UserError(f"{path} has no weights for the model under {choice!r}. Choose from: {', '.join(candidates)}.")
    return chosen


def _are_equal(first: StateDict, second: StateDict) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
