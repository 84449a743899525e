"""The manual's commands that build, install or test the project. They run in one copy of it, in the pages' order."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

import manual
from support import ROOT, finish, needs_git, only_in_long_runs, run, started

pytestmark = [only_in_long_runs, needs_git]

COMMANDS = [
    command for block in manual.blocks("sh") for command, _ in manual.commands(block) if manual.needs_checkout(command)
]

# What a reader fills in, and less of the work that is there to take time.
REPLACEMENTS = {
    "/path/to/python-with-torch": sys.executable,
    "[CHECK...]": "manual",
    "python3 gpu-kit": f"{sys.executable} build/gpu-kit",
    "--repeat 20": "--repeat 2",
    "fuzz/run.sh 600": "fuzz/run.sh 1",
    "bench/run.sh": "bench/run.sh --smoke",
}

# The copy's suites have a test program or two each, and what is installed as root lands in a folder of its own.
KEPT_PYTHON_TESTS = ["test_load_into.py", "test_real_gpu.py"]  # the kit packs the second
WRAPPERS = {
    "ctest": f'exec "{shutil.which("ctest")}" "$@" --tests-regex job_mail_threads_test',
    "sudo": 'exec env DESTDIR="$PWD/build/root" "$@"',
    "pip": 'exec "$PIP_ENV/bin/python" -m pip "$@"',
}

# What must work after a command that has those words.
RESULTS = {
    "pip install": '"$PIP_ENV/bin/rankrun" --version && "$PIP_ENV/bin/python" -c "import rankrun"',
    "cmake --install": "build/root/usr/local/bin/rankrun --version",
    "UPDATE_REFERENCE": "git diff --exit-code",
    "--plot": "! git diff --quiet docs/performance.svg",
}

NEEDS_MICROMAMBA = ("versions.sh", "old_glibc.sh", "build_wheel.sh", ".whl")
NO_GPU_STATUS = 77
HANG_TIMEOUT_S = 3600


@pytest.fixture(scope="module")
def checkout():
    """It has a folder of wrappers beside it, which the user "nobody" can reach too."""
    with tempfile.TemporaryDirectory(prefix="rankrun-checkout-") as folder:
        tree, wrappers = Path(folder, "rankrun"), Path(folder, "wrappers")
        os.chmod(folder, 0o755)
        run("git", "clone", ROOT, tree)
        run("git", "rm", "tests/python/test_*.py", *(f":!tests/python/{name}" for name in KEPT_PYTHON_TESTS), cwd=tree)
        wrappers.mkdir()
        for name, script in WRAPPERS.items():
            (wrappers / name).write_text(f"#!/bin/sh\n{script}\n")
            (wrappers / name).chmod(0o755)
        yield tree


@pytest.mark.parametrize("command", COMMANDS)
def test_the_command_succeeds(command, checkout, tmp_path):
    if "tests/cluster/" in command and os.geteuid() != 0:
        pytest.skip("it needs root, to make hosts or to install qemu")
    if any(name in command for name in NEEDS_MICROMAMBA) and not shutil.which("micromamba"):
        pytest.skip("it needs micromamba")
    status = NO_GPU_STATUS if "gpu-kit/run.py" in command and not os.path.exists("/dev/nvidiactl") else 0
    script = " && ".join([command, *(check for words, check in RESULTS.items() if words in command)])
    for shown, used in REPLACEMENTS.items():
        script = script.replace(shown, used)
    venv.create(tmp_path, with_pip="pip install" in command)
    variables = {"PATH": f"{checkout.parent / 'wrappers'}:{os.environ['PATH']}", "PIP_ENV": str(tmp_path)}
    options = {"cwd": checkout, "env": variables, "stderr": subprocess.STDOUT, "start_new_session": True}
    with started("env", "--unset=TEST_LONG", "bash", "-c", script, **options) as shell:
        try:
            finish(shell, status, HANG_TIMEOUT_S)
        finally:
            if shell.returncode is None:  # it is unreaped, so the group is still ours
                os.killpg(shell.pid, signal.SIGKILL)
