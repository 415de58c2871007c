from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from colorfast.devices import to_device
from colorfast.models.inference import with_tensors
from colorfast.models.label_counts import label_counts
from colorfast.models.prompt_pool import PromptPool, check_is_vit
from colorfast.settings import Positive, Strength, setting
from colorfast.strategies.core.base import Request, Strategy
from colorfast.strategies.core.trainer import Trainer


class L2P(Strategy):
    """Learning to prompt: a frozen ViT, with learned tokens that each image picks from a pool (Wang et al., 2022).

    An image's query q is the ViT's own feature. The prompts whose keys k are nearest q go before its tokens, and the
    last layer reads the mean of their outputs:

        loss = CE(masked logits) - pull sum over the chosen keys of cos(q, k)

    The authors mask only on class-incremental streams, where the last layer would otherwise answer only the newest
    labels. Masking by the batch needs no boundaries, but it lets rare labels win, as it seldom lowers their logits.
    """

    pool_size: Positive = setting(10, "Prompts in the pool.")
    prompt_length: Positive = setting(5, "Tokens in a prompt.")
    top_prompts: Positive = setting(5, "Prompts that an image picks.")
    pull: Strength = setting(0.1, "Weight of the loss that pulls the chosen keys toward the query.")
    logit_mask: Literal["auto", "batch", "experience", "none"] = setting(
        "auto", "The labels in the softmax. `auto` is the experience's on a class-incremental stream, or else all."
    )

    defaults: ClassVar = {"optimizer": "adam", "lr": 0.001875}
    search: ClassVar = {"prompt_length": (2, 20)}

    def refusal(self, request: Request) -> str | None:
        if request.settings.get("features") != "none":
            return "it prompts a vision transformer with an image's pixels, and this run has only features"
        if self.top_prompts > self.pool_size:
            return f"top_prompts is {self.top_prompts}, and the pool has only {self.pool_size}. Raise pool_size"
        return None

    def check(self, model: nn.Module) -> None:
        check_is_vit(model)

    def adapt(self, model: Any) -> nn.Module:
        model.network = PromptPool(
            model.network, size=self.pool_size, length=self.prompt_length, chosen=self.top_prompts
        )
        return model

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.mask = self.logit_mask
        if self.mask == "auto":
            self.mask = "experience" if _is_class_incremental(trainer) else "none"
        self.privileges = ["boundaries", "labels of each experience"] if self.mask == "experience" else []
        self.has_come = torch.zeros(len(trainer.label_names), dtype=torch.bool, device=trainer.device)

    def stream_loss(self, trainer: Trainer) -> Tensor:
        logits, labels, pool = trainer.mb_output, trainer.mb_y, trainer.model.network
        is_kept = label_counts(labels, len(self.has_come)) > 0  # with any labels that a partner replays
        self.has_come |= is_kept
        if self.mask == "experience":
            of_experience = trainer.examples.labels[trainer.experience_rows]
            is_kept |= to_device(np.isin(np.arange(len(is_kept)), of_experience), trainer.device)
        if self.mask != "none":
            logits = logits.masked_fill(~is_kept, -torch.inf)
        cosines, _ = pool.match(pool.queries)
        return cross_entropy(logits, labels) - self.pull * cosines.sum(dim=1).mean()

    def tested_model(self, model: Any) -> nn.Module:
        """The mask never lowers the logit of a label that has not come, so that label must not be an answer."""
        if not self.has_come.any():
            return model
        bias = model.network.vit.head.bias
        return with_tensors(model, {bias: bias.detach().where(self.has_come, -torch.inf)})


def _is_class_incremental(trainer: Trainer) -> bool:
    """Whether the scenario puts each label in only one of its groups, as `classes` does and `attributes` does not."""
    labels, groups = trainer.examples.labels, trainer.examples.groups
    return len(np.unique([labels, groups], axis=1).T) == len(np.unique(labels))
