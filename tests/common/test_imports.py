"""Keeping an SDK's imports cheap."""

import importlib
import sys

import pytest

from ray_trackers.common.imports import remember_if_missing


def test_only_a_package_that_is_missing_is_no_longer_searched_for(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "installed_before.py").touch()
    try:
        for name in ("installed_before", "installed_after"):
            remember_if_missing(name)
        (tmp_path / "installed_after.py").touch()
        importlib.invalidate_caches()
        assert importlib.import_module("installed_before")
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module("installed_after")
    finally:
        for name in ("installed_before", "installed_after"):
            sys.modules.pop(name, None)
