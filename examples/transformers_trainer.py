"""A Transformers `Trainer`, with no Ray. In a trial, write `TransformersCallback()`."""

from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

from ray_trackers import Tracker
from ray_trackers.training.transformers import TransformersCallback

sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
model = BertForSequenceClassification(BertConfig(vocab_size=10, num_hidden_layers=1, **sizes))
is_odd = [{"input_ids": [digit], "labels": digit % 2} for digit in range(10)]
arguments = TrainingArguments(
    "output", max_steps=40, learning_rate=0.01, logging_steps=5, report_to="none", use_cpu=True
)

with Tracker("runs/bert") as tracker:
    callback = TransformersCallback(tracker, upload_checkpoints="last")
    Trainer(model, arguments, train_dataset=is_odd, callbacks=[callback]).train()
