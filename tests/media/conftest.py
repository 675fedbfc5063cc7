import itertools
import json
import pickle

import pytest

from ray_trackers.events.capture import capture
from ray_trackers.events.records import Media


@pytest.fixture
def store(tmp_path):
    """Take a value as far as a sink gets it: captured, sent to another process, and filed."""
    numbers = itertools.count()

    def store(value):
        captured = pickle.loads(pickle.dumps(capture(value).rendered()))
        path = None
        if captured.payload is not None:
            path = tmp_path / f"stored-{next(numbers)}.{captured.format}"
            path.write_bytes(captured.payload)
        return Media(
            kind=captured.kind,
            format=captured.format,
            path=path and str(path),
            meta=json.loads(json.dumps(captured.meta, allow_nan=False)),
            optional=captured.optional,
        )

    return store
