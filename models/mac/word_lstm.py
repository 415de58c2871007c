"""A bidirectional LSTM over words from a small vocabulary, with less work than torch's own does on a CPU."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding
from torch.nn.utils.rnn import PackedSequence


def read_words(lstm: nn.LSTM, vectors: Tensor, words: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """What `lstm` makes of the words' vectors: the states [words, 2d], and each question's final ones [2, N, d].

    The questions are packed, longest first: `sizes` says how many have a first word, a second, and so on.
    """
    # cuDNN has one kernel for it all, and what follows is not written for mixed precision.
    if not vectors.is_cpu or torch.is_autocast_enabled("cpu"):
        lstm.flatten_parameters()  # a copy has lost the one block of weights that cuDNN works on
        states, (final, _) = lstm(PackedSequence(embedding(words, vectors), sizes))
        return states.data, final

    def both(name: str) -> Tensor:
        return torch.stack([getattr(lstm, f"{name}_l0"), getattr(lstm, f"{name}_l0_reverse")])

    # Each question is also read backwards from its own last word, so both directions have the same questions left.
    time, question = (torch.arange(int(sizes[0])) < sizes[:, None]).nonzero().T
    lengths, starts = question.bincount(), sizes.cumsum(0) - sizes
    mirror = starts[lengths[question] - 1 - time] + question

    # A word's part of the gates is the same wherever it stands: [2, vocabulary, 4d].
    table = torch.baddbmm((both("bias_ih") + both("bias_hh"))[:, None], vectors.expand(2, -1, -1), both("weight_ih").mT)
    entries = torch.stack([words, words[mirror] + len(vectors)])
    from_words = embedding(entries, table.flatten(0, 1)).split(sizes.tolist(), dim=1)

    recurrent, owed, states = both("weight_hh"), SimpleNamespace(factors={}), []
    h = c = table.new_zeros(2, len(lengths), lstm.hidden_size)
    for step, gates in enumerate(from_words):
        left = gates.shape[1]
        if step:
            gates = _AddRecurrent.apply(gates, h[:, :left], recurrent, owed, step)
        i, f, g, o = gates.chunk(4, dim=2)
        c = torch.addcmul(f.sigmoid() * c[:, :left], i.sigmoid(), g.tanh())
        h = o.sigmoid() * c.tanh()
        states.append(h)
    read = torch.cat(states, dim=1)
    last = starts[lengths - 1] + torch.arange(len(lengths))
    return torch.cat([read[0], read[1].index_select(0, mirror)], dim=1), read.index_select(1, last)


class _AddRecurrent(torch.autograd.Function):
    """gates + h W^T. Autograd would write out W's gradient for every step; here it is one product for them all."""

    @staticmethod
    def forward(gates: Tensor, h: Tensor, weight: Tensor, owed: SimpleNamespace, step: int) -> Tensor:
        return torch.baddbmm(gates, h, weight.mT)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, h, weight, context.owed, context.step = inputs
        context.save_for_backward(h, weight)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        h, weight = context.saved_tensors
        (dgates,) = gradients
        factors = context.owed.factors
        dweight = None
        if context.needs_input_grad[2]:
            factors[context.step] = (dgates, h)
            if context.step == 1:  # every other step depends on it, so its turn comes last
                left, right = (torch.cat(side, dim=1) for side in zip(*factors.values(), strict=True))
                dweight = left.mT @ right
                factors.clear()
        return dgates, dgates @ weight, dweight, None, None
