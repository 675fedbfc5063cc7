"""Run `ray-trackers report` in this process."""

import json

import pytest
from click.testing import CliRunner

from ray_trackers.cli.report import report


def run(*arguments, exit_code=0):
    result = CliRunner().invoke(report, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def as_json(*arguments):
    text = run(*arguments, "--format", "json").stdout
    return json.loads(text[: text.rindex("\n}") + 2], parse_constant=pytest.fail)


def column(found, name):
    return [trial[name] for trial in found["trials"]]


def table_lines(*arguments):
    return [" ".join(line.split()) for line in run(*arguments).stdout.splitlines()]
