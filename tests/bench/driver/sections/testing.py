"""A small Gloo test in 2 ranks, under the pytest plug-in and under torch.multiprocessing.spawn."""

import os
import sys
import tempfile
from collections.abc import Iterator
from xml.etree import ElementTree

from .. import process
from ..commands import PROGRAMS, WORK, Command
from ..measure import Options, race
from ..results import Row


def run(options: Options) -> Iterator[Row]:
    def trial() -> list[tuple[str, float]]:
        pytest: Command = [
            sys.executable,
            "-m",
            "pytest",
            "-c",
            os.devnull,
            "-pno:cacheprovider",
            "--rootdir",
            PROGRAMS,
        ]
        with tempfile.NamedTemporaryFile(dir=WORK) as xml:
            rounds = f"ROUNDS={1 + options.repeats(7)}"
            process.run(["env", rounds, *pytest, f"--junit-xml={xml.name}", PROGRAMS / "gloo_tests.py"])
            cases = [case.attrib for case in ElementTree.parse(xml.name).iter("testcase")]
        return [(case["name"].strip("]").rpartition("[")[2], float(case["time"])) for case in cases]

    figures = race([trial], repeats=0)  # the tests take the turns themselves
    for method in ("spawn", "fork", "forkserver"):
        yield Row(f"a 2-rank Gloo test, `{method}`", figures.get(method), "`mp.spawn`", figures.get("peer"))
