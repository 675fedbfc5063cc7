"""A network with one hidden layer that learns to tell three spirals apart."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Labels = NDArray[np.int64]

_CLASSES = 3
_COLOURS = np.array([[0.90, 0.38, 0.00], [0.00, 0.45, 0.70], [0.00, 0.62, 0.45]])


def spirals(count: int, seed: int) -> tuple[Floats, Labels]:
    random = np.random.default_rng(seed)
    labels = random.integers(_CLASSES, size=count)
    radius = random.uniform(0.05, 1.0, count)
    angle = 2 * np.pi * labels / _CLASSES + 5 * radius + random.normal(0, 0.2, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), labels


class Network:
    def __init__(self, width: int) -> None:
        random = np.random.default_rng(0)
        self.weights: dict[str, Floats] = {
            "hidden": random.normal(0, 2.0, (2, width)),
            "hidden_bias": random.normal(0, 1.0, width),
            "output": random.normal(0, 0.1, (width, _CLASSES)),
        }

    def evaluate(self, points: Floats, labels: Labels) -> dict[str, float]:
        _, odds = self._forward(points)
        return {
            "loss": float(-np.log(odds[np.arange(len(labels)), labels] + 1e-12).mean()),
            "accuracy": float((odds.argmax(axis=1) == labels).mean()),
        }

    def descend(self, points: Floats, labels: Labels, learning_rate: float) -> None:
        hidden, odds = self._forward(points)
        error = (odds - np.eye(_CLASSES)[labels]) / len(labels)
        hidden_error = error @ self.weights["output"].T * (1 - hidden**2)
        self.weights["output"] -= learning_rate * hidden.T @ error
        self.weights["hidden"] -= learning_rate * points.T @ hidden_error
        self.weights["hidden_bias"] -= learning_rate * hidden_error.sum(axis=0)

    def picture(self, points: Floats, labels: Labels, size: int = 160) -> Floats:
        """Paint the plane by the predicted class, with the points on top."""
        axis = np.linspace(-1, 1, size)
        _, odds = self._forward(np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2))
        pixels: Floats = (0.6 + 0.4 * odds @ _COLOURS).reshape(size, size, 3)
        columns, rows = ((points + 1) / 2 * (size - 2)).astype(int).T
        for down, right in np.ndindex(2, 2):
            pixels[rows + down, columns + right] = _COLOURS[labels]
        return pixels

    def _forward(self, points: Floats) -> tuple[Floats, Floats]:
        hidden = np.tanh(points @ self.weights["hidden"] + self.weights["hidden_bias"])
        scores = hidden @ self.weights["output"]
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return hidden, odds / odds.sum(axis=1, keepdims=True)
