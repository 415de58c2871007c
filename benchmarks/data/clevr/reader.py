"""Read the question and scene files of CLEVR and CLEVR-CoGenT."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Annotated, NamedTuple
from unicodedata import normalize

import msgspec

from colorfast.benchmarks.data.clevr.programs import (
    ANSWERS,
    TYPE_OF_FUNCTION,
    Scene,
    SceneObject,
    Step,
    answer_text,
    execute,
)
from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError

# The splits that have answers. The test splits have none, and there is no trainB.
FULL_IMAGES = {"train": 70_000, "val": 15_000, "trainA": 70_000, "valA": 15_000, "valB": 15_000}
SPLITS = {"clevr": ("train", "val"), "cogent": ("trainA", "valA", "valB")}
QUESTION_TYPES = (*dict.fromkeys(TYPE_OF_FUNCTION.values()), "unknown")
UNKNOWN_PAIRS = -1
MOST_WORDS = 200  # the longest released question has fewer than 50

_LABEL_OF = {answer: label for label, answer in enumerate(ANSWERS)} | {"grey": ANSWERS.index("gray")}
_TOKEN = re.compile(r"\w+|;")  # a semicolon parts two clauses; the final question mark says nothing


class _QuestionRecord(msgspec.Struct, gc=False):
    image_filename: str
    question: str
    question_index: Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None = None
    answer: str | bool | int | None = None
    program: list[Step] | None = None


class _SceneRecord(msgspec.Struct, gc=False):
    image_filename: str
    objects: list[SceneObject]
    relationships: dict[str, list[list[int]]] = {}


class Question(NamedTuple):
    image: str
    number: int  # its question_index, else its place in the file
    words: list[str]
    answer: int  # an index into ANSWERS
    kind: int  # an index into QUESTION_TYPES
    pairs: int  # the shape-colour pairs that it touches, or UNKNOWN_PAIRS


def question_file(split: str) -> str:
    return f"CLEVR_{split}_questions.json"


def scene_file(split: str) -> str:
    return f"CLEVR_{split}_scenes.json"


def tokenise(text: str) -> list[str]:
    return _TOKEN.findall(normalize("NFKC", text).lower())


def read_scenes(source: Source, name: str) -> dict[str, Scene]:
    """Scenes by image. They are optional, so there are none if the file is absent."""
    if name not in source:
        return {}
    scenes = {}
    for record in _records(source, name, "scenes", _SceneRecord):
        try:
            scenes[record.image_filename] = Scene(record.objects, record.relationships)
        except ValueError as error:
            raise UserError(
                f"In {source.locate(name)}, the scene of {record.image_filename}: {error}. "
                "Correct it, or remove the file, which only the accuracy by pair needs."
            ) from None
    return scenes


def read_questions(source: Source, name: str, scenes: dict[str, Scene]) -> Iterator[Question]:
    for position, record in enumerate(_records(source, name, "questions", _QuestionRecord)):
        try:
            yield _question(record, position, scenes.get(record.image_filename))
        except ValueError as error:
            raise UserError(f"Cannot use {source.locate(name)}: question {position} {error}") from None


def _question(record: _QuestionRecord, position: int, scene: Scene | None) -> Question:
    if record.answer is None:
        raise ValueError(
            "has no answer, so it can be neither trained on nor scored. "
            "CLEVR's test splits are released without answers: use a train or val file."
        )
    answer = _LABEL_OF.get(answer_text(record.answer))
    if answer is None:
        raise ValueError(f"has the answer {record.answer!r}. It must be one of: {', '.join(ANSWERS)}.")
    words = tokenise(record.question)
    if not 1 <= len(words) <= MOST_WORDS:
        raise ValueError(f"has {len(words):,} words. It must have from 1 to {MOST_WORDS}.")

    kind, pairs = "unknown", UNKNOWN_PAIRS
    if record.program:
        last = record.program[-1].function or record.program[-1].type
        if last not in TYPE_OF_FUNCTION:
            raise ValueError(f"has a program that ends in {last!r}. It must end in: {', '.join(TYPE_OF_FUNCTION)}.")
        kind = TYPE_OF_FUNCTION[last]
        # A scene that gives another answer is not this question's, and says nothing about what it touches.
        if scene and (outcome := execute(record.program, scene)) and outcome[0] == ANSWERS[answer]:
            pairs = scene.pairs(outcome[1])
    number = position if record.question_index is None else record.question_index
    return Question(record.image_filename, number, words, answer, QUESTION_TYPES.index(kind), pairs)


def _records[Record](source: Source, name: str, key: str, kind: type[Record]) -> Iterator[Record]:
    # One record is parsed at a time, which keeps memory low and lets an error name its place.
    outline = msgspec.defstruct("Outline", [(key, list[msgspec.Raw])])
    decoder = msgspec.json.Decoder(kind)
    try:
        records = getattr(msgspec.json.decode(source.read(name).removeprefix(BOM_UTF8), type=outline), key)
        if not records:
            raise ValueError(f"it holds no {key}")
        for position, raw in enumerate(records):
            try:
                yield decoder.decode(raw)
            except msgspec.ValidationError as error:
                raise ValueError(f"entry {position}: {error}") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise UserError(
            f"{source.locate(name)} is not a CLEVR file of {key} ({error}). "
            "It must be whole, in UTF-8, and laid out as in the official archive."
        ) from None
