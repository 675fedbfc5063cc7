"""Each recipe runs on the plain SDK and through us, and both are read back and compared.

What landed is a dict of facts, by their kind and key. A difference turns the SDK's facts into ours.
"""

import json
import re
import uuid
from collections import Counter, defaultdict

import pytest

from tests.own_calls.twice import recipes_of
from tests.support import trackers
from tests.support.processes import ROOT, run_file
from tests.support.wandb_standin import WandbStandIn

pytestmark = pytest.mark.slow

CASES = [(sdk, name) for sdk in ("mlflow", "wandb") for name in recipes_of(sdk)]
#: Facts of the machine and the sink, and files that hold times or ids.
NOT_THE_RECIPES = re.compile(
    r"mlflow\.(user|source\.|parentRunId|autologging|loggedArtifacts)|ray_trackers|^_|^(global_)?step$"
    r"|wandb-\w+\.json|config\.yaml|requirements\.txt|output\.log|^media/"
)
#: All that we say in a recipe. Each warning is given once in a process.
WARNINGS = {
    ("mlflow", "accelerate"): ["experiment_name"],
    ("mlflow", "own_timestamp"): ["timestamp"],
    ("wandb", "files"): ["run.dir"],
    ("wandb", "folds"): ["name"],
}


def mlflow_facts(store, experiment):
    """Return each run's facts, by the names of its parents and itself, in the order of starting."""
    store.experiment = experiment
    runs = {run.raw.info.run_id: run for run in store.runs()}

    def path(run):
        parent = runs.get(run.tags.get("mlflow.parentRunId"))
        is_unnamed = re.fullmatch(r"[a-z]+-[a-z]+-\d+|.*-ours", run.name)
        return (path(parent) if parent else "") + ("" if is_unnamed else f"{run.name}/")

    found = []
    for run in sorted(runs.values(), key=lambda run: run.raw.info.start_time):
        facts = {("series", key): sorted(points) for key, points in run.series.items()}
        facts |= {("old", key): True for key, times in run.times.items() if min(times) < 1e9}
        facts |= {("config", key): text for key, text in run.config.items()}
        facts |= {("tag", key): text for key, text in run.tags.items() if "runName" not in key}
        for name, data in trackers.files_in(run.raw.info.artifact_uri).items():
            is_varying = name.endswith((".html", "cv_results.csv"))
            facts["file", name] = is_varying or (json.loads(data) if ".json" in name else data)
        found.append((path(run), facts | ({("failed", ""): 1} if run.status == "failed" else {})))
    return found


def wandb_facts(runs):
    found = []
    for run in runs:
        facts = defaultdict(list)
        for row in run.history:
            step = row.get("step", _global_step(row))
            for key, value in row.items():
                facts["series", key].append((step, shown(value, run)))
        facts |= {("config", key): value for key, value in run.config.items()}
        facts |= {("summary", key): shown(value, run) for key, value in run.summary.items()}
        own = run.raw_config["_wandb"]["value"]
        facts |= {
            ("chart", k): v for kind in ("viz", "visualize") for k, v in own.get(kind, {}).items()
        }
        facts |= {("file", name): data for name, data in run.files.items()}
        for each in run.artifacts:
            if each.type == "files":
                facts |= {("saved", name): data for name, data in each.files.items()}
            elif each.type not in ("run_table", "wandb-history", "wandb-events"):
                files = sorted(each.files.values())
                facts["artifact", each.name] = each.type, sorted(each.aliases), each.metadata, files
        named = re.compile(r"\w+(?=_model\.json)")  # XGBoost's model has the run's id.
        facts = {(kind, named.sub("id", key)): fact for (kind, key), fact in facts.items()}
        found.append((f"{run.name}/" if run.name.startswith("fold") else "", facts))
    return found


def _global_step(row):
    return next((row[key] for key in row if key.endswith("global_step")), row["_step"])


def shown(value, run):
    """Return a value as W&B shows it, without the places of its files."""
    if not (isinstance(value, dict) and "_type" in value):
        return value
    if value["_type"] == "table-file":
        return json.loads(run.files[value["path"]])
    return {k: v for k, v in value.items() if k in ("_type", "caption", "width", "values", "bins")}


def named_runs(runs, sdk):
    merged, taken = {}, Counter()
    for number, (path, facts) in enumerate(runs):
        taken[path] += 1
        path = f"{path[:-1]}-{taken[path]}/" if taken[path] > 1 else path
        start = "" if (sdk, number) == ("wandb", 0) else path
        if facts.get(("failed", "")):
            facts = {k: v for k, v in facts.items() if k[0] != "failed"}
            facts["tag", "status"] = "FAILED"
        merged |= {(kind, start + key): fact for (kind, key), fact in facts.items()}
    return merged


def nested_keys(facts, recipe):
    def flat(key, value):
        if not isinstance(value, dict):
            return {key: value}
        return {k: v for name in value for k, v in flat(f"{key}/{name}", value[name]).items()}

    changed = {}
    for (kind, key), fact in facts.items():
        if kind == "series" and recipe == "nested_values":
            [(step, value)] = fact
            changed |= {
                (kind, k.replace(".", "/")): [(step, v)] for k, v in flat(key, value).items()
            }
        elif kind == "config" or (kind, recipe) == ("summary", "nested_values"):
            changed |= {(kind, k): v for k, v in flat(key, fact).items()}
        else:
            changed[kind, key] = fact
    return changed


def steps(facts, recipe):
    every_value = {("series", "a"): [(5, 1), (5, 2), (3, 3), (6, 4)]}
    return facts | every_value if recipe == "steps_that_go_back" else facts


def times(facts, recipe):
    return {name: fact for name, fact in facts.items() if name[0] != "old"}


def run_files(facts, recipe):
    if recipe not in ("files", "xgboost_callback"):
        return facts
    if recipe == "files":  # Newer releases of wandb leave it in the directory.
        facts = facts | {("file", "in_dir.txt"): b"in the directory"}
    in_artifacts = {key for kind, key in facts if kind == "artifact"}
    return {
        ("saved" if kind == "file" else kind, key): fact
        for (kind, key), fact in facts.items()
        if not (kind == "file" and key in in_artifacts)
    }


def event_files(facts, recipe):
    return {n: f for n, f in facts.items() if not re.search(r"/global_step$|tfevents", n[1])}


#: By their names in docs/own-calls.md. `named_runs` comes first, as it makes one run of several.
DIFFERENCES = {
    "Nested keys": nested_keys,
    "Steps": steps,
    "Times": times,
    "Run files": run_files,
    "Event files": event_files,
}


@pytest.fixture(scope="module")
def landed(tmp_path_factory, mlflow_store):
    """By SDK and recipe, and then by "plain" or "ours": the outcome, with the runs' facts."""
    prefix, store, found = uuid.uuid4().hex[:8], trackers.MLflow(mlflow_store), {}
    with WandbStandIn(trackers.WANDB_KEY) as server:
        for sdk, uri in (("mlflow", mlflow_store), ("wandb", server.url)):
            root = tmp_path_factory.mktemp(sdk)
            run_file("-m", "tests.own_calls.twice", sdk, uri, prefix, cwd=root, timeout=280)
            outcomes = json.loads((root / "outcomes.json").read_text())
            found |= {(sdk, name): outcome for name, outcome in outcomes.items()}
    for (sdk, name), sides in found.items():
        for side, outcome in sides.items():
            label = f"{prefix}-{name}-{side}"
            names = ["fold0", "fold1", "fold2"] if (name, side) == ("folds", "plain") else [label]
            in_wandb = [run for run in server.runs.values() if run.name in names]
            runs = mlflow_facts(store, label) if sdk == "mlflow" else wandb_facts(in_wandb)
            outcome["runs"] = [
                (path, {n: fact for n, fact in facts.items() if not NOT_THE_RECIPES.search(n[1])})
                for path, facts in runs
            ]
    return found


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("sdk", "recipe"), CASES)
def test_a_recipe_gives_what_the_sdk_gives(landed, sdk, recipe):
    if missing := getattr(recipes_of(sdk)[recipe], "missing", None):
        pytest.skip(f"needs {missing}")
    plain, ours = landed[sdk, recipe]["plain"], landed[sdk, recipe]["ours"]
    for side in (plain, ours):
        assert "error" not in side, side["error"]
    expected = named_runs(plain["runs"], sdk)
    for difference in DIFFERENCES.values():
        expected = difference(expected, recipe)
    [(_, facts)] = ours["runs"]
    assert expected
    assert facts == expected
    assert ours["read"] == plain["read"]
    wanted = WARNINGS.get((sdk, recipe), [])
    assert len(ours["said"]) == len(wanted), ours["said"]
    assert all(word in text for word, text in zip(wanted, ours["said"], strict=True))


@pytest.mark.timeout(600)
def test_the_docs_list_the_differences_and_each_of_them_is_real(landed):
    section = (ROOT / "docs/own-calls.md").read_text().split("## Differences")[1].split("\n## ")[0]
    assert re.findall(r"(?m)^\| \*\*(.+?)\*\*", section) == ["Named runs", *DIFFERENCES]
    plain = [(name, named_runs(s["plain"]["runs"], sdk)) for (sdk, name), s in landed.items()]
    for title, difference in DIFFERENCES.items():
        assert any(difference(facts, name) != facts for name, facts in plain), title
