"""Real programs have the same output, status and report under every start method."""

import json
import re

import pytest

from support import PROGRAMS, RANKRUN, only_in_long_runs, run, untimed

CAUSE = ("rank", "exit_status", "signal", "exception", "stderr_tail")


def observe(program, method, preload, status, folder):
    """What each rank wrote, what the launcher said, and the report, less all that differs from run to run."""
    folder.mkdir()
    options = ["-n", 2, "--start-method", method, "--log-dir", folder, "--rdzv-id", "run", "--redirects", 3]
    options += ["--report", folder / "report.json", *(["--preload", preload] if method == "forkserver" else [])]
    env = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "2" if program == "loader_workers.py" else "1"}
    result = run(RANKRUN, *options, PROGRAMS / "real" / program, folder, status=status, env=env)
    report = json.loads((folder / "report.json").read_text())
    return {
        "logs": {
            f"{log.parent.name}/{log.stem}": untimed(text)
            for log in folder.glob("run/**/*.log")
            if (text := log.read_text())
        },
        "launcher": re.sub(r"pid \d+", "pid", result.stderr).replace(str(folder), "").splitlines(),
        "report": {key: report[key] for key in ("outcome", "exit_status", "error")},
        "first failure": {key: value for key, value in (report["first_failure"] or {}).items() if key in CAUSE},
    }


@pytest.mark.parametrize(
    ("program", "preload"),
    [
        ("ddp_phases.py", "auto"),
        ("hf_trainer.py", "auto,transformers.trainer"),
        pytest.param("hf_accelerate.py", "auto,accelerate,datasets", marks=only_in_long_runs),
        pytest.param("lightning_fit.py", "auto,lightning", marks=only_in_long_runs),
        pytest.param("loader_workers.py", "auto", marks=only_in_long_runs),
    ],
)
def test_a_program_that_succeeds(program, preload, tmp_path):
    expected = observe(program, "spawn", preload, 0, tmp_path / "spawn")
    assert all("loss" in expected["logs"][f"{rank}/stdout"] for rank in range(2))
    for method in ("fork", "forkserver"):
        assert observe(program, method, preload, 0, tmp_path / method) == expected, method


def test_a_program_that_crashes(tmp_path):
    def observe_rank_1(method):
        """Whether rank 0 is stopped before it misses its peer is a race."""
        seen = observe("crash.py", method, "auto", 1, tmp_path / method)
        seen["logs"].pop("0/stderr", None)
        seen["launcher"] = [line.partition("; rank 0")[0] for line in seen["launcher"]]
        return seen

    expected = observe_rank_1("spawn")
    assert expected["first failure"]["rank"] == 1
    assert any("ValueError: the batch is empty" in line for line in expected["launcher"])
    for method in ("fork", "forkserver"):
        assert observe_rank_1(method) == expected, method
