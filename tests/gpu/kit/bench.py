"""Times the upload of a model to a GPU, and its handover to several ranks, each beside what torch users have."""

import argparse
import json
import statistics
import struct
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import torch
import torch.multiprocessing

import rankrun

RANKRUN = Path(sysconfig.get_path("scripts")) / "rankrun"
MIB = 1 << 20
TENSOR_BYTES = 16 * MIB
UPLOAD_RUNS = 3
RANKS = 4


def write_model(path, count):
    """Every byte of tensor i is i modulo 100."""
    ends = [[i * TENSOR_BYTES, (i + 1) * TENSOR_BYTES] for i in range(count)]
    header = {f"t{i:06}": {"dtype": "U8", "shape": [TENSOR_BYTES], "data_offsets": ends[i]} for i in range(count)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for i in range(count):
            file.write(bytes([i % 100]) * TENSOR_BYTES)


def load_file(options):
    import safetensors.torch

    return safetensors.torch.load_file(options.model, device=options.device)


def check(tensors):
    extremes = torch.stack([torch.stack(torch.aminmax(tensors[name])) for name in sorted(tensors)]).tolist()
    if extremes != [[i % 100] * 2 for i in range(len(tensors))]:
        sys.exit("the weights are wrong")


def used_mib(options):
    free, total = torch.cuda.mem_get_info(options.device) if options.device != "cpu" else (0, 0)
    return (total - free) // MIB


def time_upload(load, options):
    start = time.monotonic()
    tensors = load()
    if options.device != "cpu":
        torch.cuda.synchronize()
    seconds = time.monotonic() - start
    check(tensors)
    del tensors
    torch.cuda.empty_cache()
    return options.model.stat().st_size / seconds / 1e9


def upload_rank(options):
    """The context exists already, and the file is in the page cache."""
    job = rankrun.init()
    print(f"in use with one process's context alone: {used_mib(options)} MiB")
    print(f"job.model(), once: {time_upload(lambda: job.model().torch(), options):.1f} GB/s")
    print(f"in use with the model too: {used_mib(options)} MiB", flush=True)
    loaders = {
        "rankrun.load": lambda: rankrun.load(options.model, "clone", options.device).torch(),
        "load_file": lambda: load_file(options),
    }
    turns = [[time_upload(load, options) for load in loaders.values()] for _ in range(UPLOAD_RUNS)]
    for name, speeds in zip(loaders, zip(*turns, strict=True), strict=True):
        print(f"{name}: {statistics.median(speeds):.1f} GB/s ({min(speeds):.1f}-{max(speeds):.1f})")
    print(f"rankrun's speed over load_file's: {statistics.median(ours / theirs for ours, theirs in turns):.2f}")


def report_ready(options, tensors, barrier):
    check(tensors)
    ready = time.monotonic()
    barrier()
    sys.stdout.write(json.dumps({"ready": ready, "used": used_mib(options)}) + "\n")
    sys.stdout.flush()
    barrier()


def handover_rank(options):
    job = rankrun.init()
    report_ready(options, job.model().torch(), job.barrier)


def torch_rank(_rank, options, tensors, barrier):
    report_ready(options, tensors or load_file(options), barrier.wait)


def torch_parent(options, tensors):
    barrier = torch.multiprocessing.get_context("spawn").Barrier(RANKS)
    torch.multiprocessing.spawn(torch_rank, (options, tensors, barrier), RANKS)


def command_for(role, options, *flags):
    shared = ["--device", options.device, "--model", options.model]
    return [*([RANKRUN, *flags, *shared] if flags else [sys.executable]), __file__, *shared, role]


def upload(options):
    write_model(options.model, int(options.gib * 1024 * MIB) // TENSOR_BYTES)
    print(f"Upload of {options.gib} GiB from the page cache to {options.device}")
    plan = json.loads(subprocess.check_output(command_for("upload_rank", options, "--dry-run", "--json")))
    print(f"a context, as estimated: {plan['memory'][-1]['context_bytes'] // MIB} MiB", flush=True)
    subprocess.run(command_for("upload_rank", options, "--policy", "clone"), check=True)


def handover(options):
    write_model(options.model, int(options.gib * 256 * MIB) // TENSOR_BYTES)
    contenders = {
        f"rankrun, {policy}": command_for("handover_rank", options, "-n", str(RANKS), "--policy", policy)
        for policy in ("readonly", "shared", "clone")
    }
    contenders["torch.multiprocessing"] = command_for("torch_ipc", options)
    contenders["load_file in each rank"] = command_for("torch_load", options)
    print(f"{options.gib / 4} GiB to {RANKS} ranks on {options.device}, one run each, with their imports")
    failed = []
    for name, command in contenders.items():
        start = time.monotonic()
        done = subprocess.run(command, stdout=subprocess.PIPE)
        if done.returncode != 0:
            failed.append(name)
            continue
        reports = [json.loads(line) for line in done.stdout.splitlines()]
        seconds, used = max(each["ready"] for each in reports) - start, max(each["used"] for each in reports)
        print(f"{name}: {seconds:.2f} s, {used} MiB of the GPU in use", flush=True)
    if failed:
        sys.exit(f"these failed: {'; '.join(failed)}")


ROLES = {
    **{role.__name__: role for role in (upload, upload_rank, handover, handover_rank)},
    "torch_ipc": lambda options: torch_parent(options, load_file(options)),
    "torch_load": lambda options: torch_parent(options, None),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=ROLES)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--gib", type=float, default=8)
    parser.add_argument("--folder", type=Path, default=Path(), help="where the model is written")
    parser.add_argument("--model", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.model and options.device != "cpu" and not torch.cuda.is_available():
        print("torch has no GPU")
        sys.exit(77)
    options.model = options.model or options.folder / "model.safetensors"
    ROLES[options.role](options)
