"""The files, folders and environment variables that the user's code reads while it runs.

They are known only afterwards, so they are stored with a result and checked before it is reused.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Self

import safetensors.torch
import torch

from colorfast.benchmarks.harness.identity.bytecode import nested_code
from colorfast.benchmarks.harness.identity.libraries import is_installed, is_library
from colorfast.benchmarks.harness.identity.module_source import source_file
from colorfast.benchmarks.harness.identity.user_code import UserCode
from colorfast.code_digest import source_digest, text_digest
from colorfast.home import home
from colorfast.storage import remembered_digest

FILE, FOLDER, VARIABLE = "the file ", "the folder ", "the environment variable "
MODULE, SETTING = "the module ", "the file of the setting "
MISSING = "missing"

_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/")
_EXISTENCE_TESTS = (os.path.exists, os.path.isfile, Path.exists, Path.is_file)
# These write from compiled code, which Python's audit events do not show. By the name of the path's argument:
_WRITERS = {torch.save.__code__: "f", safetensors.torch.save_file.__code__: "filename"}
_ENVIRONMENT_READ = type(os.environ).__getitem__.__code__
_TOOL = 4  # one of sys.monitoring's ids that no kind of tool has reserved
_logs: list[InputLog] = []


class StaleFile(BaseException):
    """A resumed run read a file of its own that is no longer as it was at the checkpoint."""


class InputLog:
    """Inside a `with`, `digests` gains what `codes` read. A file that the run has written itself is no input."""

    def __init__(self, codes: list[UserCode], settings: Mapping[str, Any]) -> None:
        self.digests: dict[str, str] = {}
        self.written: set[Path] = set()
        self.stale: set[Path] = set()
        self.most_files: int | None = None
        self.ignored_folders = [home().resolve()]
        self._codes = codes
        self._settings = settings
        self._code_objects = {part for code in codes for f in code.functions for part in nested_code(f.__code__)}
        self._static_files = {file for code in codes for file in code.files}
        self._opened: set[Path] = set()
        self._names: dict[Path, set[str]] = {}

    def __enter__(self) -> Self:
        if self._code_objects:
            _install_hooks()
            for code in self._code_objects:
                sys.monitoring.set_local_events(_TOOL, code, sys.monitoring.events.CALL)
            _logs.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        if self in _logs:
            _logs.remove(self)

    def nested(self) -> InputLog:
        """A log for one part of the run, such as a first phase."""
        log = InputLog(self._codes, self._settings)
        log.ignored_folders = self.ignored_folders
        return log

    def changed(self, recorded: Mapping[str, str]) -> list[str]:
        """The names of the `recorded` inputs that now differ."""
        with paused():
            return [name for name, digest in recorded.items() if self._digest_now(name) != digest]

    def resume(self, digests: Mapping[str, str], written: set[Path], stale: set[Path]) -> None:
        """Take over what an earlier attempt had read and written. Reading a `stale` file raises `StaleFile`."""
        for path in written:
            self._on_write(str(path), replaces=False)
        self.digests.update(digests)
        self.stale = stale

    def add_setting(self, name: str) -> None:
        """The file that a setting names counts, however it is read."""
        path = Path(self._settings[name]).expanduser().resolve()
        self._names.setdefault(path, set()).add(SETTING + name)
        self._add(SETTING + name)

    def _add(self, name: str) -> None:
        if name not in self.digests:
            with paused():
                self.digests[name] = self._digest_now(name)

    def _digest_now(self, name: str) -> str:
        if name.startswith(SETTING):
            spelling = str(self._settings.get(name.removeprefix(SETTING)))
            digest = _file_digest(Path(spelling).expanduser())
            return f"{MISSING}: {spelling}" if digest == MISSING else digest
        if name.startswith(FILE):
            return _file_digest(Path(name.removeprefix(FILE)))
        if name.startswith(VARIABLE):  # as a digest, since it may be a secret
            return text_digest(repr(os.environ.get(name.removeprefix(VARIABLE))))
        with suppress(OSError, ImportError, SyntaxError, ValueError):
            if name.startswith(FOLDER):
                return text_digest(repr(sorted(entry.name for entry in Path(name.removeprefix(FOLDER)).iterdir())))
            if (spec := find_spec(name.removeprefix(MODULE))) and spec.origin:
                return source_digest(Path(spec.origin).read_bytes())
        return MISSING

    def _on_file(self, spelling: str, *, is_opened: bool, kind: str = FILE) -> None:
        path = Path(spelling).resolve()
        if is_opened and path in self.stale:
            raise StaleFile(path)
        is_ignored = any(map(path.is_relative_to, self.ignored_folders)) or str(path).startswith(_SYSTEM_FOLDERS)
        if path in self.written or is_ignored or is_installed(str(path)) or str(path) in self._static_files:
            return
        if self.most_files is not None and len(self._names) >= self.most_files:
            return
        if is_opened and path.is_file():
            self._opened.add(path)
        if path not in self._names:
            self._names[path] = {kind + spelling}
            self._add(kind + spelling)

    def _on_write(self, spelling: str, *, replaces: bool) -> None:
        path = Path(spelling).resolve()
        self.written.add(path)
        if replaces:
            self.stale.discard(path)
        if path not in self._opened:  # it was only named so far, as an output
            for name in self._names.pop(path, ()):
                self.digests.pop(name, None)

    def _on_module(self, name: str) -> None:
        file = source_file(sys.modules.get(name))
        if file and file not in self._static_files and not is_library(name):
            self._add(MODULE + name)

    def _is_caller(self, frame: FrameType | None, *, directly: bool = False) -> bool:
        """Whether the user's code led to `frame`. What a module reads while it is imported ends up in its globals."""
        while frame is not None:
            module = frame.f_globals.get("__name__", "")
            if frame.f_code in self._code_objects or frame.f_code.co_filename in self._static_files:
                return True
            if MODULE + module in self.digests:
                return True
            is_plumbing = module in ("os", "collections.abc", "posixpath", __name__)
            if not is_plumbing and (
                directly or module.startswith(("importlib._", "colorfast.benchmarks", "linecache"))
            ):
                return False
            frame = frame.f_back
        return False


@contextmanager
def paused() -> Iterator[None]:
    """Nothing that is read inside is logged."""
    logs = list(_logs)
    _logs.clear()
    try:
        yield
    finally:
        _logs[:] = logs


def _file_digest(path: Path) -> str:
    try:
        return remembered_digest(path.resolve())[:16] if path.is_file() else MISSING
    except PermissionError:
        return "unreadable"


@cache
def _install_hooks() -> None:
    """Python cannot remove an audit hook, so these stay, and do nothing while there is no log."""
    sys.addaudithook(_on_audit_event)
    events = sys.monitoring.events
    sys.monitoring.use_tool_id(_TOOL, "colorfast")
    sys.monitoring.register_callback(_TOOL, events.CALL, _on_call)
    sys.monitoring.register_callback(_TOOL, events.PY_START, _on_function_start)
    for code in (*_WRITERS, _ENVIRONMENT_READ):
        sys.monitoring.set_local_events(_TOOL, code, events.PY_START)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _logs or event not in ("open", "os.listdir", "os.scandir", "os.rename", "sqlite3.connect", "exec"):
        return
    frame = sys._getframe(1)
    if event == "exec":  # perhaps of a module whose name was computed, as in import_module(name)
        for log in _logs:
            log._on_module(getattr(frame.f_back and frame.f_back.f_locals.get("module"), "__name__", ""))
        return
    target = arguments[1] if event == "os.rename" else arguments[0] or "."
    if not isinstance(target, str | bytes | os.PathLike):
        return
    spelling = os.fsdecode(target)
    for log in [log for log in _logs if log._is_caller(frame)]:
        if event == "open":
            flags = arguments[2]
            replaces = bool(flags & (os.O_TRUNC | os.O_EXCL))
            if not replaces and not flags & (os.O_WRONLY | os.O_DIRECTORY if os.name == "posix" else os.O_WRONLY):
                log._on_file(spelling, is_opened=True)
            if flags & (os.O_WRONLY | os.O_RDWR):
                log._on_write(spelling, replaces=replaces)
        elif event == "os.rename":
            log._on_write(spelling, replaces=True)
        else:
            log._on_file(spelling, is_opened=True, kind=FILE if event == "sqlite3.connect" else FOLDER)


def _on_call(code: CodeType, offset: int, function: Any, argument: Any) -> Any:
    """Compiled libraries open files unseen, so a path that the user's code passes first to any function counts."""
    if not isinstance(argument, str | os.PathLike):
        return sys.monitoring.DISABLE  # for this call in the code
    spelling = os.fsdecode(argument)
    is_file = os.path.isfile(spelling)  # noqa: PTH113 - quicker, and this runs at every such call
    for log in list(_logs):
        if is_file or any(function is test for test in _EXISTENCE_TESTS):
            log._on_file(spelling, is_opened=False)
        elif getattr(function, "__name__", "") in ("import_module", "__import__"):
            log._on_module(spelling)
    return None


def _on_function_start(code: CodeType, offset: int) -> None:
    frame = sys._getframe(1)
    for log in list(_logs):
        if code is _ENVIRONMENT_READ:
            if log._is_caller(frame, directly=True):
                log._add(VARIABLE + str(frame.f_locals["key"]))
        elif isinstance(target := frame.f_locals[_WRITERS[code]], str | os.PathLike):
            log._on_write(os.fsdecode(target), replaces=True)
