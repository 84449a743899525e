"""Where the ranks of a Python job are: on request, at a stall or a timeout, and at a fatal signal."""

import contextlib
import ctypes
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy
import psutil
import pytest

import rankrun
from support import HANG_TIMEOUT_S, PROGRAMS, RANKRUN, START_METHODS, finish, run, started

STUCK = PROGRAMS / "stuck.py"


def stacks_of(pid):
    return json.loads(run(RANKRUN, "--stacks", pid, "--json").stdout)["stacks"]


def innermost(stacks, kind="rank"):
    """For each rank, the last function of stuck.py in a stack of that kind; or the stack, if it has none."""
    return {
        rank: (re.findall(r'stuck\.py", line \d+, in (\w+)', entry["stack"]) or [entry["stack"].strip()])[-1]
        for entry in stacks
        if entry["kind"] == kind
        for rank in entry["ranks"]
    }


def await_stacks(job, kind, expected, pid=None):
    """A rank is only on its way to where it gets stuck when it says that it is ready."""
    deadline_s = time.monotonic() + HANG_TIMEOUT_S / 10
    while (found := innermost(stacks := stacks_of(pid or job.pid), kind)) != expected and time.monotonic() < deadline_s:
        assert job.poll() is None
    assert found == expected
    return stacks


@contextlib.contextmanager
def stuck_job(*places, flags=(), python=(), **options):
    with started(RANKRUN, "-n", len(places), *flags, *python, STUCK, *places, **options) as job:
        assert [job.stdout.readline() for _ in places] == ["ready\n"] * len(places)
        yield job


@pytest.mark.parametrize("method", START_METHODS)
def test_stacks_come_from_every_rank_that_can_answer(method):
    places = ["sleeps", "spins", "sleeps", "holds_gil", "stops", "sleeps", "blocks_signals"]
    with stuck_job(*places, flags=["--start-method", method]) as job:
        expected = dict(enumerate(places)) | {4: "no Python stack; it is stopped", 6: "no Python stack; it is running"}
        stacks = await_stacks(job, "rank", expected)
        text = run(RANKRUN, "--stacks", job.pid).stdout
    assert [entry["ranks"] for entry in stacks] == [[1], [3], [4], [6], [0, 2, 5]]
    frame = rf'  File "{re.escape(str(STUCK))}", line \d+, in '
    assert re.search(rf"\nrankrun: ranks 0,2,5:\n{frame}<module>\n{frame}main\n{frame}sleeps\n\Z", text), text


@pytest.mark.parametrize("wrapper", ['"$@" | cat', 'timeout 600 "$@"; exit', 'setsid --wait "$@"; exit'])
def test_stacks_come_through_a_wrapper(wrapper):
    with stuck_job("sleeps", "spins", python=["bash", "-c", wrapper, "bash", sys.executable]) as job:
        await_stacks(job, "rank", {0: "sleeps", 1: "spins"})


def test_a_rank_in_disk_wait_holds_up_no_other(tmp_path):
    with stuck_job("sleeps", "waits_as_for_disk", cwd=tmp_path) as job:
        while "in disk wait" not in (found := innermost(stacks_of(job.pid)))[1]:
            assert job.poll() is None
        await_stacks(job, "rank", found | {0: "sleeps"})


def test_a_python_without_the_package_is_listed_with_what_the_kernel_knows():
    with stuck_job("spins", python=[sys.executable, "-S"]) as job:
        await_stacks(job, "rank", {0: "no Python stack; it is running"})


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_ranks_children_are_included_and_so_is_a_thread_that_it_waits_for(method):
    with stuck_job("forks", "spawns", "joins", flags=["--start-method", method]) as job:
        await_stacks(job, "rank", {0: "forks", 1: "spawns", 2: "joins"})
        await_stacks(job, "child", {0: "spins", 1: "sleeps"})
        await_stacks(job, "thread", {2: "sleeps"})


@pytest.mark.parametrize("method", START_METHODS)
def test_stacks_come_from_the_ranks_of_rankrun_spawn(method):
    program = f"import rankrun, stuck; rankrun.spawn(stuck.main, (['sleeps', 'spins'],), 2, start_method={method!r})"
    with started(sys.executable, "-c", program, env={"PYTHONPATH": str(PROGRAMS)}) as caller:
        assert [caller.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
        (launcher,) = [child for child in psutil.Process(caller.pid).children() if child.name() == "rankrun"]
        await_stacks(caller, "rank", {0: "sleeps", 1: "spins"}, pid=launcher.pid)
        assert f"did you mean {launcher.pid}?" in run(RANKRUN, "--stacks", caller.pid, status=2).stderr


def test_a_busy_thread_does_not_make_asking_dangerous():
    """A dump of all threads at once crashes this program within a few dozen requests."""
    with stuck_job("has_busy_thread", stdin=subprocess.PIPE) as job:
        for _ in range(150):
            assert "in main" in run(RANKRUN, "--stacks", job.pid).stdout
        finish(job)


def test_a_signal_between_two_frames_does_not_crash_a_rank():
    """faulthandler's own handler crashes this program within a few hundred signals, on Python 3.11 to 3.13."""
    with stuck_job("calls_from_c") as job:
        pid = stacks_of(job.pid)[0]["pids"][0]
        for _ in range(5000):
            assert ctypes.CDLL(None).tgkill(pid, pid, signal.SIGURG) == 0
            time.sleep(0.0001)
        lost = sys.version_info[:2] == (3, 13) and "no Python stack" in stacks_of(job.pid)[0]["stack"]
        assert lost or innermost(stacks_of(job.pid))[0] in ("calls_from_c", "__call__")


def test_a_stall_is_reported_for_a_rank_in_pause_and_for_one_whose_frame_resembles_a_debuggers(tmp_path):
    program = shutil.copy(STUCK, tmp_path / "imdb.py")
    result = run(RANKRUN, "-n2", "--stall-timeout=1", "--on-stall=fail", program, "pauses", "interaction", status=124)
    assert "rankrun: rank 0:\n  no Python stack" in result.stderr
    assert ", in interaction\n" in result.stderr


def test_a_crash_is_not_written_to_a_programs_file_and_is_not_taken_for_a_childs(tmp_path):
    run(RANKRUN, STUCK, "reuses_descriptors", status=134, cwd=tmp_path)
    assert [path.stat().st_size for path in tmp_path.glob("data*")] == [0] * 20
    assert "in aborts" not in run(RANKRUN, STUCK, "outlives_child", status=134, cwd=tmp_path).stderr


def test_the_timeout_shows_a_template_that_is_stuck_in_an_import(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(600)\n")
    flags = ["--start-method=forkserver", "--preload=slow", "--timeout=3"]
    result = run(RANKRUN, *flags, STUCK, status=124, env={"PYTHONPATH": str(tmp_path)})
    assert re.search(r'rankrun: the template:\n(  .*\n)*  File ".*/slow.py", line 2, in <module>\n', result.stderr)


def test_heartbeats_put_a_stall_off(tmp_path):
    flags = ["--stall-timeout=2", "--on-stall=fail", "--report", tmp_path / "report.json"]
    result = run(RANKRUN, *flags, STUCK, "beats", status=124)
    assert innermost(json.loads((tmp_path / "report.json").read_text())["stacks"]) == {0: "sleeps"}
    assert "rankrun: no progress for 2s\nrankrun: rank 0:\n  File " in result.stderr


@pytest.mark.parametrize("method", START_METHODS)
def test_a_write_to_a_readonly_tensor_shows_its_line(method, tmp_path):
    rankrun.Bundle({"w": numpy.zeros(4)}).save(tmp_path / "model.safetensors")
    flags = ["-n2", "--start-method", method, "--model=model.safetensors", "--policy=readonly", "--report=report.json"]
    result = run(RANKRUN, *flags, STUCK, "sleeps", "writes", status=139, cwd=tmp_path)
    stack = json.loads((tmp_path / "report.json").read_text())["first_failure"]["stack"]
    assert 'wrote to read-only tensor "w"' in result.stderr
    assert f"rankrun: the signal came here:\n{stack}" in result.stderr
    assert re.findall(r", in (\S+)", stack) == ["<module>", "main", "writes"]


def test_an_abort_under_a_wrapper_shows_its_line_and_the_programs_own_faulthandler_wins():
    command = [RANKRUN, "bash", "-c", '"$@"; exit', "bash", sys.executable, STUCK, "aborts"]
    assert re.search(r"the signal came here:\n(  File .*\n)*.*, in aborts\n", run(*command, status=134).stderr)
    own = run(*command, status=134, env={"PYTHONFAULTHANDLER": "1"}).stderr
    assert own.startswith("Fatal Python error: Aborted")


def test_a_program_sees_no_new_thread_handler_or_slow_module():
    program = "import sys; modules = set(sys.modules); import os, signal; print(len(os.listdir('/proc/self/task')),"
    program += (
        "[signal.getsignal(n) for n in signal.valid_signals()], sorted(m for m in modules if 'rankrun' not in m))"
    )
    alone, as_rank = run(sys.executable, "-c", program).stdout, run(RANKRUN, sys.executable, "-c", program).stdout
    assert as_rank.replace("'faulthandler', ", "") == alone


@contextlib.contextmanager
def on_terminal(*command):
    """Gives the job and a function that types. Only its stdin is the terminal."""
    keys, terminal = pty.openpty()
    with open(keys, "wb", buffering=0) as keyboard, open(terminal) as stdin, started(*command, stdin=stdin) as job:
        yield job, lambda text: keyboard.write(text.encode())


@pytest.mark.parametrize("method", START_METHODS)
def test_any_rank_gets_a_debuggers_prompt_and_others_still_have_no_input(method):
    with on_terminal(RANKRUN, "-n3", "--start-method", method, STUCK, "ends", "debugs", "reads") as (job, type_keys):
        type_keys("p 6 * 7\nc\n")
        stdout = finish(job).stdout
    assert "42\n" in stdout
    assert "read ''" in stdout


@pytest.mark.parametrize(("place", "output"), [("debugs", "raw"), ("debugs_in_thread", "lines")])
def test_time_at_a_debuggers_prompt_is_no_stall(place, output):
    with on_terminal(RANKRUN, "--stall-timeout=1", "--output", output, STUCK, place) as (job, type_keys):
        assert job.stdout.readline() == "ready\n"
        type_keys("import sys; print('mark', file=sys.stderr)\n")
        while job.stderr.readline() not in ("mark\n", ""):
            pass
        time.sleep(2.5)
        type_keys("c\n")
        assert job.stderr.read() == ""


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="this pdb exits with no exception that the launcher could see")
def test_a_debugger_with_no_terminal_is_told_of_stdin():
    assert "name that rank with --stdin" in run(RANKRUN, "-n2", STUCK, "ends", "debugs", status=1).stderr


DDP = [RANKRUN, "-n3", "--start-method=forkserver", PROGRAMS / "real/watched_ddp.py"]


def test_ddp_has_the_same_result_however_often_it_is_asked():
    """The requests begin before rank 0 has opened the store, so that they interrupt the others' attempts to connect."""
    with started(*DDP, "train", stdin=subprocess.PIPE) as job:
        assert job.stdout.readline() == "started\n"
        asked = [run(RANKRUN, "--stacks", job.pid).stdout for _ in range(1000 if os.environ.get("TEST_LONG") else 150)]
        job.stdin.write("enough\n")
        steps, checksum = finish(job).stdout.split()[-2:]
    assert any(", in backward\n" in text for text in asked)
    assert run(*DDP, "train", steps).stdout.split()[-2:] == [steps, checksum]


def test_a_gloo_timeout_shows_the_rank_that_skipped_the_collective_and_its_loader(tmp_path):
    result = run(DDP[0], "--report", tmp_path / "report.json", *DDP[1:], "time_out", status=1)
    report = json.loads((tmp_path / "report.json").read_text())
    stacks = {(entry["kind"], *entry["ranks"]): entry["stack"] for entry in report["stacks"]}
    assert report["first_failure"]["rank"] != 1
    assert "dataloader.py" in stacks["rank", 1]
    assert stacks["child", 1].endswith(", in __getitem__\n")
    assert re.search(r"the others were here:\n(.*\n)*rankrun: rank 1:\n", result.stderr)


def test_torchs_breakpoint_gives_a_prompt_in_the_rank_that_it_names():
    with on_terminal(*DDP, "debug") as (job, type_keys):
        type_keys("import os; print('prompt of', os.environ['RANK'])\nc\n")
        assert "prompt of 1\n" in finish(job).stdout
