from typing import Annotated, Any, ClassVar

from msgspec import Meta
from torch import Tensor

from colorfast.errors import UserError
from colorfast.runtime import CPU
from colorfast.settings import Positive, setting
from colorfast.strategies._rand_augment import CHANGING_COLOURS, KEEPING_COLOURS, MOST_MAGNITUDE, rand_augment
from colorfast.strategies.core.base import Request
from colorfast.strategies.core.trainer import Trainer
from colorfast.strategies.er import ER


class RAR(ER):
    """Repeated augmented rehearsal: several steps of ER on each batch, with RandAugment (Zhang et al., 2022).

    Each of the `updates_per_batch` steps draws from the memory afresh, and augments both halves of the joined batch
    afresh. The repeats fit the new examples better, and the augmentation keeps them from overfitting the memory.
    Where the labels are colours, the operations that change colours are left out.
    """

    rar_operations: Positive = setting(1, "RandAugment's operations on each image.")
    rar_magnitude: Annotated[int, Meta(ge=0, le=MOST_MAGNITUDE)] = setting(14, "Their strength, from 0 to 30.")

    defaults: ClassVar = {"updates_per_batch": 10}
    search: ClassVar = {"updates_per_batch": (2, 20), "rar_magnitude": (3, 30)}

    def refusal(self, request: Request) -> str | None:
        if request.settings.get("features") != "none":
            return "it augments an image's pixels, and this run has only features. Use er with updates_per_batch"
        return None

    def before_forward(self, trainer: Trainer, **kwargs: Any) -> None:
        if trainer.examples_trained == 0:
            _check_images(trainer.examples.batch(trainer.mb_rows, CPU)[0])
        operations = KEEPING_COLOURS if self.request.labels_are_colours else KEEPING_COLOURS | CHANGING_COLOURS
        for _ in range(self.rar_operations):
            trainer.mbatch[0] = rand_augment(trainer.mb_x, operations, self.rar_magnitude, self.random)


def _check_images(x: object) -> None:
    if not isinstance(x, Tensor) or x.ndim != 4 or x.min() < -1e-3 or x.max() > 1 + 1e-3:
        raise UserError(
            "rar augments images [channels, height, width] in [0, 1], and these inputs are not. Normalise them in the "
            "model instead, or use er with updates_per_batch."
        )
