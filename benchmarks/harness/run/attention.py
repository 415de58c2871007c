"""Where a trained MAC or S-MAC looks, step by step."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file

from colorfast import runtime
from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.plan.loader import MODEL
from colorfast.benchmarks.harness.run.scenario import build_scenario, scenario_settings
from colorfast.benchmarks.scenarios import SCENARIOS
from colorfast.benchmarks.scenarios.scenario_data import joined
from colorfast.errors import UserError
from colorfast.hardware import choose_device
from colorfast.models.builtin import Smac
from colorfast.models.mac.network import build_mac
from colorfast.models.questions import Questions
from colorfast.reports import record
from colorfast.settings import build


@dataclass(frozen=True, kw_only=True, eq=False)
class Attention:
    example: str
    words: list[str]
    image: Image.Image
    label: str
    predicted: str
    on_words: np.ndarray  # [steps, words]; each step sums to 1
    on_image: np.ndarray  # [steps, rows, columns], a grid over the whole image; each step sums to 1


def attention(
    run: record.Run | str | PathLike[str],
    examples: str | Sequence[str],
    *,
    data: DataChoice = None,
    device: str = "auto",
    progress: bool = True,
) -> list[Attention]:
    """The final model's attention on tested questions, named as in the `example` column of `run.predictions`.

    `data` is needed only if the run's data has moved.
    """
    run = run if isinstance(run, record.Run) else record.load_run(run)
    result, chosen_device = run.result, choose_device(device)
    kind: Any = MODEL.built_in.get(result["model"])
    if not kind or not issubclass(kind, Smac) or result["scenario"] not in SCENARIOS:
        raise UserError(
            f"{run.folder} is a run of {result['model']} on {result['scenario']}. Only mac and smac have attention, "
            "on the built-in scenarios."
        )
    scenario = build_scenario(
        result["scenario"],
        data=data or result["data"]["paths"],
        seed=result["seed"],
        settings={name: result["settings"][name] for name in scenario_settings(result["scenario"])},
        device=device,
        progress=progress,
    )
    if scenario.data["fingerprint"] != result["data"]["fingerprint"]:
        raise UserError(f"The data at {scenario.data['origin']} is not the data of {run.folder}. Name that instead.")

    table = scenario.examples
    settings = build(kind, result["identity"]["settings"] | result["settings"])
    model = build_mac(settings, classes=len(table.label_names), **scenario.input_sizes)
    try:
        # A strategy may have frozen the network under other output layers, on which attention does not depend.
        weights = load_file(run.folder / record.WEIGHTS)
        stored = {name.removeprefix("trunk.fixed."): tensor for name, tensor in weights.items()}
        model.output = torch.nn.Sequential()
        model.load_state_dict({name: stored[name] for name in model.state_dict()})
    except KeyError, OSError, RuntimeError, SafetensorError:
        raise UserError(f"{run.folder / record.WEIGHTS} is missing, damaged or not a MAC's. Run again.") from None
    model.to(chosen_device).eval()

    tested = joined(scenario.test_sets.values())
    row_of = dict(zip(table.ids(tested), tested.tolist(), strict=True))
    answers = run.predictions.drop_duplicates("example").set_index("example")["predicted"]
    names = [examples] if isinstance(examples, str) else examples
    if untested := [example for example in names if example not in row_of]:
        raise UserError(f"{untested[0]!r} was not tested in this run. Name one such as {next(iter(row_of))!r}.")
    rows = np.array([row_of[example] for example in names], int)
    assert table.pictures
    found_attention = []
    for example, row, image in zip(names, rows, table.pictures(rows), strict=True):
        with runtime.fast_and_repeatable(chosen_device):
            on_words, on_image = attend(model, x := table.inputs(np.array([row]), chosen_device))
        found_attention.append(
            Attention(
                example=example,
                words=[table.vocabulary[word] for word in x.words[0].tolist()],
                image=image,
                label=table.label_names[table.labels[row]],
                predicted=answers[example],
                on_words=on_words,
                on_image=on_image,
            )
        )
    return found_attention


@torch.inference_mode()
def attend(mac: Any, x: Questions) -> tuple[np.ndarray, np.ndarray]:
    """For one question: [steps, words] and [steps, rows, columns]."""
    _, on_words, on_image = mac.reason(x)
    return torch.cat(on_words).cpu().numpy(), torch.cat(on_image).unflatten(1, x.features.shape[2:]).cpu().numpy()
