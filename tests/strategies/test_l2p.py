"""L2P against timm's own ViT with the prompts put in by hooks, one image at a time."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from timm.models.vision_transformer import VisionTransformer
from torch.nn.functional import cosine_similarity

from colorfast.errors import UserError
from colorfast.models import Classifier
from colorfast.strategies import L2P, Strategy
from support import small_network, train


def small_vit():
    torch.manual_seed(0)
    vit = VisionTransformer(img_size=16, patch_size=8, embed_dim=8, depth=2, num_heads=2, num_classes=25)
    for parameter in vit.parameters():
        torch.nn.init.normal_(parameter, std=0.5)  # or tokens would hardly affect each other
    return Classifier(vit, frozen_statistics=True)


def plain_forward(stock, pool, image):
    """The logits, and the sum of the chosen keys' cosines."""
    image = (image[None] - stock.mean) / stock.std
    cosines = cosine_similarity(stock.network.forward_features(image)[:, 0].detach(), pool.keys)
    nearest = cosines.argsort(descending=True)[:2]
    prompts = torch.cat([pool.prompts[number] for number in nearest])[None]
    with stock.network.blocks.register_forward_pre_hook(lambda _, inputs: torch.cat([prompts, *inputs], dim=1)):
        tokens = stock.network.forward_features(image)[0]
    return pool.vit.head(tokens[:6].mean(0)), cosines[nearest].sum()


@pytest.mark.parametrize("mask", ["batch", "experience", "none"])
def test_l2p_follows_its_equation_and_leaves_the_vit_as_it_was(scenario, mask):
    scenario = replace(scenario, experiences=[rows[:8] for rows in scenario.experiences[:3]])
    strategy, stock = L2P(pool_size=5, prompt_length=3, top_prompts=2, pull=0.3, logit_mask=mask), small_vit()
    model = strategy.adapt(small_vit())
    initial = deepcopy(model.state_dict())

    class Check(Strategy):
        def after_backward(self, trainer, **kwargs):
            rows = {"batch": trainer.mb_rows, "experience": trainer.experience_rows}.get(mask)
            kept = list(range(25) if rows is None else set(trainer.examples.labels[rows].tolist()))
            expected = 0
            for image, label in zip(trainer.mb_x, trainer.mb_y, strict=True):
                logits, cosines = plain_forward(stock, model.network, image)
                expected += (logits[kept].logsumexp(0) - logits[label] - 0.3 * cosines) / len(trainer.mb_y)
            parameters = list(trainer.trainable().values())
            torch.testing.assert_close(trainer.loss.squeeze(), expected)
            gradient = [parameter.grad for parameter in parameters]
            torch.testing.assert_close(gradient, list(torch.autograd.grad(expected, parameters)))

    train(scenario, strategy, Check(), model=model, lr=0.05)
    changed = {name for name, tensor in model.state_dict().items() if not torch.equal(tensor, initial[name])}
    assert changed == {f"network.{name}" for name in ("keys", "prompts", "vit.head.weight", "vit.head.bias")}
    assert ("boundaries" in strategy.privileges) == (mask == "experience")


@pytest.mark.parametrize(("groups_are_labels", "mask"), [(True, "experience"), (False, "none")])
def test_it_masks_only_on_a_class_incremental_stream_and_answers_only_labels_that_have_come(
    scenario, groups_are_labels, mask
):
    examples, rows = scenario.examples, scenario.experiences[0][:4]
    if groups_are_labels:
        examples = replace(examples, groups=examples.labels, group_names=examples.label_names)
    strategy = L2P()
    trainer = train(
        replace(scenario, examples=examples, experiences=[rows]), strategy, model=strategy.adapt(small_vit())
    )
    assert strategy.mask == mask
    x, y, _ = trainer.fetch(rows)
    logits = trainer.tested_model()(x)
    assert logits[0].isfinite().nonzero().flatten().tolist() == y.unique().tolist()
    assert torch.equal(logits[:, y], trainer.model(x)[:, y])


def test_an_answer_does_not_depend_on_the_other_images_in_its_batch():
    model, images = L2P(top_prompts=1).adapt(small_vit()).eval(), torch.randn(16, 3, 16, 16)
    together = model(images)
    assert len(model.network.match(model.network.queries)[1].unique()) > 1
    torch.testing.assert_close(together, torch.cat([model(image[None]) for image in images]))


def test_a_model_that_is_no_vit_is_refused():
    with pytest.raises(UserError, match="vit_base_patch16_224"):
        L2P().check(Classifier(small_network(), frozen_statistics=True))
