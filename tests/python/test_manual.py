"""The README and the manual: their commands and programs run, and their links lead somewhere."""

import os
import re
import shutil
import socket
import sys
import sysconfig
from pathlib import Path

import pytest

import manual
from support import RANKRUN, ROOT, run

QUICKSTART = "examples/quickstart.sh"

# What lets several nodes be this host, on its loopback alone. The pages mean Open MPI by mpirun, and MPICH by mpiexec.
MPI_LAUNCHERS = {"mpirun": "mpirun.openmpi", "mpiexec": "mpiexec.mpich"}
ON_ONE_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "UCX_NET_DEVICES": "lo",
    "PET_RDZV_CONF": "last_call_timeout=1",  # an elastic job would wait 30 s for more nodes
}


def is_run(command):
    return command != QUICKSTART and not manual.needs_checkout(command) and not command.startswith("srun ")


def with_places(blocks):
    return pytest.mark.parametrize("block", blocks, ids=[block.place for block in blocks])


SHELL_BLOCKS = manual.blocks("sh", "console")
COMMANDS = [command for block in SHELL_BLOCKS for command, _ in manual.commands(block)]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The C library and its header, installed from the build that run.sh made for the package."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", Path(sys.prefix).parent / "cmake", "--component", "Unspecified", "--prefix", folder)
    return folder


@pytest.fixture
def shell(tmp_path, prefix):
    """Runs a command as a reader would, with rankrun installed, in a folder that has what the pages name."""
    libraries = next(prefix.rglob("pkgconfig")).parent
    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "torchrun").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m torch.distributed.run "$@"\n')
    (tools / "torchrun").chmod(0o755)
    environment = manual.furnish(tmp_path) | {
        "PATH": f"{RANKRUN.parent}:{tools}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(libraries / "pkgconfig"),
        "LD_LIBRARY_PATH": str(libraries),
    }
    return lambda command, **variables: run(
        "bash", "-o", "pipefail", "-ec", command, cwd=tmp_path, env=environment | variables
    )


def free_port():
    with socket.create_server(("localhost", 0)) as server:
        return server.getsockname()[1]


def on_this_machine(command, request, folder):
    """The command and its variables, with the stand-in for its GPUs, and this host for its nodes."""
    if "--device cuda" in command:
        return command, request.getfixturevalue("two_gpus")
    if "libcuda_standin" in command:
        (folder / "build/dev").mkdir(parents=True)
        (folder / "build/dev/lib").symlink_to(request.getfixturevalue("standin").parent)
        return command, {"TMPDIR": str(folder)}
    if "node0" not in command:
        return command, {}
    first, rest = command.split(" ", 1)
    if first in MPI_LAUNCHERS and not shutil.which(MPI_LAUNCHERS[first]):
        pytest.skip(f"{MPI_LAUNCHERS[first]} is not installed")
    rest = re.sub(r"\bnode[01]\b", "localhost", rest).replace(":29400", f":{free_port()}")
    return f"{MPI_LAUNCHERS.get(first, first)} {rest}", ON_ONE_HOST


def test_a_block_that_is_not_checked_is_plain_text_with_no_command():
    others = [block for block in manual.blocks() if block.language not in ("sh", "console", "ini", "c", "python")]
    assert {block.language for block in others} <= {"text", ""}
    assert [block.place for block in others if re.search(r"^(\$ |rankrun +-)", block.text, re.MULTILINE)] == []


@with_places([block for block in SHELL_BLOCKS if any(is_run(command) for command, _ in manual.commands(block))])
def test_commands_succeed_and_print_what_is_shown(block, shell, tmp_path, request):
    def without_this_machines_memory(text):
        return re.sub(r"^(host .*?) +\S+ \wiB( +\S+ \wiB)$", r"\1\2", text, flags=re.MULTILINE)

    for program in manual.blocks("c", "python"):
        if program.page == block.page and program.file_name:
            (tmp_path / program.file_name).write_text(program.text)
    for command, shown in manual.commands(block):
        if is_run(command):
            adapted, variables = on_this_machine(command, request, tmp_path)
            printed = shell(adapted, **variables).stdout
            assert shown is None or without_this_machines_memory(printed) == without_this_machines_memory(shown)


def test_the_commands_of_the_long_runs_name_scripts_and_flags_that_exist(shell):
    """test_manual_checkout.py runs them, and through two_hosts.sh the one for Slurm."""
    left_out = "\n".join(command for command in COMMANDS if not is_run(command))
    scripts = re.findall(r"(?:^| )((?:tests|examples|packaging|\.ci)/[\w/.]+)", left_out, re.MULTILINE)
    assert scripts and [script for script in scripts if not os.access(ROOT / script, os.X_OK)] == []
    [flags] = re.findall(r"^srun .*\brankrun (.*)", left_out, re.MULTILINE)
    shell(f"rankrun --print-config {flags}")


def test_the_quickstart_prints_the_table_in_the_readme():
    def rows(text):
        return re.findall(r"^(\d+ +\w+) +(\S+) -> (\S+) +(\S+)$", text, re.MULTILINE)

    assert QUICKSTART in COMMANDS
    [table] = [block.text for block in manual.blocks("text") if block.page.name == "README.md" and rows(block.text)]
    printed = run(ROOT / QUICKSTART).stdout
    assert table.splitlines()[0] in printed
    assert len(rows(table)) == 3
    # The last digits vary with the machine, with the text that it trains on, and with the race between shared ranks.
    for (launch, first, last, difference), real in zip(rows(table), rows(printed), strict=True):
        assert launch == real[0]
        assert float(first) == pytest.approx(float(real[1]), rel=0.05)
        assert "shared" in launch or float(last) == pytest.approx(float(real[2]), rel=0.1)
        assert (float(difference) < 1e-4) == (float(real[3]) < 1e-4)


@with_places(manual.blocks("ini"))
def test_configs_pass_the_check(block, shell, tmp_path):
    if "cpus" in block.text and not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("it names CPUs 0 and 1, which this process may not use")
    (tmp_path / "job.ini").write_text(block.text)
    (tmp_path / "train").touch(0o755)
    shell("rankrun --check -c job.ini")


@with_places([block for block in manual.blocks("python") if not block.file_name])
def test_python_programs_run(block, shell, tmp_path):
    (tmp_path / "program.py").write_text(block.text)
    shell("python program.py")


@with_places(manual.blocks("c"))
def test_c_compiles_without_warnings(block, shell, tmp_path):
    source = block.text
    if "int main" not in source:
        head = "#include <rankrun.h>\n#include <stdio.h>\nint step(rankrun_job *job, float *gradients, size_t count)"
        source = f"{head} {{\n{source}return 0;\n}}\n"
    (tmp_path / "snippet.c").write_text(source)
    shell("cc -std=c11 -Wall -Wextra -Werror -c snippet.c $(pkg-config --cflags rankrun)")


@with_places([block for block in manual.blocks("c", "python") if block.file_name])
def test_a_named_program_is_used_by_a_command_on_its_page(block):
    on_page = [command for other in SHELL_BLOCKS if other.page == block.page for command, _ in manual.commands(other)]
    assert any(block.file_name in command for command in filter(is_run, on_page))


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", manual.prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in manual.anchors(target), link


def test_the_readme_lists_every_page():
    assert [page.name for page in manual.PAGES[1:] if f"(docs/{page.name})" not in manual.PAGES[0].read_text()] == []


def test_cmake_and_pip_both_install_the_man_page_and_the_completion(prefix):
    for share in (prefix / "share", Path(sysconfig.get_path("data")) / "share"):
        assert (share / "man/man1/rankrun.1").read_bytes() == (ROOT / "docs/rankrun.1").read_bytes()
        script = 'source "$0"; complete -p rankrun'
        assert "-F _rankrun" in run("bash", "-ec", script, share / "bash-completion/completions/rankrun").stdout


def test_the_man_page_is_typeset_without_warnings_and_has_every_flag():
    if not shutil.which("groff"):
        pytest.skip("groff is not installed")
    page = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rHY=0", ROOT / "docs" / "rankrun.1")
    assert page.stderr == ""
    flags = set(re.findall(r"--[a-z][a-z-]+", run(RANKRUN, "--help").stdout))
    assert flags and not flags - set(re.findall(r"--[a-z][a-z-]+", page.stdout))
