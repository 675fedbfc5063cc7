"""What training loops otherwise write for themselves. None of it imports torch, absl or Ray."""

from ray_trackers.training.dashboard import DashboardLogger
from ray_trackers.training.formatter import LogFormatter
from ray_trackers.training.keys import scope_keys
from ray_trackers.training.progress import Progress
from ray_trackers.training.statistics import Statistics
from ray_trackers.training.timer import Timer

__all__ = ["DashboardLogger", "LogFormatter", "Progress", "Statistics", "Timer", "scope_keys"]
