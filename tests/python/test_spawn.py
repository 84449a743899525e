"""rankrun.spawn."""

import contextlib
import functools
import multiprocessing
import operator
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rankrun
from programs import rank_functions
from programs.rank_functions import add_rank, call, fail_in_rank_one
from support import PROGRAMS, START_METHODS, finish, reports, run, started


@pytest.fixture(autouse=True)
def _nothing_is_left_open():
    yield
    assert not [link for link in Path("/proc/self/fd").iterdir() if "memfd:rankrun-spawn" in str(link.resolve())]


def test_ddp_corrupts_its_weights_under_torchs_spawn_and_not_under_ours(tmp_path):
    ours, theirs = reports(run(sys.executable, PROGRAMS / "spawn_fault.py", tmp_path))
    assert ours["weight"] == -6  # four steps, with gradients 1 and 2 averaged
    assert theirs["weight"] == -12


@pytest.mark.parametrize("method", START_METHODS)
def test_every_tensor_follows_its_policy_with_ties_views_and_strides_kept(method):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Sequential(nn.Linear(3, 3)))
    model[2][0].weight = model[0].weight
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    model(torch.randn(4, 3)).square().sum().backward()
    optimizer.step()
    grid = torch.zeros(4, 4)
    many = [torch.zeros(2, dtype=dtype) for dtype in (torch.bfloat16, torch.float8_e5m2, torch.bool, torch.cdouble)]
    many += [torch.zeros(2) for _ in range(5000)]
    args = (model, optimizer, (grid, grid[2:, 1::2].T, grid.numpy()[1]), many)

    policy = ["clone", "2.0.weight=shared", "args.2.0=shared", "args.3.*=cow", "args.1.state.*=shared"]
    writer, reader = rankrun.spawn(rank_functions.use_everything, args, nprocs=2, start_method=method, policy=policy)

    dtypes = [str(tensor.dtype) for tensor in many[:4]]
    assert writer[0] == reader[0] == {"tied": True, "optimizer": True, "view": ((2, 4), 36, 16), "dtypes": dtypes}
    assert all(writer[1].values())
    assert reader[1] == {"weight": True, "buffer": False, "momentum": True, "corner": True, "last": False}
    assert (model[0].weight == 7).all() and (optimizer.state[model[0].weight]["momentum_buffer"] == 7).all()
    assert grid.tolist() == [[0] * 4, [0] * 4, [0, 7, 0, 7], [0, 7, 0, 7]]
    assert not (model[1].running_mean == 7).any() and not many[-1].any()
    assert not grid.is_shared()


def test_writes_stay_in_each_rank_by_default():
    arrays = {"x": np.zeros(2)}
    assert rankrun.spawn(add_rank, (arrays,), nprocs=2) == [{"x": [1, 0]}, {"x": [0, 2]}]
    assert arrays["x"].tolist() == [0, 0]


def test_the_caller_gets_the_writes_of_those_ranks_that_share():
    arrays = {"x": np.zeros(3)}
    results = rankrun.spawn(add_rank, (arrays,), nprocs=3, policy="1-2:shared")
    assert [result["x"] for result in results] == [[1, 0, 0], [0, 2, 3], [0, 2, 3]]
    assert arrays["x"].tolist() == [0, 2, 3]


def test_arrays_keep_their_identity_strides_and_dtypes():
    whole = np.arange(6.0).reshape(3, 2)
    records = np.array([(1, 2.5)], dtype=[("a", "u1"), ("b", "f8")])
    args = (whole, whole, whole[::-1], records)
    assert rankrun.spawn(rank_functions.describe_arrays, args) == [(True, (-16, 8), 99, [2.5])]


def test_a_tensor_in_shared_memory_needs_a_policy():
    with pytest.raises(rankrun.InvalidError, match=r'args\.0\.weight is in shared memory.*policy="shared"'):
        rankrun.spawn(call, (nn.Linear(1, 1, bias=False).share_memory(),))


def test_a_closure_travels_and_its_tensors_follow_the_policy():
    counts = np.zeros(2)

    def count(rank):
        counts[rank] = rank + 1
        return lambda: rank

    assert [result() for result in rankrun.spawn(count, nprocs=2, policy="shared")] == [0, 1]
    assert counts.tolist() == [1, 2]


def test_without_cloudpickle_a_closure_is_refused_with_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    with pytest.raises(rankrun.InvalidError, match=r"^fn \(function\) cannot travel.*need cloudpickle"):
        rankrun.spawn(lambda rank: rank)


def test_queues_values_and_pipes_travel():
    context = multiprocessing.get_context("spawn")
    queue, counter, (ours, theirs) = context.Queue(), context.Value("i"), context.Pipe()
    rankrun.spawn(rank_functions.talk, (queue, counter, theirs), nprocs=2)
    assert ({queue.get(), queue.get()}, counter.value, {ours.recv(), ours.recv()}) == ({0, 1}, 2, {0, 1})


def test_the_callers_store_address_is_kept_and_its_launcher_flags_are_not(monkeypatch):
    monkeypatch.setenv("MASTER_PORT", "12355")
    monkeypatch.setenv("PET_NNODES", "4")
    assert rankrun.spawn(call, (os.getenv, "MASTER_PORT"), nprocs=2) == ["12355"] * 2


@pytest.mark.parametrize("method", START_METHODS)
def test_ranks_get_the_callers_interpreter_flags(method):
    program = (
        f"import rankrun, rank_functions as f; print(*rankrun.spawn(f.interpreter_flags, start_method='{method}'))"
    )
    flags = ["-O", "-B", "-W", "error::UserWarning", "-X", "utf8"]
    result = run(sys.executable, *flags, "-c", program, env={"PYTHONPATH": str(PROGRAMS)})
    assert result.stdout == "(False, ['error::UserWarning'], 1, 1)\n"


def test_a_lazy_module_travels_and_stays_lazy_in_the_caller():
    module = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()).double()
    [result] = rankrun.spawn(call, (module, torch.ones(4, 3).double()))
    assert result.shape == (4, 2) and module[0].has_uninitialized_params()


def test_a_function_that_frees_its_ddp_does_not_deadlock_with_gloo():
    assert run(sys.executable, PROGRAMS / "local_ddp.py").stdout.count("reduced") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": (1, {"logger": [threading.Lock()]})}, r"args\.1\.logger\.0 \(lock\) cannot travel"),
        ({"args": (multiprocessing.get_context("fork").Lock(),)}, r'args\.0 \(Lock\).*get_context\("spawn"\)'),
        ({"args": (np.ones(1),), "policy": "clon"}, "clon"),
        ({"policy": "clon"}, 'unknown policy "clon"'),
        ({"policy": "1:cow"}, "rank 1 is outside the job"),
        ({"args": (np.ones(1),), "policy": "absent.*=clone"}, r"absent\.\*"),
        ({"start_method": "thread"}, "thread"),
        ({"nprocs": 0}, "ranks"),
        ({"nprocs": "cpu"}, "nprocs cannot be 'cpu'"),
        ({"fn": None}, "fn has type NoneType"),
        ({"args": (rankrun.Bundle({"x": b"1"}),)}, r"args\.0 \(Bundle\) cannot travel.*torch\(\) or numpy\(\)"),
        ({"args": (rankrun.Bundle({"x": b"1"})["x"],)}, r'args\.0 \(Tensor\) cannot travel.*"x".*torch\(\) or numpy'),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, message):
    with pytest.raises(rankrun.InvalidError, match=message):
        rankrun.spawn(**{"fn": call} | options)


def test_a_ranks_exception_is_raised_with_its_traceback_and_shared_tensors_are_untouched():
    values = np.zeros(1)
    with pytest.raises(IndexError) as caught:
        rankrun.spawn(fail_in_rank_one, (operator.setitem, values, [0, 5], 1), nprocs=3, policy="shared")
    account = caught.value.__cause__
    assert isinstance(account, rankrun.RankError) and account.rank == 1
    assert "in fail_in_rank_one" in str(account)
    assert values.tolist() == [0]


@pytest.mark.parametrize(
    ("function", "status", "message"),
    [
        (functools.partial(sys.exit, 3), 3, r"rank 1 called sys\.exit\(3\)"),
        (functools.partial(os._exit, 1), 1, "rank 1 exited with status 1"),
        (functools.partial(signal.raise_signal, signal.SIGKILL), 137, "rank 1 was ended by SIGKILL"),
        (rank_functions.raise_unpicklable, 1, "RuntimeError: .*holds a generator"),
    ],
)
def test_other_failures_name_the_rank_that_failed_first(function, status, message):
    with pytest.raises(rankrun.RankError, match=message) as caught:
        rankrun.spawn(fail_in_rank_one, (function,), nprocs=2)
    assert (caught.value.rank, caught.value.status) == (1, status)


def test_a_rank_that_exits_with_zero_has_no_result():
    assert rankrun.spawn(call, (sys.exit, 0)) == rankrun.spawn(call, (os._exit, 0)) == [None]


def test_a_result_that_cannot_travel_is_an_error():
    with pytest.raises(rankrun.InvalidError, match="result of rank 0 cannot travel"):
        rankrun.spawn(call, (threading.Lock,))


def test_a_job_that_is_not_joined_runs_alongside_its_caller():
    release = multiprocessing.get_context("spawn").Event()
    context = rankrun.spawn(call, (release.wait,), nprocs=2, join=False)
    assert not context.join(timeout=0)
    release.set()
    assert context.join() and context.results == [True, True]


def test_a_script_with_no_main_guard_is_told_so(tmp_path):
    (tmp_path / "unguarded.py").write_text("import rankrun\nrankrun.spawn(print)\n")
    assert "if __name__ == '__main__'" in run(sys.executable, tmp_path / "unguarded.py", status=1).stderr


def test_a_function_typed_into_the_interpreter_travels():
    program = "import rankrun\ndef double(rank): return 2 * rank\nprint(rankrun.spawn(double, nprocs=2))"
    assert run(sys.executable, "-c", program).stdout == "[0, 2]\n"


def test_a_caller_that_exits_waits_for_its_job():
    program = "import rankrun; rankrun.spawn(print, ('finished',), join=False)"
    assert run(sys.executable, "-c", program).stdout == "0 finished\n"


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, "daemon"])
def test_nothing_outlives_the_caller(method, ending, tmp_path):
    options = "join=False, daemon=True" if ending == "daemon" else "join=True"
    program = (
        "import rankrun, rank_functions, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"rankrun.spawn(rank_functions.linger, nprocs=2, start_method='{method}', {options})\n"
        "sys.stdin.read()"
    )
    environment = {"PYTHONPATH": str(PROGRAMS), "TMPDIR": str(tmp_path)}
    with started(sys.executable, "-c", program, stdin=subprocess.PIPE, env=environment) as caller:
        pids = [int(pid) for _ in range(2) for pid in caller.stdout.readline().split()]
        assert len(pids) == 6
        if ending != "daemon":
            caller.send_signal(ending)
        # Every process of the job holds the caller's stdout, so its end means that they are all gone.
        finish(caller, status=0 if ending == "daemon" else -ending)
    assert not list(tmp_path.iterdir())


def test_jobs_that_share_parts_of_one_tensor_write_back_only_their_own():
    tensor, array = torch.zeros(2, 2), np.zeros((2, 2))
    parts = [(tensor[column], array[::-1, column]) for column in range(2)]
    for context in [rankrun.spawn(rank_functions.increment, part, policy="shared", join=False) for part in parts]:
        context.join()
    assert tensor.tolist() == array.tolist() == [[1, 1], [1, 1]]


def test_share_memory_leaves_a_shared_tensor_shared():
    tensors = (torch.ones(2), torch.ones(2))
    rankrun.spawn(rank_functions.share_and_write_to_last, tensors, policy="shared")
    assert [tensor.tolist() for tensor in tensors] == [[1, 1], [2, 2]]


def test_subclasses_of_arrays_follow_the_policy(tmp_path):
    mapped = np.memmap(tmp_path / "values", float, "w+", shape=1)
    [(returned,)] = rankrun.spawn(rank_functions.increment, (mapped,), policy="shared")
    assert type(returned) is np.memmap and mapped.tolist() == [1]


def test_results_may_have_torchs_newer_dtypes():
    [result] = rankrun.spawn(call, (torch.Tensor.to, torch.ones(2), torch.float8_e4m3fn))
    assert result.dtype == torch.float8_e4m3fn and result.float().tolist() == [1, 1]


def test_prepare_ddp_takes_back_the_exemption_of_a_parameter_that_was_unfrozen():
    results = rankrun.spawn(rank_functions.unfreeze_and_wrap_again, (nn.Linear(1, 1),), nprocs=2, start_method="fork")
    assert results == [(1.5, ["users_own"])] * 2


@pytest.mark.parametrize("join", [True, False])
def test_a_refusal_is_raised_by_the_call_with_every_fault_and_nothing_printed(join, capfd):
    with pytest.raises(rankrun.InvalidError, match=r"^--policy absent=clone: .*\n--policy missing=clone: "):
        rankrun.spawn(call, (np.ones(1),), join=join, policy=["absent=clone", "missing=clone"])
    assert capfd.readouterr() == ("", "")
    assert not multiprocessing.active_children()


def test_a_refused_call_leaves_no_descriptor_to_the_garbage_collector():
    def refused():
        with pytest.raises(rankrun.InvalidError) as caught:
            rankrun.spawn(call, (np.ones(1),), nprocs=8, policy="absent=clone")
        return caught, len(os.listdir("/proc/self/fd"))

    first, second = refused(), refused()
    assert second[1] <= first[1]


def test_an_interpreter_that_cannot_run_is_a_failure_of_the_ranks(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/absent/python")
    context = rankrun.spawn(call, join=False)
    with pytest.raises(rankrun.RankError) as caught:
        context.join()
    assert caught.value.status == 127


def test_the_arguments_need_no_second_mapping_in_the_caller(tmp_path):
    script = tmp_path / "limited.py"
    script.write_text(
        "import resource, numpy, psutil, rankrun\n"
        "def last(rank, values): return values[-1]\n"
        "if __name__ == '__main__':\n"
        "    values = numpy.ones(1 << 26)\n"
        "    limit = psutil.Process().memory_info().vms + values.nbytes // 2\n"
        "    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))\n"
        "    print(*rankrun.spawn(last, (values,)))\n"
    )
    assert run(sys.executable, script, env={"OPENBLAS_NUM_THREADS": "1"}).stdout == "1.0\n"


@pytest.mark.parametrize("nprocs", [-1, 5000, 10**12])
def test_an_impossible_number_of_ranks_is_refused_by_the_launcher(nprocs):
    with pytest.raises(rankrun.InvalidError, match=r"^--ranks: "):
        rankrun.spawn(call, nprocs=nprocs)


@pytest.mark.parametrize("method", START_METHODS)
def test_the_launcher_runs_once_and_the_callers_bundle_is_freed_when_it_is_loaded(method, monkeypatch):
    commands, bundles = [], []

    def record(command, real=subprocess.Popen, **options):
        commands.append(command)
        bundles.append(os.fstat(options["pass_fds"][-1]))
        return real(command, **options)

    monkeypatch.setattr(subprocess, "Popen", record)
    ours, theirs = multiprocessing.Pipe()
    context = rankrun.spawn(rank_functions.wait_with, (theirs, np.ones(9)), start_method=method, join=False)
    supervisor = ours.recv()
    held = []
    for link in (link for pid in ("self", supervisor, *context.pids()) for link in Path(f"/proc/{pid}/fd").glob("*")):
        with contextlib.suppress(OSError):  # it was closed meanwhile
            held += [link] if os.path.samestat(link.stat(), bundles[0]) else []
    ours.send(None)
    context.join()
    assert (len(commands), held) == (1, [])
