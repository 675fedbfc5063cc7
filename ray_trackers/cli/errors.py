"""How commands refuse their input."""

from __future__ import annotations

import click


class BadInput(click.ClickException):
    exit_code = 2  # 1 means that a check failed, or that something is left to deliver.
