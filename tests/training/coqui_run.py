"""Train a tiny model with Coqui's own Trainer: `python coqui_run.py`, in an empty directory."""

import matplotlib.pyplot as plt
import numpy as np
import torch
from trainer import Trainer, TrainerArgs, TrainerConfig, TrainerModel

from ray_trackers import Tracker
from ray_trackers.sinks import JsonlSink
from ray_trackers.training import DashboardLogger

SAMPLE_RATE = 8000


class Doubler(TrainerModel):
    """Learns y = 2x. It raises `mishap`, if there is one, in its second step."""

    def __init__(self, mishap):
        super().__init__()
        self.line = torch.nn.Linear(2, 1)
        self.mishap = mishap

    def forward(self, input):
        return {"model_outputs": self.line(input)}

    def train_step(self, batch, criterion, optimizer_idx=None):
        outputs = self(batch["x"])
        return outputs, {"loss": criterion(outputs["model_outputs"], 2 * batch["x"][:, :1])}

    eval_step = train_step

    def on_train_step_start(self, trainer):
        if self.mishap and trainer.total_steps_done == 1:
            raise self.mishap

    def get_criterion(self):
        return torch.nn.MSELoss()

    def get_optimizer(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def get_data_loader(self, config, **options):
        samples = [{"x": torch.tensor([x, 0.0])} for x in (-1, 1, -1, 1)]
        return torch.utils.data.DataLoader(samples, batch_size=2)

    def train_log(self, batch, outputs, logger, steps):
        logger.train_figures(steps, figures())
        logger.train_audios(steps, audios(), SAMPLE_RATE)

    def eval_log(self, batch, outputs, logger, steps):
        logger.eval_figures(steps, figures())
        logger.eval_audios(steps, audios(), SAMPLE_RATE)

    def test_run(self, trainer):
        return {"figures": figures(), "audios": audios()}

    def test_log(self, outputs, logger, steps):
        logger.test_audios(steps, outputs["audios"], SAMPLE_RATE)
        logger.test_figures(steps, outputs["figures"])


def figures():
    return {"alignment": plt.figure(figsize=(1, 1))}


def audios():
    return {"speech": np.sin(np.arange(800) / 4).astype("float16")}


def train(name, mishap=None):
    config = TrainerConfig(
        run_name=name,
        epochs=2,
        plot_step=1,
        log_model_step=3,
        model_param_stats=True,
        save_on_interrupt=False,
        test_delay_epochs=0,
    )
    with Tracker(f"runs/{name}", sinks=[JsonlSink()]) as run:
        trainer = Trainer(
            TrainerArgs(),
            config,
            "coqui",
            model=Doubler(mishap),
            dashboard_logger=DashboardLogger(run),
            train_samples=[],
            eval_samples=[],
            parse_command_line_args=False,
        )
        trainer.fit()


if __name__ == "__main__":
    train("whole")
    print("open figures:", len(plt.get_fignums()), flush=True)
    try:
        train("crashed", RuntimeError("out of memory"))
    except SystemExit:
        train("stopped", KeyboardInterrupt())  # Last, since Coqui then ends the process.
