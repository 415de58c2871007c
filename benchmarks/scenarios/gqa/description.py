"""What a run on GQA says about itself, for its tables and its report."""

from collections.abc import Sequence

from colorfast.benchmarks.scenarios.labelled.description import describe_pairs
from colorfast.reports.description import Description, Nouns

NOUNS = Nouns(example="crop", label="colour", group="object", input="image")


def describe_gqa(test_sets: Sequence[str], label_names: Sequence[str]) -> Description:
    task = "Name the colour of an object that is cropped from a picture."
    return describe_pairs(task, NOUNS, test_sets, label_names)
