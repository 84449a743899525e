"""DistributedDataParallel over Gloo."""

import contextlib
import socket
import subprocess
import sys

import pytest
import torch

import rankrun
from programs.frozen_base import build
from support import PROGRAMS, RANKRUN, START_METHODS, finish, only_in_long_runs, reports, run, started

TRAINED = -6.0  # four steps, with gradients 1 and 2 averaged


@pytest.mark.parametrize("method", START_METHODS)
def test_a_torchrun_script_trains_and_recovers_from_a_crash(method):
    options = ["--nproc-per-node", 2, "--max-restarts", 1, "--start-method", method]
    result = run(
        RANKRUN, *options, PROGRAMS / "plain_ddp.py", "--crash", *(["--fork-here"] if method == "fork" else [])
    )
    assert reports(result) == [{"rank": rank, "attempt": 1, "weight": TRAINED} for rank in range(2)]


def test_twenty_jobs_at_once_each_get_a_port_that_they_can_bind():
    with contextlib.ExitStack() as stack:
        command = [RANKRUN, "-n", 2, PROGRAMS / "store_port.py"]
        jobs = [stack.enter_context(started(*command, stdin=subprocess.PIPE)) for _ in range(20)]
        assert len({int(job.stdout.readline()) for job in jobs}) == 20
        for job in jobs:
            print(file=job.stdin, flush=True)
        assert [job.stdout.readline() for job in jobs] == ["bound\n"] * 20
        for job in jobs:
            finish(job)


@only_in_long_runs
def test_twenty_ddp_jobs_at_once_all_train():
    with contextlib.ExitStack() as stack:
        command = [RANKRUN, "-n", 2, "--start-method", "forkserver", PROGRAMS / "plain_ddp.py"]
        for job in [stack.enter_context(started(*command)) for _ in range(20)]:
            assert [report["weight"] for report in reports(finish(job))] == [TRAINED] * 2


def test_prepare_ddp_leaves_a_frozen_base_uncopied_and_keeps_the_rest_in_step(tmp_path):
    initial = build()
    rankrun.Bundle(initial.state_dict()).save(tmp_path / "model.safetensors")
    options = ["-n", 3, "--start-method", "forkserver", "--model", tmp_path / "model.safetensors", "--policy", "clone"]
    for rank, policy in enumerate(["readonly", "cow", "shared"]):
        options += ["--policy", f"{rank}:base.*={policy}"]
    seen = reports(run(RANKRUN, *options, PROGRAMS / "frozen_base.py"))

    assert [report["copied_kib"] for report in seen] == [0, 0, 0]
    assert seen[0]["head"] == seen[1]["head"] == seen[2]["head"] != initial.head.weight.sum().item()
    assert seen[0]["mean"] == seen[1]["mean"] == seen[2]["mean"] != 0


def test_frozen_tensors_that_differ_between_nodes_are_an_error_in_every_rank(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    job = [RANKRUN, "--nnodes", 2, "-n", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    job += ["--start-method", "forkserver", "--policy", "readonly", "--policy", "live=shared"]
    with contextlib.ExitStack() as stack:
        nodes = []
        for node in range(2):
            tensors = {"same": torch.ones(9), "same_too": torch.ones(9)}
            tensors |= {name: torch.tensor([0, 0, node]) for name in ("first", "second", "live")}
            rankrun.Bundle(tensors).save(model := tmp_path / f"model{node}")
            command = [*job, "--node-rank", node, "--model", model, PROGRAMS / "unequal_nodes.py"]
            nodes.append(stack.enter_context(started(*command)))
        seen = [report for node in nodes for report in reports(finish(node))]

    assert len(seen) == 4
    for report in seen:
        assert report["equal"] is report["shared"] is report["cloned"] is None
        assert 'frozen tensor "first" and 1 more; give every node the same files' in report["both"]
        assert 'frozen tensor "second";' in report["one"]
        assert 'frozen tensor "first" and 1 more' in report["in a subgroup"]
        assert report["sums"] == [1, 0]  # half of the two tensors, and none at a second wrapping


def test_a_spawned_function_that_imports_torch_itself_does_not_deadlock_with_gloo(tmp_path):
    (tmp_path / "main.py").write_text(
        "import rankrun\ndef late(rank):\n    import local_ddp\n    local_ddp.main(rank)\n"
        "if __name__ == '__main__':\n    rankrun.spawn(late, nprocs=2)\n"
    )
    assert run(sys.executable, tmp_path / "main.py", env={"PYTHONPATH": str(PROGRAMS)}).stdout.count("reduced") == 2
