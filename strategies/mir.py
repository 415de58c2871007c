from typing import Any

import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from colorfast.settings import Positive, setting
from colorfast.strategies.core.trainer import Trainer
from colorfast.strategies.er import ER


class MIR(ER):
    """Maximally interfered retrieval: replay what the coming step would hurt most.

    With w' the weights after a step on the stream's batch alone, it replays the candidates with the largest
    loss(w') - loss(w) (Aljundi et al., 2019). The step is the optimiser's own, where the paper's is SGD's.
    """

    candidates: Positive = setting(50, "Stored examples that are scored in a step.")

    def replayed(self, trainer: Trainer) -> list[Any]:
        count = self.replay_size or trainer.train_mb_size
        x, y, t = trainer.replay(max(self.candidates, count))
        if len(y) <= count:
            return [x, y, t]
        parameters = trainer.trainable()
        gradient = trainer.gradient_on(trainer.mbatch, list(parameters.values()))
        ahead = trainer.look_ahead(dict(zip(parameters, gradient, strict=True)))
        with trainer.as_tested(), torch.no_grad():
            before = cross_entropy(trainer.model(x), y, reduction="none")
            after = cross_entropy(functional_call(trainer.model, ahead, (x,)), y, reduction="none")
        worst = (after - before).topk(count).indices
        return [x[worst], y[worst], t[worst]]
