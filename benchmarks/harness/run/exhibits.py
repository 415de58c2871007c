"""A few tested examples, kept in the run's folder so that a report needs neither the data nor torch."""

from io import BytesIO

import numpy as np
import torch
from torch import nn

from colorfast.benchmarks.harness.run.attention import attend
from colorfast.benchmarks.harness.train.evaluation import Evaluator
from colorfast.models import Conditioned, MacNetwork, inference_copy
from colorfast.reports.record import Exhibit
from colorfast.seeding import generator

_LONGEST_SIDE = 160


def choose_exhibits(evaluator: Evaluator, model: nn.Module, device: torch.device) -> list[Exhibit]:
    """From each test set, at random: six wrong crops, or one right and one wrong question with MAC's attention."""
    scenario, predicted = evaluator.scenario, evaluator.latest
    examples, random = scenario.examples, generator(0, "exhibits")
    chosen: list[tuple[str, int]] = []
    for name, rows in scenario.test_sets.items():
        rows = random.permutation(rows)
        is_right = predicted[rows] == examples.labels[rows]
        picked = [*rows[is_right][:1], *rows[~is_right][:1]] if scenario.first_phase else rows[~is_right][:6]
        chosen += [(name, row) for row in picked]
    mac = next((inference_copy(part) for part in model.modules() if isinstance(part, MacNetwork)), None)

    exhibits, rows = [], np.array([row for _, row in chosen], int)
    for (name, row), example, picture in zip(chosen, examples.ids(rows), examples.pictures(rows), strict=True):
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        picture.save(jpeg := BytesIO(), "JPEG", quality=88)
        exhibit = Exhibit(
            example=example,
            test_set=name,
            group=examples.group_names[examples.groups[row]],
            label=examples.label_names[examples.labels[row]],
            predicted=examples.label_names[predicted[row]],
            picture=jpeg.getvalue(),
        )
        if mac:
            x = examples.inputs(np.array([row]), device)
            x = x.inputs if isinstance(x, Conditioned) else x
            exhibit.words = [examples.vocabulary[word] for word in x.words[0].tolist()]
            weights = attend(mac, x)
            exhibit.on_words, exhibit.on_image = (own.astype(float).round(4).tolist() for own in weights)
        exhibits.append(exhibit)
    return exhibits
