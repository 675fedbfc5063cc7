"""RL-style training with no Tune: several rollout actors and a learner log to one run."""

import numpy as np
import ray

from ray_trackers import Tracker

PAYOUTS = np.array([0.1, 0.3, 0.9, 0.5])


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


@ray.remote(num_cpus=0)
class Rollout:
    def __init__(self, run, seed):
        self.run, self.dice = run, np.random.default_rng(seed)

    def collect(self, logits):
        actions = self.dice.choice(len(PAYOUTS), size=64, p=softmax(logits))
        rewards = self.dice.random(64) < PAYOUTS[actions]
        self.run.log({"reward": rewards.mean()})  # Each scope counts its own steps.
        return actions, rewards


@ray.remote(num_cpus=0)
class Learner:
    def __init__(self, run, lr):
        self.run, self.lr, self.logits = run, lr, np.zeros(len(PAYOUTS))

    def update(self, *batches):
        actions, rewards = map(np.concatenate, zip(*batches, strict=True))
        policy = softmax(self.logits)
        scores = np.eye(len(PAYOUTS))[actions] - policy
        self.logits += self.lr * (rewards - rewards.mean()) @ scores / len(actions)
        self.run.log({"entropy": -policy @ np.log(policy), "expected_reward": policy @ PAYOUTS})
        return self.logits


config = {"lr": 2.0, "rollouts": 3}
with Tracker("runs/bandit", config=config, goals={"learner/expected_reward": "max"}) as run:
    rollouts = [Rollout.remote(run.scope(f"rollout/{n}"), n) for n in range(config["rollouts"])]
    learner = Learner.remote(run.scope("learner"), config["lr"])
    logits = np.zeros(len(PAYOUTS))
    for _ in range(30):
        logits = learner.update.remote(*(rollout.collect.remote(logits) for rollout in rollouts))
    print("Best arm:", ray.get(logits).argmax())
