"""GQA names `car` and `cars` separately. Taken literally, one would be trained on and the other "novel"."""

from collections.abc import Iterable

_IRREGULAR = {
    "children": "child", "feet": "foot", "geese": "goose", "men": "man", "mice": "mouse", "people": "person",
    "teeth": "tooth", "women": "woman", "policemen": "policeman", "cacti": "cactus", "oxen": "ox",
}  # fmt: skip

# Not the plurals of the words that they look like.
_NOT_PLURALS = {"glasses", "shorts", "boxers", "briefs", "greens", "woods", "shades", "eye glasses"}

# Tried in order: "skis" is "ski", and only then would "skies" be "sky".
_ENDINGS = [("s", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"), ("es", "")]


def singular_names(names: Iterable[str]) -> dict[str, str]:
    """Each name's singular if that is among the names too, and otherwise the name itself."""
    known = set(names)
    return {name: next((form for form in _singular_forms(name) if form in known), name) for name in known}


def _singular_forms(name: str) -> list[str]:
    if name in _NOT_PLURALS or name.endswith("ss"):
        return []
    qualifiers, space, noun = name.rpartition(" ")
    if noun in _IRREGULAR:
        return [qualifiers + space + _IRREGULAR[noun]]
    # "-es" follows only these sounds: "boxes" is "box", but "planes" is not "plan".
    takes_es = noun.endswith(("ses", "xes", "zes", "ches", "shes", "oes"))
    return [
        name.removesuffix(plural) + singular
        for plural, singular in _ENDINGS
        if noun.endswith(plural) and (plural != "es" or takes_es)
    ]
