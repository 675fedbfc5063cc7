"""Metrics of training on a mix of data sources, over a step, the run and all ranks."""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

from ray_trackers.common.rank import current_rank
from ray_trackers.training._gather import Fabric, Gather, Message, choose_gather
from ray_trackers.training._numbers import as_finite, as_number, as_numbers
from ray_trackers.training._tally import Mean, SourceTally, Tally

_TOTAL = "total"
_STATE_VERSION = 1
# The report's own keys start with these.
_RESERVED_NAMES = ("samples", "run", "non_finite")


class Statistics:
    """Means, sample counts and counters for each of `sources`, and for their `total`.

    A step is whatever was recorded since the last `report`, which merges the ranks' steps into
    the run. It does so through `gather`: a Lightning Fabric, or a function that takes this
    rank's message (a dict of plain data) and returns the list of every rank's. The default is
    torch.distributed if that is initialised by then, and otherwise this process alone.
    """

    def __init__(self, sources: Iterable[str], *, gather: Gather | Fabric | None = None) -> None:
        named = dict.fromkeys(_source_names(sources))
        named.pop(_TOTAL, None)
        self._sources = (*named, _TOTAL)
        self._gather = choose_gather(gather)
        self._step = self._empty()  # Of this rank.
        self._run = self._empty()  # Of all ranks, up to the last report.

    @property
    def sources(self) -> tuple[str, ...]:
        """The sources in the order given, then `total`."""
        return self._sources

    def record(
        self,
        metrics: Mapping[str, Any],
        sources: Iterable[str],
        stats_to_sum: Mapping[str, Any] | None = None,
    ) -> None:
        """Add a batch, whose `sources` name one source for each sample.

        A metric is the batch's mean, which then stands for each sample, or a sequence with one
        value for each sample. A counter in `stats_to_sum` is the batch's sum, which adds to
        `total` only, or such a sequence. Bad input raises before anything changes.
        """
        sources = _source_names(sources)
        samples = Counter(sources)
        if unknown := [source for source in samples if source not in self._sources]:
            raise ValueError(f"Unknown source {unknown[0]!r}. The sources are {self._sources}.")
        means = _values(metrics, "metrics", len(sources))
        counters = _values(
            {} if stats_to_sum is None else stats_to_sum, "stats_to_sum", len(sources)
        )
        if not sources and any(value != [] for value in means.values()):
            raise ValueError("sources is empty, so the metrics belong to no sample.")
        _check_kinds([self._run[_TOTAL], self._step[_TOTAL]], means, counters)

        batch = Tally()
        for source, count in samples.items():
            batch.of(source).samples = count
        for name, value in means.items():
            if isinstance(value, list):
                for source, each in zip(sources, value, strict=True):
                    batch.of(source).add_metric(name, Mean.of(each, 1))
            else:
                for source, count in samples.items():
                    batch.of(source).add_metric(name, Mean.of(value, count))
        for name, value in counters.items():
            shares = (
                zip(sources, value, strict=True) if isinstance(value, list) else [(_TOTAL, value)]
            )
            for source, amount in shares:
                batch.of(source).add_counter(name, as_finite(amount, f"stats_to_sum[{name!r}]"))

        for source, tally in batch.items():
            # For a sample of no particular source, the two keys are one and it counts once.
            self._step.add(Tally({source: tally, _TOTAL: tally}))

    def means(self, *, whole_run: bool = False) -> dict[str, dict[str, float]]:
        """Return `{source: {metric: mean}}`, each over the samples that reported that metric.

        A NaN or infinite value makes the step's mean NaN. The run's mean leaves it out, or one
        overflow would hide the rest of the run.
        """
        average = Mean.of_finite if whole_run else Mean.of_all
        return {
            source: {name: average(mean) for name, mean in tally.metrics.items()}
            for source, tally in self._so_far(whole_run).items()
        }

    def samples(self, *, whole_run: bool = False) -> dict[str, int]:
        """Return `{source: number of samples}`."""
        return {source: tally.samples for source, tally in self._so_far(whole_run).items()}

    def counters(self, *, whole_run: bool = False) -> dict[str, dict[str, float]]:
        """Return `{source: {counter: sum}}`."""
        return {source: tally.counters for source, tally in self._so_far(whole_run).items()}

    def report(
        self,
        *,
        epoch: SupportsFloat | None = None,
        lr: SupportsFloat | None = None,
        step_seconds: SupportsFloat | None = None,
        data_seconds: SupportsFloat | None = None,
    ) -> dict[str, float]:
        """End the step, and return the values of all ranks together, flat and ready to log.

        This is a collective: call it on every rank. The times are the slowest rank's.
        """
        values = _given(as_number, epoch=epoch, lr=lr)
        times = _given(as_finite, step_seconds=step_seconds, data_seconds=data_seconds)

        step = self._empty()
        for tally, their_times in self._exchange({"step": self._step.as_dict(), "times": times}):
            step.add(tally)
            for name, seconds in their_times.items():
                values[name] = max(seconds, values.get(name, seconds))
        _check_kinds([self._run[_TOTAL], step[_TOTAL]])
        self._run.add(step)
        self._step = self._empty()

        return {
            **values,
            **_rates(step[_TOTAL], values.get("step_seconds", 0)),
            **_flatten(step, Mean.of_all),
            **{f"run/{key}": value for key, value in _flatten(self._run, Mean.of_finite).items()},
        }

    def as_dict(self) -> dict[str, Any]:
        """Return the state for a checkpoint, as plain data. Every later release will read it."""
        return {
            "version": _STATE_VERSION,
            "sources": list(self._sources),
            "run": self._run.as_dict(),
            "rank": current_rank(),
            "step": self._step.as_dict(),
        }

    @classmethod
    def from_dict(
        cls,
        state: Mapping[str, Any],
        *,
        sources: Iterable[str] = (),
        gather: Gather | Fabric | None = None,
    ) -> Statistics:
        """Continue from `as_dict`, on any number of ranks, with `sources` added to the mix."""
        version = state.get("version") if isinstance(state, Mapping) else None
        if not isinstance(version, int):
            raise ValueError(f"This is not from Statistics.as_dict(): {reprlib.repr(state)}")
        if version > _STATE_VERSION:
            raise ValueError(
                f"This Statistics state has version {version}, and this release reads up to "
                f"version {_STATE_VERSION}. Upgrade ray_trackers to load it."
            )
        try:
            saved_sources, saved_by = _source_names(state["sources"]), state["rank"]
            run, step = Tally.from_dict(state["run"]), Tally.from_dict(state["step"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"This Statistics state is damaged: {error!r}") from error

        statistics = cls([*saved_sources, *_source_names(sources)], gather=gather)
        statistics._run.add(run)
        # All ranks usually load one rank's state, whose unreported samples must count only once.
        if saved_by == current_rank():
            statistics._step.add(step)
        return statistics

    def _empty(self) -> Tally:
        return Tally({source: SourceTally() for source in self._sources})

    def _so_far(self, whole_run: bool) -> Tally:
        tally = self._empty()
        if whole_run:
            tally.add(self._run)
        tally.add(self._step)
        return tally

    def _exchange(self, message: Message) -> list[tuple[Tally, dict[str, float]]]:
        messages = self._gather(message)
        try:
            if not isinstance(messages, Sequence) or not messages:
                raise TypeError("there are no messages")
            return [(Tally.from_dict(each["step"]), dict(each["times"])) for each in messages]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise TypeError(
                f"gather must return a list of every rank's message, not {reprlib.repr(messages)}"
            ) from error


def _source_names(sources: Iterable[str]) -> list[str]:
    if isinstance(sources, str) or not isinstance(sources, Iterable):
        raise TypeError(f"sources must be a list of names, not {sources!r}")
    names = list(sources)
    for name in names:
        if not isinstance(name, str) or not name:
            raise TypeError(f"A source must be a non-empty string, not {name!r}")
    return list(map(str, names))  # numpy's strings are not plain data.


def _values(given: Mapping[str, Any], what: str, samples: int) -> dict[str, float | list[float]]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must map names to numbers, not be {reprlib.repr(given)}")
    values = {}
    for name, value in given.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"A name in {what} must be a non-empty string, not {name!r}")
        if name.partition("/")[0] in _RESERVED_NAMES:
            raise ValueError(f"{what}[{name!r}] needs another name: the report uses this one.")
        numbers = as_numbers(value, f"{what}[{name!r}]")
        if isinstance(numbers, list) and len(numbers) != samples:
            if len(numbers) != 1:
                raise ValueError(
                    f"{what}[{name!r}] has {len(numbers)} values for {samples} samples."
                )
            numbers = numbers[0]  # A tensor of shape (1,).
        values[str(name)] = numbers
    return values


def _check_kinds(
    tallies: list[SourceTally], metrics: Iterable[str] = (), counters: Iterable[str] = ()
) -> None:
    """Refuse a name that is both averaged and summed: the report has one key for it."""
    averaged = set(metrics).union(*(tally.metrics for tally in tallies))
    summed = set(counters).union(*(tally.counters for tally in tallies))
    if both := averaged & summed:
        raise ValueError(f"{min(both)!r} cannot be in both metrics and stats_to_sum.")


def _given(convert: Callable[[Any, str], float], **values: object) -> dict[str, float]:
    return {name: convert(value, name) for name, value in values.items() if value is not None}


def _rates(total: SourceTally, seconds: float) -> dict[str, float]:
    rates = {}
    tokens, padding = total.counters.get("tokens"), total.counters.get("padding_tokens")
    if seconds > 0:
        rates["samples_per_second"] = total.samples / seconds
        if tokens is not None:
            rates["tokens_per_second"] = tokens / seconds
    if tokens is not None and padding is not None and tokens + padding > 0:
        rates["padding_ratio"] = padding / (tokens + padding)
    return rates


def _flatten(tally: Tally, average: Callable[[Mean], float]) -> dict[str, float]:
    values: dict[str, float] = {}
    for source, of_source in tally.items():
        values[f"samples/{source}"] = of_source.samples
        for name, mean in of_source.metrics.items():
            values[f"{name}/{source}"] = average(mean)
            if mean.non_finite:
                values[f"non_finite/{name}/{source}"] = mean.non_finite
        for name, amount in of_source.counters.items():
            values[f"{name}/{source}"] = amount
    return values
