"""torchrun's command lines, against the installed torch: its flags, its rendezvous, and what it gives a rank."""

import contextlib
import json
import re
import socket
import sys
from pathlib import Path

import pytest

from support import RANKRUN, ROOT, TORCHRUN, finish, run, started

DDP_JOB = ROOT / "tests" / "cluster" / "ddp_job.py"
SHOW_PLACE = ["--no-python", "sh", "-c", "echo $RANK of $WORLD_SIZE"]

# For flags whose default says nothing about their form.
SAMPLES = {"rdzv_endpoint": "localhost:1", "nnodes": "1:4", "log_dir": "logs"}


def torchrun_options():
    from torch.distributed.run import get_args_parser

    return [action for action in get_args_parser()._actions if action.option_strings and action.dest != "help"]


def values_of(action):
    if action.nargs == 0:
        return [None]
    return action.choices or [SAMPLES.get(action.dest) or str(action.default or 1)]


def assert_works_or_is_refused_by_name(name, *arguments, env=None):
    """What rankrun makes of it: the settings that it prints, or its refusal."""
    with started(RANKRUN, "--print-config", *arguments, "train.py", env=env) as process:
        stdout, stderr = process.communicate()
    assert (process.returncode, stderr) == (0, "") or stderr.startswith(f"rankrun: {name}: "), stderr
    return stdout + stderr.removeprefix(f"rankrun: {name}: ")


def test_each_flag_and_its_variable_works_or_is_refused_by_name():
    from torch.distributed.argparse_util import check_env, env

    manual = (ROOT / "docs" / "torchrun.md").read_text()
    for action in torchrun_options():
        name = "--" + action.dest.replace("_", "-")
        assert re.search(rf"^\| `(-\w, )?{name}[ `]", manual, re.MULTILINE), f"{name} is not in the manual"
        for value in values_of(action):
            words = [] if value is None else [value]
            [outcome] = {assert_works_or_is_refused_by_name(name, flag, *words) for flag in action.option_strings}
            if isinstance(action, env | check_env):
                variable = f"PET_{action.dest.upper()}"
                assert assert_works_or_is_refused_by_name(variable, env={variable: value or "1"}) == outcome


def test_each_variable_that_torchrun_reads_is_in_the_manual():
    from torch import distributed

    files = ["run.py", "launcher/api.py", "elastic/agent/server/api.py", "elastic/agent/server/local_elastic_agent.py"]
    source = "\n".join((Path(distributed.__file__).parent / file).read_text() for file in files)
    names = set(re.findall(r'"(TORCH_?ELASTIC_[A-Z_]+)"', source))
    assert names
    assert {name for name in names if f"`{name}`" not in (ROOT / "docs" / "torchrun.md").read_text()} == set()


def test_a_rank_has_the_variables_that_it_has_under_torchrun():
    def variables(*launcher):
        job = ["--nproc-per-node=2", "--max-restarts=2", "--role=r", "--no-python", "sh", "-c", "[ $RANK = 0 ] || env"]
        return dict(line.split("=", 1) for line in run(*launcher, *job).stdout.splitlines() if "=" in line)

    theirs, ours = variables(*TORCHRUN), variables(RANKRUN)
    may_differ = {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE"}
    not_for_a_shell = {"TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_SIGNALS_TO_HANDLE"}
    names = {name for name in theirs if re.search("RANK|WORLD|ROLE|MASTER|ELASTIC|OMP_|NCCL", name)} - not_for_a_shell
    assert names <= set(ours)
    assert {name: ours[name] for name in names - may_differ} == {name: theirs[name] for name in names - may_differ}


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_nodes(*commands):
    """The lines that each of several nodes on this host prints."""
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(started(RANKRUN, *command)) for command in commands]
        return [sorted(finish(node).stdout.splitlines()) for node in nodes]


def test_a_rendezvous_numbers_the_nodes(port):
    rendezvous = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--local-addr=127.0.0.1"]
    command = ["--nnodes=2", "--nproc-per-node=2", *rendezvous, *SHOW_PLACE]
    assert sorted(run_nodes(command, command)) == [["0 of 4", "1 of 4"], ["2 of 4", "3 of 4"]]


def test_a_job_restarts_across_nodes_that_keep_their_ranks(port):
    job = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}", "--max-restarts=3", DDP_JOB, "--crash"]
    [second, first] = run_nodes(["--node-rank=1", *job], ["--node-rank=0", *job])
    weights = first[0].partition(" on ")[2]
    assert (first, second) == ([f"rank 0 of 2 on {weights}"], ["crashing", f"rank 1 of 2 on {weights}"])


def test_an_elastic_job_ends_with_its_ranks_status_and_report(port, tmp_path):
    rendezvous = ["--nnodes=1:4", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-conf=last_call_timeout=1"]
    job = [*rendezvous, "--local-addr=127.0.0.1", "--report=report.json", "sh", "-c", "exit 7"]
    result = run(RANKRUN, *job, status=7, cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    assert "Traceback" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["report.json"]
    assert json.loads((tmp_path / "report.json").read_text())["first_failure"]["exit_status"] == 7


def test_lightning_takes_a_slurm_job_for_one_that_may_resume_and_its_place_from_rankrun():
    program = """if True:
        import os
        from lightning.fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
        print(SLURMEnvironment.detect(), TorchElasticEnvironment.detect(), os.environ["SLURM_NTASKS"])"""
    step = {"SLURM_JOB_NAME": "train", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}
    assert run(RANKRUN, sys.executable, "-c", program, env=step).stdout == "True True 1\n"
