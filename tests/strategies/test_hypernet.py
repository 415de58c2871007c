from dataclasses import replace

import numpy as np
import pytest
import torch

from colorfast.models import Conditioned, ConditionedHead, Embeddings, SmacSettings, build_mac
from colorfast.strategies import Hypernet
from colorfast.strategies.hypernet import penalty
from reference import plain_hypernet
from support import tiny_mac_scenario, train

CPU = torch.device("cpu")


def hypernetwork(objects=12):
    torch.manual_seed(0)
    head = ConditionedHead(Embeddings(torch.randn(objects, 5)), features=6, hidden=4, classes=25)
    return Hypernet(generator_width=7).adapt(head).double()


def test_the_penalty_and_its_gradient_match_a_loop_over_objects():
    generator = hypernetwork().generator
    theta = {name: torch.randn_like(own).requires_grad_() for name, own in generator.named_parameters()}
    embeddings = torch.randn(99, 5).double()
    snapshot = torch.randn_like(generator(embeddings))
    ours = penalty(generator, theta, embeddings, snapshot)
    plain = plain_hypernet.penalty(list(theta.values()), embeddings, snapshot)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(value, list(theta.values())) for value in (ours, plain)))


@pytest.mark.parametrize("beta", [0, 0.3])
def test_training_matches_a_plain_loop(scenario, beta):
    features = torch.from_numpy(np.random.default_rng(0).normal(size=(len(scenario.examples), 6)))
    examples = replace(scenario.examples, inputs=lambda rows, device: features[rows]).with_conditions()
    model = hypernetwork()
    theta = [own.detach().clone().requires_grad_() for own in model.generator.parameters()]
    embeddings = [own.detach().clone().requires_grad_() for own in model.embeddings.vectors]

    trainer = train(replace(scenario, examples=examples), Hypernet(beta=beta), model=model, lr=0.01)
    stream = [
        (item, [(features[row], examples.labels[row]) for row in rows])
        for [item], rows in zip(scenario.new_groups, scenario.experiences, strict=True)
    ]
    plain_hypernet.train(theta, embeddings, model.shapes, stream, beta=beta, lr=0.01, batch_size=4)

    torch.testing.assert_close(list(model.generator.parameters()), theta, rtol=0, atol=1e-7)
    torch.testing.assert_close(list(model.embeddings.vectors), embeddings, rtol=0, atol=1e-7)
    assert len(trainer.reservoir) == 0


def test_each_example_of_a_mixed_batch_gets_its_own_objects_layers():
    model, features, objects = hypernetwork(), torch.randn(6, 6).double(), torch.tensor([3, 0, 3, 1, 9, 0])
    torch.nn.init.normal_(model.generator[-1].weight)
    model.embeddings.trained[[0, 1, 3]] = True
    model.embeddings.has_word[8] = True
    vectors, theta = model.embeddings.vectors, list(model.generator.parameters())
    # Object 9 is novel, and gets the mean of the trained ones. Object 8 is novel too, but has a word.
    for novel, its_vector in ((9, vectors[[0, 1, 3]].mean(0)), (8, vectors[8])):
        objects[4] = novel
        own = [its_vector if item == novel else vectors[item] for item in objects]
        weights = [plain_hypernet.generate(theta, vector) for vector in own]
        plain = [plain_hypernet.classify(w, model.shapes, x) for w, x in zip(weights, features, strict=True)]
        torch.testing.assert_close(model.eval()(Conditioned(features, objects)), torch.stack(plain))


def test_over_mac_it_starts_as_the_first_phase_ended_under_both_conditions(solids):
    scenario = tiny_mac_scenario(solids)
    mac = build_mac(SmacSettings(dim=8, steps=2, word_dim=4), classes=28, **scenario.input_sizes).eval()
    rows = np.concatenate([own[:5] for own in scenario.test_sets.values()])
    x = scenario.examples.with_conditions().inputs(rows, CPU)
    expected = mac(x.inputs)
    assert x.conditions.tolist() == [0] * 5 + [1] * 5
    torch.testing.assert_close(Hypernet().adapt(mac).train()(x), expected)
