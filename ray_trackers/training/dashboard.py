"""A `Tracker` behind the dashboard logger interface of Coqui's Trainer."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ray_trackers.events.values import Audio, Text

if TYPE_CHECKING:
    from ray_trackers.tracker import Tracker


class DashboardLogger:
    """Pass this to `trainer.Trainer` as `dashboard_logger`, or call it from any loop.

    Methods, arguments and scopes have the names that Coqui gives them, since its Trainer and
    models pass arguments by keyword.
    """

    def __init__(self, tracker: Tracker) -> None:
        if not hasattr(tracker, "log_artifact"):
            raise TypeError(f"DashboardLogger needs a Tracker, not {type(tracker).__name__}")
        self.tracker = tracker
        self._mode: str | None = None

    def add_scalar(self, title: str, value: float, step: int) -> None:
        self.tracker.log({title: value}, step)

    def add_text(self, title: str, text: str, step: int) -> None:
        self.tracker.log({title: Text(text)}, step)

    def add_figure(self, title: str, figure: Any, step: int) -> None:
        """Log a matplotlib or plotly figure. pyplot then forgets it, as with Coqui's default."""
        self.tracker.log({title: figure}, step)
        _release(figure)

    def add_audio(self, title: str, audio: Any, step: int, sample_rate: int) -> None:
        self.tracker.log({title: Audio(audio, sample_rate)}, step)

    def add_artifact(
        self,
        file_or_dir: str | os.PathLike[str],
        name: str,
        artifact_type: str,
        aliases: Sequence[str] | None = None,
    ) -> None:
        self.tracker.log_artifact(file_or_dir, name=name, type=artifact_type, aliases=aliases or ())

    def add_config(self, config: Any) -> None:
        """Add a Coqpit, mapping, dataclass or `argparse.Namespace` to the run's config."""
        self.tracker.update_config(config)

    def add_scalars(self, scope_name: str, scalars: Mapping[str, float], step: int) -> None:
        self._log(scope_name, scalars, step)

    def add_texts(self, scope_name: str, texts: Mapping[str, str], step: int) -> None:
        self._log(scope_name, {key: Text(text) for key, text in texts.items()}, step)

    def add_figures(self, scope_name: str, figures: Mapping[str, Any], step: int) -> None:
        self._log(scope_name, figures, step)
        for figure in figures.values():
            _release(figure)

    def add_audios(
        self, scope_name: str, audios: Mapping[str, Any], step: int, sample_rate: int
    ) -> None:
        self._log(scope_name, {key: Audio(clip, sample_rate) for key, clip in audios.items()}, step)

    def add_artifacts(
        self,
        artifacts: Mapping[str, str | os.PathLike[str]],
        artifact_type: str,
        aliases: Sequence[str] | None = None,
    ) -> None:
        """Log each file or directory in `artifacts` under its key."""
        for name, path in artifacts.items():
            self.add_artifact(path, name, artifact_type, aliases)

    def model_weights(self, model: Any, step: int) -> None:
        self.tracker.log_weights(model, step)

    def train_step_stats(self, step: int, stats: Mapping[str, float]) -> None:
        self._enter("training")
        self.add_scalars("TrainIterStats", stats, step)

    def train_epoch_stats(self, step: int, stats: Mapping[str, float]) -> None:
        self._enter("training")
        self.add_scalars("TrainEpochStats", stats, step)

    def train_figures(self, step: int, figures: Mapping[str, Any]) -> None:
        self._enter("training")
        self.add_figures("TrainFigures", figures, step)

    def train_audios(self, step: int, audios: Mapping[str, Any], sample_rate: int) -> None:
        self._enter("training")
        self.add_audios("TrainAudios", audios, step, sample_rate)

    def eval_stats(self, step: int, stats: Mapping[str, float]) -> None:
        self._enter("evaluation")
        self.add_scalars("EvalStats", stats, step)

    def eval_figures(self, step: int, figures: Mapping[str, Any]) -> None:
        self._enter("evaluation")
        self.add_figures("EvalFigures", figures, step)

    def eval_audios(self, step: int, audios: Mapping[str, Any], sample_rate: int) -> None:
        self._enter("evaluation")
        self.add_audios("EvalAudios", audios, step, sample_rate)

    def test_figures(self, step: int, figures: Mapping[str, Any]) -> None:
        self._enter("test")
        self.add_figures("TestFigures", figures, step)

    def test_audios(self, step: int, audios: Mapping[str, Any], sample_rate: int) -> None:
        self._enter("test")
        self.add_audios("TestAudios", audios, step, sample_rate)

    def flush(self) -> None:
        """Ask for delivery and return at once. Coqui calls this after every step."""
        self.tracker.flush(timeout=0)

    def finish(self) -> None:
        """Close the tracker. Coqui also calls this while it handles Ctrl-C."""
        interrupted = isinstance(sys.exc_info()[1], KeyboardInterrupt)
        self.tracker.close(status="interrupted" if interrupted else "finished")

    def _log(self, scope_name: str, values: Mapping[str, Any], step: int) -> None:
        if values:
            self.tracker.scope(scope_name).log(values, step)

    def _enter(self, mode: str) -> None:
        if mode != self._mode:
            self.tracker.set_tags({"Mode": mode})
            self._mode = mode


def _release(figure: Any) -> None:
    """Models draw new figures each time and count on the logger to close them."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is not None and isinstance(figure, pyplot.Figure):
        pyplot.close(figure)
