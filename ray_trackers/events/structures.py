"""Opening up the classes that configs come in, without importing the libraries that made them."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ray_trackers.common.imports import is_a

#: Tells whether a text names something that `excludes` hides.
Mentions = Callable[[str], bool]


def fields_of(value: Any, mentions: Mentions) -> Mapping[Any, Any] | None:
    """Return the named parts of a mapping or a config object, or None for anything else.

    A field that its class keeps out of its repr is left out, since that is how secrets are marked.
    """
    cls = type(value)
    if cls is dict:
        return value  # type: ignore[no-any-return]
    if is_a(value, "omegaconf", "DictConfig"):
        return _resolved(value, value.keys(), mentions)
    if isinstance(value, Mapping):
        return value
    if isinstance(value, types.SimpleNamespace) or is_a(value, "argparse", "Namespace"):
        return dict(vars(value))
    if dataclasses.is_dataclass(cls):
        return _attributes(value, (f.name for f in dataclasses.fields(cls) if f.repr))
    if hasattr(cls, "__attrs_attrs__"):
        return _attrs_fields(value)
    if is_a(value, "pydantic.main", "BaseModel") or is_a(value, "pydantic.v1", "BaseModel"):
        return _pydantic_fields(value)
    if is_a(value, "ml_collections", "ConfigDict"):
        return _config_dict_fields(value)
    if hasattr(cls, "__struct_fields__"):  # msgspec
        return _attributes(value, cls.__struct_fields__)
    # A named tuple that prints itself its own way, such as SQLAlchemy's URL, may hide a part.
    if is_named_tuple(value) and cls.__repr__.__module__ == "collections":
        return _attributes(value, cls._fields)
    # As in Transformers and RLlib. Other classes with this method, such as tables, hold data.
    if hasattr(cls, "to_dict") and any(base.__name__.endswith("Config") for base in cls.__mro__):
        return fields if isinstance(fields := value.to_dict(), Mapping) else None
    return None


def items_of(value: Any, mentions: Mentions) -> list[Any] | None:
    """Return the items of an OmegaConf sequence, or None for anything else."""
    if is_a(value, "omegaconf", "Container") and not isinstance(value, Mapping):
        return list(_resolved(value, range(len(value)), mentions).values())
    return None


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _attributes(value: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _attrs_fields(value: Any) -> dict[str, Any]:
    shown = {field.name: field.repr for field in type(value).__attrs_attrs__ if field.repr}
    # attrs also takes a function for `repr`, which is how it masks a value.
    return {
        name: shown[name](part) if callable(shown[name]) else part
        for name, part in _attributes(value, shown).items()
    }


def _pydantic_fields(model: Any) -> dict[str, Any]:
    shown = dict(model.__repr_args__())
    if not hasattr(model, "model_dump") or is_a(model, "pydantic", "RootModel"):
        return shown
    excluded = {name for name, field in type(model).model_fields.items() if field.exclude}
    # A serializer may mask a text. A dump of other fields would not tell what they hide.
    texts = {name for name, part in shown.items() if isinstance(part, str)}
    shown |= model.model_dump(include=texts, by_alias=False, warnings=False)
    return {name: part for name, part in shown.items() if name not in excluded}


def _config_dict_fields(config: Any) -> dict[str, Any]:
    fields = {}
    for name in config:
        try:
            fields[name] = config[name]
        except Exception:  # A required placeholder that has no value yet.
            fields[name] = None
    return fields


def _resolved(node: Any, keys: Iterable[Any], mentions: Mentions) -> dict[Any, Any]:
    """Resolve each value by itself. One that cannot be resolved stays as it was written."""
    omegaconf = sys.modules["omegaconf"].OmegaConf
    written = functools.cache(lambda: omegaconf.to_container(node, resolve=False))

    def resolve(key: Any) -> Any:
        if omegaconf.is_interpolation(node, key) and mentions(written()[key]):
            return written()[key]  # "${db.password}" would bring back what is excluded.
        try:
            return node[key]
        except Exception:
            return written()[key]

    return {key: resolve(key) for key in keys}
