"""The file of a checkpoint or a saved model: a body, a summary, and a keyed checksum of both.

Loading a pickle can run any code. The checksum shows that this user wrote the file, and that it is undamaged.
"""

import getpass
import hmac
import os
import pickle
import secrets
from collections.abc import Buffer
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from colorfast.errors import UserError
from colorfast.home import home
from colorfast.storage import atomic_file, exists, locked

_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 32


class SignedWriter(ExitStack):
    """The file takes the place of `path` at `finish`, which may come a few steps after the body was written."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._checksum = hmac.new(_key(), digestmod="sha256")
        self._file = self.enter_context(atomic_file(path))

    def write(self, content: Buffer) -> None:
        raw = content.raw() if isinstance(content, pickle.PickleBuffer) else content
        self._checksum.update(raw)
        self._file.write(raw)

    def finish(self, summary: Any) -> None:
        with self:
            body_length = self._file.tell()
            self.write(pickle.dumps(summary) + body_length.to_bytes(_LENGTH_BYTES))
            self._file.write(self._checksum.digest())

    def discard(self) -> None:
        """Leave the earlier file, if there is one."""
        self.__exit__(GeneratorExit, GeneratorExit(), None)


def read_signed(path: Path, *, trust: bool = False) -> tuple[memoryview, Any] | None:
    """The body and the summary, or None if the checksum is wrong. With `trust`, anyone may have signed it."""
    content = memoryview(path.read_bytes())
    signed, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    if not trust and not hmac.compare_digest(hmac.digest(_key(), signed, "sha256"), checksum):
        return None
    body_length = int.from_bytes(signed[-_LENGTH_BYTES:])
    return signed[:body_length], pickle.loads(signed[body_length:-_LENGTH_BYTES])


def _key() -> bytes:
    """It lies in COLORFAST_HOME, which the nodes of a cluster share."""
    path = home() / "keys" / (str(os.getuid()) if os.name == "posix" else getpass.getuser())
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.with_suffix(".lock")):
        if not exists(path) or not path.stat().st_size:
            path.touch(mode=0o600)
            path.write_bytes(secrets.token_bytes(32))
    if os.name == "posix" and path.stat().st_uid != os.getuid():
        raise UserError(f"The key that signs your checkpoints, {path}, belongs to another user. Delete it.")
    return path.read_bytes()
