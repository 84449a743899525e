"""rankrun.spawn in place of torch's: its context, its errors, and its ranks as children of multiprocessing."""

import concurrent.futures
import contextlib
import functools
import json
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

import rankrun
from programs import rank_functions
from programs.rank_functions import call, fail_in_rank_one, throw
from support import HANG_TIMEOUT_S, PROGRAMS, RANKRUN, START_METHODS, run


@contextlib.contextmanager
def obedient_job(nprocs=2, **options):
    """A context, and a connection to each rank, which runs what it is sent."""
    ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(nprocs)), strict=True)
    context = rankrun.spawn(rank_functions.obey, (theirs,), nprocs, join=False, **options)
    for connection in theirs:
        connection.close()
    try:
        yield context, ours
    finally:
        context.terminate(0)


def ask(connection, function):
    connection.send(function)
    return connection.recv()


def failure_of(function, *args):
    with pytest.raises(BaseException) as caught:
        rankrun.spawn(fail_in_rank_one, (function, *args), nprocs=2)
    return caught.value


@pytest.mark.parametrize("method", START_METHODS)
def test_ranks_look_like_the_children_of_multiprocessing(method):
    command = [sys.executable, "-W", "error::ResourceWarning", PROGRAMS / "as_a_child.py"]
    ours, theirs = (run(*command, kind, method) for kind in ("rankrun", "standard"))
    assert json.loads(ours.stdout) == json.loads(theirs.stdout)
    assert ours.stderr == ""


def test_a_daemon_may_spawn_and_stays_a_daemon():
    assert rankrun.spawn(rank_functions.spawn_again, (max, (5,)), daemon=True) == [([5], True)]


def test_the_caller_gets_what_is_written_after_the_function_has_returned():
    array = np.zeros(3)
    rankrun.spawn(rank_functions.write_late, (array,), policy="shared")
    assert array.tolist() == [1, 1, 1]


def test_more_descriptors_travel_than_fit_in_one_message():
    ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(260)), strict=True)
    context = rankrun.spawn(rank_functions.obey, (theirs[::-1],), nprocs=2, join=False)
    assert [ask(each, os.getpid) for each in ours[:-3:-1]] == context.pids()
    context.terminate()


def test_a_fork_of_the_caller_leaves_the_ranks_alone():
    program = (
        "import multiprocessing, os, rankrun, rank_functions, sys\n"
        "ours, theirs = multiprocessing.Pipe()\n"
        "job = rankrun.spawn(rank_functions.obey, ([theirs],), join=False, daemon=True)\n"
        "os.wait() if os.fork() else sys.exit()\n"
        "ours.send(None)\n"
        "job.join()"
    )
    assert run(sys.executable, "-W", "ignore", "-c", program, env={"PYTHONPATH": str(PROGRAMS)}).stderr == ""


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_each_process_follows_its_rank_while_the_others_run(method):
    with obedient_job(start_method=method) as (context, ranks):
        first, second = context.processes
        assert context.pids() == [first.pid, second.pid] == [ask(rank, os.getpid) for rank in ranks]
        assert context.sentinels == {first.sentinel: 0, second.sentinel: 1}
        assert not multiprocessing.connection.wait(context.sentinels, 0)

        ranks[1].send(None)
        assert multiprocessing.connection.wait(context.sentinels, HANG_TIMEOUT_S) == [second.sentinel]
        first.join(0)
        assert [(each.is_alive(), each.exitcode) for each in context.processes] == [(True, None), (False, 0)]
        assert not context.join(0) and context.sentinels == {first.sentinel: 0}
        second.close()

        ranks[0].send(None)
        first.join()
        assert context.join(0) and not context.sentinels and first.exitcode == 0
        first.kill()  # which is harmless by now


@pytest.mark.parametrize(("action", "number"), [("terminate", signal.SIGTERM), ("kill", signal.SIGKILL)])
def test_a_process_can_be_ended_and_the_others_run_on_until_the_join(action, number):
    with obedient_job() as (context, ranks):
        getattr(context.processes[1], action)()
        context.processes[1].join()
        assert ask(ranks[0], os.getpid) == context.pids()[0]
        with pytest.raises(ProcessExitedException) as caught:
            context.join()
    assert (caught.value.error_index, caught.value.error_pid) == (1, context.pids()[1])
    assert [each.exitcode for each in context.processes] == [-signal.SIGTERM, -number]


def test_ranks_may_finish_within_the_grace_period():
    with obedient_job() as (context, ranks):
        ranks[1].send(functools.partial(os._exit, 4))
        context.processes[1].join()
        threading.Timer(0.2, ranks[0].send, [None]).start()  # late enough to lose to a SIGTERM that is sent at once
        with pytest.raises(rankrun.RankError, match="rank 1 exited with status 4"):
            context.join(grace_period=HANG_TIMEOUT_S)
    assert [each.exitcode for each in context.processes] == [0, 4]


@pytest.mark.parametrize("ending", ["join", "terminate"])
def test_a_rank_that_ignores_sigterm_is_killed_after_the_grace_period(ending, monkeypatch):
    monkeypatch.setenv("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(10 * HANG_TIMEOUT_S))  # the launcher's own grace
    with obedient_job() as (context, ranks):
        ask(ranks[0], rank_functions.ignore_sigterm)
        if ending == "join":
            context.processes[1].kill()
        with contextlib.suppress(rankrun.RankError):
            getattr(context, ending)(grace_period=0.05)
        assert context.processes[0].exitcode == -signal.SIGKILL


def test_another_thread_may_terminate_a_job_that_is_being_joined():
    with concurrent.futures.ThreadPoolExecutor() as pool, obedient_job() as (context, ranks):
        joins = [pool.submit(context.join) for _ in range(2)]
        ask(ranks[0], os.getpid)
        context.terminate()
        assert [each.result() for each in joins] == [True, True]


def test_a_signal_handler_may_terminate_a_job_whose_join_is_stopping_it():
    program = (
        "import multiprocessing, rankrun, rank_functions, signal\n"
        "ready = multiprocessing.get_context('spawn').Event()\n"
        "signal.signal(signal.SIGUSR1, lambda *_: job.terminate(0))\n"
        "job = rankrun.spawn(rank_functions.pass_sigterm_to_caller, (ready,), nprocs=2, join=False)\n"
        "print(job.join(), [each.exitcode for each in job.processes])"
    )
    assert run(sys.executable, "-c", program, env={"PYTHONPATH": str(PROGRAMS)}).stdout == "True [-9, 3]\n"


def test_a_caller_that_ignores_sigchld_still_hears_of_a_death():
    program = (
        "import os, rankrun, signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); rankrun.spawn(os._exit, (), 2)"
    )
    assert "RankError: rank 1 exited with status 1" in run(sys.executable, "-c", program, status=1).stderr


def test_a_pipe_ends_with_ranks_that_failed_before_they_took_it(tmp_path):
    (tmp_path / "main.py").write_text(
        "import multiprocessing, rankrun\n"
        "assert __name__ == '__main__'\n"
        "reader, writer = multiprocessing.Pipe(False)\n"
        "rankrun.spawn(print, (writer,), nprocs=2, join=False, daemon=True)\n"
        "writer.close()\n"
        "reader.recv()\n"
    )
    assert run(sys.executable, tmp_path / "main.py", status=1).stderr.endswith("EOFError\n")


def test_a_caller_that_has_ended_its_ranks_exits_with_no_traceback():
    program = (
        "import rankrun, rank_functions, signal\n"
        "rankrun.spawn(rank_functions.call, (signal.pause,), join=False).processes[0].kill()"
    )
    assert "RankError" not in run(sys.executable, "-c", program, env={"PYTHONPATH": str(PROGRAMS)}).stderr


def test_ranks_that_never_start_have_no_pid(tmp_path):
    (tmp_path / "main.py").write_text(
        "import rankrun\n"
        "assert __name__ == '__main__', 'in the template'\n"
        "job = rankrun.spawn(print, nprocs=2, start_method='fork', join=False)\n"
        "print([(each.join(), each.pid, each.exitcode) for each in job.processes])\n"
        "job.pids()\n"
    )
    result = run(sys.executable, tmp_path / "main.py", status=1)
    assert result.stdout == "[(None, None, 1), (None, None, 1)]\n"
    assert result.stderr.endswith("AssertionError: in the template\n")


@pytest.mark.parametrize("asks_first", [True, False])
def test_a_rank_that_raises_has_an_error_file(asks_first):
    with obedient_job() as (context, ranks):
        assert not asks_first or not any(map(os.path.exists, context.error_files))
        ranks[1].send(functools.partial(throw, KeyError("lost")))
        with pytest.raises(KeyError):
            context.join()
    assert not os.path.exists(context.error_files[0])
    assert pickle.loads(Path(context.error_files[1]).read_bytes()).endswith("KeyError: 'lost'\n")


def test_error_files_go_with_the_caller_and_torch_is_not_imported_for_an_error(tmp_path):
    program = (
        "import os, rankrun, sys\n"
        "job = rankrun.spawn(divmod, (0,), join=False)\n"
        "try: job.join()\n"
        "except Exception as error: print(type(error) is ZeroDivisionError, 'torch' in sys.modules)\n"
        "print(os.listdir(os.environ['TMPDIR']), os.path.exists(job.error_files[0]))"
    )
    assert run(sys.executable, "-c", program, env={"TMPDIR": str(tmp_path)}).stdout == "True False\n[] True\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "argument", "status", "exit_code", "signal_name"),
    [(sys.exit, 3, 3, 3, None), (os._exit, 137, 137, 137, None), (signal.raise_signal, 9, 137, -9, "SIGKILL")],
)
def test_a_death_is_torchs_error_too(function, argument, status, exit_code, signal_name):
    original = failure_of(function, argument)
    for error in (original, pickle.loads(pickle.dumps(original))):
        assert isinstance(error, ProcessExitedException) and isinstance(error, rankrun.RankError)
        assert (error.rank, error.status, str(error)) == (1, status, str(original))
        assert (error.error_index, error.exit_code, error.signal_name) == (1, exit_code, signal_name)
        assert ("SIGKILL" in str(error)) == ("SIGKILL" in error.msg) == bool(signal_name)


def test_the_error_of_a_rank_that_only_lost_its_peer_is_not_the_one_raised():
    errors = [RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer"), ValueError("bad batch")]
    with obedient_job() as (context, ranks):
        for rank, process, error in zip(ranks, context.processes, errors, strict=True):
            rank.send(functools.partial(throw, error))
            process.join()
        with pytest.raises(ValueError, match="bad batch"):
            context.join()


def test_a_job_that_is_stopped_from_outside_is_torchs_error_too():
    with obedient_job(1) as (context, ranks):
        os.kill(ask(ranks[0], os.getppid), signal.SIGTERM)
        with pytest.raises(ProcessExitedException, match="the job was ended by SIGTERM") as caught:
            context.join()
    assert (caught.value.rank, caught.value.error_index, caught.value.exit_code) == (None, 0, -signal.SIGTERM)


@pytest.mark.parametrize("raised", [Exception("plain"), KeyError("key"), rank_functions.NeedsACode(7)], ids=repr)
def test_a_ranks_exception_is_torchs_error_too(raised):
    original = failure_of(throw, raised)
    for error in (original, pickle.loads(pickle.dumps(original))):
        assert isinstance(error, ProcessRaisedException) and isinstance(error, type(raised))
        assert (repr(error), str(error)) == (repr(raised), str(raised))
        assert vars(raised).items() <= vars(error).items()
        assert error.error_index == 1 and "in throw" in error.msg
    assert type(type(original)(8)) is type(raised)


@pytest.mark.parametrize("raised", [FileNotFoundError(2, "gone", "name"), KeyboardInterrupt()], ids=repr)
def test_an_exception_that_cannot_be_torchs_keeps_its_class(raised):
    error = failure_of(throw, raised)
    assert (type(error), str(error)) == (type(raised), str(raised))
    assert isinstance(error.__cause__, ProcessRaisedException) and error.__cause__.error_index == 1


def test_an_error_of_torchs_class_can_be_unpickled_without_torch():
    program = (
        "import pickle, sys\n"
        "error = pickle.loads(bytes.fromhex(sys.argv[1]))\n"
        "print(type(error), error.rank, 'torch' in sys.modules)"
    )
    pickled = pickle.dumps(failure_of(os._exit, 1)).hex()
    assert run(sys.executable, "-c", program, pickled).stdout == "<class 'rankrun.RankError'> 1 False\n"


def test_the_launchers_private_variable_reaches_no_rank_and_is_refused_from_a_user():
    assert rankrun.spawn(call, (os.getenv, "RANKRUN_CONTROLLER")) == [None]
    assert "unset it" in run(RANKRUN, "-n", 1, "true", env={"RANKRUN_CONTROLLER": "1 x"}, status=2).stderr
