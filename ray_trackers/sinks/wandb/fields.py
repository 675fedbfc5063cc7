"""The W&B sink's fields, apart from `sink.py` so that the writers need not import that."""

from __future__ import annotations

from typing import Any

from ray_trackers.sinks.api import Secret, Sink


class WandbSinkFields(Sink):
    """What the writers read of a `WandbSink`. The defaults serve sinks in older pickles."""

    project: str | None
    group: str | None
    base_url: str
    key: Secret
    #: The arguments of `wandb.init`, and those of `wandb.Settings`.
    init: dict[str, Any]
    settings: dict[str, Any]
    video_kwargs: dict[str, Any]
    image_kwargs: dict[str, Any]
    #: The address of the server's web pages, if the SDK was asked for it.
    app_url: str | None = None
    #: The SDK's group, for a run that has no other.
    default_group: str | None = None
    #: An earlier alert is old news, which a restore or a `sync` must not announce.
    prepared_at = 0.0

    @property
    def mode(self) -> str:
        return str(self.init.get("mode", "online"))
