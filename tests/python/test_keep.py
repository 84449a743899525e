"""job.keep and job.restore. The C tests have the launcher's side: crashes, the folder and its faults."""

import collections
import json
import re
import shutil
import sys
import zlib
from pathlib import Path

import numpy
import pytest
import safetensors.torch
import torch

import rankrun
from support import PROGRAMS, RANKRUN, ROOT, only_in_long_runs, run

STATES = PROGRAMS / "kept_states.py"
FORMAT_1 = Path(__file__).parent / "keep_dir_v1"
FORKED = [RANKRUN, "-n2", "--start-method=forkserver"]


def test_every_kind_of_state_comes_back_and_the_files_are_plain_safetensors(tmp_path):
    assert sorted(run(*FORKED, "--keep-dir", tmp_path, STATES, "keep").stdout.splitlines()) == ["0 None", "1 1"]
    part = tmp_path / "step-00000007/node-0"
    assert safetensors.torch.load_file(part / "common.safetensors")["module.weight"].tolist() == [1, 1]
    files = json.loads((part / "manifest.json").read_text())["files"]
    assert files == {
        path.name: {"size_bytes": path.stat().st_size, "crc32": zlib.crc32(path.read_bytes())}
        for path in part.glob("*.safetensors")
    }


def test_a_folder_of_format_1_is_restored(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "state")
    assert sorted(run(*FORKED, "--keep-dir", folder, STATES, "check").stdout.splitlines()) == ["0 None", "1 1"]


def test_with_another_number_of_ranks_only_own_is_refused(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "state")
    program = "import rankrun; kept = rankrun.init().restore(); print(kept.step, flush=True); kept.own"
    result = run(RANKRUN, "--keep-dir", folder, sys.executable, "-c", program, status=1)
    assert result.stdout == "7\n"
    assert 'InvalidError: "own" of step 7 was kept by 2 ranks, and this job has 1' in result.stderr


def circular():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: print, "is a builtin_function_or_method, which cannot be kept"),
        (lambda: {1}, "is a set, which cannot be kept"),
        (lambda: torch.nn.Linear(1, 1), "is a Linear, which cannot be kept; keep its state_dict()"),
        (lambda: torch.eye(2).to_sparse(), "is torch.sparse_coo on cpu"),
        (lambda: torch.ones(1, device="meta"), "is torch.strided on meta"),
        (lambda: torch.ones(1, dtype=torch.complex128), "is torch.complex128"),
        (lambda: numpy.array([None]), "is object"),
        (circular, "[0] contains itself"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_its_path(make, complaint):
    with pytest.raises(rankrun.Error, match=re.escape("own['a'][1]") + " ?" + re.escape(complaint)):
        rankrun.init().keep(1, own=collections.defaultdict(int, a=[0, make()]))


@pytest.mark.parametrize("step", [-1, 1.0, "1", None, 2**63])
def test_a_step_is_a_whole_number(step):
    with pytest.raises(rankrun.InvalidError, match="cannot be a step"):
        rankrun.init().keep(step)


def test_with_no_launcher_keep_warns_and_there_is_nothing_to_restore():
    with pytest.warns(UserWarning, match="keeps nothing"):
        rankrun.init().keep(numpy.int64(1), {"x": 1})
    assert rankrun.init().restore() is None


def test_keeping_is_progress():
    program = "import rankrun, time\nfor step in range(150): rankrun.init().keep(step); time.sleep(0.02)"
    assert "no progress" not in run(RANKRUN, "--stall-timeout=2", sys.executable, "-c", program).stderr


@pytest.mark.parametrize(("method", "ranks"), [pytest.param("ddp", 3, marks=only_in_long_runs), ("fsdp", 2)])
def test_a_job_that_is_killed_at_random_ends_with_the_same_bits(method, ranks):
    if method == "fsdp" and torch.__version__ < (2, 6):
        pytest.skip("this torch has no public FSDP2")
    preload = "--preload=auto,torch.distributed.fsdp,torch.distributed.tensor"
    result = run(*FORKED, f"-n{ranks}", preload, "--max-restarts=3", PROGRAMS / "real/killed_at_random.py", method, 3)
    assert result.stderr.count("was killed by SIGKILL") == 3
    steps = re.findall(r"resumed at (\d+) same", result.stdout)
    assert len(steps) == ranks and int(steps[0]) > 6, result.stdout
    assert method == "ddp" or "common['w'] is a DTensor, of which each rank has a shard; put it in own" in result.stdout


def test_the_example_goes_on_after_a_crash(tmp_path):
    example = ROOT / "examples/python/resilient.py"
    result = run(*FORKED, "--max-restarts=1", "--keep-dir", tmp_path, example, "--crash-at", 40)
    assert "rank 1 starts at step 40\n" in result.stdout
    assert len(set(re.findall(r"weights (\w+)", result.stdout))) == 1
    assert (tmp_path / "step-00000100/node-0/manifest.json").exists()
