"""load_once: who builds, the policies, the generators, restarts, and what every rank is told when it goes wrong."""

import re
import sys
import textwrap

import pytest
import torch

import rankrun
from support import PROGRAMS, RANKRUN, START_METHODS, only_in_long_runs, reports, run

PROGRAM = PROGRAMS / "load_once_cases.py"
ANYWHERE = ["freezing", "frozen_anywhere", "generators"]
IN_A_JOB = ["builds", "writes", "policies", "corpus", "frozen_in_a_closure", "original_is_freed", "failures"]
IN_A_JOB += ["descriptors", "restarts"]


@pytest.fixture(scope="module", params=START_METHODS)
def ranks(request):
    options = ["-n", 2, "--start-method", request.param, "--max-restarts", 1]
    return reports(run(RANKRUN, *options, PROGRAM, *reversed(IN_A_JOB), *ANYWHERE))


@pytest.fixture(scope="module")
def plain_ranks():
    """With the variables that torchrun gives."""
    variables = [{"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2"} for rank in range(2)]
    return [reports(run(sys.executable, PROGRAM, *ANYWHERE, env=each))[0] for each in variables]


def each(ranks, case):
    return [rank[case] for rank in ranks]


def script(folder, source):
    path = folder / "script.py"
    path.write_text("import os, signal, sys, numpy, rankrun\n" + textwrap.dedent(source))
    return path


def test_the_first_rank_builds_and_all_view_one_copy(ranks):
    first, second = each(ranks, "builds")
    assert (first["calls"], second["calls"]) == (1, 0)
    assert first["inode"] == second["inode"] != 0
    assert not first["training"] and not second["training"]
    assert each(ranks, "original_is_freed") == [True, True]


def test_a_rank_sees_anothers_write_only_if_it_is_shared(ranks):
    assert each(ranks, "writes") == [
        {"cow": [5, 1], "clone": [5, 1], "shared": [5, 5]},
        {"cow": [1, 5], "clone": [1, 5], "shared": [5, 5]},
    ]


def test_the_policy_applies_by_rank_and_by_tensor_with_or_without_the_name(ranks):
    first, second = each(ranks, "policies")
    assert first["default"] == "cow cow cow"
    assert first["readonly"] == second["readonly"] == "readonly readonly readonly"
    assert (first["mixed"], second["mixed"]) == ("readonly readonly clone", "readonly shared clone")
    assert each(ranks, "corpus") == [[[[0, 3], [1, 4], [2, 5]], False, "cow cow clone", False, "text"]] * 2


@pytest.mark.parametrize(
    "method", [pytest.param(each, marks=() if each == "forkserver" else only_in_long_runs) for each in START_METHODS]
)
@pytest.mark.parametrize("source", ["flags", "file"])
def test_the_jobs_ranks_and_patterns_beat_the_call_which_beats_its_plain_policy(source, method, tmp_path):
    config = tmp_path / "job.ini"
    config.write_text("[model]\npolicy = clone\ncow = teacher.first.*, haed.*\n[rank 1]\nshared = head.weight\n")
    rules = ["clone", "teacher.first.*=cow", "haed.*=cow", "1:head.weight=shared"]
    options = ["-c", config] if source == "file" else [f"--policy={rule}" for rule in rules]
    result = run(RANKRUN, "-n", 2, "--start-method", method, *options, PROGRAM, "policies")
    first, second = each(reports(result), "policies")
    assert (first["default"], second["default"]) == ("clone clone clone", "clone clone shared")
    assert (first["teacher"], second["teacher"]) == ("cow readonly readonly", "cow readonly shared")
    assert re.findall(r'pattern "(.*)" matched no tensor', result.stderr) == ["haed.*"]


def test_the_same_parameters_are_frozen_with_and_without_a_launcher(ranks, plain_ranks):
    assert each(ranks, "freezing") == each(plain_ranks, "freezing")
    frozen = [["".join("F" if each else "-" for each in row) for row in rank["freezing"]] for rank in ranks]
    assert frozen[0] == ["FFF", "FFF", "FF-", "---", "---", "FF-", "FFF"]
    assert frozen[1] == ["FFF", "FFF", "FF-", "---", "FFF", "F--", "---"]


def test_a_parameter_is_frozen_wherever_it_is_held_and_a_name_means_the_first_module(ranks, plain_ranks):
    assert each(ranks, "frozen_anywhere") == each(plain_ranks, "frozen_anywhere") == [[True, False, True, True]] * 2
    assert each(ranks, "frozen_in_a_closure") == [True, True]


def test_only_generators_that_were_in_step_with_the_builders_follow_it(ranks, plain_ranks):
    assert [rank["generators"]["alike"] for rank in ranks] == [rank["generators"]["alike"] for rank in plain_ranks]
    (built, first), (_, second) = (rank["generators"]["own"] for rank in ranks)
    (plain_built, _), (own_first_draw, _) = (rank["generators"]["own"] for rank in plain_ranks)
    assert built == plain_built
    assert second == [first[0], own_first_draw[1], first[2]]


def test_a_restart_builds_again_unless_it_is_to_reuse_the_result_as_it_was_built(ranks):
    torch.manual_seed(0)
    kept = [0, torch.rand(2).tolist(), torch.rand(1).item()]
    assert each(ranks, "restarts") == [{"kept": kept, "new": 1, "helper": 0, "loop": [[0, 0], [1, 0]]}] * 2


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("raises", "^FileNotFoundError: .*absent.pt"),
        ("cannot be pickled", "PickyError: because of rain"),
        ("exits", "^SystemExit: 3"),
        ("names", "^InvalidError: .*rank 0 has name='name0'.* but rank 1 has"),
        ("cannot travel", r"^InvalidError: locks\.0 .*cannot travel"),
        ("pattern", r'^InvalidError: pattern "haed\.\*" matches no tensor.*such as "\w+\.weight"'),
        ("rank", "^InvalidError: .*rank 7 is outside the job"),
        ("policy", "^InvalidError: cannot read the policy 'clon'"),
        ("module", "^InvalidError: build is a ModuleDict; pass a function"),
        ("nested", "^InvalidError: .*not inside a build"),
    ],
)
def test_every_rank_is_told_what_went_wrong_and_can_go_on(ranks, case, message):
    for seen in each(ranks, "failures"):
        assert re.search(message, seen[case])
        assert seen["afterwards"] is None


def test_many_calls_leave_no_descriptors_in_a_rank_or_the_launcher(ranks):
    for own, launchers in each(ranks, "descriptors"):
        assert own == 0
        assert launchers < 20  # it may still hold the last call's for the other rank


def test_the_builder_does_not_wait_for_ranks_that_wait_for_it():
    result = run(RANKRUN, "-n", 2, "--start-method", "fork", PROGRAM, "first_rank_goes_first")
    assert each(reports(result), "first_rank_goes_first") == [[1], [1]]


@pytest.mark.parametrize(
    ("end", "status"), [("os.kill(os.getpid(), signal.SIGKILL)", 137), ("os._exit(0)", 0)], ids=["killed", "exits"]
)
def test_no_rank_waits_for_a_builder_that_has_ended(end, status, tmp_path):
    source = f"""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        rankrun.init().barrier()
        try:
            rankrun.load_once(lambda: {end})
        except rankrun.PeerGoneError as error:
            print(error)
    """
    result = run(RANKRUN, "-n", 3, script(tmp_path, source), status=status)
    assert result.stdout.count("rank 0, which builds for this node, ended before") == 2


def test_every_rank_is_told_of_too_little_memory(tmp_path):
    source = """
        import resource
        def build():
            array = numpy.zeros(1 << 30, numpy.uint8)
            used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (1 << 29), resource.RLIM_INFINITY))
            return array
        try:
            rankrun.load_once(build)
        except rankrun.LimitError as error:
            print(error)
    """
    assert run(RANKRUN, "-n", 2, script(tmp_path, source)).stdout.count("cannot get 1.0 GiB of memory") == 2


def test_a_write_to_a_readonly_tensor_is_named_with_a_rule_that_mends_it(tmp_path):
    source = """
        import ctypes
        arrays = rankrun.load_once(lambda: {"a": numpy.ones(1), "b": numpy.ones(1)}, policy="readonly")
        ctypes.memset(arrays["b"].ctypes.data, 0, 1)
    """
    program = script(tmp_path, source)
    stderr = run(RANKRUN, "--policy", "cow", program, status=139).stderr
    assert 'read-only tensor "b"' in stderr and "prepare_ddp" in stderr
    run(RANKRUN, "--policy", re.search("add --policy '(.*)'", stderr)[1], program)


def test_with_a_model_the_jobs_patterns_must_match_it_and_need_not_match_here(tmp_path):
    rankrun.Bundle({"weight": b"1234"}).save(tmp_path / "model.safetensors")
    source = """
        loaded = rankrun.load_once(lambda: {"weight": numpy.ones(1), "bias": numpy.ones(1)}, name="model")
        print(list(rankrun.init().model()), [each.flags.writeable for each in loaded.values()])
    """
    command = ["--model", tmp_path / "model.safetensors", script(tmp_path, source)]
    result = run(RANKRUN, "--policy", "weight=readonly", *command)
    assert (result.stdout, result.stderr) == ("['weight'] [False, True]\n", "")
    assert "matches no tensor" in run(RANKRUN, "--policy", "bias=readonly", *command, status=2).stderr


def test_the_others_import_a_librarys_modules_while_the_builder_works_but_not_the_scripts(tmp_path):
    (tmp_path / "timm").mkdir()  # in place of the library
    (tmp_path / "timm" / "__init__.py").touch()
    (tmp_path / "timm" / "models.py").write_text("import rankrun; rankrun.init().barrier()")
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "weights.py").write_text("print('loading')")
    source = """
        def build():
            import own.weights, timm.models
        rankrun.load_once(build)
    """
    assert run(RANKRUN, "-n", 2, "--timeout", "5m", script(tmp_path, source)).stdout == "loading\n"


def test_a_worker_that_build_forks_can_import_a_library(tmp_path):
    (tmp_path / "timm").mkdir()
    (tmp_path / "timm" / "data.py").write_text("SIZE = 7")
    source = """
        import multiprocessing
        def size():
            import timm.data
            return timm.data.SIZE
        def build():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(size)
        print(rankrun.load_once(build))
    """
    (tmp_path / "timm" / "__init__.py").touch()
    assert run(RANKRUN, "-n", 2, script(tmp_path, source)).stdout == "7\n7\n"


def test_a_rank_that_has_skipped_a_call_is_warned(tmp_path):
    source = """
        if rankrun.init().rank == 0:
            rankrun.load_once(lambda: "tests")
        rankrun.load_once(lambda: "model")
    """
    stderr = run(RANKRUN, "-n", 2, script(tmp_path, source)).stderr
    assert re.findall(r"script.py:(\d): UserWarning: .* rank 0 built at .*script.py:(\d)", stderr) == [("5", "4")]


def test_a_rank_says_once_that_it_is_waiting_for_the_builder(tmp_path):
    source = """
        from rankrun._load_once import sharing
        sharing._QUIET_S = 0
        class Announcer:
            def write(self, text):
                if text.strip():
                    print(text)
                    rankrun.init().barrier()
            def flush(self):
                pass
        if rankrun.init().rank == 1:
            sys.stderr = Announcer()
        rankrun.load_once(rankrun.init().barrier)
    """
    stdout = run(RANKRUN, "-n", 2, script(tmp_path, source)).stdout
    assert re.fullmatch(r"rankrun: rank 1 is waiting in load_once, at .*:14, for rank 0 .*collective\n", stdout)


@pytest.mark.parametrize(("name", "is_warned"), [("None", True), ("'shard'", False)])
def test_reuse_warns_if_an_unnamed_build_would_now_make_something_else(name, is_warned, tmp_path):
    source = f"""
        shard = rankrun.init().restart_count
        print(rankrun.load_once(lambda: shard, {name}, reuse=True))
        sys.exit(shard == 0)
    """
    result = run(RANKRUN, "--max-restarts", 1, script(tmp_path, source))
    assert result.stdout == "0\n0\n"
    assert (":4: UserWarning: load_once reuses the result that was built with {'shard'" in result.stderr) == is_warned


def test_what_torch_does_not_pickle_is_warned_of(tmp_path):
    source = """
        import torch
        def build():
            model = torch.nn.Linear(1, 1)
            model.compile(backend="eager")
            optimizers = [torch.optim.SGD(model.parameters()), torch.optim.Adam(model.parameters())]
            optimizers[0].register_step_post_hook(print)
            return model, optimizers
        rankrun.load_once(build)
    """
    stderr = run(RANKRUN, script(tmp_path, source)).stderr
    lost = re.findall(r"UserWarning: (\w+) reaches the ranks without (.*);", stderr)
    assert lost == [("Linear", "the effect of compile()"), ("SGD", "its hooks")]


def test_the_builder_keeps_little_of_what_its_threads_allocated(tmp_path):
    source = """
        import torch
        from concurrent.futures import ThreadPoolExecutor
        def own_mib():
            return int(open("/proc/self/status").read().partition("RssAnon:")[2].split()[0]) >> 10
        def build():
            with ThreadPoolExecutor(1) as pool:
                return list(pool.map(torch.ones, [1 << 18] * 48))
        torch.set_num_threads(1)
        torch.ones(31 << 18)  # freeing this raises the size up to which glibc uses its heaps
        rankrun.load_once(lambda: torch.ones(1))
        before = own_mib()
        tensors = rankrun.load_once(build)
        print(own_mib() - before)
    """
    assert int(run(RANKRUN, script(tmp_path, source)).stdout) < 12  # of 48


def test_a_ranks_child_that_imports_the_script_builds_for_itself(tmp_path):
    source = """
        import multiprocessing
        builder = rankrun.load_once(os.getpid)
        def is_own():
            return builder == os.getpid()
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(is_own))
    """
    result = run(RANKRUN, "-n", 2, script(tmp_path, source))
    assert result.stdout == "True\nTrue\n" and "builds a copy of its own" in result.stderr


def test_with_no_launcher_the_result_is_the_very_object_that_was_built():
    model = torch.nn.Linear(1, 1)
    assert rankrun.load_once(lambda: model, policy="weight=readonly") is model
    assert (model.weight.requires_grad, model.bias.requires_grad) == (False, True)
    with pytest.raises(rankrun.InvalidError, match="matches no tensor"):
        rankrun.load_once(lambda: model, policy="wieght=readonly")
