from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from colorfast.devices import to_device
from colorfast.models.label_counts import label_counts
from colorfast.strategies.core.trainer import Trainer
from colorfast.strategies.er import ER


class ERACE(ER):
    """ER with an asymmetric cross-entropy: new examples do not push down the old labels that their batch lacks.

    With the logits of those labels left out of the first softmax (Caccia et al., 2022):

        loss = CE(masked logits of the stream's batch) + CE(logits of the replayed batch)

    As in the authors' code, labels that have not come yet stay in both.
    """

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        earlier_labels = trainer.examples.labels[trainer.first_phase_rows]
        self.has_come = to_device(np.isin(np.arange(len(trainer.label_names)), earlier_labels), trainer.device)

    def stream_loss(self, trainer: Trainer) -> Tensor:
        logits, labels, arrived = trainer.mb_output, trainer.mb_y, len(trainer.mb_rows)
        is_in_batch = label_counts(labels[:arrived], len(self.has_come)) > 0
        self.has_come |= is_in_batch
        masked = logits[:arrived].masked_fill(self.has_come & ~is_in_batch, -torch.inf)
        loss = cross_entropy(masked, labels[:arrived])
        if len(labels) > arrived:
            loss = loss + cross_entropy(logits[arrived:], labels[arrived:])
        return loss
