import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from colorfast.models.mac.word_lstm import read_words


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=7), min_size=1, max_size=5))
def test_states_and_two_orders_of_gradient_equal_those_of_torch(questions):
    torch.manual_seed(0)
    lstm, vectors = nn.LSTM(4, 3, bidirectional=True).double(), torch.randn(6, 4).double().requires_grad_()
    words = pack_sequence([torch.tensor(question) for question in sorted(questions, key=len, reverse=True)])
    leaves = [vectors, *lstm.parameters()]

    def with_gradients(states, final):
        loss = states.sin().sum() + final.cos().sum()
        first = torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
        second = torch.autograd.grad(sum(gradient.square().sum() for gradient in first), leaves, materialize_grads=True)
        return states, final, first, second

    states, (final, _) = lstm(words._replace(data=vectors[words.data]))
    result = read_words(lstm, vectors, words.data, words.batch_sizes)
    torch.testing.assert_close(with_gradients(*result), with_gradients(states.data, final))
