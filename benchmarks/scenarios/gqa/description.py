"""What a run on GQA says about itself, for its tables and its report."""

from collections.abc import Sequence

from msgspec.structs import replace

from colorfast.benchmarks.scenarios.description import describe_stream
from colorfast.reports.description import Description

_MEANINGS = {
    "seen": "Crops whose pair of object and colour occurs in training.",
    "novel_combination": "Crops whose object and colour each occur in training, but never together.",
    "novel_object": "Crops of objects that never occur in training, in colours that do.",
}
_TITLES = {"novel_combination": "Novel combinations", "novel_object": "Novel objects"}
_BASELINES = {
    "commonest colour": "Always answers the commonest colour in training.",
    "commonest colour per object": "Gets the object's name, and answers that object's commonest colour in training.",
}


def describe_gqa(test_sets: Sequence[str], label_names: Sequence[str]) -> Description:
    description = describe_stream(
        task="Name the colour of an object that is cropped from a picture.",
        test_sets={name: _MEANINGS.get(name, "A further test set.") for name in test_sets},
        label_names=label_names,
        example_noun="crop",
        label_noun="colour",
        group_noun="object",
        baselines=_BASELINES,
        titles=_TITLES,
    )
    phrase = "seen combinations" if description.headline == "seen" else description.headline_phrase
    return replace(description, nouns=replace(description.nouns, input="image"), headline_phrase=phrase)
