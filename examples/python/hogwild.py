"""Hogwild: four ranks step one copy of the weights with no locks, and the caller's model ends up trained.

Run it with: python examples/python/hogwild.py
"""

import torch

import rankrun


def make_batch(size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Points in the plane, labelled by whether their coordinates have the same sign."""
    points = torch.randn(size, 2)
    return points, (points[:, 0] * points[:, 1] > 0).long()


def accuracy(model: torch.nn.Module) -> float:
    points, labels = make_batch(4096)
    return (model(points).argmax(dim=1) == labels).float().mean().item()


def train(rank: int, model: torch.nn.Module, steps: int) -> float:
    torch.manual_seed(rank)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        points, labels = make_batch(64)
        loss = torch.nn.functional.cross_entropy(model(points), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


def main() -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
    print(f"accuracy before {accuracy(model):.3f}")
    losses = rankrun.spawn(train, args=(model, 300), nprocs=4, start_method="forkserver", policy="shared")
    print("last losses", *(f"{loss:.3f}" for loss in losses))
    print(f"accuracy after {accuracy(model):.3f}")


if __name__ == "__main__":
    main()
