"""The fork server: an unmodified program cannot tell it from spawn."""

import gzip
import os
import re
import subprocess
import sys

import pytest

from support import PROGRAMS, RANKRUN, reports, run, started


def observe(method, *arguments, cwd):
    with started(RANKRUN, "--start-method", method, *arguments, stdin=subprocess.PIPE, cwd=cwd) as process:
        stdout, stderr = process.communicate("typed")
    result = subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
    return {
        "status": process.returncode,
        "reports": reports(result),
        "other output": sorted(line for line in stdout.splitlines() if not line.startswith("{")),
        "stderr": re.split(r"^rankrun: ", stderr, flags=re.MULTILINE)[0],
    }


@pytest.mark.parametrize(
    ("program", "cwd"),
    [(["programs/probe.py"], PROGRAMS.parent), (["-m", "programs.probe"], PROGRAMS.parent), (["probe.py"], PROGRAMS)],
)
def test_a_program_sees_what_it_sees_under_spawn(program, cwd):
    arguments = ["-n", 2, *program, "return", "${local_rank}", "--", "-m"]
    expected = observe("spawn", *arguments, cwd=cwd)
    assert [report["stdin"] for report in expected["reports"]] == ["typed", ""]
    assert expected["other output"] == ["at exit 0", "at exit 1"]
    assert observe("forkserver", *arguments, cwd=cwd) == expected


@pytest.mark.parametrize("program", [["probe.py"], ["-m", "probe"]])
@pytest.mark.parametrize(
    ("how", "status"), [("7", 7), ("a message", 1), ("raise", 1), ("interrupt", 130), ("terminate", 143)]
)
def test_a_program_ends_as_it_does_under_spawn(program, how, status):
    expected = observe("spawn", *program, how, cwd=PROGRAMS)
    assert expected["status"] == status
    assert observe("forkserver", *program, how, cwd=PROGRAMS) == expected


@pytest.mark.parametrize("program", [["broken.py"], ["-m", "absent"]])
def test_a_program_that_cannot_run_fails_as_it_does_under_spawn(program, tmp_path):
    (tmp_path / "broken.py").write_text("def broken(:\n")
    expected = observe("spawn", *program, cwd=tmp_path)
    assert expected["status"] == 1
    assert observe("forkserver", *program, cwd=tmp_path) == expected


def test_ranks_have_their_own_seeds_threads_and_data_loaders(tmp_path):
    config = tmp_path / "job.ini"
    config.write_text("[job]\nranks = 2\nstart_method = forkserver\n[rank 1]\nenv.OMP_NUM_THREADS = 2\n")
    options = ["-c", config, "--preload", "auto,numpy.random"]
    first, second = reports(run(RANKRUN, *options, PROGRAMS / "torch_probe.py"))
    assert all(ours != theirs for ours, theirs in zip(first["draws"], second["draws"], strict=True))
    assert (first["threads"], second["threads"]) == (1, 2)
    for report in (first, second):
        assert (report["preloaded"], report["product"], report["loaded"]) == (True, 256**3, [[0, 1, 4, 9]])


def test_modules_in_the_current_folder_are_not_imported_for_a_script_elsewhere(tmp_path):
    for name in ("ast", "tokenize", "runpy"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')\n")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/train.py").write_text("print('ran')\n")
    assert run(RANKRUN, "--start-method", "forkserver", "src/train.py", cwd=tmp_path).stdout == "ran\n"


def test_a_rank_with_torch_preloaded_flushes_everything_and_leaves_no_file(tmp_path):
    (tmp_path / "train.py").write_text(
        "import ctypes, os, torch\n"
        "torch.ones(64, 64) @ torch.ones(64, 64)\n"
        "log = open('log', 'w')\n"
        "log.write(str(os.getpid()))\n"
        "libc = ctypes.CDLL(None)\n"
        "libc.fopen.restype = ctypes.c_void_p\n"
        "libc.fputs(b'from C', ctypes.c_void_p(libc.fopen(b'c_log', b'w')))\n"
    )
    run(RANKRUN, "--start-method", "forkserver", "train.py", cwd=tmp_path)
    pid = int((tmp_path / "log").read_text())
    assert (tmp_path / "c_log").read_text() == "from C"
    assert not [name for name in os.listdir("/dev/shm") if f"_{pid}_" in name]


def test_a_preloaded_module_is_imported_once_for_all_ranks_and_attempts(tmp_path):
    (tmp_path / "heavy.py").write_text("print('imported')\n")
    (tmp_path / "train.py").write_text(
        "import os, heavy\nprint('ran')\nraise SystemExit(os.environ['TORCHELASTIC_RESTART_COUNT'] != '2')\n"
    )
    options = ["--start-method", "forkserver", "--preload", "heavy", "--max-restarts", 2]
    assert run(RANKRUN, *options, tmp_path / "train.py").stdout.split() == ["imported", "ran", "ran", "ran"]


def test_an_interpreter_given_as_the_program_is_refused_and_not_forked_inside_an_import():
    program = [sys.executable, "-c", "import rankrun; print('forked')"]
    with started(RANKRUN, "--start-method", "forkserver", *program) as process:
        stdout, stderr = process.communicate()
    assert process.returncode != 0 and not stdout
    assert "the fork server must start Python itself" in stderr


def test_a_preload_that_is_not_installed_is_named():
    options = ["--start-method", "forkserver", "--preload", "absent_module"]
    with started(RANKRUN, *options, PROGRAMS / "probe.py") as process:
        assert 'cannot preload "absent_module"' in process.communicate()[1]
    assert process.returncode != 0


KEEPER = """
class Keeper:
    pass

def keeps_the_globals():
    pass
"""


@pytest.mark.parametrize("place", ["own", "keeper.log", "keeper.Keeper.log"])
@pytest.mark.parametrize("opener", [open, gzip.open])
def test_a_file_left_open_is_finished_at_exit_even_by_a_preloaded_module(tmp_path, place, opener):
    (tmp_path / "keeper.py").write_text(KEEPER)
    call = f"{'gzip.' if opener is gzip.open else ''}open('log', 'wt')"
    (tmp_path / "main.py").write_text(f"import gzip, keeper\n{place} = {call}\n{place}.write('all of it')\n")
    if "lost gzip_file" in run(sys.executable, "-X", "dev", "main.py", cwd=tmp_path).stderr:
        pytest.skip("this Python leaves the file unfinished with no launcher too")
    (tmp_path / "log").unlink()
    run(RANKRUN, "--start-method", "forkserver", "--preload", "keeper", "main.py", cwd=tmp_path)
    with opener(tmp_path / "log", "rt") as file:
        assert file.read() == "all of it"


def test_an_object_that_a_preloaded_module_holds_is_finalised_at_exit(tmp_path):
    (tmp_path / "keeper.py").write_text(KEEPER)
    (tmp_path / "main.py").write_text(
        "import keeper, os\nclass Last:\n    def __del__(self, write=os.write):\n        write(1, b'finalised')\n"
        "keeper.Keeper.last = Last()\n"
    )
    assert (
        "finalised"
        in run(RANKRUN, "--start-method", "forkserver", "--preload", "keeper", "main.py", cwd=tmp_path).stdout
    )


@pytest.mark.parametrize("opener", [open, gzip.open])
def test_what_a_preloaded_module_writes_in_its_exit_handler_is_kept(tmp_path, opener):
    call = f"{'gzip.' if opener is gzip.open else ''}open('log', 'wt')"
    (tmp_path / "early.py").write_text(
        f"import atexit, gzip\nlog = {call}\natexit.register(lambda: log.write('bye'))\n"
    )
    (tmp_path / "main.py").write_text("import early\n")
    run(RANKRUN, "--start-method", "forkserver", "--preload", "early", "main.py", cwd=tmp_path)
    with opener(tmp_path / "log", "rt") as file:
        assert file.read() == "bye"


@pytest.mark.parametrize("early", ["", "import sys\nsys.modules['__main__'].touched = []\n"])
def test_native_objects_in_a_scripts_globals_are_finalised_at_exit(tmp_path, early):
    (tmp_path / "early.py").write_text(early)
    (tmp_path / "main.py").write_text(
        "import os\ndef steps():\n    try:\n        yield\n    finally:\n        os.write(1, b'finalised')\n"
        "unfinished = steps()\nnext(unfinished)\n"
    )
    result = run(RANKRUN, "--start-method", "forkserver", "--preload", "early", "main.py", cwd=tmp_path)
    assert "finalised" in result.stdout


def test_the_collector_sees_and_frees_what_a_preloaded_module_made(tmp_path):
    (tmp_path / "early.py").write_text("class Node: pass\nnode = Node()\nnode.next = node\n")
    (tmp_path / "main.py").write_text(
        "import early, gc, weakref\nnode = weakref.ref(early.node)\ndel early.node\ngc.collect()\nprint(node())\n"
    )
    assert (
        run(RANKRUN, "--start-method", "forkserver", "--preload", "early", "main.py", cwd=tmp_path).stdout == "None\n"
    )


def test_each_rank_runs_the_c_exit_handlers_of_what_was_preloaded_with_torch(tmp_path):
    (tmp_path / "early.py").write_text(
        "import ctypes, torch\nlibc = ctypes.CDLL(None)\nlibc.strdup.restype = ctypes.c_void_p\n"
        "libc['__cxa_atexit'](libc.puts, ctypes.c_void_p(libc.strdup(b'bye')), None)\n"
    )
    (tmp_path / "main.py").write_text("import early\n")
    result = run(RANKRUN, "-n", 2, "--start-method", "forkserver", "--preload", "early", "main.py", cwd=tmp_path)
    assert result.stdout == "bye\nbye\n"


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_what_a_file_buffered_before_the_fork_is_written_once(tmp_path, method):
    (tmp_path / "early.py").write_text("log = open('log', 'a')\nlog.write('before ')\ndef keeps_the_globals(): pass\n")
    (tmp_path / "main.py").write_text("import early, rankrun\nrankrun.init()\nearly.log.write('after ')\n")
    preload = ["--preload", "early"] if method == "forkserver" else []
    run(RANKRUN, "-n", 2, "--start-method", method, *preload, "main.py", cwd=tmp_path)
    assert (tmp_path / "log").read_text() == "before after after "


def test_a_script_that_frees_its_ddp_does_not_deadlock_with_gloo():
    result = run(RANKRUN, "-n", 2, "--start-method", "forkserver", PROGRAMS / "local_ddp.py")
    assert result.stdout.count("reduced") == 2
