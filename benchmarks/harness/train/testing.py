"""Testing the model so that nothing of the test can reach the training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from avalanche.models import MultiTaskModule
from torch import Tensor, nn

from colorfast.benchmarks.harness.identity.libraries import is_library
from colorfast.benchmarks.harness.train.packed_model import PackedModel, pack, pack_model, settle_annotations
from colorfast.benchmarks.harness.train.snapshot import Shared
from colorfast.benchmarks.harness.train.user_state import GLOBAL_HOOKS, UserState
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.devices import to_device
from colorfast.errors import Diverged, UserError
from colorfast.models.inference import with_tensors
from colorfast.runtime import private_randomness, seed_globals
from colorfast.strategies.core.base import overrides
from colorfast.strategies.core.trainer import Trainer

NO_ANSWER = -1
_PROBE_ROWS = 4


class Tester:
    def __init__(self, trainer: Trainer, examples: Examples, user_state: UserState, shared: Shared) -> None:
        self.trainer = trainer
        self.examples = examples
        self._user_state = user_state
        self._shared = shared

    def pack(self, model: nn.Module) -> tuple[PackedModel | str, bytes]:
        """A tested model, or why it cannot be saved. And one of its answers, by which to check it after loading."""
        examples, device = self.examples, self.trainer.device
        row = self.trainer.stream_rows[-1][:1]
        task = 0 if examples.tasks is None else int(examples.tasks[row[0]])
        try:
            settle_annotations(self._user_state.definitions.values())
            packed = pack_model(model)
            with private_randomness(device):
                x = examples.inputs(row, device).clone()
            logits = logits_of_batch(model, x.clone(), task, len(examples.label_names), device)
            return packed, pack((x, task, logits))
        except Exception as error:  # each kind of object refuses in its own way
            return f"{type(error).__name__}: {error}", b""

    def has_user_code(self) -> bool:
        """Whether a later test might call any, as through a hook that is not there yet."""
        return bool(self._user_state.definitions) or self.runs_user_code()

    def runs_user_code(self) -> bool:
        """Whether a test would call anything that could keep state."""
        for plugin in self.trainer.strategies:
            if overrides(type(plugin), "tested_model") and not plugin.tested_model.__module__.startswith("colorfast."):
                return True
        kinds = {type(module) for module in self.trainer.model.modules()}
        is_patched = any("forward" in vars(module) for module in self.trainer.model.modules())
        is_custom = any(not is_library(kind.__module__) or kind.__module__.startswith("avalanche") for kind in kinds)
        return is_patched or is_custom or any(_hook_tables(self.trainer.model))

    @contextmanager
    def tested_model(self, *, is_final: bool = False) -> Iterator[nn.Module]:
        """The model to test now, in eval mode. Its layers are copies, though its tensors may be the trained ones.

        Whatever the user's code does inside the `with`, it does to copies of all its state.
        """
        trainer = self.trainer

        def made_by(maker: Trainer) -> nn.Module:
            with trainer.flops.counting() if is_final else nullcontext():
                return maker.tested_model()

        with private_randomness(trainer.device):
            seed_globals(trainer.seed, "test", trainer.device)
            if not self.runs_user_code():
                yield with_tensors(made_by(trainer), {}).eval()
                return
            is_replaced = any(overrides(type(plugin), "tested_model") for plugin in trainer.strategies)
            shared = {**self._shared, "dataset": trainer.adapted_dataset, "rows": trainer.stream_rows}
            shared = {name: item for name, item in shared.items() if item is not None}
            with self._user_state.copy_of(trainer if is_replaced else trainer.model, shared) as copy:
                model = (made_by(copy) if is_replaced else copy).eval()
                self._remove_observing_hooks(model)
                yield model

    def _remove_observing_hooks(self, model: nn.Module) -> None:
        """A hook that changes the output, such as a mask, is part of the model. Any other must not see a test."""
        hooks = [(table, key) for table in _hook_tables(model) for key in table]
        # Torch's own hooks, as for pruning, compute a layer's weights.
        hooks = [(table, key) for table, key in hooks if not type(table[key]).__module__.startswith("torch.")]
        if not hooks:
            return
        originals = [table[key] for table, key in hooks]
        returning: set[int] = set()
        for number, (table, key) in enumerate(hooks):
            table[key] = _noting_results(table[key], lambda number=number: returning.add(number))  # type: ignore[misc]

        rows = np.concatenate(self.trainer.stream_rows)[: 2 * _PROBE_ROWS]

        def outputs() -> Tensor:
            # Two batches, so that what one hook hands another cannot be left over from the same batch.
            with private_randomness(self.trainer.device):
                return logits_of(model, self.examples, rows, _PROBE_ROWS, self.trainer.device, split_images=True)

        expected = outputs()
        for (table, key), original in zip(hooks, originals, strict=True):
            table[key] = original
        candidates = [number for number in range(len(hooks)) if number not in returning]
        for group in [candidates, *([number] for number in candidates)]:
            for number in group:
                hooks[number][0][hooks[number][1]] = _nothing
            try:
                is_idle = torch.equal(outputs(), expected)
            except Exception:  # another hook needs what this one keeps
                is_idle = False
            if is_idle and group is candidates:
                break
            if not is_idle:
                for number in group:
                    hooks[number][0][hooks[number][1]] = originals[number]
        for table, key in hooks:
            if table[key] is _nothing:
                del table[key]


@torch.no_grad()
def logits_of(
    model: nn.Module,
    examples: Examples,
    rows: np.ndarray,
    batch_size: int,
    device: torch.device,
    *,
    split_images: bool = False,
) -> Tensor:
    """[rows, labels], on the CPU. A label that the model has no output for yet gets minus infinity."""
    # A batch ends where an image does, so that no image is computed twice.
    images = np.arange(len(rows)) if examples.images is None or split_images else examples.images[rows]
    starts = np.flatnonzero(np.diff(images)) + 1
    batches = np.split(rows, starts[np.diff(starts // min(batch_size, len(rows)), prepend=0) > 0])
    logits = torch.full((len(rows), len(examples.label_names)), -torch.inf, device=device)
    is_answered = torch.ones(len(rows), dtype=torch.bool, device=device)
    start = 0
    for batch in batches:
        x, end = examples.inputs(batch, device), start + len(batch)
        if isinstance(model, MultiTaskModule):
            tasks = np.zeros(len(batch), int) if examples.tasks is None else examples.tasks[batch]
            has_head = to_device(np.isin(tasks, list(model.known_train_tasks_labels)), device)
            is_answered[start:end] = has_head
            if has_head.any():
                output = model(x[has_head], to_device(tasks, device)[has_head])
                logits[start:end][has_head, : output.shape[1]] = output.float()
        else:
            output = model(x)
            check_logits(output, len(batch), logits.shape[1], may_be_fewer=True)
            logits[start:end, : output.shape[1]] = output
        start = end
    if not logits[is_answered].amax(dim=1).isfinite().all():
        raise Diverged("The model's outputs became NaN or infinite, so the run has no result. Lower the learning rate.")
    return logits.cpu()


def logits_of_batch(model: nn.Module, x: Any, task: int, classes: int, device: torch.device) -> Tensor:
    """For one example that is already on the device, with its own draws from the generators."""
    zero = np.zeros(1, int)
    example = Examples(
        inputs=lambda rows, device: x,
        bytes_each=0,
        labels=zero,
        label_names=[""] * classes,
        groups=zero,
        group_names=[""],
        tasks=zero + task,
    )
    with private_randomness(device):
        seed_globals(0, "probe", device)
        return logits_of(model, example, zero, 1, device)


def answers_of(logits: Tensor) -> np.ndarray:
    best, labels = logits.max(dim=1)
    return labels.where(best.isfinite(), NO_ANSWER).numpy()


def check_logits(output: Any, count: int, classes: int, *, may_be_fewer: bool) -> None:
    """A model that grows with the stream may have fewer outputs than there are classes."""
    if not isinstance(output, Tensor):
        raise UserError(f"The model returned a {type(output).__name__}. Make it return only the logits, as one tensor.")
    has_rows = output.ndim == 2 and len(output) == count
    if not has_rows or not (output.shape[1] <= classes if may_be_fewer else output.shape[1] == classes):
        raise UserError(
            f"The model returned {list(output.shape)} for {count} examples of {classes} classes. It must return logits "
            f"[{count}, {classes}]. Give its constructor the argument `classes`, and size its last layer by that."
        )


def _hook_tables(model: nn.Module) -> list[dict[int, Any]]:
    tables = [table for module in model.modules() for table in (module._forward_hooks, module._forward_pre_hooks)]
    return [*tables, *(variable.get() for variable in GLOBAL_HOOKS)]


def _noting_results(hook: Callable[..., Any], note: Callable[[], None]) -> Callable[..., Any]:
    def watched(*arguments: Any) -> Any:
        result = hook(*arguments)
        if result is not None and result is not arguments[-1]:
            note()
        return result

    return watched


def _nothing(*arguments: Any) -> None:
    pass
