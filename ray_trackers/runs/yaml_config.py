"""A callback's arguments from a YAML file."""

from __future__ import annotations

import contextlib
import inspect
import json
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
#: Options in which 2024, 1.10 or `no` is a name, and stays as it was typed.
_TEXT = {name for name, option in OPTIONS.items() if option.metadata["is_text"]}
_TEXT |= {"api_key", "directory", "entity", "experiment_name", "group", "id", "job_type", "name"}
_TEXT |= {"notes", "project", "tags", "tracking_token"}
#: An argument of no declared type that has such a name is text, even if it is all digits.
_SECRET = re.compile("key|token|password|secret", re.IGNORECASE)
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
                arguments = {
                    name: self._value(value, name, _types_of(cls, name))
                    for name, value in options.items()
                }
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

    def _value(self, node: yaml.Node, name: str, types: set[str] | None = None) -> Any:
        """`types` is given for a sink's argument, and empty if the sink declares none."""
        if node.tag not in yaml.SafeLoader.yaml_constructors:
            with self._at(node):
                raise ValueError(f"the tag {node.tag!r} is not supported")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, name, types) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return {key.value: self._value(value, name) for key, value in self._pairs(node)}
        with self._at(node):
            text = _REFERENCE.sub(_substitute, node.value)
            if types and not node.tag.endswith(":null"):
                return _as_declared(text, name, types)
            if name in _NOT_TEXT:
                return yaml.safe_load(text)
            is_bare = types is not None and text != node.value and not getattr(node, "style", None)
            if is_bare and name not in _TEXT and not _SECRET.search(name):
                return _as_number_or_flag(text)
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


def _types_of(cls: type[Sink], name: str) -> set[str]:
    """Return the scalar types that an argument's annotation names, or else that of its default."""
    parameter = inspect.signature(cls).parameters.get(name)
    if parameter is None:
        return set()
    declared = parameter.annotation
    declared = type(parameter.default) if declared is parameter.empty else declared
    return set(re.findall(r"\b(?:bool|int|float|str)\b", str(declared)))


def _as_declared(text: str, name: str, types: set[str]) -> Any:
    if "bool" in types and isinstance(flag := yaml.safe_load(text), bool):
        return flag
    for number in (int, float):
        if number.__name__ in types:
            with contextlib.suppress(ValueError):
                return number(text)
    if types != {"str"} and text.lower() in ("", "null", "~"):
        return None
    if "str" in types:
        return text
    if "bool" in types and text in ("0", "1"):
        return text == "1"
    raise ValueError(f"{name} must be {' or '.join(sorted(types))}, not {text!r}")


def _as_number_or_flag(text: str) -> Any:
    """Text stays text unless it is just how JSON spells the value: `007` and `1.10` are names."""
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(text), int | float) and json.dumps(value) == text:
            return value
    return text
