"""The same test under each start method and under torch's spawn, in ROUNDS rounds. Each id names its way."""

import os

import pytest
import torch
import torch.distributed as dist


def add_up(**rendezvous):
    dist.init_process_group("gloo", **rendezvous)
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    assert total == 3
    dist.destroy_process_group()


def add_up_in(rank, store):
    add_up(init_method=f"file://{store}", rank=rank, world_size=2)


class Round:
    @pytest.mark.rankrun(nprocs=2)
    def test_marked(self):
        add_up()

    @pytest.mark.parametrize("way", ["peer"])
    def test_spawned(self, way, tmp_path):
        torch.multiprocessing.spawn(add_up_in, (tmp_path / "store",), nprocs=2)


globals().update({f"TestRound{i}": type(f"TestRound{i}", (Round,), {}) for i in range(int(os.environ["ROUNDS"]))})
