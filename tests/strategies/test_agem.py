import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from colorfast.benchmarks.harness.plan.composition import declared_privileges
from colorfast.errors import UserError
from colorfast.strategies import Strategy
from colorfast.strategies.agem import AGEM, project
from reference import plain_training
from support import tiny_run, train

SHAPES = [(4, 3, 2, 2), (5, 2), (3,), ()]


def with_gradients(*gradients):
    parameters = [torch.zeros_like(gradient, requires_grad=True) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.clone()
    return parameters


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def test_a_hand_worked_projection():
    # g.r = -2 and r.r = 2, so g + r.
    parameters = with_gradients(torch.tensor([1.0]), torch.tensor([-3.0]))
    project(parameters, [torch.tensor([1.0]), torch.tensor([1.0])])
    assert [parameter.grad.item() for parameter in parameters] == [2, -2]


@given(st.integers(0, 2**32), st.booleans(), st.booleans(), st.booleans())
def test_the_closed_form_on_conflict_and_no_change_otherwise(seed, conflict, gradient_last, reference_last):
    random = torch.Generator().manual_seed(seed)
    gradient, reference = ([torch.randn(s, generator=random, dtype=torch.float64) for s in SHAPES] for _ in "gr")
    if (flat(gradient) @ flat(reference) < 0) != conflict:
        reference = [-tensor for tensor in reference]
    for tensors, channels_last in ((gradient, gradient_last), (reference, reference_last)):
        if channels_last:
            tensors[0] = tensors[0].contiguous(memory_format=torch.channels_last)

    parameters = with_gradients(*gradient)
    project(parameters, reference)
    result = flat(parameter.grad for parameter in parameters)

    if conflict:
        torch.testing.assert_close(result, plain_training.project(flat(gradient), flat(reference)))
        assert abs(result @ flat(reference)) < 1e-12
    else:
        assert torch.equal(result, flat(gradient))


def test_a_parameter_that_only_the_reference_uses_is_corrected():
    parameters = [*with_gradients(torch.tensor([-1.0])), torch.zeros(1, requires_grad=True)]
    project(parameters, [torch.tensor([1.0]), torch.tensor([1.0])])
    assert [parameter.grad.item() for parameter in parameters] == [-0.5, 0.5]


def test_a_vanishing_reference_changes_nothing():
    parameters = with_gradients(torch.tensor([-1.0, 2.0]))
    project(parameters, [torch.tensor([1e-25, 0.0])])
    assert parameters[0].grad.tolist() == [-1, 2]


def test_the_papers_memory_holds_an_equal_share_of_each_ended_experience(scenario):
    experiences, shares = scenario.experiences, {}

    class Watch(Strategy):
        def before_update(self, trainer, **kwargs):
            stored = set(trainer.memory.rows)
            shares.setdefault(trainer.position.experience, set()).add(tuple(len(stored & {*e}) for e in experiences))

    strategy = AGEM(memory=2 * len(experiences) + 1, agem_memory="per_experience")
    train(scenario, strategy, Watch())
    assert shares == {now: {(2,) * now + (0,) * (len(experiences) - now)} for now in range(len(experiences))}
    assert declared_privileges([strategy]) == ["boundaries"] and declared_privileges([AGEM()]) == []


@pytest.mark.parametrize(("strategy", "memory", "message"), [("agem+er", 50, "run it alone"), ("agem", 2, "no share")])
def test_the_papers_memory_refuses_partners_and_empty_shares(world, tmp_path, strategy, memory, message):
    with pytest.raises(UserError, match=message):
        tiny_run(world, tmp_path, strategy, memory=memory, agem_memory="per_experience")
