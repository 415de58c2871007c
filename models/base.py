"""What every model is: a class whose fields are its settings, and which builds a network."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from torch import nn

from colorfast.settings import Configurable


class ModelRequest(NamedTuple):
    """What a scenario tells a model."""

    classes: int
    seed: int  # torch's global generator is seeded from it already
    sample: Any  # the x of a few training examples, on the CPU
    # `input_shape` of one example, and `image_size` if it is square; for questions `vocabulary_size`, `feature_shape`.
    input_sizes: Mapping[str, Any]


class Model(Configurable, is_base=True):
    # The kind of x that the network takes, as in `Scenario.inputs`. None means any.
    inputs: ClassVar[str | None] = None
    # Other defaults for the run's settings.
    defaults: ClassVar[Mapping[str, object]] = {}

    @classmethod
    def implied_defaults(cls, chosen: Mapping[str, object]) -> Mapping[str, object]:
        """Defaults that follow from the settings chosen so far."""
        return {}

    def build(self, request: ModelRequest) -> nn.Module:
        """A network from a batch's x to logits [examples, classes]."""
        raise NotImplementedError(f"{type(self).__name__} needs a method build(self, request).")
