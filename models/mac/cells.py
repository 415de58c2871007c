"""The control, read and write units of MAC and S-MAC, with the equation numbers of Marois et al. (2018).

Every attention here has the form softmax_s w . (a * x_s) + b, which is softmax_s (w * a) . x_s: one dot product
for each word or position s. Terms that are the same for all s cancel in the softmax. The biases that only
feed such terms are kept, so that the parameters are the paper's, but they get no gradient.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from colorfast.devices import to_device


class Words(NamedTuple):
    states: Tensor  # cw: [N, words, d]
    is_padding: Tensor  # [N, words]

    def attend(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """(c2.1) to (c2.3): the control [N, d] and its attention [N, words]."""
        scores = (query[:, None] @ self.states.mT)[:, 0]
        attention = scores.masked_fill(self.is_padding, -torch.inf).softmax(dim=1)
        return (attention[:, None] @ self.states)[:, 0], attention


class Knowledge:
    """The knowledge bases of I images, [I, positions, d], as N questions see them.

    An image's questions sit side by side in a table [I, seats, ...], so that no image is copied for each.
    """

    def __init__(self, raw: Tensor, projected: Tensor, image_of: Tensor) -> None:
        self.raw, self.projected = raw, projected
        counts, order = image_of.bincount(), image_of.argsort(stable=True)
        seat = order.argsort() - (counts.cumsum(0) - counts)[image_of]  # earlier questions about the same image
        self._seats = int(counts.max())
        self._place = to_device(image_of * self._seats + seat, raw.device)

    def times(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each question's row [N, a] times its image's matrix [I, a, b]."""
        table = rows.new_zeros(len(matrices) * self._seats, rows.shape[1]).index_copy(0, self._place, rows)
        products = table.view(len(matrices), self._seats, -1) @ matrices
        return products.flatten(0, 1).index_select(0, self._place)


def linear(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class MacControl(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.query = linear(2 * d, d)
        self.score = linear(d, 1)

    def forward(self, control: Tensor, question: Tensor, words: Words) -> tuple[Tensor, Tensor]:
        query = self.query(torch.cat([control, question], dim=1))  # (c1)
        return words.attend(self.score.weight * query)


class SmacControl(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.query = linear(d, d)
        self.score = linear(d, 1, bias=False)

    def forward(self, control: Tensor, question: Tensor, words: Words) -> tuple[Tensor, Tensor]:
        query = self.query(control) + question  # (c1)
        return words.attend(self.score.weight * query)


class MacRead(nn.Module):
    """With m' the projected memory, k' the projected knowledge, u = w * c and W = [W1, W2], (r1) to (r3.1) are

    u . W [m' * k', k]  =  k' . (m' * W1^T u) + k . W2^T u
    """

    def __init__(self, d: int) -> None:
        super().__init__()
        self.memory = linear(d, d)
        self.mix = linear(2 * d, d)
        self.score = linear(d, 1)

    def forward(self, memory: Tensor, control: Tensor, knowledge: Knowledge) -> tuple[Tensor, Tensor]:
        first, second = ((self.score.weight * control) @ self.mix.weight).chunk(2, dim=1)
        scores = knowledge.times(self.memory(memory) * first, knowledge.projected.mT)
        attention = (scores + knowledge.times(second, knowledge.raw.mT)).softmax(dim=1)  # (r3.2)
        return knowledge.times(attention, knowledge.raw), attention  # (r3.3)


class SmacRead(nn.Module):
    """With k' the projected knowledge and u = w * c, (r1) to (r3.1) are

    u . (W (m * k') + k')  =  k' . (m * W^T u + u)
    """

    def __init__(self, d: int) -> None:
        super().__init__()
        self.mix = linear(d, d)
        self.score = linear(d, 1, bias=False)

    def forward(self, memory: Tensor, control: Tensor, knowledge: Knowledge) -> tuple[Tensor, Tensor]:
        u = self.score.weight * control
        scores = knowledge.times(memory * (u @ self.mix.weight) + u, knowledge.projected.mT)
        attention = scores.softmax(dim=1)  # (r3.2)
        return knowledge.times(attention, knowledge.projected), attention  # (r3.3)


class MacWrite(nn.Module):
    """(w2) and (w3) are the optional steps of Hudson and Manning (2018)."""

    def __init__(self, d: int, *, self_attention: bool, memory_gate: bool) -> None:
        super().__init__()
        self.join = linear(2 * d, d)
        self.self_attention = self_attention
        if self_attention:
            self.score = linear(d, 1)
            self.earlier = linear(d, d)
            self.candidate = linear(d, d)
        self.gate = linear(d, 1) if memory_gate else None

    def forward(self, read: Tensor, memories: list[Tensor], controls: list[Tensor]) -> Tensor:
        """`controls` ends with this step's, and `memories` with the previous step's."""
        memory = self.join(torch.cat([read, memories[-1]], dim=1))  # (w1)
        if self.self_attention:
            scores = (self.score.weight * controls[-1])[:, None] @ torch.stack(controls[:-1], dim=2)  # (w2.1)
            recalled = (scores.softmax(dim=2) @ torch.stack(memories, dim=1))[:, 0]  # (w2.2)
            memory = self.earlier(recalled) + self.candidate(memory)  # (w2.3)
        if self.gate is not None:
            kept = self.gate(controls[-1]).sigmoid()  # (w3.1)
            memory = kept * memories[-1] + (1 - kept) * memory  # (w3.2)
        return memory


class SmacWrite(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.join = linear(d, d)

    def forward(self, read: Tensor, memories: list[Tensor], controls: list[Tensor]) -> Tensor:
        return self.join(read)  # (w1)
