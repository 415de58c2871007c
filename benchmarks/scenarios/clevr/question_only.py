"""The blind baseline of the CLEVR scenarios: softmax regression on a question's words and word pairs."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding_bag

from colorfast.benchmarks.data.clevr.programs import ANSWERS
from colorfast.benchmarks.scenarios.clevr.table import QuestionTable
from colorfast.seeding import generator

_FEATURES = 2**14  # word pairs are hashed into these; CLEVR's vocabulary needs about half
_BATCH, _RATE = 256, 0.02
_MOST_PASSES, _FEWEST_STEPS, _MOST_STEPS = 3, 30, 600


def question_only(table: QuestionTable, trained: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """An answer for each of the rows `asked`, learned from the rows `trained`. No seed plays a part."""
    weights = torch.zeros(_FEATURES, len(ANSWERS), requires_grad=True)

    def logits(rows: np.ndarray) -> Tensor:
        words = torch.from_numpy(table.words[rows].astype(np.int64))
        pairs = (words[:, :-1] * len(table.vocabulary) + words[:, 1:]) % _FEATURES  # 0 within the padding
        # An extra test set may widen the table, which must not give the splits' longest questions another pair.
        pairs[:, table.most_words - 1 :] *= words[:, table.most_words :] != 0
        return embedding_bag(torch.cat([words, pairs], dim=1), weights, mode="sum", padding_idx=0)

    steps = int(np.clip(_MOST_PASSES * len(trained) // _BATCH, _FEWEST_STEPS, _MOST_STEPS))
    optimizer = torch.optim.Adam([weights], _RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for rows in np.resize(generator(0, "question only").permutation(trained), (steps, _BATCH)):
        optimizer.zero_grad()
        cross_entropy(logits(rows), torch.from_numpy(table.answer[rows])).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return torch.cat([logits(rows).argmax(1) for rows in np.array_split(asked, len(asked) // 8192 + 1)]).numpy()
