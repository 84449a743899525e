"""Times handing a model to several ranks on one GPU, and measures the GPU memory that is then in use.

Every contender's ranks are Python processes that import torch and read every weight, so start-up costs are alike. It
needs only torch: rankrun's ranks call librankrun through ctypes. `--device cpu` checks the script without a GPU.
"""

import argparse
import ctypes
import json
import mmap
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.multiprocessing

TENSOR_BYTES = 4 << 20
MIB = 1 << 20


class Tensor(ctypes.Structure):
    """The start of rankrun_tensor."""

    _fields_ = (("name", ctypes.c_char_p), ("data", ctypes.c_void_p), ("nbytes", ctypes.c_size_t))


def write_model(path, count):
    """Every byte of tensor i is i modulo 100."""
    header = {
        f"t{i:06}": {"dtype": "U8", "shape": [TENSOR_BYTES], "data_offsets": [i * TENSOR_BYTES, (i + 1) * TENSOR_BYTES]}
        for i in range(count)
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for i in range(count):
            file.write(bytes([i % 100]) * TENSOR_BYTES)


def load_model(options):
    """Maps the file and copies each tensor to the device, as safetensors does."""
    with open(options.model, "rb") as file:
        contents = torch.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), dtype=torch.uint8)
    start = 8 + struct.unpack("<Q", bytes(contents[:8].tolist()))[0]
    return [part.to(options.device, copy=True) for part in contents[start:].split(TENSOR_BYTES)]


def check_and_report(options, tensors, barrier):
    extremes = torch.stack([torch.stack(torch.aminmax(tensor)) for tensor in tensors]).tolist()
    if extremes != [[i % 100] * 2 for i in range(options.mib * MIB // TENSOR_BYTES)]:
        sys.exit("a rank got the wrong weights")
    ready = time.monotonic()
    barrier()
    free, total = torch.cuda.mem_get_info() if options.device == "cuda" else (0, 0)
    sys.stdout.write(json.dumps({"ready": ready, "used": total - free}) + "\n")
    sys.stdout.flush()
    barrier()


def view_of(tensor, device):
    if device == "cpu":
        return torch.frombuffer((ctypes.c_char * tensor.nbytes).from_address(tensor.data), dtype=torch.uint8)
    interface = {"shape": (tensor.nbytes,), "typestr": "|u1", "data": (tensor.data, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)


def run_rankrun_rank(options):
    library = ctypes.CDLL(str(options.build / "lib" / "librankrun.so.0"))
    library.rankrun_last_error.restype = ctypes.c_char_p
    library.rankrun_bundle_count.restype = ctypes.c_size_t
    library.rankrun_bundle_at.restype = ctypes.POINTER(Tensor)
    job, model = ctypes.c_void_p(), ctypes.c_void_p()
    if library.rankrun_init(ctypes.byref(job)) or library.rankrun_model(job, ctypes.byref(model)):
        sys.exit(library.rankrun_last_error().decode())
    tensors = [library.rankrun_bundle_at(model, ctypes.c_size_t(i)) for i in range(library.rankrun_bundle_count(model))]
    views = [view_of(tensor.contents, options.device) for tensor in tensors]
    check_and_report(options, views, lambda: library.rankrun_barrier(job))


def run_torch_rank(_rank, options, tensors, barrier):
    check_and_report(options, tensors or load_model(options), barrier.wait)


def run_torch_parent(options):
    tensors = load_model(options) if options.role == "torch-ipc" else None
    barrier = torch.multiprocessing.get_context("spawn").Barrier(options.ranks)
    torch.multiprocessing.spawn(run_torch_rank, (options, tensors, barrier), options.ranks)


def measure(command):
    start = time.monotonic()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    reports = [json.loads(line) for line in output.splitlines()]
    return max(report["ready"] for report in reports) - start, max(report["used"] for report in reports)


def compare(options, model):
    write_model(model, options.mib * MIB // TENSOR_BYTES)
    script = [sys.executable, __file__, *sys.argv[1:], "--model", str(model), "--role"]
    launcher = [str(options.build / "bin" / "rankrun"), "-n", str(options.ranks), "--model", str(model)]
    launcher += ["--device", "cuda:0" if options.device == "cuda" else "cpu"]
    contenders = {
        f"rankrun, {policy}": [*launcher, "--policy", policy, *script, "rankrun-rank"]
        for policy in ("readonly", "shared", "clone")
    }
    contenders["torch.multiprocessing (CUDA IPC)"] = [*script, "torch-ipc"]
    contenders["each rank loads for itself"] = [*script, "torch-load"]

    print(f"{options.mib} MiB to {options.ranks} ranks on {options.device}, torch {torch.__version__}")
    print(f"{'':34}{'seconds: median (range)':>26}{'GPU MiB in use, contexts included':>36}")
    for name, command in contenders.items():
        seconds, used = zip(*(measure(command) for _ in range(options.runs)), strict=True)
        times = f"{statistics.median(seconds):.2f} ({min(seconds):.2f}-{max(seconds):.2f})"
        print(f"{name:34}{times:>26}{max(used) // MIB:>36}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that has bin/rankrun and lib/librankrun.so.0")
    parser.add_argument("--mib", type=int, default=2048, help="the model's size")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--model", help=argparse.SUPPRESS)
    parser.add_argument("--role", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.role == "rankrun-rank":
        run_rankrun_rank(options)
    elif options.role:
        run_torch_parent(options)
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(options, Path(folder) / "model.safetensors")


if __name__ == "__main__":
    main()
