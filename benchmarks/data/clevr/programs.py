"""CLEVR's vocabulary, and its questions' programs run on scenes.

A set of a scene's objects is an int with one bit for each object, and so is a set of shape-colour pairs.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import msgspec

ATTRIBUTES = {
    "size": ("small", "large"),
    "color": ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
    "material": ("rubber", "metal"),
    "shape": ("cube", "sphere", "cylinder"),
}
PAIRS = list(product(ATTRIBUTES["shape"], ATTRIBUTES["color"]))
ANSWERS = (*map(str, range(11)), "yes", "no", *(value for values in ATTRIBUTES.values() for value in values))

# A question's type goes by the last function of its program.
TYPE_OF_FUNCTION = (
    {"count": "count", "exist": "exist"}
    | dict.fromkeys(("equal_integer", "less_than", "greater_than"), "compare_integer")
    | {f"query_{attribute}": "query_attribute" for attribute in ATTRIBUTES}
    | {f"equal_{attribute}": "compare_attribute" for attribute in ATTRIBUTES}
)

_BIT_OF_PAIR = {pair: 1 << index for index, pair in enumerate(PAIRS)}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "union": operator.or_,
    "intersect": operator.and_,
    "less_than": operator.lt,
    "greater_than": operator.gt,
} | {f"equal_{kind}": operator.eq for kind in ("integer", *ATTRIBUTES)}


class Step(msgspec.Struct, gc=False, omit_defaults=True):
    inputs: list[int]
    value_inputs: list[str]
    function: str = ""  # as released
    type: str = ""  # as the question generator writes it


class SceneObject(msgspec.Struct, gc=False):
    size: str
    color: str
    material: str
    shape: str


class Scene:
    def __init__(self, objects: Sequence[SceneObject], relationships: dict[str, list[list[int]]]) -> None:
        self.objects = objects
        self.everything = (1 << len(objects)) - 1
        self.having = {value: 0 for values in ATTRIBUTES.values() for value in values}
        for index, item in enumerate(objects):
            for attribute, values in ATTRIBUTES.items():
                if (value := getattr(item, attribute)) not in values:
                    raise ValueError(f"{value!r} is not a {attribute} of CLEVR")
                self.having[value] |= 1 << index
        self.related = {
            name: [sum(1 << other for other in others if 0 <= other < len(objects)) for others in lists]
            for name, lists in relationships.items()
        }

    def members(self, objects: int) -> Iterator[int]:
        return (index for index in range(len(self.objects)) if objects >> index & 1)

    def pairs(self, objects: int) -> int:
        return sum({_BIT_OF_PAIR[self.objects[i].shape, self.objects[i].color] for i in self.members(objects)})


def answer_text(answer: str | bool | int) -> str:
    """The released form of an answer, which the question generator writes as a boolean or a number."""
    return ("yes" if answer else "no") if isinstance(answer, bool) else str(answer).strip().lower()


def execute(program: Sequence[Step], scene: Scene) -> tuple[str, int] | None:
    """The answer, and the objects that the question touches: those it singles out, counts or finds.

    None if the program does not fit the scene, as when "the cube" is not one object.
    """
    outputs: list[Any] = []  # a set of objects, one object's index, a number, an attribute's value or a boolean
    touched = 0
    try:
        for step in program:
            function = step.function or step.type
            kind, _, attribute = function.partition("_")
            if function == "scene":
                outputs.append(scene.everything)
                continue
            first = outputs[step.inputs[0]]
            if kind == "filter":
                output = first & scene.having[step.value_inputs[0]]
            elif function == "unique":
                if first.bit_count() != 1:
                    return None
                touched |= first
                output = first.bit_length() - 1
            elif function == "relate":
                output = scene.related[step.value_inputs[0]][first]
            elif function in ("count", "exist"):
                touched |= first
                output = first.bit_count() if function == "count" else first > 0
            elif kind == "query":
                output = getattr(scene.objects[first], attribute)
            elif kind == "same":
                output = scene.having[getattr(scene.objects[first], attribute)] & ~(1 << first)
            else:
                output = _BINARY[function](first, outputs[step.inputs[1]])
            outputs.append(output)
        return answer_text(outputs[-1]), touched
    except LookupError, AttributeError, TypeError:
        return None
