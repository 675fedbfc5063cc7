"""Whatever a journal holds, a sink refuses that one value and runs nothing from it."""

import io
import zipfile

import numpy as np
import pytest

from ray_trackers import Text
from ray_trackers.events.records import Media
from ray_trackers.sinks.mlflow.media import stage
from ray_trackers.sinks.shared.contract import BadValueError
from ray_trackers.sinks.shared.encoding import to_file
from ray_trackers.sinks.tensorboard.media import to_summary_values
from ray_trackers.sinks.wandb.media import to_wandb


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def compressed_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("parts.json", " " * 1_000_000)
    return buffer.getvalue()


DAMAGED = {
    "pickled array": ("image", "npy", npy(np.array([print], object)), {}),
    "cut array": ("image", "npy", npy(np.zeros((4, 4, 3)))[:-8], {}),
    "flat image": ("image", "npy", npy(np.zeros(4)), {}),
    "flat video": ("video", "npy", npy(np.zeros(4)), {}),
    "not an image": ("image", "png", b"text", {}),
    "postscript": ("image", "png", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", {}),
    "no sample rate": ("audio", "npy", npy(np.zeros((4, 1))), {}),
    "zero sample rate": ("audio", "npy", npy(np.zeros((4, 1))), {"sample_rate": 0}),
    "path as format": ("video", "gif/../../x", b"x", {}),
    "not a zip": ("image", "zip", b"PK", {}),
    "zip bomb": ("image", "zip", compressed_zip(), {}),
    "ragged table": ("table", "json", b'{"columns": ["a"], "rows": [[]]}', {}),
    "no edges": ("histogram", "", b"", {"counts": [1], "edges": [0]}),
    "number as text": ("text", "", b"", {"text": 1}),
    "path as figure": ("plotly", "json", b'"/etc/passwd"', {}),
    "unknown kind": ("hologram", "bin", b"x", {}),
}


@pytest.fixture(params=["file", "mlflow", "tensorboard", "wandb"])
def show(request, tmp_path):
    return {
        "file": to_file,
        "mlflow": lambda media: stage(media, "x", 1, 0.0, tmp_path),
        "tensorboard": lambda media: to_summary_values(media, "x"),
        "wandb": lambda media: to_wandb(media, {}, {}),
    }[request.param]


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_a_bad_value_with_a_steady_reason(show, tmp_path, damage):
    kind, format, content, meta = DAMAGED[damage]
    errors = []
    for path in (tmp_path / "1", tmp_path / "2"):
        path.write_bytes(content)
        with pytest.raises(BadValueError) as caught:
            show(Media(kind=kind, format=format, path=str(path), meta=meta))
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])


def test_a_failing_disk_is_not_blamed_on_the_value(show, store, tmp_path):
    media = store(Text("long" * 2000))
    media.path = str(tmp_path)
    with pytest.raises(IsADirectoryError):
        show(media)
