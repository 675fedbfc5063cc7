"""What the SDK would choose by itself: the server, the key, the mode, and a run's labels.

The SDK decides, in a process of its own, so that the user's process never imports it. That takes
a second. So it is skipped where nothing is left to decide, it can be started early, and an answer
is reused until a variable or a file changes.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray_trackers.common.compatibility import unsupported
from ray_trackers.common.imports import search_path
from ray_trackers.common.secrets import redact

#: What the driver's own run, a W&B agent or W&B Launch set. The first would lend us its core,
#: which keeps a killed process's run "in use". The others would replace the id or the config.
LAUNCHERS_VARIABLE = re.compile(
    r"WANDB_(SERVICE|SWEEP_\w+|LAUNCH\w*|RESUME\w*|FORK_FROM|RUN_ID|CONFIG(_\d+)?|ARTIFACTS)"
)
#: The SDK's modes, and which of our three each one is.
MODES = {"online": "online", "run": "online", "shared": "online", "dryrun": "offline"}
MODES |= {"offline": "offline", "disabled": "disabled"}
#: The first address of W&B's hosted service. It still serves.
HOSTED_URL = "https://api.wandb.ai"

_READ_BY_THE_SDK = ("APP_URL", "RUN_GROUP", "JOB_TYPE", "NOTES", "TAGS")
#: Without these the SDK would send telemetry, ask Kubernetes for its image, and ask the server
#: for the user's name, to greet them.
_NO_NETWORK = {"WANDB_ERROR_REPORTING": "false", "WANDB_DOCKER": "none", "WANDB_SILENT": "true"}
#: Where it is set, the SDK tests for a connection to the internet.
_KAGGLE = "KAGGLE_KERNEL_RUN_TYPE"
_TIMEOUT_SECONDS = 120.0

_answers: dict[object, Future[dict[str, Any]]] = {}
os.register_at_fork(after_in_child=_answers.clear)  # No thread would complete them there.


@dataclass(frozen=True)
class SdkConfig:
    mode: str
    base_url: str | None = None
    #: Nothing names a server, so `base_url` is the SDK's default.
    is_default_server: bool = False
    app_url: str | None = None
    entity: str | None = None
    project: str | None = None
    group: str | None = None
    job_type: str | None = None
    notes: str | None = None
    tags: Sequence[str] | None = None
    key: str | None = field(default=None, repr=False)
    has_identity_token: bool = False


@dataclass(frozen=True)
class ConfigLookup:
    """The fields are what a sink has been given, which wins over the SDK's own settings."""

    mode: str | None
    base_url: str | None
    has_key: bool
    #: `base_url` is a stored run's address for the hosted service.
    is_hosted: bool = False

    def start(self) -> None:
        """Have the answer ready for `result`, which reports any error."""
        with contextlib.suppress(OSError):
            if self._needs_sdk():
                self._answer()

    def result(self, warn: Callable[[str], None]) -> SdkConfig:
        if not self._needs_sdk():
            return self._from_variables()
        answer = self._answer().result()
        if "config" not in answer:
            _answers.clear()
        if "error" in answer:
            raise ValueError(f"wandb cannot read its settings: {refusal(answer['error'])}")
        if "unsupported" in answer:
            warn(unsupported("wandb", "reading W&B's saved login and settings"))
            return self._from_variables()
        return SdkConfig(**answer["config"])

    def _from_variables(self) -> SdkConfig:
        return SdkConfig(
            mode=self.mode or _variable("MODE") or "online",
            base_url=self.base_url or _variable("BASE_URL"),
            entity=_variable("ENTITY"),
            project=_variable("PROJECT"),
            has_identity_token=bool(_variable("IDENTITY_TOKEN_FILE")),
        )

    def _needs_sdk(self) -> bool:
        known = self._from_variables()
        if known.mode not in MODES:
            return False  # The sink refuses it.
        if MODES[known.mode] == "online" and not (known.base_url and self.has_key):
            return True
        return any(map(_variable, _READ_BY_THE_SDK)) or any(map(os.path.exists, settings_files()))

    def _answer(self) -> Future[dict[str, Any]]:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not LAUNCHERS_VARIABLE.fullmatch(name) and name != _KAGGLE
        }
        if self.mode:
            environment["WANDB_MODE"] = self.mode
        if self.base_url and not self.is_hosted:
            environment["WANDB_BASE_URL"] = self.base_url
        # An empty variable counts as unset, as it does in `_from_variables`.
        environment = {n: v for n, v in environment.items() if v or not n.startswith("WANDB_")}
        variables = frozenset(item for item in environment.items() if item[0].startswith("WANDB_"))
        inputs = self, variables, _contents([*settings_files(), *_login_files()])
        if (answer := _answers.get(inputs)) is None:
            answer = _answers[inputs] = Future()
            request = {
                "directory": os.getcwd(),
                "needs_key": not self.has_key,
                "hosted_url": self.base_url if self.is_hosted else None,
            }
            environment |= {**_NO_NETWORK, "PYTHONPATH": search_path()}
            arguments = request, environment, answer
            threading.Thread(
                target=_probe, args=arguments, name="ray_trackers", daemon=True
            ).start()
        return answer


def refusal(error: object) -> str:
    """Return why the SDK refuses a setting, without the value: a header may hold a secret."""
    return " ".join(re.sub(r"\[type=.*|For further information.*", "", redact(str(error))).split())


def settings_files() -> list[str]:
    """Return where the SDK may keep settings. We only look whether they exist, or have changed."""
    system, root = _variable("CONFIG_DIR") or "~/.config/wandb", _variable("DIR") or "."
    folders = (system, f"{root}/wandb", f"{root}/.wandb")
    return [os.path.expanduser(f"{folder}/settings") for folder in folders]


def _login_files() -> list[str]:
    paths = (os.environ.get("NETRC"), "~/.netrc", "~/_netrc")
    return [os.path.expanduser(path) for path in paths if path]


def _contents(paths: list[str]) -> tuple[tuple[str, int], ...]:
    """Return a hash of each file that exists."""
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            found.append((path, hash(Path(path).read_bytes())))
    return tuple(found)


def _variable(name: str) -> str | None:
    return os.environ.get(f"WANDB_{name}") or None


def _probe(
    request: dict[str, Any], environment: dict[str, str], answer: Future[dict[str, Any]]
) -> None:
    try:
        done = subprocess.run(
            [sys.executable, "-m", "ray_trackers.sinks.wandb.probe"],
            input=json.dumps(request).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # The SDK's warnings can quote the file that has the key.
            cwd="/",  # Python would import any `queue.py` in the directory that it starts in.
            env=environment,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
        answer.set_result(json.loads(done.stdout.splitlines()[-1]))
    except Exception as error:
        answer.set_result({"error": str(error)})
