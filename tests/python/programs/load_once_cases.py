"""Calls load_once in each way that is named in its arguments, and prints what this rank saw of each as JSON."""

import contextlib
import json
import os
import random
import sys
import threading
import weakref

import numpy as np
import torch
from torch import nn
from workers import mapping_of

import rankrun
from rankrun import load_once
from rankrun._load_once import sharing

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def rank():
    return int(os.environ.get("RANK", 0))


def ones():
    model = nn.ModuleDict({name: nn.Linear(2, 2, bias=False) for name in ("first", "second", "head")})
    for weight in model.parameters():
        nn.init.ones_(weight)
    return model.eval()


def policies_of(model):
    """As the kernel shows them."""

    def policy_of(weight):
        permissions, inode = mapping_of(weight)
        return {"r--p": "readonly", "rw-s": "shared", "rw-p": "cow" if inode else "clone"}[permissions]

    return " ".join(map(policy_of, model.parameters()))


def failure_of(*arguments, **options):
    try:
        load_once(*arguments, **options)
    except BaseException as error:
        return f"{type(error).__name__}: {error}"
    return None


@case
def builds():
    calls = []
    model = load_once(lambda: calls.append(1) or ones())
    return {"calls": len(calls), "inode": mapping_of(model.head.weight)[1], "training": model.training}


@case
def writes():
    job, seen = rankrun.init(), {}
    for policy in ("cow", "clone", "shared"):
        weight = load_once(ones, policy=policy).head.weight.detach()
        weight[job.rank % 2, 0] = 5
        job.barrier()
        seen[policy] = weight[:, 0].tolist()
    return seen


@case
def policies():
    return {
        "default": policies_of(load_once(ones)),
        "readonly": policies_of(load_once(ones, policy="readonly")),
        "mixed": policies_of(load_once(ones, "student", ["1:second.*=shared", "student.head.*=clone", "readonly"])),
        "teacher": policies_of(load_once(ones, "teacher", "readonly")),
    }


FREEZING = [
    "readonly",
    " READONLY ",
    ["head.*=cow", "readonly"],
    ["readonly", "cow"],
    ["1:readonly", "first.*=cow"],
    ["0-:net.[^h]*=readonly", " 1-1:second.weight = clone"],
    ["0:*=readonly", "0:cow"],
]


@case
def freezing():
    return [[not each.requires_grad for each in load_once(ones, "net", rules).parameters()] for rules in FREEZING]


class Attributes(dict):
    pass


class OldLinear(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def named_parameters(self, prefix="", recurse=True):
        return super().named_parameters(prefix, recurse)


@case
def frozen_anywhere():
    def in_attribute():
        holder = Attributes()
        holder.model = ones()
        return holder

    pair = load_once(lambda: (ones(), ones()), policy="head.*=readonly")
    layers = [*(model.head for model in pair), load_once(in_attribute, policy="readonly").model.head]
    return [not layer.weight.requires_grad for layer in (*layers, load_once(OldLinear, policy="readonly"))]


@case
def frozen_in_a_closure():
    def build():
        model = ones()
        return lambda: model

    return not load_once(build, policy="readonly")().head.weight.requires_grad


@case
def corpus():
    tokens = load_once(lambda: np.arange(6).reshape(2, 3).T, name="corpus", policy="corpus=readonly")
    both = load_once(lambda: (ones(), np.ones(2), "text"), policy=["1=readonly", "head.weight=clone"])
    return [tokens.tolist(), tokens.flags.writeable, policies_of(both[0]), both[1].flags.writeable, both[2]]


def draw():
    return [random.random(), np.random.rand(), torch.rand(1).item()]


@case
def generators():
    seen = {}
    for name, seeds in {"alike": (0, 0, 0), "own": (0, rank(), 0)}.items():
        for seed, number in zip((random.seed, np.random.seed, torch.manual_seed), seeds, strict=True):
            seed(number)
        seen[name] = [load_once(draw), draw()]
    return seen


@case
def original_is_freed():
    originals = []

    def build():
        model = ones()
        model.cycle = [model]
        originals.append(weakref.ref(model))
        return model

    model = load_once(build)
    return model.cycle[0] is model and not any(original() for original in originals)


@case
def first_rank_goes_first():
    """As in accelerate's main_process_first()."""
    job = rankrun.init()
    if job.rank > 0:
        job.barrier()
    value = load_once(lambda: np.ones(1))
    if job.rank == 0:
        job.barrier()
    return value.tolist()


class PickyError(Exception):
    def __init__(self, *, cause):
        super().__init__(f"because of {cause}")


def throw(error):
    raise error


@case
def failures():
    sharing._AGREEMENT_TIMEOUT_S = 600  # on a busy machine too, the builder hears every rank's arguments
    return {
        "raises": failure_of(lambda: open("absent.pt")),
        "cannot be pickled": failure_of(lambda: throw(PickyError(cause="rain"))),
        "exits": failure_of(lambda: sys.exit(3)),
        "names": failure_of(ones, name=f"name{rank()}"),
        "cannot travel": failure_of(lambda: {"model": ones(), "locks": [threading.Lock()]}),
        "pattern": failure_of(ones, policy="haed.*=clone"),
        "rank": failure_of(ones, policy="7:clone"),
        "policy": failure_of(ones, policy="clon"),
        "module": failure_of(ones()),
        "nested": failure_of(lambda: load_once(ones)),
        "afterwards": failure_of(ones),
    }


@case
def descriptors():
    def count():
        rankrun.init().barrier()
        load_once(int)  # after which the launcher has read what this rank told it before
        return [len(os.listdir(f"/proc/{pid}/fd")) for pid in (os.getpid(), os.getppid())]

    before = count()
    for _ in range(100):
        load_once(lambda: torch.ones(2))
        with contextlib.suppress(ZeroDivisionError):
            load_once(lambda: 1 / 0)
        with contextlib.suppress(rankrun.InvalidError):  # the arrays are refused once the tensors are in the store
            load_once(lambda: (torch.ones(2), np.ones(2)), policy="7:1=clone")
    return [after - earlier for earlier, after in zip(before, count(), strict=True)]


@case
def restarts():
    """The first attempt changes what it got, and fails."""
    job = rankrun.init()

    def build():
        return {"attempt": job.restart_count, "weight": torch.rand(2)}

    def load(value):
        return load_once(lambda: value, reuse=True)

    if job.restart_count == 0:
        load("only in the first attempt")
    through_helper = load(job.restart_count)
    torch.manual_seed(0)
    kept = load_once(build, policy="shared", reuse=True)
    seen = {
        "kept": [kept["attempt"], kept["weight"].tolist(), torch.rand(1).item()],
        "new": load_once(build)["attempt"],
        "helper": through_helper,
    }
    seen["loop"] = [load_once(lambda i=i: [i, job.restart_count], reuse=True) for i in range(2)]
    job.barrier()
    kept["weight"].zero_()
    job.barrier()
    if job.restart_count == 0:
        sys.exit(1)
    return seen


if __name__ == "__main__":
    seen = {name: CASES[name]() for name in sys.argv[1:]}
    print(json.dumps({"rank": rank(), **seen}))
