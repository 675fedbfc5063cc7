"""The W&B sink's options. The logging is done by its writers, and only they import the SDK."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ray_trackers.common.notices import Warnings
from ray_trackers.common.spelling import unknown
from ray_trackers.events.cleaning import as_text
from ray_trackers.sinks.api import (
    Alert,
    ChartRule,
    Links,
    Output,
    Record,
    RunInfo,
    Secret,
    Sink,
    Status,
    Upload,
    check_directory,
    public_url,
)
from ray_trackers.sinks.wandb import login
from ray_trackers.sinks.wandb.fields import WandbSinkFields
from ray_trackers.sinks.wandb.labels import check_place
from ray_trackers.sinks.wandb.links import wandb_links
from ray_trackers.sinks.wandb.preload import warm_up
from ray_trackers.sinks.wandb.sdk_config import HOSTED_URL, MODES, ConfigLookup, SdkConfig

# Other arguments of `wandb.init` can name files to upload or programs to run, so a journal,
# which may come from anyone, carries only these.
_JOURNALLED = ("entity", "id", "name", "notes", "tags", "job_type", "mode", "dir")
_WELL_KNOWN = (*_JOURNALLED, "config", "settings", "resume", "reinit", "allow_val_change")
#: What `prepare` finds out. It is journalled too, where it applies.
_FOUND = ("is_default_server", "app_url", "default_group")
#: Arguments of `wandb.init`, and their names in `wandb.Settings`.
_SETTING_NAMES = {"entity": "entity", "job_type": "run_job_type"}
_SETTING_NAMES |= {"notes": "run_notes", "tags": "run_tags"}
_NOT_IN_PROJECTS = "/\\#?%:"


class WandbSink(WandbSinkFields):
    """Logs each run to Weights & Biases, online or offline.

    Args:
        project: Default: `WANDB_PROJECT_NAME`, then `WANDB_PROJECT`.
        group: Default: `WANDB_GROUP_NAME`, then the name of the Tune experiment.
        api_key_file: A file whose first line is the key.
        api_key: Never stored, so a restore needs the key from another source.
        video_kwargs: For `wandb.Video`.
        image_kwargs: For `wandb.Image`.
        **kwargs: For `wandb.init`.
    """

    kind = "wandb"
    newer_records = (Alert, ChartRule, Output)

    #: The user named no server, so `base_url` is the SDK's default.
    is_default_server = False
    #: A journal has said where the runs belong, so this process's environment has no say.
    _is_from_journal = False

    def __init__(
        self,
        project: str | None = None,
        group: str | None = None,
        *,
        api_key_file: str | os.PathLike[str] | None = None,
        api_key: str | None = None,
        video_kwargs: Mapping[str, Any] | None = None,
        image_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if api_key and api_key_file:
            raise ValueError("both api_key and api_key_file are set; pass only one of them")
        check_init_arguments(kwargs)
        self.project, self.group = project, group
        self.settings = _as_dict(kwargs.pop("settings", None))
        key_in_settings = self.settings.pop("api_key", None)
        self.key = Secret(api_key or key_in_settings)
        self.key_file = os.path.abspath(os.path.expanduser(api_key_file)) if api_key_file else None
        self.video_kwargs, self.image_kwargs = dict(video_kwargs or {}), dict(image_kwargs or {})
        self.init = {name: value for name, value in kwargs.items() if value is not None}
        if isinstance(self.init.get("tags"), str):
            self.init["tags"] = [self.init["tags"]]
        if "dir" in self.init:
            self.init["dir"] = os.path.abspath(os.path.expanduser(self.init["dir"]))
        self.base_url = self.settings.pop("base_url", None) or ""

    def options(self) -> dict[str, Any]:
        options = {name: self.init[name] for name in _JOURNALLED if name in self.init}
        if "tags" in options:
            options["tags"] = [as_text(tag) for tag in options["tags"]]
        options |= {name: value for name in _FOUND if (value := getattr(self, name))}
        return {"project": self.project, "group": self.group, "base_url": self.base_url, **options}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Sink:
        init = {name: options[name] for name in _JOURNALLED if name in options}
        settings = {"base_url": options.get("base_url")}
        sink = cls(options.get("project"), options.get("group"), settings=settings, **init)
        vars(sink).update({name: options[name] for name in _FOUND if name in options})
        sink._is_from_journal = True
        return sink

    @classmethod
    def from_target(cls, target: str) -> Sink:
        entity, _, project = target.rpartition("/")
        return cls(project or None, entity=entity or None)

    def describe(self) -> str:
        name = "/".join(filter(None, [self.init.get("entity"), self.project]))
        if self.mode != "online":
            place = f" in {self.init['dir']}" if "dir" in self.init else ""
            return f"wandb {name} ({self.mode}{place})"
        return f"wandb {name}" + ("" if self._is_hosted else f" at {self.base_url}")

    def links(self, info: RunInfo, state: Mapping[str, Any], place: str) -> Links:
        return wandb_links(self.options(), info, state, place)

    @property
    def _is_hosted(self) -> bool:
        """The hosted service is one destination, whichever address an SDK has for it."""
        return self.is_default_server or self.base_url in ("", HOSTED_URL)

    def config_lookup(self) -> ConfigLookup:
        return ConfigLookup(
            mode=self.init.get("mode") or self.settings.get("mode"),
            base_url=self.base_url or None,
            has_key=bool(self.key.value or self.key_file or login.key_from_variable()),
            is_hosted=self._is_from_journal and bool(self.base_url) and self._is_hosted,
        )

    def prepare(self, directory: Path | None) -> None:
        warn, lookup = Warnings(), self.config_lookup()
        config, self.prepared_at = lookup.result(warn), time.time()
        self.init, self.settings = dict(self.init), dict(self.settings)
        self.settings.pop("mode", None)
        if config.mode not in MODES:
            raise ValueError(unknown("W&B mode", config.mode, ["online", "offline", "disabled"]))
        self.init["mode"] = MODES[config.mode]
        if not self.base_url:
            self.base_url = config.base_url or HOSTED_URL
            self.is_default_server = config.is_default_server
        self.base_url = self.base_url.rstrip("/")
        if self.mode == "online" and not self.key.value:
            self.key = Secret(login.find_key(self.key_file, config, warn))
        if not self._is_from_journal:
            self._fill_in(config, warn)
        if not self.project:
            raise ValueError("W&B needs a project: pass project=..., or set WANDB_PROJECT_NAME")
        if len(self.project) > 128 or set(self.project) & set(_NOT_IN_PROJECTS):
            raise ValueError(
                f"W&B refuses the project name {self.project!r}: it may have up to 128 "
                f"characters, and none of {' '.join(_NOT_IN_PROJECTS)}"
            )
        folder = self.init.get("dir", directory or "")
        check_directory(folder)
        check_place(project=self.project, id=self.init.get("id"), directory=str(folder))

    def _fill_in(self, config: SdkConfig, warn: Callable[[str], None]) -> None:
        """Settle all that says where a run belongs, so that the journal has it for `sync`."""
        given = self.settings
        for argument, setting in _SETTING_NAMES.items():
            if value := given.pop(setting, None) or getattr(config, argument):
                is_one_tag = argument == "tags" and isinstance(value, str)
                self.init.setdefault(argument, [value] if is_one_tag else value)
        if root := given.pop("root_dir", None) or os.environ.get("WANDB_DIR"):
            self.init.setdefault("dir", os.path.abspath(root))
        if app_url := given.pop("app_url_override", None) or config.app_url:
            self.app_url = public_url(app_url)
        self.default_group = given.pop("run_group", None) or config.group
        if not self.project and not os.environ.get("WANDB_PROJECT_NAME"):
            login.call_hook(login.LOCATION_HOOK, warn)
        self.group = self.group or os.environ.get("WANDB_GROUP_NAME")
        self.project = (
            self.project
            or os.environ.get("WANDB_PROJECT_NAME")
            or given.get("project")
            or os.environ.get("WANDB_PROJECT")  # The hook may have set it.
            or config.project
        )

    def is_exclusive(self) -> bool:
        return True

    def keeps_files(self) -> bool:
        return self.mode != "disabled"

    def warm_up(self) -> None:
        warm_up(self.mode)

    def open(self) -> None:
        from ray_trackers.sinks.wandb.offline import OfflineWriter
        from ray_trackers.sinks.wandb.online import OnlineWriter

        self._writer = (OnlineWriter if self.mode == "online" else OfflineWriter)(self)
        self._writer.open()

    def write(self, batch: Sequence[Record]) -> None:
        self._writer.write(batch)

    def uploads(self, record: Record) -> Iterable[Upload]:
        return self._writer.uploads(record)

    def confirmed(self) -> int | None:
        return self._writer.confirmed()

    def close(self, status: Status | None) -> None:
        self._writer.close(status)

    def abort(self) -> None:
        self._writer.abort()


def check_init_arguments(arguments: Mapping[str, Any], also_known: Sequence[str] = ()) -> None:
    if unusual := [name for name in arguments if name not in _WELL_KNOWN]:
        import wandb  # It takes a second, so the usual arguments do without it.

        ours = [name for name in inspect.signature(WandbSink).parameters if name != "kwargs"]
        known = {*inspect.signature(wandb.init).parameters, *ours, *also_known}
        for name in unusual:
            if name not in known:
                raise TypeError(unknown("W&B option", name, known))


def _as_dict(settings: Any) -> dict[str, Any]:
    """Return the fields that were set in a `wandb.Settings`, which would pickle its key."""
    if settings is None or isinstance(settings, Mapping):
        return dict(settings or {})
    given = getattr(settings, "model_fields_set", None) or getattr(settings, "__fields_set__", ())
    return {name: getattr(settings, name) for name in given}
