"""A few tested examples, kept in the run's folder so that a report needs neither the data nor torch."""

from io import BytesIO

import numpy as np
import pandas as pd

from colorfast.benchmarks.harness.run.attention import attend
from colorfast.benchmarks.harness.train.evaluation import Evaluator
from colorfast.models.conditioned import Conditioned
from colorfast.models.mac.network import MacNetwork
from colorfast.reports.record import Exhibit
from colorfast.seeding import generator

_LONGEST_SIDE = 160
_MISTAKES = 8


def choose_exhibits(evaluator: Evaluator) -> list[Exhibit]:
    """From each test set: examples of the commonest mistakes, or one right and one wrong with MAC's attention."""
    examples, answers = evaluator.data.examples, evaluator.final_answers
    mac = next((layer for layer in evaluator.final_model.modules() if isinstance(layer, MacNetwork)), None)
    random = generator(0, "exhibits")
    chosen: list[tuple[str, int]] = []
    for name, rows in evaluator.data.test_sets.items():
        rows = random.permutation(rows)
        is_right = answers[rows] == examples.labels[rows]
        right, wrong = rows[is_right], rows[~is_right]
        if mac:
            picked = [*right[:1], *wrong[:1]]
        else:
            picked = list(wrong[commonest_mistakes_first(examples.labels[wrong], answers[wrong])[:_MISTAKES]])
        chosen += [(name, row) for row in picked]

    rows = np.array([row for _, row in chosen], int)
    exhibits = [
        Exhibit(
            example=str(example),
            test_set=name,
            group=examples.group_names[examples.groups[row]],
            label=examples.label_names[examples.labels[row]],
            predicted=[*examples.label_names, ""][answers[row]],
        )
        for (name, row), example in zip(chosen, examples.ids(rows), strict=True)
    ]
    if examples.pictures:
        for exhibit, picture in zip(exhibits, examples.pictures(rows), strict=True):
            picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            picture.convert("RGB").save(jpeg := BytesIO(), "JPEG", quality=88)
            exhibit.picture = jpeg.getvalue()
    if mac:
        for exhibit, row in zip(exhibits, rows, strict=True):
            x = examples.inputs(np.array([row]), evaluator.trainer.device)
            x = x.inputs if isinstance(x, Conditioned) else x
            exhibit.words = [examples.vocabulary[word] for word in x.words[0].tolist()]
            exhibit.on_words, exhibit.on_image = (part.astype(float).round(4).tolist() for part in attend(mac, x))
    return exhibits


def commonest_mistakes_first(labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """An order of wrong answers: one of each pair of label and answer, the commonest first, then a second of each."""
    mistakes = pd.DataFrame({"label": labels, "answer": answers}).groupby(["label", "answer"])
    return np.lexsort((-mistakes.transform("size").to_numpy(), mistakes.cumcount().to_numpy()))
