"""A frozen vision transformer that is steered by learned prompts."""

from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize

from colorfast.errors import UserError
from colorfast.models.classifier import Classifier


class PromptPool(nn.Module):
    """Takes over a timm ViT. Only the prompts, their keys and the ViT's last layer learn."""

    def __init__(self, vit: Any, *, size: int, length: int, chosen: int) -> None:
        super().__init__()
        self.vit = vit.requires_grad_(False)
        self.vit.head.requires_grad_(True)
        self.chosen = chosen
        like = vit.head.weight
        self.keys = nn.Parameter(like.new_empty(size, vit.head.in_features).uniform_(-1, 1))
        self.prompts = nn.Parameter(like.new_empty(size, length, vit.embed_dim).uniform_(-1, 1))

    def match(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Each query's cosine with its nearest keys, and their numbers. Both are [examples, chosen]."""
        cosines = normalize(queries.to(self.keys.dtype)) @ normalize(self.keys).T
        return cosines.topk(self.chosen, dim=1)

    def forward(self, images: Tensor) -> Tensor:
        vit = self.vit
        with torch.no_grad():
            patches = vit._pos_embed(vit.patch_embed(images))  # with the class token
            self.queries = vit.forward_head(self._encode(patches), pre_logits=True)  # kept, for the keys' loss
            _, numbers = self.match(self.queries)
        prompts = embedding(numbers, self.prompts.flatten(1)).view(len(images), -1, vit.embed_dim)
        tokens = self._encode(torch.cat([prompts, patches], dim=1))
        return vit.head(vit.fc_norm(tokens[:, : prompts.shape[1]].mean(dim=1)))

    def _encode(self, tokens: Tensor) -> Tensor:
        return self.vit.norm(self.vit.blocks(self.vit.norm_pre(tokens)))


def check_is_vit(model: nn.Module) -> None:
    if not isinstance(model, Classifier) or type(model.network) is not VisionTransformer:
        raise UserError(
            "Prompts are tokens for a plain vision transformer, and this model is not one. Choose one of timm's, as in "
            "--model vit_base_patch16_224."
        )
