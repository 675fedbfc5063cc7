"""A made-up run: the records that a journal would hold, and what should land of them."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ray_trackers.events import records, values
from ray_trackers.events.media.wrapper import Wrapper, unwrap
from ray_trackers.events.records import Media, Record, RunInfo, Scalar, Status

#: What the file of each artifact starts with.
WEIGHTS = b"weights of version "
#: The size of each picture, which tells it from what a sink draws itself.
PICTURE_SIZE = (5, 3)


class Script:
    def __init__(self, directory: Path) -> None:
        key = uuid.uuid4().hex
        # Two runs may share a name, so all of these do.
        self.info = RunInfo(
            key=key, id=key[:8], name="run", started=time.time() - 60, config={"lr": 0.5}
        )
        self.directory = directory / key
        self._attachments = self.directory / "attachments"
        self._attachments.mkdir(parents=True)
        self.records: list[Record] = []
        #: The step and value of each "loss", the grey of each picture, and each artifact's file.
        self.losses: list[tuple[int, float]] = []
        self.greys: list[int] = []
        self.weights: list[bytes] = []
        self._attempts = 0
        self.begin()

    def begin(self) -> None:
        self._attempts += 1
        self.records.append(records.Open(time=self._now, destinations=[], attempt=self._attempts))

    def report(
        self,
        step: int,
        scalars: Mapping[str, Scalar] | None = None,
        media: Mapping[str, Media] | None = None,
    ) -> None:
        """Add a result with a loss of its own, which 32 bits hold exactly."""
        number = len(self.losses) + 1
        self.losses.append((step, loss := number / 8))
        self.records.append(
            records.Result(
                time=self._now,
                number=number,
                step=step,
                values={"loss": loss, **(scalars or {})},
                media=dict(media or {}),
            )
        )

    def report_picture(self, step: int) -> None:
        self.greys.append(grey := 10 * (len(self.greys) + 1))
        pixels = np.full(PICTURE_SIZE[::-1], grey, np.uint8)
        self.report(step, media={"picture": self._store(values.Image(pixels))})

    def report_other_media(self, step: int) -> None:
        """Add one value of each other kind, and a picture whose file is damaged."""
        wrapped = {
            "audio": values.Audio(np.zeros(80), sample_rate=8000),
            "video": values.Video(np.zeros((2, 8, 8))),
            "text": values.Text("a sample"),
            "histogram": values.Histogram([1, 2, 2]),
            "table": values.Table([[1, "a"]], columns=["n", "letter"]),
        }
        media = {key: self._store(value) for key, value in wrapped.items()}
        media["damaged"] = Media(kind="image", format="npy", path=self._file(b"no array", "npy"))
        self.report(step, media=media)

    def save_model(self) -> None:
        number = len(self.weights) + 1
        self.weights.append(content := WEIGHTS + str(number).encode())
        (snapshot := self._attachments / f"model-{number}").mkdir()
        (snapshot / "weights.txt").write_bytes(content)
        self.records.append(
            records.Artifact(
                time=self._now,
                number=number,
                name="model",
                type="model",
                folder=f"model/v{number - 1}",
                path=str(snapshot),
                size_bytes=len(content),
            )
        )

    def note_facts(self) -> None:
        """Add one record of each type that holds neither points nor files."""
        self.records += [
            records.Config(time=self._now, added={"depth": 2}, changed={"lr": 0.25}),
            records.Tags(time=self._now, values={"hostname": "node"}),
            records.Summary(time=self._now, step=1, values={"best/loss": 0.125}),
            records.Failure(time=self._now, attempt=self._attempts, traceback="ValueError: oh"),
        ]

    def end(self, status: Status) -> None:
        self.records.append(records.End(time=self._now, status=status))

    @property
    def _now(self) -> float:
        return self.info.started + len(self.records) + 1

    def _store(self, value: Wrapper) -> Media:
        captured = unwrap(value)
        payload = captured.payload
        path = self._file(payload, captured.format) if isinstance(payload, bytes) else None
        return Media(kind=captured.kind, format=captured.format, path=path, meta=captured.meta)

    def _file(self, content: bytes, extension: str) -> str:
        path = self._attachments / f"{uuid.uuid4().hex}.{extension}"
        path.write_bytes(content)
        return str(path)
