"""Lightning under rankrun, in place of strategy="ddp_spawn". The script does not mention rankrun:

    rankrun -n 2 --start-method forkserver examples/python/lightning_ddp.py

Lightning sees that its ranks are already running, and starts none of its own.
"""

import os

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

TRUE_WEIGHTS = torch.tensor([[2.0, -3.0, 0.5]])


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(3, 1, bias=False)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, targets = batch
        return torch.nn.functional.mse_loss(self.layer(inputs), targets)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.2)


def main() -> None:
    lightning.seed_everything(0, verbose=False)
    inputs = torch.randn(512, 3)
    data = DataLoader(TensorDataset(inputs, inputs @ TRUE_WEIGHTS.T), batch_size=16)

    model = Regression()
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    trainer = lightning.Trainer(accelerator="cpu", devices=ranks, strategy="ddp", max_epochs=3, barebones=True)
    trainer.fit(model, data)
    weights = " ".join(f"{weight:.3f}" for weight in model.layer.weight[0].tolist())
    print(f"rank {trainer.global_rank} of {trainer.world_size} learnt {weights}")


if __name__ == "__main__":
    main()
