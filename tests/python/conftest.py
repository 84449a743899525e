"""Sets up what every test needs."""

import signal
import subprocess

import pytest

from support import ROOT

# A shell starts its background jobs with SIGINT ignored, and the ranks would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module")
def standin():
    build = ROOT / "build" / "python" / "standin"
    build.mkdir(parents=True, exist_ok=True)
    cmake = ["flock", build, "cmake"]  # another worker may be building it
    for arguments in (["-S", ROOT, "-B", build], ["--build", build, "--target", "cuda_standin"]):
        step = subprocess.run([*cmake, *arguments], capture_output=True, text=True)
        if step.returncode != 0 and not (build / "tests/gpu/CMakeFiles/cuda_standin.dir").exists():
            pytest.skip("the stand-in CUDA runtime needs Check and the CUDA toolkit's headers")
        assert step.returncode == 0, step.stdout + step.stderr
    return build / "lib" / "libcuda_standin.so"


@pytest.fixture
def two_gpus(standin, tmp_path):
    """The variables of a job on the stand-in. The test fails if it breaks one of CUDA's rules."""
    machine = tmp_path / "machine"
    machine.mkdir()
    yield {"RANKRUN_CUDART": str(standin), "STANDIN_DIR": str(machine), "CUDA_VISIBLE_DEVICES": "0,1"}
    assert not (machine / "violations").exists()
