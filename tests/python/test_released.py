"""What programs that were written for a release rely on. Add to this list; never change or remove an entry."""

import inspect
import operator

import pytest

import rankrun

CALLS = {
    "init": "",
    "load": "path, policy='cow', device='cpu'",
    "load_once": "build, name=None, policy=None, reuse=False",
    "multiprocessing.get_context": "method=None",
    "multiprocessing.install": "",
    "prepare_ddp": "module",
    "spawn": "fn, args=(), nprocs=1, join=True, daemon=False, start_method='spawn', policy=None",
    "Bundle": "tensors, policy='cow', device=None",
    "Bundle.load_into": "self, module, strict=True, ignore=()",
    "Bundle.numpy": "self",
    "Bundle.save": "self, path",
    "Bundle.torch": "self",
    "Job.allreduce": "self, array, op='sum'",
    "Job.barrier": "self",
    "Job.broadcast": "self, array, root=0",
    "Job.heartbeat": "self",
    "Job.keep": "self, step, common=None, own=None",
    "Job.restore": "self",
    "Job.model": "self",
    "Job.recv": "self, source=None, timeout=None",
    "Job.send": "self, tensors, to, policy=None, timeout=None",
    "SpawnContext.join": "self, timeout=None",
    "SpawnContext.pids": "self",
    "SpawnContext.terminate": "self",
    "Tensor.numpy": "self",
    "Tensor.torch": "self",
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_keeps_its_parameters_and_any_new_ones_are_optional(name):
    released = CALLS[name].split(", ") if CALLS[name] else []
    parameters = list(inspect.signature(operator.attrgetter(name)(rankrun)).parameters.values())
    assert [str(each.replace(annotation=each.empty)) for each in parameters[: len(released)]] == released
    assert [each.name for each in parameters[len(released) :] if each.default is each.empty] == []
