"""A C library that is linked to librankrun works beside the package."""

import sys
from pathlib import Path

import numpy as np
import pytest

import rankrun
from support import PROGRAMS, RANKRUN, START_METHODS, run

# run.sh builds the package beside its environment.
LIBRARY = Path(sys.prefix).parent / "cmake/lib/librankrun.so"


@pytest.mark.parametrize("first", ["package", "library"])
@pytest.mark.parametrize("method", START_METHODS)
def test_the_package_and_librankrun_share_one_job(method, first, tmp_path):
    rankrun.Bundle({"x": np.ones(1)}).save(checkpoint := tmp_path / "x.safetensors")
    command = [RANKRUN, "-n", 2, "--start-method", method, PROGRAMS / "second_copy.py", LIBRARY, first]
    output = run(*command, env={"CHECKPOINT": str(checkpoint)}).stdout
    assert output.count("this job has no model") == output.count("interrupted") == 2


def test_spawn_keeps_ties_when_librankrun_has_made_its_bundle():
    program = (
        f"import ctypes; ctypes.CDLL('{LIBRARY}')\n"
        "import numpy, rankrun, rank_functions\n"
        "tied, other = numpy.zeros(1), numpy.zeros(1)\n"
        "rankrun.spawn(rank_functions.increment, (tied, other, tied), policy='args.2=shared')\n"
        "print(tied, other)"
    )
    assert run(sys.executable, "-c", program, env={"PYTHONPATH": str(PROGRAMS)}).stdout == "[2.] [0.]\n"
