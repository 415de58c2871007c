"""BatchNorm on a batch of one example, as at the end of an experience."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn


@contextmanager
def tolerating_lone_examples(model: nn.Module) -> Iterator[None]:
    """Where a layer gets one value for each channel, it uses its running statistics. Torch would raise an error."""
    paused: set[nn.Module] = set()

    def pause(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if norm.training and inputs and inputs[0].numel() == inputs[0].shape[1]:
            paused.add(norm)
            norm.training = False

    def go_on(norm: nn.Module, inputs: Any, output: Any) -> None:
        if norm in paused:
            paused.remove(norm)
            norm.training = True

    with ExitStack() as hooks:
        for norm in model.modules():
            if isinstance(norm, nn.modules.batchnorm._BatchNorm) and norm.training:
                hooks.enter_context(norm.register_forward_pre_hook(pause))
                hooks.enter_context(norm.register_forward_hook(go_on))
        yield
