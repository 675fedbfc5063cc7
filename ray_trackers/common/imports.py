"""Importing an SDK without the heavy libraries that it loads merely because they are there."""

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any


def import_lean(sdk: str, *, without: Iterable[str], postponing: Iterable[str] = ()) -> None:
    """Import `sdk` while the packages in `without` look uninstalled. Not for use with threads.

    If the SDK turns out to need one of them, it is imported again in full. The `__init__` of
    each of its sub-packages in `postponing` runs only when one of its names is used.
    """
    before = set(sys.modules)
    hidden = [name for name in without if name not in before]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        postponed = {name: _postpone(sdk, name) for name in postponing if sdk not in before}
        vars(importlib.import_module(sdk)).update(postponed)
    except Exception:
        for name in set(sys.modules) - before:
            if name.partition(".")[0] == sdk.partition(".")[0]:
                del sys.modules[name]
    finally:
        for name in hidden:
            sys.modules.pop(name, None)
    importlib.import_module(sdk)


def _postpone(package: str, name: str) -> ModuleType:
    parent: Any = importlib.util.find_spec(package)
    spec: Any = PathFinder.find_spec(f"{package}.{name}", parent.submodule_search_locations)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    def load_and_get(attribute: str) -> Any:
        if attribute.startswith("__"):  # `inspect` asks every module for these.
            raise AttributeError(attribute)
        del vars(module)["__getattr__"]
        spec.loader.exec_module(module)
        return getattr(module, attribute)

    vars(module)["__getattr__"] = load_and_get
    return module


def search_path() -> str:
    """Return the PYTHONPATH with which a child process finds what this one does."""
    # The standard library goes first, as this process may have loaded it before it moved.
    standard = [sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED")]
    paths = dict.fromkeys(os.path.abspath(entry) for entry in [*filter(None, standard), *sys.path])
    return os.pathsep.join(paths)


def is_a(value: object, module: str, name: str) -> bool:
    """Test for a foreign class. If its module is not loaded, no instance can exist."""
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and isinstance(value, cls)
