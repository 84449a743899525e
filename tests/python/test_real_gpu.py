"""torch's kernels on the job's memory. They need a real GPU; TEST_DEVICE=cpu checks these tests without one."""

import importlib.util
import os
import sys

import pytest
import torch

import rankrun
from support import PROGRAMS, RANKRUN, START_METHODS, TORCHRUN, reports, run

DEVICE = os.environ.get("TEST_DEVICE", "cuda:0")
SIDE = 1024
PRODUCT = 2 * SIDE**3

pytestmark = pytest.mark.skipif(DEVICE != "cpu" and not torch.cuda.is_available(), reason="torch has no GPU")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def matrices(tmp_path_factory):
    path = tmp_path_factory.mktemp("matrices") / "model.safetensors"
    rankrun.Bundle({"left": torch.ones(SIDE, SIDE), "right": torch.full((SIDE, SIDE), 2.0)}).save(path)
    return path


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    pytest.importorskip("transformers")
    from transformers import GPT2Config, GPT2LMHeadModel

    folder = tmp_path_factory.mktemp("gpt2")
    sizes = {"vocab_size": 64, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).save_pretrained(folder)
    return folder


def launch(case, model, policy, ranks=2, method="spawn", **options):
    flags = ["-n", ranks, "--start-method", method, "--model", model, "--device", DEVICE, "--policy", policy]
    return run(RANKRUN, *flags, PROGRAMS / "on_gpu.py", case, DEVICE, model, **options)


def results(job):
    return [report["result"] for report in reports(job)]


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize("policy", ["clone", "cow", "readonly", "shared"])
def test_a_product_is_right_under_each_policy(policy, method, matrices):
    assert results(launch("matmul", matrices, policy, method=method)) == [{"device": DEVICE, "product": PRODUCT}] * 2


@pytest.mark.parametrize(("policy", "seen"), [("clone", [7, 1]), ("cow", [7, 1]), ("shared", [7, 7])])
def test_another_rank_sees_a_write_only_if_both_share(policy, seen, matrices):
    assert results(launch("write", matrices, policy)) == seen


def test_a_write_to_readonly_memory_fails_the_rank_and_is_named(matrices):
    errors = launch("write", matrices, "readonly", status=139 if DEVICE == "cpu" else 1).stderr
    assert 'wrote to read-only tensor "left"' in errors


@pytest.mark.parametrize(("backend", "ranks"), [("gloo", 2), ("nccl", 1)])
def test_ddp_averages_the_gradients_of_the_jobs_weights(backend, ranks, matrices):
    assert results(launch(f"step_{backend}", matrices, "clone", ranks)) == [1 - (ranks + 1) / 2] * ranks


@pytest.mark.parametrize(("policy", "seen"), [("cow", [7, 1]), ("readonly", [1, 1]), ("shared", [7, 7])])
def test_load_once_puts_a_module_on_the_device_under_its_policy(policy, seen):
    job = run(RANKRUN, "-n", 2, "--device", DEVICE, PROGRAMS / "on_gpu.py", "build_once", DEVICE, policy)
    assert results(job) == [[DEVICE, 4 * value] for value in seen]


def test_what_a_kernel_wrote_is_kept_through_a_crash():
    job = run(RANKRUN, "-n", 2, "--max-restarts", 1, PROGRAMS / "on_gpu.py", "keep", DEVICE)
    assert results(job) == [[5, [0, 3, 6], rank] for rank in range(2)]


@pytest.mark.parametrize(
    ("case", "policy", "ranks", "method"),
    [
        ("ddp_gloo", "clone", 2, "spawn"),
        ("ddp_gloo", "cow", 2, "fork"),
        ("ddp_nccl", "clone", 1, "forkserver"),
        ("lora", "readonly", 2, "forkserver"),
        ("once", "cow", 2, "spawn"),
        ("trainer", "clone", 1, "spawn"),
        ("lightning_fit", "clone", 1, "spawn"),
    ],
)
def test_training_has_the_losses_that_it_has_under_torchrun(case, policy, ranks, method, gpt2):
    for package in ("accelerate", *{"lora": ["peft"], "once": ["peft"], "lightning_fit": ["lightning"]}.get(case, [])):
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    theirs = results(
        run(*TORCHRUN, "--nproc-per-node", ranks, PROGRAMS / "on_gpu.py", case, DEVICE, gpt2, "--own-copy")
    )
    ours = results(launch(case, gpt2, policy, ranks, method))
    assert len(theirs) == ranks
    assert ours == [pytest.approx(losses, rel=1e-5) for losses in theirs]


@pytest.mark.parametrize("policy", ["clone", "readonly"])
def test_a_bundle_outlives_its_sender(policy, matrices):
    assert results(launch("send", matrices, policy)) == [None, [DEVICE, 3 * sum(range(1 << 20))]]


def test_a_saved_file_has_what_a_kernel_wrote(matrices):
    assert results(launch("save", matrices, "clone", ranks=1)) == [[2]]


@pytest.mark.parametrize("policy", ["clone", "readonly", "shared"])
def test_a_release_waits_for_a_kernel_in_another_stream(policy, matrices):
    assert results(launch("release_early", matrices, policy)) == [[True, SIDE**2]] * 2


@pytest.mark.parametrize("policy", ["clone", "readonly", "shared"])
def test_a_graph_captures_the_models_memory_while_another_bundle_is_released(policy, matrices):
    assert results(launch("graph", matrices, policy)) == [2 * PRODUCT] * 2


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize(("policy", "bias"), [("clone", [0, 0]), ("shared", [1, 2])])
def test_spawn_takes_a_module_from_a_caller_that_has_used_the_gpu(policy, bias, method):
    (report,) = reports(run(sys.executable, PROGRAMS / "spawn_on_gpu.py", DEVICE, method, policy))
    assert report == {"rank": 0, "results": [[DEVICE, 1], [DEVICE, 2]], "bias": bias}


def test_spawn_gives_each_argument_its_own_policy():
    (report,) = reports(
        run(sys.executable, PROGRAMS / "spawn_on_gpu.py", DEVICE, "spawn", "readonly", "bias=cow", "1:bias=shared")
    )
    assert report == {"rank": 0, "results": [[DEVICE, 1], [DEVICE, 2]], "bias": [0, 2]}


@pytest.mark.parametrize("launcher", [[RANKRUN], [sys.executable]], ids=["in a job", "by torch's path"])
def test_a_queue_carries_a_private_copy_of_a_gpu_tensor(launcher):
    (report,) = reports(run(*launcher, PROGRAMS / "queue_on_gpu.py", DEVICE))
    assert report == {"rank": 0, "returned": [DEVICE, [3, 5]], "own": [0, 0, 0, 0]}
