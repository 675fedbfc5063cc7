"""Importing an SDK without the heavy libraries that it loads merely because they are there."""

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable


def import_lean(sdk: str, *, without: Iterable[str]) -> None:
    """Import `sdk` while the packages in `without` look uninstalled. Not for use with threads.

    If the SDK turns out to need one of them, it is imported again in full.
    """
    before = set(sys.modules)
    hidden = [name for name in without if name not in before]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module(sdk)
    except Exception:
        for name in set(sys.modules) - before:
            if name.partition(".")[0] == sdk.partition(".")[0]:
                del sys.modules[name]
    finally:
        for name in hidden:
            sys.modules.pop(name, None)
    importlib.import_module(sdk)


def remember_if_missing(package: str) -> None:
    """If a package is not installed, have its imports fail at once, with no search of the disk."""
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        sys.modules[package] = None  # type: ignore[assignment]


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
