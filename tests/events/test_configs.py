import argparse
import collections
import dataclasses
import datetime
import functools
import pathlib
import subprocess
import sys
import types
from typing import Any, NamedTuple

import attrs
import ml_collections
import msgspec
import numpy as np
import pydantic
import pydantic.v1
import pytest
import sqlalchemy
from omegaconf import OmegaConf

from ray_trackers.channel.handle import Handle
from ray_trackers.events.flattening import flatten_config, flatten_result
from ray_trackers.events.options import clean_config
from ray_trackers.events.routing import Router
from ray_trackers.events.selection import Selection


@dataclasses.dataclass
class Data:
    port: Any
    password: str


@attrs.define
class Attrs:
    port: Any
    password: str


class Model(pydantic.BaseModel):
    port: Any
    password: str


class OldModel(pydantic.v1.BaseModel):
    port: Any
    password: str


class Struct(msgspec.Struct):
    port: Any
    password: str


class Named(NamedTuple):
    port: Any
    password: str


class PretrainedConfig:
    def __init__(self, **fields):
        self._fields = fields

    def to_dict(self):
        return dict(self._fields)


def omega(**fields):
    return OmegaConf.create(fields, flags={"allow_objects": True})


def config_dict(**fields):
    return ml_collections.ConfigDict(fields)


def frozen_config_dict(**fields):
    return ml_collections.FrozenConfigDict(fields)


KINDS = [Data, Attrs, Model, OldModel, Struct, Named, PretrainedConfig, omega, config_dict]
KINDS += [frozen_config_dict, argparse.Namespace, types.SimpleNamespace]


def cleaned(config, *excludes):
    return flatten_config(clean_config(config, Selection(excludes=excludes), pytest.fail))


@pytest.mark.parametrize("kind", KINDS)
def test_config_classes_are_opened_at_any_depth(kind):
    db = kind(port=5432, password="hunter2")
    assert cleaned(db) == {"port": 5432, "password": "hunter2"}
    nested = {"db": db, "all": [db], "outer": Model(port=Data(db, "hunter2"), password="hunter2")}
    assert cleaned(nested, "password") == {
        "db/port": 5432,
        "all": [{"port": 5432}],
        "outer/port/port/port": 5432,
    }
    result = flatten_result(nested, Selection(excludes=["password"]), pytest.fail)
    assert "5432" in repr(result)
    assert "hunter2" not in repr(result)


def test_what_a_class_hides_stays_hidden():
    @dataclasses.dataclass
    class Quiet:
        shown: int = 1
        key: str = dataclasses.field(default="hunter2", repr=False)
        unset: int = dataclasses.field(init=False)

    @attrs.define
    class Masked:
        key: str = attrs.field(default="hunter2", repr=lambda _: "masked")
        other: str = attrs.field(default="hunter2", repr=False)

    class Guarded(pydantic.BaseModel):
        inner: Any = None
        secret: pydantic.SecretStr = pydantic.SecretStr("hunter2")
        unprinted: str = pydantic.Field("hunter2", repr=False)
        undumped: str = pydantic.Field("hunter2", exclude=True)
        masked: str = "hunter2"

        @pydantic.field_serializer("masked")
        def mask(self, value):
            return "masked"

    url = sqlalchemy.make_url("postgresql://me:hunter2@h/db")
    assert cleaned({"a": Guarded(inner=[Quiet(), Masked()]), "url": url}) == {
        "a/inner": [{"shown": 1}, {"key": "masked"}],
        "a/secret": "**********",
        "a/masked": "masked",
        "url": "postgresql://me:***@h/db",
    }


def test_values_that_cannot_be_resolved_stay_as_written():
    config = OmegaConf.create(
        {
            "w": 64,
            "layers": ["${w}", 32],
            "entity": "???",
            "out": {"dir": "${hydra:run.dir}", "n": 1},
            "odd": ["???", "${nowhere}", {"w": "${w}"}],
            "loop": "${loop}",
        }
    )
    expected = {
        "w": 64,
        "layers": [64, 32],
        "entity": "???",
        "out/dir": "${hydra:run.dir}",
        "out/n": 1,
        "odd": ["???", "${nowhere}", {"w": 64}],
        "loop": "${loop}",
    }
    assert cleaned(config) == expected
    assert flatten_config(Router(Selection()).config(config, pytest.fail)) == expected
    assert cleaned({"cfg": config}) == {f"cfg/{key}": value for key, value in expected.items()}
    assert flatten_result(config, Selection(), pytest.fail).values["out/n"] == 1
    unfinished = config_dict(n=1, lr=ml_collections.config_dict.required_placeholder(float))
    assert cleaned(unfinished) == {"n": 1, "lr": None}


def test_an_interpolation_does_not_bring_back_what_is_excluded():
    config = OmegaConf.create({"dbs": [{"password": "hunter2"}], "flag": "-p ${dbs.0.password}"})
    assert cleaned(config, "password") == {"dbs": [{}], "flag": "-p ${dbs.0.password}"}


class Labelled:
    def __repr__(self):
        return "Labelled(password='hunter2')"


class Unlabelled:
    __slots__ = ("__password",)

    def __init__(self):
        self.__password = "hunter2"

    def __str__(self):
        return f"me/{self.__password}"


class Renamed:
    def __init__(self, password):
        self._pw = password

    def __repr__(self):
        return f"Renamed({self._pw})"

    def __call__(self):
        pass


class Holder:
    def __init__(self, held):
        self.held = held

    def __repr__(self):
        return f"Holder({list(self.held.values())})"


class BrokenMapping(collections.UserDict):
    def items(self):
        raise RuntimeError


@pytest.mark.parametrize("pattern", ["password", "*/password", "pass*", "*word", "pass[w]ord"])
@pytest.mark.parametrize(
    "value",
    [
        Labelled(),
        Unlabelled(),
        Renamed("hunter2"),
        Holder({"password": "hunter2"}),
        Holder({"inner": Renamed("hunter2")}),
        BrokenMapping(password="hunter2"),
        collections.deque([Renamed("hunter2")]),
        ValueError({"password": "hunter2"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_that_may_print_something_excluded_gives_its_type(value, pattern):
    assert cleaned({"db": value}, pattern) == {"db": f"<{type(value).__name__}>"}
    places = {
        "bare": value,
        "list": [[value]],
        "array": np.array([None, value], object),
        "field": Data(value, ""),
        "key": {Renamed("hunter2"): 1},
        "partial": functools.partial(Renamed("hunter2")),
    }
    result = flatten_result(places, Selection(excludes=[pattern]), pytest.fail)
    assert len(result.values) == len(places)
    assert "hunter2" not in repr([result, cleaned(places, pattern)])


def test_a_trial_sends_no_callback_what_that_one_excludes():
    class Outlet(list):
        def result(self, flat, *_):
            self.append(flat.values)

    handle, hiding, showing = Handle(), Outlet(), Outlet()
    handle.add(hiding, [], ["password"])
    handle.add(showing, [], [])
    values = {"db": Data(1, "hunter2"), "dbs": [{"password": "hunter2"}], "odd": Unlabelled()}
    handle.log(values | {"password": "hunter2"}, None)
    assert (list(hiding[0]), "hunter2" in repr(hiding)) == (list(values), False)
    assert ["hunter2" in text for text in showing[0].values()] == [True] * 4


def test_a_key_from_the_environment_is_hidden_in_configs_and_results(monkeypatch):
    key = "0123456789abcdef" * 2
    monkeypatch.setenv("WANDB_API_KEY", key)
    assert cleaned({"key": key}) == {"key": "***"}
    assert flatten_result({"key": key}, Selection(), pytest.fail).values == {"key": "***"}


def test_other_objects_print_as_they_do_without_excludes():
    config = {
        "path": pathlib.Path("/etc/password"),
        "text": "the password policy",
        "dtype": np.dtype("float32"),
        "span": datetime.timedelta(days=1),
        "range": range(3),
        "holder": Holder({"user": "me"}),
    }
    assert cleaned(config, "password", "timers/*") == cleaned(config)


@pytest.mark.parametrize(
    ("searched", "hides"),
    [
        ({"lr": 0.1, "db": Holder({"user": "me"})}, False),
        ({"db/password": "hunter2"}, True),
        ({"db": Model(port=1, password="hunter2")}, True),
        ({"db": [Labelled()]}, True),
        ({"db": "postgresql://me:hunter2@h/db"}, True),
    ],
)
def test_names_that_tune_makes_of_hidden_values_are_known_to_be_secret(searched, hides):
    assert Router(Selection(excludes=["password"])).hides_any(searched) is hides


def test_no_config_library_is_imported():
    script = """
import sys, types
from ray_trackers.events.options import Selection, clean_config
clean_config({"a": types.SimpleNamespace(b=object())}, Selection(excludes=["c"]), print)
print({"attr", "ml_collections", "msgspec", "omegaconf", "pydantic"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.stdout == b"set()\n"
