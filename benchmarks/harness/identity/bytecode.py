"""What a function does and which names it reads, from its code as loaded. A notebook's function has no other source."""

import dis
from bisect import bisect_left
from collections.abc import Iterator
from inspect import CO_HAS_DOCSTRING, CO_NESTED
from types import CodeType
from typing import Any, NamedTuple

from colorfast.code_digest import text_digest

_WITHOUT_EFFECT = ("NOP", "EXTENDED_ARG", "NOT_TAKEN")
_GLOBAL_USES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "STORE_GLOBAL", "DELETE_GLOBAL")
_CLOSURE_USES = ("LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF", "STORE_DEREF", "DELETE_DEREF")


class Instruction(NamedTuple):
    offset: int
    name: str
    argument: Any


class Item(NamedTuple):
    """A subscript in a chain, as in `config["rate"]`."""

    key: Any


class Use(NamedTuple):
    """A global or a variable of an enclosing function, with what is at once looked up in it: `args.rate`."""

    name: str
    is_global: bool
    chain: tuple[str | Item, ...]


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]


def code_digest(code: CodeType) -> str:
    """The same whatever the comments, docstrings, line breaks and file name."""
    instructions = _instructions(code)
    offsets = [instruction.offset for instruction in instructions]
    parts: list[object] = [code.co_argcount, code.co_kwonlyargcount, code.co_varnames]
    parts.append(code.co_flags & ~(CO_HAS_DOCSTRING | CO_NESTED))
    for _, name, argument in instructions:
        is_jump = dis.opmap[name] in dis.hasjump
        parts.append((name, bisect_left(offsets, argument) if is_jump else _constant(argument)))
    for handler in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        parts.append([bisect_left(offsets, offset) for offset in (handler.start, handler.end, handler.target)])
    return text_digest(repr(parts))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions and classes inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def uses(code: CodeType) -> Iterator[Use | Import]:
    for part in nested_code(code):
        instructions = _instructions(part)
        for index, (_, name, argument) in enumerate(instructions):
            if name in _GLOBAL_USES or (name in _CLOSURE_USES and argument in code.co_freevars):
                chain = tuple(_chain(instructions[index + 1 :])) if name.startswith("LOAD") else ()
                yield Use(argument, name in _GLOBAL_USES, chain)
            elif name == "IMPORT_NAME":
                yield Import(argument, instructions[index - 2].argument, instructions[index - 1].argument or ())


def _chain(following: list[Instruction]) -> Iterator[str | Item]:
    while following:
        if following[0].name == "LOAD_ATTR":
            yield following[0].argument
            following = following[1:]
        elif following[0].name == "LOAD_CONST" and following[1][1:] == ("BINARY_OP", "[]"):
            yield Item(following[0].argument)
            following = following[2:]
        else:
            return


def _instructions(code: CodeType) -> list[Instruction]:
    instructions: list[Instruction] = []
    for found in dis.get_instructions(code):
        name = found.opname.replace("_BORROW", "")
        if name == "STORE_NAME" and found.argval in ("__firstlineno__", "__doc__"):  # in the body of a class
            instructions.pop()
        elif name.count("_FAST") == 2:  # two instructions that Python joins if they are on one line
            first, _, second = name.partition("_FAST_")
            instructions.append(Instruction(found.offset, f"{first}_FAST", found.argval[0]))
            instructions.append(Instruction(found.offset, second, found.argval[1]))
        elif name not in _WITHOUT_EFFECT:
            instructions.append(Instruction(found.offset, name, found.argrepr if name == "BINARY_OP" else found.argval))
    return instructions


def _constant(value: Any) -> object:
    if isinstance(value, CodeType):
        return code_digest(value)
    if isinstance(value, frozenset):  # whose order differs between processes
        return sorted(map(repr, value))
    return value
