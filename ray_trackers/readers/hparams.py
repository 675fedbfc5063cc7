"""Lightning's `hparams.yaml`, whose Python objects are read as data and never built."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from ray_trackers.common import limits
from ray_trackers.common.yaml_files import parse_yaml
from ray_trackers.readers.errors import ReadError

_YAML = "tag:yaml.org,2002:"
_SCALARS = {_YAML + name for name in ("null", "bool", "int", "float")}
_CONTAINERS = {_YAML + name for name in ("map", "seq", "python/tuple", "python/dict")}
# YAML 1.1 takes `1e-3` for text, which nobody who types a learning rate means.
_EXPONENT = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?[eE][+-]?[0-9]+")
# Not Hydra's `_target_`.
_PRIVATE = re.compile(r"_.*[^_]|__.*")


def read_hparams(path: Path) -> dict[str, Any]:
    try:
        loader, root = parse_yaml(path)
    except ValueError as error:
        raise ReadError(str(error)) from None
    hparams = _Values(path, loader).of(root) if root else None
    if not isinstance(hparams, dict | None):
        raise ReadError(f"{path}: expected lines of the form `name: value`")
    return hparams or {}


class _Values:
    def __init__(self, path: Path, loader: yaml.SafeLoader) -> None:
        self._path = path
        self._loader = loader
        self._count = 0  # Aliases can make a short file stand for any number of values.

    def of(self, node: yaml.Node, within: tuple[yaml.Node, ...] = ()) -> Any:
        self._count += 1
        if self._count > limits.MAX_VALUES:
            raise ReadError(f"{self._path}: holds more than {limits.MAX_VALUES:,} values")
        if node in within or len(within) > limits.MAX_DEPTH:
            return _type_name(node)
        try:
            if isinstance(node, yaml.MappingNode):
                return self._mapping(node, (*within, node))
            if isinstance(node, yaml.SequenceNode):
                return self._sequence(node, (*within, node))
            return self._scalar(node)
        except ReadError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, yaml.YAMLError):
            line = node.start_mark.line + 1
            raise ReadError(f"{self._path}, line {line}: is no valid {_type_name(node)}") from None

    def _scalar(self, node: yaml.Node) -> Any:
        if node.tag in _SCALARS:
            return self._loader.construct_object(node)
        if node.tag.startswith((f"{_YAML}python/name", f"{_YAML}python/module", f"{_YAML}binary")):
            return _type_name(node)
        is_quoted = getattr(node, "style", None)
        return (
            float(node.value) if not is_quoted and _EXPONENT.fullmatch(node.value) else node.value
        )

    def _mapping(self, node: yaml.MappingNode, within: tuple[yaml.Node, ...]) -> Any:
        fields = self._fields(node, within)
        if node.tag == f"{_YAML}set":
            return sorted(fields)
        if isinstance(items := fields.get("dictitems"), yaml.MappingNode) and _is_reduced(node):
            return self.of(items, within)
        if node.tag not in _CONTAINERS:
            if _is_reduced(node):
                fields = self._fields(fields.get("state"), within)
            if "__dict__" in fields:  # As pydantic saves a model.
                fields = self._fields(fields["__dict__"], within)
            public = {name: value for name, value in fields.items() if not _PRIVATE.fullmatch(name)}
            if 2 * len(public) <= len(fields):
                return _type_name(node)  # A network or a secret, not a group of settings.
            fields = public
        return {name: self.of(value, within) for name, value in fields.items()}

    def _fields(
        self, node: yaml.Node | None, within: tuple[yaml.Node, ...]
    ) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            return {}
        self._loader.flatten_mapping(node)
        return {self._key(key, within): value for key, value in node.value}

    def _key(self, node: yaml.Node, within: tuple[yaml.Node, ...]) -> str:
        return str(node.value if isinstance(node, yaml.ScalarNode) else self.of(node, within))

    def _sequence(self, node: yaml.SequenceNode, within: tuple[yaml.Node, ...]) -> Any:
        name = _type_name(node)
        if name.startswith("numpy.") and name.endswith(".scalar"):
            return self._numpy_scalar(*node.value)
        if node.tag in _CONTAINERS:
            return [self.of(item, within) for item in node.value]
        if name == "collections.OrderedDict":
            pairs = self.of(node.value[0], within) if node.value else []
            return {str(key): value for key, value in pairs}
        if not all(isinstance(item, yaml.ScalarNode) for item in node.value):
            return name
        arguments = [self.of(item, within) for item in node.value]
        if name.startswith("pathlib."):
            return str(PurePosixPath(*map(str, arguments)))
        return f"{name}({', '.join(map(repr, arguments))})"

    def _numpy_scalar(self, dtype: yaml.Node, data: yaml.ScalarNode) -> Any:
        """Return a NumPy number, such as a search space gives, which is saved as its bytes."""
        import numpy as np

        described = {key.value: value.value for key, value in dtype.value}
        code, byte_order = described["args"][0].value, described["state"][1].value
        if code[0] not in "biufU":
            return f"numpy.{code}"
        content = self._loader.construct_yaml_binary(data)
        return np.frombuffer(content, byte_order + code)[0].item()


def _is_reduced(node: yaml.Node) -> bool:
    """Tell whether it is saved as the call that makes it, with its fields one level down."""
    return node.tag.startswith((f"{_YAML}python/object/new", f"{_YAML}python/object/apply"))


def _type_name(node: yaml.Node) -> str:
    return node.tag.rpartition(":")[2]
