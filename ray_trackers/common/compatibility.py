"""What a feature says when the library that it reaches into has changed."""

from __future__ import annotations

import importlib


def installed_version(package: str) -> str | None:
    from importlib import metadata  # It takes 2 MB, which most logging processes can do without.

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def unsupported(package: str, feature: str) -> str:
    """Return the warning for a feature that is turned off. It names the installed version."""
    # A package may have another name than its module, such as `mlflow-skinny`.
    version = installed_version(package) or importlib.import_module(package).__version__
    return f"{feature} is off: {package} {version} lacks what it relies on. Please report this."
