"""MAC and S-MAC as the paper prints them: a stem for every question, and a d x d product at every position.

The misprints are corrected and padding is masked. It is the oracle of the tests and the baseline of the speed runs.
"""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

# The product's name for each layer that it calls otherwise.
NAMES = {
    "input.stem": "stem", "input.knowledge": "W_k", "input.lstm": "lstm", "input.words": "W_cw",
    "input.word_vectors": "vectors", "input.positions": "positions", "first_control": "c0", "first_memory": "m0",
    "control.query": "W_cq", "control.score": "W_ca", "read.memory": "W_m", "read.mix": "W_I", "read.score": "W_ra",
    "write.join": "W_rm", "write.score": "W_sa", "write.earlier": "W_s", "write.candidate": "W_p", "write.gate": "W_g",
}  # fmt: skip


def renamed(tensors: Mapping[str, Tensor], d: int) -> dict[str, Tensor]:
    """The product's weights, or gradients, under this module's names."""
    result: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        if name.startswith("step_questions."):
            result |= {f"U.{i}.{name.partition('.')[2]}": block for i, block in enumerate(tensor.split(d))}
        else:
            prefix = next((prefix for prefix in NAMES if name.startswith(prefix)), "")
            result[NAMES.get(prefix, "") + name.removeprefix(prefix)] = tensor
    return result


class LiteralMac(nn.Module):
    def __init__(self, settings: Any, classes: int, vocabulary_size: int, feature_shape: tuple[int, int, int]) -> None:
        """`settings` are `SmacSettings` or `MacSettings`."""
        super().__init__()
        d = settings.dim
        channels, height, width = feature_shape
        self.settings = settings
        self.simple = not hasattr(settings, "memory_gate")
        self.stem = nn.Sequential(
            nn.Conv2d(channels, d, 3, padding=1), nn.ELU(), nn.Conv2d(d, d, 3, padding=1), nn.ELU()
        )
        self.positions = nn.Parameter(torch.zeros(height * width, d)) if settings.position_embedding else None
        vectors = torch.zeros(vocabulary_size, settings.word_dim)
        self.vectors = nn.Parameter(vectors, requires_grad=settings.train_words)
        self.lstm = nn.LSTM(settings.word_dim, d, batch_first=True, bidirectional=True)
        self.W_cw, self.W_k = nn.Linear(2 * d, d), nn.Linear(d, d)
        self.U = nn.ModuleList(nn.Linear(2 * d, d) for _ in range(settings.steps))
        self.c0, self.m0 = nn.Parameter(torch.zeros(d)), nn.Parameter(torch.zeros(d))
        wide = d if self.simple else 2 * d
        self.W_cq, self.W_I, self.W_rm = nn.Linear(wide, d), nn.Linear(wide, d), nn.Linear(wide, d)
        self.W_ca, self.W_ra = nn.Linear(d, 1, bias=not self.simple), nn.Linear(d, 1, bias=not self.simple)
        if not self.simple:
            self.W_m = nn.Linear(d, d)
            if settings.self_attention:
                self.W_sa, self.W_s, self.W_p = nn.Linear(d, 1), nn.Linear(d, d), nn.Linear(d, d)
            if settings.memory_gate:
                self.W_g = nn.Linear(d, 1)
        self.output = nn.Sequential(nn.Linear(3 * d, d), nn.ELU(), nn.Linear(d, classes))

    @classmethod
    def like(cls, model: nn.Module, settings: Any, **sizes: Any) -> Self:
        literal = cls(settings, **sizes).to(model.get_parameter("first_control"))
        literal.load_state_dict(renamed(model.state_dict(), settings.dim))
        return literal

    def forward(self, features: Tensor, words: Tensor, lengths: Tensor) -> Tensor:
        """`features` has one map for each question."""
        k = self.stem(features).flatten(2).transpose(1, 2).contiguous()
        if self.positions is not None:
            k = k + self.positions
        k_projected = self.W_k(k)
        packed = pack_padded_sequence(self.vectors[words], lengths, batch_first=True, enforce_sorted=False)
        states, (h, _) = self.lstm(packed)
        cw = self.W_cw(pad_packed_sequence(states, batch_first=True)[0])
        q = torch.cat([h[0], h[1]], dim=1)
        is_padding = (torch.arange(cw.shape[1]) >= lengths[:, None]).to(q.device)

        c_mask, m_mask = nn.functional.dropout(
            q.new_ones(2, len(q), len(self.c0)), self.settings.dropout, self.training
        )
        cs, ms = [self.c0 * c_mask], [self.m0 * m_mask]
        self.word_attention: list[Tensor] = []
        self.image_attention: list[Tensor] = []
        for U in self.U:
            c, m, q_i = cs[-1], ms[-1], U(q)
            cq = self.W_cq(c) + q_i if self.simple else self.W_cq(torch.cat([c, q_i], 1))  # c1
            ca = self.W_ca(cq[:, None] * cw)[..., 0]  # c2.1
            cv = ca.masked_fill(is_padding, -torch.inf).softmax(1)  # c2.2
            c = (cv[..., None] * cw).sum(1) * c_mask  # c2.3

            if self.simple:
                mixed = self.W_I(m[:, None] * k_projected) + k_projected  # r1, r2
            else:
                mixed = self.W_I(torch.cat([self.W_m(m)[:, None] * k_projected, k], 2))
            rv = self.W_ra(c[:, None] * mixed)[..., 0].softmax(1)  # r3.1, r3.2
            r = (rv[..., None] * (k_projected if self.simple else k)).sum(1)  # r3.3

            new = self.W_rm(r if self.simple else torch.cat([r, m], 1))  # w1
            if not self.simple and self.settings.self_attention:
                sa = torch.stack([self.W_sa(c * earlier) for earlier in cs]).softmax(0)  # w2.1
                new = self.W_s((sa * torch.stack(ms)).sum(0)) + self.W_p(new)  # w2.2, w2.3
            if not self.simple and self.settings.memory_gate:
                gate = self.W_g(c).sigmoid()  # w3.1
                new = gate * m + (1 - gate) * new  # w3.2
            cs.append(c)
            ms.append(new * m_mask)
            self.word_attention.append(cv.detach())
            self.image_attention.append(rv.detach())
        return self.output(torch.cat([ms[-1], q], 1))
