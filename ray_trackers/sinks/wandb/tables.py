"""Tables that grow, each as one table in the run's summary.

W&B's own `INCREMENTAL` tables will not do: its UI shows their last 100 parts alone, each part lists
all those before it, and an offline run cannot continue one.
"""

from __future__ import annotations

from typing import Any

import wandb

from ray_trackers.sinks.api import Run
from ray_trackers.sinks.encoding import read_rows
from ray_trackers.sinks.shared.growing_tables import end_of, joined
from ray_trackers.sinks.wandb.media import Converter, new_table


def whole_table(run: Run, key: str, row_count: int, converter: Converter) -> dict[str, Any]:
    """Return a table's first rows by key. Past W&B's limit, it goes on as `<key>-2` and so on."""
    parts = [part for part in run.table_parts(key) if end_of(part) <= row_count]
    columns, rows = joined(
        run, key, parts, lambda part: read_rows(part, lambda cell, _: converter.cell(cell))
    )
    size = wandb.Table.MAX_ARTIFACT_ROWS
    return {
        f"{key}-{number}" if start else key: new_table(columns, rows[start : start + size])
        for number, start in enumerate(range(0, len(rows), size), 1)
    }
