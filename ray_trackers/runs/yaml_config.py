"""A callback's arguments from a YAML file."""

from __future__ import annotations

import contextlib
import inspect
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import yaml

from ray_trackers.common.spelling import unknown
from ray_trackers.common.yaml_files import parse_yaml
from ray_trackers.runs.settings import OPTIONS
from ray_trackers.sinks.registry import sink_class
from ray_trackers.sinks.shared.contract import Sink

_Built = TypeVar("_Built")
_REFERENCE = re.compile(r"\$(\$)(?=\{)|\$\{(\w+)(?::-([^}]*))?\}")
#: Options that are not text, so a variable in them is read as YAML: `max_processes: ${N}`.
_NOT_TEXT = {name for name, option in OPTIONS.items() if not option.metadata["is_text"]}
_NOT_TEXT |= {"log_params_on_trial_end", "parent_run", "save_artifact"}
#: Options in which 2024, 1.10 or `no` is a name, and stays as it was typed.
_TEXT = {name for name, option in OPTIONS.items() if option.metadata["is_text"]}
_TEXT |= {"api_key", "directory", "entity", "experiment_name", "group", "id", "job_type", "name"}
_TEXT |= {"notes", "project", "tags", "tracking_token"}
_SINKS_SHAPE = "sinks must name at least one sink, such as `sinks: {mlflow: {experiment_name: e}}`"


def read_arguments(path: str | os.PathLike[str], build: Callable[..., _Built]) -> _Built:
    """Call `build` with a file's arguments. Every mistake is a `ValueError` with file and line."""
    return _File(os.fspath(path)).build(build)


class _File:
    def __init__(self, path: str) -> None:
        self._path = path
        self._loader, self._root = parse_yaml(path)

    def build(self, build: Callable[..., _Built]) -> _Built:
        if self._root is None:
            raise ValueError(f"{self._path}: is empty")
        options = self._options(self._root, build)
        if "sinks" not in options:
            raise ValueError(f"{self._path}: {_SINKS_SHAPE}")
        sinks = list(self._sinks(options.pop("sinks")))
        arguments = {name: self._value(node, name) for name, node in options.items()}
        for name, node in options.items():  # One by one, to learn which line is wrong.
            with self._at(node):
                build(sinks, **{name: arguments[name], "goals": arguments.get("goals")})
        with self._at(self._root):
            return build(sinks, **arguments)

    def _sinks(self, node: yaml.Node) -> Iterator[Sink]:
        """Read a mapping from kinds to their options, or a list of such mappings and bare kinds."""
        entries = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not node.value:
            with self._at(node):
                raise ValueError(_SINKS_SHAPE)
        for entry in entries:
            pairs = [(entry, None)] if isinstance(entry, yaml.ScalarNode) else self._pairs(entry)
            for kind, body in pairs:
                with self._at(kind):
                    cls = sink_class(kind.value)
                options = self._options(body, cls) if body and body.value else {}
                arguments = {name: self._value(value, name) for name, value in options.items()}
                with self._at(kind):
                    sink = cls(**arguments)
                yield sink

    def _options(self, node: yaml.Node, function: Callable[..., object]) -> dict[str, yaml.Node]:
        parameters = inspect.signature(function).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        pairs = self._pairs(node)
        for key, _ in pairs:
            if key.value not in parameters and not takes_any:
                with self._at(key):
                    raise ValueError(unknown("key", key.value, parameters))
        return {key.value: value for key, value in pairs}

    def _pairs(self, node: yaml.Node) -> list[tuple[yaml.Node, Any]]:
        if not isinstance(node, yaml.MappingNode):
            with self._at(node):
                raise ValueError("expected lines of the form `name: value`")
        seen = set()
        for key, _ in node.value:
            with self._at(key):
                if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                    raise ValueError(f"the key {key.value!r} is given twice, or is no name")
            seen.add(key.value)
        with self._at(node):
            self._loader.flatten_mapping(node)
        return list({key.value: (key, value) for key, value in node.value}.values())

    def _value(self, node: yaml.Node, name: str) -> Any:
        if node.tag not in yaml.SafeLoader.yaml_constructors:
            with self._at(node):
                raise ValueError(f"the tag {node.tag!r} is not supported")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, name) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return {key.value: self._value(value, name) for key, value in self._pairs(node)}
        with self._at(node):
            text = _REFERENCE.sub(_substitute, node.value)
            if name in _NOT_TEXT:
                value = yaml.safe_load(text)
                # A run's id may be all digits.
                return text if name == "parent_run" and type(value) in (int, float) else value
            is_text = name in _TEXT or text != node.value or node.tag.endswith(":timestamp")
            is_null = node.tag.endswith(":null")
            return text if is_text and not is_null else self._loader.construct_object(node)

    @contextlib.contextmanager
    def _at(self, node: yaml.Node) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, yaml.YAMLError) as error:
            cause = getattr(error, "problem", None) or error
            raise ValueError(f"{self._path}, line {node.start_mark.line + 1}: {cause}") from None


def _substitute(reference: re.Match[str]) -> str:
    escaped, variable, default = reference.groups()
    value = escaped or os.environ.get(variable) or default
    if value is None:
        raise ValueError(f"the environment variable {variable} is not set")
    return value
