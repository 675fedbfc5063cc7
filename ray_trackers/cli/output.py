"""`--format` and `--output`, which `compare` and `report` share."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ray_trackers.cli.errors import BadInput

if TYPE_CHECKING:
    from ray_trackers.pages.document import Format

_FORMATS: dict[str, Format] = {
    ".txt": "table",
    ".md": "markdown",
    ".csv": "csv",
    ".json": "json",
    ".html": "html",
}


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    with_output = click.option(
        "--output",
        "-o",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Write the report to this file.",
    )
    with_format = click.option(
        "--format",
        "format_name",
        type=click.Choice(list(_FORMATS.values()), case_sensitive=False),
        help="[default: by the extension of --output, else table]",
    )
    return with_format(with_output(command))


def chosen_format(format_name: Format | None, output: Path | None) -> Format:
    return format_name or _FORMATS.get(output.suffix.lower() if output else "", "table")


def is_file(output: Path | None) -> bool:
    return output is not None and str(output) != "-"


def is_terminal(format_name: Format, output: Path | None) -> bool:
    return format_name == "table" and not is_file(output) and sys.stdout.isatty()


def write(text: str, output: Path | None) -> None:
    # As bytes, because a report is UTF-8 whatever the locale of a CI job says.
    if output is None or not is_file(output):
        click.echo(text.encode(), nl=False)
        return
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(text.encode())
    except OSError as error:
        raise BadInput(f"{output}: cannot be written ({error.strerror})") from None
