"""A sweep over a Transformers `Trainer`, in which ASHA stops the trials that learn too slowly."""

import os

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from ray_trackers import JsonlLoggerCallback


def train(config):
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    from ray_trackers.training.transformers import TransformersCallback

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    is_odd = [{"input_ids": [digit], "labels": digit % 2} for digit in range(10)]
    arguments = TrainingArguments(
        "output",
        learning_rate=config["learning_rate"],
        max_steps=40,
        logging_steps=5,
        eval_strategy="steps",
        eval_steps=10,
        save_steps=10,
        report_to="none",
        use_cpu=True,
    )
    Trainer(
        model_init=lambda: BertForSequenceClassification(
            BertConfig(vocab_size=10, num_hidden_layers=1, **sizes)
        ),
        args=arguments,
        train_dataset=is_odd,
        eval_dataset=is_odd,
        callbacks=[TransformersCallback(report=True)],
    ).train()


results = tune.Tuner(
    train,
    param_space={"learning_rate": tune.grid_search([1e-2, 1e-6])},
    tune_config=tune.TuneConfig(
        metric="eval_loss",
        mode="min",
        scheduler=ASHAScheduler(grace_period=2, reduction_factor=2),
        max_concurrent_trials=1,
        reuse_actors=True,
    ),
    run_config=tune.RunConfig(
        storage_path=os.path.abspath("sweeps"),
        callbacks=[JsonlLoggerCallback(goals={"eval_loss": "min"})],
    ),
).fit()
print("Best checkpoint:", results.get_best_result().checkpoint.path)
