"""Runs the installed command and the programs under test."""

import contextlib
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).parent / "programs"
RANKRUN = Path(sysconfig.get_path("scripts")) / "rankrun"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
START_METHODS = ["spawn", "fork", "forkserver"]

only_in_long_runs = pytest.mark.skipif(not os.environ.get("TEST_LONG"), reason="it is slow; set TEST_LONG=1")
needs_git = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this tree is no git repository")

# Only a hang takes this long.
HANG_TIMEOUT_S = 600


@contextlib.contextmanager
def started(*command, env=None, **options):
    """A running process with piped output, which does not outlive the block."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | (env or {})
    with subprocess.Popen([*map(str, command)], text=True, env=environment, **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0, timeout_s=HANG_TIMEOUT_S):
    stdout, stderr = process.communicate(timeout=timeout_s)
    assert process.returncode == status, f"{process.args}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(*command, status=0, **options):
    with started(*command, **options) as process:
        return finish(process, status)


def reports(result):
    """The JSON objects that a job's ranks printed, in order of rank."""
    objects = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    return sorted(objects, key=lambda report: report["rank"])


def open_bundle(layout, policy="readonly"):
    """The bundle that a packer's layout writes, opened in this process."""
    import numpy

    import rankrun

    table_fd, data_fd, offsets = layout.write_bundle()
    os.close(table_fd)
    with open(data_fd, "rb") as file:
        data = numpy.fromfile(file, numpy.uint8)
    views = {name: data[offsets[name] :][: block.nbytes] for block in layout.blocks for name in block.names}
    return rankrun.Bundle(views, policy=policy)


def untimed(text):
    """Without the time and the process id that torch puts before a warning."""
    return re.sub(r"\b[WEI]\d{3,4} [\d:.]+( \d+)?", "", text)


def hub_model(name):
    """The folder of a model in the hub cache. It is downloaded if need be, and the test is skipped if it cannot be."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        try:
            path = try_to_load_from_cache(name, file) or hf_hub_download(name, file)
        except Exception as error:
            pytest.skip(f"{name} is not in the hub cache and cannot be downloaded: {error}")
    return Path(path).parent
