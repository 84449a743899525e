"""Proves rankrun on a real GPU: the doctor, the C suite, torch programs and a benchmark.

Run it with the Python that has torch. It needs no network, and writes only to its output folder and a temporary one.
It exits with 1 if a case failed, and otherwise with 77 if there is no GPU.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import EXIT_SKIPPED, FAILED, PASSED, SKIPPED, Case, report

KIT = Path(__file__).resolve().parent
TORCH_TESTS = KIT / "tests/python/test_real_gpu.py"
OWN_RUNTIME = str(KIT / "lib/libcudart.so")
BENCHMARK_SHARE = 0.25  # of the time, which the tests leave for it

DESCRIBE_TORCH = """
import torch
print("torch", torch.__version__, "sees", torch.cuda.device_count(), "GPUs")
print(next((line.split()[-1] for line in open("/proc/self/maps") if "/libcudart" in line), ""))
"""


def output_of(*command):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=180)
    if done.returncode != 0:
        raise OSError(f"{command[:3]} ended with status {done.returncode}: {(done.stdout + done.stderr)[-2000:]}")
    return done.stdout


def install(folder):
    """Makes an environment that is laid over this one, with rankrun and pytest. Returns its Python."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    inherited = [Path(entry) for entry in sys.path[1:] if entry.endswith("-packages")]
    python, (pip,) = folder / "bin/python", KIT.glob("wheels/pip-*.whl")
    output_of(python, pip / "pip", "install", "--no-index", "--find-links", KIT / "wheels", "rankrun", "pytest")
    exit_hook = (KIT / "tests/python/gloo_exit.py").read_text()
    (packages / "gloo_exit.py").write_text(exit_hook)
    (packages / "inherited.pth").write_text("".join(f"{entry}\n" for entry in inherited) + "import gloo_exit\n")
    # rankrun then finds torch's runtime as it does where the two are installed together.
    if wheels := next((entry / "nvidia" for entry in inherited if (entry / "nvidia").is_dir()), None):
        (packages / "nvidia").symlink_to(wheels)
    return str(python)


def native_cases(label, runtime, methods):
    env = {"RANKRUN_CUDART": runtime, "LD_LIBRARY_PATH": f"{KIT / 'lib'}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    yield Case("doctor", f"{label} runtime", [KIT / "bin/rankrun", "--doctor"], env)
    programs = [(name, "spawn") for name in ("backend", "handles", "doctor", "upload")]
    for name, method in programs + [("job", method) for method in methods]:
        program, own = KIT / f"bin/gpu_{name}_test", env | {"TEST_START_METHOD": method}
        listing = subprocess.run([program, "--list"], env=os.environ | own, capture_output=True, text=True)
        suite = f"C, {label} runtime, {name}" + (f" under {method}" if name == "job" else "")
        for test in listing.stdout.split() or ["the program cannot list its tests"]:
            yield Case(suite, test, [program], own | {"CK_RUN_CASE": test})


def torch_cases(python, device, scratch):
    pytest = [python, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", "--rootdir", KIT]
    env = {"TEST_DEVICE": device, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
    names = re.findall(r"::(.+)", output_of(*pytest, "--collect-only", TORCH_TESTS))
    runs = [("torch's", {}, name) for name in names]
    runs += [
        ("the kit's", {"RANKRUN_CUDART": OWN_RUNTIME}, name) for name in names if re.match(".*product.*spawn", name)
    ]
    for number, (label, runtime, name) in enumerate(runs):
        command = [*pytest, "--basetemp", scratch / f"pytest-{number}", f"{TORCH_TESTS}::{name}"]
        yield Case(f"torch on {device}, {label} runtime", name, command, env | runtime, limit_s=200)


def list_cases(options, scratch):
    """The cases, the benchmark and a line about torch. If torch cannot be set up, that is a failed case."""
    cases = list(native_cases("the kit's", OWN_RUNTIME, ["spawn", "fork", "forkserver"]))
    try:
        python = install(scratch / "env")
        about_torch, runtime = output_of(python, "-c", DESCRIBE_TORCH).split("\n")[-3:-1]
        cases = [*torch_cases(python, options.device, scratch), *cases]
    except (OSError, subprocess.SubprocessError) as error:
        return [Case("torch", "set-up", [], outcome=FAILED, reason=str(error)), *cases], [], "no torch"
    if options.device != "cpu" and " sees 0 " in about_torch:
        for case in cases:
            if case.suite.startswith("torch"):
                case.outcome, case.reason = SKIPPED, "torch has no GPU"
    if runtime:
        cases += native_cases("torch's", runtime, ["spawn"])
    else:
        cases.append(Case("C, torch's runtime", "all", [], outcome=SKIPPED, reason="torch loads no libcudart"))
    command = [python, KIT / "bench.py", "--device", options.device, "--folder", scratch, "--gib", str(options.gib)]
    benchmark = [Case("benchmark", part, [*command, part], limit_s=600) for part in ("upload", "handover")]
    random.Random(0).shuffle(cases)  # so that a hang in one suite does not use up another's time
    return sorted(cases, key=lambda case: case.suite != "doctor"), benchmark, about_torch


def run_tests(cases, jobs, logs, deadline):
    """Several at a time, and then one at a time those that measure the GPU's memory."""
    waiting = [case for case in cases if not case.outcome]
    for case in waiting:
        case.env["TEST_GPU_IS_BUSY"] = "1"
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda case: case.run(logs, deadline), waiting))
    for case in waiting:
        if case.reason == "it needs an idle GPU":
            del case.env["TEST_GPU_IS_BUSY"]
            case.run(logs, deadline)
        elif case.suite == "doctor" and case.outcome == PASSED and "GPUs: none" in case.output:
            case.outcome, case.reason = SKIPPED, case.output.partition("GPUs: none: ")[2].strip()


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-kit-results"), help="the folder for the table and logs")
    parser.add_argument("--minutes", type=float, default=9.5, help="after which what is left counts as failed")
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 10), help="cases at a time")
    parser.add_argument("--device", default="cuda:0", help='for torch; "cpu" checks its cases without a GPU')
    parser.add_argument("--gib", type=float, default=8, help="the size of the benchmark's model")
    parser.add_argument("--only", default="", help='a regular expression for the "suite: case" to run')
    return parser.parse_args()


def save(text, logs, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.txt").write_text(text + "\n")
    shutil.make_archive(folder / "logs", "gztar", logs.parent, logs.name)


def main():
    start, options = time.monotonic(), parse_options()
    with tempfile.TemporaryDirectory(prefix="rankrun-kit-") as scratch:
        logs = Path(scratch, "logs")
        logs.mkdir()
        *lists, about_torch = list_cases(options, Path(scratch))
        tests, benchmark = (
            [c for c in each if c.suite == "doctor" or c.outcome or re.search(options.only, f"{c.suite}: {c.name}")]
            for each in lists
        )
        print(f"{about_torch}; running {len(tests) + len(benchmark)} cases", flush=True)
        run_tests(tests, options.jobs, logs, start + 60 * options.minutes * (1 - BENCHMARK_SHARE))
        save(report(tests), logs, options.out)
        for case in benchmark:
            case.run(logs, start + 60 * options.minutes)

        has_gpu = any(case.suite == "doctor" and "\nGPU 0: " in case.output for case in tests)
        text = f"{report(tests + benchmark)}\n\n{about_torch}. It took {time.monotonic() - start:.0f} s."
        text += "" if has_gpu else " There is no GPU, so nothing is proved of one."
        save(text, logs, options.out)
    print(f"{text}\nThis is saved in {options.out}, with the logs.")
    return 1 if any(case.outcome == FAILED for case in tests + benchmark) else 0 if has_gpu else EXIT_SKIPPED


if __name__ == "__main__":
    sys.exit(main())
