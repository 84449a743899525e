"""Takes GPU tensors through DLPack as a framework would, and reads them with the CUDA runtime in RANKRUN_CUDART."""

import ctypes
import json
import os
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np
import pytest

import rankrun

DEVICE_TO_HOST = 2


class ManagedTensor(ctypes.Structure):
    """DLPack's DLManagedTensorVersioned."""

    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("context", c_void_p), ("deleter", c_void_p), ("flags", c_uint64)),
        *(("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


def consume(capsule):
    get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    view = ManagedTensor.from_address(get_pointer(capsule, b"dltensor_versioned"))
    assert (view.code, view.bits, view.lanes, view.byte_offset) == (2, 32, 1, 0)
    host = np.empty(view.shape[: view.ndim], dtype=np.float32)

    runtime = ctypes.CDLL(os.environ["RANKRUN_CUDART"])
    assert runtime.cudaSetDevice(view.device[1]) == 0
    arguments = c_void_p(host.ctypes.data), c_void_p(view.data), c_size_t(host.nbytes), DEVICE_TO_HOST, None
    assert runtime.cudaMemcpyAsync(*arguments) == runtime.cudaDeviceSynchronize() == 0
    return {"device": list(view.device), "read_only": view.flags, "values": host.tolist()}


job = rankrun.init()
weight = job.model()["weight"]
with pytest.raises(rankrun.UnsupportedError, match=f'"weight" is on cuda:{job.rank}'):
    weight.numpy()
with pytest.raises(rankrun.InvalidError, match="host memory"):
    job.allreduce(weight)

# The bundle that arrives is dropped at once, and only the capsule keeps its memory.
job.send({"echo": weight}, to=1 - job.rank, policy="clone")
echo = job.recv()["echo"].__dlpack__(max_version=(1, 0))
report = {
    "rank": job.rank,
    "tensor": [weight.device, weight.policy, *weight.__dlpack_device__()],
    "view": consume(weight.__dlpack__(max_version=(1, 0))),
    "echo": consume(echo)["values"],
}
print(json.dumps(report))
