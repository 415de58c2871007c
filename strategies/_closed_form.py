"""What the strategies share that train no weights, and compute a classifier from running sums of fixed features."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from colorfast.models.inference import with_tensors
from colorfast.models.probe import Probe, Stage, check_stage
from colorfast.settings import setting
from colorfast.strategies.core.base import Request, Strategy
from colorfast.strategies.core.trainer import Trainer

STAGE_MEANING = "Where the features are pooled. `auto` is a ResNet's layer1 if the labels are colours, or else `last`."


class ClosedForm(Strategy):
    """`adapt` must return a network like `Probe`: a fixed `trunk`, its latest `features`, and a `last` layer."""

    defaults: ClassVar = {"epochs": 1}

    def add(self, features: Tensor, labels: np.ndarray) -> None:
        """Take in examples. Each comes once. The labels are on the host, so reading them waits for no device."""
        raise NotImplementedError

    def head(self) -> nn.Module:
        """From features to logits, given the examples so far. It must change nothing, as each test calls it."""
        raise NotImplementedError

    def refusal(self, request: Request) -> str | None:
        if request.partners:
            return "it trains no weights, so another strategy has nothing to act on. Run it alone"
        return None

    def after_forward(self, trainer: Trainer, **kwargs: Any) -> None:
        labels = trainer.examples.labels
        if trainer.examples_trained == 0:
            for rows, (x, _, _) in trainer.batches(trainer.first_phase_rows):
                self.add(trainer.model.trunk(x), labels[rows])
        if trainer.is_new_batch:
            self.add(trainer.model.features, labels[trainer.mb_rows])

    def tested_model(self, model: nn.Module) -> nn.Module:
        if self.trainer.examples_trained == 0:
            return model
        tested = with_tensors(model, {})
        tested.last = self.head().to(model.get_parameter("last.weight"))
        return tested


class OverFrozenNetwork(ClosedForm):
    """The features are the model's own."""

    stage: Stage = setting("last", STAGE_MEANING)

    def refusal(self, request: Request) -> str | None:
        if request.settings.get("features", "none") != "none":
            return "it freezes the network itself, and takes no object label. Leave `features` unset"
        return super().refusal(request)

    def check(self, model: nn.Module) -> None:
        check_stage(model, self.stage)

    def adapt(self, model: nn.Module) -> nn.Module:
        # Early layers hold far more colour than the last, and far less of anything else.
        if self.stage == "auto" and not self.request.labels_are_colours:
            return Probe(model, "last")
        return Probe(model, self.stage)
