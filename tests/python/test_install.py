"""What installing the package gives."""

import importlib.metadata
import sys
from pathlib import Path

import rankrun
from support import RANKRUN, run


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
