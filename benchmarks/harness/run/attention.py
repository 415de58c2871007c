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
from colorfast.benchmarks.harness.plan.datasets import find_scenario
from colorfast.benchmarks.harness.plan.plan import QUESTION_MODELS
from colorfast.benchmarks.scenarios.clevr.inputs import QuestionInputs
from colorfast.errors import UserError
from colorfast.models import Questions, build_mac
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
    result, chosen_device = run.result, runtime.choose_device(device)
    if result["model"] not in QUESTION_MODELS:
        raise UserError(f"{run.folder} is a run of {result['model']}. Only mac and smac have attention.")
    recipe = find_scenario(result["scenario"])
    found = recipe.find_data(data or result["data"]["paths"])
    with runtime.fast_and_repeatable():
        scenario = build(recipe, result["settings"]).load(found, result["seed"], chosen_device, progress)
    if scenario.data["fingerprint"] != result["data"]["fingerprint"]:
        raise UserError(f"The data at {scenario.data['origin']} is not the data of {run.folder}. Name that instead.")

    settings = build(QUESTION_MODELS[result["model"]], record.IMPLIED_SETTINGS | result["settings"])
    labels = scenario.examples.label_names
    model = build_mac(settings, classes=len(labels), **scenario.input_sizes)
    try:
        # A strategy may have frozen the network under other output layers, on which attention does not depend.
        stored = {
            name.removeprefix("trunk.fixed."): own for name, own in load_file(run.folder / record.WEIGHTS).items()
        }
        model.output = torch.nn.Sequential()
        model.load_state_dict({name: stored[name] for name in model.state_dict()})
    except KeyError, OSError, RuntimeError, SafetensorError:
        raise UserError(f"{run.folder / record.WEIGHTS} is missing, damaged or not a MAC's. Run again.") from None
    model.to(chosen_device).eval()

    inputs = scenario.examples.inputs
    assert isinstance(inputs, QuestionInputs)
    table, tested = inputs.table, np.concatenate(list(scenario.test_sets.values()))
    row_of = dict(zip(table.ids(tested), tested.tolist(), strict=True))
    answers = run.predictions.set_index("example")["predicted"]
    found_attention = []
    names = [examples] if isinstance(examples, str) else examples
    for example in (example for example in names if example not in row_of):
        raise UserError(f"{example!r} was not tested in this run. Name one such as {next(iter(row_of))!r}.")
    rows = np.array([row_of[example] for example in names], int)
    for example, row, image in zip(names, rows, scenario.examples.pictures(rows), strict=True):
        with runtime.fast_and_repeatable():
            on_words, on_image = attend(model, x := inputs(np.array([row]), chosen_device))
        found_attention.append(
            Attention(
                example=example,
                words=[table.vocabulary[word] for word in x.words[0].tolist()],
                image=image,
                label=labels[table.answer[row]],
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
