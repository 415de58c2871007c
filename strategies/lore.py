from collections import ChainMap, deque
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from colorfast.devices import to_device
from colorfast.settings import Positive, Rate, Strength, setting
from colorfast.strategies._adviser import Adviser
from colorfast.strategies.core.base import MemoryStrategy
from colorfast.strategies.core.memory import ByRow
from colorfast.strategies.core.trainer import Trainer
from colorfast.strategies.ema import EMA


class LoRe(EMA, MemoryStrategy):
    """Local-prior replay: er+ema that is not taught which labels go with an example's part of the stream.

    With n_c the count of label c among the examples that arrived with x, and p_c its share of the stream so far:

        loss = CE(logits(x) + tau log(q / p)),    q_c = (n_c + smoothing p_c) / (sum n + smoothing)

    A stored example keeps its own n. The offset explains what the object's usual labels explain, so the network need
    not learn them, and tests leave it out. A replayed label gets no offset against one that it never shared a batch
    with: only their contexts tell those two apart.

    Images are also judged by an `Adviser`, which cannot forget, as far as that has predicted the stream well.
    """

    lore_tau: Strength = setting(1.0, "How much of the local prior is taken out; 0 is none.")
    lore_window: Positive = setting(64, "The latest stream examples whose labels make up the local prior.")
    lore_smoothing: Rate = setting(6.0, "The weight of the whole stream's prior, in examples.")
    adviser: bool = setting(True, "Blend in a ridge regression on pooled random features of the pixels.")
    replay_size: Positive | None = setting(None, "Examples replayed in a step; None means batch_size.", shared=True)

    search: ClassVar = {"lore_tau": (0.5, 2.0)}

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        super().before_training(trainer)
        classes, earlier = len(trainer.label_names), trainer.examples.labels[trainer.first_phase_rows]
        self.counts = 1 + np.bincount(earlier, minlength=classes)
        self.have_met = np.eye(classes, dtype=bool)  # whether two labels have been in one batch
        self.recent: deque[int] = deque(maxlen=max(self.lore_window, trainer.train_mb_size))
        # The labels in `recent` as each row arrived, without its own: for the stored rows, and for the batch's.
        self.neighbours: ByRow[np.ndarray] = ByRow()
        self.arriving: dict[int, np.ndarray] = {}
        self.advice: Adviser | None = None
        self.can_afford_advice = Adviser.bytes_for(classes) <= 0.2 * self._budget_bytes()  # examples come first

    def averaged(self, state: dict[str, Tensor]) -> list[str]:
        """All of the network if half the budget holds it, and otherwise its smallest tensors in 30%."""
        budget = self._budget_bytes()
        names = sorted(state, key=lambda name: state[name].nbytes)
        sizes = np.cumsum([state[name].nbytes for name in names])
        return names if sizes[-1] <= 0.5 * budget else names[: np.searchsorted(sizes, 0.3 * budget)]

    def before_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        if trainer.update == 0:
            self._note_batch(trainer)
        self.replayed = trainer.memory.sample(self.replay_size or trainer.train_mb_size)
        if len(self.replayed):
            trainer.mbatch = [
                torch.cat(pair) for pair in zip(trainer.mbatch, trainer.fetch(self.replayed), strict=True)
            ]

    def stream_loss(self, trainer: Trainer) -> Tensor:
        logits, arrived = trainer.mb_output, len(trainer.mb_rows)
        offsets = logits.new_zeros(logits.shape)  # none for examples that a partner has added
        offsets[: arrived + len(self.replayed)] = to_device(self._offsets(trainer), trainer.device)
        if self.adviser and self.can_afford_advice and trainer.is_new_batch and _are_images(trainer.mb_x):
            images = trainer.mb_x[:arrived]
            self.advice = self.advice or Adviser(images, logits.shape[1], self.random)
            self.advice.learn(images, logits[:arrived], offsets[:arrived], trainer.mb_y[:arrived])
        return cross_entropy(logits + offsets, trainer.mb_y)

    def after_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        self.neighbours.update({row: labels.copy() for row, labels in self.arriving.items()})
        self.neighbours.drop_unstored(trainer.memory)

    def tested_model(self, model: nn.Module) -> nn.Module:
        averaged = super().tested_model(model)
        return self.advice.blended_with(averaged) if self.advice else averaged

    def _budget_bytes(self) -> float:
        return 1e6 * (self.request.settings.get("budget_mb") or np.inf)

    def _note_batch(self, trainer: Trainer) -> None:
        labels = trainer.examples.labels[trainer.mb_rows]
        self.counts += np.bincount(labels, minlength=len(self.counts))
        self.have_met[np.ix_(labels, labels)] = True
        self.recent.extend(labels.tolist())
        recent = np.full(self.recent.maxlen or 0, len(self.counts), np.min_scalar_type(len(self.counts)))
        recent[: len(self.recent)] = list(reversed(self.recent))  # a place that is not filled holds no label
        self.arriving = {row: np.delete(recent, place) for place, row in enumerate(trainer.mb_rows[::-1].tolist())}

    def _offsets(self, trainer: Trainer) -> np.ndarray:
        """[examples, labels], each relative to that of the example's own label."""
        rows, classes = np.concatenate([trainer.mb_rows, self.replayed]), len(self.counts)
        unknown = np.empty(0, int)  # for an example of a first phase
        known = ChainMap(self.arriving, self.neighbours)
        near = np.array([np.bincount(known.get(row, unknown), minlength=classes + 1) for row in rows.tolist()])
        overall = self.counts / self.counts.sum()
        offsets = self.lore_tau * np.log(near[:, :classes] / overall + self.lore_smoothing)
        labels, arrived = trainer.examples.labels[rows], len(trainer.mb_rows)
        offsets -= np.take_along_axis(offsets, labels[:, None], axis=1)
        offsets[arrived:] *= self.have_met[labels[arrived:]]
        return offsets.astype(np.float32)


def _are_images(x: object) -> bool:
    return isinstance(x, Tensor) and x.ndim == 4 and x.is_floating_point()
