"""Which rank of a Python job is blamed, and with which exception, whatever the ranks print."""

import json
import sys

import pytest

from support import RANKRUN, START_METHODS, run

# Rank 1 is at fault in every program.
PRELUDE = """
import atexit, os, signal, subprocess, sys, time
{imports}
if {is_forked}:
    import rankrun
    rankrun.init()
rank = int(os.environ["RANK"])
LOST = "[gloo/transport/tcp/pair.cc:547] Connection closed by peer"

def tell(news):
    open(news, "w").close()

def wait_for(news):
    while not os.path.exists(news):
        time.sleep(0.01)

def wait_until_reaped(peer):
    wait_for(f"pid{{peer}}")
    while os.path.exists(f"/proc/{{os.readlink(f'link{{peer}}')}}"):
        time.sleep(0.01)

def make_noise():
    for line in range(200):
        print(f"leaked type {{line}}", file=sys.stderr)

os.symlink(str(os.getsid(0)), f"link{{rank}}")
tell(f"pid{{rank}}")
atexit.register(make_noise)
"""

# Rank 1 fails last, and exits last, as when it closes its connections in a `finally`.
PEER_EXITS_FIRST = """
if rank == 0:
    wait_for("pid1")
    raise RuntimeError(LOST)
wait_until_reaped(0)
print("warning:", LOST, file=sys.stderr)
raise ValueError("bad batch")
"""


@pytest.fixture
def blame(tmp_path):
    def run_job(body, *flags, method="spawn", imports="", command=("job.py",), status=1):
        (tmp_path / "job.py").write_text(PRELUDE.format(imports=imports, is_forked=method == "fork") + body)
        launcher = [RANKRUN, "-n2", "--report=report.json", f"--start-method={method}", *flags]
        result = run(*launcher, *command, status=status, cwd=tmp_path)
        failure = json.loads((tmp_path / "report.json").read_text())["first_failure"]
        assert failure["rank"] == 1, result.stderr
        return failure["exception"], "\n".join(x for x in result.stderr.splitlines() if x.startswith("rankrun:"))

    return run_job


def assert_raised_bad_batch(verdict):
    exception, report = verdict
    assert exception == '"ValueError: bad batch"'
    assert f"rankrun: it raised {exception}\n" in report


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize("output", ["lines", "raw"])
def test_a_rank_that_lost_its_peer_is_not_blamed(blame, method, output):
    assert_raised_bad_batch(blame(PEER_EXITS_FIRST, f"--output={output}", method=method))


def test_a_lost_peer_may_come_late_in_a_long_message(blame):
    body = 'LOST = "Monitored Barrier encountered error running collective. " * 20 + LOST' + PEER_EXITS_FIRST
    assert_raised_bad_batch(blame(body))


def test_a_wrapper_may_send_stderr_elsewhere(blame):
    wrapper = ("sh", "-c", f"{sys.executable} job.py 2>log$RANK; exit $?")
    assert_raised_bad_batch(blame(PEER_EXITS_FIRST, command=wrapper))


def test_the_program_may_have_an_excepthook_of_its_own(blame):
    assert_raised_bad_batch(blame("sys.excepthook = lambda *_: None" + PEER_EXITS_FIRST))


def test_a_python_without_the_package_is_judged_by_its_tracebacks(blame):
    exception, report = blame(PEER_EXITS_FIRST, command=(sys.executable, "-S", "job.py"))
    assert exception == '"ValueError: bad batch"'
    assert f"rankrun: its last traceback ends in {exception}\n" in report


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize("ending", ["raise TimeoutError", "sys.exit(3)"])
def test_the_rank_that_raised_first_is_blamed_though_it_has_to_be_stopped(blame, method, ending):
    body = f"""
if rank == 1:
    atexit.register(lambda: (tell("raised"), signal.pause()))
    raise ValueError("bad batch")
wait_for("raised")
{ending}
"""
    verdict = blame(body, method=method)
    assert_raised_bad_batch(verdict)
    assert "was killed by SIGTERM while it was exiting with an exception" in verdict[1]


def test_logging_the_words_of_a_lost_peer_is_no_excuse(blame):
    body = PEER_EXITS_FIRST.replace('raise ValueError("bad batch")', "sys.exit(3)")
    assert blame(body, status=3)[0] is None


def test_exceptions_that_a_rank_survives_or_that_the_stop_causes_do_not_count(blame):
    body = """
if rank == 0:
    subprocess.run([sys.executable, "-c", "raise KeyError"])
    import code
    code.InteractiveInterpreter().runsource("raise KeyError")
    signal.signal(signal.SIGTERM, lambda *_: 1 / 0)
    tell("ready")
    time.sleep(600)
wait_for("ready")
sys.exit(3)
"""
    assert blame(body, status=3)[0] is None


@pytest.mark.parametrize("method", START_METHODS)
def test_gloo_ranks_blame_the_one_that_left_the_group(blame, method):
    body = """
dist.init_process_group("gloo")
dist.barrier()
try:
    if rank == 1:
        raise ValueError("bad batch")
    dist.all_reduce(torch.ones(1))
finally:
    dist.destroy_process_group()
    if rank == 1:
        wait_until_reaped(0)
"""
    assert_raised_bad_batch(blame(body, method=method, imports="import torch, torch.distributed as dist"))


def test_a_template_that_raises_is_quoted(tmp_path):
    (tmp_path / "job.py").write_text("raise ValueError('no data')")
    flags = ["--start-method=fork", "--output=raw", "--report=report.json"]
    result = run(RANKRUN, *flags, "job.py", status=1, cwd=tmp_path)
    assert 'rankrun: it raised "ValueError: no data"\n' in result.stderr
    attempt = json.loads((tmp_path / "report.json").read_text())["attempts"][0]
    assert attempt["template_exception"] == '"ValueError: no data"'


def test_a_rank_prints_the_traceback_that_python_alone_would(tmp_path):
    (tmp_path / "job.py").write_text("import sys\nassert sys.excepthook is sys.__excepthook__\nraise KeyError(3)")
    alone = run(sys.executable, tmp_path / "job.py", status=1).stderr
    assert run(RANKRUN, tmp_path / "job.py", status=1).stderr.startswith(alone + "rankrun: ")
