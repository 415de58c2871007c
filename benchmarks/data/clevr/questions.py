"""Questions for the built-in CLEVR worlds. Each is drawn as a program and its words; the program gives the answer."""

from collections.abc import Callable, Iterable
from random import Random
from typing import Any

from colorfast.benchmarks.data.clevr.programs import ATTRIBUTES, Scene, Step, execute

_RELATIONS = {"left": "left of", "right": "right of", "behind": "behind", "front": "in front of"}
_SYNONYMS = {
    "small": "tiny", "large": "big", "rubber": "matte", "metal": "shiny", "cube": "block", "sphere": "ball",
    "thing": "object",
}  # fmt: skip
_COMPARISONS = {
    "less_than": "Are there fewer {} than {}?",
    "greater_than": "Are there more {} than {}?",
    "equal_integer": "Are there the same number of {} and {}?",
}
_SPATIAL_SHARE = 0.2  # of the count, exist and query questions
_ATTEMPTS = 30

Filters = dict[str, str]  # attribute -> value


class _Draft:
    """One attempt at a question. Its methods add steps, and return the last step's index and its words."""

    def __init__(self, scene: Scene, random: Random) -> None:
        self.scene, self.random = scene, random
        self.program: list[Step] = []

    def step(self, function: str, *inputs: int, value: str | None = None) -> int:
        self.program.append(Step(list(inputs), [value] if value else [], function))
        return len(self.program) - 1

    def filters(self, count: int, *, without: str = "", present: bool = True) -> Filters:
        """Some attributes of one of the scene's objects, or attributes at random."""
        names = self.random.sample([name for name in ATTRIBUTES if name != without], count)
        item = self.random.choice(self.scene.objects)
        return {name: getattr(item, name) if present else self.random.choice(ATTRIBUTES[name]) for name in names}

    def objects(self, filters: Filters, *, spatial: bool = False, plural: bool = False) -> tuple[int, str]:
        if spatial:
            relation = self.random.choice(list(_RELATIONS))
            anchor, anchor_words = self.one_object()
            last, place = self.step("relate", anchor, value=relation), f" {_RELATIONS[relation]} {anchor_words}"
        else:
            last, place = self.step("scene"), ""
        for name in ATTRIBUTES:
            if name in filters:
                last = self.step(f"filter_{name}", last, value=filters[name])
        words = [filters[name] for name in ("size", "color", "material") if name in filters]
        return last, self._phrase([*words, filters.get("shape", "thing")]) + ("s" if plural else "") + place

    def one_object(self, *, without: str = "", spatial: bool = False) -> tuple[int, str]:
        last, words = self.objects(self.filters(self.random.randint(1, 2), without=without), spatial=spatial)
        return self.step("unique", last), f"the {words}"

    def _phrase(self, words: Iterable[str]) -> str:
        return " ".join(self.random.choice((word, _SYNONYMS.get(word, word))) for word in words)


def _count(draft: _Draft, spatial: bool) -> str:
    filters = draft.filters(draft.random.randint(1, 3), present=draft.random.random() < 0.5)
    counted, words = draft.objects(filters, spatial=spatial, plural=True)
    draft.step("count", counted)
    return f"How many {words} are there?"


def _exist(draft: _Draft, spatial: bool) -> str:
    found, words = draft.objects(draft.filters(draft.random.randint(1, 3), present=False), spatial=spatial)
    draft.step("exist", found)
    return f"Is there a {words}?"


def _query_attribute(draft: _Draft, spatial: bool) -> str:
    attribute = draft.random.choice(list(ATTRIBUTES))
    item, words = draft.one_object(without=attribute, spatial=spatial)
    draft.step(f"query_{attribute}", item)
    return f"What {attribute} is {words}?"


def _compare_attribute(draft: _Draft, spatial: bool) -> str:
    attribute = draft.random.choice(list(ATTRIBUTES))
    (first, first_words), (second, second_words) = (draft.one_object(without=attribute) for _ in range(2))
    query = f"query_{attribute}"
    draft.step(f"equal_{attribute}", draft.step(query, first), draft.step(query, second))
    return f"Is {first_words} the same {attribute} as {second_words}?"


def _compare_integer(draft: _Draft, spatial: bool) -> str:
    function = draft.random.choice(list(_COMPARISONS))
    (first, first_words), (second, second_words) = (
        draft.objects(draft.filters(draft.random.randint(1, 2), present=False), plural=True) for _ in range(2)
    )
    draft.step(function, draft.step("count", first), draft.step("count", second))
    return _COMPARISONS[function].format(first_words, second_words)


_SHARES: dict[Callable[[_Draft, bool], str], int] = {
    _query_attribute: 50,
    _count: 20,
    _exist: 20,
    _compare_attribute: 5,
    _compare_integer: 5,
}


def ask(scene: Scene, count: int, random: Random) -> list[dict[str, Any]]:
    """`count` different questions about `scene`, as records of the released form."""
    records: dict[str, dict[str, Any]] = {}
    while len(records) < count:
        [write] = random.choices(list(_SHARES), list(_SHARES.values()))
        spatial = random.random() < _SPATIAL_SHARE
        unwanted = random.choice(("yes", "no"))  # drawn first, so that both are equally common
        for _ in range(_ATTEMPTS):
            draft = _Draft(scene, random)
            text = write(draft, spatial)
            if (outcome := execute(draft.program, scene)) is None or outcome[0] == unwanted:
                continue
            if write is not _compare_attribute or outcome[1].bit_count() == 2:  # not an object with itself
                records[text] = {"question": text, "program": draft.program, "answer": outcome[0]}
                break
    return list(records.values())
