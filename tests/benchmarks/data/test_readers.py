"""Properties of the JSON readers: what was written comes back, however it was saved, and a cut file never does."""

import json
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colorfast.benchmarks.data.clevr import reader as clevr
from colorfast.benchmarks.data.clevr.programs import ANSWERS
from colorfast.benchmarks.data.gqa import reader as gqa
from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError

FEW = settings(max_examples=25)
SAVINGS = st.fixed_dictionaries(
    {
        "encoding": st.sampled_from(["utf-8", "utf-8-sig"]),
        "newline": st.sampled_from(["\n", "\r\n"]),
        "indent": st.sampled_from([None, 2, "\t"]),
        "sort_keys": st.booleans(),
        "ensure_ascii": st.booleans(),
    }
)
TYPINGS = st.sampled_from([str, str.upper, str.title, lambda text: f" {text.replace(' ', '  ')} "])
WORDS = st.lists(st.text("abcéñ", min_size=1, max_size=4), min_size=1, max_size=3)
IDS = st.text("0123n", min_size=1, max_size=3)
BOXES = st.fixed_dictionaries(
    {
        "name": WORDS.map(" ".join),
        "attributes": st.lists(st.sampled_from([*gqa.COLOURS[:3], "light blue", "old", "dark"]), max_size=3),
        **dict.fromkeys("xywh", st.integers(-1, 500)),
    }
)
GRAPHS = st.dictionaries(IDS, st.dictionaries(IDS, BOXES, max_size=4), min_size=1, max_size=3)
QUESTIONS = st.lists(st.tuples(IDS, WORDS, st.sampled_from(ANSWERS)), min_size=1, max_size=5)


def saved(content, encoding, newline, **options):
    return json.dumps(content, **options).replace("\n", newline).encode(encoding)


@contextmanager
def source_of(files):
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        with Source([Path(folder)]) as source:
            yield source


def graph_file(graphs, typed, saving):
    def retyped(box):
        return box | {"name": typed(box["name"]), "attributes": list(map(typed, box["attributes"]))}

    return saved(
        {image: {"objects": {key: retyped(boxes[key]) for key in boxes}} for image, boxes in graphs.items()}, **saving
    )


def read_graphs(content, images, dropped):
    files = {"train_sceneGraphs.json": content, "val_sceneGraphs.json": b"{}"} | {f"{name}.jpg": b"" for name in images}
    with source_of(files) as source:
        return {
            (scene.image_id, box.object_id): box[1:]
            for scene in gqa.read_scenes(source, dropped)
            for box in scene.boxes
        }


def question_file(questions, typed, saving):
    records = [
        {"image_filename": image, "question": typed(" ".join(words) + "?"), "answer": typed(answer)}
        for image, words, answer in questions
    ]
    return saved({"info": {}, "questions": records}, **saving)


def read_questions(content):
    with source_of({"questions.json": content}) as source:
        return [
            (item.image, item.words, ANSWERS[item.answer])
            for item in clevr.read_questions(source, "questions.json", {})
        ]


@FEW
@given(GRAPHS, TYPINGS, SAVINGS)
def test_every_box_comes_back_or_is_counted(graphs, typed, saving):
    expected, dropped = {}, Counter()
    for image, boxes in graphs.items():
        for key, box in boxes.items():
            colours, (x, y, w, h) = set(box["attributes"]) - {"old", "dark"}, (box[name] for name in "xywh")
            if len(colours) == 1 and min(w, h) > 0:
                expected[image, key] = (box["name"], gqa.COLOURS.index(*colours), x, y, x + w, y + h)
    assert read_graphs(graph_file(graphs, typed, saving), graphs, dropped) == expected
    assert len(expected) + dropped.total() == sum(map(len, graphs.values()))


@FEW
@given(QUESTIONS, TYPINGS, SAVINGS)
def test_every_question_comes_back(questions, typed, saving):
    assert read_questions(question_file(questions, typed, saving)) == questions


@FEW
@given(GRAPHS, QUESTIONS, SAVINGS, st.floats(0, 1, exclude_max=True))
def test_a_file_cut_anywhere_is_refused_by_name(graphs, questions, saving, share):
    def cut(content):
        return content[: int(share * (len(content) - 1))]

    with pytest.raises(UserError, match=r"train_sceneGraphs\.json.*must be whole"):
        read_graphs(cut(graph_file(graphs, str, saving)), graphs, Counter())
    with pytest.raises(UserError, match=r"questions\.json.*must be whole"):
        read_questions(cut(question_file(questions, str, saving)))


@pytest.mark.parametrize("read", [read_questions, lambda content: read_graphs(content, (), Counter())])
def test_deep_nesting_is_refused(read):
    with pytest.raises(UserError, match="is not a"):
        read(b'{"1": ' + b"[" * 200_000 + b"]" * 200_000 + b"}")
