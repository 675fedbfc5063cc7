"""The options that all callbacks share, once they are checked."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ray_trackers.common import limits


@dataclass
class Settings:
    """It is pickled with the callback, so a new field needs a plain default."""

    includes: list[str] = field(default_factory=list)
    excludes: list[str] = field(default_factory=list)
    log_config: bool = False
    step_key: str | None = None
    goals: dict[str, str] = field(default_factory=dict)
    upload_checkpoints: str | None = None
    upload_timeout: float = limits.UPLOAD_TIMEOUT_SECONDS
    max_processes: int = limits.MAX_PROCESSES
    capture_output: bool = False
    system_metrics: bool = False
    register_model: str | None = None

    def with_objective(self, objective: tuple[str, str] | None) -> Settings:
        """Take Tune's metric and mode for the goal, if the best checkpoint needs one."""
        if self.upload_checkpoints != "best" or self.goals:
            return self
        if objective is None:
            raise ValueError(
                "upload_checkpoints='best' needs goals, such as goals={'loss': 'min'}, "
                "or a metric and a mode in TuneConfig or tune.run"
            )
        return replace(self, goals=dict([objective]))
