"""One linear layer over an image's colour histogram."""

from torch import Tensor, nn

from colorfast.errors import UserError
from colorfast.models.colour_histogram import WIDTH, colour_histogram


class HistogramProbe(nn.Module):
    """Like `Probe`, with the histogram in place of a network. Its logits start as zero."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.last = nn.Linear(WIDTH, classes).requires_grad_(False)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def trunk(self, images: Tensor) -> Tensor:
        if not isinstance(images, Tensor) or images.ndim != 4 or images.shape[1] not in (1, 3):
            raise UserError(
                "A colour histogram needs images [3, height, width] or [1, height, width], and these inputs are not. "
                "Choose another strategy."
            )
        return colour_histogram(images.expand(-1, 3, -1, -1))

    def forward(self, images: Tensor) -> Tensor:
        self.features = self.trunk(images)
        return self.last(self.features)
