"""GPU tensors without a GPU: on the stand-in runtime of tests/gpu, through DLPack."""

import sys

import numpy as np
import pytest
import torch

import rankrun
from support import PROGRAMS, RANKRUN, START_METHODS, reports, run

DLPACK_CUDA = 2


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize("policy", ["clone", "readonly", "shared"])
def test_a_dlpack_view_leads_to_the_values_on_the_gpu(method, policy, two_gpus, tmp_path):
    values = [[1, 2, 3], [4, 5, 6]]
    model = tmp_path / "model.safetensors"
    rankrun.Bundle({"first": np.ones(5), "weight": np.array(values, dtype=np.float32)}).save(model)
    options = ["-n", 2, "--start-method", method, "--model", model, "--device", "cuda", "--policy", policy]
    assert reports(run(RANKRUN, *options, PROGRAMS / "gpu_views.py", env=two_gpus)) == [
        {
            "rank": rank,
            "tensor": [f"cuda:{rank}", policy, DLPACK_CUDA, rank],
            "view": {"device": [DLPACK_CUDA, rank], "read_only": policy == "readonly", "values": values},
            "echo": values,
        }
        for rank in range(2)
    ]


@pytest.mark.parametrize("method", START_METHODS)
def test_load_once_puts_tensors_on_each_ranks_gpu_and_leaves_arrays_on_the_host(method, two_gpus):
    options = ["-n", 2, "--start-method", method, "--device", "cuda", "--policy", "1:bias=shared"]
    assert reports(run(RANKRUN, *options, PROGRAMS / "gpu_load_once.py", env=two_gpus)) == [
        {
            "rank": rank,
            "arrived": {"weight": [f"cuda:{rank}", "readonly"], "bias": [f"cuda:{rank}", policy]},
            "output": 6,
            "table": [0, 1, 2],
            "frozen": True,
        }
        for rank, policy in enumerate(["clone", "shared"])
    ]


def test_gpu_memory_reaches_a_ranks_child_after_the_rank_has_dropped_it(two_gpus):
    for report in reports(run(RANKRUN, "-n", 2, PROGRAMS / "gpu_messages.py", env=two_gpus)):
        device = f"cuda:{report['rank']}"
        assert report["seen"] == [[device, "cow", [0, 7]], [device, "readonly", [1, 7]], [device, "shared", [2, 7]]]


@pytest.mark.parametrize(
    ("policies", "frozen", "trained", "written"),
    [
        (["cow"], "cow", ["cow", "cow"], [0, 0, 0]),
        (["shared"], "shared", ["shared", "shared"], [9, 9, 5]),
        (["readonly", "args.1=clone", "1:args.1=shared"], "readonly", ["clone", "shared"], [3, 9, 5]),
    ],
)
def test_spawn_takes_gpu_arguments_to_the_ranks_without_the_host(policies, frozen, trained, written, two_gpus):
    (report,) = reports(run(sys.executable, PROGRAMS / "gpu_spawn.py", *policies, env=two_gpus))
    assert report["results"] == [[[["cuda:1", frozen], ["cuda:1", policy]], [1, 2], [5]] for policy in trained]
    assert report["trained"] == written


def test_spawn_goes_through_the_host_if_the_gpu_has_room_only_for_the_ranks_copies(two_gpus):
    free = {"FREE_BYTES": str(2 * ((600 << 20) + 5))}
    (report,) = reports(run(sys.executable, PROGRAMS / "gpu_spawn.py", "cow", env=two_gpus | free))
    assert report["results"] == [[[["cuda:1", "cow"]] * 2, [0, 0], [0]]] * 2  # the program has zeroed the host's


@pytest.mark.parametrize("context", ["broken", "sound"])
def test_the_tensor_that_torch_wrote_to_is_named_if_the_context_is_broken(context, tmp_path):
    rankrun.Bundle(torch.nn.Linear(2, 2).state_dict()).save(tmp_path / "model.safetensors")
    options = ["--model", tmp_path / "model.safetensors", "--policy", "readonly"]
    errors = run(RANKRUN, *options, PROGRAMS / "gpu_write.py", context, status=1).stderr
    assert ('wrote to read-only tensor "weight" and exited' in errors) == (context == "broken")
