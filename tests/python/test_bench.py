"""The benchmark's driver: what it refuses, what it counts as a failure, and how it stops. Nothing here is timed."""

import os
import signal
import sys

import pytest

from support import ROOT, finish, run, started

BENCH = ROOT / "tests/bench"
WITH_PYTHON3 = {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}


def driver(source):
    imports = "from driver import measure, process\n"
    return [sys.executable, "-c", f"import sys\nsys.path.insert(0, {str(BENCH)!r})\n{imports}{source}"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["strat"], "there is no section 'strat'; choose from start"),
        (["--repeats", "0"], "at least 1"),
        (["--merge", "absent.json"], "there is no file 'absent.json' to merge"),
        (["--json", "absent/results.json"], "a folder that exists"),
        (["--plot", "plot.png"], "end its name with .svg"),
    ],
)
def test_a_bad_argument_is_refused_before_the_build(tmp_path, arguments, message):
    stderr = run(BENCH / "run.sh", *arguments, status=2, cwd=tmp_path, env=WITH_PYTHON3).stderr
    assert message in stderr
    assert "Building" not in stderr


def test_help_needs_no_build():
    result = run(BENCH / "run.sh", "--help", env=WITH_PYTHON3)
    assert "--smoke" in result.stdout
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("command", "timeout_s", "message"),
    [
        (["no-such-peer"], 600, "cannot start no-such-peer"),
        (["sh", "-c", "echo 1; exit 3"], 600, "exit status 3"),
        (["echo", "warning"], 600, "'warning'"),
        (["echo"], 600, "out of range"),
        (["sleep", "600"], 0, "stopped after 0 s"),
    ],
)
def test_a_run_that_goes_wrong_is_reported_and_leaves_no_figure(command, timeout_s, message):
    source = f"""
process.TIMEOUT_S = {timeout_s}
def bad():
    return [("bad", float(process.run({command}).lines[0][0]))]
print(*measure.race([bad, lambda: [("good", 1.0)]], repeats=1))
"""
    result = run(*driver(source))
    assert result.stdout == "good\n"
    assert message in result.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_driver_that_is_stopped_ends_the_command_that_it_runs(signal_number):
    source = """
import time
process.exit_on_signals()
with process.held(["sh", "-c", "echo $$; exec sleep 600"], ranks=1) as (lines, _):
    print(lines[0][0], flush=True)
    while True:
        time.sleep(0.01)  # a signal that comes just before a sleep is handled only after it
"""
    with started(*driver(source)) as process:
        pid = int(process.stdout.readline())
        process.send_signal(signal_number)
        assert finish(process, status=128 + signal_number).stderr == ""
    assert not os.path.exists(f"/proc/{pid}")
