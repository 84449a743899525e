"""Trains with Trainer and with Lightning, before and after rankrun.multiprocessing.install()."""

import json

import lightning
import torch
from transformers import PrinterCallback, Trainer, TrainingArguments

import rankrun

ROWS = [{"x": torch.full((4,), float(index))} for index in range(8)]


def collate(rows):
    batch = torch.utils.data.default_collate(rows)
    return batch | {"in_dev_shm": batch["x"].is_shared()}


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(4, 1)
        self.in_dev_shm = set()

    def forward(self, x, in_dev_shm):
        self.in_dev_shm.add(in_dev_shm)
        self.loss = self.layer(x).square().mean()
        return {"loss": self.loss}

    def training_step(self, batch):
        return self(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-3)


def trainer(model):
    options = {"per_device_train_batch_size": 2, "dataloader_num_workers": 2, "dataloader_pin_memory": False}
    arguments = TrainingArguments("out", use_cpu=True, save_strategy="no", disable_tqdm=True, **options)
    runner = Trainer(model, arguments, collate, ROWS)
    runner.remove_callback(PrinterCallback)
    runner.train()


def fit(model):
    runner = lightning.Trainer(accelerator="cpu", devices=1, max_epochs=2, barebones=True)
    runner.fit(model, torch.utils.data.DataLoader(ROWS, 2, shuffle=True, num_workers=2, collate_fn=collate))


def outcome(train):
    train(model := Model())
    return {"loss": model.loss.item(), "in_dev_shm": sorted(model.in_dev_shm)}


if __name__ == "__main__":
    before = outcome(trainer), outcome(fit)
    rankrun.multiprocessing.install()
    print(json.dumps({"rank": 0, "trainer": [before[0], outcome(trainer)], "lightning": [before[1], outcome(fit)]}))
