"""How far a run has come, how fast it goes, and when it will end."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import SupportsFloat

from ray_trackers.training._numbers import as_amount, as_count, as_finite, as_number

_GIB = 2**30


class Progress:
    """Follow a run of `max_steps` steps, of which `start_step` were done before a resume."""

    def __init__(
        self,
        max_steps: int,
        *,
        start_step: int = 0,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._max_steps = as_count(max_steps, "max_steps", least=1)
        self._step = as_count(start_step, "start_step")
        self._clock = clock
        self._updated_at = clock()
        self._steps = _Rate()
        self._tokens = _Rate()
        self._latest: dict[str, float] = {}

    @property
    def step(self) -> int:
        """How many steps are done."""
        return self._step

    def update(
        self,
        tokens: SupportsFloat | None = None,
        *,
        steps: int = 1,
        seconds: SupportsFloat | None = None,
        allocated_bytes: SupportsFloat | None = None,
        peak_bytes: SupportsFloat | None = None,
    ) -> dict[str, float]:
        """Count `steps` more steps, which took `tokens` and `seconds`, and return values to log.

        `seconds` defaults to the time since the last update. If it is zero or less, these steps
        give no throughput and stay out of the averages. A value that is not known is left out.
        """
        now = self._clock()
        steps = as_count(steps, "steps", least=1)
        seconds = now - self._updated_at if seconds is None else as_finite(seconds, "seconds")
        tokens = None if tokens is None else as_amount(tokens, "tokens")
        memory: dict[str, float] = {}
        if allocated_bytes is not None:
            memory["allocated_memory_gib"] = as_amount(allocated_bytes, "allocated_bytes") / _GIB
        if peak_bytes is not None:
            memory["peak_memory_gib"] = as_amount(peak_bytes, "peak_bytes") / _GIB

        self._updated_at = now
        self._step += steps
        values: dict[str, float] = {"step": self._step, "percent_done": self._percent_done()}
        if seconds > 0:
            self._steps.add(steps, seconds)
            if tokens is not None:
                self._tokens.add(tokens, seconds)
                values["tokens_per_second"] = tokens / seconds
        if self._tokens.seconds:
            values["avg_tokens_per_second"] = self._tokens.per_second()
        if self._steps.seconds:
            values["eta_seconds"] = max(self._max_steps - self._step, 0) / self._steps.per_second()
        self._latest = values | memory
        return dict(self._latest)

    def train_line(self, loss: SupportsFloat, lr: SupportsFloat | None = None) -> str:
        """Return a console line with the loss, the learning rate and the last update's values."""
        latest = self._latest
        parts = [self._position(), f"loss {_loss(loss, 'loss')}"]
        if lr is not None:
            parts.append(f"lr {as_number(lr, 'lr'):.2e}")
        if "tokens_per_second" in latest:
            parts.append(f"{_amount(latest['tokens_per_second'])} tokens/s")
        if "avg_tokens_per_second" in latest:
            parts.append(f"avg {_amount(latest['avg_tokens_per_second'])} tokens/s")
        if "allocated_memory_gib" in latest:
            parts.append(f"memory {latest['allocated_memory_gib']:.1f} GiB")
        if "peak_memory_gib" in latest:
            parts.append(f"peak {latest['peak_memory_gib']:.1f} GiB")
        if "eta_seconds" in latest:
            parts.append(f"ETA {_duration(latest['eta_seconds'])}")
        return " | ".join(parts)

    def eval_line(
        self,
        eval_loss: SupportsFloat,
        train_loss: SupportsFloat | None = None,
        *,
        perplexity: SupportsFloat | None = None,
    ) -> str:
        """Return a console line for an evaluation. `perplexity` defaults to `exp(eval_loss)`."""
        if perplexity is None:
            try:
                perplexity = math.exp(as_number(eval_loss, "eval_loss"))
            except OverflowError:  # A diverged run must still print its line.
                perplexity = math.inf
        parts = [
            self._position(),
            f"perplexity {_amount(as_number(perplexity, 'perplexity'))}",
            f"eval loss {_loss(eval_loss, 'eval_loss')}",
        ]
        if train_loss is not None:
            parts.append(f"train loss {_loss(train_loss, 'train_loss')}")
        return " | ".join(parts)

    def _percent_done(self) -> float:
        return 100 * min(self._step, self._max_steps) / self._max_steps

    def _position(self) -> str:
        width = len(str(self._max_steps))
        # Rounded down, so that only a finished run shows 100.0%.
        tenths = 1000 * min(self._step, self._max_steps) // self._max_steps
        return f"step {self._step:>{width}}/{self._max_steps} {tenths / 10:5.1f}%"


class _Rate:
    """An amount over the time that it took, so that a slow step weighs more than a fast one."""

    def __init__(self) -> None:
        self.amount = 0.0
        self.seconds = 0.0

    def add(self, amount: float, seconds: float) -> None:
        self.amount += amount
        self.seconds += seconds

    def per_second(self) -> float:
        return self.amount / self.seconds


def _loss(value: SupportsFloat, what: str) -> str:
    number = as_number(value, what)
    return f"{number:.4f}" if number == 0 or 1e-2 <= abs(number) < 1e5 else f"{number:.3e}"


def _amount(number: float) -> str:
    if number < 100:
        return f"{number:.2f}"
    return f"{number:,.0f}" if number < 1e9 else f"{number:.2e}"


def _duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    clock = f"{hour}:{minute:02}:{second:02}"
    return f"{days}d {clock}" if days else clock
