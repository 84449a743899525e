"""Functions for rankrun.spawn. Ranks import this file, so it leaves torch to those that need it."""

import atexit
import multiprocessing
import multiprocessing.util
import os
import signal
import subprocess
import sys
import threading

import rankrun


def add_rank(rank, arrays):
    """Each rank writes to its own element of each array, and returns all that it sees once every rank has."""
    for array in arrays.values():
        array[rank] += rank + 1
    rankrun.init().barrier()
    return {name: array.tolist() for name, array in arrays.items()}


def call(rank, function, *args):
    return function(*args)


def interpreter_flags(rank):
    return __debug__, sys.warnoptions, sys.flags.utf8_mode, sys.flags.dont_write_bytecode


def fail_in_rank_one(rank, function, *args):
    if rank == 1:
        function(*args)
    rankrun.init().barrier()


def raise_unpicklable():
    raise RuntimeError("holds a generator", (_ for _ in ()))


def talk(rank, queue, counter, connection):
    queue.put(rank)
    with counter.get_lock():
        counter.value += 1
    connection.send(rank)


def obey(rank, connections):
    """Calls each function that it is sent, and sends the result back, until it is sent None."""
    while (function := connections[rank].recv()) is not None:
        connections[rank].send(function())


def ignore_sigterm():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def pass_sigterm_to_caller(rank, ready):
    """Rank 1 fails. Rank 0 outlives the SIGTERM that follows, and sends the caller SIGUSR1."""
    if rank == 1:
        ready.wait()
        sys.exit(3)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    ready.set()
    signal.sigwait([signal.SIGTERM])
    os.kill(multiprocessing.parent_process().pid, signal.SIGUSR1)
    signal.pause()


def throw(error):
    raise error


class NeedsACode(Exception):
    def __init__(self, code):
        super().__init__(code)
        self.pid = code


def spawn_again(rank, *args):
    return rankrun.spawn(*args), multiprocessing.current_process().daemon


def write_late(rank, array):
    """Leaves one element each to a thread, a child that waits for the rank's finalisers, and an exit handler."""

    def write(index, wait):
        wait()
        array[index] = 1

    context = multiprocessing.get_context("fork")
    told = context.Event()
    context.Process(target=write, args=(0, told.wait)).start()
    multiprocessing.util.Finalize(None, told.set, exitpriority=1)
    threading.Thread(target=write, args=(1, threading.main_thread().join)).start()
    atexit.register(write, 2, int)


def linger(rank):
    """Prints its own pid, a detached child's and the launcher's, and never ends."""
    child = subprocess.Popen(["sleep", "infinity"], start_new_session=True)
    os.write(1, f"{os.getpid()} {child.pid} {os.getppid()}\n".encode())
    signal.pause()


def describe_arrays(rank, whole, again, backwards, records):
    whole[0, 0] = 99
    return whole is again, backwards.strides, backwards[-1, 0], records["b"].tolist()


def use_everything(rank, model, optimizer, views, many):
    import torch

    grid, corner, array = views
    layout = {
        "tied": model[0].weight is model[2][0].weight,
        "optimizer": optimizer.param_groups[0]["params"][0] is model[0].weight,
        "view": (corner.stride(), corner.data_ptr() - grid.data_ptr(), array.ctypes.data - grid.data_ptr()),
        "dtypes": [str(tensor.dtype) for tensor in many[:4]],
    }
    tensors = {
        "weight": model[0].weight,
        "buffer": model[1].running_mean,
        "momentum": optimizer.state[model[0].weight]["momentum_buffer"],
        "corner": corner,
        "last": many[-1],
    }
    with torch.no_grad():
        if rank == 0:
            for tensor in tensors.values():
                tensor.fill_(7)
        rankrun.init().barrier()
        return layout, {name: bool((tensor == 7).all()) for name, tensor in tensors.items()}


def increment(rank, *arrays):
    for array in arrays:
        array += 1
    return arrays


def share_and_write_to_last(rank, *tensors):
    for tensor in tensors:
        tensor.share_memory_()
    tensors[-1].add_(1)


def unfreeze_and_wrap_again(rank, model):
    import torch

    torch.distributed.init_process_group("gloo")
    model._ddp_params_and_buffers_to_ignore = ["users_own"]
    for is_trainable in (False, True):
        model.weight.requires_grad_(is_trainable)
        ddp = torch.nn.parallel.DistributedDataParallel(rankrun.prepare_ddp(model))
    ddp(torch.tensor([rank + 1.0])).backward()
    torch.distributed.destroy_process_group()
    return model.weight.grad.item(), model._ddp_params_and_buffers_to_ignore


def wait_with(rank, pipe, *tensors):
    pipe.send(os.getppid())
    pipe.recv()
