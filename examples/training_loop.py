"""Train a bigram language model on a mix of two data sources, and track it without Ray.

python examples/training_loop.py
tensorboard --logdir runs
"""

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ray_trackers import Image, Tracker
from ray_trackers.training import LogFormatter, Progress, Statistics, Timer, scope_keys

STEPS = 100
EVALUATE_EVERY = 25
BATCH_SIZE = 32
MAX_LENGTH = 24
VOCABULARY = 16
LEARNING_RATE = 20.0
# How often a source strays from counting upwards, which sets how low its loss can go.
NOISE = {"books": 0.05, "web": 0.4}

log = logging.getLogger("example")


class Batch(NamedTuple):
    sources: list[str]
    tokens: np.ndarray
    #: Which of the tokens after the first are real, and not padding.
    mask: np.ndarray


def batches(count: int, seed: int) -> Iterator[Batch]:
    random = np.random.default_rng(seed)
    shape = (BATCH_SIZE, MAX_LENGTH + 1)
    for _ in range(count):
        sources = random.choice(list(NOISE), BATCH_SIZE).tolist()
        strays = random.random(shape) < np.array([[NOISE[source]] for source in sources])
        strides = np.where(strays, random.integers(VOCABULARY, size=shape), 1)
        lengths = random.integers(4, MAX_LENGTH + 1, size=(BATCH_SIZE, 1))
        yield Batch(sources, strides.cumsum(axis=1) % VOCABULARY, np.arange(MAX_LENGTH) < lengths)


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def losses_and_gradient(logits: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's mean loss, and the gradient of the batch's."""
    inputs, targets = batch.tokens[:, :-1], batch.tokens[:, 1:]
    chances = softmax(logits)
    losses = -(np.log(chances[inputs, targets]) * batch.mask).sum(axis=1) / batch.mask.sum(axis=1)
    pairs = np.zeros_like(logits)
    np.add.at(pairs, (inputs[batch.mask], targets[batch.mask]), 1)
    return losses, (chances * pairs.sum(axis=1, keepdims=True) - pairs) / pairs.sum()


def train(run: Tracker) -> np.ndarray:
    logits = np.zeros((VOCABULARY, VOCABULARY))
    held_out = next(batches(1, seed=1))
    progress, statistics = Progress(STEPS), Statistics(NOISE)
    reading, computing = Timer(), Timer()

    for batch in reading.iterate(batches(STEPS, seed=0)):
        lr = LEARNING_RATE * (1 - progress.step / STEPS)
        with computing:
            losses, gradient = losses_and_gradient(logits, batch)
            logits -= lr * gradient

        counters = {"tokens": batch.mask.sum(axis=1), "padding_tokens": (~batch.mask).sum(axis=1)}
        statistics.record({"loss": losses}, batch.sources, counters)
        data_seconds = reading.lap()
        step_seconds = data_seconds + computing.lap()
        report = statistics.report(lr=lr, step_seconds=step_seconds, data_seconds=data_seconds)
        report |= progress.update(report["tokens/total"], seconds=step_seconds)
        run.scope("train").log(report, step=progress.step)

        if progress.step % EVALUATE_EVERY == 0:
            eval_loss = losses_and_gradient(logits, held_out)[0].mean()
            results = {"eval_loss": eval_loss, "eval_transitions": Image(softmax(logits))}
            run.log(scope_keys(results), step=progress.step)
            log.info(progress.train_line(report["loss/total"], lr))
            log.info(progress.eval_line(eval_loss, report["loss/total"]))

    for source, means in statistics.means(whole_run=True).items():
        log.info("Mean loss of %s over the run: %.3f", source, means["loss"])
    return logits


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])

    # A directory that was used before would continue its run.
    directory = Path("runs", time.strftime("bigram-%Y%m%d-%H%M%S"))
    config = {"steps": STEPS, "batch_size": BATCH_SIZE, "lr": LEARNING_RATE, "noise": NOISE}
    with Tracker(directory, config=config) as run:
        np.save(directory / "bigram.npy", train(run))
        run.log_artifact(directory / "bigram.npy", name="bigram", type="model", aliases=["final"])
    log.info("The run is in %s", directory)


if __name__ == "__main__":
    main()
