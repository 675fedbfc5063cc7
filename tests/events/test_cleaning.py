import copy
import json
import math
import threading
import time
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_trackers import Video
from ray_trackers.common import limits
from ray_trackers.events.flattening import flatten_result
from ray_trackers.events.options import clean_config
from ray_trackers.events.routing import Router
from ray_trackers.events.selection import Selection
from ray_trackers.sinks.shared.names import rename, repair_path


class Hostile:
    def __repr__(self):
        raise RuntimeError("no repr")

    def __getattr__(self, name):
        raise RuntimeError(f"no {name}")

    def __reduce__(self):
        raise RuntimeError("no pickle")


class ReadsAsNumber(Hostile):
    __getattr__ = object.__getattribute__

    def __float__(self):
        return 2.5


class Plain:
    pass


def cycle():
    loop = {"name": "loop"}
    loop["self"] = [loop]
    return loop


def flatten(result, **patterns):
    dropped = {}
    return flatten_result(result, Selection(**patterns), dropped.__setitem__), dropped


plain_leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.binary()
plain_leaves |= st.text(st.characters()) | st.decimals() | st.dates() | st.complex_numbers()
odd_leaves = st.sampled_from([Hostile, threading.Lock, cycle, Plain, lambda: len, lambda: 10**400])
keys = st.text(st.characters(), max_size=4) | st.integers() | st.none() | st.tuples(st.integers())


def trees(leaves):
    nested = st.recursive(
        leaves, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner)
    )
    return st.dictionaries(keys, nested)


@given(
    st.dictionaries(
        keys | st.sampled_from(["loss", "a://user:password@host", "k" * 1001]),
        st.none()
        | st.floats(allow_nan=False)
        | st.integers()
        | st.just(10**400)
        | st.text()
        | st.just("a://user:password@host"),
    )
)
def test_the_shortcut_for_flat_results_changes_nothing(result):
    assert flatten(result) == flatten(result, excludes=["forces the walk"])


@given(trees(plain_leaves | odd_leaves.map(lambda build: build())))
def test_anything_becomes_json_and_the_same_json_each_time(tree):
    def cleaned():
        flat, _ = flatten(tree)
        assert all(isinstance(v, bool | int | float | str | None) for v in flat.values.values())
        config = clean_config(tree, Selection(), lambda key, cause: None)
        return json.dumps([flat.values, list(flat.media), config], ensure_ascii=False).encode()

    assert cleaned() == cleaned()


@given(trees(plain_leaves))
def test_the_users_object_is_not_changed(tree):
    before = repr(copy.deepcopy(tree))
    flatten(tree, excludes=["0"])
    Router(Selection()).config(tree, lambda key, cause: None)
    assert repr(tree) == before


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.float32(0.5), 0.5),
        (np.int64(3), 3),
        (np.bool_(True), True),
        (np.array([[7]]), 7),
        (Decimal("1.5"), 1.5),
        (Fraction(1, 4), 0.25),
        (ReadsAsNumber(), 2.5),
        (Hostile(), "<Hostile>"),
        (Plain(), "<tests.events.test_cleaning.Plain>"),
        (threading.Lock(), "<lock>"),
        (math.sqrt, "math.sqrt"),
        (10**400, "<integer of 1329 bits>"),
        ("postgresql://me:secret@host/db", "postgresql://me:***@host/db"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_right_values(value, expected):
    [cleaned] = flatten({"key": value})[0].values.values()
    assert (cleaned, type(cleaned)) == (expected, type(expected))


@pytest.mark.torch
def test_torch_scalars_become_numbers():
    import torch

    result = {"a": torch.tensor(1.5, requires_grad=True), "b": torch.ones(1, dtype=torch.bfloat16)}
    assert flatten(result)[0].values == {"a": 1.5, "b": 1.0}


def test_nested_keys_are_joined_and_never_land_on_each_other():
    flat, _ = flatten({"a": {"b": {"c": 1}}, "a/b/c": 2, "a/b/c_2": 3})
    assert flat.values == {"a/b/c": 1, "a/b/c_2": 3, "a/b/c_3": 2}


@given(st.sets(st.text("a@_/.-", max_size=4) | st.just("a" * 40), max_size=30))
def test_renaming_never_merges_two_names(names):
    def renamed(name):
        return rename(name, repair_path, 30)

    names |= set(map(renamed, names))
    assert len(set(map(renamed, names))) == len(names)


def test_patterns_are_names_prefixes_or_globs_at_any_depth():
    result = {"loss": 1, "lossy": 2, "eval": {"loss": 3, "acc": 4}, "timers": {"a": 5}, "x[0]": 6}
    assert list(flatten(result, excludes=["loss", "timer*", "x[0]"])[0].values) == [
        "lossy",
        "eval/acc",
    ]
    assert list(flatten(result, includes=["eval"], excludes=["acc"])[0].values) == ["eval/loss"]


def test_routing():
    router = Router(Selection(excludes=["db/password"]))
    config = {"db": {"password": "secret", "host": "h"}, "callbacks": Plain}
    result = {"loss": 1, "done": False, "should_checkpoint": True, "pid": 7, "config": config}
    routed = router.route(result | {"training_iteration": 2, "timesteps_total": 50}, print)
    assert routed.flat.values == {"loss": 1, "training_iteration": 2, "timesteps_total": 50}
    assert (routed.tags, routed.step) == ({"pid": 7}, 50)
    assert router.config(config, print) == {"db": {"host": "h"}}


def deep(levels):
    tree = 1
    for _ in range(levels):
        tree = {"d": tree}
    return tree


def doubling(levels):
    tree = 1
    for _ in range(levels):
        tree = {"a": tree, "b": tree}
    return tree


PAST_A_LIMIT = {
    "deep": lambda: deep(100_000),
    "exponential": lambda: doubling(30),
    "wide": lambda: dict.fromkeys(range(limits.MAX_VALUES + 1), 1),
    "long key": lambda: {"k" * (limits.MAX_KEY_CHARACTERS + 1): 1},
    "huge key": lambda: {b"\0" * 100_000_000: 1},
    "long text": lambda: "x" * (limits.MAX_TEXT_CHARACTERS + 1),
    "huge text": lambda: "é://" * 25_000_000,
    "bytes": lambda: bytes(100_000_000),
    "bytearray": lambda: bytearray(100_000_000),
    "long repr": lambda: ValueError("a://b " * 10_000_000),
    "many strings": lambda: ["x"] * 5_000_000,
    "many rows": lambda: [["x"] * 40_000] * 40_000,
    "image": lambda: np.broadcast_to(np.float32(0), (40_000, 40_000, 3)),
    "batch": lambda: np.broadcast_to(np.uint8(0), (4_000, 1_000, 1_000, 3)),
    "numbers": lambda: np.broadcast_to(0.0, (1 << 31,)),
}


@pytest.mark.parametrize("build", PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_value_past_a_limit_is_dropped_quickly_by_name(build):
    result, start = {"bad": build(), "loss": 1}, time.process_time()
    flat, dropped = flatten(result)
    assert time.process_time() - start < 1
    assert (flat.values, [key[:3] for key in dropped]) == ({"loss": 1}, ["bad"])

    causes, start = [], time.process_time()
    config = clean_config(result, Selection(), lambda key, cause: causes.append(key[:10]))
    assert time.process_time() - start < 1
    assert (config["loss"], causes) == (1, ["config/bad"])


def test_too_many_keys_at_the_top_are_refused_together():
    wide, causes = dict.fromkeys(map(str, range(200_000)), 1), []
    start = time.process_time()
    config = clean_config(wide, Selection(), lambda key, cause: causes.append(cause))
    assert time.process_time() - start < 1
    assert len(config) == limits.MAX_VALUES
    assert causes == ["it goes past the limit of 50,000 values, as do 149,999 after it"]


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "long.mp4").open("wb") as file:
        file.truncate(1 << 40)
    _, dropped = flatten({"clip": Video(tmp_path / "long.mp4")})
    assert dropped == {"clip": "bad Video: it is larger than 1 GiB"}
