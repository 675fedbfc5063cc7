"""A Lightning fit on two processes, with no Ray. In a trial, write `LightningLogger()`."""

import lightning
import torch

from ray_trackers import Tracker
from ray_trackers.training.lightning import LightningLogger


class Adder(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        loss = (self.layer(batch).squeeze() - batch.sum(1)).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


if __name__ == "__main__":
    with Tracker("runs/adder") as tracker:
        trainer = lightning.Trainer(
            logger=LightningLogger(tracker, upload_checkpoints="last"),
            accelerator="cpu",
            devices=2,
            strategy="ddp_spawn",
            max_epochs=5,
            log_every_n_steps=1,
        )
        trainer.fit(Adder(lr=0.1), torch.utils.data.DataLoader(torch.randn(128, 4), batch_size=16))
