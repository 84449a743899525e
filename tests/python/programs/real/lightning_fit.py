"""Trains with Lightning, which says some things in rank 0 alone."""

import lightning
import torch
import torchmetrics

import rankrun


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)

    def training_step(self, batch):
        loss = self.layer(batch).square().mean()
        print("loss", loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


rankrun.init()
lightning.seed_everything(0)
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True)
trainer.fit(Regression(), torch.utils.data.DataLoader(torch.randn(12, 3), batch_size=2))
torchmetrics.utilities.rank_zero_warn("only rank 0 says this")
