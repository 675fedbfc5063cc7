"""`run.log_artifact` and `run.use_artifact`, and what an artifact can do once it is logged."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import wandb
from wandb.env import get_data_dir

from ray_trackers.channel.messages import ArtifactInfo
from ray_trackers.channel.outlets import files_by_name
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.selection import as_patterns
from ray_trackers.own_calls.current import Bound, Current, unserved, warn

ASK_WANDB = "To read from W&B, use wandb.Api()."


class Artifacts:
    def __init__(self, bound: Bound, note_sent: Callable[[Mapping[str, Path]], None]) -> None:
        self._bound, self._note_sent = bound, note_sent
        #: How many versions were logged, by run id and name.
        self._versions: Counter[tuple[str, str]] = Counter()

    def log(
        self,
        artifact_or_path: Any,
        name: str | None = None,
        type: str | None = None,
        aliases: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
    ) -> Any:
        """Send a `wandb.Artifact` or a path, and return the artifact."""
        current, artifact = self._bound(), artifact_or_path
        names = [as_text(alias) for alias in as_patterns("aliases", aliases)]
        if tags:
            warn(unserved("The argument `tags` of wandb's log_artifact"))
        if isinstance(artifact, LoggedArtifact):
            if not set(names) <= set(artifact.aliases):
                warn(unserved("Giving a logged wandb.Artifact more aliases"))
            return artifact
        if isinstance(artifact, wandb.Artifact):
            files = _files_of(current, artifact)
        elif os.path.exists(artifact):
            files = files_by_name(path := Path(os.path.abspath(artifact)))
            default = re.sub(r"[^\w.-]", "_", f"run-{current.id}-{path.name}", flags=re.ASCII)
            artifact = wandb.Artifact(name or default[:128], type or "unspecified")
        else:
            raise ValueError(
                f"log_artifact takes a wandb.Artifact, a file or a directory: {artifact!r}"
            )
        if files:
            described = {"description": artifact.description} if artifact.description else {}
            metadata = described | artifact.metadata
            current.handle.log_files(
                files, ArtifactInfo(artifact.name, artifact.type, names, None, metadata)
            )
        else:
            warn(f"the wandb.Artifact {artifact.name!r} has no local files, and is not logged")
        self._note_sent(files)
        _remove_staged(files.values())
        if artifact.is_draft():
            self._versions[key := (current.id, artifact.name)] += 1
            LoggedArtifact.adopt(artifact, self._versions[key] - 1, names)
        return artifact

    def use(
        self,
        artifact_or_name: Any,
        type: str | None = None,
        aliases: Iterable[str] | None = None,
        use_as: object = None,
    ) -> Any:
        """As in W&B, using an artifact that is new logs it."""
        if not isinstance(artifact_or_name, wandb.Artifact):
            raise wandb.Error(unserved("wandb's use_artifact with a name", ASK_WANDB))
        warn(unserved("Marking a wandb.Artifact as the run's input"))
        if artifact_or_name.is_draft():
            return self.log(artifact_or_name, aliases=aliases)
        return artifact_or_name


def _reading(name: str) -> Callable[..., Any]:
    def refuse(*arguments: object, **options: object) -> None:
        raise wandb.Error(unserved(f"wandb's Artifact.{name}", ASK_WANDB))

    return refuse


def _writing(name: str) -> Callable[..., Any]:
    return lambda *arguments, **options: warn(unserved(f"A logged wandb.Artifact's {name}"))


class LoggedArtifact(wandb.Artifact):  # type: ignore[misc]
    """The journal has it. Nothing waits for W&B, so it answers from what this process knows."""

    _own_number: int
    _own_aliases: list[str]

    @classmethod
    def adopt(cls, artifact: Any, number: int, aliases: list[str]) -> None:
        """Change its class, since callers go on with the object that they passed."""
        artifact.__class__ = cls
        artifact._own_number = number
        artifact._own_aliases = list(dict.fromkeys(["latest", *aliases]))

    def wait(self, timeout: int | None = None) -> LoggedArtifact:
        return self

    @property
    def version(self) -> str:
        warn("a wandb.Artifact's version counts those of this process. W&B counts the project's")
        return f"v{self._own_number}"

    def get(self, name: str) -> Any:
        """Return the table or other value that was added as `name`."""
        for value, entry in self._added_objs.values():  # No public call returns it.
            if entry.path in (name, value.with_suffix(name)):
                return value
        return None

    aliases = property(lambda self: self._own_aliases, _writing("aliases"))
    tags = property(lambda self: [], _writing("tags"))
    entity = project = url = property(lambda self: None)


for _name in ("download", "checkout", "file", "files", "get_entry", "verify", "new_draft"):
    setattr(LoggedArtifact, _name, _reading(_name))
for _name in ("save", "link", "delete", "add", "add_file", "add_dir", "add_reference", "remove"):
    setattr(LoggedArtifact, _name, _writing(_name))


def _files_of(current: Current, artifact: Any) -> dict[str, Path]:
    files = {}
    for name, entry in artifact.manifest.entries.items():
        if entry.local_path and ".." not in Path(name).parts and not os.path.isabs(name):
            files[name] = Path(entry.local_path)
        else:
            current.drop(f"{artifact.name}/{name}", unserved("wandb's Artifact.add_reference"))
    return files


def _remove_staged(files: Iterable[Path]) -> None:
    """`add_file` makes a copy, which W&B's uploader would have removed."""
    staging = Path(get_data_dir(), "artifacts", "staging").resolve()
    for file in files:
        with contextlib.suppress(OSError):
            if file.resolve().parent == staging:
                file.unlink()
