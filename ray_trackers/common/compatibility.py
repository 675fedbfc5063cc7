"""What a feature says when the library that it reaches into has changed."""

from __future__ import annotations

import importlib.metadata


def unsupported(package: str, feature: str) -> str:
    """Return the warning for a feature that is turned off. It names the installed version."""
    try:
        version = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # Such as `mlflow-skinny` for `mlflow`.
        version = importlib.import_module(package).__version__
    return f"{feature} is off: {package} {version} lacks what it relies on. Please report this."
