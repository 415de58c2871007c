from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn
from torch.nn.functional import kl_div

from colorfast.devices import to_device
from colorfast.settings import Rate, Strength, setting
from colorfast.strategies.core.base import Strategy
from colorfast.strategies.core.trainer import Trainer


class LwF(Strategy):
    """Learning without forgetting: on new inputs, stay close to what the model said before this experience.

    Over the labels of earlier experiences (Li and Hoiem, 2017):

        loss += alpha KL(softmax(teacher's logits / T) || softmax(logits / T))
    """

    lwf_alpha: Strength = setting(1.0, "Weight of the distillation loss.")
    temperature: Rate = setting(2.0, "Softens both predictions.")

    search: ClassVar = {"lwf_alpha": (0.1, 10.0)}

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.teacher: nn.Module | None = None
        self.labels: list[int] = []

    def before_backward(self, trainer: Trainer, **kwargs: Any) -> None:
        if self.teacher is not None:
            with torch.no_grad():
                taught = self.teacher(trainer.mb_x)
            labels = to_device(np.array(self.labels), trainer.device)
            student = (trainer.mb_output[:, labels] / self.temperature).log_softmax(dim=1)
            teacher = (taught[:, labels] / self.temperature).log_softmax(dim=1)
            trainer.loss += self.lwf_alpha * kl_div(student, teacher, reduction="batchmean", log_target=True)

    def after_training_exp(self, trainer: Trainer, **kwargs: Any) -> None:
        self.teacher = deepcopy(trainer.model).eval()
        self.labels = sorted({*self.labels, *np.unique(trainer.examples.labels[trainer.experience_rows]).tolist()})
