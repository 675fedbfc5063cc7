"""A console format that tells the processes of a distributed job apart."""

from __future__ import annotations

import logging
import socket
from datetime import datetime, timezone

from ray_trackers.common.rank import current_rank


class LogFormatter(logging.Formatter):
    """Put level, time, host, rank and `file:line` before each message of `logging` or absl.

    `INFO 2026-03-01 14:05:09.120+01:00 node-3 rank 2 train.py:88] Saved a checkpoint`
    """

    def __init__(self) -> None:
        super().__init__()
        self._host = socket.gethostname()

    def formatMessage(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, timezone.utc).astimezone()
        # The rank is read each time: logging is usually set up before the process group is.
        return (
            f"{record.levelname} {moment.isoformat(' ', 'milliseconds')} {self._host} "
            f"rank {current_rank()} {record.filename}:{record.lineno}] {record.message}"
        )
