"""Fit a line with two learning rates, profile both runs, and compare them."""

import json
import random
from pathlib import Path

from ray_trackers.compare import compare, profile

HOME = Path("compare_example")


def train(directory: Path, lr: float, batch_size: int) -> None:
    rng = random.Random(0)
    slope = 0.0
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "config.json").write_text(json.dumps({"lr": lr, "batch_size": batch_size}))
    with profile("train", directory), (directory / "metrics.jsonl").open("w") as log:
        for step in range(1, 201):
            xs = [rng.uniform(-1, 1) for _ in range(batch_size)]
            errors = [slope * x - (3 * x + rng.gauss(0, 0.3)) for x in xs]
            slope -= lr * sum(2 * e * x for e, x in zip(errors, xs, strict=True)) / batch_size
            loss = sum(error**2 for error in errors) / batch_size
            accuracy = sum(abs(error) < 0.5 for error in errors) / batch_size
            print(json.dumps({"step": step, "loss": loss, "accuracy": accuracy}), file=log)


train(HOME / "base", lr=0.015, batch_size=128)
train(HOME / "experimental", lr=0.05, batch_size=512)

comparison = compare(HOME / "base", HOME / "experimental", fail_if_worse=["loss:min:5%"])
print(comparison.render())
(HOME / "report.html").write_text(comparison.render("html"), encoding="utf-8")
print(f"The curves are in {HOME / 'report.html'}")
