"""Frees a DistributedDataParallel while one of Gloo's threads has work that will need the GIL.

Run by itself, it does so in rankrun.spawn; under the launcher, as a plain script.
"""

import faulthandler
import os
import weakref

import torch
import torch._dynamo  # imported after init_process_group, it would keep the group for good, and hide the fault
import torch.distributed as dist

import rankrun


def train(rank):
    dist.init_process_group("gloo")
    ddp = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    # Rank 0's allreduce cannot end until its DDP is being freed.
    if rank == 0:
        weakref.finalize(ddp, rankrun.init().barrier)
    else:
        rankrun.init().barrier()
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda _: print("reduced"))
    if rank == 1:
        future.wait()
    dist.destroy_process_group()


def main(rank):
    faulthandler.dump_traceback_later(120, exit=True)  # only a deadlock takes this long
    train(rank)


if __name__ == "__main__":
    if "RANK" in os.environ:
        main(int(os.environ["RANK"]))
    else:
        rankrun.spawn(main, nprocs=2, start_method="fork")
