import ast
import configparser
import functools
import graphlib
import re
import sys

import pytest

from tests.support.processes import ROOT, run_python

#: Each folder may import those before it, and no others. A folder's own modules are one part.
ORDER = """
    common  ranking  events.media events  event_files  journal journal.remote
    sinks.shared sinks.api sinks.encoding
    sinks.comet sinks.mlflow sinks.tensorboard sinks.trackio sinks.wandb sinks sinks.testing
    recording  pipeline pipeline.client pipeline.supervisor pipeline.worker
    alerts  channel  runs  tracker  cluster cluster.watching  tune  ray_train  own_calls  training
    readers  pages  compare.model compare.render compare  report  watch
    sync __init__ demo cli __main__
"""
LAYERS = ORDER.split()
PACKAGE = ROOT / "ray_trackers"


def layer_of(name):
    """Return the layer of a dotted name within the package."""
    return max(
        (each for each in LAYERS if f"{name}.".startswith(f"{each}.")), key=len, default=None
    )


@functools.cache
def imports():
    return list(find_imports())


def find_imports():
    for file in PACKAGE.rglob("*.py"):
        layer = layer_of(".".join(file.relative_to(PACKAGE).with_suffix("").parts))
        yield from ((layer, name) for name in names_imported_by(file))


@functools.cache
def names_imported_by(file):
    names = []
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, file
            names += (f"{node.module}.{alias.name}" for alias in node.names)
    return names


def our_imports():
    ours = ((layer, name.partition(".")) for layer, name in imports())
    return {
        (layer, layer_of(rest) or "__init__")
        for layer, (top, _, rest) in ours
        if top == "ray_trackers"
    }


def test_every_folder_has_its_place():
    folders = {".".join(f.parent.relative_to(PACKAGE).parts) for f in PACKAGE.rglob("*.py")}
    assert folders - set(LAYERS) == {""}


def test_imports_point_one_way():
    wrong = {(a, b) for a, b in our_imports() if LAYERS.index(b) > LAYERS.index(a)}
    assert wrong == set()


def files_imported_by_each_file():
    """Every import counts: also one inside a function, or under `TYPE_CHECKING`."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in PACKAGE.rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, file in files.items():
        for name in names_imported_by(file):
            # The name is a module's, or that of something in a module.
            graph[module].update([n for n in (name, name.rpartition(".")[0]) if n in files][:1])
    return graph


def test_no_files_import_each_other_in_a_circle():
    graph = files_imported_by_each_file()
    assert "ray_trackers.events.media.recognition" in graph["ray_trackers.events.flattening"]
    graphlib.TopologicalSorter(graph).prepare()  # Its error lists the files of a circle.


@pytest.mark.parametrize("sink", ["comet", "trackio"])
def test_a_sink_with_an_extra_is_written_with_public_names_alone(sink):
    from ray_trackers.sinks import api, encoding

    public = {f"{module.__name__}.{name}" for module in (api, encoding) for name in module.__all__}
    used = {name for layer, name in imports() if layer == f"sinks.{sink}"}
    for file in (PACKAGE / "sinks" / sink).glob("*.py"):
        text = file.read_text()
        used |= {f"{api.__name__}.{name}" for name in re.findall(r"(?<![\w.])api\.(\w+)", text)}
    ours = {name for name in used if name.startswith("ray_trackers.")}
    assert ours & public
    assert {name for name in ours - public if f".{sink}." not in name} <= {api.__name__}


def test_no_process_imports_the_code_of_another():
    processes = {"pipeline.client", "pipeline.supervisor", "pipeline.worker"}
    assert [(a, b) for a, b in our_imports() if a != b and {a, b} <= processes] == []


def test_sync_does_not_import_compare():
    assert [b for a, b in our_imports() if a == "sync" and b.startswith("compare")] == []


def test_ray_is_imported_by_its_own_folders_alone_and_through_public_modules():
    of_ray = {(layer, name) for layer, name in imports() if re.match(r"ray\b", name)}
    assert {layer.partition(".")[0] for layer, _ in of_ray} <= {
        "cluster",
        "tune",
        "ray_train",
        "own_calls",
        "demo",
    }
    # Train has no public hook for a run's start or end.
    assert not [name for layer, name in of_ray if "._" in name and layer != "ray_train"]


def test_every_library_that_is_imported_is_declared():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    declared = re.findall(r"^\w+", setup["options"]["install_requires"], re.MULTILINE)
    packages = {name.partition(".")[0] for _, name in imports()} - sys.stdlib_module_names
    distributions = {"PIL": "pillow", "bs4": "beautifulsoup4", "yaml": "pyyaml"}
    distributions |= {"google": "protobuf"}
    libraries = {distributions.get(name, name) for name in packages}
    # An extra brings these, or the user does.
    optional = {"apprise", "comet_ml", "httpx2", "trackio"}
    optional |= {"pytest", "optuna", "plotly", "pynvml", "torch", "lightning", "transformers"}
    assert libraries - set(declared) - optional == {"ray_trackers"}


def test_pytest_is_needed_by_the_sink_contract_alone():
    users = [f for f in PACKAGE.rglob("*.py") if re.search(r"(import|from) pytest", f.read_text())]
    assert {file.parent for file in users} == {PACKAGE / "sinks" / "testing"}
    loaded = run_python("import ray_trackers.sinks, sys; print(*sys.modules)").stdout.split()
    assert "pytest" not in loaded


@pytest.mark.parametrize(
    ("script", "absent"),
    [
        ("import ray_trackers.cli", ["ray", "mlflow", "wandb", "numpy", "rich"]),
        ("from ray_trackers import Tracker", ["ray", "mlflow", "wandb", "numpy"]),
        (
            "import ray_trackers as t; t.WandbLoggerCallback('p'); t.MLflowLoggerCallback()",
            ["mlflow", "wandb"],
        ),
        (
            "from ray_trackers.sinks import *; CometSink(); TrackioSink()",
            ["comet_ml", "trackio", "numpy"],
        ),
    ],
)
def test_heavy_libraries_load_only_where_they_are_used(script, absent):
    loaded = run_python(f"{script}; import sys; print(*sys.modules)").stdout.split()
    assert [name for name in absent if name in loaded] == []


def test_no_two_public_classes_share_a_name():
    trees = (ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py"))
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert {name for name in names if names.count(name) > 1 and name[0] != "_"} == set()
