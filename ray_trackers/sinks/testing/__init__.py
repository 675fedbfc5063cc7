"""Tests that any sink can run. This package alone needs pytest. See `docs/writing-a-sink.md`."""

import pytest

# So that a failure shows both sides of its comparison. It must come before the import.
pytest.register_assert_rewrite(f"{__name__}.contract")

from ray_trackers.sinks.testing.contract import Landed, SinkContract  # noqa: E402

__all__ = ["Landed", "SinkContract"]
