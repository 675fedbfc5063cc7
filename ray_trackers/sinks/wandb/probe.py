"""A program that prints what the installed SDK is configured with. `sdk_config.py` runs it.

It reads one JSON request and writes one JSON answer, which may hold the API key.
"""

from __future__ import annotations

import inspect
import json
import os
import sys
from typing import Any


def read_config(needs_key: bool, hosted_url: str | None) -> dict[str, Any]:
    """`hosted_url` is the address at which a stored run knows W&B's hosted service."""
    import wandb

    settings = wandb.setup().settings
    config = {
        "mode": settings.mode,
        "base_url": settings.base_url,
        "is_default_server": "base_url" not in settings.model_fields_set,
        "entity": settings.entity,
        "project": settings.project,
        "group": settings.run_group,
        "job_type": settings.run_job_type,
        "notes": settings.run_notes,
        "tags": settings.run_tags,
        "has_identity_token": bool(settings.identity_token_file),
    }
    settings.entity = settings.project = "x"  # Older SDKs tell the app's URL only as part of this.
    config["app_url"] = settings.project_url.partition("?")[0].removesuffix("/x/x")
    if hosted_url and hosted_url != settings.base_url:
        # The service has several addresses, and `wandb login` saves the key under today's.
        os.environ["WANDB_BASE_URL"] = settings.base_url = wandb.Settings().base_url
    if needs_key and not settings.identity_token_file:
        login: Any = wandb.login
        if "prompt" in inspect.signature(login).parameters:
            login(prompt=False, verify=False)
            config["key"] = settings.api_key
        else:
            config["key"] = wandb.api.api_key
    return config


def main() -> None:
    request = json.load(sys.stdin)
    output, sys.stdout = sys.stdout, sys.stderr
    os.chdir(request.pop("directory"))
    answer: dict[str, Any]
    try:
        answer = {"config": read_config(**request)}
    except AttributeError:
        answer = {"unsupported": True}
    except Exception as error:
        answer = {"error": str(error)}
    print(json.dumps(answer), file=output, flush=True)


if __name__ == "__main__":
    main()
