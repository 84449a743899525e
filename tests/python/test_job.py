"""The job's calls, under the launcher and without it."""

import sys

import numpy as np
import pytest
import torch

import rankrun
from support import PROGRAMS, RANKRUN, START_METHODS, reports, run


@pytest.mark.parametrize("method", START_METHODS)
def test_one_program_gives_the_same_answers_under_each_start_method(method, tmp_path):
    model = tmp_path / "model.safetensors"
    rankrun.Bundle({"own": np.zeros(3), "common": np.zeros(3)}).save(model)
    options = ["-n", 3, "--start-method", method, "--model", model, "--policy", "common=shared"]
    result = run(RANKRUN, *options, PROGRAMS / "exchange.py")

    assert result.stdout.count("before init") == (1 if method == "fork" else 3)
    seen = reports(result)
    assert "rank 1" in seen[0].pop("gone")
    assert seen[0].pop("board") == [42]
    assert seen == [
        {
            "rank": rank,
            "size": 3,
            "variable": str(rank),
            "policies": {"common": "shared", "own": "cow"},
            "own": [rank + 1 if i == rank else 0 for i in range(3)],
            "common": [1, 2, 3],
            "total": [6, 6],
            "announced": [20],
            "received": [(rank - 1) % 3, "clone", [(rank - 1) % 3]],
        }
        for rank in range(3)
    ]


@pytest.mark.parametrize("method", START_METHODS)
def test_waits_time_out_release_the_gil_and_yield_to_ctrl_c(method):
    assert run(RANKRUN, "-n", 2, "--start-method", method, PROGRAMS / "waiting.py").stdout == "done\n"


@pytest.mark.parametrize("method", START_METHODS)
def test_a_ranks_exception_is_in_the_failure_report(method, tmp_path):
    script = tmp_path / "fails.py"
    script.write_text("import rankrun\nif rankrun.init().rank == 1:\n    raise KeyError('no such ' + 'layer')\n")
    stderr = run(RANKRUN, "-n", 2, "--start-method", method, script, status=1).stderr
    assert "KeyError: 'no such layer'" in stderr[stderr.index("rankrun: rank 1") :]


def test_output_that_is_buffered_at_the_fork_is_written_once():
    program = [sys.executable, "-c", "import rankrun; print('before'); rankrun.init(); print('after')"]
    result = run(RANKRUN, "-n", 2, "--start-method", "fork", *program, env={"PYTHONUNBUFFERED": ""})
    assert sorted(result.stdout.split()) == ["after", "after", "before"]


def test_with_no_launcher_the_job_has_one_rank():
    job = rankrun.init()
    assert (job.rank, job.world_size, job.local_rank, job.local_size, job.restart_count) == (0, 1, 0, 1, 0)
    values = torch.arange(3.0)
    job.allreduce(values, op="avg")
    job.broadcast(b"the root only reads")
    assert values.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "array",
    [np.ones((2, 2))[:, 0], torch.ones(2, 2).T, np.frombuffer(bytes(8)), np.ones(2, dtype=">f4"), np.float32(1)],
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


@pytest.mark.parametrize("policy", ["clone", "readonly"])
def test_a_released_model_is_freed_with_its_last_view(policy, tmp_path):
    rankrun.Bundle({"weight": np.ones(1 << 20)}).save(tmp_path / "model")
    run(RANKRUN, "--model", tmp_path / "model", "--policy", policy, PROGRAMS / "release_model.py")


def test_a_rank_that_never_asked_for_the_model_can_let_go_of_it(tmp_path):
    rankrun.init().release_model()  # harmless where there is no model
    rankrun.Bundle({"weight": np.ones(1)}).save(tmp_path / "model")
    program = "import rankrun; job = rankrun.init(); job.release_model(); job.release_model(); job.model()"
    result = run(RANKRUN, "--model", tmp_path / "model", sys.executable, "-c", program, status=1)
    assert "NoModelError: this rank has released the model" in result.stderr
