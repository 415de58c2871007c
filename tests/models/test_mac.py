import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.utils.data import default_collate

from colorfast.benchmarks.studies.baselines.literal_mac import LiteralMac, renamed
from colorfast.models import MacSettings, Questions, SmacSettings, build_mac, inference_copy
from support import relative_error

SIZES = {"classes": 5, "vocabulary_size": 11, "feature_shape": (6, 3, 4)}
SMALL = {"dim": 8, "steps": 3, "word_dim": 7}
EXTRAS = {"train_words": True, "position_embedding": True}
VARIANTS = {
    "smac": SmacSettings(**SMALL),
    "smac with extras": SmacSettings(**SMALL, **EXTRAS),
    "mac": MacSettings(**SMALL),
    "self-attention": MacSettings(**SMALL, self_attention=True),
    "gate": MacSettings(**SMALL, memory_gate=True),
    "mac with everything": MacSettings(**SMALL, **EXTRAS, self_attention=True, memory_gate=True),
}


def questions(image_of, lengths, feature_shape=SIZES["feature_shape"], dtype=torch.float64):
    random, lengths = torch.Generator().manual_seed(0), torch.tensor(lengths)
    words = torch.randint(1, 11, (len(lengths), max(lengths)), generator=random)
    features = torch.randn(max(image_of) + 1, *feature_shape, generator=random, dtype=dtype)
    return Questions(features, words * (torch.arange(max(lengths)) < lengths[:, None]), torch.tensor(image_of), lengths)


def scrambled(settings):
    """A new model's biases and first states are zero, which would hide mistakes."""
    model, random = build_mac(settings, **SIZES).double(), torch.Generator().manual_seed(1)
    for parameter in model.parameters():
        parameter.detach().add_(0.3 * torch.randn(parameter.shape, generator=random))
    return model


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("settings", "read", "write", "control", "whole"),
    [(MacSettings(), 787_969, 524_800, 525_313, 20_138_526), (SmacSettings(), 263_168, 262_656, 263_168, 19_089_436)],
)
def test_parameter_counts_are_table_1(settings, read, write, control, whole):
    model = build_mac(settings, classes=28, vocabulary_size=90, feature_shape=(1024, 14, 14))
    assert [count(part) for part in (model.read, model.write, model.control, model)] == [read, write, control, whole]


@pytest.mark.parametrize("training", [False, True], ids=["eval", "dropout"])
@pytest.mark.parametrize("name", VARIANTS)
def test_logits_attention_and_gradients_match_the_literal_equations(name, training):
    model = scrambled(VARIANTS[name]).train(training)
    literal = LiteralMac.like(model, VARIANTS[name], **SIZES).train(training)
    x, y = questions([2, 0, 2, 1, 2, 0], [3, 6, 1, 4, 6, 2]), torch.tensor([0, 1, 2, 3, 4, 0])
    torch.manual_seed(0)
    ours = model.reason(x)
    torch.manual_seed(0)
    logits = literal(x.features[x.image_of], x.words, x.lengths)
    exact = {"rtol": 0, "atol": 1e-11}
    torch.testing.assert_close(tuple(ours), (logits, literal.word_attention, literal.image_attention), **exact)

    gradients = []
    for network, output in ((model, ours.logits), (literal, logits)):
        trained = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        found = torch.autograd.grad(cross_entropy(output, y), list(trained.values()), materialize_grads=True)
        gradients.append(dict(zip(trained, found, strict=True)))
    torch.testing.assert_close(renamed(gradients[0], SMALL["dim"]), gradients[1], **exact)
    assert all(gradient.abs().max() > 1e-6 for name, gradient in gradients[1].items() if "bias" not in name)


def test_the_fast_stem_matches_the_literal_one_in_float32():
    settings, sizes = SmacSettings(dim=128, steps=2), SIZES | {"feature_shape": (128, 14, 14)}
    model, x = build_mac(settings, **sizes), questions([*range(7), 0], [4] * 8, (128, 14, 14), torch.float32)
    expected = LiteralMac.like(model, settings, **sizes).eval()(x.features[x.image_of], x.words, x.lengths)
    assert 0 < relative_error(inference_copy(model)(x), expected) < 1e-4


@pytest.mark.parametrize("name", ["smac", "mac with everything"])
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 7)), min_size=1, max_size=6))
def test_an_answer_does_not_depend_on_the_rest_of_its_batch(name, batch):
    model, x = scrambled(VARIANTS[name]).eval(), questions(*map(list, zip(*batch, strict=True)))
    alone = [
        model(Questions(x.features[[image]], x.words[[row], :length], torch.tensor([0]), torch.tensor([length])))
        for row, (image, length) in enumerate(batch)
    ]
    torch.testing.assert_close(model(x), torch.cat(alone), rtol=0, atol=1e-11)


def test_questions_are_cut_joined_and_collated_like_a_tensor():
    model = scrambled(VARIANTS["smac"]).eval()
    first, second = questions([1, 0, 1], [2, 5, 3]), questions([0, 0], [7, 1], dtype=torch.float32).to(torch.float64)
    logits = torch.cat([model(first), model(second)])
    joined = torch.cat([first, second])
    assert (len(joined), len(joined.features)) == (5, 3)
    for index in (slice(None), slice(2, 4), [4, 0], torch.tensor([True, False, True, False, False])):
        torch.testing.assert_close(model(joined.clone()[index]), logits[index])
    torch.testing.assert_close(model(default_collate([second[1], first[1]])), logits[[4, 1]])
    with pytest.raises(TypeError):
        torch.cat([first, second], dim=1)


def test_initial_weights_follow_the_recipe_and_the_seed_alone():
    settings, state = SmacSettings(dim=64), torch.get_rng_state()
    model, same, other = (build_mac(settings, seed=seed, **SIZES) for seed in (0, 0, 1))
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), same.state_dict(), rtol=0, atol=0)
    assert not torch.equal(model.read.mix.weight, other.read.mix.weight)
    xavier, kaiming = (6 / (128 + 64)) ** 0.5, (6 / (3 * 64)) ** 0.5
    assert model.step_questions.weight.abs().max().item() == pytest.approx(xavier, rel=0.01)
    assert model.output[0].weight.abs().max().item() == pytest.approx(kaiming, rel=0.01)
    assert 0 <= model.input.word_vectors.min() < model.input.word_vectors.max() <= 1
