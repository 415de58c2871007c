from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from colorfast.devices import to_device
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

    Without the mask, the last layer soon answers only the newest labels.
    """

    pool_size: Positive = setting(10, "Prompts in the pool.")
    prompt_length: Positive = setting(5, "Tokens in a prompt.")
    top_prompts: Positive = setting(5, "Prompts that an image picks.")
    pull: Strength = setting(0.1, "Weight of the loss that pulls the chosen keys toward the query.")
    logit_mask: Literal["batch", "experience", "none"] = setting(
        "batch", "The labels in the softmax: the batch's, the experience's (a privilege), or all."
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
        self.privileges = ["boundaries", "labels of each experience"] if self.logit_mask == "experience" else []

    def stream_loss(self, trainer: Trainer) -> Tensor:
        logits, labels, pool = trainer.mb_output, trainer.mb_y, trainer.model.network
        if self.logit_mask != "none":
            allowed = labels  # which include any that a partner replays
            if self.logit_mask == "experience":
                of_experience = np.unique(trainer.examples.labels[trainer.experience_rows])
                allowed = torch.cat([labels, to_device(of_experience, labels.device)])
            logits = logits.masked_fill(label_counts(allowed, logits.shape[1]) == 0, -torch.inf)
        cosines, _ = pool.match(pool.queries)
        return cross_entropy(logits, labels) - self.pull * cosines.sum(dim=1).mean()
