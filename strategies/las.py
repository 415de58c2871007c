from collections import deque
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from colorfast.models.label_counts import label_counts
from colorfast.settings import Positive, Rate, setting
from colorfast.strategies.core.trainer import Trainer
from colorfast.strategies.er import ER


class LAS(ER):
    """ER with a logit-adjusted softmax: the network need not learn which labels are common just now.

    With n_c the count of label c in the last `las_window` joined batches, this one included (Huang et al., 2023):

        loss = CE(logits + tau log n)

    Tests use the logits alone.
    """

    las_tau: Rate = setting(1.0, "How strongly the labels' recent counts adjust the logits.")
    las_window: Positive = setting(1, "Steps over which the labels are counted.")

    search: ClassVar = {"las_tau": (0.25, 2.0), "las_window": (1, 100)}

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.recent_counts: deque[Tensor] = deque(maxlen=self.las_window)

    def stream_loss(self, trainer: Trainer) -> Tensor:
        logits = trainer.mb_output
        self.recent_counts.append(label_counts(trainer.mb_y, logits.shape[1]))
        counts = torch.stack(list(self.recent_counts)).sum(dim=0).to(logits.dtype)
        return cross_entropy(logits + self.las_tau * counts.log(), trainer.mb_y)  # log 0 leaves a label out
