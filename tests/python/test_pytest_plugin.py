"""The pytest plug-in, as a user's suite meets it. Most tests here read one run of a suite that has every outcome."""

import os
import re
import signal
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest

from support import PROGRAMS, RANKRUN, START_METHODS, finish, run, started

SUITE = PROGRAMS / "user_suite"
PYTEST = [
    sys.executable,
    "-m",
    "pytest",
    "-c",
    os.devnull,
    f"--rootdir={SUITE}",
    f"--confcutdir={SUITE}",
    "-pno:cacheprovider",
]


def run_suite(folder, *options, status=1, **streams):
    """Each test's outcome and all its text, by name, and pytest's output."""
    xml = folder / "report.xml"
    flags = [f"--junit-xml={xml}", "-o", "junit_logging=all", f"--basetemp={folder / 'temp'}"]
    output = run(*PYTEST, *flags, *options, status=status, cwd=folder, **streams).stdout
    results = {}
    for case in ElementTree.parse(xml).iter("testcase"):
        kinds = [part.get("type", part.tag) for part in case if not part.tag.startswith("system-")]
        text = "\n".join(f"{part.get('message', '')}\n{part.text}" for part in case)
        results[case.get("name")] = (kinds[0].removeprefix("pytest.") if kinds else "passed", text)
    return results, output


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory):
    return run_suite(tmp_path_factory.mktemp("run"), SUITE / "check_outcomes.py", SUITE / "check_arguments.py")


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize(
    ("name", "outcome", "parts"),
    [
        ("test_passes", "passed", ["[rank 0] 0 of 3", "[rank 2] 2 of 3"]),
        ("test_asserts", "failure", ["rank 1: assert [1, 5] == [1, 2]", "At index 1 diff: 5 != 2", "[rank 1] before"]),
        ("test_skips_while_a_peer_waits", "skip", ["not today"]),
        ("test_crashes", "failure", ["rank 1 (pid", "SIGSEGV", "in test_crashes"]),
        ("test_hangs", "failure", ["timeout of 1 s", "rank 1:", "in stuck_here", "in test_hangs"]),
    ],
)
def test_an_outcome_is_the_same_under_each_method(name, outcome, parts, method, whole_run):
    seen, text = whole_run[0][f"{name}[{method}]"]
    assert seen == outcome, text
    assert [part for part in parts if part not in text] == [], text
    assert "pluggy" not in text.partition("Captured")[0]


@pytest.mark.parametrize(
    ("name", "outcome", "part"),
    [
        ("test_uses_conftests_explanation[fork]", "failure", "the shapes differ"),
        ("test_raises_as_expected[fork]", "xfail", ""),
        ("test_raises_something_else[fork]", "failure", "KeyError"),
        ("test_raises_what_cannot_be_unpickled[fork]", "xfail", ""),
        ("test_is_explained_while_a_peer_exits[fork-argument0]", "failure", ">       assert [job.rank] == [2]"),
        ("test_gives_up[fork]", "xfail", "known"),
        ("test_leaves_early[fork]", "failure", "exited with status 0 before the test had ended"),
        ("test_has_a_warning_as_an_error[fork]", "failure", "UserWarning: careful"),
        ("test_has_a_bad_policy[fork]", "failure", 'unknown policy "clon"'),
        ("test_is_slow_to_start[spawn]", "passed", ""),
        ("test_gets_parameters_and_fixtures[fork-shape1-<lambda>]", "passed", ""),
        ("test_gets_the_model[fork]", "passed", ""),
        ("test_has_what_was_set_up[fork]", "passed", ""),
        ("test_changes_its_process[fork-second]", "passed", ""),
        ("test_has_a_mark_on_one_parameter[3]", "passed", ""),
        ("test_wants_a_lock[fork]", "failure", 'fixture "lock" (lock) cannot travel'),
        ("test_wants_recwarn[fork]", "failure", 'fixture "recwarn" (WarningsRecorder) cannot travel'),
        ("test_wants_what_cannot_be_unpickled[fork-value0]", "failure", '"value" (Unloadable) cannot be unpickled'),
        ("test_keeps_a_default[fork]", "passed", ""),
        ("test_is_async[fork-asyncio]", "failure", "cannot run an async test"),
        ("test_in_unittest", "failure", "not unittest's"),
    ],
)
def test_a_test_ends_as_it_would_without_ranks(name, outcome, part, whole_run):
    seen, text = whole_run[0][name]
    assert (seen, part in text) == (outcome, True), text


def test_the_report_has_the_rank_its_log_and_each_warning_once(whole_run):
    assert "rank 1 of 2 failed first, under forkserver" in whole_run[1]
    assert re.search(r"Captured log of rank 1 call -+\n.*was logged", whole_run[1])
    assert whole_run[1].count("UserWarning: from every rank") == 1


@pytest.mark.parametrize(
    "options",
    [["--import-mode=importlib"], ["--import-mode=append", "--capture=sys"], ["-n", "2", "-W", "error"]],
    ids=" ".join,
)
def test_it_works_with_other_options(options, tmp_path):
    files = [SUITE / "check_outcomes.py", SUITE / "check_arguments.py"]
    chosen = ["--rankrun-start-method=fork", "-k", "asserts or gets_parameters or was_set_up"]
    results, _ = run_suite(tmp_path, *files, *chosen, *options)
    assert sorted(outcome for outcome, _ in results.values()) == ["failure", "passed", "passed", "passed"], results
    assert all(part in results["test_asserts[fork]"][1] for part in ("At index 1 diff", "[rank 1] before"))


def test_the_first_failure_can_end_the_run(tmp_path):
    assert list(run_suite(tmp_path, SUITE / "check_outcomes.py", "-x", "-k", "asserts")[0]) == ["test_asserts[spawn]"]


@pytest.mark.parametrize(("command", "status", "sessions"), [("c", 1, 3), ("q", 2, 1)])
def test_the_debugger_opens_once_in_the_rank_that_failed(command, status, sessions):
    with started(*PYTEST, SUITE / "check_outcomes.py", "-k", "asserts", "--pdb", stdin=subprocess.PIPE) as process:
        answers, explanations = [], 0
        for line in process.stdout:
            explanations += "entering PDB" in line
            if "PDB post_mortem" in line:
                assert explanations == len(answers) + 1  # the traceback has come first
                process.stdin.write(f"p 'rank', job.rank\n{command}\n")
                process.stdin.flush()
            answers += re.findall(r"\('rank', \d\)", line)
        assert process.wait() == status
    assert answers == ["('rank', 1)"] * sessions


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_pytest(signal_number):
    with started(*PYTEST, "-s", f"{SUITE}/check_waiting.py") as process:
        while "waiting" not in process.stdout.readline():
            assert process.poll() is None
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        finish(process, status=2 if signal_number == signal.SIGINT else -signal.SIGKILL)
    assert len(family) >= 4
    left = psutil.wait_procs(family, timeout=0 if signal_number == signal.SIGINT else 60)[1]
    assert [each for each in left if each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("ranks=2", 'there is no setting "ranks"'),
        ("nprocs=0", "nprocs cannot be 0"),
        ("start_methods=['frok']", 'there is no start method "frok"'),
        ("timeout='1m'", "timeout cannot be '1m'"),
    ],
)
def test_a_bad_mark_is_refused(settings, message, tmp_path):
    (tmp_path / "test_bad.py").write_text(f"import pytest\n@pytest.mark.rankrun({settings})\ndef test_bad(): pass\n")
    assert f"test_bad: {message}" in run(*PYTEST, tmp_path, status=2).stdout


def test_an_old_pytest_runs_all_but_the_marked_tests(tmp_path):
    (tmp_path / "age.py").write_text("import pytest\ndel pytest.version_tuple, pytest.StashKey  # as before 7.0\n")
    (tmp_path / "test_both.py").write_text(
        "import pytest\ndef test_plain(): pass\n@pytest.mark.rankrun\ndef test_marked(): pass\n"
    )
    only_ours = ["--disable-plugin-autoload", "-p", "age", "-p", "rankrun"]
    output = run(*PYTEST, *only_ours, tmp_path, status=1, cwd=tmp_path).stdout
    assert "needs pytest 8 or later" in output and "1 passed, 1 error" in output


@pytest.mark.parametrize("launcher", [[sys.executable], [RANKRUN]], ids=["alone", "as a rank"])
def test_a_run_with_no_mark_does_not_load_the_package(launcher, tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\ndef test_plain():\n"
        "    assert '_rankrun_pytest.plugin' in sys.modules and 'rankrun' not in sys.modules\n"
    )
    assert "1 passed" in run(*launcher, *PYTEST[1:], "-W", "error", tmp_path).stdout
