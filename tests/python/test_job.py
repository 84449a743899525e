"""The job's calls, under the launcher and without it."""

import ctypes
import os
import signal
import sys
import threading

import numpy as np
import pytest

import rankrun
from rankrun._address_map import region_at
from support import RANKRUN, START_METHODS, run


@pytest.fixture
def zeros(tmp_path):
    rankrun.Bundle({"own": np.zeros(3), "common": np.zeros(3), "large": np.ones(1 << 20)}).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.rankrun(nprocs=3, model="zeros", policy="common=shared")
def test_the_model_collectives_and_messages_are_the_same_under_each_start_method(zeros):
    job = rankrun.init()
    assert rankrun.init() is job and job.model() is job.model()
    assert (job.world_size, os.environ["RANK"]) == (3, str(job.rank))
    assert [job.model()[name].policy for name in ("own", "common")] == ["cow", "shared"]
    views = job.model().numpy()
    views["own"][job.rank] = views["common"][job.rank] = job.rank + 1
    job.barrier()
    assert views["own"].tolist() == [i + 1 if i == job.rank else 0 for i in range(3)]
    assert views["common"].tolist() == [1, 2, 3]

    total, announced = np.full(2, job.rank + 1.0), np.array([job.rank * 10])
    job.allreduce(total)
    job.broadcast(announced, root=2)
    assert (total.tolist(), announced.tolist()) == ([6, 6], [20])

    job.send({"x": np.array([job.rank])}, to=(job.rank + 1) % 3, policy="clone")
    received, left = job.recv(), (job.rank - 1) % 3
    assert (received.sender, received["x"].policy, received["x"].numpy().tolist()) == (left, "clone", [left])
    job.barrier()

    if job.rank == 0:
        board = rankrun.Bundle({"x": np.zeros(1)}, policy="shared")
        job.send(board, to=1, policy="shared")
        with pytest.raises(rankrun.PeerGoneError, match="rank 1"):
            job.recv(source=1)
        assert board["x"].numpy().tolist() == [42]
    elif job.rank == 1:
        job.recv(source=0)["x"].numpy()[0] = 42


@pytest.mark.rankrun(nprocs=2)
def test_waits_time_out_release_the_gil_and_yield_to_ctrl_c():
    job = rankrun.init()
    if job.rank == 1:
        job.send(job.recv(source=0), to=0)
        job.barrier()
        return
    with pytest.raises(rankrun.TimeoutError):
        job.recv(timeout=0.01)
    # Timers, because nothing can tell another thread that this one is in the call. If one fires early, less is proved.
    threading.Timer(0.1, job.send, [{"x": np.ones(1)}, 1]).start()
    assert list(job.recv(source=1)) == ["x"]
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        job.recv(source=1)
    with pytest.raises(rankrun.NoModelError):
        job.model()
    job.barrier()


@pytest.mark.parametrize("method", START_METHODS)
def test_a_ranks_exception_is_in_the_failure_report(method, tmp_path):
    script = tmp_path / "fails.py"
    script.write_text("import rankrun\nif rankrun.init().rank == 1:\n    raise KeyError('no such ' + 'layer')\n")
    stderr = run(RANKRUN, "-n", 2, "--start-method", method, script, status=1).stderr
    assert "KeyError: 'no such layer'" in stderr[stderr.index("rankrun: rank 1") :]


@pytest.mark.parametrize("method", START_METHODS)
def test_what_comes_before_init_runs_once_under_fork_and_its_buffered_output_is_written_once(method, tmp_path):
    (tmp_path / "prints.py").write_text("import rankrun; print('before'); rankrun.init(); print('after')")
    python = [sys.executable] if method == "fork" else []
    result = run(
        RANKRUN, "-n", 2, "--start-method", method, *python, tmp_path / "prints.py", env={"PYTHONUNBUFFERED": ""}
    )
    assert sorted(result.stdout.split()) == ["after"] * 2 + ["before"] * (1 if method == "fork" else 2)


def test_with_no_launcher_the_job_has_one_rank():
    import torch  # here, since each rank of the marked tests imports this module

    job = rankrun.init()
    job.release_model()  # harmless where there is no model
    assert (job.rank, job.world_size, job.local_rank, job.local_size, job.restart_count) == (0, 1, 0, 1, 0)
    values = torch.arange(3.0)
    job.allreduce(values, op="avg")
    job.broadcast(b"the root only reads")
    assert values.tolist() == [0, 1, 2]
    with pytest.raises(rankrun.InvalidError, match="in place"):
        job.allreduce(torch.ones(2, 2).T)


@pytest.mark.parametrize(
    "array",
    [np.ones((2, 2))[:, 0], np.frombuffer(bytes(8)), np.ones(2, dtype=">f4"), np.float32(1)],
)
def test_a_collective_refuses_an_array_that_it_cannot_update_in_place(array):
    with pytest.raises(rankrun.InvalidError, match="in place"):
        rankrun.init().allreduce(array)


def test_bad_arguments_are_refused_with_the_fix():
    job = rankrun.init()
    with pytest.raises(rankrun.InvalidError, match="sum, avg, min or max"):
        job.allreduce(np.ones(1), op="mean")
    with pytest.raises(rankrun.InvalidError, match="None to wait"):
        job.recv(timeout=-1)
    with pytest.raises(rankrun.InvalidError, match=r"rankrun\.Bundle"):
        job.send({"x": np.ones(1)}, to=0, policy="shared")


def is_mapped(address):
    return ctypes.CDLL(None).msync(ctypes.c_void_p(address & ~0xFFFF), ctypes.c_size_t(1), 0) == 0


@pytest.mark.rankrun(start_methods="spawn", model="zeros", policy=["0:clone", "1:readonly"])
def test_a_released_model_is_freed_with_its_last_view(zeros):
    job = rankrun.init()
    view = job.model()["large"].numpy()
    middle = view.ctypes.data + view.nbytes // 2
    job.release_model()
    assert view.sum() == view.size
    assert region_at(middle).names == ["large"]  # which prepare_ddp() goes by
    assert job.model()["large"].numpy().ctypes.data == view.ctypes.data

    del view
    assert is_mapped(middle)
    job.release_model()
    assert not is_mapped(middle) and not region_at(middle)
    with pytest.raises(rankrun.NoModelError, match="released"):
        job.model()


@pytest.mark.rankrun(nprocs=1, start_methods="spawn", model="zeros")
def test_a_rank_that_never_asked_for_the_model_can_let_go_of_it(zeros):
    job = rankrun.init()
    job.release_model()
    job.release_model()
    with pytest.raises(rankrun.NoModelError, match="this rank has released the model"):
        job.model()
