"""The smallest models that Lightning and Transformers will train. Spawned ranks import this."""

import lightning
import torch

#: A Trainer that takes 2 steps in each of 3 epochs, and logs every one.
QUIET = {
    "accelerator": "cpu",
    "max_epochs": 3,
    "limit_train_batches": 2,
    "limit_val_batches": 1,
    "limit_test_batches": 1,
    "log_every_n_steps": 1,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}


class Line(lightning.LightningModule):
    """Its validation loss is lowest in the second epoch."""

    def __init__(self, width=2, error=None):
        super().__init__()
        self.save_hyperparameters(ignore="error")
        self.layer, self.error = torch.nn.Linear(width, 1), error

    def training_step(self, batch, index):
        if self.error and self.global_step == 3:
            raise self.error
        self.log("rank", float(self.global_rank))
        return self.layer(batch).square().mean()

    def validation_step(self, batch, index):
        self.log("val_loss", [3.0, 1.0, 2.0][self.current_epoch % 3])

    def test_step(self, batch, index):
        self.log("test_loss", 4.0)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(8, self.hparams.width), batch_size=2)

    val_dataloader = test_dataloader = train_dataloader


class Draws(Line):
    def on_train_end(self):
        from ray_trackers import Image

        self.logger.experiment.log({f"picture{self.global_rank}": Image(torch.zeros(4, 4))})


class Tunable(Line):
    def __init__(self, width: int = 2, lr: float = 0.5):
        super().__init__(width)
        self.save_hyperparameters()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr)


def bert_trainer(directory, *callbacks, **options):
    """It takes 6 steps, and evaluates and saves after every second one."""
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    sizes |= {"vocab_size": 8, "num_hidden_layers": 1}
    data = [{"input_ids": [1, 2, label], "labels": label} for label in (0, 1)]
    steps = {"max_steps": 6, "logging_steps": 1, "eval_steps": 2, "save_steps": 2}
    options = {"report_to": "none", "use_cpu": True, "disable_tqdm": True, **steps, **options}
    arguments = TrainingArguments(str(directory), eval_strategy="steps", **options)
    return Trainer(
        model_init=lambda: BertForSequenceClassification(BertConfig(**sizes)),
        args=arguments,
        train_dataset=data,
        eval_dataset=data,
        callbacks=[*callbacks],
    )
