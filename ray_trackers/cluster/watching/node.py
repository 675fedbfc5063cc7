"""What runs on a watched process's node. Each question holds all state, so it may be restarted.

This module is pickled by value with the four that it imports, and must import no others of ours.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import Any

import psutil
import ray

from ray_trackers.cluster.watching.gpus import start_nvml
from ray_trackers.cluster.watching.logs import (
    current_turn,
    find_logs,
    flush_native_lines,
    note_turns,
    read,
    turns,
)
from ray_trackers.cluster.watching.rotation import end_of
from ray_trackers.cluster.watching.usage import measure

Fields = dict[str, Any]


def introduce(actor: Any, with_output: bool, secret_variables: list[str]) -> Fields:
    """Run in the watched actor, and say where it is. An error here would not fail its trial."""
    context, process = ray.get_runtime_context(), _describe(os.getpid())
    if with_output:
        flush_native_lines()
        process["secrets"] = [os.environ.get(name) for name in secret_variables]
    if process["logs"] and hasattr(actor, "reset_config"):
        note_turns(actor, process["logs"])
    # In a placement group the resource has a longer name.
    resources = context.get_assigned_resources()
    if any(name.partition("_group_")[0] == "GPU" and n >= 1 for name, n in resources.items()):
        process["gpus"] = [str(each) for each in context.get_accelerator_ids()["GPU"]]
    return process | {"node": context.get_node_id()}


class Node:
    _nvml: Any = None

    def look(self, questions: list[Fields]) -> list[Fields]:
        """Answer for each process. What goes wrong for one is its `error`."""
        answers: list[Fields] = []
        measured: dict[int, Fields] = {}  # Two callbacks ask about the same processes.

        def usage_of(process: Fields) -> Fields:
            pid = process["pid"]
            if self._nvml is None:
                self._nvml = start_nvml()
            if pid not in measured:
                measured[pid] = measure(pid, process["gpus"], self._nvml, process.get("sharing"))
            return measured[pid]

        for question in questions:
            try:
                answers.append(_answer(question, usage_of))
            except Exception as error:
                answers.append({"error": f"{type(error).__name__}: {error}"})
        return answers


def _describe(pid: int) -> Fields:
    logs = find_logs(pid)
    turn, marks = current_turn(logs) if logs else (0, [])
    return {"pid": pid, "logs": logs, "turn": turn, "marks": marks, "gpus": []}


def _answer(question: Fields, usage_of: Callable[[Fields], Fields]) -> Fields:
    process = question["process"]
    if "logs" not in process:
        process = process | _describe(process["pid"])
    pid, logs = process["pid"], process["logs"]
    answer: Fields = {"process": process, "output": [], "usage": None}
    # In this order: whatever is measured or sized before a turn is seen to go on, belongs to it.
    is_over = not _is_alive(pid)
    if question["usage"] and not is_over:
        with contextlib.suppress(psutil.NoSuchProcess):
            answer["usage"] = usage_of(process)
            process["sharing"] = answer["usage"]["sharing"]
    ends = [end_of(log) for log in logs]
    if later := logs and turns(logs)[process["turn"] :]:
        is_over, ends, answer["usage"] = True, later[0], None
    if question["output"]:
        manner = {"is_last": is_over or question["is_last"], "only_end": question["only_end"]}
        for log, start, end in zip(logs, process["marks"], ends, strict=True):
            answer["output"].append(read(log, start, end, **manner))
    return answer | {"is_over": is_over}


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
