"""Real sinks that meet trouble on cue."""

import json
import os
import signal
from pathlib import Path

from ray_trackers.sinks import BadValueError, FatalError, Result, TransientError


def troubled(tracker, plan_file, plan):
    """Return the tracker's own sink, which acts out `plan`: what to do at each nth chance.

    There is a chance before and after each write, before the cursor is saved, and after closing.
    The count is kept in `plan_file`, because it must outlive the process.
    """
    Path(plan_file).write_text(json.dumps({"chances": 0, "acted": 0}))

    def chance():
        state = json.loads(Path(plan_file).read_text())
        action = plan.get(state["chances"])
        state = {"chances": state["chances"] + 1, "acted": state["acted"] + bool(action)}
        Path(plan_file).write_text(json.dumps(state))
        if action == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif action:
            raise {"transient": TransientError, "fatal": FatalError, "odd": KeyError}[action](
                action
            )

    class Troubled(type(tracker.sink())):
        def write(self, batch):
            chance()
            if any(isinstance(record, Result) and "poison" in record.values for record in batch):
                raise BadValueError("it is poison", "poison")
            super().write(batch)
            chance()

        def confirmed(self):
            number = super().confirmed()
            chance()
            return number

        def close(self, status):
            super().close(status)
            chance()

    return tracker.sink(Troubled)


def times_acted(plan_file):
    return json.loads(Path(plan_file).read_text())["acted"]
