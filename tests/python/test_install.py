"""What installing the package gives."""

import importlib.metadata
import os
import re
import shutil
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import manual
import rankrun
from support import RANKRUN, ROOT, needs_git, run


def test_the_command_is_the_native_program_of_the_same_version():
    assert RANKRUN.read_bytes().startswith(b"\x7fELF")
    assert rankrun.__version__ == importlib.metadata.version("rankrun")
    assert rankrun.__version__ in run(RANKRUN, "--version").stdout


def test_scripts_run_with_the_interpreter_that_it_was_installed_into(tmp_path):
    (tmp_path / "where.py").write_text("import sys; print(sys.prefix)")
    (tmp_path / "link").symlink_to(RANKRUN)  # as pipx makes
    assert run(tmp_path / "link", tmp_path / "where.py", env={"PATH": "/nowhere"}).stdout.strip() == sys.prefix


def test_the_package_is_typed_and_needs_nothing():
    assert (Path(rankrun.__file__).parent / "py.typed").exists()
    assert not importlib.metadata.requires("rankrun")
    assert "cp310-abi3" in importlib.metadata.distribution("rankrun").read_text("WHEEL")


def test_importing_it_and_joining_a_job_loads_no_framework():
    program = "import rankrun, sys; rankrun.init(); print({'numpy', 'torch', 'multiprocessing'} & set(sys.modules))"
    assert run(sys.executable, "-c", program).stdout.strip() == "set()"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    if not os.environ.get("TEST_LONG") or not shutil.which("micromamba"):
        pytest.skip("it downloads a toolchain and builds three times, so it needs TEST_LONG=1 and micromamba")
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "packaging/build_wheel.sh", folder)
    return folder


def test_the_portable_wheel_is_small_has_gpu_support_and_names_nothing_of_its_builder(dist):
    (wheel,) = dist.glob("*-cp310-abi3-manylinux_2_28_*.whl")
    assert wheel.stat().st_size < 3_000_000
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if re.search(r"mpi\w*\.so", name)] == []
        assert b"cudaIpcOpenMemHandle" in archive.read("rankrun/rankrun")
        assert [name for name in archive.namelist() if b"old-glibc" in archive.read(name)] == []


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", pytest.param("git", marks=needs_git)])
def test_the_readmes_first_job_runs_in_a_clean_environment(source, dist, tmp_path):
    """It is given torch and pip from the tests' large environment, which has no rankrun."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "shared.pth").write_text((Path(sysconfig.get_path("purelib")) / "shared.pth").read_text())
    for name in ("gloo_exit.py", "gloo_exit.pth"):
        shutil.copy(Path(sysconfig.get_path("purelib")) / name, packages)
    no_tools = {"PATH": str(tmp_path / "env/bin")}
    target = f"git+file://{ROOT}" if source == "git" else next(dist.glob(source))
    pip = [tmp_path / "env/bin/python", "-m", "pip", "install", "--no-deps", target]
    run(*pip, cwd=tmp_path, env=no_tools if source == "*.whl" else {})

    program = next(block for block in manual.blocks("python") if block.page.name == "README.md")
    (tmp_path / program.file_name).write_text(program.text)
    command = re.search(rf"^rankrun .*{program.file_name}$", program.page.read_text(), re.MULTILINE)[0]
    assert run(*command.split(), cwd=tmp_path, env=no_tools).stdout.count("has finished") == 2
