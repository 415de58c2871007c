"""The strategies in files that a user has dropped into `strategies/`. They are read, and never run, to be found."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import colorfast.strategies
from colorfast.strategies import STRATEGIES

_PACKAGE_FOLDER = Path(colorfast.strategies.__file__).resolve().parent


class Dropped(NamedTuple):
    name: str
    path: Path
    class_name: str
    summary: str

    @property
    def spec(self) -> str:
        return f"{self.path}:{self.class_name}" if self.class_name else str(self.path)


def dropped_strategies() -> Iterator[Dropped]:
    """In the package's folder and in the current one. A file's only strategy also goes by the file's name."""
    for folder in dict.fromkeys([_PACKAGE_FOLDER, Path("strategies").resolve()]):
        is_ours = (folder / "core" / "trainer.py").is_file()
        for path in sorted(folder.glob("[!._]*.py")):
            if not is_ours or path.stem not in STRATEGIES:
                found = _strategies_in(path)
                yield from found
                if len(found) == 1:
                    yield found[0]._replace(name=path.stem)


def _strategies_in(path: Path) -> list[Dropped]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        return [Dropped(path.stem, path, "", f"Cannot be loaded: {error}")]
    known_bases = ["Strategy", "Plugin", *(kind.__name__ for kind in STRATEGIES.values())]
    found = []
    for node in tree.body:
        if not isinstance(node, ast.ClassDef):
            continue
        has_hook = any(getattr(item, "name", "").startswith(("before_", "after_")) for item in node.body)
        if has_hook or any(ast.unparse(base).partition("[")[0].endswith(tuple(known_bases)) for base in node.bases):
            known_bases.append(node.name)
            if not node.name.startswith("_"):
                summary = (ast.get_docstring(node) or "").partition("\n")[0]
                found.append(Dropped(node.name.lower(), path, node.name, summary))
    return found
