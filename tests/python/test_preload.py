"""What a template imports and sets up, and that its ranks are none the worse for it."""

import pytest

from rankrun._preload import choose
from rankrun._scan import scan_module, scan_script
from support import RANKRUN, reports, run

TORCH = ["torch", "torch._dynamo"]
SETS_A = "import os\nos.environ['A'] = 'b'\n"


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)


@pytest.fixture
def preloaded(tmp_path, monkeypatch):
    """What the fork server would preload for main.py, given its source and the other files."""

    def find(source, files=None, names=("auto",)):
        write(tmp_path, {"main.py": source, **(files or {})})
        monkeypatch.syspath_prepend(tmp_path / "site-packages")
        monkeypatch.syspath_prepend(tmp_path)
        return [
            each.module for each in choose(list(names), scan_script(str(tmp_path / "main.py"))) if not each.obstacle
        ]

    return find


def launch(folder, method, *options):
    return run(RANKRUN, "-n", 2, "--start-method", method, *options, "main.py", cwd=folder)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import json", []),
        ("from torch.nn import Linear\nimport numpy as np", [*TORCH, "numpy"]),
        ("def main():\n    import torch", TORCH),
        ("from . import torch", []),
        ("import os\nos.environ['RANK'], os.environ.get('X')\nimport torch", TORCH),
        ("import numpy, os\nos.environ['MKL_NUM_THREADS'] = '2'\nimport torch", ["numpy"]),
        ("from os import environ\nenviron.setdefault('A', 'b')\nimport torch", []),
        ("import os\nos.environ |= {'A': 'b'}\nimport torch", []),
        ("import os\ndel os.environ['A']\nimport torch", []),
        ("import os\nos.putenv('A', 'b')\nimport torch", []),
        ("import torch\ndef broken(:", []),
        ("import os, torch\nos.environ['MASTER_PORT'] = '1'", TORCH),
        ("import os, torch\nos.environ['TORCHINDUCTOR_CACHE_DIR'] = 'cache'", ["torch"]),
        ("import os, torch\nos.environ['PYTORCH_CUDA_ALLOC_CONF'] = os.environ['HF_HOME'] = 'x'", TORCH),
        ("import isaacgym, torch", []),
        ("import os\ndef main():\n    import torch\nos.environ['OMP_NUM_THREADS'] = '2'\nmain()", []),
        ("from transformers import Trainer", TORCH),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import torch", []),
        ("import sys\nsys.path.append('..')\nimport far_away_settings, torch", []),
    ],
)
def test_auto_takes_the_frameworks_imported_before_the_environment_is_written(preloaded, source, expected):
    assert preloaded(source) == expected


@pytest.mark.parametrize(
    ("source", "files", "expected"),
    [
        ("import settings, torch", {"settings.py": SETS_A}, []),
        ("import torch, settings", {"settings.py": SETS_A}, TORCH),
        ("from app import main", {"app/__init__.py": "from .cli import main", "app/cli.py": "import torch"}, TORCH),
        ("from app import cli", {"app/cli.py": "from . import env\nimport torch", "app/env.py": SETS_A}, []),
        ("import left", {"left.py": "import right", "right.py": "import left, numpy"}, ["numpy"]),
        ("import tool", {"site-packages/tool.py": "import torch"}, TORCH),
        ("import tool, torch", {"site-packages/tool.py": SETS_A}, []),
        ("import tool, torch", {"site-packages/tool.py": "import os\ndef rare():\n    os.environ['A'] = 'b'"}, TORCH),
    ],
)
def test_auto_follows_imports(preloaded, source, files, expected):
    assert preloaded(source, files) == expected


def test_auto_follows_a_package_that_is_run_as_a_module(tmp_path, monkeypatch):
    write(tmp_path, {"app/__init__.py": "import numpy\n" + SETS_A, "app/__main__.py": "import torch"})
    monkeypatch.syspath_prepend(tmp_path)
    assert [each.module for each in choose(["auto"], scan_module("app")) if not each.obstacle] == ["numpy"]


def test_a_write_of_the_value_that_a_variable_has_is_no_obstacle(preloaded, monkeypatch):
    monkeypatch.setenv("A", "b")
    assert preloaded(SETS_A + "import torch") == TORCH
    assert preloaded(SETS_A.replace("'b'", "'c'") + "import torch") == []


def test_a_settings_module_that_is_named_is_preloaded_in_its_turn(preloaded):
    files = {"settings.py": SETS_A}
    assert preloaded("import settings, torch", files, ["auto", "settings"]) == ["settings", *TORCH]


def test_a_module_that_would_miss_a_variable_is_left_to_the_ranks_with_a_notice(tmp_path):
    reader = "import os\nprint(os.environ.get('A'))\n"
    write(tmp_path, {"settings.py": SETS_A, "reader.py": reader, "main.py": "import settings, reader\n"})
    result = launch(tmp_path, "forkserver", "--preload", "reader")
    assert result.stdout == "b\nb\n"
    assert f"cannot preload reader, since {tmp_path}/settings.py:2 may change" in result.stderr
    assert "give A that value before the launch" in result.stderr
    assert launch(tmp_path, "forkserver", "--preload", "reader", "--quiet").stderr == ""


def test_the_error_of_a_half_loaded_module_is_its_own(tmp_path):
    once = (
        "import sys\nassert not hasattr(sys, 'tried'), 'loaded twice'\nsys.tried = True\nraise ValueError('its own')\n"
    )
    write(tmp_path, {"numpy.py": once, "main.py": "import numpy\n"})
    result = run(RANKRUN, "--start-method", "forkserver", "main.py", cwd=tmp_path, status=1)
    assert "ValueError: its own" in result.stderr and "loaded twice" not in result.stderr


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_the_main_thread_has_the_ranks_id(tmp_path, method):
    main = "import os, threading, rankrun\nrankrun.init()\nprint(threading.main_thread().native_id == os.getpid())\n"
    write(tmp_path, {"main.py": main})
    assert launch(tmp_path, method).stdout == "True\nTrue\n"


def test_ranks_exit_though_torch_started_its_pool_before_the_fork(tmp_path):
    main = "import torch, rankrun\ntorch.set_num_threads(2)\nrankrun.init()\nprint(torch.get_num_threads())\n"
    write(tmp_path, {"main.py": main})
    assert launch(tmp_path, "fork", "--timeout", "2m").stdout == "2\n2\n"


def test_auto_says_once_that_it_missed_torch(tmp_path):
    files = {"torch/__init__.py": "from . import _C\n", "torch/_C.py": "", "main.py": "__import__('torch')\n"}
    write(tmp_path, files)
    assert launch(tmp_path, "forkserver").stderr.count("add --preload torch") == 1
    assert launch(tmp_path, "forkserver", "--preload", "none").stderr == ""


@pytest.mark.parametrize(
    ("early", "cause"),
    [
        ("import os\nseen = os.environ.get('LOCAL_RANK')", "early read LOCAL_RANK"),
        ("import os\nseen = os.environ.setdefault('RANK', '0')", "early read RANK"),
        ("import os\nseen = os.environ['MASTER_PORT'] = '1'", "a preloaded module set MASTER_PORT"),
        (
            "import concurrent.futures as f\npool = f.ThreadPoolExecutor(1)\nseen = pool.submit(int).result()",
            "a preloaded module started the thread",
        ),
    ],
)
def test_a_rank_that_a_preloaded_module_would_mislead_starts_afresh(tmp_path, early, cause):
    main = "import early, os, sys\nprint(os.environ['RANK'], early.seen, sys.argv)\nimport rankrun\n"
    write(tmp_path, {"early.py": early, "main.py": main + "rankrun.init().barrier()\n"})
    result = launch(tmp_path, "forkserver", "--preload", "early")
    assert sorted(result.stdout.splitlines()) == sorted(launch(tmp_path, "spawn").stdout.splitlines())
    assert f"starts afresh, without what was preloaded, since {cause}" in result.stderr


def test_a_rank_with_its_own_python_variables_has_them_obeyed(tmp_path):
    write(tmp_path, {"main.py": "print(__debug__)\n", "job.ini": "[rank 1]\nenv.PYTHONOPTIMIZE = 1\n"})
    assert sorted(launch(tmp_path, "forkserver", "-c", "job.ini").stdout.split()) == ["False", "True"]


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_variables_that_an_import_sets_reach_the_ranks(tmp_path, method):
    names = ["NEW", "OMP_NUM_THREADS", "PYTORCH_NVML_BASED_CUDA_CHECK"]
    early = f"import os\nfor name in {names}:\n    os.environ[name] = '3'\n"
    main = f"import early, os, rankrun\nrankrun.init()\nos.system('echo ${' $'.join(names)}')\n"
    write(tmp_path, {"early.py": early, "main.py": main, "job.ini": "[rank 1]\nenv.OMP_NUM_THREADS = 2\n"})
    preload = ["--preload", "early"] if method == "forkserver" else []
    assert launch(tmp_path, method, "-c", "job.ini", *preload).stdout == "3 3 3\n" * 2


DRAWS = """
import json, random, numpy, rankrun, early
rank = rankrun.init().rank
draws = [random.random(), numpy.random.rand(), early.plain.random(), early.modern.random(), early.legacy.rand()]
print(json.dumps({"rank": rank, "draws": draws}))
"""
GENERATORS = """
import random, numpy
plain, modern, legacy = random.Random({0}), numpy.random.default_rng({0}), numpy.random.RandomState({1})
"""


def test_generators_that_the_system_seeded_give_each_rank_its_own_numbers(tmp_path):
    write(tmp_path, {"early.py": GENERATORS.format(None, None), "main.py": DRAWS})
    first, second = reports(launch(tmp_path, "forkserver", "--preload", "early"))
    assert set(first["draws"]).isdisjoint(second["draws"])


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_generators_that_an_import_seeded_give_the_numbers_that_they_give_under_spawn(tmp_path, method):
    early = GENERATORS.format(2**127 + 1, 1) + "random.seed(2)\nnumpy.random.seed(3)\n"
    write(tmp_path, {"early.py": early, "main.py": DRAWS})
    preload = ["--preload", "early"] if method == "forkserver" else []
    assert reports(launch(tmp_path, method, *preload)) == reports(launch(tmp_path, "spawn"))


def test_torch_keeps_the_seed_that_a_preloaded_module_chose(tmp_path):
    main = "import early, torch\nprint(torch.initial_seed())\n"
    write(tmp_path, {"early.py": "import torch\ntorch.manual_seed(5)\n", "main.py": main})
    assert launch(tmp_path, "forkserver", "--preload", "early").stdout == "5\n5\n"


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_each_rank_reads_on_in_a_file_that_was_open_before_the_fork(tmp_path, method):
    early = "rows = open('rows', 'rb', buffering=0)\nrows.read(2)\n"
    main = "import early, rankrun\nrankrun.init()\nprint(early.rows.read().decode())\n"
    write(tmp_path, {"rows": "abcdef", "early.py": early, "main.py": main})
    preload = ["--preload", "early"] if method == "forkserver" else []
    assert launch(tmp_path, method, *preload).stdout == "cdef\n" * 2


BLAS_THREADS = """
import ctypes, os, numpy
path = next(line.split()[-1] for line in open("/proc/self/maps") if "openblas" in line.rpartition("/")[2])
print(os.environ["RANK"], ctypes.CDLL(path).scipy_openblas_get_num_threads64_())
"""


def test_numpy_has_as_many_threads_as_under_spawn(tmp_path):
    write(tmp_path, {"main.py": BLAS_THREADS, "job.ini": "[rank 1]\nenv.OMP_NUM_THREADS = 2\n"})
    seen, expected = (launch(tmp_path, method, "-c", "job.ini").stdout for method in ("forkserver", "spawn"))
    assert sorted(seen.splitlines()) == sorted(expected.splitlines())
