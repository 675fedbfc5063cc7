import math

import numpy as np
import pytest

from ray_trackers.training import Progress

GIB = 2**30


def test_a_steady_100_tokens_a_second_reads_100_at_every_step(clock):
    progress = Progress(3, clock=clock)
    for step in (1, 2, 3):
        clock.advance(2)
        assert progress.update(200) == {
            "step": step,
            "percent_done": 100 * step / 3,
            "tokens_per_second": 100,
            "avg_tokens_per_second": 100,
            "eta_seconds": 2 * (3 - step),
        }


def test_the_average_is_all_tokens_over_all_time():
    progress = Progress(10)
    progress.update(100, seconds=1)
    values = progress.update(100, seconds=4)
    assert (values["tokens_per_second"], values["avg_tokens_per_second"]) == (25, 40)
    assert values["eta_seconds"] == 8 * 2.5


@pytest.mark.parametrize("seconds", [0, -1.5])
def test_a_step_time_of_zero_or_less_gives_no_throughput(seconds):
    progress = Progress(4)
    assert progress.update(100, seconds=seconds) == {"step": 1, "percent_done": 25}
    progress.update(100, seconds=1)
    values = progress.update(5000, seconds=seconds)
    assert "tokens_per_second" not in values
    assert (values["avg_tokens_per_second"], values["eta_seconds"]) == (100, 1)


def test_a_step_without_tokens_does_not_lower_the_average():
    progress = Progress(4)
    assert progress.update(seconds=9) == {"step": 1, "percent_done": 25, "eta_seconds": 27}
    assert progress.update(100, seconds=1)["avg_tokens_per_second"] == 100


def test_a_resumed_run_takes_its_pace_from_the_steps_it_timed():
    progress = Progress(1000, start_step=900)
    values = progress.update(steps=10, seconds=20)
    assert values == {"step": 910, "percent_done": 91, "eta_seconds": 180}
    assert progress.step == 910


def test_steps_past_the_end_leave_no_negative_eta():
    values = Progress(2).update(steps=3, seconds=3)
    assert values == {"step": 3, "percent_done": 100, "eta_seconds": 0}


def test_memory_is_in_gib_and_only_when_given():
    progress = Progress(2)
    values = progress.update(allocated_bytes=0, peak_bytes=np.int64(3 * GIB // 2))
    assert (values["allocated_memory_gib"], values["peak_memory_gib"]) == (0, 1.5)
    assert not [key for key in progress.update() if "memory" in key]


def test_the_training_line():
    progress = Progress(100_000)
    assert progress.train_line(11.3) == "step      0/100000   0.0% | loss 11.3000"
    progress.update(1000, seconds=1)
    values = progress.update(25_000, seconds=2, allocated_bytes=12 * GIB, peak_bytes=30.5 * GIB)
    values.clear()
    assert progress.train_line(np.float32(2.5), lr=3e-4) == (
        "step      2/100000   0.0% | loss 2.5000 | lr 3.00e-04 | 12,500 tokens/s"
        " | avg 8,667 tokens/s | memory 12.0 GiB | peak 30.5 GiB | ETA 1d 17:39:57"
    )


def test_a_line_shows_a_small_loss_and_an_unfinished_run_for_what_they_are():
    line = Progress(100_000, start_step=99_999).train_line(2e-6)
    assert line == "step  99999/100000  99.9% | loss 2.000e-06"


def test_the_evaluation_line():
    progress = Progress(10, start_step=5)
    assert progress.eval_line(math.log(20), train_loss=2.5) == (
        "step  5/10  50.0% | perplexity 20.00 | eval loss 2.9957 | train loss 2.5000"
    )
    assert "perplexity 8.00 |" in progress.eval_line(3, perplexity=2**3)


@pytest.mark.parametrize(("loss", "shown"), [(1e4, "inf"), (math.inf, "inf"), (math.nan, "nan")])
def test_a_diverged_run_still_gets_its_lines(loss, shown):
    assert f"perplexity {shown} |" in Progress(10).eval_line(loss, loss)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"tokens": -1}, ValueError, "tokens must not be negative"),
        ({"tokens": "12"}, TypeError, "tokens must be a number, not '12'"),
        ({"seconds": math.nan}, ValueError, "seconds must be finite"),
        ({"steps": 0}, ValueError, "steps must be a whole number of at least 1"),
        ({"peak_bytes": [1, 2]}, TypeError, "peak_bytes must be a number"),
    ],
)
def test_a_bad_update_names_its_cause_and_changes_nothing(clock, arguments, error, message):
    progress = Progress(10, clock=clock)
    clock.advance(1)
    with pytest.raises(error, match=message):
        progress.update(**arguments)
    assert progress.update(100)["tokens_per_second"] == 100
    assert progress.step == 1


@pytest.mark.parametrize("max_steps", [0, -1, 2.5, math.inf])
def test_max_steps_must_be_a_count(max_steps):
    with pytest.raises(ValueError, match="max_steps must be"):
        Progress(max_steps)
