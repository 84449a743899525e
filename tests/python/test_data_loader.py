"""DataLoader on rankrun.multiprocessing: its batches are torch's own, and it outlives the limits that end torch's."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader

import manual
import rankrun
from programs import workers
from support import PROGRAMS, RANKRUN, ROOT, reports, run

LIMITS = PROGRAMS / "loader_limits.py"
LOADERS = {
    "nested": lambda **options: DataLoader(workers.Numbers(), 4, shuffle=True, **options),
    "iterable, with a collate_fn": lambda **options: DataLoader(workers.Stream(), 2, collate_fn=workers.pad, **options),
    "unbatched": lambda **options: DataLoader(workers.Numbers(3), None, **options),
    "persistent": lambda **options: DataLoader(workers.Numbers(), 5, shuffle=True, persistent_workers=True, **options),
    "pinned": lambda **options: DataLoader(workers.Numbers(), 4, pin_memory=True, **options),
}


def two_epochs(kind, context):
    torch.manual_seed(0)
    loader = LOADERS[kind](num_workers=2, multiprocessing_context=context)
    return [list(loader) for _ in range(2)]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert ours.dtype == theirs.dtype and ours.equal(theirs) and not ours.is_shared()
    elif isinstance(ours, list | tuple | dict):
        pairs = (ours.items(), theirs.items()) if isinstance(ours, dict) else (ours, theirs)
        for pair in zip(*pairs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


@pytest.mark.filterwarnings("ignore:.*pin_memory.*no accelerator")
@pytest.mark.parametrize(
    ("kind", "method"), [*((kind, "fork") for kind in LOADERS), ("persistent", "spawn"), ("nested", "forkserver")]
)
def test_the_batches_and_their_order_are_torchs(kind, method):
    multiprocessing.set_forkserver_preload(["torch"])
    assert_same(two_epochs(kind, rankrun.multiprocessing.get_context(method)), two_epochs(kind, "fork"))


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [("raises", KeyError, "no such picture"), ("is killed", RuntimeError, "killed by signal|exited unexpectedly")],
)
def test_a_workers_failure_is_torchs_usual_error(fault, error, message):
    context = rankrun.multiprocessing.get_context("fork")
    with pytest.raises(error, match=message):
        list(DataLoader(workers.Numbers(fault=fault), 2, num_workers=1, multiprocessing_context=context))


def test_a_ranks_spawned_workers_read_the_very_memory_that_it_has(tmp_path):
    rankrun.Bundle({"table": torch.ones(2, 3)}).save(tmp_path / "model")
    options = ["-n", 2, "--start-method", "fork", "--model", tmp_path / "model", "--policy", "readonly"]
    first, second = reports(run(RANKRUN, *options, PROGRAMS / "loader_in_rank.py"))
    assert first["own"] == first["in_worker"] == second["own"] == second["in_worker"]
    assert 0 not in first["own"]


def test_after_install_the_loaders_of_trainer_and_lightning_use_it_and_train_alike(tmp_path):
    result = run(RANKRUN, PROGRAMS / "real" / "installed_loaders.py", cwd=tmp_path)
    [report] = reports(result)
    for framework in ("trainer", "lightning"):
        before, after = report[framework]
        assert (before["in_dev_shm"], after["in_dev_shm"]) == ([True], [False])
        assert before["loss"] == after["loss"] != 0


def limited(case, *before):
    """The program gives up root's right to exceed the cap on descriptors in flight."""
    return reports(run(*before, sys.executable, LIMITS, case))[0]


def test_kept_batches_need_few_descriptors_and_no_mappings():
    count = 70_000 if os.environ.get("TEST_LONG") else 5_000
    seen = reports(run(sys.executable, LIMITS, "keep_batches", count))[0]
    assert (seen["count"], seen["wrong"]) == (count, 0)
    assert seen["new_mappings"] < 1000


def test_large_batches_pass_a_small_dev_shm_and_their_memory_is_returned():
    script = 'mount -t tmpfs -o size=1m small /dev/shm && exec "$@"'
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not mount a small /dev/shm in a namespace")
    seen = limited("large_batches", *mount)
    assert seen["values"] == [0, 1, 2] and seen["buffers_held"] == 3
    assert seen["buffers_left"] == 0
    assert is_in_troubleshooting(seen["torchs_error"])


def test_memory_is_flat_over_many_batches(monkeypatch):
    monkeypatch.setattr("support.HANG_TIMEOUT_S", 3600)  # a million take about ten minutes
    count = 1_000_000 if os.environ.get("TEST_LONG") else 10_000
    seen = reports(run(sys.executable, LIMITS, "stream_batches", count))[0]
    assert seen["count"] == count and seen["growth_bytes"] < 1 << 20


def test_a_long_backlog_arrives_whole_under_a_low_limit():
    assert limited("backlog")["values"] == list(range(1500))


@pytest.mark.parametrize(
    ("case", "limit"),
    [
        ("no_descriptors", "ulimit -n"),
        ("no_mappings", "vm.max_map_count"),
        ("no_memory", "ulimit -v"),
        ("in_pools", "ulimit -"),
    ],
)
def test_a_limit_is_named_and_loses_no_item(case, limit):
    seen = limited(case)
    if reason := seen.get("skipped"):
        pytest.skip(reason)
    assert seen["errors"] and all(limit in error for error in seen["errors"])
    assert seen["values"] == [1, 2]


def is_in_troubleshooting(error):
    section = manual.prose(ROOT / "docs" / "troubleshooting.md").partition("## Data loaders and queues")[2]
    cells = re.findall(r"^\| (`.*?`) \|", section.partition("\n## ")[0], re.MULTILINE)
    return any(message in error for cell in cells for message in re.findall(r"`(.*?)`", cell))


def test_troubleshooting_has_torchs_errors_for_the_same_programs():
    assert [error for error in limited("torchs_errors")["errors"] if not is_in_troubleshooting(error)] == []
