"""Telling the user's code from libraries. A library counts toward a run's identity by its version alone."""

import site
import sys
import sysconfig
from functools import cache
from hashlib import sha256
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

# What every run computes with, by import name.
NUMERICAL_LIBRARIES = ("PIL", "avalanche", "numpy", "timm", "torch", "torchvision")
_FOLDERS = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
_LIBRARY_FOLDERS = tuple({f"{spelling}/" for folder in _FOLDERS for spelling in (folder, Path(folder).resolve())})


def is_installed(file: str) -> bool:
    return Path(file).as_posix().startswith(_LIBRARY_FOLDERS)


def is_library(module_name: str) -> bool:
    """False for the user's files, scripts and notebooks."""
    package = module_name.partition(".")[0]
    if package in NUMERICAL_LIBRARIES or package == "colorfast":
        return True
    module = sys.modules.get(module_name) or sys.modules.get(package)
    if package == "__main__" or module is None:
        return False
    if file := getattr(module, "__file__", None):
        return is_installed(file)
    folders = list(getattr(module, "__path__", ()))  # of a package without __init__.py
    return all(map(is_installed, folders)) if folders else package in sys.stdlib_module_names or bool(module.__spec__)


@cache
def library_version(package: str) -> str:
    """With a digest of its files, if it was installed from a checkout that can be edited."""
    module = sys.modules.get(package)
    try:
        number = getattr(module, "__version__", None) or version(package)
    except PackageNotFoundError:
        number = getattr(import_module(package), "__version__", "")
    text = str(number).partition("+")[0]  # without the build, such as +cu130, which goes with the device
    spec = find_spec(package)
    if spec and spec.origin and spec.submodule_search_locations and not is_installed(spec.origin):
        files = sorted(Path(spec.origin).parent.rglob("*.py"))
        text += "+" + sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:8]
    return text
